"""Plots of simulation results: null distributions, bootstraps, power, residual checks and posteriors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy.special import chdtr, chdtrc, chdtri, ndtri

from jaxglm.display.figures import (
    ACCENT,
    GREY,
    INK,
    MAX_POINTS,
    Figure,
    chosen_names,
    cloud,
    legend,
    literal,
    one_panel,
    panels,
    reference_line,
    spread_ranks,
    trend,
    upper_tail,
)


def _finite(values: Any) -> np.ndarray:
    values = np.asarray(values, float)
    return values[np.isfinite(values)]


def _histogram(ax: Axes, values: np.ndarray) -> None:
    """The density of the bulk; a few wild draws would otherwise squeeze it into one bar."""
    ax.set_yticks([])
    ax.spines["left"].set_visible(False)
    if not len(values):
        ax.text(0.5, 0.5, "no finite draws", color=GREY, ha="center", transform=ax.transAxes)
        return
    low, high = np.quantile(values, [0.02, 0.98])
    bulk = values[(values >= 3 * low - 2 * high) & (values <= 3 * high - 2 * low)]
    if np.ptp(bulk) <= 1e-12 * np.abs(bulk).max():
        ax.axvline(bulk[0], color=INK, alpha=0.45, linewidth=8)
    else:
        ax.stairs(*np.histogram(bulk, int(np.clip(len(bulk) ** 0.5, 8, 50)), density=True), fill=True, alpha=0.45)
    if len(bulk) < len(values):
        ax.set_title(f"{len(values) - len(bulk):,} draws off the scale", loc="right", fontsize="small", color=GREY)


def plot_null(result: Any) -> Figure:
    """A bootstrap's null distribution beside the chi-square: their densities, and the p-values that each gives."""
    samples, observed, df = np.sort(_finite(result.samples)), result.statistic, result.df
    figure, (density, tail) = panels(2, size=(4.6, 3.6))
    top = max(samples.max(initial=1.0), chdtri(max(df, 1), 0.005))
    within = observed <= 2 * top
    top = 1.05 * max(top, observed) if within else top
    bottom = 1.05 * min(samples.min(initial=0.0), observed)  # below 0 only between two gams
    edges, grid = np.linspace(bottom, top, 41), np.linspace(0, top, 200)
    width = edges[1] - edges[0]
    heights = np.histogram(samples, edges)[0] / max(len(samples), 1) / width
    handles: list[Any] = [density.stairs(heights, edges, fill=True, alpha=0.45)]
    names = [f"{len(samples):,} simulated"]
    ranks = spread_ranks(len(samples), MAX_POINTS)
    tail.step(samples[ranks], 1 - ranks / max(len(samples), 1), where="pre", color=INK)
    if df > 0:
        # Averaged over the same bins, since the density itself is infinite at 0 for one degree of freedom.
        handles += density.plot(edges[1:] - width / 2, np.diff(chdtr(df, edges.clip(0))) / width, color="k")
        names.append(f"Chi-square, {df:g} df")
        tail.plot(grid, chdtrc(df, grid), color="k")
    handles.append(density.axvline(observed, color=ACCENT))
    names.append(f"Observed, {observed:.4g}" + ("" if within else " (off the scale)"))
    tail.axvline(observed, color=ACCENT)
    reference_line(tail, y=0.05)
    legend(density, handles, names)
    for ax, label in ((density, "Density"), (tail, "Probability of a larger statistic")):
        ax.set(xlim=(bottom, top), xlabel="Likelihood-ratio statistic", ylabel=label)
    tail.set(yscale="log", ylim=(0.5 / max(len(samples), 20), 1.1))
    failed = f"; {result.n_failed:,} refits failed" if result.n_failed else ""
    figure.suptitle(f"p = {result.p_value:.3g} (Monte Carlo SE {result.mc_se:.2g}{failed})")
    return figure


def plot_bootstrap(result: Any, names: str | Sequence[str] | None = None, level: float = 0.95) -> Figure:
    """Each parameter's bootstrap distribution, with the estimate and the percentile interval."""
    chosen, upper = chosen_names(names, list(result.samples.columns), "parameter"), upper_tail(level)
    figure, axes = panels(len(chosen), size=(3.4, 2.3))
    for ax, name in zip(axes, chosen):
        values = _finite(result.samples[name])
        interval = np.quantile(values, [1 - upper, upper]) if len(values) else (np.nan, np.nan)
        _distribution(ax, name, values, result.estimate[name], interval)
    figure.suptitle(f"Bootstrap distributions, with the estimate and {100 * level:g}% interval", fontsize="medium")
    return figure


