import numpy as np
import pandas as pd
import pytest
from datasets import load
from numpy.testing import assert_allclose
from scipy.stats import chi2_contingency

import jaxglm as jg


def test_vif_is_cars():
    # car::vif(lm(mpg ~ poly(hp, 2) + factor(cyl) * wt, weights = gear))
    fit = jg.lm("mpg ~ poly(hp, 2) + factor(cyl) * wt", load("mtcars"), weights="gear")
    assert list(fit.vif().index) == ["poly(hp, 2)", "factor(cyl)", "wt", "factor(cyl):wt"]
    assert_allclose(fit.vif(), [6.3779896, 2153.1314, 7.8394937, 3296.0619], rtol=1e-7)
    assert_allclose(fit.vif(adjusted=True), [1.5891722, 6.8118901, 2.7999096, 7.5770271], rtol=1e-7)


def test_vif_of_aliased_terms_is_infinite():
    data = load("mtcars")
    plain = 1 / (1 - data.wt.corr(data.hp) ** 2)
    assert_allclose(jg.lm("mpg ~ wt + hp + I(2 * hp + 1)", data).vif(), [plain, np.inf, np.inf])
    assert_allclose(jg.lm("mpg ~ wt", data).vif(), 1)
    with pytest.raises(jg.InputError, match="no fixed terms"):
        jg.lm("mpg ~ 1", data).vif()


def test_overdispersion_of_a_mixed_model():
    # sum(residuals(m, "pearson")^2); df.residual(m)
    fit = jg.glmer("cbind(incidence, size - incidence) ~ period + (1 | herd)", load("cbpp"), "binomial")
    result = fit.check_overdispersion()
    assert (result.statistic, result.df) == (pytest.approx(63.077992, rel=1e-4), 51)
    assert "No evidence" in repr(result)


def test_overdispersion_of_multinomial_counts():
    """Without terms it is Pearson's test that the rows of the table are alike."""
    counts = pd.DataFrame({"a": [9, 2, 4, 7, 3], "b": [3, 8, 5, 1, 6], "c": [2, 6, 9, 4, 3]})
    result, wanted = (
        jg.glm("cbind(a, b, c) ~ 1", counts, "multinomial").check_overdispersion(),
        chi2_contingency(counts),
    )
    assert_allclose([result.statistic, result.df, result.p_value], [wanted.statistic, 8, wanted.pvalue], rtol=1e-6)


def test_quantile_residuals_refuse_a_bad_seed():
    with pytest.raises(jg.InputError, match="seed"):
        jg.glm("am ~ wt", load("mtcars"), "binomial").residuals("quantile", seed=-1)


@pytest.mark.parametrize(("family", "message"), [("binomial", "0s and 1s"), ("gaussian", "its own dispersion")])
def test_overdispersion_is_refused_where_it_has_no_meaning(family, message):
    with pytest.raises(jg.InputError, match=message):
        jg.glm("am ~ wt", load("mtcars"), family).check_overdispersion()
