import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

from jaxglm.inference.multivariate_t import multivariate_t
from jaxglm.inference.studentized_range import studentized_range

T = np.array([0.5, 1.5, 2.5, 4.0, 9.0])


def test_studentized_range_is_r():
    # ptukey(t * sqrt(2), n, df, lower.tail = FALSE); qtukey(0.95, 10, 7) / sqrt(2)
    found = studentized_range(3).p_value(np.array([1, 3, 6]), 4.0)
    assert_allclose(found, [0.61515545, 0.083443056, 0.0085295709], rtol=1e-5)
    assert_allclose(studentized_range(30).p_value(np.array([3, 5]), np.inf), [0.38426994, 0.00023335152], rtol=1e-5)
    assert_allclose(studentized_range(10).critical(0.95, np.array([7.0])), 4.3543238, rtol=1e-5)


@pytest.mark.parametrize(("n_tests", "rtol"), [(2, 1e-5), (3, 2e-5), (5, 3e-4), (20, 2e-3)])
def test_dunnett_correlations_agree_with_his_one_dimensional_integral(n_tests, rtol):
    shared = np.linspace(0.4, 0.9, n_tests)
    own, z = np.sqrt(1 - shared**2), np.linspace(-15, 15, 601)[:, None]

    def tail(t):
        outside = special.ndtr((-t - shared * z) / own) + special.ndtr((shared * z - t) / own)
        some = -np.expm1(np.log1p(-outside.clip(max=1 - 1e-16)).sum(1))
        return integrate.trapezoid(some * stats.norm.pdf(z[:, 0]), z[:, 0])

    largest = multivariate_t(np.outer(shared, shared) + np.diag(own**2))
    assert_allclose(largest.p_value(T, np.inf), [tail(t) for t in T], rtol)
    with_sd = integrate.quad(lambda s: tail(2.5 * s) * stats.chi.pdf(s, 4.5, scale=4.5**-0.5), 0, 6)[0]
    assert_allclose(largest.p_value(np.array([2.5]), 4.5), with_sd, rtol)


@pytest.mark.parametrize("n_means", [3, 4, 6])
def test_all_pairs_of_equal_means_give_the_studentized_range(n_means):
    first, second = np.triu_indices(n_means, 1)
    pairs, df = np.eye(n_means)[first] - np.eye(n_means)[second], np.array([1, 3.5, 12, 500, np.inf])
    found, expected = multivariate_t(pairs @ pairs.T / 2), studentized_range(n_means)
    assert_allclose(found.p_value(T, df), expected.p_value(T, df), rtol=3e-4)
    assert_allclose(found.critical(0.95, df), expected.critical(0.95, df), rtol=3e-4)


def test_a_repeated_statistic_counts_once():
    twice = multivariate_t(np.array([[1.0, -1, 0], [-1, 1, 0], [0, 0, 1]]))
    single = 2 * special.ndtr(-T)
    assert_allclose(twice.p_value(T, np.inf), single * (2 - single), rtol=1e-5)
    same = multivariate_t(np.ones((2, 2)))
    assert_allclose(same.critical(0.9, np.array([8.0])), stats.t.ppf(0.95, 8))


def test_extreme_statistics():
    found = multivariate_t(np.eye(3)).p_value(np.array([0, 30, 1e200, np.inf, np.nan]), np.inf)
    assert_allclose(found, [1, 6 * special.ndtr(-30), 0, 0, np.nan], rtol=1e-4)
