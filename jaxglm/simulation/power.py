"""The power of a term's test, by simulation."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from jaxglm.design import as_table
from jaxglm.design.table import suggest
from jaxglm.display.results import Result
from jaxglm.display.tables import Table
from jaxglm.errors import InputError, check_level
from jaxglm.fitting import MEAN, ParameterTable, Record, TermTest, check_estimates, check_fits, statuses
from jaxglm.runtime.arguments import check_count
from jaxglm.runtime.batches import concatenate, run_blocks
from jaxglm.runtime.devices import using
from jaxglm.simulation.simulate import check_not_robust, read_params


@dataclass(frozen=True, eq=False, repr=False)
class Power(Result):
    """The result of `power`.

    Attributes:
        power: The share of replicates that reject, among those that did not fail.
        lower: With `upper`, the exact 95% interval for the Monte Carlo error.
        p_values: Of each replicate; NaN where it failed.
        status: What became of each replicate.
    """

    term: str
    test: str
    alpha: float
    power: float
    lower: float
    upper: float
    p_values: np.ndarray
    status: pd.Series

    @property
    def n_failed(self) -> int:
        return statuses.count_failed(self.status)

    def _shown(self) -> str:
        return (
            f"Power for {self.term} ({self.test} at alpha = {self.alpha:g}): {self.power:.3f}, with a 95% interval of "
            f"{self.lower:.3f} to {self.upper:.3f}\n{statuses.describe(self.status)}"
        )


@dataclass(frozen=True, eq=False, repr=False)
class PowerCurve(Result):
    """The result of `power_curve`. `table` has `power, lower, upper, n_failed` for each effect size or design."""

    term: str
    table: pd.DataFrame

    def plot(self) -> Any:
        """Power, with its intervals, against the table's index."""
        from jaxglm.display.result_plots import plot_power

        return plot_power(self)


def power(
    fit: Record,
    term: str,
    n: int = 1000,
    seed: int = 0,
    coef: Mapping[str, float] | None = None,
    data: Any = None,
    *,
    params: Mapping[str, float] | None = None,
    alpha: float = 0.05,
    progress: bool | None = None,
    executor: Any = None,
    device: Any = None,
) -> Power:
    """How often the test of a fixed term rejects, in responses drawn from the fit with new random effects.

    The test is that the term's coefficients are all 0, given every other column: by F for `lm` and for an estimated
    dispersion, by Satterthwaite's F for `lmer`, `gls` and `mmrm`, by Wald's test for other fits that are restricted
    or penalised, and otherwise by the likelihood ratio.

    Args:
        fit: Supplies the model, and every parameter that `coef` and `params` do not.
        term: A term of the formula, one of a submodel such as "sigma:x", or the name of one coefficient.
        n: The number of replicates.
        seed: Any integer.
        coef: Coefficients to use in place of the estimates, by name. Choose the smallest effect that matters.
        data: Another design, which may have other groups. It needs no response, except to give `cbind` its trials.
        params: Other values of any parameters, such as SDs, named like the rows of `confint`.
        alpha: The level of the test.
        progress: Whether to show a progress bar; by default, only for long work.
        executor: A Dask client or a `concurrent.futures` executor to do the work.
        device: Where to run, such as "cpu", "gpu" or one of `jax.devices()`; by default, on a GPU if JAX has one.
    """
    check_fits(fit)
    check_not_robust(fit, "power", "Test a robust refit of each column of fit.simulate()")
    check_level(alpha, "alpha")
    n, names, params = check_count(n), _coefficients_of(fit, term), read_params(params) | read_params(coef, "coef")
    check_estimates(fit, params)
    with using(device, executor):
        test = TermTest.of(fit, term, names, params, data, seed)
        p_values, codes = concatenate(run_blocks(test, n, test.chunk, executor, progress))
    status = statuses.as_series(codes)
    statuses.warn_of_failures(status)
    return Power(term, test.name, alpha, *_share(p_values[~np.isnan(p_values)] < alpha), p_values, status)


