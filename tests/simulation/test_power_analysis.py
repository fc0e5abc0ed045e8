import numpy as np
import pandas as pd
import pytest
from datasets import load
from scipy import stats

import jaxglm as jg

pytestmark = pytest.mark.filterwarnings("ignore::jaxglm.SingularFitWarning")


@pytest.fixture(scope="module")
def cars():
    return jg.lm("mpg ~ wt + hp", load("mtcars"))


@pytest.mark.parametrize(("family", "test"), [("poisson", "likelihood-ratio test"), ("gamma", "F test")])
def test_p_values_are_those_of_drop1(family, test):
    data = load("warpbreaks")
    fit = jg.glm("breaks ~ wool + tension", data, family, "log")
    result = jg.power(fit, "wool", 10, seed=5)
    expected = []
    for _, y in fit.simulate(10, seed=5).items():
        big = fit.update(data=data.assign(breaks=y))
        change = (big.update(". ~ . - wool").deviance - big.deviance) / big.dispersion
        expected.append(stats.chi2.sf(change, 1) if family == "poisson" else stats.f.sf(change, 1, 50))
    np.testing.assert_allclose(result.p_values, expected, rtol=1e-4)
    assert result.test == test


def test_a_mixed_model_has_satterthwaites_f_test():
    data = load("machines").drop([0, 1, 2, 3, 30])
    fit = jg.lmer("score ~ Machine + (1|Worker)", data.assign(score=np.random.default_rng(1).normal(size=49)))
    singles = [fit.update(data=data.assign(score=y)) for _, y in fit.simulate(12).items()]
    expected = [jg.hypothesis(single, np.eye(3)[1:]).p_value for single in singles]
    np.testing.assert_allclose(jg.power(fit, "Machine", 12).p_values, expected, rtol=1e-5)


def test_another_design_keeps_the_variances_in_the_callers_units():
    fit = jg.lmer("Reaction ~ Days + (Days|Subject)", load("sleepstudy"))
    days = np.array([0.0, 3.0, 6.0, 30.0])
    design = pd.DataFrame({"Subject": np.repeat(np.arange(100, 112), 4), "Days": np.tile(days, 12)})
    # In a balanced design the test is the one-sample t test of the subjects' slopes.
    variance = fit.varcorr["Subject"].iloc[1, 1] + fit.sigma**2 / (4 * days.var())
    exact = stats.ncf.sf(stats.f.isf(0.05, 1, 11), 1, 11, 12 * 4.0**2 / variance)
    assert jg.power(fit, "Days", 2000, coef={"Days": 4.0}, data=design).power == pytest.approx(exact, abs=0.04)


@pytest.mark.quick
def test_a_curve_over_effects_follows_the_noncentral_f(cars):
    effects = np.array([0.0, 0.015, 0.03])
    table = jg.power_curve(cars, "hp", effects, n=4000, alpha=0.1).table
    exact = stats.ncf.sf(stats.f.isf(0.1, 1, 29), 1, 29, (effects / cars.se["hp"]) ** 2 + 1e-9)
    np.testing.assert_allclose(table.power, exact, atol=0.03)
    assert table.index.name == "effect" and (table.lower < table.power).all() and (table.power < table.upper).all()


def test_a_curve_over_designs_needs_no_response(cars):
    design = load("mtcars")[["wt", "hp"]]
    table = jg.power_curve(cars, "hp", designs=[design, design.head(12)], coef={"hp": 0.02}, n=500).table
    assert table.index.tolist() == [32, 12]
    assert table.power[32] == jg.power(cars, "hp", 500, coef={"hp": 0.02}).power > table.power[12]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"term": "hpp"}, "wt, hp"),
        ({"coef": {"qsec": 1.0}}, "qsec"),
        ({"coef": {"hp": np.nan}}, "finite"),
        ({"alpha": 5}, "alpha"),
        ({"data": {"wt": [1, 2, 3, 5], "hp": [1, 1, 1, 1]}}, "aliased"),
        ({"data": {"wt": [1, 2, 3, 5]}}, "hp"),
    ],
)
def test_bad_arguments(cars, options, words):
    with pytest.raises(jg.InputError, match=words):
        jg.power(cars, **{"term": "hp"} | options)


def test_a_curve_reads_its_coefficients_as_power_does(cars):
    assert len(jg.power_curve(cars, "hp", [0.0, 0.02], n=20, coef=cars.coef).table) == 2
    with pytest.raises(jg.InputError, match=r"effects\['small'\] must be a dict"):
        jg.power_curve(cars, "hp", {"small": 0.01})
