import pickle
from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from datasets import load
from numpy.testing import assert_allclose

import jaxglm as jg
from jaxglm.inference.effects.letter_display import letters_for

REPORTED = ["estimate", "se", "lower", "upper", "p_value"]


@pytest.fixture(scope="module")
def school():
    return jg.lm("Days ~ Age * Sex + Eth + Lrn", load("quine"))


@pytest.fixture(scope="module")
def ages(school):
    return jg.emmeans(school, "Age", by="Sex")


@pytest.mark.quick
def test_comparisons_with_a_control_use_the_multivariate_t(ages):
    # contrast(emmeans(m, ~ Age | Sex), "trt.vs.ctrl", ref = 2), with p from mvtnorm::pmvt at abseps = 1e-7
    table = ages.contrast("trt.vs.ctrl", ref="F1").loc["F"]
    assert list(table.index) == ["F0 - F1", "F2 - F1", "F3 - F1"]
    assert_allclose(table.estimate, [8.72932137, 3.70801065, 5.67685945])
    assert_allclose(table.p_value, [0.300127567, 0.761984321, 0.531704010], rtol=2e-5)
    assert_allclose(ages.contrast("consec").loc["F"].p_value, [0.289980545, 0.744373441, 0.973018098], rtol=2e-5)


@pytest.mark.parametrize(("method", "adjust"), [("consec", "mvt"), ("pairwise", "tukey"), ("eff", "sidak")])
def test_an_interval_ends_at_0_where_the_level_is_one_less_the_p_value(school, ages, method, adjust):
    level = 1 - ages.contrast(method, adjust).p_value.iloc[-1]
    row = jg.emmeans(school, "Age", by="Sex", level=level).contrast(method, adjust).iloc[-1]
    assert min(abs(row.lower), abs(row.upper)) < 1e-6 * row.se


def test_effects_polynomials_and_interactions_are_r(school, ages):
    # summary(contrast(e, "eff"), infer = TRUE), and likewise "poly" and interaction = c("poly", "pairwise")
    expected = [-12.277555752, 3.55926566, -21.28734802, -3.26776349, 0.00209221376]
    assert_allclose(ages.contrast("eff").loc[("M", "F1 effect"), REPORTED], expected)
    expected = [-36.38103082, 16.48427288, -68.97968229, -3.78237935, 0.028990051828]
    assert_allclose(ages.contrast("poly").loc[("M", "cubic"), REPORTED], expected)
    both = jg.emmeans(school, "~ Age * Sex")
    table = both.contrast(interaction=["poly", "pairwise"])
    expected = [-73.91517914, 24.8297300, -123.0174792, -24.8128791, 0.00344815422]
    assert_allclose(table.loc[("linear", "F - M"), REPORTED], expected)
    own = both.contrast(interaction={"Sex": "trt.vs.ctrl", "Age": {"rise": [-3, -1, 1, 3]}}, ref={"Sex": "M"})
    assert_allclose(own[REPORTED], [expected])
    assert_allclose(both.contrast(interaction=["poly", "pairwise"], reverse=True).estimate, -table.estimate)


def test_polynomials_have_the_whole_numbers_of_the_tables():
    values = np.random.default_rng(0).normal(size=9)
    data = {"f": np.tile(np.arange(9), 2), "y": np.append(values - 1, values + 1)}
    found = jg.emmeans(jg.lm("y ~ factor(f)", data), "f").contrast("poly").estimate
    assert found["quadratic"] == pytest.approx(values @ [28, 7, -8, -17, -20, -17, -8, 7, 28])
    assert found["degree 6"] == pytest.approx(values @ [4, -17, 22, 1, -20, 1, 22, -17, 4])


def test_weights_are_matched_by_label_or_by_position(ages):
    expected = ages.pairs("none").xs("F1 - F3", level="contrast")
    shuffled = pd.DataFrame({"own": [-1, 0, 1, 0]}, ["F3", "F0", "F1", "F2"])
    for given in ({"own": [0, 1, 0, -1]}, {"own": {"F3": -1, "F1": 1}}, shuffled, pd.DataFrame({"own": [0, 1, 0, -1]})):
        assert_allclose(ages.contrast(given), expected)


def test_a_contrast_that_the_model_forces_to_0_has_no_test(school):
    table = jg.emmeans(school, "~ Age * Eth").contrast(interaction=["eff", "consec"])
    assert (table[["estimate", "se"]] == 0).all(axis=None) and table.p_value.isna().all()


