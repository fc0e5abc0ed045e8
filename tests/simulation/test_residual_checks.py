import numpy as np
import pandas as pd
import pytest

import jaxglm as jg


def counts(shape=np.inf, zeros=0.0):
    random = np.random.default_rng(0)
    x = random.normal(size=300)
    mean = np.exp(1 + 0.5 * x) * (1 if shape == np.inf else random.gamma(shape, 1 / shape, 300))
    return jg.glm("y ~ x", {"x": x, "y": random.poisson(mean) * (random.random(300) >= zeros)}, "poisson")


def test_a_sound_model_passes():
    check = counts().check_residuals()
    assert list(check.table.index) == ["uniformity", "dispersion", "zeros"]
    assert (check.table.p_value > 0.05).all()
    assert check.residuals.between(0, 1, inclusive="neither").all()


def test_overdispersion_and_extra_zeros_are_found():
    for test, fit in [("dispersion", counts(shape=2)), ("zeros", counts(zeros=0.2))]:
        table = fit.check_residuals().table
        assert table.statistic[test] > 1.3 and table.p_value[test] < 0.01 and table.p_value["uniformity"] < 0.05


def test_residuals_approach_the_fitted_distribution_function_on_the_tables_index():
    from scipy.special import ndtr

    data = pd.DataFrame({"y": [1, 3, 2, 7, np.nan, 4], "x": range(6)}, index=list("aabcde"))
    fit = jg.lm("y ~ x", data)
    check = fit.check_residuals(20_000)
    pd.testing.assert_series_equal(check.residuals, ndtr(fit.residuals("quantile")), atol=0.015)
    assert "zeros" not in check.table.index


def test_small_groups_raise_no_false_alarm():
    """At the modes, the residuals of pairs would have little more than half of the model's variance."""
    random = np.random.default_rng(0)
    g = np.arange(1000) // 2
    fit = jg.lmer("y ~ 1 + (1|g)", {"g": g, "y": 50 * (2 * random.normal(size=500)[g] + random.normal(size=1000))})
    table = fit.check_residuals().table
    assert table.statistic["dispersion"] == pytest.approx(1, abs=0.1) and (table.p_value > 0.05).all()


def test_many_small_groups_of_counts_raise_no_false_alarm():
    """The normal approximation to the effects alone gives p-values below 0.005 here."""
    random, g = np.random.default_rng(0), np.arange(20_000) // 4
    fit = jg.glmer("y ~ 1 + (1|g)", {"g": g, "y": random.poisson(random.lognormal(0, 0.85, 5000)[g])}, "poisson")
    assert (fit.check_residuals(200).table.p_value > 0.05).all()


def test_the_verdict_on_a_binary_mixed_model_does_not_depend_on_the_seed():
    random, g = np.random.default_rng(0), np.arange(200) // 4
    y = random.logistic(size=200) < 1.5 + 1.2 * random.normal(size=50)[g]
    fit = jg.glmer("y ~ 1 + (1|g)", {"g": g, "y": y}, "binomial")
    assert min(fit.check_residuals(seed=seed).table.p_value.min() for seed in range(10)) > 0.1


def test_rounding_error_is_not_tested():
    with pytest.raises(jg.InputError, match="exactly"):
        jg.lm("y ~ x", {"x": np.arange(9), "y": 0.1 + 0.3 * np.arange(9)}).check_residuals()


def test_a_continuous_response_that_is_sometimes_0_has_no_test_of_zeros():
    fit = jg.lm("y ~ 1", {"y": np.random.default_rng(0).normal(size=300).round(1)})
    assert list(fit.check_residuals(50).table.index) == ["uniformity", "dispersion"]
