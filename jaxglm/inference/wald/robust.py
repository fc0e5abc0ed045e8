"""`fit.robust()`: the same fit with standard errors that do not rely on the model's variance."""

from typing import Any, TypeVar

from jaxglm.fitting import DegreesOfFreedom, Record, Uncertainty, robust_root

R = TypeVar("R", bound=Record)


def robust(self: R, cov: str | None = None, cluster: Any = None) -> R:
    """A copy of the fit whose sandwich covariance every analysis uses.

    Args:
        cov: "HC0", "HC1" (the default), "HC2" or "HC3".
        cluster: A column name or one label a row, for standard errors that allow any dependence within a label.
    """
    root, n_clusters = robust_root(self.likelihood, cov, cluster)
    kind, by = (cov or "HC1").upper(), f" by {cluster}" if isinstance(cluster, str) else ""
    finite = (
        DegreesOfFreedom("residual", self.df_resid)
        if n_clusters is None
        else DegreesOfFreedom("cluster", min(self.df_resid, n_clusters - 1))
    )
    note = f"Standard errors are {'robust' if cluster is None else f'clustered{by}'} ({kind})."
    return self.with_uncertainty(Uncertainty(root, finite, (note,), resolution=1e-7))


def with_options(fit: R, cov: str | None, cluster: Any) -> R:
    """The fit, made robust if either option is given."""
    return fit if cov is None and cluster is None else robust(fit, cov, cluster)
