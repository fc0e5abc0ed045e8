"""Fitted curves with confidence bands, over the data."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patheffects import withStroke

from jaxglm.design import Factor
from jaxglm.display.figures import (
    INK,
    MAX_POINTS,
    Figure,
    caption,
    chosen_names,
    cloud,
    colours,
    legend,
    literal,
    one_panel,
)
from jaxglm.errors import InputError, check_choice
from jaxglm.families.censored import is_censored
from jaxglm.fitting import MEAN, Record
from jaxglm.inference.effects.predicted import Predicted, parameter_names
from jaxglm.inference.effects.reference_grid import WEIGHTS, read_by, variable_values
from jaxglm.inference.wald.coefficients import error_notes, event
from jaxglm.report.plots.fitted_values import Curves, is_field, predicted_type
from jaxglm.report.plots.variables import Variables

_MOST_COLOURS = 10
_FEW_VALUES = 5
_POINTS_A_CURVE = 20  # at least, however little of the axis it spans


def plot_fitted(
    self: Record,
    x: str | None = None,
    by: str | bool | None = None,
    at: Mapping[str, Any] | None = None,
    level: float = 0.95,
    ax: Axes | None = None,
    *,
    type: str | None = None,
    p: float | None = None,
    points: bool = True,
    join: bool = False,
    weights: str = "equal",
    component: str | None = None,
    ddf: str | None = None,
    notes: bool = True,
) -> Figure:
    """The fitted mean along one predictor, with its confidence band, over the data.

    The values and intervals are those of `emmeans`: other covariates are at their means, other factors are averaged
    over, and random effects are 0. A caption says so. An ordinal or multinomial model shows the probability of each
    level. A censored row is a triangle that points to where its value lies, or a bar across its interval.

    Args:
        x: A column among the predictors. The default is the first numeric one, or else the first. Here and in `by`,
            a number with only two values, such as 0 and 1, counts as a factor.
        by: A predictor, for a curve at each of its levels or at its 10th, 50th and 90th percentiles; or a grouping
            factor, for a thin curve through each group, with that group's own effects and typical predictors. Past 40
            groups, they are chosen evenly from the lowest to the highest. The default is the first other factor, or
            else the first grouping factor; False gives a single curve.
        at: A value at which to hold any other predictor, or a list of values for `by`.
        level: The coverage of the bands.
        ax: Axes to draw on, in place of a new figure.
        type: The default is the mean of the response as the formula writes it. "response" also undoes a transform
            such as `log(y)`, and "link" shows the linear predictor. "quantile" shows the quantile `p` of the response,
            as from `predict`, with other factors at their commonest levels.
        p: The probability of that quantile. The default is the median.
        points: Whether to draw the data, where they are on the scale of the curves.
        join: Whether lines join the means of a factor's levels.
        weights: How other factors are averaged over, as in `emmeans`.
        component: A submodel, such as "zi", or a curve's parameter, to show in place of the mean.
        ddf: As in `emmeans`.
        notes: Whether to write the caption.
    """
    data = Variables(self)
    _check_subject(self, type, p, component)
    check_choice("weights", weights, WEIGHTS)
    if not isinstance(at, Mapping | None):
        raise InputError(f"at must be a dict of values by predictor, such as {{'x': 1}}, not {at!r}.")
    of_levels = Predicted(self, predicted_type(self, type, component), p).labels is not None
    x, by = _axes(data, x, by, at or {}, component, of_levels)
    group = by if by in self.varcorr and by not in (at or {}) else None
    by = None if group else by
    given = {name: _given(data, name, value, several=name == by) for name, value in (at or {}).items()}
    held = {name: values[0] for name, values in given.items() if name != by}
    curves = Curves(data, x, held, type, component, level, weights, ddf, p)

    along, discrete = data.positions(x), data.is_discrete(x)
    values, subsets = _split(data, by, given.get(by)) if by else ([None], [np.ones(len(along), bool)])
    grid = curves.grid(along)
    if not discrete:  # Each curve spans only its own rows, and needs enough points there.
        spans = [curves.grid(along[own], _POINTS_A_CURVE) for own in subsets if by and own.any()]
        grid = np.unique(np.concatenate([grid, *spans]))
    means, conditions = curves.means(grid, by, values)
    thin = curves.of_groups(group) if group else []

    figure, ax = one_panel(ax, (6.8, 4.8))
    palette = colours(len(means), ordered=(of_levels and self.family.ordinal) or bool(by and data.is_ordered(by)))
    two_values = discrete and data.levels[x] is None
    spacing = np.ptp(grid) if two_values else float(discrete)
    width = spacing * min(0.7 / len(means), 0.35 if len(means) > 1 else 0.7)
    shifts = width * (np.arange(len(means)) - (len(means) - 1) / 2)
    if points and curves.meets_data:
        _points(ax, curves, subsets, shifts, width, palette if by else ["0.3"])
    handles = []
    for j, (curve, shift, colour) in enumerate(zip(means, shifts, palette)):
        own = along[subsets[j]] if by and not discrete and subsets[j].any() else along
        shown = (grid >= np.nanmin(own)) & (grid <= np.nanmax(own))
        handles.append(_band(ax, grid[shown] + shift, curve[shown], colour, discrete, join))
    if curves.labels is not None:
        legend(ax, handles, list(curves.labels), str(curves.labels.name))
        ax.set_ylim(0 if curves.of_probabilities else None, None)
    elif by:
        legend(ax, handles, [data.text(by, value) for value in values], by)
    elif group:
        _groups(ax, thin, handles[0], group, len(self.recipe.groups[group]))
    data.name_axis(ax, x)
    if two_values:
        ax.set_xticks(grid, [data.text(x, value) for value in grid])
        ax.set_xlim(grid[0] - spacing / 2, grid[1] + spacing / 2)
    ax.set_ylabel(literal(_subject(curves)))
    if notes:
        interval = f"{'Bars' if discrete else 'Bands'} are {100 * level:g}% confidence intervals."
        sentences = [*conditions, interval, *error_notes(self)]
        if group:
            sentences.append("A thin line has its own group's effects and typical predictors.")
        if points and curves.meets_data and is_censored(self.family):
            sentences.append("A triangle points to where a censored value lies, and a bar spans it.")
        if np.isnan(means[..., 0]).any():
            sentences.append("A gap is where the data determine no mean.")
        caption(ax, sentences)
    return figure


def _check_subject(fit: Record, type: str | None, p: float | None, component: str | None) -> None:
    """Check the arguments that say what is to be drawn."""
    if type is not None:
        check_choice("type", type, ("response", "link", "quantile"))
    if component is not None:
        modelled = (name for name, key in parameter_names(fit).items() if key in fit.estimates.predictors)
        check_choice("For this fit component", component, (*modelled, "response"))
    if type == "quantile" and component not in (None, "response"):
        raise InputError("type='quantile' is a quantile of the response, so leave out component=.")
    if type == "quantile" and fit.family.has_levels:
        raise InputError("This response has levels, not numbers. Leave out type= for the probability of each level.")
    if not isinstance(p, Real | None):
        raise InputError(f"p must be one probability, not {p!r}. For several quantiles, draw each on the same ax=.")


def _axes(
    data: Variables, x: str | None, by: Any, at: Mapping[str, Any], component: str | None, of_levels: bool
) -> tuple[str, str | None]:
    """`x` and `by`, checked or chosen."""
    fit = data.fit
    predictor = parameter_names(fit).get(component or "")
    in_terms = read_by(fit, None if predictor is None and fit.family.means else predictor or MEAN)
    candidates = [name for name in data.levels if name in in_terms] or list(data.levels)
    if x is None:
        x = next((name for name in candidates if not data.is_discrete(name)), next(iter(candidates), None))
    (x, *_) = chosen_names(x, list(data.levels), "predictor")
    others = [name for name in data.levels if name != x]
    moving = {bar.group for bar in fit.recipe.bars if _moves(fit, bar.target, predictor)}
    moving = set() if of_levels or fit.family.ordinal else moving
    groups = [name for name in fit.varcorr if name in moving and not is_field(fit, name)]
    if at:
        chosen_names(list(at), others, "other predictor")
    if by is None and not of_levels:
        discrete = [name for name in candidates if name != x and name not in at and data.is_discrete(name)]
        factors = [name for name in discrete if len(data.levels[name] or ()) <= _MOST_COLOURS]
        repeated = [name for name in groups if len(fit.recipe.groups[name]) < fit.design.n_rows]
        by = next(iter([*factors, *repeated]), None)
    if not by:
        return x, None
    if of_levels:
        advice = f"Draw one plot for each at={{{by!r}: ...}}" if by in others else "Leave out by="
        advice += ", or use type='link'." if fit.family.ordinal and by in others else "."
        raise InputError(f"This plot has a curve for each level of the response. {advice}")
    return x, chosen_names(str(by), [*others, *groups], "other predictor or grouping factor")[0]


def _moves(fit: Record, target: str, predictor: str | None) -> bool:
    """Whether an effect in `target` moves a predictor, or else the mean."""
    if predictor is not None:
        return target == predictor
    return target in fit.estimates.means or not fit.family.uncensored.mean_is_mu


def _given(data: Variables, name: str, value: Any, several: bool) -> list[Any]:
    """The caller's values of a predictor, as labels or numbers."""
    if pd.api.types.is_list_like(value) and len(value) > 1 and not several:
        raise InputError(f"at gives {name} several values. For a curve at each of them, add by={name!r}.")
    column = variable_values(data.design.table, name, data.levels[name], value)
    return [column.levels[code] for code in column.codes] if isinstance(column, Factor) else sorted(column)


