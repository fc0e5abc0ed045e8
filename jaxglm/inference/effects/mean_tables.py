"""`MarginalMeans`: the table of the means, their contrasts, their letters and their plots."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from jaxglm.design import Factor
from jaxglm.design.row_products import runs
from jaxglm.display.results import Result
from jaxglm.display.tables import Table
from jaxglm.errors import check_level
from jaxglm.fitting import Record
from jaxglm.inference.effects.cell_means import ByRows, CellMeans
from jaxglm.inference.effects.contrast_plans import ContrastPlan
from jaxglm.inference.effects.contrast_weights import Contrasts
from jaxglm.inference.effects.letter_display import letters_by_tests
from jaxglm.inference.effects.response_scale import Scale
from jaxglm.inference.estimands import Columns, each
from jaxglm.inference.limits import within
from jaxglm.inference.simultaneous import adjusted

_UNKNOWN = (
    "A blank row is not estimable: it rests on an empty cell, an aliased column or an infinite coefficient. If one "
    "factor is nested in another, weights='cells' averages over only the cells that have rows."
)
_OUTSIDE = "A mean with a test but no standard error lies outside the values that the response's transform can take."
_FIXED = "A row with a standard error of 0 has no test."

Method: TypeAlias = str | Mapping[str, Any] | pd.DataFrame


@dataclass(frozen=True, eq=False, repr=False)
class MarginalMeans(Result):
    """What `emmeans` and `emtrends` return.

    Attributes:
        cells: The values of the variables for each mean: the `n_by` of `by`, then those that are compared.
        subject: What each estimate is, as the label of an axis.
    """

    fit: Record
    means: CellMeans
    cells: pd.DataFrame
    n_by: int
    heading: str
    subject: str
    scale: Scale
    type: str
    ddf: str | None
    level: float
    notes: tuple[str, ...]

    @property
    def matrix(self) -> np.ndarray:
        """The linear function of `fit.beta` for each mean. For another component, further parameters follow."""
        return self.means.gradients

    @property
    def offsets(self) -> np.ndarray:
        """What is added to each linear function."""
        return self.means.offsets

    @cached_property
    def table(self) -> pd.DataFrame:
        """`estimate, se, df, statistic, p_value, lower, upper` for each mean. The test is of 0 on the link scale."""
        columns, heading, notes = self._tests(self.means.each, len(self.cells)), self.heading + self._on_scale, []
        centre, margin = columns["estimate"], columns["upper"] - columns["estimate"]
        if self.type == "response" and self.scale.name:
            columns |= self.scale.back(centre, columns["se"], margin)
            heading = f"{self.heading}, back-transformed from the {self.scale.name} scale"
            heading += f" to {self.scale.response}" * bool(self.scale.steps)
            notes += [_OUTSIDE] * bool((np.isnan(columns["se"]) & np.isfinite(margin)).any())
        elif self.means.bounds is not None:
            columns["lower"], columns["upper"] = within(centre, margin, self.means.bounds)
            if self.means.bounds[0] >= 0:  # such a mean cannot be 0, so there is nothing to test
                columns["statistic"][:] = columns["p_value"][:] = np.nan
        return self._finished(columns, self.cells, heading, notes)

    def contrast(
        self,
        method: Method | None = None,
        adjust: str | None = None,
        *,
        ref: Any = None,
        interaction: Method | Sequence[Method] | None = None,
        reverse: bool = False,
    ) -> pd.DataFrame:
        """Contrasts of the means within each level of `by`.

        With `type="response"`, a log scale gives ratios and a logit scale odds ratios. Other scales, and weights
        that do not sum to 0, give contrasts on the scale of the linear predictor.

        Args:
            method: "pairwise" (the default); "trt.vs.ctrl", each against `ref`; "consec", each against the one
                before; "eff", each against the average; "poly", polynomial trends; or a dict of weights by name.
                Weights are a list with one for each mean, or a dict by the means' labels.
            adjust: "tukey", "mvt" (the multivariate t) or any method of `p_adjust`. The default is "tukey" for
                "pairwise", "mvt" for "trt.vs.ctrl" and "consec", "bh" for "eff", and otherwise "none". Intervals are
                adjusted too: by Bonferroni's rule, where the method has none of its own.
            ref: The label of the control, by default the first. In an interaction, it may be a dict by variable.
            interaction: Instead of `method`, one for each compared variable, or one name for them all. The result
                has every combination of their contrasts.
            reverse: Change each sign, so that "pairwise" gives later minus earlier.

        Returns:
            The columns of `table`, with a row for each contrast.
        """
        return self._contrast(method, adjust, ref, interaction, reverse)[0]

    def pairs(self, adjust: str = "tukey", reverse: bool = False) -> pd.DataFrame:
        """Compare every two means within each level of `by`. It is short for `contrast("pairwise")`."""
        return self.contrast("pairwise", adjust, reverse=reverse)

    def letters(self, adjust: str = "tukey", alpha: float | None = None) -> pd.DataFrame:
        """The means with a column `letters`, in which two share a letter exactly when `pairs` finds no difference.

        Args:
            adjust: As in `pairs`.
            alpha: The significance level, by default 1 - `level`.
        """
        alpha = 1 - self.level if alpha is None else alpha
        check_level(alpha, "alpha")
        table, plan = self.table, ContrastPlan.of(self._compared, "pairwise", None, None, False)
        adjust = plan.adjustment(adjust)
        pairs = self._adjusted(plan.factors(" - "), adjust)
        # Two means whose difference has no error are alike only if they are equal.
        p_values = np.where(pairs["se"] == 0, pairs["estimate"] == 0, pairs["p_value"]).reshape(self._n_families, -1)
        estimates = table["estimate"].to_numpy().reshape(self._n_families, -1)
        letters = np.concatenate([letters_by_tests(*family, alpha) for family in zip(estimates, p_values)])
        note = (
            f"Means{' in one group' * bool(self.n_by)} that share a letter do not differ at the {100 * alpha:g}% level "
            f"(adjustment: {adjust}). That does not show that they are equal."
        )
        shown = table[["estimate", "se", "df", "lower", "upper"]].assign(letters=letters)
        return Table.of(shown, table.heading, [*table.notes, note])

    def plot(self, ax: Any = None) -> Any:
        """The means and their intervals against the first variable. A second gets colours, and any others panels."""
        from jaxglm.display.mean_plots import plot_means

        cells = self.cells[[*self.cells.columns[self.n_by :], *self.cells.columns[: self.n_by]]]
        label = self.subject if self.type == "response" else self.subject + self._on_scale
        return plot_means(self.table, self._with_order(cells), label, ax)

    def plot_contrasts(
        self,
        method: Method | None = None,
        adjust: str | None = None,
        *,
        ref: Any = None,
        interaction: Method | Sequence[Method] | None = None,
        reverse: bool = False,
        ax: Any = None,
    ) -> Any:
        """The contrasts that `contrast` gives for the same arguments, with a colour for each level of `by`."""
        from jaxglm.display.mean_plots import plot_contrasts

        table, ratios = self._contrast(method, adjust, ref, interaction, reverse)
        return plot_contrasts(table, self._with_order(self._families), ratios, ax)

    @cached_property
    def _compared(self) -> pd.DataFrame:
        """The values of the compared variables, for the means in one level of `by`."""
        return self.cells.iloc[:, self.n_by :].drop_duplicates()

    @property
    def _families(self) -> pd.DataFrame:
        """The levels of `by`."""
        return self.cells.iloc[:: len(self._compared), : self.n_by]

    @property
    def _n_families(self) -> int:
        return len(self.cells) // len(self._compared)

    @property
    def _on_scale(self) -> str:
        return f" on the {self.scale.name} scale" * bool(self.scale.name)

    def _with_order(self, cells: pd.DataFrame) -> pd.DataFrame:
        """With levels marked as ordered if the data's are, or are numbers."""
        table, marked = self.fit.design.table, cells.copy()
        for name, values in cells.select_dtypes("category").items():
            if name in table and (not isinstance(column := table.column(str(name)), Factor) or column.ordered):
                marked[name] = values.cat.as_ordered()
        return marked

    def _contrast(self, method: Any, adjust: Any, ref: Any, interaction: Any, reverse: bool) -> tuple[Table, bool]:
        """The table, and whether it holds ratios."""
        plan = ContrastPlan.of(self._compared, method, ref, interaction, reverse)
        ratios = self.scale.ratios if self.type == "response" else None
        factors = plan.factors(" / " if ratios else " - ")
        if ratios and not any(factor.sum_to_zero for factor in factors):
            ratios, factors = None, plan.factors(" - ")
        adjust = plan.adjustment(adjust)
        columns, heading = self._adjusted(factors, adjust), plan.heading + self._on_scale
        if ratios:
            heading, columns = f"{ratios[0]}, tested{self._on_scale}", _as_ratios(columns, ratios[1])

        labels = plan.labels(factors)
        family, contrast = np.divmod(np.arange(self._n_families * len(labels)), len(labels))
        parts = [self._families.iloc[family], labels.iloc[contrast]]
        rows = pd.concat([part.reset_index(drop=True) for part in parts], axis=1)
        count = f"{len(labels)} contrast{'s' * (len(labels) > 1)}"
        count = f"{len(self._compared)} means" if plan.kind == "pairwise" else count
        notes = ["The polynomials take the levels as equally spaced."] if plan.uses("poly") else []
        notes.append("Adjustment: none." if adjust == "none" else f"Adjustment: {adjust}, for {count}.")
        return self._finished(columns, rows, heading, notes), bool(ratios)

    def _adjusted(self, factors: list[Contrasts], adjust: str) -> Columns:
        contrasts, uncertainty = self.means.contrasts(factors, self._n_families), self.fit.uncertainty(self.ddf)
        tests = self._tests(contrasts, self._n_families * math.prod(len(factor.labels) for factor in factors))
        return adjusted(
            tests, adjust, self.level, self._n_families, lambda rows: uncertainty.covariance(contrasts(rows).along)
        )

    def _tests(self, estimands: ByRows, count: int) -> Columns:
        uncertainty = self.fit.uncertainty(self.ddf)
        parts = [each(estimands(span), uncertainty, self.level) for span in runs(count, self.matrix.shape[1])]
        columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        fixed = columns["se"] == 0
        columns["statistic"][fixed] = columns["p_value"][fixed] = np.nan
        return columns

    def _finished(self, columns: Columns, rows: pd.DataFrame, heading: str, notes: list[str]) -> Table:
        fit = self.fit
        index = pd.MultiIndex.from_frame(rows) if rows.shape[1] > 1 else pd.Index(rows.iloc[:, 0])
        source = list(fit.uncertainty(self.ddf).notes)
        if fit.is_linear and fit.is_mixed and not source:
            source = [f"Degrees of freedom: {fit.df_rule(self.ddf).title()}."]
        notes = [*self.notes, *source, *notes, f"Intervals are {100 * self.level:g}%."]
        notes += [_FIXED] * bool((columns["se"] == 0).any())
        notes += [_UNKNOWN] * bool((np.isnan(columns["estimate"]) & np.isnan(columns["df"])).any())
        return Table.of(columns, heading, notes, index)


@np.errstate(over="ignore", invalid="ignore")
def _as_ratios(columns: Columns, rate: float) -> Columns:
    """From differences d, the ratios exp(rate * d)."""
    estimate = np.exp(rate * columns["estimate"])
    lower, upper = np.sort(np.exp(rate * np.array([columns["lower"], columns["upper"]])), axis=0)
    changed = {"estimate": estimate, "se": abs(rate) * estimate * columns["se"], "lower": lower, "upper": upper}
    return columns | changed | {"statistic": np.sign(rate) * columns["statistic"]}
