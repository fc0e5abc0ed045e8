import numpy as np
import pandas as pd
import pytest
from datasets import load
from numpy.testing import assert_allclose

import jaxglm as jg
from jaxglm.runtime import programs

MTCARS = load("mtcars")


@pytest.mark.parametrize(
    ("test", "dropped", "added"),
    [
        ("F", [3.780743e-05, 0.002124343], [0.03072453, 0.746034]),
        ("LRT", [1.654819e-06, 0.000592526], [0.03708803, 0.7408432]),
        ("Rao", [3.787777e-06, 0.0006045399], [0.03844749, 0.7393287]),
    ],
)
def test_single_terms_with_a_dispersion(test, dropped, added):
    # drop1(g, test = ...), add1(g, ~ . + hp + wt:factor(cyl), test = ...)
    fit = jg.glm("mpg ~ wt + factor(cyl)", MTCARS, family="gamma", link="log", weights="gear")
    assert_allclose(jg.drop1(fit, test).p_value[1:], dropped, rtol=1e-4)
    assert_allclose(jg.add1(fit, "~ . + hp + wt:factor(cyl)", test).p_value[1:], added, rtol=1e-4)


@pytest.mark.parametrize(
    ("formula", "term"),
    [
        ("mpg ~ 0 + factor(cyl) + factor(am)", "factor(cyl)"),
        ("mpg ~ wt + I(2 * wt) + hp", "wt"),
        ("mpg ~ 0 + wt", "wt"),
    ],
)
def test_drop1_describes_the_model_that_update_gives(formula, term):
    fit = jg.lm(formula, MTCARS, weights="gear")
    row, smaller = jg.drop1(fit).loc[term], fit.update(f". ~ . - {term}")
    assert row.aic == pytest.approx(smaller.aic)
    assert row["df"] == fit.rank - smaller.rank
    assert_allclose(jg.drop1(fit, "wald").loc[term, "statistic"], row.statistic * row["df"])


def test_drop1_of_lmer_tests_by_reml_and_compiles_nothing_more():
    fit = jg.lmer("Reaction ~ Days + (Days | Subject)", load("sleepstudy"))
    before = set(programs._programs)
    table = jg.drop1(fit)
    assert set(programs._programs) <= before
    # lmerTest's drop1; lme4's drop1(update(m, REML = FALSE))
    assert_allclose(table.loc["Days", ["statistic", "den_df"]], [45.853, 17], rtol=1e-4)
    assert_allclose(table.aic, [1763.939, 1785.476], rtol=1e-6)
    added = jg.add1(fit.update(". ~ . - Days"), "~ Days")
    assert_allclose(added.loc["Days", "statistic"], table.loc["Days", "statistic"], rtol=1e-5)


def test_separation_has_a_likelihood_ratio_test_and_no_wald_test():
    data = pd.DataFrame({"x": np.arange(10.0), "y": [0] * 5 + [1] * 5})
    with pytest.warns(jg.SeparationWarning):
        fit = jg.glm("y ~ x", data, family="binomial")
    assert jg.drop1(fit).loc["x", "statistic"] == pytest.approx(20 * np.log(2), rel=1e-5)
    assert np.isnan(jg.drop1(fit, "wald").loc["x", "p_value"])
    assert fit.coef_table().p_value.isna().all()


def test_firths_test_keeps_the_penalty_of_the_whole_model():
    # With one binary predictor the penalty adds a half to each cell of the table.
    data = pd.DataFrame({"x": [0] * 6 + [1] * 6, "y": [0] * 6 + [1] * 4 + [0] * 2})
    cells = np.array([[6, 0], [2, 4]]) + 0.5
    expected = 2 * (cells * np.log(cells * cells.sum() / np.outer(cells.sum(1), cells.sum(0)))).sum()
    table = jg.drop1(jg.glm("y ~ x", data, family="binomial", firth=True))
    assert table.loc["x", "statistic"] == pytest.approx(expected, rel=1e-6)


@pytest.mark.quick
def test_step_records_its_path_and_respects_marginality_and_the_lower_scope():
    fit = jg.lm("mpg ~ drat", MTCARS)
    best = jg.step(fit, {"lower": "~ drat", "upper": "~ (drat + wt + hp)^2"})
    assert list(best.path.index) == ["<start>", "+ wt", "+ hp", "+ wt:hp"]
    assert best.path.aic.iloc[-1] == pytest.approx(best.aic)
    assert_allclose(best.coef, jg.lm("mpg ~ drat + wt * hp", MTCARS).coef)
    assert fit.path is None


def test_step_keeps_its_rows():
    data = MTCARS.assign(noise=np.where(np.arange(32) % 8, np.cos(np.arange(32)), np.nan))
    best = jg.step(jg.lm("mpg ~ wt + noise", data), criterion="bic")
    assert (str(best.formula), best.nobs, len(best.dropped)) == ("mpg ~ wt", 28, 4)
    with pytest.warns(UserWarning, match="4 rows lack"):
        forward = jg.step(jg.lm("mpg ~ 1", data), "~ wt + noise", "forward", "bic")
    assert_allclose(forward.coef, best.coef)


def test_step_on_a_quasi_family_needs_p_values():
    fit = jg.glm("breaks ~ wool * tension", load("warpbreaks"), family="quasipoisson")
    with pytest.raises(jg.InputError, match="criterion='p'"):
        jg.step(fit)
    assert str(jg.step(fit, criterion="p", alpha=0.01).formula) == "breaks ~ tension"


@pytest.mark.parametrize(
    "options",
    [
        {"direction": "forward"},
        {"criterion": "cp"},
        {"scope": "~ (1 | cyl)"},
        {"scope": {"lower": "~ hp"}},
        {"scope": 3},
    ],
    ids=str,
)
def test_step_refuses_bad_options(options):
    with pytest.raises(jg.InputError):
        jg.step(jg.lm("mpg ~ wt", MTCARS), **options)


def test_average_matches_terms_whatever_their_spelling():
    first, second = jg.lm("mpg ~ wt * hp", MTCARS), jg.lm("mpg ~ hp * wt", MTCARS)
    mean = jg.average(first, second)
    assert_allclose(mean.coef, first.coef)
    assert_allclose(mean.se, first.se)
    assert_allclose(mean.importance, [1, 1, 1])
    assert_allclose(mean.predict(), first.fitted)


def test_compare_refits_reml_by_ml():
    data = load("sleepstudy")
    table = jg.compare(jg.lm("Reaction ~ Days", data), jg.lmer("Reaction ~ Days + (Days | Subject)", data))
    assert_allclose(table.aic, [1906.293, 1763.939], rtol=1e-6)  # AIC(lm(...), lmer(..., REML = FALSE))
    assert "ML" in table.notes[0]


def test_the_dot_of_a_scope_is_the_fixed_terms_alone():
    fit = jg.lmer("mpg ~ wt + hp + offset(qsec) + (1 | cyl)", MTCARS)
    assert list(jg.add1(fit, "~ .^2").index) == ["<none>", "wt:hp"]


def test_models_can_be_named():
    fits, names = (jg.lm("mpg ~ wt", MTCARS), jg.lm("mpg ~ wt + hp", MTCARS)), ["weight", "both"]
    for table in (jg.compare(*fits, names=names), jg.anova(*fits, names=names), jg.average(*fits, names=names).table):
        assert list(table.index) == names and "both: mpg ~ wt + hp" in table.heading
    with pytest.raises(jg.InputError, match="2 different names"):
        jg.compare(*fits, names=["a", "a"])