def plot_posterior(result: Any, names: str | Sequence[str] | None = None) -> Figure:
    """Each parameter's posterior density, with its median and HPD interval."""
    chosen = chosen_names(names, list(result.samples.columns), "parameter")
    figure, axes = panels(len(chosen), size=(3.4, 2.3))
    for ax, name in zip(axes, chosen):
        median, *interval = result.table.loc[name, ["median", "hpd_lower", "hpd_upper"]]
        _distribution(ax, name, _finite(result.samples[name]), median, interval)
    figure.suptitle("Posterior densities, with the median and HPD interval", fontsize="medium")
    return figure


def _distribution(ax: Axes, name: str, values: np.ndarray, centre: float, interval: Any) -> None:
    _histogram(ax, values)
    if np.isfinite(centre):
        ax.axvline(centre, color=ACCENT, linewidth=1.3)
    ax.plot(interval, [0, 0], color="k", linewidth=4, solid_capstyle="butt", clip_on=False, zorder=3)
    ax.set(xlabel=literal(name), ylim=(0, None))


def plot_power(result: Any, target: float = 0.8, ax: Axes | None = None) -> Figure:
    """Simulated power with its Monte Carlo interval, and a dotted line at `target`."""
    table = result.table
    figure, ax = one_panel(ax)
    if table.index.dtype.kind in "fiu":
        table = table.sort_index()
        x = table.index.to_numpy()
    else:
        x = np.arange(len(table))
        ax.set_xticks(x, map(literal, table.index))
    ax.vlines(x, table["lower"], table["upper"], INK, alpha=0.6)
    ax.plot(x, table["power"], "o-", color=INK)
    reference_line(ax, y=target)
    ax.yaxis.set_major_formatter("{x:.0%}")
    ax.set(xlabel=literal(table.index.name or ""), ylabel=f"Power for {literal(result.term)}", ylim=(-0.02, 1.02))
    return figure


def plot_residual_check(result: Any) -> Figure:
    """Simulated residuals, which are uniform under the model: their quantiles, and their trend in the fitted value."""
    residuals, fitted = np.asarray(result.residuals, float), np.asarray(result.fitted, float)
    known = np.isfinite(residuals) & np.isfinite(fitted)
    residuals, fitted, count = residuals[known], fitted[known], int(known.sum())
    figure, (quantiles, pattern) = panels(2, size=(4.4, 3.9))
    ranks = spread_ranks(count, MAX_POINTS)
    cloud(quantiles, (ranks + 0.5) / count, np.sort(residuals)[ranks])
    quantiles.plot([0, 1], [0, 1], color=ACCENT, linewidth=1)
    tests = "\n".join(f"{literal(name)}: p = {p:.2g}" for name, p in result.table["p_value"].dropna().items())
    quantiles.text(0.03, 0.97, tests, va="top", fontsize="small", transform=quantiles.transAxes)
    quantiles.set(title="Uniform Q-Q", xlabel="Expected", ylabel="Simulated residual")

    # Ties are broken at random, or the order of the table would show as a pattern.
    shuffled = np.random.default_rng(0).permutation(count)
    residuals = residuals[shuffled[np.argsort(fitted[shuffled])]]
    places = (np.arange(count) + 0.5) / count
    cloud(pattern, places, residuals)
    trend(pattern, places, residuals)
    for height in (0.25, 0.5, 0.75):
        reference_line(pattern, y=height)
    pattern.set(title="Residuals vs fitted", xlabel="Rank of the fitted value", ylabel="Simulated residual")
    return figure


def plot_profile(profile: Any, names: str | Sequence[str] | None = None, level: float = 0.95) -> Figure:
    """The signed root deviance of each parameter, which is a straight line where the Wald interval is exact.

    Args:
        profile: From `fit.profile()`.
        names: The parameters to show, in place of all.
        level: The dotted lines cut each curve at the ends of the interval with this coverage.
    """
    table, cutoff = profile.table, ndtri(upper_tail(level))
    chosen = chosen_names(names, list(table["parameter"].unique()), "parameter")
    figure, axes = panels(len(chosen))
    for ax, name in zip(axes, chosen):
        curve = table[table["parameter"] == name].sort_values("value")
        ax.plot(curve["value"], curve["zeta"], ".-", color=INK, markersize=4)
        for height in (-cutoff, 0, cutoff):
            reference_line(ax, y=height)
        ax.set(xlabel=literal(name), ylim=(-1.8 * cutoff, 1.8 * cutoff))
    figure.supylabel("Signed root deviance", fontsize="medium")
    return figure
