import numpy as np
import pytest
from datasets import load
from numpy.testing import assert_allclose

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


@pytest.mark.parametrize(("family", "message"), [("binomial", "0s and 1s"), ("gaussian", "its own dispersion")])
def test_overdispersion_is_refused_where_it_has_no_meaning(family, message):
    with pytest.raises(jg.InputError, match=message):
        jg.glm("am ~ wt", load("mtcars"), family).check_overdispersion()
