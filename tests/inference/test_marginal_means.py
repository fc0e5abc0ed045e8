import numpy as np
import pytest
from datasets import load
from numpy.testing import assert_allclose

import jaxglm as jg

REPORTED = ["estimate", "se", "lower", "upper", "p_value"]


@pytest.fixture(scope="module")
def cars():
    return jg.lm("mpg ~ poly(hp, 2) + factor(cyl) * wt", load("mtcars"), weights="gear")


@pytest.mark.quick
def test_transformed_covariates_and_factor_terms(cars):
    # e <- emmeans(m, "cyl", at = list(wt = c(2, 3))); confint(pairs(e))
    means = jg.emmeans(cars, "factor(cyl)", at={"wt": [2, 3]})
    assert_allclose(
        means.table.loc["6", REPORTED], [20.7914422, 1.6466065, 17.3930134, 24.189871, 4.32479614e-12], 1e-6
    )
    tukey, sidak = (means.pairs(adjust).loc["4 - 8", REPORTED] for adjust in ("tukey", "sidak"))
    assert_allclose(tukey, [2.55242099, 2.32922787, -3.26432977, 8.36917174, 0.525804906], rtol=1e-6)
    assert_allclose(sidak[2:], [-3.42457933, 8.5294213, 0.632986427], rtol=1e-6)
    assert means.pairs(reverse=True).estimate["8 - 4"] == pytest.approx(-2.55242099)
    assert "Averaged over wt" in repr(means) and "hp = 146.688" in repr(means)


def test_means_of_a_covariate_and_of_several_variables_are_predictions(cars):
    table = jg.emmeans(cars, ["wt", "cyl"], at={"wt": [2, 3], "cyl": [8, 4], "hp": 100}).table
    new = table.index.to_frame().assign(hp=100)
    assert_allclose(table[REPORTED[:4]], cars.predict(new, interval="confidence"))
    assert_allclose(jg.emmeans(cars, "~ 1").table.estimate, jg.emmeans(cars, "cyl").table.estimate.mean())


def test_logged_response_gives_ratios_within_each_by_level():
    # e <- emmeans(lm(log(breaks) ~ wool * tension), ~ tension | wool, type = "response")
    means = jg.emmeans(jg.lm("log(breaks) ~ wool * tension", load("warpbreaks")), "~ tension | wool", type="response")
    assert_allclose(means.table.loc[("B", "M"), REPORTED[:4]], [27.3666921, 3.41166134, 21.2992405, 35.1625608])
    expected = [1.459693953, 0.257347773, 0.952982486, 2.23582959, 0.0914255712]
    assert_allclose(means.pairs().loc[("B", "L / H"), REPORTED].to_numpy().ravel(), expected, rtol=1e-6)


def test_odds_ratios_in_a_mixed_model():
    # pairs(emmeans(glmer(...), "period", type = "response"))
    fit = jg.glmer("cbind(incidence, size - incidence) ~ period + (1 | herd)", load("cbpp"), "binomial")
    means = jg.emmeans(fit, "period", type="response")
    assert_allclose(means.table.loc["1", REPORTED[:4]], [0.1980491573, 0.0369227159, 0.1353839, 0.280316352], 1e-4)
    expected = [4.85648827, 2.075842498, 1.619660418, 14.56198968, 0.00124742139]
    assert_allclose(means.pairs().loc["1 / 4", REPORTED], expected, rtol=1e-3)


def test_an_empty_cell_is_not_estimable_and_leaves_its_family():
    fit = jg.lm("breaks ~ wool * tension", load("warpbreaks").iloc[9:])
    means = jg.emmeans(fit, "tension")
    assert_allclose(means.table.estimate, [np.nan, 26.3888889, 21.6666667])
    assert "not estimable" in repr(means)
    expected = [np.nan, np.nan, 0.8945964538, 0.9902488896, 0.072369329, 0.0539707431]
    assert_allclose(jg.emmeans(fit, "tension", by="wool").pairs().p_value, expected, rtol=1e-6)


def test_a_separated_baseline_leaves_the_other_means():
    with pytest.warns(jg.SeparationWarning):
        fit = jg.glm("y ~ f", {"f": list("aaaabbbbcccc"), "y": [0, 0, 0, 0, 1, 0, 0, 1, 1, 1, 0, 1]}, "binomial")
    means = jg.emmeans(fit, "f", type="response")
    assert_allclose(means.table.estimate, [np.nan, 0.5, 0.75], rtol=1e-6)
    assert_allclose(means.pairs().se, [np.nan, np.nan, np.sqrt(7 / 3) / 3], rtol=1e-3)


