"""Robust covariances against sandwich and clubSandwich, and what each analysis does with a robust fit."""

import numpy as np
import pandas as pd
import pytest
from datasets import load
from numpy.testing import assert_allclose
from scipy import stats

import jaxglm as jg

CARS, CHICKS = load("mtcars"), load("chickweight")


@pytest.fixture(scope="module")
def growth():
    return jg.lm("weight ~ Time + Diet", CHICKS)


@pytest.mark.parametrize(
    ("formula", "data", "weights", "cluster", "tested", "se", "df", "joint"),
    [
        # V <- clubSandwich::vcovCR(lm(...), cluster, "CR2"), with inverse_var = TRUE where there are weights;
        # coef_test(fit, V)[2:3, ] and Wald_test(fit, constrain_zero(...), V)
        (
            *("weight ~ Time + Diet", CHICKS, None, "Chick", "Diet2, Diet3, Diet4"),
            *([0.52566527, 11.315633], [47.851893, 18.723571], [7.1154741609, 23.9299308567]),
        ),
        (
            *("weight ~ Time + I(Time^2) + Chick", CHICKS, None, "Chick", "Time, I(Time^2)"),
            *([0.58002255, 0.035010488], [47.958687, 47.628711], [165.71673, 46.054419]),
        ),
        (
            *("mpg ~ wt + hp", CARS, "carb", "carb", "wt, hp"),
            *([0.97615317, 0.0082682999], [1.9399692, 1.875973], [12.48971157, 1.22665042]),
        ),
    ],
    ids=["plain", "a coefficient for each cluster", "weights and clusters of one row"],
)
def test_cr2_is_clubsandwichs(formula, data, weights, cluster, tested, se, df, joint):
    fit = jg.lm(formula, data, weights=weights).robust("CR2", cluster)
    assert_allclose(fit.coef_table().iloc[1:3][["se", "df"]].T, [se, df], rtol=1e-6)
    test = jg.hypothesis(fit, tested)
    assert_allclose([test.statistic, test.den_df], joint, rtol=1e-6)


@pytest.mark.parametrize("mixed", [True, False], ids=["lmer", "poisson"])
def test_cr2_is_that_of_the_whitened_rows(mixed):
    same = CHICKS.Chick.to_numpy()[:, None] == CHICKS.Chick.to_numpy()
    if mixed:
        fit = jg.lmer("weight ~ Time + Diet + (1 | Chick)", CHICKS)
        x, variance = fit.model_matrix().to_numpy(), fit.varcorr["Chick"].iloc[0, 0] * same + fit.sigma**2 * np.eye(578)
        residuals = CHICKS.weight - x @ fit.coef
    else:
        fit = jg.glm("weight ~ Time + Diet", CHICKS, "poisson")
        x, variance, residuals = fit.model_matrix().to_numpy(), np.diag(1 / fit.fitted), fit.residuals("working")
    x, residuals = (np.linalg.solve(np.linalg.cholesky(variance), a) for a in (x, residuals))
    left = np.eye(578) - x @ np.linalg.pinv(x)
    values, vectors = np.linalg.eigh(left * same)
    adjusted = np.linalg.pinv(x) @ (vectors / np.sqrt(values)) @ vectors.T
    by_cluster = adjusted[:, None, :] * pd.get_dummies(CHICKS.Chick).to_numpy().T
    spread = by_cluster @ left @ by_cluster.mT
    table = fit.coef_table(cov="CR2", cluster="Chick")
    assert_allclose(table.se, np.linalg.norm(by_cluster @ residuals, axis=1), rtol=1e-6)
    assert_allclose(table["df"], np.trace(spread, axis1=1, axis2=2) ** 2 / (spread**2).sum((1, 2)), rtol=1e-6)


def test_cr2_gives_a_row_the_same_interval_among_many_as_alone(growth):
    fit = growth.robust("CR2", "Chick")
    assert_allclose(fit.predict(interval="confidence")[-3:], fit.predict(CHICKS[-3:], interval="confidence"))


