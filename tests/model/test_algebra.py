"""The inverses that the elimination is built on."""

import jax
import numpy as np
import pytest

from jaxglm.model.inverses import invert, invert_positive, principal_axes
from jaxglm.runtime.programs import program


@pytest.mark.quick
@pytest.mark.parametrize("size", [5, 77, 301])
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


@pytest.mark.parametrize("size", [2, 8])
def test_principal_axes(size):
    axes, random = program(principal_axes), np.random.default_rng(size)
    roots = [random.normal(size=(size, rank)) * 10.0 ** random.integers(-4, 2, (size, 1)) for rank in (0, 1, size)]
    for matrix in (np.eye(size), np.ones((size, size)), *(root @ root.T for root in roots)):
        values, vectors = axes(matrix)
        np.testing.assert_allclose(vectors.T @ vectors, np.eye(size), atol=1e-13)
        np.testing.assert_allclose(vectors * values @ vectors.T, matrix, atol=1e-13 * matrix.max())
