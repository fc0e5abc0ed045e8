"""The autocorrelation and the variogram of the residuals, to choose a correlation structure by."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from scipy.special import ndtri

from jaxglm.design import Factor
from jaxglm.design.dates import is_time, months_of
from jaxglm.design.factor import cross
from jaxglm.design.steps import check_order
from jaxglm.display.figures import GREY, INK, Figure, caption, literal, one_panel, reference_line, upper_tail
from jaxglm.errors import InputError, check_choice
from jaxglm.fitting import Record
from jaxglm.inference.checks.residuals import residuals

_MOST_LAGS = 1000
_MOST_PAIRS = 1_000_000


class _Series(NamedTuple):
    """Residuals with a mean square of 1, sorted by group and by the first coordinate."""

    values: np.ndarray
    groups: np.ndarray
    coordinates: np.ndarray
    names: list[str]
    within: str


def plot_autocorrelation(
    self: Record,
    time: str | None = None,
    by: str | None = None,
    type: str = "normalized",
    max_lag: int | None = None,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Figure:
    """The correlation of residuals of one group at each lag, with a band for independent residuals.

    Args:
        time: A column of whole numbers or an ordered categorical, whose gaps count; other numbers only order the rows.
            The default is the position of the fit's own correlation, or else the order of the rows.
        by: The column or grouping factor whose levels are the series. The default is the groups of the fit's own
            correlation, or else its finest grouping factor, or else one series.
        type: "normalized" residuals show what the fit's correlation leaves; "pearson" ones show all of it.
        max_lag: The longest lag to show.
        level: Of the band.
        ax: Axes to draw on, in place of a new figure.
    """
    if max_lag is not None and not (isinstance(max_lag, int | np.integer) and 0 < max_lag <= _MOST_LAGS):
        raise InputError(f"max_lag must be a whole number from 1 to {_MOST_LAGS:,}, not {max_lag!r}.")
    values, groups, coordinates, names, within = _series(self, time, by, type)
    if len(names) > 1:
        raise InputError(f"Lags need one time, not {' and '.join(names)}. Name it by time=, or use plot_variogram.")
    if names and is_time(names[0], self.design) and (months := months_of(coordinates[:, 0])) is not None:
        coordinates, names = months[:, None], [f"months of {names[0]}"]
    follows, steps = np.diff(groups) == 0, np.diff(coordinates[:, 0])
    if (steps[follows] == 0).any():
        raise InputError(f"Several rows {within or 'of the table'} have the same {names[0]}. Name the series by by=.")
    counts_rows = not names or (steps[follows] % 1 != 0).any()
    steps = np.ones(len(steps), int) if counts_rows else steps.astype(int)
    stride = int(np.gcd.reduce(steps[follows]))
    # The groups are laid end to end, further apart than any lag, so that one search finds all the pairs of a lag.
    places = np.append(0, np.cumsum(np.where(follows, steps // stride, _MOST_LAGS + 1)))
    longest = max_lag // stride if max_lag else max(int(10 * np.log10(np.bincount(groups).max())), 12)
    found = []
    for lag in range(1, longest + 1):
        later = np.searchsorted(places, places + lag).clip(max=len(places) - 1)
        if (paired := places[later] == places + lag).any():
            found.append((lag * stride, (values * values[later])[paired].mean(), paired.sum()))
    if not found:
        rows, reach = f"rows {within or 'of the table'}", max_lag or longest * stride
        raise InputError(f"No two {rows} are within {reach} steps. Raise max_lag, or use plot_variogram.")
    lags, correlations, n_pairs = np.transpose(found)

    figure, ax = one_panel(ax)
    band = ndtri(upper_tail(level)) / np.sqrt(n_pairs)
    ax.bar(lags, 2 * band, stride, -band, color=GREY, alpha=0.25, linewidth=0)
    ax.vlines(lags, 0, correlations, INK)
    ax.plot(lags, correlations, "o", color=INK)
    reference_line(ax)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set_xlabel("Lag in rows" if counts_rows else literal(f"Lag in {names[0]}"))
    ax.set_ylabel(f"Autocorrelation of {type} residuals")
    pairs = [f"Pairs of rows {within}."] if within else []
    caption(ax, [*pairs, f"Independent residuals lie in the band at {100 * level:g}% of lags."])
    return figure


def plot_variogram(
    self: Record,
    coordinates: str | Sequence[str] | None = None,
    by: str | None = None,
    type: str = "normalized",
    bins: int = 15,
    ax: Axes | None = None,
) -> Figure:
    """Half the mean squared difference of two residuals of one group, against the distance between their rows.

    It is in units of the residuals' variance, so it is flat at 1 if they are independent. Otherwise it rises to that
    level at about the range of the correlation, from the nugget at a distance of 0.

    Args:
        coordinates: One or more numeric columns. The default is the positions of the fit's own correlation.
        by: As in `plot_autocorrelation`.
        type: As in `plot_autocorrelation`.
        bins: The most points to draw. They lie closest at short distances, where structures differ most.
        ax: Axes to draw on, in place of a new figure.
    """
    if not (isinstance(bins, int | np.integer) and bins > 0):
        raise InputError(f"bins must be a positive whole number, not {bins!r}.")
    values, groups, places, names, within = _series(self, coordinates, by, type)
    if not names:
        raise InputError("A variogram needs distances. Name their columns, as in plot_variogram(['east', 'north']).")
    left, right = _pairs(groups)
    distances = np.linalg.norm(places[left] - places[right], axis=1)
    edges = np.unique(np.quantile(distances, (np.arange(1, bins) / bins) ** 2, method="lower"))
    codes = np.searchsorted(edges, distances)
    halves, counts = (values[left] - values[right]) ** 2 / 2, np.bincount(codes)
    means = (np.bincount(codes, each)[counts > 0] / counts[counts > 0] for each in (distances, halves))

    figure, ax = one_panel(ax)
    ax.plot(*means, "o-", color=INK)
    reference_line(ax, y=1.0)
    ax.set(xlabel=literal(f"Distance in {', '.join(names)}"), ylabel=f"Semivariance of {type} residuals")
    ax.set(xlim=(0, None), ylim=(0, None))
    pairs = f"{len(left):,} pairs of rows {within}".rstrip()
    caption(ax, [f"From {pairs}. Independent residuals lie near the line."])
    return figure


def _pairs(groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The pairs of rows in one group, or a fixed random sample of them. A large group gives only its nearer pairs."""
    partners = (np.searchsorted(groups, groups, "right") - np.arange(1, len(groups) + 1)).clip(max=_MOST_LAGS)
    ends = np.cumsum(partners)
    count, random = ends[-1], np.random.default_rng(0)
    chosen = np.arange(count) if count <= _MOST_PAIRS else random.integers(count, size=_MOST_PAIRS)
    left = np.searchsorted(ends, chosen, "right")
    return left, left + ends[left] - chosen


