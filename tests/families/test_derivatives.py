"""Densities and their first four derivatives, against textbook formulas in arbitrary precision."""

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest

from jaxglm import families

lg = mp.loggamma
# mu and 1 - mu, each without cancellation
LINKS = {
    "identity": lambda eta: (eta, 1 - eta),
    "log": lambda eta: (mp.exp(eta), -mp.expm1(eta)),
    "logit": lambda eta: (1 / (1 + mp.exp(-eta)), 1 / (1 + mp.exp(eta))),
    "probit": lambda eta: (mp.ncdf(eta), mp.ncdf(-eta)),
    "cloglog": lambda eta: (-mp.expm1(-mp.exp(eta)), mp.exp(-mp.exp(eta))),
    "cauchit": lambda eta: (0.5 + mp.atan(eta) / mp.pi, 0.5 - mp.atan(eta) / mp.pi),
    "inverse": lambda eta: (1 / eta, None),
    "inverse_squared": lambda eta: (1 / mp.sqrt(eta), None),
    "sqrt": lambda eta: (eta**2, None),
}
TRIALS = 7.0


def gaussian(y, mu, rest, sigma):
    return -(((y - mu) / sigma) ** 2) / 2 - mp.log(sigma * mp.sqrt(2 * mp.pi))


def student(y, mu, rest, sigma, nu):
    kernel = -(nu + 1) / 2 * mp.log1p(((y - mu) / sigma) ** 2 / nu)
    return kernel + lg((nu + 1) / 2) - lg(nu / 2) - mp.log(sigma * mp.sqrt(nu * mp.pi))


def gamma(y, mu, rest, shape):
    return shape * mp.log(shape * y / mu) - shape * y / mu - lg(shape) - mp.log(y)


def inverse_gaussian(y, mu, rest, phi):
    return -((y - mu) ** 2) / (2 * phi * mu**2 * y) - mp.log(2 * mp.pi * phi * y**3) / 2


def poisson(y, mu, rest):
    return y * mp.log(mu) - mu - lg(y + 1)


def nbinom2(y, mu, rest, theta):
    return lg(y + theta) - lg(theta) - lg(y + 1) - theta * mp.log1p(mu / theta) + y * mp.log(mu / (mu + theta))


def nbinom1(y, mu, rest, alpha):
    return nbinom2(y, mu, rest, mu / alpha)


def binomial(y, mu, rest):
    return mp.log(mp.binomial(TRIALS, y)) + y * mp.log(mu) + (TRIALS - y) * mp.log(rest)


def betabinomial(y, mu, rest, phi):
    a, b = mu * phi, rest * phi
    return mp.log(mp.binomial(TRIALS, y) * mp.beta(y + a, TRIALS - y + b) / mp.beta(a, b))


def beta(y, mu, rest, phi):
    a, b = mu * phi, rest * phi
    return (a - 1) * mp.log(y) + (b - 1) * mp.log1p(-y) + lg(phi) - lg(a) - lg(b)


def tweedie(y, mu, rest, phi, odds):
    power, shape = 1 + odds / (1 + odds), 1 / odds
    rate, scale = mu ** (2 - power) / (phi * (2 - power)), phi * (power - 1) * mu ** (power - 1)
    if y == 0:
        return -rate
    peak = float(y ** (2 - power) / (phi * (2 - power)))
    counts = range(max(1, int(peak - 10 * peak**0.5 - 30)), int(peak + 10 * peak**0.5 + 30))
    terms = (poisson(n, rate, None) + gamma(y, n * shape * scale, None, n * shape) for n in counts)
    return mp.log(mp.fsum(map(mp.exp, terms)))


def truncated(inner):
    return lambda y, *arguments: inner(y, *arguments) - mp.log(-mp.expm1(inner(0, *arguments)))


def inflated(inner):
    return lambda y, *rest: mp.log(((y == 0) * rest[-1] + mp.exp(inner(y, *rest[:-1]))) / (1 + rest[-1]))


def hurdle(nonzero):
    return lambda y, *rest: (nonzero(y, *rest[:-1]) if y else mp.log(rest[-1])) - mp.log1p(rest[-1])


def reference(formula, link):
    return lambda y, eta, *raw: formula(y, *LINKS[link](eta), *map(mp.exp, raw))


