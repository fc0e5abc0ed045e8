"""scikit-learn estimators, for pipelines, cross-validation and grid searches. They need the `sklearn` extra."""

from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, check_X_y, validate_data

from jaxglm.design import Formula, as_table, parse, quote_name
from jaxglm.errors import InputError
from jaxglm.families import FamilyLike, Link, resolve
from jaxglm.fit import Fit
from jaxglm.fitting import Specification
from jaxglm.inference.effects import quantities
from jaxglm.inference.effects.row_predictors import RowPredictors

__all__ = ["GLMClassifier", "GLMRegressor"]


class _GLM(BaseEstimator):
    formula: str | None
    fit_intercept: bool
    link: str | Link | None

    def _table(self, X: Any, *, reset: bool) -> pd.DataFrame:
        """Without a formula X is a numeric matrix. With one, a table keeps its factors and its grouping columns."""
        if self.formula is not None and hasattr(X, "columns"):
            validate_data(self, X, reset=reset, skip_check_array=True)
            table = as_table(X).to_pandas()
        else:
            table = pd.DataFrame(validate_data(self, X, reset=reset, dtype=np.float64))
        names = getattr(self, "feature_names_in_", [f"x{j}" for j in range(table.shape[1])])
        return table.set_axis(names, axis=1)

    def _targets(self, table: pd.DataFrame, y: Any, sample_weight: Any, *, numeric: bool) -> tuple[Any, Any]:
        rows = np.zeros((len(table), 1))
        y = check_X_y(rows, y, y_numeric=numeric, estimator=self)[1]
        if sample_weight is None:
            return y, None
        return y, _check_sample_weight(sample_weight, rows, dtype=np.float64, ensure_non_negative=True)

    def _formula(self, response: str, table: pd.DataFrame) -> Formula:
        given = parse(self.formula or "~ " + " + ".join(map(quote_name, table.columns)))
        if given.left is not None:
            raise InputError(f"The response is y in fit(X, y), so write the formula as '~ {given.right.text}'.")
        return parse(f"{response} ~ {given.right.text}" + ("" if self.fit_intercept else " - 1"))

    def _fit(self, table: pd.DataFrame, y: np.ndarray, family: FamilyLike, **options: Any) -> Fit:
        """The fit, whose warnings are left to the caller to give."""
        response = "y"
        while response in table:
            response += "_"
        formula, resolved = self._formula(response, table), resolve(family, self.link)
        kind = ("lm" if resolved.is_linear else "glm") + "er" * bool(formula.random)
        specification = Specification.of(kind, formula, resolved, reml=kind == "lmer", missing="raise", **options)
        return Fit.from_data(specification, table.assign(**{response: y}), warn=False)


def _predict(fit: Fit, table: pd.DataFrame, scale: str) -> np.ndarray:
    """Unlike `fit.predict`, finite on every row: from `coef_` as it stands, even if aliased or separated."""
    design = fit.recipe.apply(table, new_levels=True)
    if len(design.missing_rows):
        raise InputError(f"X has missing values (NaN) in {len(design.missing_rows):,} rows. Impute or drop them first.")
    inputs = RowPredictors(fit, design, True).inputs
    if scale == "link" or fit.is_linear:
        return inputs[0]
    return np.array(quantities.evaluate(fit.family, scale, inputs, None, gradient=False)[0][:, 0])


def _intercept_and_coef(fit: Fit) -> tuple[float, np.ndarray]:
    return (float(fit.beta[0]), fit.beta[1:].copy()) if fit.formula.intercept else (0.0, fit.beta.copy())


