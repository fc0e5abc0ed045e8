"""Each smooth of a fit on its predictor's scale: a curve with its band, a surface, or the curves of its levels."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from scipy.special import ndtri

from jaxglm.design.smooths import Smooth
from jaxglm.display.figures import (
    ACCENT,
    INK,
    MAX_POINTS,
    Figure,
    caption,
    chosen_names,
    cloud,
    colours,
    date_axis,
    even_ranks,
    literal,
    one_or_more_panels,
    reference_line,
    spread_ranks,
)
from jaxglm.display.numbers import format_number
from jaxglm.errors import InputError, check_level
from jaxglm.fitting import MEAN, Record, scaled_residuals, smooth_label
from jaxglm.inference.effects.dates import example_date
from jaxglm.inference.limits import critical_value
from jaxglm.inference.wald.smooths import check_has_smooths

_CURVE_POINTS, _SURFACE_POINTS = 200, 60
_TOO_FAR = 0.1  # from any row, as a share of the axes; a surface is not drawn there
_MOST_TICKS = 500
_MOST_CURVES = 40

_Values = Callable[[list[np.ndarray]], tuple[np.ndarray, np.ndarray]]
"""From the values of a smooth's variables to the smooth there, and the half-width of its band."""


def plot_smooths(
    self: Record,
    smooths: str | Sequence[str] | None = None,
    level: float = 0.95,
    ax: Axes | None = None,
    *,
    residuals: bool = False,
    rug: bool = True,
) -> Figure:
    """Each smooth's contribution to its linear predictor, as mgcv's `plot.gam` draws it.

    A curve has a pointwise band. A surface has contours, dashed and dotted where its band's lower and upper ends reach
    the same heights, and is blank far from the data. Any further variables are held at their medians. An `fs` smooth
    shows a curve for each of up to 40 levels, and an `re` smooth its effects against normal quantiles.

    Args:
        smooths: Rows of `smooth_table()`; by default, all.
        level: The coverage of the bands.
        ax: Axes to draw a single smooth on, in place of a new figure.
        residuals: Whether to add partial residuals to the mean's curves: the smooth plus the working residuals.
        rug: Whether to mark where the data lie.
    """
    check_has_smooths(self, "plot_smooths")
    check_level(level)
    drawings = dict(_drawings(self, level, residuals, rug))
    edfs = dict(zip(self.smooth_tests.labels, self.smooth_tests.edf))
    names = chosen_names(smooths, list(edfs), "smooth")
    if ax is not None and len(names) > 1:
        raise InputError(f"ax= takes one smooth, and the fit has {len(names)}. Name it, as in smooths={names[0]!r}.")
    figure, axes = one_or_more_panels(len(names), ax, (4.2, 3.3))
    for name, own in zip(names, axes):
        drawings[name](own)
        own.set_title(literal(name) + (f", edf {edfs[name]:.2f}" if np.isfinite(edfs[name]) else ""), fontsize="medium")
    return figure


def _drawings(fit: Record, level: float, residuals: bool, rug: bool) -> Iterator[tuple[str, Callable[[Axes], None]]]:
    design, uncertainty = fit.design, fit.uncertainty()
    positions, named = fit.estimates.positions(fit.family.extra_names), partial(smooth_label, fit.family)

    def values(owner: str, smooth: Smooth, points: Any) -> tuple[np.ndarray, np.ndarray]:
        columns, rows = smooth.basis.at(points).T, positions[owner][smooth.columns]
        variances = uncertainty.variances(lambda root: ((columns @ root[rows]) ** 2).sum(1))
        df = uncertainty.df.each(None if uncertainty.df.basis is None else columns @ uncertainty.df.basis[rows])
        margin = critical_value(level, df) * np.sqrt(variances)
        unknown = np.nan if fit.diagnostics.has_no_errors or fit.separated else 0
        return columns @ fit.estimates.predictors[owner].finite[smooth.columns], margin + unknown

    for owner, matrix in {MEAN: design.fixed, **design.submodels}.items():
        for smooth in matrix.smooths:
            at, own = partial(values, owner, smooth), _own_rows(smooth)
            if len(smooth.points) > 1:
                yield named(owner, smooth.label), partial(_surface, fit, smooth, at, own, rug)
            else:
                has_residuals = residuals and owner == MEAN and (smooth.by is None or smooth.level is not None)
                yield named(owner, smooth.label), partial(_curve, fit, smooth, at, own, has_residuals, rug)
    for owner, learnt in fit.recipe.smooths.items():
        for each in (each for each in learnt.learnt if each.call.groups):
            yield named(owner, each.label), partial(_random_term, fit, each.call.node.text, owner)


def _own_rows(smooth: Smooth) -> np.ndarray:
    return np.arange(len(smooth.points[0])) if smooth.level is None else np.flatnonzero(smooth.by == smooth.level)


def _name_axis(fit: Record, ax: Axes, variable: str) -> None:
    name = variable.strip("`")
    if name in fit.design.table and (example := example_date(fit.design.table, name)) is not None:
        date_axis(ax, getattr(example, "tzinfo", None))
    ax.set_xlabel(literal(name))


