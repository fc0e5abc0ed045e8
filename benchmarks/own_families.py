"""Densities as a user would type them, beside the built-in ones: `python benchmarks/own_families.py`."""

from functools import partial
from inspect import signature

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax.scipy import stats
from jax.scipy.special import gammaln
from timing import first_and_repeat, print_header, print_row

import jaxglm as jg

RANDOM = np.random.default_rng(3)


def beta(y, mu, k):
    a, b = mu * k, (1 - mu) * k
    return gammaln(k) - gammaln(a) - gammaln(b) + (a - 1) * jnp.log(y) + (b - 1) * jnp.log1p(-y)


# By the built-in family's name: the density, its link, and draws given the linear predictor.
FAMILIES = {
    "poisson": (lambda y, mu: stats.poisson.logpmf(y, mu), "log", lambda eta: RANDOM.poisson(np.exp(eta))),
    "weibull": (
        lambda y, mu, k: jnp.log(k / mu) + (k - 1) * jnp.log(y / mu) - (y / mu) ** k,
        "log",
        lambda eta: np.exp(eta) * RANDOM.weibull(2, eta.shape),
    ),
    "nbinom2": (
        lambda y, mu, k: stats.nbinom.logpmf(y, k, k / (k + mu)),
        "log",
        lambda eta: RANDOM.negative_binomial(3, 3 / (3 + np.exp(eta))),
    ),
    "beta": (beta, "logit", lambda eta: RANDOM.beta(20 / (1 + np.exp(-eta)), 20 / (1 + np.exp(eta)))),
    "student": (
        lambda y, mu, k, df: stats.t.logpdf(y, df, mu, k),
        "identity",
        lambda eta: eta + RANDOM.standard_t(4, eta.shape),
    ),
}


def simulated(n_rows, n_groups, draw, n_responses):
    x, g = RANDOM.normal(size=n_rows), RANDOM.integers(n_groups, size=n_rows)
    responses = draw((0.8 + 0.4 * x)[:, None] + RANDOM.normal(0, 0.5, (n_groups, n_responses))[g])
    return pd.DataFrame({"x": x, "g": g, "y": responses[:, 0]}), responses


def repeat_times(family, large, small, responses):
    mixed = partial(jg.glmer, "y ~ x + (1 | g)", family=family, nagq=1)
    refit = partial(mixed(small).refit_many, responses, progress=False)
    calls = partial(jg.glm, "y ~ x", large, family), partial(mixed, large), refit
    return [first_and_repeat(call, 3, longest=np.inf)[1] for call in calls]


if __name__ == "__main__":
    print_header(["Family", "Written as", "glm, 100,000 rows", "glmer, 100,000 rows", "500 refits, 400 rows"])
    for name, (density, link, draw) in FAMILIES.items():
        tables = simulated(100_000, 1_000, draw, 1)[0], *simulated(400, 20, draw, 500)
        own = partial(jg.Family, density, link, dict.fromkeys(list(signature(density).parameters)[2:], "log"))
        for way, family in {"built in": name, "own": own(), "own, log_concave": own(log_concave=True)}.items():
            print_row([name, way, *repeat_times(family, *tables)])
