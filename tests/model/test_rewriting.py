"""A rewritten density is the density as it was written, in its value and in every derivative that a fit takes."""

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pandas as pd
import pytest
from jax.extend.core import jaxpr_as_fun
from jax.scipy import special, stats

import jaxglm as jg
from jaxglm.families.quick_functions import log_beta, log_gamma
from jaxglm.model.rewriting import contains, rewritten
from jaxglm.runtime.programs import snapshot

pytestmark = pytest.mark.quick


def weibull(y, mu, k):
    return jnp.log(k / mu) + (k - 1) * jnp.log(y / mu) - (y / mu) ** k


@jax.custom_vjp
def own_log(x):
    return jnp.log(x)


own_log.defvjp(lambda x: (jnp.log(x), x), lambda x, change: (change / x,))

DENSITIES = {
    "weibull": weibull,
    "under jit": jax.jit(weibull),
    "log of a product": lambda y, mu, k: jnp.log(k / mu * (y / mu) ** (k - 1) / (1 + (y / mu) ** k) ** 2),
    "power of a zero": lambda y, mu, k: -(((y - 2) / mu) ** 2) - (jnp.abs(y - 2) / mu) ** (k + 4),
    "power of a residual": lambda y, mu, k: -(jnp.abs(y - mu) ** k) + (y - mu) ** 3.0 + (k - 9) ** y,
    "negative factors": lambda y, mu, k: jnp.log(-y / (-2 * mu**2)) + (-mu) ** y + (-k * mu) ** jnp.int32(y),
    "mixture": lambda y, mu, k: special.logsumexp(jnp.log(np.array([0.3, 0.7]) * mu) - (y * k) ** np.array([1, 1.5])),
    "gamma functions": lambda y, mu, k: stats.nbinom.logpmf(y, k, k / (k + mu)) + special.digamma(mu),
    "gamma below 0": lambda y, mu, k: special.gammaln(mu - y / 3 - k),
    "impossible": lambda y, mu, k: jnp.log((2.5 - y) * mu) + ((1.5 - y) / mu) ** k,
    "log of a zero": lambda y, mu, k: jnp.exp(jnp.log(y - 1) - mu) ** (k + 4),
    "zero in small units": lambda y, mu, k: (1e-12 * (y - 1) / (mu * jnp.exp(-20 * mu))) ** (k + 28) * 1e-60,
    "a rule of its own": lambda y, mu, k: own_log(y) * jnp.log(mu / k),
    "in a loop": lambda y, mu, k: jax.lax.fori_loop(0, 3, lambda _, total: total + jnp.log(y * mu) ** 2, k),
}


@pytest.fixture(autouse=True)
def in_64_bits():
    with jax.enable_x64(True):
        yield


def traced(density):
    return snapshot(lambda y, eta, raw: density(y, jnp.exp(eta), jnp.exp(raw)), *np.ones(3))


def derivatives(closed):
    """Of orders 0 to 3 along a line through both parameters, and the gradient in reverse mode."""
    function = jaxpr_as_fun(closed)
    orders = [lambda t, y: function(y, 0.4 + t, 0.7 - t / 2)[0]]
    for _ in range(3):
        orders.append(jax.jacfwd(orders[-1]))
    found = jax.jit(jax.vmap(lambda y: jnp.array([order(0.0, y) for order in [*orders, jax.grad(orders[0])]])))
    return found(np.array([1.0, 2, 3, 7]))


@pytest.mark.parametrize("name", DENSITIES)
def test_the_value_and_derivatives_are_those_of_the_density_as_written(name):
    closed = traced(DENSITIES[name])
    expected, found = derivatives(closed), derivatives(rewritten(closed, 1))
    is_defined = np.isfinite(expected[:, 0])
    np.testing.assert_array_equal(np.isfinite(found[:, 0]), is_defined)
    assert is_defined.any()
    np.testing.assert_allclose(found[is_defined], expected[is_defined], rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize("name", ["weibull", "under jit"])
def test_no_power_or_logarithm_of_a_parameter_is_left(name):
    jaxpr = rewritten(traced(DENSITIES[name]), 1).jaxpr
    moving = set(jaxpr.invars[1:])
    for equation in jaxpr.eqns:
        if any(variable is each for variable in equation.invars for each in moving):
            assert not contains(equation, {"pow", "log"})
            moving.update(equation.outvars)
    assert jaxpr.outvars[0] in moving


def as_rewritten(function, n_data):
    return lambda *at: jaxpr_as_fun(rewritten(snapshot(function, *at), n_data))(*at)[0]


def test_a_power_is_numpys_for_every_sign():
    base, exponent = np.meshgrid([-2.5, -1, 0, 1e-30, 1, 3.7, np.nan], [-3, -0.5, 0, 1, 2, 2.5, 7])
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(as_rewritten(jnp.power, 0)(base, exponent), base**exponent, rtol=1e-13)


def test_a_whole_power_keeps_its_derivatives_at_0():
    power = as_rewritten(lambda y, eta, k: (y / jnp.exp(eta)) ** k, 1)
    assert jax.grad(power)(0.0, 0.0, 0.0) == 0
    assert jax.grad(power)(0.0, 0.0, 1.0) == 1
    assert jax.grad(jax.grad(power))(0.0, 0.0, 2.0) == 2
    assert jax.grad(power, 2)(0.0, 0.0, 2.0) == 0


@pytest.mark.parametrize("order", range(6))
def test_log_gamma_and_its_derivatives_are_right_on_the_whole_line(order):
    z = np.array([-40.3, -7.3, -2.01, -0.4, -1e-5, 1e-8, 0.3, 1, 1.5, 2, 7.99, 8, 35, 1e6, 1e15])
    expected = [mpmath.psi(order - 1, each) if order else mpmath.loggamma(each).real for each in z]
    np.testing.assert_allclose(log_gamma(order, z), np.array(expected, float), rtol=1e-10, atol=1e-13)


def test_log_gamma_is_infinite_at_its_poles():
    assert np.isposinf(log_gamma(0, np.array([0, -1, -30, np.inf]))).all()


@pytest.mark.parametrize(("a", "b"), [(0.3, 4.0), (9.0, 9.0), (1e12, 2.5), (-1.5, 2.2), (-3.3, 0.4), (-0.2, -1.1)])
def test_log_beta_and_its_derivatives_are_right_at_ties_and_for_any_signs(a, b):
    with mpmath.workdps(50):
        expected = [mpmath.diff(lambda a: mpmath.log(abs(mpmath.beta(a, b))), a, order) for order in range(3)]
    found = [log_beta(a, b), jax.grad(log_beta)(a, b), jax.grad(jax.grad(log_beta))(a, b)]
    np.testing.assert_allclose(found, np.array(expected, float), rtol=1e-10, atol=1e-14)


def test_a_textbook_weibull_gives_the_built_in_fit_in_any_units():
    rng = np.random.default_rng(4)
    x, g = rng.normal(size=240), np.repeat(np.arange(12), 20)
    data = pd.DataFrame({"x": x, "g": g, "y": 1e12 * np.exp(x + rng.normal(size=12)[g]) * rng.weibull(3, 240)})
    own = jg.glmer("y ~ x + (1 | g)", data, jg.Family(weibull, "log", {"k": "log"}), nagq=1)
    built_in = jg.glmer("y ~ x + (1 | g)", data, "weibull", nagq=1)
    assert own.loglik == pytest.approx(built_in.loglik, abs=1e-6)
    np.testing.assert_allclose(own.se, built_in.se, rtol=1e-5)
