"""Residuals against a predictor, or by group."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from jaxglm.design import Factor
from jaxglm.design.table import suggest
from jaxglm.display.figures import (
    ACCENT,
    MAX_PANELS,
    MAX_POINTS,
    Figure,
    cloud,
    level_axis,
    literal,
    one_panel,
    panels,
    reference_line,
    trend,
)
from jaxglm.errors import InputError
from jaxglm.fitting import Record
from jaxglm.inference.checks.residuals import residuals
from jaxglm.report.plots.variables import Variables, fitted_location

_MOST_BOXES = 60
_JITTER_SEED = 1  # Quantile residuals use 0, and the same draws would tilt every level's points.


def plot_residuals(
    self: Record, x: str | None = None, by: str | None = None, type: str | None = None, ax: Axes | None = None
) -> Figure:
    """Residuals against a column with a smooth, or in a box for each of its levels.

    Args:
        x: Any column of the data, in the model or not, or a grouping factor. The default is the linear predictor.
            Past 60 levels there are no boxes, and the levels are sorted by their mean residual.
        by: A column of labels or a grouping factor, for a panel for each of its levels.
        type: As in `residuals`. The default is "quantile" outside the linear model, if the family has a CDF, since
            those are normal under the model even for counts, and "normalized" where residuals are correlated.
            Otherwise it is "pearson", or failing that "deviance". A multinomial fit has a panel for each level.
        ax: Axes to draw on, in place of a new figure.
    """
    data, type = Variables(self), default_type(self) if type is None else type
    found = residuals(self, type)
    if found.ndim == 2:
        return _by_column(data, found, x, by, type, ax)
    values = self.design.kept(found.to_numpy())
    factor = _factor_of(data, x)
    along, name = _axis(data, x, factor, values)

    if by is None:
        figure, ax = one_panel(ax)
        axes, subsets = [ax], [np.ones(len(values), bool)]
    else:
        figure, axes, subsets = _panels(data, by, ax)
    for own, rows in zip(axes, subsets):
        _draw(own, data, x, factor, along[rows], values[rows], len(axes), len(values))

    plain_types = ("response", "deviance", "pearson", "working") if self.design.weights is None else ("response",)
    kind = "Residuals" if self.is_linear and type in plain_types else f"{type.title()} residuals"
    if by is None:
        axes[0].set(xlabel=name, ylabel=kind)
    else:
        figure.supxlabel(name, fontsize="medium")
        figure.supylabel(kind, fontsize="medium")
    return figure


def default_type(fit: Record) -> str:
    """The residuals that are closest to independent and normal if the model is right."""
    family = fit.family
    if fit.specification.correlation is not None:
        return "normalized"
    if family.uncensored.has_cdf and family.uncensored.response_width == 1 and not fit.is_linear:
        return "quantile"
    return "pearson" if family.has_variance else "deviance"


def _axis(data: Variables, x: str | None, factor: Factor | None, values: np.ndarray) -> tuple[np.ndarray, str]:
    """Each row's position on the horizontal axis, and its name."""
    if x is None:
        if data.fit.family.multinomial:
            raise InputError("A multinomial fit has no single linear predictor. Give x=, or use type='pearson'.")
        return fitted_location(data.fit)
    if factor is None:
        return data.positions(x), literal(x)
    count = len(factor.levels)
    return _places(factor, values), literal(x) + f" ({count:,} levels, by mean residual)" * (count > _MOST_BOXES)


