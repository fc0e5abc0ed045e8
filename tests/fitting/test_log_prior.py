"""log_prior=, beyond the reference cases."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from datasets import load
from numpy.testing import assert_allclose
from scipy import stats

import jaxglm as jg
from jaxglm.fitting.log_prior import LogPrior, TracedPrior
from jaxglm.fitting.naming import coefficient_maps, natural_values, parameters_of
from jaxglm.fitting.posterior.priors import prior_of
from jaxglm.fitting.posterior.restated import making_way


def test_a_normal_prior_in_a_linear_model_is_a_ridge():
    cars = load("mtcars")
    fit = jg.lm("mpg ~ wt + hp", cars, log_prior=lambda p: -((p["wt"] + 2) ** 2) / (2 * 0.5**2))
    X, y, ridge = fit.model_matrix().to_numpy(), cars.mpg.to_numpy(), np.diag([0, 1 / 0.5**2, 0])
    squares = np.sum((y - X @ fit.coef) ** 2)
    variance = squares / 32
    assert_allclose(
        fit.coef, np.linalg.solve(X.T @ X / variance + ridge, X.T @ y / variance + ridge @ [0, -2, 0]), 1e-6
    )
    assert_allclose(fit.vcov, np.linalg.inv(X.T @ X / (squares / 29) + ridge), rtol=1e-6)
    assert_allclose(fit.loglik, stats.norm.logpdf(y, X @ fit.coef, variance**0.5).sum(), rtol=1e-7)


def test_a_prior_reaches_coefficients_that_are_integrated_out():
    """A Cauchy prior is not log-concave out where separation takes the coefficient."""
    herds = load("cbpp").assign(incidence=lambda d: d.incidence * (d.period != "4"))
    formula, prior = (
        "cbind(incidence, size - incidence) ~ period + (1 | herd)",
        lambda p: -jnp.log1p(p["period[T.4]"] ** 2),
    )
    fit = jg.glmer(formula, herds, "binomial", reml=True, log_prior=prior)
    assert fit.converged and not fit.separated
    X, Z, beta = fit.model_matrix().to_numpy(), np.eye(15)[herds.herd.cat.codes], fit.coef.iloc[3]
    columns, p, size = np.hstack([X, Z]), fit.fitted.to_numpy(), herds["size"].to_numpy()
    assert_allclose(X.T @ (herds.incidence - size * p), [0, 0, 0, 2 * beta / (1 + beta**2)], atol=1e-4)
    bends = [0, 0, 0, 2 * (1 - beta**2) / (1 + beta**2) ** 2, *[1 / fit.varcorr["herd"].iloc[0, 0]] * 15]
    covariance = np.linalg.inv(columns.T * (size * p * (1 - p)) @ columns + np.diag(bends))
    assert_allclose(fit.vcov, covariance[:4, :4], rtol=1e-3)
    with pytest.raises(jg.InputError, match="a sum of a part for the coefficients"):
        fit.update(log_prior=lambda p: -((p["period[T.4]"] / p["sd(Intercept|herd)"]) ** 2))


def test_a_variable_that_the_prior_reads_may_change_between_fits():
    settings = {"scale": 1.0}

    def prior(p):
        return -((p["x"] / settings["scale"]) ** 2)

    before, again = (TracedPrior(prior, ["Intercept", "x"]) for _ in range(2))
    settings["scale"] = 1 + 1e-12
    assert before == again != TracedPrior(prior, ["Intercept", "x"])
    assert before.reads == ("x",)


@pytest.mark.parametrize(
    ("prior", "words"),
    [
        (2.5, "must be a function"),
        (lambda p: p["Wt"], "no parameter 'Wt'. Did you mean wt"),
        (lambda p: np.log(p["wt"]), "jax.numpy.log"),
        (lambda p: 0.0 if p["wt"] > 0 else -1.0, "in place of an if"),
        (lambda p: jnp.array([p["wt"], p["sigma"]]), "one number"),
    ],
)
def test_a_mistake_is_refused_with_the_way_out(prior, words):
    with pytest.raises(jg.InputError, match=words):
        jg.lm("mpg ~ wt", load("mtcars"), log_prior=prior)


def test_in_a_posterior_it_is_the_density_of_the_parameters_that_it_reads():
    """So what is left of the weak prior, taken as a density of the named parameters, does not vary with them."""
    sleep = load("sleepstudy")
    fit = jg.lmer("Reaction ~ Days + (Days | Subject)", sleep)
    setup = fit.likelihood.setup
    setup = setup.with_penalty(LogPrior.of(lambda p: p["Days"] + p["sd(Days|Subject)"] + p["sigma"], setup))
    (prior, words), places = making_way(*prior_of(fit), setup), np.array([row.position for row in parameters_of(setup)])

    def named(u):
        return natural_values(setup.problem, coefficient_maps(setup), prior(u)[0])[places]

    with jax.enable_x64(True):
        at = jax.jit(jax.vmap(lambda u: (prior(u)[1], named(u), jax.jacfwd(named)(u))))
        log_density, values, jacobians = map(np.asarray, at(np.random.default_rng(0).normal(size=(6, 6))))
    (intercept, slope, sd, *_), y, days = values.T, sleep.Reaction.to_numpy(), sleep.Days.to_numpy()
    sd_scale = 2.5 * y.std() * np.hypot(1, days.mean() / days.std())
    left = stats.norm.logpdf(intercept + slope * days.mean(), y.mean(), 5 * y.std()) + stats.t.logpdf(sd / sd_scale, 3)
    assert np.ptp(log_density - np.linalg.slogdet(jacobians)[1] - left) < 1e-8
    assert list(words[words == "log_prior"].index) == ["Days", "sd(Days|Subject)", "sigma"]
