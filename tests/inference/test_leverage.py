import numpy as np
import pandas as pd
import pytest
from datasets import load
from numpy.testing import assert_allclose
from scipy.special import polygamma

import jaxglm as jg


@pytest.mark.parametrize(
    ("fit", "expected", "rtol"),
    [
        # hatvalues, cooks.distance and rstandard of the first two rows
        (
            lambda: jg.lm("mpg ~ poly(hp, 2) + factor(cyl) * wt", load("mtcars"), weights="gear"),
            [[0.47922789, 0.2335935], [0.068090673, 0.00060761324], [-0.76938129, -0.12628676]],
            1e-6,
        ),
        (
            lambda: jg.glm("mpg ~ wt + hp", load("mtcars"), "gamma", weights="gear"),
            [[0.03793394, 0.040625598], [0.0067312131, 0.00040917203], [-0.7328462, -0.1712]],
            1e-6,
        ),
        (
            lambda: jg.lmer("Reaction ~ Days + (Days | Subject)", load("sleepstudy")),
            [[0.22930404, 0.16972999], [0.0049631325, 0.040206202], [-0.18265376, -0.62717956]],
            2e-4,
        ),
    ],
    ids=["weighted lm", "weighted gamma", "lmer"],
)
def test_influence_is_r(fit, expected, rtol):
    assert_allclose(fit().influence()[:2].T, expected, rtol=rtol)


def test_glmer_leverage_is_that_of_the_working_model():
    # lme4's hatvalues exceed 1 on this fit, so the reference is the dense hat matrix.
    data = load("cbpp")
    fit = jg.glmer("cbind(incidence, size - incidence) ~ period + (1 | herd)", data, "binomial")
    weights = (data["size"] * fit.fitted * (1 - fit.fitted)).to_numpy()
    matrix = np.hstack([pd.get_dummies(data.period), pd.get_dummies(data.herd)]) * np.sqrt(weights)[:, None]
    prior = np.diag([0] * 4 + [1 / fit.varcorr["herd"].iloc[0, 0]] * 15)
    assert_allclose(fit.influence().hat, np.diag(matrix @ np.linalg.solve(matrix.T @ matrix + prior, matrix.T)), 1e-6)


def test_dropped_rows_and_full_leverage():
    data = load("mtcars").assign(wt=lambda d: d.wt.mask(d.index == 3))
    table = jg.lm("mpg ~ wt + factor(carb) + I(2 * wt)", data).influence()
    alone = table[data.carb == 8].iloc[0]
    assert table.loc[3].isna().all() and table.hat.sum() == pytest.approx(7)
    assert alone.hat == pytest.approx(1) and alone[1:].isna().all()


def test_leverages_of_another_family_add_up_to_its_rank():
    data = load("wine")
    fit = jg.glm("rating ~ temp + contact", data, "ordinal")
    table = fit.influence()
    assert table.hat.sum() == pytest.approx(2) and table.notna().all(axis=None)


@pytest.mark.parametrize(
    ("formula", "options", "rstudent", "dfbetas", "dfbeta"),
    [
        # rstudent(m)[1:2], dfbetas(m)[1, ] and dfbeta(m)[1, "wt"] of glm(formula, family, mtcars)
        ("mpg ~ wt + hp", {"weights": "gear"}, [-1.130765, -0.6854877], [-0.1665628, 0.05604521, 0.04656548], 0.034512),
        ("carb ~ wt + hp", {"family": "poisson"}, [1.178882, 1.173211], [0.3406356, -0.143694, -0.1378179], -0.011745),
        ("mpg ~ wt + hp", {"family": "gamma"}, [-0.640146, -0.131692], [-0.0527876, 0.0074313, 0.0049933], 1.09246e-5),
    ],
)
def test_deletion_diagnostics_are_r(formula, options, rstudent, dfbetas, dfbeta):
    fit = jg.glm(formula, load("mtcars"), **options)
    assert_allclose(fit.rstudent()[:2], rstudent, rtol=1e-4)
    assert_allclose(fit.dfbetas().iloc[0], dfbetas, rtol=1e-4)
    assert fit.dfbetas(scaled=False).wt.iloc[0] == pytest.approx(dfbeta, rel=1e-4)


def test_a_mixed_models_changes_are_those_of_least_squares_at_its_variances():
    data = load("sleepstudy")
    fit = jg.lmer("Reaction ~ Days + (Days | Subject)", data)
    x, y, subjects = fit.model_matrix().to_numpy(), data.Reaction.to_numpy(), data.Subject.to_numpy()
    v = x @ fit.varcorr["Subject"].to_numpy() @ x.T * (subjects == subjects[:, None]) + fit.sigma**2 * np.eye(len(y))
    weighted = np.linalg.solve(v[1:, 1:], x[1:]).T
    without = np.linalg.solve(weighted @ x[1:], weighted @ y[1:])
    assert_allclose(fit.dfbetas(scaled=False).iloc[0], fit.coef - without, rtol=1e-6)


def test_leverages_with_two_wide_factors_are_the_hat_matrixs():
    random = np.random.default_rng(0)
    data = {"a": random.integers(0, 20, 300), "b": random.integers(0, 18, 300), "y": random.normal(size=300)}
    fit = jg.lm("y ~ x + factor(a) + factor(b)", data | {"x": random.normal(2000, 1, 300)})
    assert_allclose(fit.influence().hat, (np.linalg.qr(fit.model_matrix()).Q ** 2).sum(1), rtol=1e-9)


def hat_values(fit, weights):
    return (np.linalg.qr(fit.model_matrix() * np.sqrt(np.asarray(weights))[:, None]).Q ** 2).sum(1)


def test_a_zero_inflated_leverage_is_that_of_the_expected_information():
    fit = jg.glm("art ~ fem + ment", load("biochemists"), jg.families.zero_inflated("poisson"))
    mu, zi = np.exp(fit.predict(type="link")), fit.family_params["zi"]
    information = (1 - zi) * mu * (1 - mu * zi * np.exp(-mu) / (zi + (1 - zi) * np.exp(-mu)))
    assert_allclose(fit.influence().hat, hat_values(fit, information), rtol=5e-3)


def test_an_outlier_under_heavy_tails_keeps_the_leverage_of_its_design():
    data = load("mtcars").assign(mpg=lambda d: d.mpg + 60 * (d.index == 15))
    fit = jg.glm("mpg ~ wt", data, "student")
    assert_allclose(fit.influence().hat, hat_values(fit, np.ones(32)), rtol=1e-6)


def test_a_beta_leverage_is_that_of_the_expected_information():
    fit = jg.glm("I(mpg / 35) ~ wt", load("mtcars"), "beta")
    mu, phi = fit.fitted, fit.family_params["phi"]
    information = (polygamma(1, mu * phi) + polygamma(1, (1 - mu) * phi)) * (mu * (1 - mu)) ** 2
    assert_allclose(fit.influence().hat, hat_values(fit, information), rtol=1e-3)
