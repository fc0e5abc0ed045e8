"""Terms that enter several predictors at once, and parameters that are held."""

import numpy as np
import pytest
from datasets import load
from scipy import stats

import jaxglm as jg


def test_adding_a_term_to_the_thresholds_tests_proportional_odds():
    # ordinal::nominal_test(clm(rating ~ temp + contact, data = wine))
    fit = jg.glm("rating ~ temp + contact", load("wine"), "ordinal")
    table = jg.add1(fit, "~ contact", component="thresholds")
    assert table.loc["contact", ["df", "statistic", "aic"]].tolist() == pytest.approx(
        [3, 0.5667403, 190.41711], abs=1e-5
    )

    nominal = fit.update(submodels={"thresholds": "~ contact"})
    pair = jg.anova(fit, nominal)
    assert pair.statistic.iloc[1] == pytest.approx(0.5667403, abs=1e-5) and not pair.notes
    assert jg.drop1(nominal, component="thresholds").statistic["contact"] == pytest.approx(0.5667403, abs=1e-5)
    with pytest.raises(jg.InputError, match="test='lrt'"):
        jg.drop1(nominal, "wald", component="thresholds")


def test_a_term_leaves_every_level_of_a_multinomial():
    # anova(multinom(factor(gear) ~ 1, mtcars), multinom(factor(gear) ~ mpg, mtcars))
    fit = jg.glm("factor(gear) ~ mpg", load("mtcars"), "multinomial")
    assert jg.drop1(fit).loc["mpg", ["df", "statistic"]].tolist() == pytest.approx([2, 18.57498574], abs=1e-5)
    slopes = ["4:mpg", "5:mpg"]
    wald = fit.coef[slopes] @ np.linalg.solve(fit.vcov.loc[slopes, slopes], fit.coef[slopes])
    assert jg.anova(fit, test="wald").statistic["mpg"] == pytest.approx(wald)
    assert jg.hypothesis(fit, "4:mpg = 5:mpg = 0").statistic == pytest.approx(wald)
    with pytest.raises(jg.InputError, match="multinomial"):
        fit.influence()


def test_a_held_parameter_nests_in_the_free_one_and_in_no_other_value():
    cars = load("mtcars")
    free, held = jg.lm("mpg ~ wt", cars), jg.lm("mpg ~ wt", cars, fixed={"sigma": 2})
    drop = 2 * (free.loglik - stats.norm.logpdf(cars.mpg, free.fitted, 2).sum())
    assert jg.anova(held, free).loc["model 2", ["df", "statistic"]].tolist() == pytest.approx([1, drop])
    assert jg.anova(held, jg.lm("mpg ~ wt + hp", cars, fixed={"sigma": 3})).p_value.isna().all()
    assert jg.drop1(held).statistic["wt"] == pytest.approx((free.null_deviance - free.deviance) / 4)
