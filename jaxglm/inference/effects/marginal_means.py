"""Estimated marginal means, and their pairwise comparisons."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxglm.design import Factor, parse
from jaxglm.design.factor import label_of
from jaxglm.design.limits import check_cells
from jaxglm.design.syntax import Node
from jaxglm.display.tables import Table
from jaxglm.errors import InputError, check_choice, check_level
from jaxglm.families import Link
from jaxglm.fitting import MEAN, Record, check_fits
from jaxglm.inference import multiplicity
from jaxglm.inference.effects.new_rows import fitted_offset
from jaxglm.inference.effects.quantities import inverse_link
from jaxglm.inference.effects.reference_grid import averaged_matrix, crossed, find_variable, grid_values
from jaxglm.inference.estimands import Columns, Estimands, each
from jaxglm.inference.limits import carried, mean_range
from jaxglm.inference.simultaneous import ADJUSTMENTS, adjusted

_LOG_BASES = {"log": math.e, "log1p": math.e, "log2": 2.0, "log10": 10.0}
_LARGEST_FAMILY = 1000
_UNKNOWN = "A blank row is not estimable: it rests on an empty cell, an aliased column or an infinite coefficient."


class _Scale(NamedTuple):
    """The scale of the linear predictor. Where `base` is set, base ** difference is a `ratio`."""

    name: str
    back: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
    bounds: tuple[float, float]
    base: float | None = None
    ratio: str = "Ratios"


def _link_scale(link: Link, bounds: tuple[float, float]) -> _Scale:
    base = math.e if link.name in ("log", "logit") and link.built_in else None
    ratio = "Odds ratios" if link.name == "logit" else "Ratios"
    return _Scale(link.name, lambda eta: inverse_link(link, eta), bounds, base, ratio)


def _scale(fit: Record) -> _Scale:
    """The link's scale, or under the identity link that of a response such as `log(y)`."""
    left = fit.formula.left
    if fit.family.link.name == "identity" and left and left.kind == "call" and len(left.children) == 1:
        function = "" if left.value in fit.recipe.functions else left.value.removeprefix("np.")
        shift = _shift(left.children[0]) + (function == "log1p")
        name, bounds = left.text if shift else function, (-shift, np.inf)
        if function == "sqrt":
            return _Scale(name, lambda eta: (eta**2 - shift, 2 * eta), bounds)
        if base := _LOG_BASES.get(function):
            ratios = None if shift else base
            return _Scale(name, lambda eta: (base**eta - shift, math.log(base) * base**eta), bounds, ratios)
    return _link_scale(fit.family.link, mean_range(fit.family))


def _shift(inner: Node) -> float:
    """The number in `y + 1` or `0.5 + y`."""
    is_sum = inner.kind == "chain" and set(inner.value) == {"+"}
    return sum((float(child.value) for child in inner.children if is_sum and isinstance(child.value, int | float)), 0.0)


