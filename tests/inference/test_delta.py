import jax.numpy as jnp
import numpy as np
import pytest
from datasets import load
from numpy.testing import assert_allclose

import jaxglm as jg


@pytest.fixture(scope="module")
def fit():
    return jg.lm("Volume ~ Girth + I(2 * Girth)", load("trees"))


@pytest.mark.quick
def test_a_ratio_of_coefficients(fit):
    (a, b), vcov = fit.coef.iloc[:2], fit.vcov.to_numpy()[:2, :2]
    gradient = np.array([-1 / b, a / b**2])
    se = np.sqrt(gradient @ vcov @ gradient)
    expected = [-a / b, se, -a / b - 1.6448536269514722 * se, -a / b + 1.6448536269514722 * se]
    assert_allclose(fit.delta(lambda p: -p["Intercept"] / p["Girth"], level=0.9).iloc[0], expected, rtol=1e-12)


def test_arrays_and_dicts_get_a_row_for_each_number(fit):
    table = fit.delta(lambda p: {"volume": p["Intercept"] + p["Girth"] * np.array([10, 20]), "s": jnp.log(p["sigma"])})
    assert list(table.index) == ["volume[0]", "volume[1]", "s"]
    assert_allclose(table.se.iloc[:2], fit.predict({"Girth": [10, 20]}, interval="confidence").se)
    assert_allclose(table.loc["s", ["estimate", "se"]], [np.log(fit.sigma), (2 * 29) ** -0.5])


def test_only_what_uses_an_aliased_column_is_lost(fit):
    table = fit.delta(lambda p: [p["Girth"], p["Girth"] * p["I(2 * Girth)"]])
    assert table.se.iloc[0] == pytest.approx(fit.se["Girth"]) and table.iloc[1].isna().all()


def test_variance_components_of_a_balanced_design():
    fit = jg.lmer("Reaction ~ 1 + (1 | Subject)", load("sleepstudy"))
    table = fit.delta(lambda p: [p["sigma"] ** 2, p["sigma"] ** 2 + 10 * p["sd(Intercept|Subject)"] ** 2])
    # These are the mean squares, which are scaled chi-squares on 162 and 17 degrees of freedom.
    assert_allclose(table.se, table.estimate * np.sqrt([2 / 162, 2 / 17]), rtol=1e-5)


def test_a_separated_coefficient_has_no_standard_error():
    with pytest.warns(jg.SeparationWarning):
        fit = jg.glm("y ~ x + arm", load("hard_glm_quasi_separation"), "binomial")
    table = fit.delta(lambda p: {"odds": jnp.exp(p["arm[T.c]"]), "x": p["x"]})
    assert table.estimate["odds"] == 0 and np.isnan(table.se["odds"])
    assert table.se["x"] == pytest.approx(fit.se["x"])


@pytest.mark.parametrize(
    ("f", "word"),
    [(lambda p: p["girth"], "Girth"), (lambda p: np.exp(p["Girth"]), "jax.numpy"), (lambda p: "a", "number")],
)
def test_bad_functions(fit, f, word):
    with pytest.raises(jg.InputError, match=word):
        fit.delta(f)


def test_a_column_named_like_an_extra_parameter():
    fit = jg.glm("breaks ~ theta", load("warpbreaks").assign(theta=np.arange(54.0)), "nbinom2")
    table = fit.delta(lambda p: [p["theta"], p["family:theta"]])
    assert_allclose(table.estimate, [fit.coef["theta"], fit.family_params["theta"]])
    for method in ("profile", "wald"):
        assert fit.confint(method=method).lower["family:theta"] > 4