def _split(data: Variables, by: str, values: list[Any] | None) -> tuple[list[Any], list[np.ndarray]]:
    """The values of `by` that get a curve, and the rows that go with each: of a number, those nearest to it."""
    levels, column = data.levels[by], data.positions(by)
    if values is None and levels is None:
        distinct = np.unique(column[np.isfinite(column)])
        deciles = np.nanquantile(column, [0.1, 0.5, 0.9], method="nearest")
        values = list(distinct if len(distinct) <= _FEW_VALUES else np.unique(deciles))
    values = list(levels or ()) if values is None else values
    if len(values) > 2 * _MOST_COLOURS:
        raise InputError(
            f"{by} has {len(values):,} levels, too many to tell apart. List a few in at={{{by!r}: [...]}}."
        )
    if levels is not None:
        return values, [column == levels.index(value) for value in values]
    nearest = np.searchsorted(np.add(values[1:], values[:-1]) / 2, column)
    return values, [nearest == j for j in range(len(values))]


def _subject(curves: Curves) -> str:
    """The label of the vertical axis."""
    fit, link = curves.fit, curves.fit.family.link.name
    if curves.type == "quantile":
        quantile = "median" if curves.p in (None, 0.5) else f"{curves.p:g} quantile"
        return f"{curves.scale.response if fit.observed.trials is None else 'Proportion'} ({quantile})"
    if curves.of_probabilities:
        return "Probability"
    if fit.family.multinomial and curves.predictor is None:
        return f"Log odds against {(fit.response_levels or ())[0]}"
    if curves.component not in (None, "response") or (event(fit) is None and fit.observed.trials is None):
        return curves.scale.response
    subject = f"Probability of {event(fit)}" if event(fit) else "Proportion"
    return subject if curves.meets_data else f"{subject} ({link} scale)"