@dataclass(frozen=True, eq=False, repr=False)
class MarginalMeans:
    """What `emmeans` returns.

    Attributes:
        matrix: The linear function of `fit.beta` for each mean, to which `offsets` are added.
        cells: The values of the variables for each mean: the `n_by` of `by`, then those that are compared.
    """

    fit: Record
    matrix: np.ndarray
    offsets: np.ndarray
    cells: pd.DataFrame
    n_by: int
    type: str
    ddf: str | None
    level: float
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        return repr(self.table)

    def _repr_html_(self) -> str:
        return self.table._repr_html_()

    def _estimands(self, matrix: np.ndarray, offsets: np.ndarray) -> Estimands:
        return Estimands.linear(self.fit, matrix, offsets, self.fit.estimates.predictors[MEAN].estimable(matrix))

    def _tests(self, estimands: Estimands) -> Columns:
        return each(estimands, self.fit.uncertainty(self.ddf), self.level)

    def _from_thresholds(self, means: Estimands) -> Estimands:
        """A latent scale has no origin but the coding's, so measure from the mean threshold."""
        thresholds = self.fit.family_params["thresholds"]
        # The raw parameters are the first threshold and the logs of the gaps, each of which moves all later ones.
        shares = np.append(1, np.diff(thresholds)) * np.arange(len(thresholds), 0, -1) / len(thresholds)
        gradients = np.hstack([means.gradients, np.tile(-shares, (len(means.values), 1))])
        known = np.isfinite([estimate for _, estimate, _ in self.fit.digest.extras]).all()
        return Estimands(means.values - (thresholds.mean() if known else np.nan), gradients)

    def _finished(self, table: pd.DataFrame, rows: pd.DataFrame, heading: str, *notes: str) -> Table:
        index = pd.MultiIndex.from_frame(rows) if rows.shape[1] > 1 else pd.Index(rows.iloc[:, 0])
        method = [f"Degrees of freedom: {self.fit.df_rule(self.ddf).title()}."] * (
            self.fit.is_linear and self.fit.is_mixed
        )
        unknown = [_UNKNOWN] * bool(table.estimate.isna().any())
        return Table.of(table.set_axis(index), heading, [*self.notes, *method, *notes, *unknown])

    @cached_property
    def table(self) -> pd.DataFrame:
        """`estimate, se, df, statistic, p_value, lower, upper` for each mean. The test is of 0 on the link scale."""
        means, scale = self._estimands(self.matrix, self.offsets), _scale(self.fit)
        table = pd.DataFrame(self._tests(self._from_thresholds(means) if self.fit.family.ordinal else means))
        centre, margin = table.estimate.to_numpy(), (table.upper - table.estimate).to_numpy()
        heading = "Estimated marginal means"
        if self.type == "response" and scale.name != "identity":
            estimate, slope = scale.back(centre)
            table["lower"], table["upper"] = carried(scale.back, centre, margin, scale.bounds)
            table["estimate"], table["se"] = estimate, table.se * np.abs(slope)
            heading += f", back-transformed from the {scale.name} scale"
        else:
            heading += f" on the {scale.name} scale" * (scale.name != "identity")
        return self._finished(table, self.cells, heading, f"Intervals are {100 * self.level:g}%.")

    def pairs(self, adjust: str = "tukey", reverse: bool = False) -> pd.DataFrame:
        """Compare every two means within each level of `by`.

        With `type="response"`, a log scale gives ratios and a logit scale odds ratios. Other links give differences
        on the link scale.

        Args:
            adjust: "tukey" or any method of `p_adjust`. Intervals are adjusted too: by Tukey's or Sidak's rule if
                that is the method, and otherwise by Bonferroni's.
            reverse: Give later minus earlier, in place of earlier minus later.
        """
        adjust = multiplicity.method_name(adjust)
        check_choice("adjust", adjust, ADJUSTMENTS)
        n_means = len(self.cells.iloc[:, self.n_by :].drop_duplicates())
        if not 2 <= n_means <= _LARGEST_FAMILY:
            advice = " Give a covariate several values with at=." if n_means < 2 else " Choose levels with at=."
            raise InputError(f"pairs compares 2 to {_LARGEST_FAMILY:,} means, and there are {n_means:,}.{advice}")
        starts = np.arange(0, len(self.cells), n_means)[:, None]
        first, second = (
            (starts + k).ravel() for k in (np.tril_indices(n_means, -1) if reverse else np.triu_indices(n_means, 1))
        )
        check_cells("The table of comparisons", len(first), self.matrix.shape[1])
        tests = self._tests(
            self._estimands(self.matrix[first] - self.matrix[second], self.offsets[first] - self.offsets[second])
        )
        table = pd.DataFrame(adjusted(tests, adjust, self.level, len(starts), None))

        scale, operator = _scale(self.fit), " - "
        heading = "Pairwise differences" + f" on the {scale.name} scale" * (scale.name != "identity")
        if self.type == "response" and scale.base:
            heading, operator = f"{scale.ratio}, tested on the {scale.name} scale", " / "
            table[["estimate", "lower", "upper"]] = scale.base ** table[["estimate", "lower", "upper"]]
            table["se"] *= math.log(scale.base) * table.estimate
        labels = [" ".join(map(label_of, cell)) for cell in self.cells.iloc[:, self.n_by :].itertuples(index=False)]
        rows = self.cells.iloc[first, : self.n_by]
        rows.insert(self.n_by, "contrast", [labels[i] + operator + labels[j] for i, j in zip(first, second)], True)
        note = f"Adjustment: {adjust}, for {n_means} means. Intervals are {100 * self.level:g}%."
        return self._finished(table, rows, heading, note)


