import numpy as np
import pytest
from datasets import load
from numpy.testing import assert_allclose
from scipy import special

import jaxglm as jg


def test_icc_by_group():
    fit = jg.lmer("strength ~ (1 | batch) + (1 | sample)", load("pastes"))
    # lmer's variances are 1.657308 (batch), 8.433668 (sample) and 0.678 (residual).
    assert_allclose(fit.icc(by_group=True)[["batch", "sample"]], np.array([1.657308, 8.433668]) / 10.768976, rtol=1e-4)
    assert fit.r2_nakagawa().marginal == pytest.approx(0, abs=1e-12)


def test_counts_use_the_variance_at_the_mean_response():
    # Nakagawa, Johnson and Schielzeth's formulas for the negative binomial
    data = load("salamander_counts")
    fit = jg.glmer("count ~ mined + (1 | site)", data, "nbinom2")
    delta, site = 1 / data["count"].mean() + 1 / fit.family_params["theta"], fit.varcorr["site"].iloc[0, 0]
    expected = {None: np.log1p(delta), "delta": delta, "trigamma": special.polygamma(1, 1 / delta)}
    for method, variance in expected.items():
        assert fit.icc(method) == pytest.approx(site / (site + variance))
    result, fixed = fit.r2_nakagawa(), fit.predict(type="link", random=False).var()
    assert_allclose([result.marginal, result.conditional], np.cumsum([fixed, site]) / (fixed + site + expected[None]))
    assert "lognormal" in repr(result)
    with pytest.raises(jg.InputError, match="method must be"):
        fit.icc("latent")


def test_an_observation_level_effect_is_residual_variance():
    data = load("cbpp").assign(row=range(56))
    fit = jg.glmer("cbind(incidence, size - incidence) ~ period + (1 | herd) + (1 | row)", data, "binomial")
    herd, row = (fit.varcorr[name].iloc[0, 0] for name in ("herd", "row"))
    assert fit.icc() == pytest.approx(herd / (herd + row + np.pi**2 / 3))


def test_a_model_without_random_effects_is_refused():
    with pytest.raises(jg.InputError, match="random effects"):
        jg.lm("mpg ~ wt", load("mtcars")).icc()
