"""`Predicted`: what a `type` of prediction means for a fit, and its values and derivatives on any rows."""

from collections.abc import Callable
from copy import copy
from numbers import Real
from typing import Any, Self

import jax
import numpy as np
import pandas as pd

from jaxglm.design import Design
from jaxglm.errors import InputError, check_choice, warn
from jaxglm.fitting import MEAN, Record, Uncertainty, with_nuisance
from jaxglm.inference.effects import predictive, quantities
from jaxglm.inference.effects.mixtures import NewRows
from jaxglm.inference.effects.new_rows import has_sd_ratios, mean_needs_trials, row_precisions, row_trials
from jaxglm.inference.effects.row_predictors import Random, RowPredictors, check_random, input_of, random_inputs
from jaxglm.inference.limits import mean_range
from jaxglm.inference.wald.coefficients import ddf_of

Values = tuple[np.ndarray, list[np.ndarray]]
"""A quantity shaped (rows, k), and its derivative of that shape in each input, if those were asked for."""

_SPELLINGS = {"prob": "probs", "probabilities": "probs", "zprob": "zi"}
_ARGUMENTS = {"quantile": "p", "survival": "at"}
_VANISHED = 1e-6  # a probability this small is one that separation has taken to 0
_STEP = 0.01  # the step of a central difference, in standard errors


def parameter_names(fit: Record) -> dict[str, str]:
    """The parameters that a prediction or a marginal mean can be of, each with its key among the predictors."""
    family = fit.family
    first = dict.fromkeys(family.means[:1], MEAN)
    return first | {name: name for name in family.params if family.nominal or not family.ordinal}


def modelled_parameters(fit: Record) -> dict[str, str]:
    """Those of `parameter_names` that have a predictor of their own, so that `component=` can name them."""
    return {name: key for name, key in parameter_names(fit).items() if key in fit.estimates.predictors}


def response_name(fit: Record) -> str:
    """What a table calls the variable that runs over the response's levels or columns."""
    is_several = fit.family.response_width > 1 and "response" not in fit.recipe.variables
    return "response" if is_several else str(fit.formula.response)


def check_type(fit: Record, type: Any, others: tuple[str, ...] = ()) -> str:
    family = fit.family
    known = ["response", "link", *["probs"] * family.has_levels, *parameter_names(fit), *_ARGUMENTS, *others]
    name = _SPELLINGS.get(type, type) if isinstance(type, str) and type not in known else type
    check_choice("For this fit type", name, list(dict.fromkeys(known)))
    return name