def _draw(
    ax: Axes,
    data: Variables,
    x: str | None,
    factor: Factor | None,
    along: np.ndarray,
    values: np.ndarray,
    n_panels: int,
    total: int,
) -> None:
    jitter = 0 if factor is None else np.random.default_rng(_JITTER_SEED).uniform(-0.25, 0.25, len(along))
    cloud(ax, along + jitter, values, limit=MAX_POINTS // n_panels, total=total)
    reference_line(ax)
    if factor is None:
        trend(ax, along, values)
    else:
        _levels(ax, factor, along, values)
    if x is not None and factor is None:
        data.name_axis(ax, x)
    ax.set_xlabel("")


def _by_column(data: Variables, table: Any, x: str | None, by: str | None, type: str, ax: Axes | None) -> Figure:
    """A panel for each level of a multinomial response, or for each column of a response that has several."""
    fit = data.fit
    if by is not None or ax is not None:
        raise InputError("These residuals have a panel for each level or column, so leave out by= and ax=.")
    if table.shape[1] > MAX_PANELS:
        raise InputError(f"There are {table.shape[1]} columns of residuals, and the limit is {MAX_PANELS} panels.")
    factor = _factor_of(data, x)
    figure, axes = panels(table.shape[1], size=(3.2, 2.6))
    for own, column in zip(axes, table):
        values = fit.design.kept(table[column].to_numpy())
        if x is None:
            along, name = fit.design.kept(fit.fitted[column].to_numpy()), "Fitted values"
        else:
            along, name = _axis(data, x, factor, values)
        _draw(own, data, x, factor, along, values, len(axes), table.size)
        own.set_title(literal(column), fontsize="medium")
    figure.supxlabel(name, fontsize="medium")
    figure.supylabel(f"{type.title()} residuals", fontsize="medium")
    return figure


def _check_name(data: Variables, name: str) -> None:
    table, groups = data.design.table, list(data.fit.recipe.groups)
    if not isinstance(name, str) or (name not in groups and name not in table):
        hint = suggest(name, [*table.names, *groups]) if isinstance(name, str) else " Give its name."
        raise InputError(f"{name!r:.60} is no column of the data, and no grouping factor.{hint}")


def _factor_of(data: Variables, x: str | None) -> Factor | None:
    """`x` as a factor, if the model, or else the table, holds it as labels."""
    if x is None:
        return None
    _check_name(data, x)
    if x in data.levels:
        has_labels = data.levels[x] is not None
    else:
        has_labels = x in data.fit.recipe.groups or isinstance(data.design.table.column(x), Factor)
    return data.design.labels("x", x) if has_labels else None


def _panels(data: Variables, by: str, ax: Axes | None) -> tuple[Figure, list[Axes], list[np.ndarray]]:
    if ax is not None:
        raise InputError(f"by= draws a panel for each level, so leave out ax=. For one panel, use x={by!r}.")
    _check_name(data, by)
    factor = data.design.labels("by", by)
    if (count := len(factor.levels)) > MAX_PANELS:
        raise InputError(f"{by} has {count:,} values, and the limit is {MAX_PANELS} panels. Use x={by!r} instead.")
    figure, axes = panels(count, size=(3.2, 2.6) if count <= 9 else (2.1, 1.7))
    for own, level in zip(axes, factor.levels):
        own.set_title(literal(f"{by} = {level}"), fontsize="medium" if count <= 9 else "small")
        if own is not axes[0]:
            own.sharex(axes[0])
            own.sharey(axes[0])
    return figure, axes, [factor.codes == code for code in range(count)]


def _means(codes: np.ndarray, values: np.ndarray, n_levels: int) -> np.ndarray:
    known = (codes >= 0) & np.isfinite(values)
    codes = codes[known].astype(np.intp)
    counts = np.bincount(codes, minlength=n_levels)
    return np.bincount(codes, values[known], n_levels) / np.where(counts > 0, counts, np.nan)


def _places(factor: Factor, values: np.ndarray) -> np.ndarray:
    """Each row's position on the axis, and NaN where it has no level."""
    places = np.arange(len(factor.levels))
    if len(places) > _MOST_BOXES:
        places = _means(factor.codes, values, len(places)).argsort().argsort()
    return np.where(factor.codes >= 0, places[factor.codes], np.nan)


def _levels(ax: Axes, factor: Factor, places: np.ndarray, values: np.ndarray) -> None:
    count = len(factor.levels)
    if count > _MOST_BOXES:
        ax.plot(_means(places, values, count), color=ACCENT, linewidth=1.3)
        return
    known = np.isfinite(values)
    boxes = [values[known & (places == place)] for place in range(count)]
    lines = {"color": "0.25", "linewidth": 1}
    style: dict[str, Any] = {"boxprops": lines, "whiskerprops": lines, "showfliers": False, "showcaps": False}
    median = {"color": ACCENT, "linewidth": 1.5}
    ax.boxplot(boxes, positions=range(count), widths=0.65, medianprops=median, manage_ticks=False, **style)
    level_axis(ax, factor.levels)
