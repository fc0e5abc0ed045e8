import numpy as np
import pandas as pd
import pytest
from datasets import load
from numpy.testing import assert_allclose

import jaxglm as jg
from jaxglm.fitting.nested.nesting import is_nested

MTCARS, SLEEP = load("mtcars"), load("sleepstudy")
CAKE = load("cake")[(np.arange(270) % 7 != 0) & (np.arange(270) % 11 != 3)]
CAKE = CAKE.assign(t=pd.cut(CAKE.temp, [0, 190, 210, 300], labels=list("abc"), ordered=False))
SPLIT_PLOT = "angle ~ recipe * t + (1 | recipe:replicate)"


def assert_f(table, statistics, den_dfs):
    assert_allclose(table.statistic, statistics, rtol=1e-5)
    assert_allclose(table.den_df, den_dfs, rtol=3e-6)


@pytest.mark.quick
def test_the_three_types_for_lmer():
    # lmerTest: anova(m, type = 1:3), and with ddf = "Kenward-Roger"
    fit = jg.lmer(SPLIT_PLOT, CAKE)
    assert_f(jg.anova(fit), [0.1446623, 24.99385, 1.69003], [41.98561, 160.7584, 160.7673])
    assert_f(jg.anova(fit, type=2), [0.1524295, 24.99385, 1.69003], [41.98819, 160.7584, 160.7677])
    assert_f(jg.anova(fit, type="III"), [0.1566351, 24.95439, 1.69003], [41.99207, 160.7744, 160.7677])
    adjusted = jg.anova(fit, type=3, ddf="kenward-roger")
    assert_f(adjusted, [0.1566328, 24.941, 1.688837], [41.93672, 160.7208, 160.7144])
    assert_allclose(adjusted.sum_sq, [6.061282, 965.1521, 130.7072], rtol=1e-5)


def test_type_3_for_lmer_whatever_the_coding_and_with_an_empty_cell():
    summed = jg.lmer(SPLIT_PLOT, CAKE, contrasts="sum")
    assert_f(jg.anova(summed, type=3), [0.1566351, 24.95439, 1.69003], [41.99207, 160.7744, 160.7677])
    gapped = jg.lmer(SPLIT_PLOT, CAKE.query("recipe != 'B' or t != 'b'"))
    assert list(gapped.names[gapped.coef.isna()]) == ["recipe[T.B]:t[T.b]"]
    assert_f(jg.anova(gapped, type=2), [0.2652786, 24.23185, 1.910332], [42.03087, 137.5203, 137.4416])
    table = jg.anova(gapped, type=3)
    assert_f(table, [np.nan, np.nan, 1.910332], [np.nan, np.nan, 137.4416])
    assert "No test of recipe, t: empty cells" in table.notes[-1]


def test_type_3_for_lmer_averages_over_the_levels_of_a_nested_factor():
    data = CAKE.assign(cell=CAKE.recipe.astype(str) + CAKE.t.astype(str))
    nested = jg.anova(jg.lmer("angle ~ recipe / cell + (1 | recipe:replicate)", data), type=3)
    assert_f(nested.iloc[:1], [0.1566351], [41.99207])


@pytest.mark.parametrize("test", ["f", "wald"])
def test_type_3_has_no_test_of_a_hypothesis_that_an_empty_cell_leaves_open(test):
    data = MTCARS.query("cyl != 6 or am != 1")
    fit = jg.lm("mpg ~ factor(cyl) * factor(am) + wt", data, contrasts="sum")
    table, marginal = jg.anova(fit, type=3, test=test), jg.anova(fit, type=2, test=test)
    assert list(table.dropna(subset="p_value").index) == ["wt", "factor(cyl):factor(am)"]
    assert_allclose(table.p_value.dropna(), marginal.p_value[["wt", "factor(cyl):factor(am)"]])
    # Under treatment contrasts the hypotheses are of the reference levels, whose cells all have rows.
    table = jg.anova(fit.update(contrasts="treatment"), type=3, test=test)
    assert list(table["df"][["factor(cyl)", "factor(am)"]]) == [2, 1]


