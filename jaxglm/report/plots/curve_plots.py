"""Fitted curves with confidence bands, over the data."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.patheffects import withStroke

from jaxglm.design import Factor, Levels
from jaxglm.display.figures import INK, MAX_POINTS, Figure, chosen_names, cloud, legend, literal, one_panel
from jaxglm.errors import InputError
from jaxglm.fitting import Record
from jaxglm.inference.effects.prediction import mean_needs_trials, predict

_N_POINTS = 80
_MOST_COLOURS = 10
_MOST_GROUPS = 40
_UNSEEN = -9.87654321e99  # as a label or as a number, no group's


class _Data:
    """The variables of a fit on its rows: labels as a factor, and the rest as numbers."""

    def __init__(self, fit: Record) -> None:
        self.fit, self.design = fit, fit.design
        self.levels = fit.recipe.predictors(everything=True)
        for name in (name for bar in fit.formula.random for term in bar.terms for n in term.nodes for name in n.names):
            if name in fit.recipe.variables:
                self.levels.setdefault(name, getattr(fit.recipe.column_levels.get(name), "labels", None))

    def factor(self, name: str) -> Factor:
        return self.design.table.factor(name).take(self.design.rows)

    def positions(self, name: str) -> np.ndarray:
        """Where each row lies on an axis: its number, or the position of its level."""
        if (levels := self.levels[name]) is not None:
            return self.factor(name).recode(Levels(levels)).codes
        return self.design.kept(np.asarray(self.design.table.column(name)))

    def typical(self, subsets: list[Any]) -> list[dict[str, Any]]:
        """In each subset of the rows, every predictor's mean or commonest level."""
        found: list[dict[str, Any]] = [{} for _ in subsets]
        for name, levels in self.levels.items():
            values = self.positions(name)
            for row, subset in zip(found, subsets):
                own = values[subset]
                row[name] = (
                    np.nanmean(own) if levels is None else levels[np.bincount(own[own >= 0], minlength=1).argmax()]
                )
        return found

    def grid(self, name: str, values: np.ndarray) -> np.ndarray:
        if self.levels[name] is not None:
            return np.unique(values[values >= 0])
        return np.linspace(np.nanmin(values), np.nanmax(values), _N_POINTS)

    def predictions(self, x: str, grids: list[np.ndarray], held: list[dict[str, Any]], **options: Any) -> list[Any]:
        """A curve along each grid of x, with the other variables as held, from a single prediction."""
        sizes, levels, fit = [len(grid) for grid in grids], self.levels[x], self.fit
        table, along = pd.DataFrame(held).loc[np.repeat(np.arange(len(held)), sizes)], np.concatenate(grids)
        table = table.reset_index(drop=True).assign(**{x: along if levels is None else np.array(levels)[along]})
        if fit.recipe.has_array_offset:
            options["offset"] = np.nanmean(fit.specification.offset)
        if mean_needs_trials(fit) and fit.observed.trials is not None:
            options["trials"] = np.round(fit.observed.trials.mean())
        values = predict(fit, table, "probs" if fit.family.ordinal else "response", **options).to_numpy()
        return np.split(values.reshape(len(table), -1), np.cumsum(sizes[:-1]))