def test_cr2_of_single_rows_is_hc2_with_welchs_degrees_of_freedom():
    fit = jg.lm("mpg ~ am", CARS)
    table = fit.coef_table(cov="CR2", cluster=np.arange(32))
    assert_allclose(table.se, fit.robust("HC2").se)
    assert_allclose(table["df"], [18, (1 / 19 + 1 / 13) ** 2 / (1 / 19**2 / 18 + 1 / 13**2 / 12)])


def test_two_way_clusters_keep_every_positive_variance_of_an_indefinite_covariance():
    # diag(sandwich::vcovCL(lm(weight ~ Time + I(Time^2) + Diet), ~ Chick + Time, type = "HC1")); the third is -2.1e-5
    plain = jg.lm("weight ~ Time + I(Time^2) + Diet", CHICKS)
    fit = plain.robust(cluster=["Chick", "Time"])
    table = fit.coef_table()
    assert_allclose(table.se**2, [37.216385, 1.1759634e-03, np.nan, 113.08671, 168.63258, 70.07014], rtol=1e-6)
    assert table["df"].iloc[0] == 11 and "no standard error" in str(table)
    assert np.isnan(jg.hypothesis(fit, "Diet2, I(Time^2)").p_value)
    assert_allclose(jg.hypothesis(fit, "Time").statistic, table.statistic["Time"] ** 2)
    assert_allclose(fit.delta(lambda p: p["Time"]).se, table.se["Time"])
    for cluster in (CHICKS[["Chick", "Time"]][::-1], ("Chick", CHICKS.Time.to_numpy())):
        assert_allclose(plain.robust(cluster=cluster).se, table.se)


def test_two_way_z_tests_stay_z():
    # diag(vcovCL(glm(carb ~ wt + hp + qsec, poisson), ~ gear + cyl, type = "HC0"))
    table = jg.glm("carb ~ wt + hp + qsec", CARS, "poisson").coef_table(cov="HC0", cluster=["gear", "cyl"])
    assert_allclose(table.se**2, [7.3322331, 1.2459869e-02, 1.3718684e-05, 1.7636673e-02], rtol=2e-5)
    assert np.isinf(table["df"]).all()


@pytest.mark.parametrize("cov", ["HC1", "CR2"])
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_a_variance_that_is_0_by_construction_gives_no_test(cov, family):
    """The residuals sum to 0 in each cluster, so nothing measures the error of a cluster's mean."""
    fit = jg.glm("carb ~ factor(cyl) + wt", CARS, family).robust(cov, "cyl")
    assert np.isfinite(fit.se).all()
    weights = fit.fitted if family == "poisson" else pd.Series(1.0, CARS.index)
    wt = np.average(CARS.wt[CARS.cyl == 4], weights=weights[CARS.cyl == 4])
    test = jg.hypothesis(fit, [[1, 0, 0, wt]])
    assert np.isnan([test.p_value, test.table.se.iloc[0]]).all()
    assert fit.predict({"cyl": [4, 4], "wt": [wt, 5]}, interval="confidence").se.isna().tolist() == [True, False]
    assert fit.delta(lambda p: p["Intercept"] + wt * p["wt"]).se.isna().all()
    with pytest.warns(UserWarning, match="no joint test of these 2 constraints"):
        assert np.isnan(jg.hypothesis(fit, "factor(cyl)6, factor(cyl)8").p_value)


def test_a_level_of_one_row_has_no_robust_error():
    fit = jg.lm("mpg ~ 0 + factor(carb)", CARS).robust()
    assert fit.se.isna().tolist() == fit.confint().lower[:6].isna().tolist() == [False] * 4 + [True] * 2
    assert np.isfinite(fit.dfbetas().iloc[0]).all()


def test_a_separated_coefficient_stays_without_a_test():
    with pytest.warns(jg.SeparationWarning):
        fit = jg.glm("vs ~ factor(cyl)", CARS, "binomial").robust("HC0")
    found = fit.predict({"cyl": [4, 6, 8]}, "link", interval="confidence")
    assert_allclose(found.se, [np.sqrt(1 / 10 + 1), np.sqrt(1 / 4 + 1 / 3), np.nan], rtol=1e-4)
    assert np.isnan(jg.hypothesis(fit, "factor(cyl)8").p_value)


