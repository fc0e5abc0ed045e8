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
from jaxglm.report.plots.variables import Variables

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
            those are normal under the model even for counts. Otherwise it is "pearson", or failing that "deviance".
        ax: Axes to draw on, in place of a new figure.
    """
    data, family = Variables(self), self.family
    if type is None:
        type = "quantile" if family.has_cdf and not self.is_linear else "pearson" if family.has_variance else "deviance"
    values = self.design.kept(residuals(self, type).to_numpy())
    factor = None if x is None or _is_numeric(data, x) else self.design.labels("x", x)
    if factor is not None:
        along = _places(factor, values)
    else:
        along = self.likelihood.predictors[0] if x is None else data.positions(x)

    if by is None:
        figure, ax = one_panel(ax)
        axes, subsets = [ax], [np.ones(len(values), bool)]
    else:
        figure, axes, subsets = _panels(data, by, ax)
    for own, rows in zip(axes, subsets):
        jitter = 0 if factor is None else np.random.default_rng(_JITTER_SEED).uniform(-0.25, 0.25, rows.sum())
        cloud(own, along[rows] + jitter, values[rows], limit=MAX_POINTS // len(axes), total=len(values))
        reference_line(own)
        if factor is None:
            trend(own, along[rows], values[rows])
        else:
            _levels(own, factor, along[rows], values[rows])
        if x is not None and factor is None:
            data.name_axis(own, x)
        own.set_xlabel("")

    name = literal(x) if x is not None else "Fitted values" if self.is_linear else "Linear predictor"
    if factor is not None and len(factor.levels) > _MOST_BOXES:
        name += f" ({len(factor.levels):,} levels, by mean residual)"
    plain = self.is_linear and (type == "response" or (type != "quantile" and self.design.weights is None))
    kind = "Residuals" if plain else f"{type.title()} residuals"
    if by is None:
        axes[0].set(xlabel=name, ylabel=kind)
    else:
        figure.supxlabel(name, fontsize="medium")
        figure.supylabel(kind, fontsize="medium")
    return figure


def _is_numeric(data: Variables, name: str) -> bool:
    """Whether the model, or else the table, holds it as numbers. A name that neither has is refused."""
    table, groups = data.design.table, list(data.fit.recipe.groups)
    if not isinstance(name, str) or (name not in groups and name not in table):
        hint = suggest(name, [*table.names, *groups]) if isinstance(name, str) else " Give its name."
        raise InputError(f"{name!r:.60} is no column of the data, and no grouping factor.{hint}")
    if name in data.levels:
        return data.levels[name] is None
    return name not in groups and not isinstance(table.column(name), Factor)


def _panels(data: Variables, by: str, ax: Axes | None) -> tuple[Figure, list[Axes], list[np.ndarray]]:
    if ax is not None:
        raise InputError(f"by= draws a panel for each level, so leave out ax=. For one panel, use x={by!r}.")
    _is_numeric(data, by)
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
    styles: dict[str, Any] = {
        "boxprops": lines,
        "whiskerprops": lines,
        "medianprops": {"color": ACCENT, "linewidth": 1.5},
    }
    ax.boxplot(
        boxes, positions=range(count), widths=0.65, showfliers=False, showcaps=False, manage_ticks=False, **styles
    )
    level_axis(ax, factor.levels)
