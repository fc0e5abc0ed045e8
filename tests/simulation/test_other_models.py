"""Other values of the parameters, and refits of models with several predictors, smooths or correlated residuals."""

import numpy as np
import pandas as pd
import pytest
from datasets import load

import jaxglm as jg

SLEEP = load("sleepstudy")


@pytest.fixture(scope="module")
def slopes():
    return jg.lmer("Reaction ~ Days + (Days|Subject)", SLEEP)


def test_draws_follow_the_given_parameters_and_keep_the_others(slopes):
    draws = slopes.simulate(20_000, params={"Days": -3, "sigma": 60, "cor(Intercept,Days|Subject)": -0.9})
    (first, slope), days = np.sqrt(np.diagonal(slopes.varcorr["Subject"])), np.array([[1, 0], [1, 9]])
    between = np.outer([first, slope], [first, slope]) * [[1, -0.9], [-0.9, 1]]
    np.testing.assert_allclose(np.cov(draws.iloc[[0, 9]]), days @ between @ days.T + 3600 * np.eye(2), atol=130)
    np.testing.assert_allclose(draws.iloc[[0, 9]].mean(axis=1), days @ [slopes.coef["Intercept"], -3], atol=2)


@pytest.mark.parametrize("params", [{"sd(Days|Subject)": -1}, {"cor(Intercept,Days|Subject)": 1.2}, {"sigma": -1}])
def test_impossible_parameters_are_refused(slopes, params):
    with pytest.raises(jg.InputError, match="No model of this form"):
        slopes.simulate(params=params)


def test_many_refits_have_their_variances(slopes):
    draws = slopes.simulate(3, seed=2)
    many, single = slopes.refit_many(draws), slopes.update(data=SLEEP.assign(Reaction=draws[1]))
    pd.testing.assert_frame_equal(
        many.varcorr["Subject"].loc[1], single.varcorr["Subject"], rtol=1e-4, check_frame_type=False
    )
    assert many.family_params.loc[1, "sigma"] == pytest.approx(single.sigma)
    assert many.params.loc[1, "sd(Days|Subject)"] ** 2 == pytest.approx(single.varcorr["Subject"].iloc[1, 1], rel=1e-4)


def test_multinomial_counts_are_drawn_and_refitted_whole():
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.poisson(3, (40, 3)), columns=list("abc")).assign(x=random.normal(size=40))
    fit = jg.glm("cbind(a, b, c) ~ x", table, "multinomial")
    draws = fit.simulate(2)
    np.testing.assert_array_equal(draws[1].sum(axis=1), table[list("abc")].sum(axis=1))
    many, single = fit.refit_many(draws), fit.update(data=table.assign(**draws[1]))
    np.testing.assert_allclose([many.coef.loc[1], many.se.loc[1]], [single.coef, single.se], rtol=1e-5)


def test_a_smooth_is_tested_against_a_line_with_its_smoothness_chosen_again():
    random = np.random.default_rng(0)
    x = random.uniform(size=80)
    table = pd.DataFrame({"x": x, "y": np.sin(6 * x) + random.normal(scale=0.4, size=80)})
    line, smooth = jg.gam("y ~ x", table, reml=False), jg.gam("y ~ s(x)", table, reml=False)
    test = jg.bootstrap_lrt(line, smooth, n=200, seed=1)
    assert (test.n_failed, test.p_value) == (0, 1 / 201)
    # Under a line most refits choose a line too (Crainiceanu and Ruppert, 2004), which a fixed smoothness never does.
    assert (test.samples == 0).mean() > 0.6
    assert test.samples.max() > 0


def test_a_mixed_model_and_a_gam_have_no_difference_in_df():
    random = np.random.default_rng(0)
    x, g = random.uniform(size=80), np.arange(80) % 10
    table = {"x": x, "g": g, "y": np.sin(6 * x) + random.normal(size=10)[g] + random.normal(scale=0.4, size=80)}
    test = jg.bootstrap_lrt(jg.lmer("y ~ x + (1 | g)", table), jg.gam("y ~ s(x) + (1 | g)", table), n=4)
    assert test.p_value == 1 / 5 and np.isnan([test.df, test.chi_square_p_value]).all()
    assert "df" not in str(test) and "chi-square" not in str(test)


def test_curves_by_level_are_tested_against_a_common_curve_although_their_likelihood_is_lower():
    random = np.random.default_rng(1)
    x, f = random.uniform(size=200), np.tile(list("ab"), 100)
    table = {"x": x, "f": f, "y": np.sin(6 * x) + 0.35 * (f == "b") * np.cos(6 * x) + random.normal(0, 0.5, 200)}
    common, by_level = (jg.gam(f"y ~ f + {smooth}", table, reml=False) for smooth in ("s(x)", "s(x, by=f)"))
    test = jg.bootstrap_lrt(common, by_level, n=40)
    assert np.median(test.samples) < test.statistic < -1
    assert test.p_value < 0.5
    assert np.isnan(test.chi_square_p_value)


def test_correlated_rows_are_resampled_only_in_their_groups():
    fit = jg.gls("Reaction ~ Days", SLEEP, correlation="ar1(Days | Subject)")
    with pytest.raises(jg.InputError, match="cannot be resampled apart"):
        fit.bootstrap(kind="case")
    boot = fit.bootstrap(20, kind="cluster")  # a subject that is drawn twice would otherwise repeat its days
    assert boot.n_failed == 0
    assert boot.samples["rho"].mean() == pytest.approx(fit.correlation_params["rho"], abs=0.06)