@pytest.mark.quick
@pytest.mark.parametrize("cov", ["HC1", "CR2"])
def test_confint_and_delta_have_the_quantiles_of_coef_table(growth, cov):
    fit = growth.robust(cov, "Chick")
    table, intervals = fit.coef_table(level=0.9), fit.confint(0.9)
    assert_allclose(intervals[:5], table[["lower", "upper"]])
    assert intervals.loc["sigma"].isna().all()
    found = fit.delta(lambda p: {name: p[name] for name in fit.coef.index}, level=0.9)
    assert_allclose(found, table[found.columns])


def test_a_robust_mixed_model_predicts_with_its_sandwich():
    plain = jg.lmer("weight ~ Time + Diet + (1 | Chick)", CHICKS)
    fit, new = plain.robust(cluster="Chick"), {"Time": [10], "Diet": ["1"], "Chick": ["new"]}
    row = np.array([1, 10, 0, 0, 0])
    variance = row @ fit.vcov @ row + fit.varcorr["Chick"].iloc[0, 0]
    found = fit.predict(new, new_levels=True, interval="confidence").iloc[0]
    assert_allclose([found.se**2, (found.upper - found.estimate) / found.se], [variance, stats.t.ppf(0.975, 49)])


def test_the_advice_names_the_outermost_grouping_factor():
    with pytest.raises(jg.InputError, match="pass cluster='Diet'"):
        jg.lmer("weight ~ Time + (1 | Chick) + (1 | Diet)", CHICKS).robust()


def test_update_stays_robust_or_says_why_not(growth):
    smaller = growth.robust("CR2", "Chick").update(". ~ . - Diet")
    assert_allclose(smaller.coef_table(), growth.update(". ~ . - Diet").coef_table(cov="CR2", cluster="Chick"))
    with pytest.warns(UserWarning, match="model's own standard errors"):
        growth.robust(cluster=CHICKS.Chick).update(". ~ . - Diet")


def test_a_robust_fit_has_no_profile_and_the_designs_collinearity(growth):
    fit = growth.robust(cluster="Chick")
    for call in (fit.profile, lambda: fit.confint(method="profile")):
        with pytest.raises(jg.InputError, match="method='wald'"):
            call()
    assert_allclose(fit.vif(), growth.vif())


def test_a_robust_fit_resamples_its_clusters_or_rows(growth):
    by_cluster = growth.bootstrap(10, kind="cluster", cluster="Chick")
    assert by_cluster.samples.equals(growth.robust(cluster="Chick").bootstrap(10).samples)
    assert growth.robust().bootstrap(10).kind == "case"
    with pytest.raises(jg.InputError, match="kind='cluster'"):
        growth.robust(cluster=["Chick", "Time"]).bootstrap(10)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cov": "CR2"}, "HC2"),
        ({"cov": "CR2", "cluster": ["Chick", "Time"]}, "two-way"),
        ({"cov": "HC2", "cluster": "Chick"}, "CR2"),
        ({"cluster": []}, "column name"),
        ({"cluster": ["Chick", "absent"]}, "absent"),
        ({"cluster": np.ones(578)}, "only one level"),
        ({"cluster": CHICKS.Time.mask(CHICKS.Time == 0)}, "missing in 50"),
    ],
)
def test_bad_options_name_the_way_out(growth, options, message):
    with pytest.raises(jg.InputError, match=message):
        growth.robust(**options)


def test_simulations_that_test_by_the_models_variance_refuse_a_robust_fit(growth):
    robust = growth.robust(cluster="Chick")
    for call in (
        lambda: jg.power(robust, "Time", n=5),
        lambda: jg.power_curve(robust, "Time", effects=[1.0], n=5),
        lambda: jg.bootstrap_lrt(growth.update(". ~ . - Diet"), robust, n=5),
        lambda: robust.refit_many(CHICKS[["weight"]]),
    ):
        with pytest.raises(jg.InputError, match="this fit is robust"):
            call()


def test_the_advice_on_separation_names_the_fit_that_has_likelihood_ratios():
    with pytest.warns(jg.SeparationWarning):
        fit = jg.glm("I(wt > 3) ~ wt", CARS, "binomial")
    assert "jg.drop1 of the fit from before .robust()" in " ".join(fit.robust().coef_table().notes)
