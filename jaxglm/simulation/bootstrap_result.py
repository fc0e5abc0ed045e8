"""The result of a bootstrap, and its intervals."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxglm.errors import check_choice, check_level
from jaxglm.inference.tables import Table
from jaxglm.simulation import statuses


@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap:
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
        from jaxglm.report.plots.simulation_plots import plot_bootstrap

        return plot_bootstrap(self)

    def __repr__(self) -> str:
        columns = {"estimate": self.estimate, "se": self.se, **self.confint()}
        heading = f"{self.kind.capitalize()} bootstrap with 95% percentile intervals\n{statuses.describe(self.status)}"
        return repr(Table.of(columns, heading))


def _quantiles(values: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """NumPy's, except that between a number and an infinity lies that infinity."""
    values = values[~np.isnan(values)]
    if not len(values):
        return np.full(len(shares), np.nan)
    below, above = (np.quantile(values, shares, method=side) for side in ("lower", "higher"))
    with np.errstate(invalid="ignore"):
        return np.select([np.isinf(below), np.isinf(above)], [below, above], np.quantile(values, shares))
