"""Predictions on the fitted rows or on new data, with confidence and prediction intervals."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from jaxglm.design import Design
from jaxglm.errors import InputError, check_choice, check_level, warn
from jaxglm.fitting import Record
from jaxglm.inference.effects.new_rows import row_precisions, row_trials
from jaxglm.inference.effects.predicted import Predicted, check_type, parameter_names
from jaxglm.inference.effects.prediction_limits import estimates, prediction_limits
from jaxglm.inference.effects.predictive import check_distribution
from jaxglm.inference.effects.row_predictors import Random, RowPredictors, check_random
from jaxglm.inference.effects.term_predictions import term_columns

_COLUMNS = ["estimate", "se", "lower", "upper"]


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
    p: Any = None,
    at: Any = None,
    component: str | None = None,
) -> pd.Series | pd.DataFrame:
    """Predict for each row of `newdata`, or of the data of the fit. A censored response is predicted uncensored.

    Args:
        newdata: A table with the model's variables. A row that lacks one gets NaN.
        type: "response" for the mean (a proportion where there are trials), "link" for the linear predictor,
            "probs" for the probability of each level, "quantile" at `p`, "survival" for P(Y > `at`), "terms" for each
            fixed term's part of the linear predictor, or the name of a parameter, such as "zi".
        random: True adds each group's conditional modes, False sets the random effects to 0, and "marginal"
            averages over their distribution.
        new_levels: Whether to accept a group that the fit never saw. Its effects are 0, and intervals include
            their variance.
        interval: "confidence" for the predicted quantity, or "prediction" for one new observation. Unless `random`
            is True, that observation comes from a new group.
        level: The coverage of the interval.
        offset: A column of `newdata`, a number or an array, in place of the fit's `offset=`.
        weights: Likewise, the precisions of the new observations, and the `weights` of a family's own `mean`.
        trials: Likewise, their numbers of trials. By default they are read as the fit read its own.
        p: The probability of a quantile, by default 0.5. A list gives a column for each; the name of a column, or a
            Series, gives each row its own.
        at: Likewise, the value that the response is to exceed.
        component: For "terms", a submodel in place of the mean, or "all".

    Returns:
        A Series on the table's index, or a DataFrame where there are several values a row, as for "probs". With an
        interval, a DataFrame of `estimate, se, lower, upper`, where `se` is that of the estimate; it has a row for
        each row and value.
    """
    check_choice("interval", "none" if interval is None else interval, ("none", "confidence", "prediction"))
    interval, type = None if interval == "none" else interval, check_type(self, type, ("terms",))
    check_level(level)
    if interval == "prediction" and type != "response" and not (type == "link" and self.is_linear):
        raise InputError("A prediction interval is for a new response, so it needs type='response'.")
    by_term = type == "terms" and type not in parameter_names(self)
    if component is not None and not by_term:
        raise InputError(f"component= belongs to type='terms'. For a parameter's values, use type={component!r}.")
    predicted, fitted = Predicted(self, "link" if by_term else type, p, at), newdata is None
    if interval == "prediction":
        check_distribution(predicted.family, "prediction interval", "cdf sample")
    if interval and predicted.is_constant:
        raise InputError(f"{type} has no submodel to give each row an interval. fit.confint() has its own.")

    asked = check_random(random)
    random = False if by_term else asked if asked is True and interval == "prediction" else predicted.effective(asked)
    # Only the mean and the distribution depend on the columns that a family reads, so otherwise new rows may lack them.
    needs_columns = fitted or predicted.kind not in ("linear", "parameter")
    recipe = self.recipe if needs_columns else replace(self.recipe, columns={})
    design = self.design if fitted and offset is None else None
    design = design or recipe.apply(
        self.design.table if fitted else newdata,
        random=random is not False or interval == "prediction",
        grouped=random is True,
        new_levels=new_levels,
        offset=0.0 if by_term and offset is None and self.recipe.has_array_offset else offset,
    )
    predicted = predicted.on(design, fitted, trials, weights)
    rows = predicted.rows(design, random, with_errors=interval is not None, spread=interval == "prediction")
    if by_term:
        columns, labels = term_columns(rows, component, level if interval else None)
    else:
        columns, labels = estimates(rows, predicted, interval, level), predicted.labels
    if interval == "prediction":
        sizes = row_trials(self, design, fitted, trials)
        precisions = row_precisions(self, design, fitted, weights) if predicted.weights is None else predicted.weights
        columns[2:] = prediction_limits(rows, predicted, sizes, precisions, level)
    return _labelled(design, columns if fitted else _where_estimable(rows, columns), labels)


def _where_estimable(rows: RowPredictors, columns: list[np.ndarray]) -> list[np.ndarray]:
    if rows.estimable.all():
        return columns
    warn(
        f"{np.sum(~rows.estimable):,} of the rows get NaN: the fit has aliased columns, and these rows combine the "
        "variables in a way that its data never did, so that their predictions are not estimable."
    )
    return [np.where(rows.estimable[:, None], column, np.nan) for column in columns]


def _labelled(design: Design, columns: list[np.ndarray], labels: pd.Index | None) -> pd.Series | pd.DataFrame:
    """`columns` holds the estimate, or with an interval all of `_COLUMNS`. Each is (rows, k)."""
    columns, index = [design.spread(column) for column in columns], design.table.index
    if labels is not None:
        if len(columns) == 1:
            return pd.DataFrame(columns[0], index, labels)
        index = pd.MultiIndex.from_product([index.to_flat_index(), labels])
    flat = [np.require(column, requirements="W").reshape(-1) for column in columns]
    if len(flat) == 1:
        return pd.Series(flat[0], index, name="estimate", copy=False)
    return pd.DataFrame(dict(zip(_COLUMNS, flat)), index, copy=False)
