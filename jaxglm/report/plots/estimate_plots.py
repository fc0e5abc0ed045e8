"""Plots of estimates with their uncertainty: random effects and coefficients."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.special import ndtri

from jaxglm.display.figures import (
    GREY,
    INK,
    Figure,
    caption,
    chosen_names,
    literal,
    one_panel,
    panels,
    ratio_axis,
    reference_line,
    spread_ranks,
    upper_tail,
)
from jaxglm.errors import InputError
from jaxglm.fitting import MEAN, Record, label
from jaxglm.inference.wald.coefficients import METHOD_NAMES, coef_table, ddf_of, error_notes, event_note
from jaxglm.report.summary_tables import why_no_estimate

_NAMED_LEVELS = 50
_DRAWN_LEVELS = 300
_DRAWN_COEFFICIENTS = 100
_ROW_HEIGHT = 0.2


def plot_ranef(self: Record, group: str | None = None, level: float = 0.95) -> Figure:
    """A caterpillar plot: each level's conditional mode with its interval, in a panel for each random effect.

    Levels are sorted by their factor's first effect. Past 50 levels, each panel is sorted by its own effect and shows
    ranks; past 300 it shows an even selection of them, with both ends.

    Args:
        group: One grouping factor, in place of all.
        level: The coverage of the intervals, which are the mode plus or minus a normal quantile times `ranef_sd`.
    """
    if not self.is_mixed:
        raise InputError("This model has no random effects to plot. For its coefficients, use plot_coef().")
    groups = chosen_names(group, list(self.varcorr), "group")
    effects = [(name, j) for name in groups for j in range(len(self.varcorr[name]))]
    counts = {name: len(self.estimates.groups[name].modes) for name in groups}
    n_named = max(count if count <= _NAMED_LEVELS else 16 for count in counts.values())
    quantile = ndtri(upper_tail(level))
    figure, axes = panels(len(effects), size=(3.8, max(2.4, 1.0 + 0.17 * n_named)))
    for ax, (name, j) in zip(axes, effects):
        modes, count = self.estimates.groups[name].modes, counts[name]
        named, ranks = count <= _NAMED_LEVELS, spread_ranks(count, _DRAWN_LEVELS)
        rows = np.argsort(modes[:, 0 if named else j], kind="stable")[ranks]
        centre, reach = modes[rows, j], quantile * self.mode_sds[name][rows, j]
        ax.hlines(ranks + 1, centre - reach, centre + reach, INK, linewidth=1.2 if named else 0.6, alpha=0.6)
        ax.plot(centre, ranks + 1, "o", color=INK, markersize=4 if named else 2)
        reference_line(ax, x=0)
        if named:
            ax.set_yticks(ranks + 1, [literal(self.recipe.groups[name][row]) for row in rows], fontsize="small")
        ax.set_ylabel(literal(name) + ("" if named else f" (rank of {count:,})"))
        ax.set(title=literal(self.varcorr[name].columns[j]), xlabel="Conditional mode")
    return figure


def plot_coef(
    self: Record,
    names: str | Sequence[str] | None = None,
    level: float = 0.95,
    exponentiate: bool = False,
    ax: Axes | None = None,
    *,
    component: str | None = None,
    ddf: str | None = None,
    notes: bool = True,
) -> Figure:
    """The coefficients with Wald intervals, on the degrees of freedom of `coef_table`.

    Args:
        names: The coefficients to show. The default is all but the intercepts; past 100, the 100 with the largest
            test statistics.
        level: The coverage of the intervals.
        exponentiate: Show odds or rate ratios on a log axis.
        ax: Axes to draw on, in place of a new figure.
        component: A submodel, such as "zi", or "all", as in `coef_table`.
        ddf: As in `coef_table`.
        notes: Whether a caption says where the errors and degrees of freedom come from.
    """
    table: pd.DataFrame = coef_table(self, ddf, level=level, component=component)
    prefix = component if component in (*self.recipe.submodels, *self.family.means) else MEAN
    if table.empty:
        raise InputError("This model has no coefficients to plot.")
    if names is not None:
        table = table.loc[chosen_names(names, list(table.index), "coefficient")]
    elif not (intercepts := table.index.isin(_intercepts(self))).all():
        table = table[~intercepts]
    total = len(table)
    if names is None:
        table = table.iloc[np.sort(np.argsort(-table["statistic"].abs().to_numpy())[:_DRAWN_COEFFICIENTS])]
    reach = (table["upper"] - table["estimate"]).to_numpy()
    centre = np.where(np.isfinite(reach), table["estimate"], np.nan)
    with np.errstate(over="ignore"):
        low, centre, high = (np.exp(v) if exponentiate else v for v in (centre - reach, centre, centre + reach))

    figure, ax = one_panel(ax, (6.4, max(2.4, 1.4 + _ROW_HEIGHT * len(table))))
    rows = np.arange(len(table))
    ax.hlines(rows, low, high, INK, linewidth=1.5)
    ax.plot(centre, rows, "o", color=INK, markersize=5)
    reference_line(ax, x=float(exponentiate))
    for row in np.flatnonzero(np.isnan(centre)).tolist():
        reason = why_no_estimate(self, label(prefix, table.index[row]), table["estimate"].iloc[row])
        if reason == "separated" or self.diagnostics.separated_groups:
            reason = "separated: no estimate"
        ax.text(0.02, row, reason or "no standard error", color=GREY, va="center", transform=ax.get_yaxis_transform())
    if exponentiate:
        ratio_axis(ax)
    ax.set_yticks(rows, map(literal, table.index))
    scale = ("exp(estimate)" if exponentiate else "Estimate") + f" for {literal(prefix)}" * bool(prefix)
    ax.set(ylim=(len(table) - 0.5, -0.5), xlabel=f"{scale} with {100 * level:g}% interval")
    if len(table) < total:
        ax.set_title(f"The {len(table)} clearest of {total:,} coefficients")
    if notes:
        rule = self.df_rule(ddf_of(self, component, ddf))
        quantiles = [] if rule in ("asymptotic", "residual") else [f"The intervals use t with {METHOD_NAMES[rule]}."]
        caption(ax, [*(() if prefix else event_note(self)), *error_notes(self), *quantiles])
    return figure


def _intercepts(fit: Record) -> list[str]:
    """The intercepts to leave out. That of a curve's parameter is the parameter itself, so it is not among them."""
    prefixes = [*fit.family.means[:1], *fit.recipe.submodels]
    shown = () if fit.family.multinomial else fit.family.means
    return ["Intercept", *(label(name, "Intercept") for name in prefixes if name not in shown)]
