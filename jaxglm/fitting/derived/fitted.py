"""A fit's means on the rows of its table."""

import numpy as np
import pandas as pd

from jaxglm.fitting.likelihood import Likelihood
from jaxglm.fitting.pointwise import pointwise


def fitted(fit: Likelihood) -> pd.Series | pd.DataFrame:
    """The mean of the uncensored response. Where there are trials it is a proportion."""
    design, family, (_, _, trials, weights, *_) = fit.design, fit.family.uncensored, fit.observed
    if family.multinomial:
        trials = None
    if fit.family.response_width == 1 and not family.multinomial and (trials is None or trials.all()):
        means = fit.row_statistics.mean
    else:
        trials = None if trials is None else np.where(trials > 0, trials, 1.0)
        (means,) = pointwise(family, ("mean",), *fit.predictors, None, trials, weights)
    if means.ndim == 1:
        return design.on_index(means if trials is None else means / trials, "fitted")
    names = fit.response_levels or (design.response.names if design.response else None)
    return pd.DataFrame(design.spread(means.T), design.table.index, list(names or ()))
