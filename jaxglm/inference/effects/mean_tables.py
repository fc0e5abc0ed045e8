"""`MarginalMeans`: the table of the means, their contrasts, their letters and their plots."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from jaxglm.design import Factor
from jaxglm.design.row_products import runs
from jaxglm.display.results import Result
from jaxglm.display.tables import Table
from jaxglm.errors import InputError, check_level
from jaxglm.fitting import Record
from jaxglm.inference.effects.cell_means import ByRows, CellMeans
from jaxglm.inference.effects.contrast_plans import ContrastPlan
from jaxglm.inference.effects.contrast_weights import Contrasts
from jaxglm.inference.effects.letter_display import letters_by_tests
from jaxglm.inference.effects.nested_factors import Nests
from jaxglm.inference.effects.response_scale import Scale
from jaxglm.inference.estimands import Columns, each
from jaxglm.inference.limits import within
from jaxglm.inference.simultaneous import adjusted

_UNKNOWN = (
    "A blank row is not estimable: it rests on an empty cell, an aliased column or an infinite coefficient. "
    "weights='cells' averages over only the cells that have rows."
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
    nests: Nests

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
        table, adjust = self.table, ContrastPlan.of(self._compared, "pairwise", None, None, False).adjustment(adjust)
        letters = np.concatenate([part._letters(adjust, alpha, len(self._parts) > 1) for part in self._parts])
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
        return plot_contrasts(
            table, self._with_order(table.index.to_frame(index=False).iloc[:, : self.n_by]), ratios, ax
        )

    @cached_property
    def _parts(self) -> list["MarginalMeans"]:
        """These means whole, or one part for each level of `by` if nesting gives those different means to compare."""
        starts = np.flatnonzero(~self.cells.iloc[:, : self.n_by].duplicated()) if self.n_by else [0]
        if len(self.cells) == len(starts) * len(self._compared):
            return [self]
        spans = map(slice, starts, [*starts[1:], None])
        return [replace(self, means=self.means.take(rows), cells=self.cells.iloc[rows]) for rows in spans]

    @cached_property
    def _compared(self) -> pd.DataFrame:
        """The values of the compared variables. In one of the `_parts`, every level of `by` has them all."""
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

    def _letters(self, adjust: str, alpha: float, may_be_alone: bool) -> np.ndarray:
        if may_be_alone and len(self.cells) == 1:
            return letters_by_tests(self.table["estimate"].to_numpy(), np.empty(0), alpha)
        pairs = self._adjusted(ContrastPlan.of(self._compared, "pairwise", None, None, False).factors(" - "), adjust)
        # Two means whose difference has no error are alike only if they are equal.
        p_values = np.where(pairs["se"] == 0, pairs["estimate"] == 0, pairs["p_value"]).reshape(self._n_families, -1)
        estimates = self.table["estimate"].to_numpy().reshape(self._n_families, -1)
        return np.concatenate([letters_by_tests(*family, alpha) for family in zip(estimates, p_values)])

    def _contrast(self, method: Any, adjust: Any, ref: Any, interaction: Any, reverse: bool) -> tuple[Table, bool]:
        """The table, and whether it holds ratios."""
        # A nest with one mean has nothing to compare.
        parts = [part for part in self._parts if len(part._compared) > 1] or self._parts[:1]
        if len(parts[0]._compared) == 1 and (inner := [name for name in self._families if name in self.nests.outer]):
            raise InputError(f"{inner[0]} is nested, so each of its levels has only one mean. Leave it out of by=.")
        plans = [ContrastPlan.of(part._compared, method, ref, interaction, reverse) for part in parts]
        plan, ratios = plans[0], self.scale.ratios if self.type == "response" else None
        try:
            factors = [own.factors(" / " if ratios else " - ") for own in plans]
        except InputError as error:
            if len(parts) == 1 or not (plan.uses("custom") or ref is not None):
                raise
            raise InputError(f"{error} Each nest has its own means, so choose one nest with at=.") from None
        if ratios and not any(factor.sum_to_zero for factor in factors[0]):
            ratios, factors = None, [own.factors(" - ") for own in plans]
        adjust = plan.adjustment(adjust)
        found = [part._adjusted(own, adjust) for part, own in zip(parts, factors)]
        columns = {name: np.concatenate([own[name] for own in found]) for name in found[0]}
        heading = plan.heading + self._on_scale
        if ratios:
            heading, columns = f"{ratios[0]}, tested{self._on_scale}", _as_ratios(columns, ratios[1])

        labels = [plan.labels(own) for own in factors]
        rows = pd.concat([part._in_each_family(own) for part, own in zip(parts, labels)])
        sizes = [len(part._compared) for part in parts] if plan.kind == "pairwise" else list(map(len, labels))
        count = f"{min(sizes)} to " * (min(sizes) < max(sizes)) + str(max(sizes))
        count += " means" if plan.kind == "pairwise" else f" contrast{'s' * (max(sizes) > 1)}"
        notes = ["The polynomials take the levels as equally spaced."] if plan.uses("poly") else []
        notes.append("Adjustment: none." if adjust == "none" else f"Adjustment: {adjust}, for {count}.")
        return self._finished(columns, rows, heading, notes), bool(ratios)

    def _in_each_family(self, labels: pd.DataFrame) -> pd.DataFrame:
        """The labels of some contrasts, repeated beside each level of `by`."""
        family, contrast = np.divmod(np.arange(self._n_families * len(labels)), len(labels))
        parts = [self._families.iloc[family], labels.iloc[contrast]]
        return pd.concat([part.reset_index(drop=True) for part in parts], axis=1)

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