def test_type_3_for_lmer_with_no_intercept():
    fit = jg.lmer("angle ~ 0 + recipe + t + (1 | recipe:replicate)", CAKE)
    assert_f(jg.anova(fit, type=3), [231.8558, 24.66059], [46.31671, 164.8155])


def test_kenward_roger_for_crossed_factors():
    # coef(summary(lmer(angle ~ recipe + (1 | replicate) + (1 | t)), ddf = "Kenward-Roger"))
    table = jg.lmer("angle ~ recipe + (1 | replicate) + (1 | t)", CAKE).coef_table(ddf="kenward-roger")
    assert_allclose(table.se, [2.282491, 0.8099018, 0.8117402], rtol=1e-5)
    assert_allclose(table["df"], [8.443227, 191.1261, 191.0836], rtol=1e-5)


def test_weighted_lm_under_treatment_contrasts():
    # car: Anova(lm(mpg ~ wt * factor(cyl), mtcars, weights = gear), type = 2:3)
    fit = jg.lm("mpg ~ wt * factor(cyl)", MTCARS, weights="gear")
    assert_allclose(jg.anova(fit, type=2).sum_sq, [437.2334, 374.2837, 104.2727, 560.0998], rtol=1e-6)
    third = jg.anova(fit, type=3)
    assert list(third.index) == ["Intercept", "wt", "factor(cyl)", "wt:factor(cyl)", "Residuals"]
    assert_allclose(third.statistic, [179.8412, 19.26031, 5.7641, 2.420185, np.nan], rtol=1e-6)
    assert "reference level" in " ".join(third.notes)


@pytest.mark.parametrize(
    ("test", "p_values"),
    [("F", [4.105121e-13, 0.002577303]), ("Chisq", [8.875505e-37, 0.000592526]), ("Rao", [2.523277e-35, 0.0006045399])],
)
def test_a_dispersion_scales_each_test(test, p_values):
    # anova(glm(mpg ~ wt + factor(cyl), Gamma("log"), mtcars, weights = gear), test = ...)
    fit = jg.glm("mpg ~ wt + factor(cyl)", MTCARS, family="gamma", link="log", weights="gear")
    assert_allclose(jg.anova(fit, test=test).p_value, [np.nan, *p_values], rtol=1e-4)
    assert jg.anova(fit.update(". ~ wt"), fit, test=test).p_value.iloc[1] == pytest.approx(p_values[1], rel=1e-4)


def test_an_aliased_term_has_no_test():
    table = jg.anova(jg.lm("mpg ~ wt + I(2 * wt) + hp", MTCARS))
    assert table["df"].tolist() == [1, 0, 1, 29]
    assert table.p_value.isna().tolist() == [False, True, False, True]


@pytest.mark.filterwarnings("error")
def test_a_perfect_fit_says_so():
    assert "perfect" in jg.anova(jg.lm("I(2 * wt) ~ wt + hp", MTCARS)).notes[-1]


def test_nesting_is_judged_by_span_and_offset():
    big = jg.lm("mpg ~ poly(wt, 2) + factor(cyl)", MTCARS)
    for formula in ("mpg ~ wt + cyl", "mpg ~ cyl + offset(-3 * wt)"):
        small = jg.lm(formula, MTCARS)
        f, wald = jg.anova(small, big).iloc[1], jg.anova(big, small, test="wald").iloc[1]
        assert f.statistic * f["df"] == pytest.approx(wald.statistic)
    apart = jg.anova(jg.lm("mpg ~ hp", MTCARS), big)
    assert apart.p_value.isna().all()
    assert apart.aic.notna().all()
    assert "not nested" in apart.notes[0]


