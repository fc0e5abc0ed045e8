"""The uncertainty of the parameters that R's `lm`, `glm` and `lmer` take as known."""

from dataclasses import replace

import numpy as np

from jaxglm.fitting.information import covariance_root
from jaxglm.fitting.record import Record
from jaxglm.fitting.uncertainty import Uncertainty


def with_nuisance(fit: Record, uncertainty: Uncertainty) -> Uncertainty:
    """The `uncertainty`, extended to any scale, shape and variances that it took as known.

    A quantile depends on them where a mean does not. In these models they are orthogonal to the coefficients.
    """
    root, family = uncertainty.root, fit.family
    if root[len(fit.beta) :].any() or not (family.extra_names or fit.is_mixed):
        return uncertainty
    if fit.has_pearson_dispersion:
        # The log of a chi-square on d degrees of freedom has a variance of about 2 / d.
        more = np.zeros((len(root), 1))
        sd = np.sqrt(2 / fit.df_resid) if fit.df_resid > 0 else np.nan
        more[fit.estimates.positions(family.extra_names)[str(family.dispersion)]] = family.traits.dispersion_power * sd
    else:
        likelihood = fit.likelihood
        width = likelihood.width
        more = covariance_root(likelihood.observed_cov[width:, width:])
        more = likelihood.setup.in_callers_units(np.pad(more, [(width, 0), (0, 0)]))
        more[: len(fit.beta)] = 0
    return replace(uncertainty, root=np.hstack([root, more]))