def plot_fitted(
    self: Record,
    x: str | None = None,
    by: str | bool | None = None,
    at: Mapping[str, Any] | None = None,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Figure:
    """The fitted mean along one predictor, with its confidence band, over the data.

    The other predictors are held at their means or commonest levels, and the random effects at 0. An ordinal model
    shows the probability of each level.

    Args:
        x: A column among the predictors. The default is the first numeric one, or else the first.
        by: A predictor, for a curve at each of its levels or at its 10th, 50th and 90th percentiles; or a grouping
            factor, for a thin curve through each group, with that group's own effects and typical predictors. Past 40
            groups, they are chosen evenly from the lowest to the highest. The default is the first other factor, or
            else the first grouping factor; False gives a single curve.
        at: Values at which to hold other predictors.
        level: The coverage of the bands.
        ax: Axes to draw on, in place of a new figure.
    """
    data, at = _Data(self), dict(at or {})
    in_terms = {name for term in self.formula.terms for node in term.nodes for name in node.names}
    candidates = [name for name in data.levels if name in in_terms] or list(data.levels)
    if x is None:
        x = next((name for name in candidates if data.levels[name] is None), next(iter(candidates), None))
    (x, *_) = chosen_names(x, list(data.levels), "predictor")
    others = [name for name in data.levels if name != x]
    if at:
        chosen_names(list(at), others, "other predictor")
    if by is None and not self.family.ordinal:
        factors = [n for n in candidates if n != x and n not in at and 0 < len(data.levels[n] or ()) <= _MOST_COLOURS]
        by = next(iter([*factors, *self.varcorr]), None)
    if by:
        chosen_names(str(by), [*others, *self.varcorr], "other predictor or grouping factor")
        if self.family.ordinal:
            raise InputError(f"An ordinal plot has a curve for each level. Draw one plot for each at={{{by!r}: ...}}.")

    figure, ax = one_panel(ax)
    (typical,) = data.typical([slice(None)])
    if self.family.ordinal:
        _probabilities(ax, data, x, typical | at, level)
    else:
        _means(ax, data, x, None if not by or by in self.varcorr else str(by), typical | at, level)
        if by in self.varcorr:
            _groups(ax, data, x, str(by), at)
    if (labels := data.levels[x]) is not None:
        ticks, crowded = np.arange(len(labels))[:: len(labels) // 30 + 1], sum(map(len, labels)) > 60
        ax.set_xticks(ticks, [literal(labels[tick]) for tick in ticks], rotation=90 * crowded)
    elif data.design.table.take([0]).to_pandas([x])[x].dtype.kind == "M":  # read as days since 1970
        ax.xaxis.set_major_locator(locator := AutoDateLocator())
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    ax.set_xlabel(literal(x))
    return figure


def _band(ax: Axes, grid: np.ndarray, curve: np.ndarray, colour: str, discrete: bool) -> Any:
    estimate, _, lower, upper = curve.T
    if discrete:
        ax.vlines(grid, lower, upper, colour, linewidth=2.2, zorder=4)
        return ax.plot(grid, estimate, "D", color=colour, markeredgecolor="white", markersize=9, zorder=5)[0]
    ax.fill_between(grid, lower, upper, color=colour, alpha=0.2, linewidth=0, zorder=3)
    outline = [withStroke(linewidth=3.5, foreground="white")]  # keeps the curve clear of a dense cloud
    return ax.plot(grid, estimate, color=colour, linewidth=2, zorder=4, path_effects=outline)[0]


def _means(ax: Axes, data: _Data, x: str, by: str | None, held: dict[str, Any], level: float) -> None:
    along, discrete, (_, y, trials, *_) = data.positions(x), data.levels[x] is not None, data.fit.observed
    y = y if trials is None else np.divide(y, trials, np.full(len(y), np.nan), where=trials > 0)
    values: Any = [None]
    subsets: list[Any] = [slice(None)]
    if by is not None:
        values, column = data.levels[by], data.positions(by)
        if values is None:
            values = np.unique(np.nanquantile(column, [0.1, 0.5, 0.9], method="nearest"))
            column = np.searchsorted((values[1:] + values[:-1]) / 2, column)
        if len(values) > 2 * _MOST_COLOURS:
            raise InputError(f"{by} has {len(values):,} levels, too many to tell apart. Choose one with at=.")
        subsets = [column == code for code in range(len(values))]
    grids = [data.grid(x, along[subset]) for subset in subsets]
    rows = [held if by is None else held | {by: value} for value in values]
    curves = data.predictions(x, grids, rows, random=False, interval="confidence", level=level)

    handles, width = [], 0.7 / len(values)
    for j, (subset, grid, curve) in enumerate(zip(subsets, grids, curves)):
        colour, shift = f"C{j}", discrete * width * (j - (len(values) - 1) / 2)
        jitter = discrete * width * np.random.default_rng(j).uniform(-0.3, 0.3, len(along[subset]))
        cloud(ax, along[subset] + shift + jitter, y[subset], "0.3" if by is None else colour, MAX_POINTS // len(values))
        handles.append(_band(ax, grid + shift, curve, colour, discrete))
    if by is not None:
        legend(ax, handles, [value if isinstance(value, str) else f"{value:.4g}" for value in values], by)
    ax.set_ylabel(literal(data.fit.formula.response) if trials is None else "Proportion")


def _groups(ax: Axes, data: _Data, x: str, by: str, at: dict[str, Any]) -> None:
    fit, along = data.fit, data.positions(x)
    (group,) = (group for group in fit.likelihood.groups if group.name == by)
    ranks = np.linspace(0, group.n_levels - 1, min(group.n_levels, _MOST_GROUPS)).round().astype(int)
    subsets = [
        np.flatnonzero(group.factor.codes == code) for code in np.argsort(fit.estimates.groups[by].modes[:, 0])[ranks]
    ]
    held = [row | at for row in data.typical(subsets)]
    names = {name for bar in fit.formula.random for node in bar.grouping.nodes for name in node.names}
    for name in names.intersection(fit.recipe.variables):
        factor = data.factor(name)
        for row, subset in zip(held, subsets):  # a factor that varies within the group has no one effect on it
            codes = factor.codes[subset]
            row.setdefault(name, factor.levels[codes[0]] if (codes == codes[0]).all() else _UNSEEN)
    grids = [data.grid(x, along[subset]) for subset in subsets]
    for grid, curve in zip(grids, data.predictions(x, grids, held, new_levels=True)):
        (line,) = ax.plot(grid, curve, "-" if np.ptp(grid) else "_", color=INK, linewidth=0.7, alpha=0.55, zorder=2)
    share = "each" if len(ranks) == group.n_levels else f"{len(ranks)} of {group.n_levels:,}"
    legend(ax, [ax.lines[-len(grids) - 1], line], ["Random effects of 0", f"{by} ({share})"])


def _probabilities(ax: Axes, data: _Data, x: str, held: dict[str, Any], level: float) -> None:
    grid, discrete, labels = data.grid(x, data.positions(x)), data.levels[x] is not None, data.fit.response_levels or ()
    (values,) = data.predictions(x, [grid], [held], random=False, interval="confidence", level=level)
    curves = values.reshape(len(grid), len(labels), 4).swapaxes(0, 1)
    shifts = discrete * np.linspace(-0.25, 0.25, len(labels))
    handles = [
        _band(ax, grid + shift, curve, f"C{j}", discrete) for j, (shift, curve) in enumerate(zip(shifts, curves))
    ]
    legend(ax, handles, labels, data.fit.formula.response)
    ax.set(ylabel="Probability", ylim=(0, None))
