import numpy as np
import pandas as pd
import pytest
from datasets import load
from numpy.testing import assert_allclose

import jaxglm as jg


@pytest.fixture(scope="module")
def fit():
    return jg.lm("mpg ~ I(wt - 3) + factor(cyl) + hp", load("mtcars"))


@pytest.mark.parametrize(
    "constraints",
    [
        "factor(cyl)[T.6] = factor(cyl)[T.8] = 0",
        "factor(cyl)6, factor(cyl)8",
        ["factor(cyl)6 == 0", "2 * (factor(cyl)8 - factor(cyl)6) / 3 + 1 = 1", "factor(cyl)8"],
        np.eye(5)[2:4],
    ],
    ids=["chain", "R's names", "redundant", "matrix"],
)
def test_every_spelling_gives_the_terms_f_test(fit, constraints):
    test, row = jg.hypothesis(fit, constraints), jg.drop1(fit).loc["factor(cyl)"]
    assert_allclose([test.df, test.statistic, test.den_df, test.p_value], row[["df", "statistic", "den_df", "p_value"]])


def test_one_constraint_is_a_squared_t_test(fit):
    row = fit.coef_table(cov="HC3").loc["I(wt - 3)"]
    test = jg.hypothesis(fit, "-I(wt - 3) = 2e0", cov="HC3")
    assert test.statistic == pytest.approx(((row.estimate + 2) / row.se) ** 2)
    assert test.table.p_value.iloc[0] == pytest.approx(test.p_value)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("hpp = 0", "not a coefficient"),
        ("hp * hp = 1", "not linear"),
        ("hp = 1, hp = 2", "contradict"),
        ("hp = hp", "says nothing"),
        ("hp / 0", "not finite"),
        ("2 hp", "operator"),
        ("", "Expected a coefficient"),
        ("(" * 5000, "Expected"),
        (None, "matrix with 5 columns"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_hypothesis_names_its_fault(fit, text, cause):
    with pytest.raises(jg.InputError, match=cause):
        jg.hypothesis(fit, text)


def test_p_adjust_keeps_labels_and_skips_missing_values():
    # p.adjust(c(.01, .04, .03, NA, .2), "hochberg"), and "BY"
    p = pd.Series([0.01, 0.04, 0.03, np.nan, 0.2], list("abcde"))
    assert_allclose(jg.p_adjust(p, "hochberg")[list("abcde")], [0.04, 0.08, 0.08, np.nan, 0.2])
    assert_allclose(jg.p_adjust(p, "BY"), [1 / 12, 1 / 9, 1 / 9, np.nan, 5 / 12])
    assert p["a"] == 0.01
    with pytest.raises(jg.InputError, match=r"1\.5"):
        jg.p_adjust([1.5], "holm")


def test_infinite_coefficients_that_cancel_have_a_test():
    data = load("warpbreaks")
    data = data.assign(breaks=data.breaks * (data.tension != "L"), tension=pd.Categorical(data.tension, list("LMH")))
    with pytest.warns(jg.SeparationWarning):
        separated = jg.glm("breaks ~ wool + tension", data, "poisson")
    rest = jg.glm("breaks ~ wool + tension", data[data.tension != "L"], "poisson")
    found = jg.hypothesis(separated, "tension[T.M] = tension[T.H]").statistic
    assert found == pytest.approx(jg.hypothesis(rest, "tension[T.H]").statistic, rel=1e-5)
    assert np.isnan(jg.hypothesis(separated, "tension[T.M] = 2 * tension[T.H]").statistic)


def test_hommels_adjustment():
    # p.adjust(c(0.01, 0.02, 0.022, 0.04, 0.3), "hommel")
    assert_allclose(jg.p_adjust([0.01, 0.02, 0.022, 0.04, 0.3], "hommel"), [0.04, 0.06, 0.06, 0.08, 0.3])


def test_a_submodels_coefficients_are_reached_by_name_matrix_or_label():
    # car::linearHypothesis on glmmTMB(art ~ fem + mar + ment, zi = ~ fem + mar + ment, family = poisson)
    family, submodels = jg.families.zero_inflated("poisson"), {"zi": "~ fem + mar + ment"}
    fit = jg.glm("art ~ fem + mar + ment", load("biochemists"), family, submodels=submodels)
    assert_allclose(jg.hypothesis(fit, "zi:femWomen, zi:mar[T.Married]").statistic, 0.522919, rtol=1e-3)
    for constraint in ("ment = zi:ment", [0, 0, 0, 1, 0, 0, 0, -1], pd.DataFrame({"zi:ment": [-1], "ment": [1]})):
        assert_allclose(jg.hypothesis(fit, constraint).statistic, 13.96244, rtol=1e-3)
    assert_allclose(jg.hypothesis(fit, "zi:(Intercept)").table.se, fit.submodel_se["zi"]["Intercept"])
    assert_allclose(jg.hypothesis(fit, [0, 0, 0, 1]).table.se, fit.se["ment"])


@pytest.mark.filterwarnings("ignore::jaxglm.SingularFitWarning")
def test_kenward_and_rogers_joint_test_says_when_it_breaks_down():
    """Five studies leave about 2 degrees of freedom for a moderator, where F has no mean to match."""
    data = {
        "study": np.arange(15) // 3,
        "effect": np.arange(15),
        "x": [1.5, 2.3, 0.8, 0.8, -0.5, 0.2, -0.7, -0.9, 1.9, 0.8, -0.1, -0.2, 0.3, 0.9, -2.3],
        "z": np.repeat([0.8, -0.3, 0.2, 0.0, 0.9], 3),
        "y": [-0.09, 0.04, 0.11, -0.41, 0.55, 0.13, 0.14, 0.11, 0.07, 0.32, -0.56, 0.35, 0.74, 0.69, 0.31],
        "w": 100 / np.array([21, 15, 16, 10, 23, 11, 13, 29, 5, 29, 18, 13, 18, 3, 4]),
    }
    fit = jg.lmer("y ~ x + z + (1 | study) + (1 | effect)", data, weights="w", fixed={"sigma": 1})
    with pytest.warns(UserWarning, match="breaks down, and gives no p-value"):
        test = jg.hypothesis(fit, "x, z", ddf="kenward-roger")
    assert np.isnan(test.p_value) and test.table.p_value.notna().all()
