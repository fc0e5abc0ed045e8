"""Log distribution and survival functions, with four derivatives, against mpmath; and moments within a range."""

import itertools
from functools import partial

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from scipy import stats

from jaxglm import InputError, families
from jaxglm.families.between import log_probability, moments_between, quantile_between
from jaxglm.families.censored import censored, kinds_of, with_censoring

quick_jit = partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})


def incomplete_gamma(a, x):
    if x > a:
        upper = mp.gammainc(a, x, regularized=True)
        return mp.log1p(-upper), mp.log(upper)
    lower = mp.gammainc(a, 0, x, regularized=True)
    return mp.log(lower), mp.log1p(-lower)


def incomplete_beta(a, b, odds):
    if odds > (a + 1) / (b + 1):
        return incomplete_beta(b, a, 1 / odds)[::-1]
    p = odds / (1 + odds)
    lower = p**a * (1 + odds) ** -b * mp.hyp2f1(a + b, 1, a + 1, p, maxterms=10**6) / (a * mp.beta(a, b))
    return mp.log(lower), mp.log1p(-lower)


def gaussian(y, eta, log_sigma):
    z = (y - eta) * mp.exp(-log_sigma)
    return mp.log(mp.ncdf(z)), mp.log(mp.ncdf(-z))


def student(y, eta, log_sigma, log_nu):
    z, nu = (y - eta) * mp.exp(-log_sigma), mp.exp(log_nu)
    tail = mp.exp(incomplete_beta(nu / 2, mp.mpf(0.5), nu / z**2)[0] if z else 0) / 2
    return (mp.log(tail), mp.log1p(-tail))[:: 1 if z < 0 else -1]


def extreme_value(y, eta, log_sigma):
    hazard = mp.exp((mp.log(y) - eta) * mp.exp(-log_sigma))
    return mp.log(-mp.expm1(-hazard)), -hazard


# Rows are (y, eta, *raw): the centre, both far tails, and small and large shapes.
CASES = [
    (families.gaussian(), gaussian, itertools.product([0], [-300, -37.6, -8, 0, 1, 20.1, 300], [0, -1])),
    (families.weibull(), extreme_value, itertools.product([1], [-20, -2, 0, 15, 400], [0, -1])),
    (
        families.gamma("log"),
        lambda y, eta, log_shape: incomplete_gamma(mp.exp(log_shape), y * mp.exp(log_shape - eta)),
        itertools.chain(
            itertools.product([1], [-30, -3, -0.4, 0, 0.02, 3, 300], [-5, 0, 2.1, 7]),
            ((1, log_shape + shift, log_shape) for log_shape in (-30, -9.3) for shift in (-1, 0.6, 8)),
        ),
    ),
    (families.student(), student, itertools.product([0], [-1e6, -5, 0, 0.3], [0], [-2, 1, 8])),
    (
        families.poisson(),
        lambda y, eta: incomplete_gamma(y + 1, mp.exp(eta))[::-1],
        itertools.product([0, 3, 1000], [-300, -5, 0, 1.4, 6.9, 12, 40]),
    ),
    (
        families.nbinom2(),
        lambda y, eta, log_theta: incomplete_beta(mp.exp(log_theta), y + 1, mp.exp(log_theta - eta)),
        itertools.chain(
            itertools.product([0, 3, 200], [-40, 0, 1.4, 5.3, 30], [-5, 0, 2.1, 16]),
            ((y, tiny + shift, tiny) for y in (0, 3) for tiny in (-30, -9.3) for shift in (0, 1, 2.5, 9)),
        ),
    ),
]
STENCILS = [[0, 0, 1, 0, 0], [0, -0.5, 0, 0.5, 0], [0, 1, -2, 1, 0], [-0.5, 1, 0, -1, 0.5], [1, -4, 6, -4, 1]]


@pytest.mark.parametrize(("family", "exact", "rows"), CASES, ids=[case[0].name for case in CASES])
def test_both_tails_to_order_four(family, exact, rows):
    rows = np.array(list(rows), float)
    direction = np.array([1.0, -0.6, 0.35])[: rows.shape[1] - 1]  # one line takes in every mixed derivative

    def along_line(row):
        def tail(t):
            eta, *raw = row[2:] + t * direction
            low, high = jnp.where(row[0], row[1], -np.inf), jnp.where(row[0], np.inf, row[1])
            return log_probability(family, low, high, eta, tuple(raw), sides=("left", "right"))

        # The first derivative is in reverse mode, which alone turns an infinity in an unused branch into NaN.
        function = jax.value_and_grad(tail)
        for _ in range(3):
            function = partial(lambda lower, t: (*(pair := jax.jvp(lower, (t,), (1.0,)))[0], pair[1][-1]), function)
        return jnp.stack(function(0.0))

    both = np.array([[upper, *row] for upper in (0, 1) for row in rows])
    computed = np.asarray(quick_jit(jax.vmap(along_line))(both)).reshape(2, len(rows), 5)
    with mp.workdps(80):
        step = mp.mpf("1e-10")
        for (y, *point), values in zip(rows, computed.swapaxes(0, 1)):
            f = [exact(mp.mpf(y), *(x + k * step * d for x, d in zip(point, direction))) for k in range(-2, 3)]
            expected = [[float(mp.fdot(s, side) / step**k) for k, s in enumerate(STENCILS)] for side in zip(*f)]
            np.testing.assert_allclose(values, expected, rtol=1e-6, atol=1e-8, err_msg=f"{y}, {point}")