def power_curve(
    fit: Record,
    term: str,
    effects: Iterable[float] | Mapping[Any, Mapping[str, float]] | None = None,
    designs: Iterable[Any] | Mapping[Any, Any] | None = None,
    **options: Any,
) -> PowerCurve:
    """`power` at several effect sizes, or for several designs.

    Args:
        fit: As for `power`.
        term: As for `power`.
        effects: Values of the term's coefficient. For a term with several, a dict from a label to a `coef` dict.
        designs: Tables, which are labelled by their numbers of rows, or a dict from a label to a table.
        **options: `n`, `seed`, `coef` and the other arguments of `power`.
    """
    check_fits(fit)
    points: list[tuple[Any, dict[str, Any]]]
    if isinstance(effects, Iterable) and designs is None:
        axis, points = "effect", _effects(fit, term, effects, read_params(options.pop("coef", None), "coef"))
    elif isinstance(designs, Mapping) and effects is None:
        axis, points = "design", [(label, {"data": table}) for label, table in designs.items()]
    elif isinstance(designs, list | tuple) and effects is None:
        axis, points = "rows", [(as_table(table).n_rows, {"data": table}) for table in designs]
    else:
        points = []
    if not points:
        raise InputError("Pass either effects=, a list of effect sizes, or designs=, a list or dict of tables.")
    results = [power(fit, term, **options | changes) for _, changes in points]
    columns = {name: [getattr(r, name) for r in results] for name in ("power", "lower", "upper", "n_failed")}
    heading = f"Power for {term} ({results[0].test} at alpha = {results[0].alpha:g}), with 95% intervals"
    index = pd.Index([label for label, _ in points], name=axis, tupleize_cols=False)
    return PowerCurve(term, Table.of(columns, heading, index=index))


def _effects(fit: Record, term: str, effects: Any, coef: Mapping[str, float]) -> list[tuple[Any, dict[str, Any]]]:
    """The label of each point of the curve, and its arguments of `power`."""
    if isinstance(effects, Mapping):
        sets = {label: read_params(own, f"effects[{label!r}]") for label, own in effects.items()}
        return [(label, {"coef": {**coef, **own}}) for label, own in sets.items()]
    names = _coefficients_of(fit, term)
    if len(names) > 1:
        example = {"small": dict.fromkeys(names[:2], 0.1)}
        raise InputError(f"{term} has {len(names)} coefficients, so name them, as in effects={example}.")
    return [(value, {"coef": {**coef, names[0]: value}}) for value in effects]


def _coefficients_of(fit: Record, term: str) -> list[str]:
    """The names of a term's coefficients. A multinomial term has some for every level, unless one is named."""
    family, matrices = fit.family, {MEAN: fit.design.fixed, **fit.design.submodels}
    terms: dict[str, list[str]] = {}
    rows = [row for row in ParameterTable(fit).rows if row.kind == "coef"]
    for owner, matrix in matrices.items():
        names = [row.name for row in rows if row.owner == owner]
        numbers = matrix.assign[matrix.n_parametric - len(names) : matrix.n_parametric]
        # A term goes by its predictor's own prefix, and by a shared one where several predictors have the same terms.
        prefix = "".join(family.means[:1]) if owner == MEAN else owner
        shared = "" if family.multinomial else "thresholds" if family.nominal and owner != MEAN else prefix
        for number, own in enumerate(matrix.terms, 1):
            for label in (f"{each}:{own.label}".removeprefix(":") for each in dict.fromkeys([shared, prefix])):
                terms.setdefault(label, []).extend(name for name, j in zip(names, numbers) if j == number)
    if isinstance(term, str):
        for label, names in terms.items():
            if sorted(label.replace(" ", "").split(":")) == sorted(term.replace(" ", "").split(":")):
                return names
        if term in (row.name for row in rows):
            return [term]
    smooths = " A smooth is tested by jg.bootstrap_lrt." * any(matrix.smooths for matrix in matrices.values())
    raise InputError(
        f"{term!r} is not a fixed term or a coefficient of this fit.{suggest(str(term), list(terms))} The terms are "
        f"{', '.join(terms) or 'none'}.{smooths}"
    )


def _share(rejected: np.ndarray) -> tuple[float, float, float]:
    """The share that were rejected, and the ends of Clopper and Pearson's 95% interval for it."""
    n, k = len(rejected), int(rejected.sum())
    lower = special.betaincinv(k, n - k + 1, 0.025) if k else 0.0
    upper = special.betaincinv(k + 1, n - k, 0.975) if k < n else 1.0
    return k / n if n else np.nan, float(lower), float(upper)
