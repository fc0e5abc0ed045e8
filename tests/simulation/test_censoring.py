"""Censored fits: their residuals, and the censoring of their draws."""

import jax
import numpy as np
import pandas as pd
import pytest
from datasets import load
from scipy import special, stats

import jaxglm as jg
from jaxglm.fitting.batch.censoring import Limits

LUNG = load("lung").dropna()


@pytest.fixture(scope="module")
def fit():
    return jg.glm("Surv(time, status) ~ age + sex + ph.ecog", LUNG, "weibull")


def test_residuals_allow_for_censoring(fit):
    # residuals(survreg(Surv(time, status) ~ age + sex + ph.ecog, lung), type)[1:4]. Row 3 is censored.
    np.testing.assert_allclose(fit.residuals()[:4], [-0.0784563213, -0.0621292206, 2.2237094202, -0.6812902214], 1e-6)
    np.testing.assert_allclose(fit.residuals("working")[:4], [-0.06049268, -0.04736986, 0.73110899, -0.84516681], 1e-6)
    sigma, scale, died = fit.family_params["sigma"], np.exp(fit.predict(type="link")), LUNG.status == 2
    hazard = (LUNG.time / scale) ** (1 / sigma)
    np.testing.assert_allclose(fit.residuals("martingale"), died - hazard, atol=1e-9)
    mean = scale * special.gamma(1 + sigma)
    beyond = mean * special.gammaincc(1 + sigma, hazard) * np.exp(hazard)
    np.testing.assert_allclose(fit.residuals("response"), LUNG.time.where(died, beyond) - mean, 1e-6)
    excess = fit.residuals("quantile") - stats.norm.isf(np.exp(-hazard))
    assert np.abs(excess[died]).max() < 1e-9 < excess[~died].min()


def test_the_limits_follow_kaplan_and_meier():
    # survfit(Surv(1:7, c(0, 1, 0, 1, 1, 0, 0)) ~ 1)$surv, at the times 2, 4 and 5
    seen = np.array([0, 1, 0, 1, 1, 0, 0], bool)
    limits = Limits.estimated(np.arange(1.0, 8), seen, np.full(7, -np.inf))
    np.testing.assert_allclose(np.exp(-limits.hazards[:3]), [5 / 6, 0.625, 5 / 12])
    with jax.enable_x64(True):
        draws = np.asarray(
            jax.jit(jax.vmap(Limits.draw, (None, 0)))(limits, jax.random.split(jax.random.key(0), 20_000))
        )
    assert (draws[:, seen] == [2, 4, 5]).all()
    shares = [(draws[:, 2] == value).mean() for value in (4, 5, np.inf)]
    np.testing.assert_allclose(shares, [0.25, 0.25, 0.5], atol=0.015)


def test_a_row_that_entered_late_was_not_at_risk_of_an_earlier_limit():
    limits = Limits.estimated(np.array([2.0, 5, 6, 7]), np.array([1, 0, 1, 0], bool), np.array([0.0, 0, 3, 3]))
    np.testing.assert_allclose(np.exp(-limits.hazards[:2]), [1 / 2, 1 / 4])


def test_draws_are_censored_like_the_data_and_refit_like_single_fits(fit):
    draws, censored = fit.simulate(200, seed=1), LUNG.status == 1
    low, high = (draws.xs(end, axis=1, level=1) for end in ("low", "high"))
    assert ((low == high) | np.isinf(high)).all(axis=None)
    assert low[censored].le(LUNG.time[censored], axis=0).all(axis=None)
    assert np.isinf(high).mean(axis=None) == pytest.approx(censored.mean(), abs=0.03)

    table = LUNG.assign(time=low[7], status=low[7] == high[7])
    single, many = fit.update(data=table), fit.refit_many(draws)
    np.testing.assert_allclose(many.params.loc[7], [*single.coef, single.family_params["sigma"]], 1e-6)
    np.testing.assert_allclose(many.se.loc[7], single.se, 1e-5)
    by_status = fit.refit_many(pd.concat({"only": table[["status", "time"]]}, axis=1))
    assert by_status.loglik["only"] == pytest.approx(single.loglik)
    with pytest.raises(jg.InputError, match="needs the columns low, high"):
        fit.refit_many(low)


def test_residual_checks_pass_the_true_model_and_fail_another(fit):
    random = np.random.default_rng(0)

    def uniformity(times):
        table = LUNG.assign(time=np.minimum(times, 1.3), status=times <= 1.3)
        return fit.update(data=table).check_residuals(200).table.p_value["uniformity"]

    assert uniformity(random.weibull(2, len(LUNG))) > 0.1
    assert uniformity(random.choice([0.1, 1.0], len(LUNG)) * random.weibull(8, len(LUNG))) < 0.01


def test_intervals_cannot_be_redrawn():
    fit = jg.glm("Surv(low, high, type='interval2') ~ dose + arm", load("pr_checkups"), "lognormal")
    for call in (fit.simulate, fit.bootstrap, lambda: jg.power(fit, "dose")):
        with pytest.raises(jg.InputError, match="cannot be redrawn.*kind='case'"):
            call()
    # residuals(survreg(Surv(low, high, type = "interval2") ~ dose + arm, dist = "lognormal"), "deviance")[2:5]
    np.testing.assert_allclose(fit.residuals()[1:5], [1.659230645, 1.046343039, -0.457425544, 1.511335252], 1e-6)