def test_offsets():
    # emmeans(glm(Claims ~ District + Age + offset(log(Holders)), poisson), "District", type = "response", offset = )
    data = load("insurance")
    fit = jg.glm("Claims ~ District + Age + offset(log(Holders))", data, "poisson")
    assert jg.emmeans(fit, "District", type="response").table.estimate["4"] == pytest.approx(71.5842241)
    rates = jg.emmeans(fit, "District", type="response", offset=0).table
    assert_allclose(rates.loc["4", REPORTED[:2]], [0.196129558, 0.01143913414], rtol=1e-5)
    given = jg.glm("Claims ~ District + Age", data, "poisson", offset=np.log(data.Holders))
    assert_allclose(jg.emmeans(given, "District").table.estimate, np.log(rates.estimate) + np.log(data.Holders).mean())


def test_many_factors_need_no_full_grid():
    rng = np.random.default_rng(0)
    data = {f"f{j}": rng.choice(list("abcde"), 200) for j in range(20)} | {"y": rng.normal(size=200)}
    fit = jg.lm("y ~ .", data)
    assert jg.emmeans(fit, "f3").pairs().estimate["a - b"] == pytest.approx(-fit.coef["f3[T.b]"])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: jg.emmeans(fit, "cyll"), "Did you mean cyl"),
        (lambda fit: jg.emmeans(fit, "cyl", at={"cyl": 5}), "among its levels"),
        (lambda fit: jg.emmeans(fit, "cyl", at={"wt": "heavy"}), "finite numbers"),
        (lambda fit: jg.emmeans(fit, "cyl", by="cyl"), "nothing to compare"),
        (lambda fit: jg.emmeans(fit, "wt").pairs(), "at="),
        (lambda fit: jg.emmeans(fit, "cyl").pairs("scheffé"), "adjust must be"),
    ],
)
def test_bad_arguments(cars, call, message):
    with pytest.raises(jg.InputError, match=message):
        call(cars)


@pytest.mark.parametrize("response", ["log(breaks + 1)", "log1p(breaks)"])
def test_a_shifted_response_is_carried_all_the_way_back(response):
    means = jg.emmeans(jg.lm(f"{response} ~ wool + tension", load("warpbreaks")), "wool", type="response")
    # emmeans(fit, "wool", type = "response")
    assert_allclose(means.table[["estimate", "lower"]].T, [[27.70695, 23.75689], [23.83093, 20.41421]], rtol=1e-6)
    assert "differences" in means.pairs().heading


def test_a_quasi_family_has_z_intervals():
    fit = jg.glm("breaks ~ wool + tension", load("warpbreaks"), "quasipoisson")
    assert_allclose(jg.emmeans(fit, "wool").table.lower, [3.27048, 3.049501], rtol=1e-5)  # emmeans(fit, "wool")


def test_a_compared_column_of_0s_and_1s_keeps_both():
    means = jg.emmeans(jg.lm("mpg ~ am + factor(cyl)", load("mtcars")), "am")
    assert_allclose(means.table.estimate, [19.39396, 21.95391], rtol=1e-6)  # emmeans(fit, "am")


def test_latent_means_are_measured_from_the_mean_threshold():
    table = jg.emmeans(jg.glm("rating ~ temp + contact", load("wine"), "ordinal"), "temp").table
    # emmeans(polr(ordered(rating) ~ temp + contact, wine, Hess = TRUE), "temp")
    assert_allclose(table[["estimate", "se"]].T, [[-1.331031, 1.172072], [0.3629773, 0.3454496]], rtol=1e-4)


def test_an_empty_cell_gives_the_mean_of_the_cells_that_have_rows_or_no_mean():
    data = {"a": list("AAAABBBBBB"), "b": list("ppqqqqsstt"), "y": [1.0, 2, 4, 5, 3, 5, 8, 9, 6, 8]}
    fit = jg.lm("y ~ a * b", data)
    blank = jg.emmeans(fit, "a").table
    assert blank.estimate.isna().all() and "weights='cells'" in blank.notes[-1]
    assert_allclose(jg.emmeans(fit, "a", weights="cells").table.estimate, [3, 6.5])
    with pytest.raises(jg.InputError, match="flat list"):
        jg.emmeans(fit, "a", at={"b": [["p"]]})
    with pytest.raises(jg.InputError, match="not one of the variables"):
        jg.slopes(fit, 5)
