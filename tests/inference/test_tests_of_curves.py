"""Tests, leverages and robust errors of a curve."""

import numpy as np
import pytest
from datasets import load
from numpy.testing import assert_allclose

import jaxglm as jg

ENZYME, CURVE = load("puromycin"), "rate ~ SSmicmen(conc, Vm, K)"


@pytest.fixture(scope="module")
def pooled():
    return jg.nls(CURVE, ENZYME)


def test_leverages_and_the_sandwich_are_those_of_the_tangent_plane(pooled):
    top, half = pooled.coef
    share = (ENZYME.conc / (half + ENZYME.conc)).to_numpy()
    slopes = np.column_stack([share, -top * share / (half + ENZYME.conc)])
    hat = np.diagonal(slopes @ np.linalg.pinv(slopes))
    moves = np.linalg.pinv(slopes) * (ENZYME.rate - top * share).to_numpy() / (1 - hat)
    np.testing.assert_allclose(pooled.influence()["hat"], hat, 1e-8)
    np.testing.assert_allclose(pooled.dfbetas(scaled=False), moves.T, 1e-7)
    np.testing.assert_allclose(pooled.robust("HC3").vcov, moves @ moves.T, 1e-7)


def test_drop1_tests_the_terms_of_every_parameter(pooled):
    both = pooled.update(submodels={"Vm": "~ state", "K": "~ state"})
    table = jg.drop1(both)
    assert list(table.index) == ["<none>", "Vm:state", "K:state"]
    for name, other in (("Vm", "K"), ("K", "Vm")):
        pair = jg.anova(pooled.update(submodels={other: "~ state"}), both)
        assert table.statistic[f"{name}:state"] == pytest.approx(pair.statistic.iloc[1], rel=1e-6)
    assert list(jg.step(both, component="K", criterion="bic").coef.index) == [
        "Vm:Intercept",
        "Vm:state[T.untreated]",
        "K",
    ]
    with pytest.raises(jg.InputError, match="component="):
        jg.add1(pooled, "~ state")
    with pytest.raises(jg.InputError, match="No parameter of this curve has terms"):
        jg.anova(pooled)


def test_a_curve_is_tested_for_lack_of_fit_but_not_against_a_line(pooled):
    within = ((ENZYME.rate - ENZYME.groupby("conc").rate.transform("mean")) ** 2).sum()
    table = jg.anova(pooled, jg.lm("rate ~ factor(conc)", ENZYME))
    assert table.statistic.iloc[1] == pytest.approx((pooled.deviance - within) / 4 / (within / 17))
    assert jg.anova(jg.lm("rate ~ 0 + log(conc)", ENZYME), pooled).p_value.isna().all()


def test_the_summary_reads_as_that_of_nls(pooled):
    text = str(pooled.summary())
    assert "Formula: rate ~ SSmicmen(conc, Vm, K)" in text and "R-squared" not in text
    assert f"Residual standard error: {pooled.sigma:.2f} on 21 degrees of freedom" in text


def test_a_parameter_is_predicted_without_the_columns_that_only_the_curve_reads():
    fit = jg.nls(CURVE, ENZYME, submodels={"Vm": "~ state", "K": "~ state"})
    found = fit.predict({"state": ["treated", "untreated"]}, type="K", interval="confidence")
    assert_allclose(found.estimate, fit.coef.filter(like="K:").cumsum())
    assert_allclose(found.se.iloc[0], fit.se["K:Intercept"])