def _curve(fit: Record, smooth: Smooth, at: _Values, rows: np.ndarray, residuals: bool, rug: bool, ax: Axes) -> None:
    x = smooth.points[0][rows]
    grid = np.linspace(x.min(), x.max(), _CURVE_POINTS)
    estimate, margin = at([grid])
    if residuals:
        fitted = smooth.times(fit.estimates.predictors[MEAN].finite[smooth.columns, None])[:, 0]
        cloud(ax, x, (fitted + scaled_residuals(fit.likelihood, "working"))[rows], "0.45")
    ax.fill_between(grid, estimate - margin, estimate + margin, color=INK, alpha=0.22, linewidth=0)
    ax.plot(grid, estimate, color=INK)
    reference_line(ax)
    if rug:
        ticks = np.sort(x)[spread_ranks(len(x), _MOST_TICKS)]
        ax.vlines(ticks, 0, 0.025, transform=ax.get_xaxis_transform(), color="0.3", linewidth=0.6, alpha=0.6)
    _name_axis(fit, ax, smooth.variables[0])
    is_multiplied = smooth.by is not None and smooth.level is None
    ax.set_ylabel(f"Effect of a unit of {literal(smooth.variables[-1])}" if is_multiplied else "Partial effect")


def _surface(fit: Record, smooth: Smooth, at: _Values, rows: np.ndarray, rug: bool, ax: Axes) -> None:
    from scipy.spatial import KDTree

    x, y, *others = (values[rows] for values in smooth.points)
    across, up = np.meshgrid(*(np.linspace(v.min(), v.max() + (np.ptp(v) == 0), _SURFACE_POINTS) for v in (x, y)))
    medians = [float(np.median(values)) for values in others]
    estimate, margin = at([across.ravel(), up.ravel(), *(np.full(across.size, value) for value in medians)])
    sizes, shown = [np.ptp(across), np.ptp(up)], np.random.default_rng(0).permutation(len(x))[:MAX_POINTS]
    tree = KDTree(np.column_stack([x, y])[shown] / sizes)
    distances, _ = tree.query(np.column_stack([across.ravel(), up.ravel()]) / sizes)

    def on_grid(values: np.ndarray) -> np.ndarray:
        return np.ma.masked_where((distances > _TOO_FAR) | ~np.isfinite(values), values).reshape(across.shape)

    reach = float(np.abs(on_grid(estimate)).max()) or 1.0
    image = ax.pcolormesh(across, up, on_grid(estimate), cmap="RdBu_r", vmin=-reach, vmax=reach, rasterized=True)
    ax.figure.colorbar(image, ax=ax, label="Partial effect")
    if np.ptp(estimate) > 0:
        lines = ax.contour(across, up, on_grid(estimate), 5, colors="0.1", linewidths=0.9, linestyles="solid")
        ax.clabel(lines, fontsize="x-small")
        for end, style in ((estimate - margin, "dashed"), (estimate + margin, "dotted")):
            if np.isfinite(end).any():
                ax.contour(across, up, on_grid(end), lines.levels, colors="0.25", linewidths=0.5, linestyles=style)
    if rug:
        ax.scatter(x[shown], y[shown], s=4, color="0.15", alpha=0.5, linewidths=0)
    _name_axis(fit, ax, smooth.variables[0])
    ax.set_ylabel(literal(smooth.variables[1].strip("`")))
    held = ", ".join(f"{name} = {format_number(value)}" for name, value in zip(smooth.variables[2:], medians))
    caption(ax, [f"At {held}."] if held else [])


def _random_term(fit: Record, text: str, owner: str, ax: Axes) -> None:
    term = next(t for t in fit.design.random if owner in t.targets and any(bar.label == text for bar in t.bars))
    earlier = (t for t in fit.design.random[: fit.design.random.index(term)] if t.group == term.group)
    first = sum(len(t.targets) for t in earlier)
    effects = fit.estimates.groups[term.group].modes[:, first + np.flatnonzero(np.equal(term.targets, owner))]
    reference_line(ax)
    if not term.matrix.smooths:
        ranks = spread_ranks(len(effects), MAX_POINTS)
        cloud(ax, ndtri((ranks + 0.5) / len(effects)), np.sort(effects[:, 0])[ranks])
        ax.axline((0, 0), slope=effects[:, 0].std(), color=ACCENT, linewidth=1)
        ax.set(xlabel="Normal quantile", ylabel="Effect")
        return
    (smooth,) = term.matrix.smooths
    grid = np.linspace(smooth.points[0].min(), smooth.points[0].max(), _CURVE_POINTS)
    points = [grid, *(np.full(len(grid), np.median(values)) for values in smooth.points[1:])]
    shown = effects[even_ranks(len(effects), _MOST_CURVES)]
    curves = replace(smooth, points=points, by=None).times(shown.T).T
    lines = [np.column_stack([grid, curve]) for curve in curves]
    ax.add_collection(LineCollection(lines, colors=colours(len(lines)), linewidths=1))
    ax.autoscale_view()
    _name_axis(fit, ax, smooth.variables[0])
    ax.set_ylabel("Partial effect")
