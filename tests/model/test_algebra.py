"""Block elimination and the likelihoods built on it, against dense matrices and finite differences."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy.linalg import block_diag

from jaxglm.fitting.maximise import evaluate
from jaxglm.fitting.setup import Setup, Specification
from jaxglm.model import layout
from jaxglm.model.inverses import invert, invert_positive

N = 420


def table():
    rng = np.random.default_rng(1)
    inner = rng.integers(72, size=N)
    columns = {"inner": inner, "outer": inner // 6, "h": rng.integers(7, size=N), "wide": rng.integers(52, size=N)}
    x, z = rng.normal(size=(2, N))
    return pd.DataFrame({"y": rng.poisson(np.exp(0.5 + 0.3 * x + 0.5 * np.sin(inner))), "x": x, "z": z, **columns})


def dense_loglik(setup, x):
    """Laplace's approximation with every matrix written out. It is exact for the Gaussian family."""
    problem, y = setup.problem, setup.observed.y
    _, shared, theta = problem.split(x)
    sigma = np.exp(shared[0]) if problem.is_linear else 1.0
    factors = setup.random.factors
    z = np.hstack([(np.eye(f.n_groups)[f.codes][:, :, None] * f.z.T[:, None]).reshape(N, -1) for f in factors])
    roots = [np.asarray(root) for root in setup.random.roots(jnp.asarray(theta))]
    loaded = sigma * z @ block_diag(*[np.kron(np.eye(f.n_groups), root) for f, root in zip(factors, roots)])
    fixed, u = setup.predictors_at(x)[0], np.zeros(loaded.shape[1])
    for _ in range(2 if problem.is_linear else 25):
        mean = fixed + loaded @ u if problem.is_linear else np.exp(fixed + loaded @ u)
        weights = np.full(N, sigma**-2) if problem.is_linear else mean
        information = np.eye(len(u)) + loaded.T * weights @ loaded
        u += np.linalg.solve(information, loaded.T @ (y - mean) / sigma**2 - u)
    stats = jax.scipy.stats
    rows = stats.norm.logpdf(y, mean, sigma) if problem.is_linear else stats.poisson.logpmf(y, mean)
    return float(rows.sum()) - u @ u / 2 - np.linalg.slogdet(information)[1] / 2


@pytest.mark.parametrize(
    ("family", "terms", "by_pairs"),
    [
        ("gaussian", "(x | inner) + (1 | outer) + (z | h)", False),
        ("gaussian", "(x | inner) + (1 | outer) + (z | wide) + (1 | h)", True),
        ("poisson", "(1 | inner) + (x | outer)", False),
        ("poisson", "(x | inner) + (z | wide)", True),
        ("poisson", "(x | inner) + (1 | outer) + (z | wide)", False),
    ],
)
def test_value_gradient_and_hessian(family, terms, by_pairs, monkeypatch):
    monkeypatch.setattr(layout, "_FLOPS_PER_PAIR", 0 if by_pairs else 10**9)
    monkeypatch.setattr(layout, "_SMALL_COUPLING", 0)
    setup = Setup.build(Specification.of("model", f"y ~ x + {terms}", family), table())
    assert (setup.random.layout.chain[0].pairs is not None) == by_pairs
    problem, rng = setup.problem, np.random.default_rng(2)
    x, direction = rng.uniform(0.1, 0.4, (2, len(problem.free))) * problem.free
    for point in (x, np.append(x[:-1], 0.0)):  # the second has a singular covariance
        here, above, below = (evaluate(problem, point + h * direction) for h in (0, 1e-5, -1e-5))
        assert -here.value == pytest.approx(dense_loglik(setup, point), abs=1e-7)
        slope = (dense_loglik(setup, point - 1e-5 * direction) - dense_loglik(setup, point + 1e-5 * direction)) / 2e-5
        assert here.gradient @ direction == pytest.approx(slope, rel=1e-6)
        np.testing.assert_allclose(here.curvature @ direction, (above.gradient - below.gradient) / 2e-5, 1e-4, 1e-3)


@pytest.mark.quick
@pytest.mark.parametrize("size", [5, 77])
def test_positive_inverse(size):
    half = np.random.default_rng(size).normal(size=(size, size))
    matrix = half @ half.T + np.eye(size)
    inverse, logdet = jax.jit(invert_positive)(matrix)
    np.testing.assert_allclose(inverse, np.linalg.inv(matrix), atol=1e-11)
    assert logdet == pytest.approx(np.linalg.slogdet(matrix)[1])
    assert np.isnan(jax.jit(invert_positive)(matrix - 3 * np.eye(size))[1])


@pytest.mark.parametrize("size", [2, 3, 7, 15])
def test_general_inverse(size):
    blocks = np.random.default_rng(size).normal(size=(40, size, size))
    blocks[:, 0, 0] = 0
    inverse, logdet = jax.jit(invert)(blocks)
    signs, expected = np.linalg.slogdet(blocks)
    np.testing.assert_allclose(inverse, np.linalg.inv(blocks), rtol=1e-8, atol=1e-10)
    np.testing.assert_allclose(logdet, np.where(signs > 0, expected, np.nan))