def _points(
    ax: Axes, curves: Curves, subsets: list[np.ndarray], shifts: np.ndarray, width: float, palette: list[str]
) -> None:
    along, (family, y, trials, *_) = curves.data.positions(curves.x), curves.fit.observed
    x = along + width * np.random.default_rng(0).uniform(-0.3, 0.3, len(along))
    ends = _ranges(curves, y[:2]) if is_censored(family) else None
    y = family.typical(y) if trials is None else np.divide(y, trials, np.full(len(x), np.nan), where=trials > 0)
    y, exact = curves.scale.undone(y)[0], True if ends is None else ends[0] == ends[1]
    for rows, shift, colour in zip(subsets, shifts, palette):
        limit = MAX_POINTS // len(subsets)
        cloud(ax, x[rows & exact] + shift, y[rows & exact], colour, limit, total=len(y))
        if ends is not None:
            chosen = np.flatnonzero(rows & ~exact)
            chosen = chosen[:: len(chosen) // limit + 1]
            _censored(ax, x[chosen] + shift, ends[0, chosen], ends[1, chosen], colour)


def _ranges(curves: Curves, ends: np.ndarray) -> np.ndarray:
    """The ends of each censored row on the plot's scale. An open end stays open, and a falling transform swaps them."""
    before = np.array([ends[np.isfinite(ends)].min(), ends[np.isfinite(ends)].max()])
    direction = -1 if np.diff(curves.scale.undone(before)[0])[0] < 0 else 1
    return np.where(np.isinf(ends), direction * ends, curves.scale.undone(ends)[0])[::direction]


def _censored(ax: Axes, x: np.ndarray, low: np.ndarray, high: np.ndarray, colour: str) -> None:
    style: dict[str, Any] = {"color": colour, "markerfacecolor": "none", "markersize": 4, "alpha": 0.7, "zorder": 2}
    for marker, limit, other in (("^", low, high), ("v", high, low)):
        if (is_open := np.isinf(other) & np.isfinite(limit)).any():
            ax.plot(x[is_open], limit[is_open], marker, **style)
    if (closed := np.isfinite(low) & np.isfinite(high)).any():
        ax.vlines(x[closed], low[closed], high[closed], colour, linewidth=0.8, alpha=0.4, zorder=2)


def _band(ax: Axes, grid: np.ndarray, curve: np.ndarray, colour: str, discrete: bool, join: bool) -> Line2D:
    estimate, lower, upper = curve.T
    if discrete:
        ax.vlines(grid, lower, upper, colour, linewidth=2.2, zorder=4)
        style: dict[str, Any] = {"markeredgecolor": "white", "markersize": 8 if len(grid) <= 30 else 4}
        return ax.plot(grid, estimate, "D-" if join else "D", color=colour, linewidth=1.3, zorder=5, **style)[0]
    ax.fill_between(grid, lower, upper, color=colour, alpha=0.2, linewidth=0, zorder=3)
    outline = [withStroke(linewidth=3.5, foreground="white")]  # keeps the curve clear of a dense cloud
    style = {"linewidth": 2, "path_effects": outline, "marker": "D" * (len(grid) == 1)}
    return ax.plot(grid, estimate, color=colour, zorder=4, **style)[0]


def _groups(ax: Axes, curves: list[tuple[np.ndarray, np.ndarray]], overall: Line2D, name: str, n_levels: int) -> None:
    for grid, curve in curves:
        (line,) = ax.plot(grid, curve, "-" if np.ptp(grid) else "_", color=INK, linewidth=0.7, alpha=0.55, zorder=2)
    share = "each" if len(curves) == n_levels else f"{len(curves)} of {n_levels:,}"
    legend(ax, [overall, line], ["Random effects of 0", f"{name} ({share})"])