class GLMRegressor(RegressorMixin, _GLM):
    """A generalised linear model, with random effects if `formula` has any.

    Args:
        family: A name or a `jg.Family`.
        link: A name or a `jg.Link`, in place of the family's own.
        formula: The right side of a formula in the columns of X, such as `"~ ns(age, 3) + (1 | site)"`. The columns
            of an array are `x0`, `x1` and so on. The default is the sum of all columns, which must be numeric.
        fit_intercept: Whether the model has an intercept.

    Attributes:
        fit_: The `jg.Fit`, with its summary, tests and plots.
        coef_: The fixed effects after the intercept; 0 for a column that depends on earlier ones.
        intercept_: The intercept, or 0.
    """

    def __init__(
        self,
        family: FamilyLike = "gaussian",
        link: str | Link | None = None,
        formula: str | None = None,
        fit_intercept: bool = True,
    ) -> None:
        self.family, self.link, self.formula, self.fit_intercept = family, link, formula, fit_intercept

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.family not in ("gaussian", "student")
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. `sample_weight` is the `weights=` of `jg.glm`."""
        table = self._table(X, reset=True)
        y, weights = self._targets(table, y, sample_weight, numeric=True)
        if (family := resolve(self.family)).has_levels:
            raise InputError(f"The {family.name} family predicts levels and not a mean; fit it with jg.glm.")
        self.fit_ = self._fit(table, y, self.family, weights=weights)
        self.fit_.diagnostics.warn()
        self.intercept_, self.coef_ = _intercept_and_coef(self.fit_)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The mean response. A group that the fit never saw has random effects of 0."""
        check_is_fitted(self)
        return _predict(self.fit_, self._table(X, reset=False), "response")


class GLMClassifier(ClassifierMixin, _GLM):
    """A binomial model, with random effects if `formula` has any. Past two classes, each is fitted against the rest.

    Args:
        link: A name or a `jg.Link`.
        formula: As for `GLMRegressor`.
        fit_intercept: Whether the model has an intercept.
        firth: Whether to use Firth's penalty. "auto" does so only where the classes can be separated, so that maximum
            likelihood has no finite estimate. It does not apply with random effects.

    Attributes:
        classes_: The labels, sorted.
        fits_: One `jg.Fit` for the second of two classes, or else one for each class.
        coef_: The fixed effects after the intercept, in a row for each fit.
        intercept_: The intercept of each fit, or 0.
    """

    def __init__(
        self,
        link: str | Link = "logit",
        formula: str | None = None,
        fit_intercept: bool = True,
        firth: bool | Literal["auto"] = "auto",
    ) -> None:
        self.link, self.formula, self.fit_intercept, self.firth = link, formula, fit_intercept, firth

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. A row's `sample_weight` multiplies its log-likelihood."""
        if self.firth not in (True, False, "auto"):
            raise InputError(f"firth must be True, False or 'auto', not {self.firth!r}.")
        table = self._table(X, reset=True)
        y, weights = self._targets(table, y, sample_weight, numeric=False)
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(np.unique(codes if weights is None else codes[weights > 0])) < 2:
            raise InputError("A classifier needs two classes with weight, but y has only one class.")
        modelled = [1] if len(self.classes_) == 2 else range(len(self.classes_))
        self.fits_ = [self._fit_class(table, codes == code, weights) for code in modelled]
        self.intercept_, self.coef_ = map(np.array, zip(*map(_intercept_and_coef, self.fits_)))
        return self

    def _fit_class(self, table: pd.DataFrame, member: np.ndarray, weights: np.ndarray | None) -> Fit:
        fit = self._fit(table, member, "binomial", weights=weights, firth=self.firth != "auto" and self.firth)
        if self.firth == "auto" and fit.separated and not fit.is_mixed:
            fit = self._fit(table, member, "binomial", weights=weights, firth=True)
        fit.diagnostics.warn()
        return fit

    def _by_fit(self, X: Any, scale: str) -> np.ndarray:
        check_is_fitted(self)
        table = self._table(X, reset=False)
        return np.column_stack([_predict(fit, table, scale) for fit in self.fits_])

    def decision_function(self, X: Any) -> np.ndarray:
        """The log-odds of the second of two classes, or else of each class against the rest, whatever the link."""
        if self.link == "logit":
            odds = self._by_fit(X, "link")
        else:
            mean = self._by_fit(X, "response").clip(1e-300, 1 - 1e-16)
            odds = np.log(mean) - np.log1p(-mean)
        return odds[:, 0] if odds.shape[1] == 1 else odds

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each class. Those of fits against the rest are scaled to sum to 1."""
        odds = self.decision_function(X)
        logs = -np.logaddexp(0, np.column_stack([odds, -odds]) if odds.ndim == 1 else -odds)
        shares = np.exp(logs - logs.max(1, keepdims=True))
        return shares / shares.sum(1, keepdims=True)

    def predict(self, X: Any) -> np.ndarray:
        """The most probable class."""
        odds = self.decision_function(X)
        return self.classes_[(odds > 0).astype(int) if odds.ndim == 1 else odds.argmax(1)]