def ordinal(link):
    def log_density(y, eta, first, log_gap):
        (a, above_a), (b, above_b) = LINKS[link](first - eta), LINKS[link](first + mp.exp(log_gap) - eta)
        return mp.log([a, b - a if a < 0.5 else above_a - above_b, above_b][int(y)])

    return log_density


def grid(ys, etas, *raws):
    return [(y, eta, *raw) for y in ys for eta in etas for raw in raws or [()]]


# Rows are (y, eta, *raw): ties (eta = 0, equal shapes), both sides of each branch point, and far tails.
CASES = [
    ("gaussian", "identity", gaussian, grid([0, 3], [0, -1e3], [0], [-8])),
    ("student", "identity", student, grid([0, 1e4], [0, 2], [0, 0], [1, np.log(16)], [0, 28], [-3, -4])),
    ("gamma", "inverse", gamma, grid([1e-9, 2], [0.5, 1e3], [0], [-6], [np.log(8)], [12])),
    ("inverse_gaussian", "inverse_squared", inverse_gaussian, grid([1e-3, 2], [0.25, 1e3], [0], [-6])),
    ("poisson", "log", poisson, grid([0, 1, 7, 300], [-700, 0, 3, 50])),
    ("poisson", "sqrt", poisson, grid([0, 4], [1e-3, 2])),
    ("nbinom2", "log", nbinom2, grid([0, 3, 900], [-40, 0, 40], [0], [-7], [np.log(8)], [18], [28])),
    ("nbinom1", "log", nbinom1, grid([0, 3], [-30, 0, 10], [0], [-25], [6])),
    ("binomial", "logit", binomial, grid([0, 3, 7], [-800, -40, 0, 1, 40, 800])),
    ("binomial", "probit", binomial, grid([0, 3, 7], [-1e3, -37.6, -20.1, -8.01, -8, -3, 0, 7.9, 40])),
    ("binomial", "cloglog", binomial, grid([0, 7], [-800, -40, -15.01, -15, -0.37, 0, 4, 7, 100])),
    ("binomial", "cauchit", binomial, grid([0, 3, 7], [-1e9, -5, 0, 1e9])),
    ("binomial", "log", binomial, grid([0, 7], [-800, -np.log(2), -1e-6])),
    ("betabinomial", "logit", betabinomial, grid([0, 3, 7], [-30, 0, 30], [0], [np.log(6)], [-6], [28])),
    ("beta", "logit", beta, grid([1e-12, 0.5], [-30, 0, 2], [0], [np.log(6)], [np.log(16)], [12])),
    ("tweedie", "log", tweedie, grid([0, 1e-6, 2], [0.5], [0, 0], [2, -4], [0, 3]) + [(40, 3.6, -3, 0.4)]),
    ("zero_truncated(poisson)", "log", truncated(poisson), grid([1, 4], [-60, 0, 7])),
    ("zero_inflated(poisson)", "log", inflated(poisson), grid([0, 4], [-30, 0, 7], [0], [-1], [-40], [40])),
    ("hurdle(nbinom2)", "log", hurdle(truncated(nbinom2)), grid([0, 4], [-25, 0, 7], [0, 0], [-20, 3], [20, -30])),
    ("hurdle(gamma)", "log", hurdle(gamma), grid([0, 4], [-5, 0], [0, 0], [-2, 30])),
]
CASES = [(families.resolve(name, link), reference(formula, link), rows) for name, link, formula, rows in CASES] + [
    (families.ordinal(link).with_levels(3), ordinal(link), grid([0, 1, 2], [low, 0, 0.5, 50], [0, 0], [1, -3]))
    for link, low in [("logit", -800), ("probit", -50), ("cloglog", -4), ("cauchit", -50)]
]


def derivatives(f, order):
    """t -> f(t) and its derivatives up to `order`."""
    if order == 0:
        return lambda t: [f(t)]
    lower = derivatives(f, order - 1)

    def extended(t):
        values, slopes = jax.jvp(lower, (t,), (1.0,))
        return [*values, slopes[-1]]

    return extended