class Predicted:
    """A quantity with k values on each row.

    Attributes:
        kind: "linear" for inputs as they are; "parameter" for an extra one; "response", "probs" or "curve"; or
            "quantile" or "survival".
        own: Positions among the `RowPredictors.inputs`: that of a single parameter, or else those that make the mean.
        labels: The labels of the k values; None if there is only one.
    """

    def __init__(self, fit: Record, type: Any, p: Any = None, at: Any = None) -> None:
        self.fit, self.family, self.name = fit, fit.family.uncensored, check_type(fit, type)
        family, name, parameters = self.family, self.name, parameter_names(fit)
        self.kind, self.own = name, tuple(range(family.n_means))
        self.labels: pd.Index | None = None
        self.trials: np.ndarray | None = None
        self.weights: np.ndarray | None = None
        self.arguments: list[np.ndarray] = []
        if name == "link" or (name == "response" and family.is_linear):
            self.kind = "curve" if family.means and not family.multinomial else "linear"
            self.labels = pd.Index(family.means, name=response_name(fit)) if family.multinomial else None
        elif family.has_levels and (name == "probs" or (name == "response" and family.multinomial)):
            self.kind, self.labels = "probs", pd.Index(fit.response_levels, name=response_name(fit))
        elif name != "response" and name in parameters:
            self.kind = "linear" if name in family.means else "parameter"
            self.own = (input_of(fit, parameters[name]),)
        elif name == "response" and family.response_width > 1 and family.has_mean:
            self.labels = _response_columns(fit)
        self._warned: list[bool] = []  # shared with the copies that `on` makes
        self._read_arguments({"p": p, "at": at})

    def _read_arguments(self, given: dict[str, Any]) -> None:
        role = _ARGUMENTS.get(self.kind)
        for kind, name in _ARGUMENTS.items():
            if name != role and given[name] is not None:
                raise InputError(f"{name}= belongs to type={kind!r}, and has no meaning for type={self.name!r}.")
        if role is None:
            return
        predictive.check_distribution(self.family, "quantile" if role == "p" else "survival probability")
        value: Any = 0.5 if role == "p" and given[role] is None else given[role]
        if value is None:
            raise InputError("type='survival' is P(Y > at), so it needs at=: a number, a list of them, or a column.")
        self._given = [value]
        if pd.api.types.is_list_like(value) and not isinstance(value, pd.Series):
            self._given = list(value)
            if not self._given or not all(isinstance(each, Real) for each in self._given):
                raise InputError(f"{role} must be a number, a list of numbers, or the name of a column.")
            self.labels = pd.Index(self._given, name=role)

    @property
    def of_distribution(self) -> bool:
        """Whether it comes from the distribution function."""
        return self.kind in _ARGUMENTS

    @property
    def is_constant(self) -> bool:
        """Whether it is a parameter that is the same on every row."""
        return self.kind == "parameter" and self.name not in self.fit.recipe.submodels and not has_sd_ratios(self.fit)

    @property
    def bounds(self) -> tuple[float, float]:
        if self.kind in ("probs", "survival"):
            return 0.0, 1.0
        if self.kind == "parameter" and (link := self.family.params[self.name]).built_in:
            return {"log": (0.0, np.inf), "logit": (0.0, 1.0)}.get(link.name, (-np.inf, np.inf))
        return mean_range(self.family) if self.kind in ("response", "quantile") else (-np.inf, np.inf)

    def effective(self, random: Any) -> Random:
        """`random`, or False where that gives the same, since it needs no grouping columns."""
        random = check_random(random)
        reached = self.kind not in ("linear", "parameter") or not set(self.own).isdisjoint(random_inputs(self.fit))
        return False if not reached or (random == "marginal" and self.kind == "linear") else random

    def on(self, design: Design, fitted: bool, trials: Any = None, weights: Any = None) -> Self:
        """A copy with these rows' trials, weights and `p` or `at`. `fitted` says that the table is the fit's own."""
        fit, bound, of_mean = self.fit, copy(self), self.kind == "response"
        if self.of_distribution or (of_mean and mean_needs_trials(fit)):
            bound.trials = row_trials(fit, design, fitted, trials)
        if self.of_distribution or (of_mean and self.family.mean_uses_weights):
            bound.weights = row_precisions(fit, design, fitted, weights)
        if self.of_distribution:
            role = _ARGUMENTS[self.kind]
            bound.arguments = [design.kept(design.argument(role, value)) for value in self._given]
            if role == "p" and any(((p <= 0) | (p >= 1)).any() for p in bound.arguments):
                raise InputError("p must lie strictly between 0 and 1, as 0.5 does for the median.")
        return bound

    def uncertainty(self, ddf: str | None = None) -> Uncertainty:
        uncertainty = self.fit.uncertainty(ddf_of(self.fit, self.name if self.kind == "parameter" else None, ddf))
        return with_nuisance(self.fit, uncertainty) if self.of_distribution else uncertainty

    def rows(self, design: Design, random: Random, *, with_errors: bool = True, spread: bool = False) -> RowPredictors:
        """The predictors on a design's rows. `spread` adds what a prediction interval needs, such as a visit's SD."""
        ratios = has_sd_ratios(self.fit) and (spread or self.of_distribution or self.kind == "parameter")
        uncertainty = self.uncertainty("asymptotic") if with_errors and self.of_distribution else None
        return RowPredictors(self.fit, design, random, uncertainty, ratios)

    def evaluate(
        self, rows: RowPredictors, inputs: list[Any] | None = None, along: Any = None, *, gradient: bool = False
    ) -> Values:
        """The quantity at the rows' own inputs, or at other `inputs`.

        `along` has a change, or None, for each input. It replaces the quantity by its derivative in that direction.
        """
        inputs = rows.inputs if inputs is None else inputs
        if self.kind == "linear":
            chosen = [(inputs if along is None else along)[j] for j in self.own]
            values = np.column_stack([np.zeros(rows.n_rows) if column is None else column for column in chosen])
            return values, list(np.eye(len(inputs), len(self.own), -self.own[0])[:, None] * (along is None))
        if self.family.nominal and self.kind != "parameter":
            self._warn_of_crossing(inputs)
        if self.of_distribution:
            return self._by_differences(rows, inputs, along, gradient)
        quantity = self.own[0] if self.kind == "parameter" else self.kind
        options = {"weights": self.weights, "mixed": rows.mixed * rows.marginal, "along": along, "gradient": gradient}
        values, slopes = quantities.evaluate(self.family, quantity, inputs, self.trials, **options)
        if self.kind == "response" and along is None and not self.family.classical and np.isinf(values).any():
            self._warn_once(
                f"The mean is infinite on {np.isinf(values).any(1).sum():,} of the rows, so it has no standard error "
                "or slope there. With type='quantile', fit.predict and jg.slopes give the median in its place."
            )
            slopes = [np.where(np.isinf(values), np.nan, slope) for slope in slopes]
        return values, slopes

    def _warn_once(self, text: str) -> None:
        if not self._warned:
            self._warned.append(True)
            warn(text)

    def _warn_of_crossing(self, inputs: list[Any]) -> None:
        crossed = (np.diff(inputs[1 : 1 + len(self.family.extra_names)], axis=0) < 0).any(0)
        if crossed.any():
            self._warn_once(
                f"The thresholds cross on {crossed.sum():,} of the rows, where the model has no probabilities, so "
                "those get NaN. Stay within the range of the data for the variables in the thresholds' submodel."
            )

    def lost(self, rows: RowPredictors, slopes: list[np.ndarray]) -> np.ndarray:
        """Whether separation leaves each value without a finite predictor, shaped (rows, k) or (rows, 1)."""
        lost = rows.lost(self.own)[:, None]
        if not (lost.any() and self.family.means):
            return lost
        # Infinite log odds can cancel, as they do where the first level never occurs, and leave a small variance.
        return lost & ~np.column_stack([rows.variance(each) < 1 for each in by_value(slopes)])

    def at_limit(self, rows: RowPredictors, values: np.ndarray) -> np.ndarray:
        """Whether separation leaves each value without an error, though perhaps with a limit."""
        lost = rows.lost(self.own)[:, None]
        if self.kind == "probs" and self.family.multinomial:  # the other levels share what is left as usual
            return lost & ~(values * (1 - values) > _VANISHED)
        return np.broadcast_to(lost, values.shape)

    def _by_differences(self, rows: RowPredictors, inputs: list[Any], along: Any, gradient: bool) -> Values:
        """`evaluate` by central differences, since JAX cannot differentiate every CDF, as `betainc` in its shapes."""

        def at(inputs: list[Any]) -> np.ndarray:
            covariance = dict(zip(rows.pairs, inputs[rows.n_plain :]))
            new = new_rows(self.fit, inputs[: rows.n_plain], covariance, self.trials, self.weights)
            trials = 1.0 if self.trials is None else self.trials
            if self.kind == "survival":  # a proportion times its trials may fall just short of a whole number
                ends = [np.round(y * trials, 9) if self.family.discrete else y for y in self.arguments]
                return np.column_stack([predictive.survival(self.family, new, y) for y in ends])
            return np.column_stack([predictive.smooth_quantiles(self.family, new, p) / trials for p in self.arguments])

        steps = _steps(rows) if gradient or along is not None else []
        function = at if along is None else _derivative_along(at, along, steps)
        value, slopes = function(inputs), []
        for index, step in enumerate(steps if gradient else ()):
            if np.any(step) and index not in range(len(rows.matrices), rows.n_plain):
                slopes.append(_difference(function, inputs, [step * (j == index) for j in range(len(inputs))], step))
            else:
                slopes.append(np.zeros(value.shape))
        if gradient and rows.marginal and self.fit.is_linear:  # there the effects' covariance is sigma^2 times theta's
            slopes[1] = slopes[1] + 2 * slopes[-1] * inputs[-1][:, None]
        return value, slopes

    def rounded(self, values: np.ndarray) -> np.ndarray:
        """A count's quantiles, from the smooth ones that `evaluate` gives. Anything else is left as it is."""
        if self.kind != "quantile":
            return values
        trials = 1.0 if self.trials is None else self.trials[:, None]
        return predictive.as_response(self.family, values * trials) / trials