def test_random_terms_are_nested_by_their_covariances():
    bars = ["(1 | Subject)", "(Days || Subject)", "(Days | Subject)", "(0 + Days | Subject)"]
    fits = [jg.lmer(f"Reaction ~ Days + {bar}", SLEEP) for bar in bars]
    expected = [[1, 1, 1, 0], [0, 1, 1, 0], [0, 0, 1, 0], [0, 1, 1, 1]]
    assert [[int(is_nested(a, b)) for b in fits] for a in fits] == expected
    # anova(lmer(Reaction ~ Days + (1 | Subject)), lm(Reaction ~ Days))
    table = jg.anova(fits[0], jg.lm("Reaction ~ Days", SLEEP))
    assert table.loc["model 1", "statistic"] == pytest.approx(106.21, abs=0.005)
    assert "bootstrap_lrt" in table.notes[-1]
    with pytest.raises(jg.InputError, match="more than their fixed effects"):
        jg.anova(fits[0], fits[2], test="wald")


def test_two_lmer_fits_by_kenward_roger():
    small, big = jg.lmer(SPLIT_PLOT.replace("*", "+"), CAKE), jg.lmer(SPLIT_PLOT, CAKE)
    assert_f(jg.anova(small, big, ddf="kenward-roger").iloc[1:], [1.688837], [160.7144])


def test_negative_binomial_fits_and_their_poisson_limit():
    # anova(glm.nb(Days ~ Age, quine), glm.nb(Days ~ Eth + Age, quine))
    big = jg.glm("Days ~ Eth + Age", load("quine"), family="nbinom2")
    assert jg.anova(big, type=2).loc["Eth", "statistic"] == pytest.approx(12.01442, rel=1e-6)
    table = jg.anova(big.update(family="poisson"), big)
    assert table["df"].iloc[1] == 1
    assert "boundary" in table.notes[0]


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        ({"formula": "log(mpg) ~ wt"}, "different responses"),
        ({"weights": "gear"}, "different weights"),
        ({"data": MTCARS.assign(wt=MTCARS.wt.mask(MTCARS.hp > 200))}, "different rows"),
    ],
)
def test_fits_to_other_data_are_refused(other, cause):
    fit = jg.lm("mpg ~ wt", MTCARS)
    with pytest.raises(jg.InputError, match=cause):
        jg.anova(fit, fit.update(**other))


def test_a_test_that_does_not_apply_names_one_that_does():
    data = load("warpbreaks")
    with pytest.raises(jg.InputError, match="test='f'"):
        jg.anova(jg.glm("breaks ~ wool", data, family="quasipoisson"), test="lrt")
    with pytest.raises(jg.InputError, match="test='lrt'"):
        jg.anova(jg.glm("breaks ~ wool", data, family="nbinom2"), test="f")


def test_a_quasi_family_has_the_chi_square_of_its_scaled_deviance():
    fit = jg.glm("breaks ~ wool + tension", load("warpbreaks"), family="quasipoisson")
    table = jg.anova(fit, test="Chisq")  # anova(fit, test = "Chisq")
    assert_allclose(table.p_value[1:], [0.05237946, 0.0002427515], rtol=1e-4)
    assert "scaled deviance" in table.heading


def test_an_f_test_of_counts_is_that_of_the_quasi_family():
    fit = jg.glm("breaks ~ wool + tension", load("warpbreaks"), family="poisson")
    assert_allclose(jg.drop1(fit, "F").statistic[1:], [3.811638, 8.429694], rtol=1e-6)  # drop1(fit, test = "F")
    table = jg.anova(fit, test="F")
    assert_allclose(table.p_value, jg.anova(fit.update(family="quasipoisson")).p_value, rtol=1e-6)
    assert "quasipoisson" in table.notes[1]


def test_own_families_are_nested_on_the_users_word():
    exponential = jg.Family(lambda y, eta, mu: -eta - y / mu, "log")
    small, big = jg.glm("mpg ~ wt", MTCARS, exponential), jg.glm("mpg ~ wt", MTCARS, "gamma", link="log")
    table = jg.anova(small, big)
    assert table.p_value.isna().all() and "nested=True" in table.notes[-1]
    table = jg.anova(small, big, nested=True)
    assert_allclose(table.iloc[1][["df", "statistic"]], [1, 2 * (big.loglik - small.loglik)])
    assert not table.notes
