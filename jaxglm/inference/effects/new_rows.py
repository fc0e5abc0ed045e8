"""What a prediction needs of each row beyond its variables: trials, precisions and offsets."""

from typing import Any

import numpy as np

from jaxglm.design import Design
from jaxglm.design.evaluate import Evaluator
from jaxglm.errors import InputError, warn
from jaxglm.families import Family
from jaxglm.fitting import Record


def mean_needs_trials(fit: Record) -> bool:
    """Whether the mean proportion depends on the number of trials, as it does in a hurdle or truncated binomial."""
    family: Family | None = fit.family if fit.family.uses_trials else None
    while family is not None and family.traits.constructor not in ("hurdle", "zero_truncated", "truncated"):
        family = family.traits.inner
    return family is not None


def row_argument(design: Design, role: str, given: Any) -> np.ndarray:
    """A column, number or array on the design's rows; NaN where it is 0 or missing."""
    values = design.kept(design.argument(role, given))
    if (values < 0).any() or np.isinf(values).any():
        raise InputError(f"{role} must be finite and not negative.")
    return np.where(values > 0, values, np.nan)


def row_trials(fit: Record, design: Design, fitted: bool, given: Any) -> np.ndarray | None:
    """The trials as `given`, or else read as the fit read its own. `fitted` says that the table is the fit's."""
    if not fit.family.uses_trials or (given is None and fit.trials_source is None):
        return None
    left, recipe = fit.formula.left, fit.recipe
    assert left is not None
    if given is None and fit.trials_source == "weights":
        given = fit.specification.weights if fitted else recipe.weights_column
        given = None if isinstance(given, str) and given not in design.table else given
    elif given is None and all(name in design.table for name in left.names if name in recipe.variables):
        given = np.asarray(Evaluator(design.table, recipe.functions, recipe.memory).variable(left)).sum(1)
    if given is None:
        raise InputError("This prediction depends on the number of trials of each new row. Pass trials=.")
    return row_argument(design, "trials", given)


def row_precisions(fit: Record, design: Design, fitted: bool, given: Any) -> np.ndarray | None:
    """The weights as `given`, or as the fit read its own. None unless they divide the dispersion or move the mean."""
    if not (fit.family.uses_weights or fit.family.mean_uses_weights or fit.has_pearson_dispersion):
        return None
    if given is None and fitted:
        given = fit.specification.weights
    elif given is None and design.weights is not None:
        given = fit.recipe.weights_column
    elif given is None and (fit.specification.weights is not None or fit.recipe.weights_column):
        text = "The fit is weighted and the new rows are not, so their predictions assume a weight of 1. Pass weights=."
        warn(text)
    return None if given is None else row_argument(design, "weights", given)


def has_sd_ratios(fit: Record) -> bool:
    """Whether the residual structure gives each visit or arm an SD of its own."""
    term = fit.specification.term if fit.has_residual_structure else None
    return bool(term and (term.by_visit or term.arm))


def typical_weight(fit: Record) -> float | None:
    """The mean weight, if the family's mean reads the weights and they are not among the model's variables."""
    weights = fit.observed.weights if fit.family.mean_uses_weights else None
    if weights is None or fit.recipe.weights_column in fit.recipe.predictors(everything=True):
        return None
    return float(weights.mean())


def fitted_offset(fit: Record) -> np.ndarray | None:
    """The fit's `offset=` on the rows that it used, if that was an array and so is in no column."""
    if not fit.recipe.has_array_offset:
        return None
    return fit.design.kept(fit.design.argument("offset", fit.specification.offset))