def by_value(slopes: list[np.ndarray]) -> list[dict[int, Any]]:
    """For each of a row's values, its derivatives in the inputs that it depends on."""
    return [
        {j: slope[:, k] for j, slope in enumerate(slopes) if j == 0 or slope[:, k].any()}
        for k in range(slopes[0].shape[1])
    ]


def _response_columns(fit: Record) -> pd.Index | None:
    """The names of the response's columns, if a user's family has a mean for each of them."""
    family, left = fit.family, fit.formula.left
    shape = jax.eval_shape(family.expected, 0.0, (0.0,) * (len(family.extra_names) + len(family.columns))).shape
    if not shape:
        return None
    parts = zip(left.keywords, left.children) if left is not None and (len(left.children),) == shape else ()
    return pd.Index([keyword or part.title for keyword, part in parts] or range(shape[0]), name=response_name(fit))


def new_rows(fit: Record, inputs: list[Any], covariance: Any, trials: Any, precisions: Any) -> NewRows:
    family = fit.family.uncensored
    if precisions is not None and fit.has_pearson_dispersion and not family.uses_weights:
        # Pearson's dispersion is that at a weight of 1.
        inputs, precisions = [inputs[0], *family.at_precision(tuple(inputs[1:]), np.log(precisions))], None
    return NewRows.around(inputs, covariance, trials, precisions)