def test_only_weights_that_sum_to_0_give_ratios():
    means = jg.emmeans(jg.lm("log(Days + 1) ~ Age", load("quine")), "Age", type="response")
    assert "differences" in means.pairs().heading
    means = jg.emmeans(jg.lm("log(mpg) ~ factor(cyl)", load("mtcars")), "cyl", type="response")
    first, second, third = means.table.estimate
    found = means.contrast({"rest": [1, -0.5, -0.5]}).estimate
    assert_allclose(found, first / np.sqrt(second * third))
    assert_allclose(means.contrast({"sum": [1, 1, 0]}).estimate, np.log(first * second))


def test_an_empty_cell_leaves_the_contrasts_that_avoid_it_at_any_size_of_weights():
    means = jg.emmeans(jg.lm("Days ~ Age * Lrn", load("quine")), "Age", by="Lrn")  # no slow learner is in F3
    assert means.contrast("consec").p_value.isna().tolist() == [False] * 5 + [True]
    table = means.contrast({"tiny": [0, 0, 1e-12, -1e-12], "huge": [1e12, -1e12, 0, 0]}).loc["SL"]
    assert table.estimate.isna().tolist() == [True, False]
    assert means.letters().letters.eq("").tolist() == [False] * 7 + [True]


def test_letters_follow_the_adjusted_pairs(ages):
    for adjust, alpha in (("tukey", 0.05), ("none", 0.2)):
        letters, pairs = ages.letters(adjust, alpha).letters, ages.pairs(adjust)
        shared = [bool(set(a) & set(b)) for sex in "FM" for a, b in combinations(letters[sex], 2)]
        assert shared == (pairs.p_value >= alpha).tolist()
    assert ages.letters().letters["M"].tolist() == ["ab", "a", "bc", "c"]


def test_a_mean_without_an_error_leaves_the_others_their_letters():
    data = {"f": list("aaabbbccc"), "y": [1, 2, 3, 1.5, 2.5, 3, 9, 9.5, 11]}
    means = jg.emmeans(jg.lm("y ~ f", data), "f")
    unknown = np.where([[False], [True], [False]], np.nan, means.matrix)
    means = replace(means, means=replace(means.means, gradients=unknown, linear=False))
    assert means.letters().letters.tolist() == ["a", "", "b"]


@pytest.mark.parametrize("density", [0.0, 0.3, 0.7, 1.0])
def test_letters_encode_any_pattern_of_differences(density):
    upper = np.triu(np.random.default_rng(1).random((25, 25)) < density, 1)
    letters = letters_for(upper | upper.T)
    assert all(letters) and len(set(letters[0])) == len(letters[0])
    assert all(bool(set(letters[i]) & set(letters[j])) == upper[i, j] for i, j in combinations(range(25), 2))


def test_a_grid_of_10_000_cells():
    fit = jg.lm("mpg ~ wt * hp", load("mtcars"))
    means = jg.emmeans(fit, ["wt", "hp"], at={"wt": np.linspace(2, 5, 100), "hp": np.linspace(60, 300, 100)})
    centred = means.table.estimate - means.table.estimate.mean()
    assert_allclose(means.contrast("eff").estimate, centred, atol=1e-10)
    steps = means.contrast(interaction="consec")
    assert_allclose(steps.estimate, np.full(99**2, fit.coef["wt:hp"] * 3 * 240 / 99**2))
    with pytest.raises(jg.InputError, match="by="):
        means.pairs()


def test_means_can_be_pickled(ages):
    assert_allclose(pickle.loads(pickle.dumps(ages)).contrast("consec"), ages.contrast("consec"))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda e: e.contrast("dunnett"), "trt.vs.ctrl"),
        (lambda e: e.contrast([1, -1, 0, 0]), "dict such as"),
        (lambda e: e.contrast({"a": [1, -1]}), "each of the 4 means"),
        (lambda e: e.contrast({"a": [1, "x", 0, 0]}), "finite numbers"),
        (lambda e: e.contrast({"a": {"F9": 1}}), "'F9' does not"),
        (lambda e: e.contrast("trt.vs.ctrl", ref=1), "ref must name one of the means"),
        (lambda e: e.contrast("consec", ref="F1"), "no meaning"),
        (lambda e: e.contrast("consec", adjust="tukey"), "mvt"),
        (lambda e: e.contrast("poly", interaction="poly"), "either"),
        (lambda e: e.contrast(interaction=["poly", "poly"]), "each of the compared"),
        (lambda e: e.letters(alpha=5), "alpha"),
        (lambda e: jg.emmeans(e.fit, "pairwise ~ Age | Sex"), r"pass '~ Age \| Sex' and call .contrast\('pairwise'\)"),
        (lambda e: jg.emmeans(e.fit, "~ Age | Sex", by="Eth"), "one of them"),
    ],
)
def test_bad_arguments(ages, call, message):
    with pytest.raises(jg.InputError, match=message):
        call(ages)