def emmeans(
    fit: Record,
    specs: str | Iterable[str],
    by: str | Iterable[str] | None = None,
    type: str = "link",
    at: Mapping[str, Any] | None = None,
    ddf: str | None = None,
    level: float = 0.95,
    offset: float | None = None,
) -> MarginalMeans:
    """Estimated marginal means: the linear predictor averaged equally over the other factors' levels.

    Covariates are held at their means, and random effects at 0.

    Args:
        fit: Any fit.
        specs: The variable whose means are wanted, a list of them, or a formula such as `"~ a * b | c"`.
        by: Variables within whose levels the means are compared.
        type: "response" carries the means back through the link, or through a response such as `log(y)`.
        at: Other values for any variable, such as `{"age": [20, 60], "soil": "clay"}`.
        ddf: The degrees of freedom, as in `coef_table`; but quasi and inverse Gaussian fits default to z tests.
        level: The coverage of the intervals.
        offset: A value for the model's whole offset; 0 gives rates.

    Returns:
        The means in `.table`, and their comparisons from `.pairs()`.
    """
    check_fits(fit)
    check_choice("type", type, ("link", "response"))
    if type == "response" and fit.family.ordinal:
        raise InputError(
            "An ordinal model's means are on the latent scale. For probabilities use predict(type='probs')."
        )
    if offset is not None and not (isinstance(offset, Real) and math.isfinite(offset)):
        raise InputError(f"offset must be one finite number, not {offset!r}.")
    check_level(level)
    known = fit.recipe.predictors(everything=True)
    if isinstance(specs, str) and specs not in known and "|" in specs and by is None:
        specs, by = (side.strip() for side in specs.split("|", 1))
    compared, within = _variables(fit, specs, known), _variables(fit, by, known)
    compared = [name for name in compared if name not in within]
    if within and not compared:
        raise InputError("Every variable of specs is also in by, so there is nothing to compare.")

    grid = grid_values(fit, at, compared + within)
    if ddf is None and fit.has_pearson_dispersion and fit.family.traits.constructor not in ("gaussian", "gamma"):
        ddf = "asymptotic"  # as in R's emmeans
    given = fitted_offset(fit)
    matrix, offsets = averaged_matrix(fit, grid, compared + within, None if given is None else given.mean())
    offsets = offsets if offset is None else np.full(len(offsets), float(offset))
    cells = crossed(grid, compared + within)[within + compared] if compared else pd.DataFrame({"mean": ["overall"]})
    read = {name for term in fit.formula.terms for name in term.columns}
    others = {name: values for name, values in grid.items() if name in read and name not in compared + within}
    notes = _notes(fit, others, compared, offsets)
    return MarginalMeans(
        fit, matrix, offsets, cells, len(within), type, fit.ddf_method(ddf) if ddf else None, level, notes
    )


def _variables(fit: Record, given: Any, grid: Mapping[str, Any]) -> list[str]:
    if given is None:
        return []
    if isinstance(given, str) and given not in grid and any(sign in given for sign in "~*:+"):
        given = [node.title for term in parse(given if "~" in given else f"~ {given}").terms for node in term.nodes]
    names = given if pd.api.types.is_list_like(given) else [given]
    return list(dict.fromkeys(find_variable(fit, name, grid) for name in names))


def _notes(fit: Record, others: Mapping[str, Any], compared: list[str], offsets: np.ndarray) -> tuple[str, ...]:
    averaged = [name for name, values in others.items() if len(values) > 1]
    held = [
        f"{name} = {values.levels[values.codes[0]] if isinstance(values, Factor) else f'{values[0]:.6g}'}"
        for name, values in others.items()
        if len(values) == 1
    ]
    held += [f"offset = {offsets[0]:.6g}"] * bool(offsets[0] and not np.ptp(offsets))
    crossing = [
        name
        for name in averaged
        if any(name in t.columns and set(compared) & set(t.columns) for t in fit.formula.terms)
    ]
    notes = {
        f"Averaged over {', '.join(averaged)}.": averaged,
        f"At {', '.join(held)}.": held,
        f"The model has an interaction with {', '.join(crossing)}, which the average hides; consider by=.": crossing,
        "This is mu, before zeros are added or removed. predict gives the whole mean.": fit.family.traits.inner,
    }
    return tuple(note for note, applies in notes.items() if applies)
