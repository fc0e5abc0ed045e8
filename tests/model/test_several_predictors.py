"""Effects in two and three predictors, and a border, against Laplace's approximation written out densely."""

from itertools import product

import numpy as np
import oracle
import pandas as pd
import pytest
from scipy import linalg, special, stats

import jaxglm as jg
from jaxglm.model import modes
from jaxglm.runtime import programs
from jaxglm.solve import stages, working

STENCIL = np.array([1, -8, 0, 8, -1]) / 12


def laplace(rows, fixed, loadings, n_flat=0, step=1e-2):
    """For predictors `fixed + loadings @ u`, with u standard normal but for its last `n_flat` entries, which are flat.

    `rows` gives each row's log-density from the predictors, shaped (m, rows), and is differenced at five points.
    """
    prior, u = 1.0 * (np.arange(loadings.shape[2]) < loadings.shape[2] - n_flat), np.zeros(loadings.shape[2])
    units = np.eye(len(fixed))[:, :, None] * step

    def slopes(function, etas):
        return np.array([sum(w * function(etas + (j - 2) * e) for j, w in enumerate(STENCIL)) for e in units]) / step

    for _ in range(100):
        etas = fixed + loadings @ u
        scores, weights = slopes(rows, etas), -slopes(lambda at: slopes(rows, at), etas)
        pairs = product(range(len(fixed)), repeat=2)
        information = np.diag(prior) + sum(loadings[i].T * weights[i, j] @ loadings[j] for i, j in pairs)
        sizes, axes = np.linalg.eigh(information)
        move = axes / np.abs(sizes) @ axes.T @ (np.einsum("ir,iru->u", scores, loadings) - prior * u)
        if np.abs(move).max() < 1e-9:
            return rows(etas).sum() - prior @ u**2 / 2 - (np.log(sizes).sum() - n_flat * np.log(2 * np.pi)) / 2
        u += move / max(1, np.abs(move).max())
    raise AssertionError("The oracle found no mode.")


def loadings_of(m, codes, targets, columns, covariance):
    """One term's, shaped (m, rows, effects)."""
    by_row = np.einsum("km,kr,kj->mrj", np.eye(m)[list(targets)], columns, linalg.sqrtm(covariance).real)
    return (np.eye(codes.max() + 1)[codes][None, :, :, None] * by_row[:, :, None]).reshape(m, len(codes), -1)


@pytest.fixture
def table():
    rng = np.random.default_rng(3)
    g, h = rng.permutation(480) % 16, rng.integers(8, size=480)
    data = pd.DataFrame({"g": g, "h": h, "x": rng.normal(size=480), "one": 1.0})
    return (
        data,
        rng,
        rng.multivariate_normal(np.zeros(3), 0.3 * np.eye(3) + 0.15, 16)[g].T,
        rng.normal(size=(2, 8))[:, h],
    )


def as_large(monkeypatch):
    monkeypatch.setattr(programs, "_programs", type(programs._programs)())
    monkeypatch.setattr(stages, "_CHEAP_HESSIAN", 0)
    monkeypatch.setattr(modes, "_COSTLY_BLOCK", 1)


def assert_is_the_maximum(fit, loglik, at, errors):
    assert fit.converged and fit.loglik == pytest.approx(loglik(at), abs=5e-6)
    np.testing.assert_allclose(oracle.gradient(loglik, at, errors / 50) * errors, 0, atol=3e-3)


def test_a_mean_and_a_spread_correlated_in_one_factor_and_crossed_with_another(table, monkeypatch):
    as_large(monkeypatch)
    data, rng, own, across = table
    data["y"] = rng.normal(1 + data.x + own[0] + 0.5 * across[0], np.exp(0.6 * own[1] + 0.3 * across[1]))
    submodels = {"sigma": "~ (1 | p | g) + (1 | h)"}
    fit = jg.glmer("y ~ x + (1 | p | g) + (1 | h)", data, "gaussian", submodels=submodels, nagq=1)
    named, ones = fit.delta(lambda p: dict(p)), np.ones((2, len(data)))

    def loglik(values):
        fixed = np.array([values[0] + values[1] * data.x, values[2] * data.one])
        terms = (data.g, oracle.covariance("us", values[3:6], 2)), (data.h, np.diag(values[6:] ** 2))
        loadings = np.concatenate([loadings_of(2, codes.to_numpy(), (0, 1), ones, s) for codes, s in terms], axis=2)
        return laplace(lambda etas: stats.norm.logpdf(data.y, etas[0], np.exp(etas[1])), fixed, loadings)

    assert_is_the_maximum(fit, loglik, named.estimate.to_numpy(), named.se.to_numpy())


def test_three_correlated_log_odds(table):
    data, rng, own, _ = table
    y = (
        np.vstack([0 * data.x, 1.3 * own + np.outer([0.5, -0.5, 0], data.x)]) + rng.gumbel(size=(4, len(data)))
    ).argmax(0)
    fit = jg.glmer("y ~ x + (1 | g)", data.assign(y=pd.Categorical(y)), "multinomial", nagq=1)
    named, X = fit.delta(lambda p: dict(p)), data[["one", "x"]].to_numpy()

    def rows(etas):
        return special.log_softmax(np.vstack([0 * etas[0], etas]), axis=0)[y, np.arange(len(y))]

    def loglik(values):
        covariance = oracle.covariance("us", values[6:], 3)
        loadings = loadings_of(3, data.g.to_numpy(), (0, 1, 2), np.ones((3, len(y))), covariance)
        return laplace(rows, values[:6].reshape(3, 2) @ X.T, loadings)

    assert_is_the_maximum(fit, loglik, named.estimate.to_numpy(), named.se.to_numpy())


def test_reml_integrates_the_coefficients_out_beside_crossed_effects(table):
    data, rng, own, across = table
    data["y"] = rng.poisson(np.exp(0.5 + 0.3 * data.x + own[0] + 0.4 * across[0]))
    fit = jg.glmer("y ~ x + (1 | g) + (1 | h)", data, "poisson", reml=True)
    X, ones = data[["one", "x"]].to_numpy(), np.ones((1, len(data)))

    def loglik(sds):
        terms = [loadings_of(1, codes.to_numpy(), (0,), ones, [[sd**2]]) for codes, sd in zip((data.g, data.h), sds)]
        loadings = np.concatenate([*terms, X[None]], axis=2)
        return laplace(lambda etas: stats.poisson.logpmf(data.y, np.exp(etas[0])), 0 * ones, loadings, n_flat=2)

    sds = np.sqrt([fit.varcorr[name].iloc[0, 0] for name in "gh"])
    assert_is_the_maximum(fit, loglik, sds, sds / 4)


def test_a_gam_ends_at_the_same_smooth_on_the_path_of_a_large_one(table, monkeypatch):
    data, rng, *_ = table
    data["y"] = rng.poisson(np.exp(1 + np.sin(2 * data.x)))
    small = jg.gam("y ~ s(x)", data, "poisson")
    as_large(monkeypatch)
    monkeypatch.setattr(stages, "_ROWS_A_COLUMN", 1)
    monkeypatch.setattr(working, "_LEAST_WORK", 0)
    large = jg.gam("y ~ s(x)", data, "poisson")
    assert large.converged and large.diagnostics.iterations < small.diagnostics.iterations
    np.testing.assert_allclose(large.fitted, small.fitted, rtol=1e-4)
    assert (large.edf, large.aic) == pytest.approx((small.edf, small.aic), abs=1e-2)
