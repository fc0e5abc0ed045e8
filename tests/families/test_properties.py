"""For every family and link: the density is a distribution, and the other functions describe that distribution."""

from functools import partial

import jax
import numpy as np
import pytest
from scipy import special, stats

from jaxglm import families

LINKS = {
    "real": ["identity", "log", "inverse"],
    "positive": ["log", "identity", "sqrt", "inverse", "inverse_squared"],
    "unit": ["logit", "probit", "cloglog", "cauchit", "log", "identity"],
}
OWN_COUNTS = families.Family(
    lambda y, mu: y * jax.numpy.log(mu) - (y + 1) * jax.numpy.log1p(mu),
    link="log",
    sample=lambda key, mu: jax.random.geometric(key, 1 / (1 + mu), mu.shape) - 1,
    mean=lambda mu: mu,
    variance=lambda mu: mu * (1 + mu),
    cdf=lambda y, mu: 1 - (mu / (1 + mu)) ** (y + 1),
    discrete=True,
    name="geometric",
)
# Family, the range of mu, and rows of (mu, *raw) that between them reach every branch of the sampler.
CASES = [
    ("gaussian", "real", [(1.5, -0.3)]),
    ("student", "real", [(1.5, -0.3, 2.2), (0.4, 0.2, 25.0)]),
    ("gamma", "positive", [(1.5, 1.0), (0.3, -1.2), (4.0, 5.0)]),
    ("inverse_gaussian", "positive", [(1.5, -1.0), (0.3, 2.0)]),
    ("tweedie", "positive", [(1.5, 0.2, 0.3), (0.2, 0.0, -1.5), (30.0, -3.0, 1.0)]),
    ("poisson", "positive", [(0.02,), (3.5,), (120.0,), (140.0,)]),
    ("nbinom2", "positive", [(3.5, 0.5), (0.7, -1.5), (150.0, 3.0), (3.5, 27.0)]),
    ("nbinom1", "positive", [(3.5, 0.5), (0.2, 1.5)]),
    ("binomial", "unit", [(0.004,), (0.15,), (0.4,), (0.7,), (0.99,)]),
    ("betabinomial", "unit", [(0.3, 1.5), (0.8, -0.5), (0.4, 25.0)]),
    ("beta", "unit", [(0.3, 2.0), (0.5, 0.7), (0.02, 3.0)]),
    ("zero_inflated(poisson)", "positive", [(3.5, -0.7)]),
    ("zero_inflated(binomial)", "unit", [(0.004, -0.7)]),
    ("zero_inflated(beta)", "unit", [(0.3, 2.0, -0.7)]),
    ("hurdle(nbinom2)", "positive", [(1.5, 0.5, -0.7), (20.0, -1.5, 0.5), (1e-5, -12.0, 0.0)]),
    ("hurdle(gamma)", "positive", [(1.5, 1.0, -0.7)]),
    ("zero_truncated(poisson)", "positive", [(1e-4,), (0.5,), (5.0,)]),
    (families.hurdle(OWN_COUNTS), "positive", [(0.3, 0.4), (12.0, -1.0)]),
    *[
        (families.ordinal(link).with_levels(4), None, [(0.3, -0.5, 0.1, -0.6), (0.8, 1.0, 0.0, 0.0)])
        for link in ("logit", "probit", "cloglog", "cauchit")
    ],
]
CASES = [(families.resolve(family), scale, np.array(rows)) for family, scale, rows in CASES]
TRIALS = 600.0
DRAWS = 20_000
each_case = pytest.mark.parametrize(("family", "scale", "rows"), CASES, ids=[repr(case[0]) for case in CASES])
# Compilation is the whole cost of these tests.
quick_jit = partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})


def quadrature(family):
    """Points and weights that sum or integrate over the support, and the share of each weight at or below its point."""
    if family.discrete:
        y = np.arange(4000.0)
        y = y[family.support.contains(y) & (y <= (TRIALS if family.uses_trials else np.inf))]
        return y, np.ones_like(y), np.ones_like(y)
    t, step = np.linspace(-4.0, 2.8, 4001, retstep=True)
    x, weights = np.sinh(t) * 2.5, np.cosh(t) * 2.5 * step
    if family.support.high == 1:
        x, weights = x * 1.5, weights * 1.5
        y, weights = special.expit(x), weights * special.expit(x) * special.expit(-x)
    elif family.support.low == 0:
        y, weights = np.exp(x), weights * np.exp(x)
    else:
        y, weights = x * np.exp(t**2 / 4), (weights + x * t / 2 * step) * np.exp(t**2 / 4)
    below = np.full_like(y, 0.5)
    return (np.r_[0.0, y], np.r_[1.0, weights], np.r_[1.0, below]) if family.traits.zero_mass else (y, weights, below)


