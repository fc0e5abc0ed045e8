import numpy as np
import pytest
from datasets import load
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.utils.estimator_checks import parametrize_with_checks

import jaxglm as jg
from jaxglm.sklearn import GLMClassifier, GLMRegressor


@parametrize_with_checks([GLMRegressor(), GLMClassifier()])
def test_conventions(estimator, check):
    check(estimator)


@pytest.mark.quick
def test_classifier_is_logistic_regression():
    # glm(am ~ hp + wt, binomial, mtcars)
    data = load("mtcars")
    model = GLMClassifier().fit(data[["hp", "wt"]], np.where(data.am == 1, "manual", "automatic"))
    np.testing.assert_allclose([*model.intercept_, *model.coef_[0]], [18.86630, 0.0362556, -8.083475], rtol=1e-5)
    np.testing.assert_allclose(model.predict_proba(data[["hp", "wt"]])[:, 1], model.fits_[0].fitted)


def test_separable_classes_get_firths_estimates():
    X, y = np.repeat([[0.0], [1.0]], 4, axis=0), np.repeat([0, 1], 4)
    # For a 2 by 2 table, Firth's penalty adds a half to each cell.
    np.testing.assert_allclose(GLMClassifier().fit(X, y).predict_proba([[1.0]]), [[0.1, 0.9]], rtol=1e-6)
    with pytest.warns(jg.SeparationWarning):
        assert GLMClassifier(firth=False).fit(X, y).score(X, y) == 1


def test_a_formula_takes_factors_and_a_family():
    # glm(breaks ~ wool + tension, poisson, warpbreaks)
    data = load("warpbreaks")
    model = GLMRegressor("poisson", formula="~ .").fit(data[["wool", "tension"]], data.breaks)
    np.testing.assert_allclose(model.coef_, [-0.2059884, -0.3213204, -0.5184885], rtol=1e-6)
    with pytest.raises(jg.InputError, match="write the formula as '~ wool'"):
        GLMRegressor(formula="breaks ~ wool").fit(data, data.breaks)


@pytest.mark.parametrize("family", ["ordinal", "multinomial"])
def test_a_regressor_needs_a_family_with_a_mean(family):
    with pytest.raises(jg.InputError, match=f"{family} family predicts levels"):
        GLMRegressor(family).fit(np.arange(9.0)[:, None], np.arange(9) % 3)


def test_a_mixed_model_predicts_for_new_groups():
    data = load("sleepstudy")
    X, y, folds = data[["Days", "Subject"]], data.Reaction, {"cv": GroupKFold(2), "groups": data.Subject}
    mixed = cross_val_score(GLMRegressor(formula="~ Days + (1 | Subject)"), X, y, **folds)
    # In a balanced design the fixed effects are those of least squares.
    np.testing.assert_allclose(mixed, cross_val_score(GLMRegressor(), X[["Days"]], y, **folds))