def _series(fit: Record, columns: str | Sequence[str] | None, by: str | None, type: str) -> _Series:
    check_choice("type", type, ("normalized", "pearson", "response"))
    if fit.family.dispersion != "sigma" or fit.family.name != "gaussian":
        raise InputError("This plot is for the Gaussian family. For another, use fit.check_residuals().")
    design, term = fit.design, fit.specification.term
    if columns is not None:
        names: list[Any] = list(columns) if isinstance(columns, list | tuple) else [columns]
        if not all(isinstance(name, str) for name in names):
            raise InputError("This plot takes its times or coordinates by the names of their columns.")
        axes = [_column(fit, name) for name in names]
    else:
        nodes = term.positions if term else ()
        names, axes = [node.title for node in nodes], [design.variables[node.text] for node in nodes]
    groups, within = _groups(fit, by)
    coordinates = np.column_stack([getattr(axis, "codes", axis) for axis in axes] or [np.arange(len(groups))]) + 0.0
    values = design.kept(residuals(fit, type).to_numpy())
    known = np.flatnonzero(np.isfinite(coordinates).all(1) & (groups >= 0))
    order = known[np.lexsort((coordinates[known, 0], groups[known]))]
    if not (np.diff(groups[order]) == 0).any() or not values[order].any():
        raise InputError(f"There are no two residuals {within or 'in the table'} to compare. Name the groups by by=.")
    values = values[order] / np.sqrt((values[order] ** 2).mean())
    return _Series(values, groups[order], coordinates[order], names, within)


def _column(fit: Record, name: str) -> Any:
    table, column = fit.design.table, fit.design.table.column(name)
    if not isinstance(column, Factor):
        return fit.design.kept(column)
    if table.sorts_labels(name):
        check_order(table, name, "This plot", as_it_stands=True, strict=True)
    return fit.design.kept(np.where(column.codes < 0, np.nan, column.codes))


def _groups(fit: Record, by: str | None) -> tuple[np.ndarray, str]:
    """Each row's series, and words for a message, such as "within Subject"."""
    design, term = fit.design, fit.specification.term
    if by is None and term and term.groups:
        factors: Any = [design.variables[text] for text in term.variables[len(term.positions) :]]
        return cross(factors).codes, f"within {':'.join(node.title for node in term.groups)}"
    if by is None and not term and (terms := [each for each in design.random if each.nu is None]):
        by = max(terms, key=lambda each: len(each.factor.levels)).group
    return (np.zeros(design.n_rows, int), "") if by is None else (design.labels("by", by).codes, f"within {by}")
