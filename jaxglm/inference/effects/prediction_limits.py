"""The estimates of `predict` with their errors, their confidence limits, and the limits for a new observation."""

from typing import Any

import numpy as np

from jaxglm.inference.effects import quantities
from jaxglm.inference.effects.predicted import Predicted, by_value, new_rows
from jaxglm.inference.effects.predictive import predictive_quantiles
from jaxglm.inference.effects.row_predictors import RowPredictors
from jaxglm.inference.limits import carried, critical_value, within

_SETTLED = 1e-4  # the slope of the mean on a row that separation has taken to its limit


def estimates(rows: RowPredictors, predicted: Predicted, interval: str | None, level: float) -> list[np.ndarray]:
    """The estimate and, for an interval, its standard error and any confidence limits. Each is (rows, k)."""
    if predicted.is_constant:
        return [np.full((rows.n_rows, 1), rows.fit.family_params[predicted.name])]
    estimate, slopes = predicted.evaluate(rows, gradient=interval is not None)
    lost = rows.lost(predicted.own)
    if lost.any():
        estimate = np.where(lost[:, None], _limits_of_separation(rows, predicted, estimate), estimate)
    if interval is None:
        return [predicted.rounded(estimate)]

    own = predicted.own[0]
    through_one = len(predicted.own) == estimate.shape[1] == 1 and not (rows.marginal or predicted.of_distribution)
    if not through_one or predicted.kind == "curve" or any(slope.any() for j, slope in enumerate(slopes) if j != own):
        each = by_value(slopes)
        variances = np.where(predicted.at_limit(rows, estimate).T, np.nan, [rows.variance(one) for one in each])
        margins = np.column_stack([_margin(rows, *pair, level) for pair in zip(each, variances)])
        limits = _symmetric_limits(predicted, estimate, margins)
        return [predicted.rounded(estimate), np.sqrt(variances.T), *map(predicted.rounded, limits)]

    # A function of one predictor takes the interval of that predictor.
    centre, variance = rows.inputs[own], np.where(lost, np.nan, rows.input_variance(own))
    se = np.abs(slopes[own]) * np.sqrt(variance)[:, None]
    if interval == "prediction":
        return [estimate, se]
    margin = _margin(rows, {own: 1.0}, variance, level)

    def through(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        found, slopes = predicted.evaluate(rows, [*rows.inputs[:own], values, *rows.inputs[own + 1 :]], gradient=True)
        return found[:, 0], slopes[own][:, 0]

    linear = predicted.kind == "linear"
    ends = (centre - margin, centre + margin) if linear else carried(through, centre, margin, predicted.bounds)
    return [estimate, se, ends[0][:, None], ends[1][:, None]]


def _symmetric_limits(predicted: Predicted, estimate: np.ndarray, margins: np.ndarray) -> list[np.ndarray]:
    if predicted.kind == "quantile" and predicted.family.discrete:
        return [np.clip(estimate + side * margins, *predicted.bounds) for side in (-1, 1)]
    at_an_end = (margins == 0) & np.isin(estimate, predicted.bounds)
    return [np.where(at_an_end, estimate, end) for end in within(estimate, margins, predicted.bounds)]


def _limits_of_separation(rows: RowPredictors, predicted: Predicted, estimate: np.ndarray) -> np.ndarray:
    """On rows with an infinite predictor: the limit if the quantity has reached it, and otherwise NaN."""
    family, own = predicted.family, predicted.own[0]
    if family.means:
        return np.where(predicted.lost(rows, predicted.evaluate(rows, gradient=True)[1]), np.nan, estimate)
    options: dict[str, Any] = {"weights": predicted.weights, "mixed": rows.mixed * rows.marginal, "gradient": True}
    slopes = quantities.evaluate(family, own or "response", rows.inputs, predicted.trials, **options)[1]
    limit = np.where(estimate < 0, -np.inf, np.inf) if predicted.kind == "linear" else estimate
    return np.where(np.abs(slopes[own][:, :1]) < _SETTLED, limit, np.nan)


def _margin(
    rows: RowPredictors, derivatives: dict[int, Any], variance: np.ndarray, level: float, residual: Any = 0.0
) -> np.ndarray:
    """Half of the interval for a quantity with these derivatives and `variance`, plus an error of variance `residual`.

    The error, and in `lmer` the variance of the modes, are known as well as sigma is. The degrees of freedom of the sum
    are those that it has if its two estimated parts move together, which is exact for `lm` and otherwise cautious.
    """
    df, total = rows.degrees_of_freedom(derivatives), variance + residual
    differ = np.any(np.isfinite(df) & (df != rows.fit.df_resid))
    if differ and np.any(like_sigma := residual + rows.mode_variance(derivatives)):
        share = like_sigma / np.where(total == 0, 1.0, total)
        df = ((1 - share) / np.sqrt(df) + share / np.sqrt(max(rows.fit.df_resid, 1))) ** -2
    return critical_value(level, df) * np.sqrt(total)


def prediction_limits(
    rows: RowPredictors, predicted: Predicted, trials: Any, precisions: Any, level: float
) -> list[np.ndarray]:
    """The prediction limits for a new observation. Unless the rows are conditional, it comes from a new group."""
    fit, family = rows.fit, predicted.family
    lost = rows.lost(predicted.own)

    def variance(derivatives: dict[int, Any]) -> np.ndarray:
        (index, slope), *others = derivatives.items()
        is_one_input = not others and np.ndim(slope) == 0 and slope == 1
        found = rows.input_variance(index) if is_one_input else rows.variance(derivatives)
        return np.where(lost, np.nan, found + (0.0 if rows.conditional else rows.unknown_variance(derivatives)))

    if _is_normal(rows, predicted):
        centre, slopes = predicted.evaluate(rows, gradient=True)
        derivatives = {0: 1.0} if predicted.kind == "linear" else by_value(slopes)[0]
        residual = fit.dispersion if fit.is_linear else np.exp(2 * rows.inputs[1 + family.extra_names.index("sigma")])
        residual = residual / (1.0 if precisions is None else precisions)
        margin = _margin(rows, derivatives, variance(derivatives), level, residual)[:, None]
        return [centre - margin, centre + margin]

    varying = sorted({*predicted.own, *rows.mixed})
    variances = {i: variance({i: 1.0}) for i in varying}
    covariance = {
        (i, j): variances[i] if i == j else (variance({i: 1.0, j: 1.0}) - variances[i] - variances[j]) / 2
        for i in varying
        for j in varying
        if j <= i
    }
    new = new_rows(fit, rows.inputs[: rows.n_plain], covariance, trials, precisions)
    limits = predictive_quantiles(family, new, np.array([1 - level, 1 + level]) / 2)
    return list((limits if trials is None else limits / trials)[..., None])


def _is_normal(rows: RowPredictors, predicted: Predicted) -> bool:
    """Whether a new observation is normal. A curve counts as linear only within the errors of its estimates."""
    family = predicted.family
    if not set(rows.mixed) <= set(predicted.own):
        return False
    if family.traits.curve is None or family.traits.inner is None:
        return family.is_linear
    known = not rows.mixed or (rows.conditional and not any(map(np.any, rows.unknown_covariance.values())))
    return family.traits.inner.is_linear and known