def _steps(rows: RowPredictors) -> list[Any]:
    """A change in each input that is small whatever its units."""
    errors = [np.sqrt(np.nan_to_num(rows.input_variance(j))) for j in range(len(rows.matrices))]
    # An input without an error on some rows still needs a step there, for a slope along it.
    steps = [_STEP * np.where(error > 0, error, error.max(initial=0)) for error in errors]
    steps += [
        1e-4 * (np.nanstd(values[np.isfinite(values)]) or 1.0) for values in rows.inputs[len(steps) : rows.n_plain]
    ]
    variances = dict(zip(rows.pairs, rows.inputs[rows.n_plain :]))
    return steps + [1e-3 * np.sqrt(variances[i, i] * variances[j, j]) for i, j in variances]


def _difference(function: Callable, inputs: list[Any], changes: list[Any], length: Any) -> np.ndarray:
    above, below = (function([x + side * change for x, change in zip(inputs, changes)]) for side in (1, -1))
    return (above - below) / np.where(length == 0, np.inf, 2 * length).reshape(-1, 1)


def _derivative_along(function: Callable, along: list[Any], steps: list[Any]) -> Callable:
    """The derivative, over a distance on each row in which no input moves by more than its step."""
    changes = [0.0 if change is None else change for change in along]
    speeds = [np.abs(change) / np.where(step == 0, np.inf, step) for change, step in zip(changes, steps)]
    speed = np.max(np.broadcast_arrays(*speeds), axis=0)
    length = 1 / np.where(speed > 0, speed, 1.0)
    return lambda inputs: _difference(function, inputs, [change * length for change in changes], length)
