"""The four residual diagnostics of R's `plot.lm`."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy.special import ndtri

from jaxglm.display.figures import (
    GREY,
    MAX_POINTS,
    Figure,
    cloud,
    literal,
    panels,
    reference_line,
    spread_ranks,
    trend,
)
from jaxglm.errors import InputError
from jaxglm.families.censored import is_censored
from jaxglm.fitting import Record, quantile_residuals
from jaxglm.inference.checks.leverage import influence
from jaxglm.inference.checks.residuals import residuals
from jaxglm.report.plots.residual_plots import default_type, plot_residuals
from jaxglm.report.plots.variables import fitted_location

_N_NAMED = 3
_QQ_EXTREMES, _QQ_SAMPLE = 2000, 20_000


def plot(self: Record) -> Figure:
    """Residuals against fitted values, a normal Q-Q plot, scale against location, and residuals against leverage.

    The three most extreme rows of each panel carry their labels, where there is room. Outside the linear model the
    horizontal axis is the linear predictor, and the Q-Q plot is of quantile residuals where the family has a CDF, since
    those are normal under the model even for counts. Where rows have no leverages, the last panel is in row order. A
    response with several means, such as a multinomial one, has a panel of residuals for each.
    """
    design, best = self.design, default_type(self)
    kind = "pearson" if self.family.has_variance and not is_censored(self.family) else "deviance"
    if (found := residuals(self, kind)).ndim == 2:
        return plot_residuals(self, type=kind)
    labels, plain, (eta, location) = design.row_labels, design.kept(found.to_numpy()), fitted_location(self)
    table = None if best == "normalized" else _influence(self)
    if table is None:
        standardised, standard = design.kept(residuals(self, best).to_numpy()), f"{best.title()} residuals"
    else:
        standardised = design.kept(table["std_residual"].to_numpy())
        standard = f"Standardized {'residuals' if self.is_linear else 'deviance residuals'}"

    def scatter(ax: Axes, x: np.ndarray, y: np.ndarray, extremity: np.ndarray) -> None:
        cloud(ax, x, y)
        trend(ax, x, y)
        rows = _largest(extremity)
        _name_points(ax, x[rows], y[rows], labels[rows])

    figure, (first, normal, scale, leverage) = panels(4, size=(4.5, 3.5))
    scatter(first, eta, plain, np.abs(plain))
    reference_line(first)
    plain_name = "Residuals" if self.is_linear and design.weights is None else f"{kind.title()} residuals"
    first.set(title="Residuals vs fitted", xlabel=location, ylabel=plain_name)

    randomised = best == "quantile"
    rows, counts = _representatives(standardised)
    values = quantile_residuals(self.likelihood, 0, rows) if randomised else standardised[rows]
    _normal_quantiles(normal, values, counts, labels[rows])
    normal.set(
        title="Normal Q-Q", xlabel="Theoretical quantiles", ylabel="Quantile residuals" if randomised else standard
    )

    scatter(scale, eta, np.sqrt(np.abs(standardised)), np.abs(standardised))
    scale.set(title="Scale-location", xlabel=location, ylabel=f"√|{standard}|", ylim=(0, None))

    reference_line(leverage)
    if table is None:
        scatter(leverage, np.arange(1.0, len(plain) + 1), standardised, np.abs(standardised))
        leverage.set(title="Residuals in row order", xlabel="Row", ylabel=standard)
        return figure
    hat, cooks = (design.kept(table[name].to_numpy()) for name in ("hat", "cooks_distance"))
    scatter(leverage, hat, standardised, cooks)
    leverage.set(title="Residuals vs leverage", xlabel="Leverage", ylabel=standard, xlim=(0, None))
    if self.is_linear and self.is_classical:
        _cook_contours(leverage, self.rank)
    return figure


def _influence(fit: Record) -> Any:
    """None for a model that refuses it, whose other three panels still stand."""
    try:
        return influence(fit)
    except InputError:
        return None


def _largest(values: np.ndarray) -> np.ndarray:
    """The rows of the few largest positive values, found without sorting all."""
    values, rows = np.fmax(values, 0), list[np.intp]()
    while len(rows) < _N_NAMED and values[row := values.argmax()] > 0:
        rows.append(row)
        values[row] = 0
    return np.array(rows, int)


def _name_points(ax: Axes, x: np.ndarray, y: np.ndarray, labels: Any) -> None:
    """Each label goes on the side of its point that faces the middle, unless an earlier label is in its way."""
    middle, room = np.mean(ax.get_xlim()), np.ptp([ax.get_xlim(), ax.get_ylim()], axis=1) * [0.12, 0.04]
    taken: list[list[float]] = []
    for *point, label in zip(x, y, labels):
        if any((np.abs(np.subtract(point, other)) < room).all() for other in taken):
            continue
        taken.append(point)
        shift, side = (-4, "right") if point[0] > middle else (4, "left")
        text = ax.annotate(literal(label), tuple(point), (shift, 0), textcoords="offset points", fontsize="x-small")
        text.set(ha=side, va="center", in_layout=False)


def _representatives(residuals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows with the largest residuals and a sample of the others, with the number of rows that each stands for."""
    rows = np.flatnonzero(np.isfinite(residuals))
    if (n_others := len(rows) - _QQ_EXTREMES) <= _QQ_SAMPLE:
        return rows, np.ones(len(rows))
    rows = rows[np.argpartition(np.abs(residuals[rows]), n_others)]
    sample = np.random.default_rng(0).choice(n_others, _QQ_SAMPLE, replace=False)
    return np.append(rows[sample], rows[n_others:]), np.repeat([n_others / _QQ_SAMPLE, 1], [_QQ_SAMPLE, _QQ_EXTREMES])


def _normal_quantiles(ax: Axes, values: np.ndarray, counts: np.ndarray, labels: Any) -> None:
    if not len(order := np.argsort(values)[: np.isfinite(values).sum()]):
        return
    values, counts, labels = values[order], counts[order], labels[order]
    shift = 1 / 8 if len(values) <= 10 else 0  # R's plotting positions
    expected = ndtri((np.cumsum(counts) - counts / 2 + shift) / (counts.sum() + 2 * shift))
    shown = spread_ranks(len(values), MAX_POINTS)
    cloud(ax, expected[shown], values[shown])
    low, high = np.interp(ndtri([0.25, 0.75]), expected, values)
    ax.axline((0, (low + high) / 2), slope=(high - low) / (2 * ndtri(0.75)), color=GREY, linestyle=":", linewidth=1)
    rows = _largest(np.abs(values))
    _name_points(ax, expected[rows], values[rows], labels[rows])


def _cook_contours(ax: Axes, rank: int) -> None:
    (_, right), limits = ax.get_xlim(), ax.get_ylim()
    hat = np.linspace(right / 200, min(right, 1), 200)
    for distance in (0.5, 1) if rank else ():
        for sign in (1, -1):
            curve = sign * np.sqrt(distance * rank * (1 - hat) / hat)
            ax.plot(hat, curve, color=GREY, linestyle="--", linewidth=0.8)
            if limits[0] < curve[-1] < limits[1]:
                ax.text(hat[-1], curve[-1], f" D = {distance}", color=GREY, fontsize="x-small", va="center")
    ax.set(xlim=(0, right), ylim=limits)
