"""The parametric bootstrap of a likelihood-ratio test."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from jaxglm.display.numbers import format_number, format_p
from jaxglm.display.results import Result
from jaxglm.errors import InputError
from jaxglm.fitting import ROUNDING, Record, check_fits, comparable, is_nested, null_statistics, statuses
from jaxglm.runtime.arguments import check_count
from jaxglm.runtime.devices import using
from jaxglm.simulation.simulate import check_not_robust


@dataclass(frozen=True, eq=False, repr=False)
class BootstrapTest(Result):
    """The result of `bootstrap_lrt`.

    Attributes:
        statistic: Twice the observed gain in log-likelihood. It can be negative if the null has smooths.
        df: The difference in the number of parameters, where a smooth counts by its effective degrees of freedom.
            It is NaN between a gam and another mixed model, which count random effects differently.
        samples: The statistic of each replicate; NaN where it failed.
        status: What became of each replicate.
    """

    statistic: float
    df: float
    samples: np.ndarray
    status: pd.Series

    @property
    def n_failed(self) -> int:
        """The replicates that have no statistic. They are left out of `p_value`."""
        return statuses.count_failed(self.status)

    @property
    def p_value(self) -> float:
        """(1 + exceedances) / (1 + replicates), where ties count as exceedances."""
        n = len(self.samples) - self.n_failed
        return float((1 + (self.samples >= self.statistic - ROUNDING).sum()) / (1 + n)) if n else np.nan

    @property
    def mc_se(self) -> float:
        """The Monte Carlo standard error of `p_value`."""
        return float(np.sqrt(self.p_value * (1 - self.p_value) / max(len(self.samples) - self.n_failed, 1)))

    @property
    def chi_square_p_value(self) -> float:
        """The usual large-sample p-value, for comparison. Between smooths it is NaN without a gain or a positive df."""
        if not self.statistic:
            return 1.0
        return float(chdtrc(self.df, self.statistic)) if self.df and self.statistic > 0 else np.nan

    def plot(self) -> Any:
        """The simulated statistics beside the chi-square density."""
        from jaxglm.display.result_plots import plot_null

        return plot_null(self)

    def _shown(self) -> str:
        df, usual = f" on {self.df:.3g} df", f"; the chi-square gives {format_p(self.chi_square_p_value, 'NaN')}"
        df, usual = ("", "") if np.isnan(self.df) else (df, usual)
        return (
            f"Parametric bootstrap likelihood-ratio test\n"
            f"statistic {format_number(self.statistic)}{df}, p = {format_p(self.p_value, 'NaN')} "
            f"(Monte Carlo SE {self.mc_se:.2g}{usual})\n{statuses.describe(self.status)}"
        )


def bootstrap_lrt(
    null: Record,
    full: Record,
    n: int = 1000,
    seed: int = 0,
    *,
    nested: bool = False,
    progress: bool | None = None,
    executor: Any = None,
    device: Any = None,
) -> BootstrapTest:
    """Test `null` against `full` by refitting both to responses drawn from the null.

    This is the test to use for a variance, or in a small sample, where the chi-square distribution is wrong. REML
    fits are first refitted by ML. The null may be an `lm` or `glm`.

    Args:
        null: The smaller model.
        full: A model that contains it, fitted to the same rows.
        n: The number of replicates.
        seed: Any integer.
        nested: Your word that the null's family lies within the other's, which cannot be checked for your own.
        progress: Whether to show a progress bar; by default, only for long work.
        executor: A Dask client or a `concurrent.futures` executor to do the work.
        device: Where to run, such as "cpu", "gpu" or one of `jax.devices()`; by default, on a GPU if JAX has one.
    """
    n = check_count(n)
    check_fits(null, full)
    for fit in (null, full):
        check_not_robust(fit, "bootstrap_lrt", "Use jg.anova for Wald's test with the robust covariance")
    null, full = comparable(null, full)
    _check_pair(null, full, nested)
    with using(device, executor):
        samples, codes = null_statistics(null, full, n, seed, executor, progress)
    statistic = 2 * (full.likelihood.criterion - null.likelihood.criterion)
    status = statuses.as_series(codes)
    statuses.warn_of_failures(status)
    # A gam counts its random effects by their edf, and other fits by their variances, so those have no difference.
    df = np.nan if null.is_mixed and null.is_additive != full.is_additive else max(full.n_params - null.n_params, 0)
    return BootstrapTest(float(_rounded(statistic, null)), df, _rounded(samples, null), status)


def _rounded(statistics: Any, null: Record) -> np.ndarray:
    """With 0 for those that show no gain, unless the null has smooths and the loss is more than rounding.

    A curve for each level does not have one common curve as a special case of its prior. When the null is true its
    likelihood is usually the lower one, and the test must tell a small loss from a large one.
    """
    return np.where((np.abs(statistics) if null.recipe.smooths else statistics) < ROUNDING, 0.0, statistics)


def _check_pair(null: Record, full: Record, nested: bool) -> None:
    if null.specification.firth or full.specification.firth:
        raise InputError("The test compares plain likelihoods, which are finite under separation: use firth=False.")
    if null.specification.log_prior or full.specification.log_prior:
        raise InputError("The test compares plain likelihoods, and a log_prior changes them. Refit both without it.")
    if null.n_params >= full.n_params and not full.is_additive:  # a smooth may have shrunk to the null's line
        raise InputError(
            f"The null has {null.n_params} parameters and the full model {full.n_params}. Pass the smaller model first."
        )
    if not is_nested(null, full, nested):
        if is_nested(null, full, True):
            raise InputError(
                f"The {null.family.name} family is not known to lie within the {full.family.name} family. If it does, "
                "pass nested=True; otherwise compare the fits by jg.compare."
            )
        raise InputError(f"{null.formula} is not nested in {full.formula}. Compare such models by jg.compare.")
    for name, fit in (("null", null), ("full", full)):
        if not fit.converged:
            raise InputError(f"The {name} model did not converge, so its likelihood cannot be tested.")
    if full.likelihood.criterion < null.likelihood.criterion - 1e-3 and not full.is_additive:
        raise InputError("The full model has a lower likelihood than the null. Refit it with start=.")