@pytest.mark.parametrize(("family", "exact", "rows"), CASES, ids=[repr(case[0]) for case in CASES])
def test_derivatives_to_order_four(family, exact, rows):
    rows = np.array(rows, dtype=float)
    trials = TRIALS if family.uses_trials else None
    # A line through all the parameters at once takes in every mixed derivative.
    direction = np.array([1.0, -0.6, 0.35])[: rows.shape[1] - 1]

    def along_line(row):
        def log_density(t):
            eta, *raw = row[1:] + t * direction
            return family.log_density(row[0], eta, tuple(raw), trials, None)

        # Reverse mode too, since it alone turns an infinity in an unused branch into NaN.
        return jnp.stack([*derivatives(log_density, 4)(0.0), jax.grad(log_density)(0.0)])

    computed = jax.jit(jax.vmap(along_line), compiler_options={"xla_backend_optimization_level": 0})(rows)
    with mp.workdps(80):
        step = mp.mpf("1e-10")
        for (y, *point), values in zip(rows, np.asarray(computed)):
            f = [exact(mp.mpf(y), *(x + k * step * d for x, d in zip(point, direction))) for k in range(-2, 3)]
            stencils = [
                [0, 0, 1, 0, 0],
                [0, -0.5, 0, 0.5, 0],
                [0, 1, -2, 1, 0],
                [-0.5, 1, 0, -1, 0.5],
                [1, -4, 6, -4, 1],
            ]
            expected = [float(mp.fdot(stencil, f) / step**order) for order, stencil in enumerate(stencils)]
            np.testing.assert_allclose(values, [*expected, expected[1]], rtol=1e-7, atol=1e-8, err_msg=f"{y}, {point}")


def test_logit_curvature_keeps_its_digits_in_the_tails():
    eta = np.array([-300.0, -40.0, 40.0, 300.0])
    curvature = jax.jit(jax.vmap(jax.hessian(lambda eta: families.binomial().log_density(1.0, eta))))(eta)
    np.testing.assert_allclose(curvature, -np.exp(-np.abs(eta)), rtol=1e-12)


def test_poisson_with_counts_of_ten_billion():
    eta = np.linspace(22, 24, 30)
    y = np.random.default_rng(0).poisson(np.exp(eta)).astype(float)
    with mp.workdps(40):
        exact = float(mp.fsum(poisson(mp.mpf(count), mp.exp(x), None) for count, x in zip(y, eta)))
    assert np.sum(jax.jit(jax.vmap(families.poisson().log_density))(y, eta)) == pytest.approx(exact, abs=5e-4)


def test_poisson_is_differentiable_in_y_even_at_zero():
    y = np.array([0.0, 2.5, 7.0])
    slopes = jax.jit(jax.vmap(jax.grad(lambda y: families.poisson().log_density(y, 0.3))))(y)
    np.testing.assert_allclose(slopes, [0.3 - float(mp.digamma(count + 1)) for count in y], rtol=1e-12)


def test_tweedie_with_a_series_of_millions_of_terms():
    """As phi shrinks, the saddlepoint approximation becomes exact."""
    family, y, eta, raw = families.tweedie(), 1e4, np.log(1e4 + 3), (np.log(1e-5), 0.0)
    density, deviance = jax.jit(lambda eta: (family.log_density(y, eta, raw), family.unit_deviance(y, eta, raw)))(eta)
    assert float(density) == pytest.approx(-0.5 * (np.log(2e-5 * np.pi * y**1.5) + float(deviance) / 1e-5), abs=1e-6)


@pytest.mark.parametrize("logit_power", [12.0, 25.0, 40.0])
def test_tweedie_becomes_the_gamma_as_the_power_nears_two(logit_power):
    def gap(logit_power):
        limit = families.gamma("log").log_density(2.5, 0.3, (1.2,))
        return families.tweedie().log_density(2.5, 0.3, (-1.2, logit_power)) - limit

    assert np.abs(jax.jit(derivatives(gap, 2))(logit_power)).max() < 2 * np.exp(-logit_power) + 1e-13


def test_cloglog_where_its_exponential_overflows():
    certain = jax.jit(derivatives(lambda eta: families.binomial("cloglog").log_density(1.0, eta), 4))(720.0)
    np.testing.assert_array_equal(certain, 0.0)