def test_quantiles_and_moments_within_a_range():
    """By the exponential family's identity, by quadrature and by a sum, each against SciPy's own integration."""
    cases = [
        (families.gaussian(), 1.0, stats.norm(1, 0.4), [(0.5, np.inf), (4, 4.5)]),
        (families.weibull(), 1.0, stats.weibull_min(2.5, scale=np.e), [(2, np.inf), (-np.inf, 0.1), (9, 11)]),
        (families.loglogistic(), 1.0, stats.fisk(2.5, scale=np.e), [(1, 3), (-np.inf, np.inf)]),
        (families.lognormal(), 1.0, stats.lognorm(0.4, scale=np.e), [(2, np.inf)]),
        (families.logistic(), 1.0, stats.logistic(1, 0.4), [(-np.inf, 0), (-np.inf, np.inf)]),
        (families.nbinom1(), 1.0, stats.nbinom(np.e / 0.4, 1 / 1.4), [(2, 9), (20, np.inf), (-np.inf, 1)]),
    ]

    def describe(family, eta, ends):
        row = (family, *ends, eta, (np.log(0.4),))
        return log_probability(*row), quantile_between(family, 0.3, *row[1:]), *moments_between(*row)

    def all_cases():
        return [jax.vmap(partial(describe, family, eta))(np.array(ends, float)) for family, eta, _, ends in cases]

    for (family, _, exact, ranges), found in zip(cases, quick_jit(all_cases)()):
        for (low, high), values in zip(ranges, np.transpose(found)):
            mass = exact.sf(low) - exact.sf(high)
            if family.discrete:
                y = np.arange(max(low + 1, 0), min(high, 300) + 1)
                moments = [exact.pmf(y) @ y**k / mass for k in (1, 2)]
            else:
                ends = {"lb": max(low, exact.support()[0]), "ub": high, "epsabs": 0}
                moments = [exact.expect(lambda y, k=k: y**k, **ends) / mass for k in (1, 2)]
            expected = [np.log(mass), exact.isf(exact.sf(low) - 0.3 * mass), moments[0], moments[1] - moments[0] ** 2]
            np.testing.assert_allclose(values, expected, rtol=1e-5, atol=1e-12, err_msg=f"{family}, {low}, {high}")


def test_combinators_compose():
    """Against sums of the probabilities of a zero-inflated Poisson that is truncated at a column, then censored."""
    family = with_censoring(families.truncated(families.zero_inflated("poisson"), upper="cap"), ["right", "left"])
    inf, caps = np.inf, np.array([9, 9, 4, 6, np.inf, 9])
    y = np.array([(0, 0, -inf), (3, 3, -inf), (2, inf, -inf), (-inf, 1, -inf), (4, inf, -inf), (-inf, 20, -inf)])
    found = quick_jit(jax.vmap(lambda y, cap: family.log_density(y, 1.2, (-1.0, cap))))(y, caps)
    k = np.arange(60)
    mass = np.exp(-1) * (k == 0) + stats.poisson.pmf(k, np.exp(1.2))
    expected = [
        mass @ (((k > low) | (k == high)) & (k <= min(high, cap))) / (mass @ (k <= cap))
        for (low, high, _), cap in zip(y, caps)
    ]
    np.testing.assert_allclose(found, np.log(expected), rtol=1e-10)


def test_only_the_kinds_of_censoring_that_occur_are_compiled():
    y = np.array([(2, 2, 0), (3, np.inf, 0), (0, np.inf, -np.inf)]).T  # no weibull time is 0 or less
    assert kinds_of(censored(families.weibull(), y)[0]) == ("right",)
    assert kinds_of(censored(families.gaussian(), y)[0]) == ("right", "entry")


@pytest.mark.parametrize(
    ("name", "row", "words"),
    [
        ("weibull", (-3, np.inf, -np.inf), "limit outside"),
        ("weibull", (-np.inf, 0, -np.inf), "no values"),
        ("poisson", (2.2, 2.8, -np.inf), "no values"),
        ("poisson", (2.5, 2.5, -np.inf), "whole numbers"),
        ("gaussian", (1, 1, 1), "entry"),
        ("tweedie", (1, 1, -np.inf), "logcdf and logsf"),
    ],
)
def test_an_impossible_range_is_refused(name, row, words):
    with pytest.raises(InputError, match=words):
        family, y = censored(families.resolve(name), np.array([(4, 4, -np.inf), row]).T)
        family.check_response(y)


@pytest.mark.parametrize("limits", [{}, {"lower": 2, "upper": 1}, {"lower": [1, 2]}, {"upper": np.nan}, {"upper": 0}])
def test_truncation_needs_a_range(limits):
    with pytest.raises(InputError, match="lower|upper"):
        families.truncated("gamma", **limits)