@each_case
def test_density_moments_cdf_and_sampler_agree(family, scale, rows):
    y, weights, below = quadrature(family)
    trials = TRIALS if family.uses_trials else None
    checked = slice(None, None, 1 if len(y) < 10 else 7)

    def describe(key, row):
        eta, raw = family.link.forward(row[0]), tuple(row[1:])
        density = jax.vmap(lambda y: family.log_density(y, eta, raw, trials, None))(y)
        cdf = jax.vmap(lambda y: family.distribution(y, eta, raw, trials, None))(y[checked])
        draws = family.draw(key, eta + np.zeros(DRAWS), raw, trials, None)
        return density, cdf, family.expected(eta, raw, trials), family.var(eta, raw, trials, None), draws

    results = quick_jit(lambda rows: jax.vmap(describe)(jax.random.split(jax.random.key(1), len(rows)), rows))(rows)
    for log_density, cdf, mean, variance, draws in zip(*map(np.asarray, results)):
        mass = np.exp(log_density) * weights
        assert mass.sum() == pytest.approx(1, abs=1e-8)
        assert mass @ y == pytest.approx(mean, rel=1e-7)
        assert mass @ (y - mean) ** 2 == pytest.approx(variance, rel=1e-6)
        # The trapezium rule is far less exact over part of a range than over all of it.
        partial_sums = np.cumsum(mass) - mass * (1 - below)
        np.testing.assert_allclose(cdf, partial_sums[checked], atol=1e-8 if family.discrete else 3e-4)

        assert draws.dtype == np.float64
        family.check_response(draws, trials, "draws")
        empirical = np.searchsorted(np.sort(draws), y[checked], side="right") / DRAWS
        assert stats.kstwo.sf(np.abs(empirical - cdf).max(), DRAWS) > 1e-4
        assert abs(draws.mean() - mean) < 4 * np.sqrt(variance / DRAWS)


@each_case
def test_every_link_gives_the_same_density_at_the_same_mean(family, scale, rows):
    y = quadrature(family)[0][[0, 1, 3]] if family.discrete else np.array([0.1, 0.45, 0.8])
    trials, (mu, *raw) = TRIALS if family.uses_trials else None, rows[0]
    own = families.Link(lambda eta: 1 - family.link.inverse(-eta), lambda mu: -family.link.forward(1 - mu))
    links = LINKS[scale] if scale else [families.Link(family.link.inverse, family.link.forward)]
    linked = [family, *map(family.with_link, links + [own] * (scale == "unit"))]

    def density(family, mu):
        return jax.vmap(lambda y: family.log_density(y, family.link.forward(mu), tuple(raw), trials, None))(y)

    first, *others = quick_jit(lambda mu: [density(each, mu) for each in linked])(mu)
    np.testing.assert_allclose(others, np.tile(first, (len(others), 1)), rtol=1e-10)


@pytest.mark.parametrize(
    ("name", "mu", "trials", "reference"),
    [
        ("poisson", 1e9, None, stats.poisson(1e9)),
        ("poisson", 1e15, None, stats.norm(1e15, 1e15**0.5)),
        ("binomial", 0.3, 1e9, stats.binom(10**9, 0.3)),
        ("binomial", 0.3, None, stats.bernoulli(0.3)),
    ],
)
def test_huge_and_binary_counts_are_drawn_exactly(name, mu, trials, reference):
    family = families.resolve(name, "identity")
    draws = np.asarray(quick_jit(lambda mu: family.draw(jax.random.key(2), mu, (), trials))(np.full(DRAWS, mu)))
    assert abs(draws.mean() - reference.mean()) < 4 * reference.std() / np.sqrt(DRAWS)
    assert draws.var() == pytest.approx(reference.var(), rel=0.04)
    assert 0.25 < np.mean(draws % 2) < 0.55  # float32 would give only even numbers


def test_draws_do_not_depend_on_the_rest_of_the_batch():
    family = families.nbinom2("identity")
    draw = quick_jit(jax.vmap(lambda seed, mu: family.draw(jax.random.key(seed), mu, (1.0,))))
    mu = np.geomspace(0.1, 500, 40)
    beside_small = draw(np.array([5, 6]), np.stack([mu, mu * 1e-3]))
    beside_impossible = draw(np.array([5, 7]), np.stack([mu, np.r_[-1.0, np.nan, mu[2:] * 1e6]]))
    np.testing.assert_array_equal(beside_small[0], beside_impossible[0])
    assert np.isnan(beside_impossible[1, :2]).all()


def test_truncated_draws_when_zero_is_almost_certain():
    family = families.zero_truncated("poisson")
    draws = quick_jit(lambda eta: family.draw(jax.random.key(0), eta))(np.repeat([-30.0, -100.0], 100))
    np.testing.assert_array_equal(draws, 1.0)


@pytest.mark.parametrize(
    ("name", "mu", "raw", "trials", "reference"),
    [
        ("poisson", 1e10, (), None, stats.norm(1e10 - 0.5, 1e5)),
        ("binomial", 0.3, (), 1e7, stats.binom(10**7, 0.3)),
        ("binomial", 0.3, (), 9e4, stats.binom(90_000, 0.3)),
        ("nbinom2", 1e9, (1.0,), None, stats.nbinom(np.e, np.e / (np.e + 1e9))),
    ],
)
def test_cdf_of_huge_counts(name, mu, raw, trials, reference):
    family, y = families.resolve(name, "identity"), np.round(reference.ppf([0.001, 0.3, 0.5, 0.98]))
    cdf = quick_jit(jax.vmap(lambda y: family.distribution(y, mu, raw, trials)))(y)
    # The normal reference for the Poisson lacks a skewness term of 7e-7.
    np.testing.assert_allclose(cdf, reference.cdf(y), atol=1e-6)
