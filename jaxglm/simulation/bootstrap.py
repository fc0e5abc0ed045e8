"""The parametric, case and cluster bootstraps of a fit's parameters."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxglm.display.results import Result
from jaxglm.display.tables import Table
from jaxglm.errors import InputError, check_choice, check_level, warn
from jaxglm.fitting import Record, resampled, statuses
from jaxglm.runtime.arguments import check_count
from jaxglm.runtime.devices import using

_LEAST_TO_JUDGE = 20


@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap(Result):
    """The result of `Fit.bootstrap`.

    Attributes:
        kind: "parametric", "case" or "cluster".
        estimate: The fit's own values.
        samples: A row for each replicate. A value is NaN where the replicate does not determine it, and infinite
            where it is separated or at an end of its range.
        status: What became of each replicate.
    """

    kind: str
    estimate: pd.Series
    samples: pd.DataFrame
    status: pd.Series

    @property
    def n_failed(self) -> int:
        """The replicates that did not converge, were separated or lost a level. Boundary fits are not failures."""
        return statuses.count_failed(self.status)

    @property
    def se(self) -> pd.Series:
        """The SD of each column of `samples`; NaN for one that has an infinite value."""
        infinite = np.isinf(self.samples)
        return self.samples.mask(infinite).std().mask(infinite.any()).rename("se")

    def confint(self, level: float = 0.95, method: str = "percentile") -> pd.DataFrame:
        """`lower` and `upper` by parameter. Infinite values count, and NaNs are left out.

        Args:
            level: The confidence level.
            method: "percentile" takes quantiles of the samples; "basic" reflects them about the estimate.
        """
        check_level(level)
        check_choice("method", method, ("percentile", "basic"))
        shares = np.array([1 - level, 1 + level]) / 2
        ends = np.array([_quantiles(column, shares) for column in self.samples.to_numpy().T]).reshape(-1, 2)
        if method == "basic":
            with np.errstate(invalid="ignore"):
                ends = 2 * self.estimate.to_numpy()[:, None] - ends[:, ::-1]
        return pd.DataFrame(ends, self.samples.columns, ["lower", "upper"])

    def plot(self) -> Any:
        """A histogram of each parameter's samples."""
        from jaxglm.display.result_plots import plot_bootstrap

        return plot_bootstrap(self)

    def _shown(self) -> Table:
        columns = {"estimate": self.estimate, "se": self.se, **self.confint()}
        heading = f"{self.kind.capitalize()} bootstrap with 95% percentile intervals\n{statuses.describe(self.status)}"
        return Table.of(columns, heading)


def _quantiles(values: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """NumPy's, except that between a number and an infinity lies that infinity."""
    values = values[~np.isnan(values)]
    if not len(values):
        return np.full(len(shares), np.nan)
    below, above = (np.quantile(values, shares, method=side) for side in ("lower", "higher"))
    with np.errstate(invalid="ignore"):
        return np.select([np.isinf(below), np.isinf(above)], [below, above], np.quantile(values, shares))


def bootstrap(
    self: Record,
    n: int = 1000,
    seed: int = 0,
    kind: str | None = None,
    *,
    cluster: str | None = None,
    statistic: Callable[[Any], Any] | None = None,
    progress: bool | None = None,
    executor: Any = None,
    device: Any = None,
) -> Bootstrap:
    """Refit the model to `n` resamples. The columns of the result's `samples` are the rows of `confint`.

    Args:
        n: The number of replicates.
        seed: Any integer.
        kind: "parametric" draws responses from the fit, with new random effects. "case" resamples rows. "cluster"
            resamples whole groups, and a group that is drawn twice counts as two. The default is "parametric", but a
            robust fit resamples its rows or its clusters.
        cluster: For "cluster", the grouping factor or column to resample. By default, the outermost grouping factor.
        statistic: A function from a fit to a number, an array, a dict or a Series, to record in place of the
            parameters. Each replicate then becomes a fit of its own, which is slower.
        progress: Whether to show a progress bar; by default, only for long work.
        executor: A Dask client or a `concurrent.futures` executor to do the work.
        device: Where to run, such as "cpu", "gpu" or one of `jax.devices()`; by default, on a GPU if JAX has one.
    """
    n = check_count(n)
    if kind is None:
        kind, cluster = _default_kind(self, cluster)
    check_choice("kind", kind, ("parametric", "case", "cluster"))
    if cluster is not None and kind != "cluster":
        raise InputError("cluster= is for kind='cluster'.")
    if statistic is not None and not callable(statistic):
        raise InputError(f"statistic must be a function of a fit, such as lambda fit: fit.r2, not {statistic!r}.")
    if kind == "parametric" and self.family.quasi:
        raise InputError(f"The {self.family.name} family has no distribution to draw from. Use kind='case'.")
    with using(device, executor):
        estimate, values, codes = resampled(self, n, seed, kind, cluster, statistic, executor, progress)
    status = statuses.as_series(codes)
    statuses.warn_of_failures(status)
    samples = pd.DataFrame(values, columns=estimate.index)
    if kind == "parametric" and statistic is None:
        _warn_if_off_centre(self, estimate, samples)
    return Bootstrap(kind, estimate, samples, status)


def _default_kind(fit: Record, cluster: str | None) -> tuple[str, str | None]:
    """The resampling that assumes what the fit's standard errors do."""
    robust = fit.estimates.robust
    if robust is None:
        return "parametric", cluster
    if cluster is not None:
        return "cluster", cluster
    if len(robust.request) not in (1, 2):
        raise InputError(
            "A bootstrap resamples the clusters of one column, and this fit's errors are not clustered by just one. "
            "Choose it, as in fit.bootstrap(kind='cluster', cluster='firm'), or use fit.confint(method='wald')."
        )
    return ("case", None) if len(robust.request) == 1 else ("cluster", robust.request[1])


def _warn_if_off_centre(fit: Record, estimate: pd.Series, samples: pd.DataFrame) -> None:
    """Refits to responses drawn at the estimates should scatter about those estimates."""
    if len(samples) < _LEAST_TO_JUDGE:
        return
    low, median, high = np.array([_quantiles(c, np.array([0.05, 0.5, 0.95])) for c in samples.to_numpy().T]).T
    with np.errstate(divide="ignore", invalid="ignore"):
        spread = (high - low) / 3.29  # the SD of a normal distribution with these quantiles
        distances = np.abs(median - estimate.to_numpy()) / spread
        far = (distances > 2 + 4 / np.sqrt(samples.count().to_numpy())) & (spread > 1e-8 * np.abs(median))
    if not (far := far & np.isfinite(distances)).any():
        return
    worst = int(np.argmax(np.where(far, distances, 0)))
    cause = "The estimate is biased in samples like this one, as with many coefficients or very small groups."
    if fit.family.is_own:
        cause = "Check that the family's sample draws from the distribution that its logpdf describes."
    warn(
        f"The bootstrap is centred far from the estimate, so its percentile intervals are not valid: "
        f"{estimate.index[worst]} is {estimate.iloc[worst]:.4g}, but the refits have a median of {median[worst]:.4g}, "
        f"{distances[worst]:.1f} SDs away. {cause}"
    )
