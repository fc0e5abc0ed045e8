"""Predictions on the fitted rows or on new data, with confidence and prediction intervals."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from jaxglm.errors import InputError, check_choice, check_level, warn
from jaxglm.fitting import Record
from jaxglm.inference.effects import quantities
from jaxglm.inference.effects.new_rows import mean_needs_trials, row_precisions, row_trials
from jaxglm.inference.effects.predictive import NewRows, predictive_quantiles
from jaxglm.inference.effects.row_predictors import Random, RowPredictors, check_random
from jaxglm.inference.limits import carried, critical_value, mean_range, within

_COLUMNS = ["estimate", "se", "lower", "upper"]
_SPELLINGS = {"prob": "probs", "probabilities": "probs", "zprob": "zi"}
_SETTLED = 1e-4  # the slope of the mean on a row that separation has taken to its limit


def predict(
    self: Record,
    newdata: Any = None,
    type: str = "response",
    random: Random = True,
    new_levels: bool = False,
    interval: str | None = None,
    level: float = 0.95,
    *,
    offset: Any = None,
    weights: Any = None,
    trials: Any = None,
) -> pd.Series | pd.DataFrame:
    """Predict for each row of `newdata`, or of the data of the fit.

    Args:
        newdata: A table with the model's variables. A row that lacks one gets NaN.
        type: "response" for the mean (a proportion where there are trials), "link" for the linear predictor,
            "probs" for the probability of each ordinal level, or the name of an extra parameter, such as "zi".
        random: True adds each group's conditional modes, False sets the random effects to 0, and "marginal"
            averages the prediction over their distribution.
        new_levels: Whether to accept a group that the fit never saw. Its effects are 0, and intervals include
            their variance.
        interval: "confidence" for the predicted quantity, or "prediction" for one new observation. Unless `random`
            is True, that observation comes from a new group.
        level: The coverage of the interval.
        offset: A column of `newdata`, a number or an array, in place of the fit's `offset=`.
        weights: Likewise, the precisions of the new observations in a prediction interval, and the `weights` of a
            family's own `mean`.
        trials: Likewise, their numbers of trials. By default they are read as the fit read its own.

    Returns:
        A Series on the table's index, or for "probs" a DataFrame with a column for each level. With an interval, a
        DataFrame of `estimate, se, lower, upper`, where `se` is that of the estimate; for "probs" it has a row for
        each row and level.
    """
    quantity, random = check_quantity(self, type), check_random(random)
    check_choice("interval", "none" if interval is None else interval, ("none", "confidence", "prediction"))
    interval = None if interval == "none" else interval
    if interval == "prediction" and quantity != "response" and not (quantity == "link" and self.is_linear):
        raise InputError("A prediction interval is for a new response, so it needs type='response'.")
    if interval and quantity in self.family.params and quantity not in self.recipe.submodels:
        raise InputError(f"{quantity} has no submodel, so it is the same on every row. fit.confint() has its interval.")
    check_level(level)

    if quantity in self.family.params or (random == "marginal" and (quantity == "link" or self.is_linear)):
        random = False
    if newdata is None and offset is None:
        design = self.design
    else:
        design = self.recipe.apply(
            self.design.table if newdata is None else newdata,
            random=random is not False or interval == "prediction",
            grouped=random is True,
            new_levels=new_levels,
            offset=offset,
        )
    rows = RowPredictors(self, design, random)
    needs_trials = interval == "prediction" or (quantity == "response" and mean_needs_trials(self))
    n_trials = row_trials(self, design, newdata is None, trials) if needs_trials else None

    mean_needs_weights = quantity == "response" and self.family.mean_uses_weights
    needs_weights = interval == "prediction" or mean_needs_weights
    precisions = row_precisions(self, design, newdata is None, weights) if needs_weights else None

    evaluate = partial(
        quantities.evaluate,
        self.family,
        trials=n_trials if mean_needs_trials(self) else None,
        weights=precisions if mean_needs_weights else None,
    )
    columns = _estimates(rows, quantity, evaluate, interval, level)
    if interval == "prediction":
        columns[2:] = _prediction_limits(rows, n_trials, precisions, level)
    if newdata is not None and not rows.estimable.all():
        columns = [np.where(rows.estimable[:, None], column, np.nan) for column in columns]
        warn(
            f"{np.sum(~rows.estimable):,} of the rows get NaN: the fit has aliased columns, and these rows combine the "
            "variables in a way that its data never did, so that their predictions are not estimable."
        )
    return _labelled(self, [design.spread(column) for column in columns], design.table.index, quantity)


def check_quantity(fit: Record, type: Any) -> str:
    known = ["response", "link", *(["probs"] if fit.family.ordinal else fit.family.params)]
    quantity = _SPELLINGS.get(type, type) if isinstance(type, str) and type not in known else type
    check_choice("For this fit type", quantity, known)
    return quantity


def _estimates(
    rows: RowPredictors, quantity: str, evaluate: Callable[..., Any], interval: str | None, level: float
) -> list[np.ndarray]:
    """The estimate and, for an interval, its standard error and any confidence limits. Each is (rows, k)."""
    fit, family, wanted = rows.fit, rows.fit.family, interval is not None
    if quantity in family.params and quantity not in fit.recipe.submodels:
        return [np.full((rows.n_rows, 1), fit.family_params[quantity])]
    own = 1 + family.extra_names.index(quantity) if quantity in family.params else 0
    centre, lost = rows.inputs[own], rows.lost(own)

    def through(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        inputs = [*rows.inputs[:own], values, *rows.inputs[own + 1 :]]
        found, derivatives = evaluate("response" if own == 0 else quantity, inputs, gradient=True)
        return found[:, 0], derivatives[own][:, 0]

    on_link = quantity == "link" or (quantity == "response" and fit.is_linear)
    if on_link:
        estimate, derivatives = centre[:, None], [np.ones((1, 1))]
    else:
        estimate, derivatives = evaluate(quantity, rows.inputs, gradient=wanted)
    if lost.any():
        limit = np.where(centre < 0, -np.inf, np.inf)[:, None] if on_link else estimate
        settled = np.abs(through(centre)[1]) < _SETTLED
        estimate = np.where(lost[:, None], np.where(settled[:, None], limit, np.nan), estimate)
    if not wanted:
        return [estimate]

    if quantity == "probs" or rows.marginal or any(slope.any() for j, slope in enumerate(derivatives) if j != own):
        by_column = [{j: slope[:, k] for j, slope in enumerate(derivatives)} for k in range(estimate.shape[1])]
        se = np.stack([np.where(lost, np.nan, np.sqrt(rows.variance(slopes))) for slopes in by_column], axis=1)
        critical = np.column_stack([critical_value(level, rows.degrees_of_freedom(slopes)) for slopes in by_column])
        return [estimate, se, *within(estimate, critical * se, (0, 1) if quantity == "probs" else mean_range(family))]
    se = np.sqrt(rows.input_variance(own))
    se[lost] = np.nan
    if interval == "prediction":
        return [estimate, np.abs(derivatives[own]) * se[:, None]]
    margin = _margin(rows, own, se**2, level)
    if on_link:
        return [estimate, se[:, None], (centre - margin)[:, None], (centre + margin)[:, None]]
    ends = carried(through, centre, margin, (-np.inf, np.inf) if own else mean_range(family))
    return [estimate, np.abs(derivatives[own]) * se[:, None], ends[0][:, None], ends[1][:, None]]


def _margin(rows: RowPredictors, index: int, variance: np.ndarray, level: float, residual: Any = 0.0) -> np.ndarray:
    """Half of the interval for an input of this `variance`, plus an error of variance `residual`.

    The error, and in `lmer` the variance of the modes, are known as well as sigma is. The degrees of freedom of the sum
    are those that it has if its two estimated parts move together, which is exact for `lm` and otherwise cautious.
    """
    df, total = rows.degrees_of_freedom({index: 1.0}), variance + residual
    differ = np.any(np.isfinite(df) & (df != rows.fit.df_resid))
    if differ and np.any(like_sigma := residual + rows.mode_variance):
        share = like_sigma / total
        df = ((1 - share) / np.sqrt(df) + share / np.sqrt(max(rows.fit.df_resid, 1))) ** -2
    return critical_value(level, df) * np.sqrt(total)


def _prediction_limits(rows: RowPredictors, trials: Any, precisions: Any, level: float) -> list[np.ndarray]:
    fit, eta = rows.fit, rows.inputs[0]
    variance = np.where(rows.lost(), np.nan, rows.input_variance())
    if not rows.conditional:
        variance = variance + rows.unknown_variance
    if fit.is_linear:
        margin = _margin(rows, 0, variance, level, fit.dispersion / (1.0 if precisions is None else precisions))
        return [(eta - margin)[:, None], (eta + margin)[:, None]]
    raw = tuple(rows.inputs[1 : len(rows.matrices)])
    if precisions is not None and fit.has_pearson_dispersion and not fit.family.uses_weights:
        # Pearson's dispersion is that at a weight of 1.
        raw, precisions = (raw[0] - fit.family.traits.dispersion_power * np.log(precisions),), None
    new = NewRows(eta, np.sqrt(variance), raw, trials, precisions)
    limits = predictive_quantiles(fit.family, new, np.array([1 - level, 1 + level]) / 2)
    return list((limits if trials is None else limits / trials)[..., None])


def _labelled(fit: Record, columns: list[np.ndarray], index: pd.Index, quantity: str) -> pd.Series | pd.DataFrame:
    """`columns` holds the estimate, or with an interval all of `_COLUMNS`. Each is (rows, k)."""
    if quantity == "probs":
        levels = pd.Index(fit.response_levels, name=fit.formula.response)
        if len(columns) == 1:
            return pd.DataFrame(columns[0], index, levels)
        index = pd.MultiIndex.from_product([index.to_flat_index(), levels])
    flat = [np.require(column, requirements="W").reshape(-1) for column in columns]
    if len(flat) == 1:
        return pd.Series(flat[0], index, name="estimate", copy=False)
    return pd.DataFrame(dict(zip(_COLUMNS, flat)), index, copy=False)
