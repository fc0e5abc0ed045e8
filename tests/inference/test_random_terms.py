import numpy as np
import pytest
from datasets import load
from numpy.testing import assert_allclose

import jaxglm as jg

SLEEP = load("sleepstudy")


def test_a_slope_is_dropped_by_reml():
    fit = jg.lmer("Reaction ~ Days + (Days | Subject)", SLEEP)
    table = jg.ranova(fit)  # lmerTest::ranova(fit)
    assert list(table.index) == ["<none>", "Days in (Days | Subject)"]
    assert_allclose(table.loglik, [-871.81414, -893.23254], atol=1e-4)
    assert_allclose(table.iloc[1][["n_params", "df", "statistic"]], [4, 2, 42.83681], atol=1e-4)


def test_the_last_term_leaves_the_reml_likelihood_of_lm():
    table = jg.ranova(jg.lmer("Reaction ~ Days + (Days | Subject)", SLEEP), reduce_terms=False)
    assert table.loglik.iloc[1] == pytest.approx(-946.83183)  # logLik(lm(Reaction ~ Days, sleepstudy), REML = TRUE)


def test_uncorrelated_effects_go_one_at_a_time():
    table = jg.ranova(jg.lmer("Reaction ~ Days + (Days || Subject)", SLEEP))
    assert_allclose(table.loglik, [-871.83465, -883.26251, -893.23254], atol=1e-4)


def test_rows_that_only_the_dropped_term_lacks_stay_out():
    data = SLEEP.assign(late=SLEEP.Days.mask(SLEEP.index < 3))
    table = jg.ranova(jg.lmer("Reaction ~ Days + (late | Subject)", data))
    assert table.loglik.iloc[1] == pytest.approx(jg.lmer("Reaction ~ Days + (1 | Subject)", data.dropna()).loglik)


def test_a_glmer_is_compared_with_its_glm():
    data, formula = load("cbpp"), "cbind(incidence, size - incidence) ~ period"
    fit, plain = jg.glmer(f"{formula} + (1 | herd)", data, "binomial"), jg.glm(formula, data, "binomial")
    assert jg.ranova(fit).statistic.iloc[1] == pytest.approx(2 * (fit.loglik - plain.loglik))
    assert np.isnan(jg.ranova(fit).p_value.iloc[0])
    with pytest.raises(jg.InputError, match="no random effects"):
        jg.ranova(plain)


def test_every_comparison_uses_the_finer_quadrature():
    random = np.random.default_rng(1)
    data = {"g": np.arange(300) // 2, "x": random.normal(size=300), "z": random.normal(size=300)}
    data["y"] = 1 * (data["x"] + random.normal(0, 2.5, 150)[data["g"]] + random.logistic(size=300) > 0)
    big = jg.glmer("y ~ x + z + (1 | g)", data, "binomial")
    small, laplace = (big.update(". ~ . - z", nagq=nagq) for nagq in (big.nagq, 1))
    assert big.nagq > 1 and abs(small.loglik - laplace.loglik) > 0.1
    tables = jg.anova(laplace, big), jg.anova(big), jg.drop1(big), jg.add1(small, "z")
    assert_allclose([table.statistic.iloc[-1] for table in tables], 2 * (big.loglik - small.loglik), atol=1e-5)
    weighed = jg.compare(laplace, big)
    assert_allclose(weighed.loglik, [small.loglik, big.loglik], atol=1e-5)
    assert f"nagq={big.nagq}" in weighed.notes[0]
    assert_allclose(jg.ranova(big).loglik, [big.loglik, jg.glm("y ~ x + z", data, "binomial").loglik])
