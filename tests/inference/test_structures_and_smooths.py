"""Comparisons and robust errors of fits with correlated residuals, and of gams."""

import numpy as np
import pandas as pd
import pytest
from datasets import load

import jaxglm as jg


def test_a_repeated_measures_fit_has_mmrms_empirical_errors_and_compares_by_reml():
    sleep = load("sleepstudy").query("Days % 3 == 0").reset_index(drop=True).drop([3, 6, 11])
    fit = jg.mmrm("Reaction ~ Days + ar1(visit | Subject)", sleep.assign(visit=pd.Categorical(sleep.Days)))
    # mmrm(Reaction ~ Days + ar1(visit | Subject), vcov = "Empirical-Bias-Reduced"), and then vcov = "Empirical"
    table = fit.robust("CR2", cluster="Subject").coef_table()
    np.testing.assert_allclose(table[["se", "df"]], [[7.05307173, 16.99865385], [1.342031231, 16.64576679]], 1e-4)
    np.testing.assert_allclose(fit.robust("HC0", cluster="Subject").se * (17 / 18) ** 0.5, [6.852977, 1.302226], 1e-4)
    assert "Covariance: ar1(visit | Subject)" in fit.summary()

    for call, words in [
        (fit.robust, "cluster='Subject'"),
        (fit.influence, "correlated residuals"),
        (lambda: jg.anova(fit.update(". ~ 1"), fit, refit=False), "fixed effects"),
        (lambda: jg.anova(fit.update(". ~ I(2 * Days)"), fit, refit=False), "coded"),
        (lambda: jg.compare(fit.update(reml=False), fit, refit=False), "only one is by REML"),
    ]:
        with pytest.raises(jg.InputError, match=words):
            call()


def test_a_gam_has_the_tables_of_mgcv():
    # big <- gam(mpg ~ wt + s(hp), data = mtcars, method = "REML"); anova(gam(mpg ~ wt + hp, ...), big, test = "F")
    cars = load("mtcars")
    line, fit = jg.lm("mpg ~ wt + hp", cars), jg.gam("mpg ~ wt + s(hp)", cars)
    row = jg.anova(line, fit).iloc[1]
    assert row[["df", "statistic", "p_value"]].tolist() == pytest.approx([3.5847575, 3.32347, 0.02916], rel=1e-3)
    assert [test(fit).statistic["wt"] for test in (jg.anova, jg.drop1)] == pytest.approx([26.94406] * 2, rel=1e-4)
    assert jg.compare(line, fit).aic.tolist() == [line.aic, fit.aic]
    assert fit.influence()["hat"].sum() == pytest.approx(fit.edf)
    for text in (
        "R-sq.(adj) = 0.862   Deviance explained = 88.0%",
        "-REML = 71.50   Scale est. = 5.0306",
        "s(hp) 3.141",
    ):
        assert text in fit.summary()
    for call in (fit.profile, fit.robust, lambda: jg.step(fit), lambda: jg.drop1(fit, "lrt")):
        with pytest.raises(jg.InputError, match="gam"):
            call()


def test_a_perfect_gam_has_no_tests_of_its_smooths():
    fit = jg.gam("mpg ~ wt + s(hp)", load("mtcars").eval("mpg = 1 + 2 * wt"))
    assert fit.smooth_table().p_value.isna().all()
    assert "essentially perfect" in fit.summary()


def test_a_separated_level_leaves_a_smooth_its_test():
    # summary(gam(y ~ am + s(hp), poisson, transform(mtcars, y = carb * (1 - am)), method = "REML"))
    cars = load("mtcars").eval("y = carb * (1 - am)")
    with pytest.warns(jg.SeparationWarning):
        fit = jg.gam("y ~ am + s(hp)", cars, "poisson")
    assert fit.smooth_table().p_value.item() == pytest.approx(0.04707, rel=1e-2)


def test_a_gam_of_multinomial_counts_counts_its_free_cells_and_names_each_levels_smooth():
    counts = pd.DataFrame(np.random.default_rng(1).multinomial(20, [0.2, 0.3, 0.5], 30), columns=list("abc"))
    fit = jg.gam("cbind(a, b, c) ~ s(x, k=4)", counts.assign(x=np.arange(30.0)), "multinomial")
    assert fit.df_resid == pytest.approx(60 - fit.edf)
    assert list(fit.smooth_table().index) == list(fit.predict(type="terms")) == ["b:s(x)", "c:s(x)"]
    assert list(fit.check_basis(n=5).k) == [3, 3]
    assert fit.plot_smooths("b:s(x)").axes[0].get_title().startswith("b:s(x)")


def test_sequential_tests_with_correlated_residuals_are_those_of_nlme():
    # anova(gls(Reaction ~ Days + I(Days^2), sleep, corAR1(form = ~ as.integer(factor(Days)) | Subject)))
    sleep = load("sleepstudy").query("Days % 3 == 0").reset_index(drop=True).drop([3, 6, 11])
    fit = jg.mmrm("Reaction ~ Days + I(Days^2) + ar1(visit | Subject)", sleep.assign(visit=pd.Categorical(sleep.Days)))
    np.testing.assert_allclose(jg.anova(fit).statistic, [33.56438, 0.2458399], 1e-4)


def test_a_gamma_gams_random_effects_have_the_errors_and_leverages_of_mgcv():
    # m <- gam(y ~ x + s(g, bs = "re"), Gamma("log"), data, method = "REML"); predict(m, se.fit = TRUE)$se.fit; m$hat
    x = [27, 37, 57, 91, 20, 90, 94, 66, 63, 6, 21, 18, 69, 38, 77, 50, 72, 99, 38, 78, 93, 21, 65, 13]
    y = [93, 91, 132, 173, 12, 3, 31, 32, 294, 196, 271, 288, 100, 37, 297, 98, 306, 340, 108, 131, 751, 162, 105, 377]
    data = {"g": np.repeat(list("abcdef"), 4), "x": np.divide(x, 100), "y": np.divide(y, 100)}
    fit = jg.gam("y ~ x + s(g, bs='re')", data, "gamma", link="log")
    se, hat = fit.predict(type="link", interval="confidence").se, fit.influence()["hat"]
    np.testing.assert_allclose(se[:3], [0.2731569, 0.2592554, 0.2508711], 1e-4)
    np.testing.assert_allclose([*hat[:3], hat.sum()], [0.2793610, 0.2516501, 0.2356365, fit.edf], 1e-4)
