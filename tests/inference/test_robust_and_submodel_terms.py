"""Tests of terms where the covariance is robust, or the terms are a submodel's."""

import numpy as np
import pytest
from datasets import load
from numpy.testing import assert_allclose

import jaxglm as jg

MTCARS, BREAKS = load("mtcars"), load("warpbreaks").iloc[3:]
FORMULA = "mpg ~ wt * factor(am) + hp"


def type_2_by_hand(fit):
    """The hypotheses of car::Anova(m, vcov. = V)."""
    beta, covariance = fit.coef.to_numpy(), fit.vcov.to_numpy()

    def wald(columns):
        return beta[columns] @ np.linalg.solve(covariance[np.ix_(columns, columns)], beta[columns])

    return [wald([1, 4]) - wald([4]), wald([2, 4]) - wald([4]), wald([3]), wald([4])]


def test_type_2_under_two_way_clusters():
    fit = jg.lm(FORMULA, MTCARS.assign(a=np.arange(32) // 2, b=np.arange(32) % 11)).robust(cluster=["a", "b"])
    assert_allclose(jg.anova(fit, type=2).statistic, type_2_by_hand(fit), equal_nan=False)


def test_a_robust_fit_has_the_wald_tests_of_its_own_covariance():
    fit = jg.lm(FORMULA, MTCARS).robust("HC3")
    table = jg.anova(fit, type=2)
    assert_allclose(table.statistic, type_2_by_hand(fit))
    assert "robust F tests" in table.heading and "HC3" in " ".join(table.notes) and (table.den_df == 27).all()
    assert_allclose(jg.anova(fit, type=3).p_value, fit.coef_table().p_value)
    assert_allclose(jg.drop1(fit).p_value[1:], fit.coef_table().p_value.iloc[3:])
    # In sequence, the first term is tested as if alone, with the residuals of the whole model.
    centred, leverage = MTCARS.wt - MTCARS.wt.mean(), np.diag(fit.model_matrix() @ np.linalg.pinv(fit.model_matrix()))
    expected = (centred @ MTCARS.mpg) ** 2 / ((centred * (MTCARS.mpg - fit.fitted) / (1 - leverage)) ** 2).sum()
    assert jg.anova(fit).statistic["wt"] == pytest.approx(expected)


@pytest.mark.parametrize("options", [{"cluster": "carb"}, {"cov": "CR2", "cluster": "carb"}], ids=["HC1", "CR2"])
def test_every_route_to_a_robust_test_gives_the_same(options):
    small, big = (jg.lm(formula, MTCARS).robust(**options) for formula in ("mpg ~ wt", "mpg ~ wt + factor(cyl)"))
    expected = jg.hypothesis(big, "factor(cyl)[T.6] = 0, factor(cyl)[T.8] = 0").p_value
    chosen = jg.step(small, "~ . + factor(cyl)", criterion="p", alpha=0.9)
    tables = jg.anova(big), jg.anova(small, big), jg.drop1(big), jg.add1(small, "factor(cyl)"), chosen.path
    assert_allclose([table.p_value.iloc[-1] for table in tables], expected)
    assert all("clustered by carb" in " ".join(table.notes) for table in tables)
    assert_allclose(chosen.se, big.se)


def test_robust_tests_are_f_where_coefficients_have_t_tests():
    fit = jg.glm("carb ~ wt + hp", MTCARS, "poisson").robust(cluster="gear")
    for ddf in None, "residual":
        table = jg.drop1(fit, ddf=ddf)
        assert ("den_df" in table) == (ddf is not None)
        assert_allclose(table.p_value[1:], fit.coef_table(ddf=ddf).p_value[1:], equal_nan=False)


def test_a_robust_fit_gets_no_model_based_test_in_silence():
    small, big = jg.lm("mpg ~ wt", MTCARS), jg.lm("mpg ~ wt + hp", MTCARS)
    with pytest.raises(jg.InputError, match="before .robust"):
        jg.drop1(big.robust(), "lrt")
    with pytest.raises(jg.InputError, match="bigger fit"):
        jg.anova(small.robust(), big)
    with pytest.raises(jg.InputError, match="in a column"):
        jg.add1(small.robust(cluster=MTCARS.carb.to_numpy()), "hp")
    assert "model's own variance" in jg.step(big.robust()).path.notes[-1]
    assert "robust errors" in jg.compare(small.robust(), big.robust()).notes[-1]


def test_a_submodels_terms_are_tested_as_by_fits_of_their_own():
    def fitted(theta):
        return jg.glm("breaks ~ tension", BREAKS, "nbinom2", submodels={"theta": theta})

    small, big = fitted("~ wool"), fitted("~ wool + tension")
    wald = jg.hypothesis(big, f"theta:{big.names[1]} = 0, theta:{big.names[2]} = 0").statistic
    for test, expected in ("lrt", 2 * (big.loglik - small.loglik)), ("wald", wald), ("score", None):
        tables = [
            jg.anova(small, big, test=test),
            jg.anova(big, test=test, component="theta"),
            jg.drop1(big, test, component="theta"),
            jg.add1(small, "tension", test, component="theta"),
        ]
        statistics = [table.statistic.iloc[-1] for table in tables]
        assert_allclose(statistics, expected or statistics[0], rtol=1e-5, equal_nan=False)
        assert all(table["df"].iloc[-1] == 2 for table in tables)
    assert jg.drop1(big, component="theta").aic["tension"] == pytest.approx(small.aic)
    chosen = jg.step(big, {"lower": "~ wool"}, criterion="bic", component="theta")
    assert_allclose(chosen.submodel_coef["theta"], small.submodel_coef["theta"], atol=1e-5)
    with pytest.raises(jg.InputError, match="'theta'"):
        jg.drop1(big, component="zi")
