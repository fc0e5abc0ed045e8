"""Columns, responses of several columns, and the families with levels, without a fit."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from jaxglm import Family, InputError, families
from jaxglm.families.combining import combine


def exposed(**options):
    def logpdf(y, mu, scale, hours):
        return jax.scipy.stats.poisson.logpmf(y, scale * hours * mu)

    return Family(logpdf, "log", {"scale": "log"}, discrete=True, **{"columns": ["hours"]} | options)


def test_a_zero_combinator_passes_the_columns_on():
    family, raw = families.zero_inflated(exposed()), (np.log(2.0), special.logit(0.3), 5.0)
    assert (family.extra_names, family.columns) == (("scale", "zi"), ("hours",))
    found = jax.jit(jax.vmap(lambda y: family.log_density(y, -1.0, raw)))(np.array([0.0, 4.0]))
    assert_allclose(np.exp(found), [0.3, 0] + 0.7 * stats.poisson.pmf([0, 4], 10 / np.e))


def test_a_combinators_own_names_may_be_any_text():
    family = combine("shifted", exposed(start={"scale": 1}), lambda y, eta, raw: y, means=["mu", "y"], columns=["eta"])
    assert (family.means, family.extra_names, family.columns) == (("mu", "y"), ("y", "scale"), ("hours", "eta"))
    assert family.inner_raw(("y", "scale", "hours", "eta")) == ("scale", "hours")
    assert list(family.raw_start(np.ones(2))) == [1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": ()}, r"columns=\['hours'\]"),
        ({"columns": ["hours", "dose"]}, "no function of the family"),
        ({"columns": ["hours", "mu"]}, "Rename the column"),
        ({"columns": {"hours": [1.0]}}, "not their values"),
        ({"response_width": 0}, "at least 1"),
        ({"quantile": lambda mu: mu}, "the probability first"),
    ],
)
def test_bad_declarations_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        exposed(**options)


@pytest.mark.parametrize(
    "family",
    [
        families.truncated("gaussian", 0, "cap"),
        families.multinomial().with_levels(["mu", "y", "zi"], counts=True),
        families.ordinal("probit").with_levels(["low", "mid", "high"], nominal=True),
    ],
    ids=repr,
)
def test_a_description_gives_the_family_back(family):
    assert families.from_spec(json.loads(json.dumps(families.to_spec(family)))) == family


def test_multinomial_counts_have_their_density_and_moments():
    family, counts = families.multinomial().with_levels(3, counts=True), np.array([2.0, 0.0, 5.0])
    p, n_draws = special.softmax([0, 0.5, -1]), 20_000

    @jax.jit
    def everything(key):
        draws = family.draw(key, jnp.full(n_draws, 0.5), (-1.0,), 7.0)
        return family.log_density(counts, 0.5, (-1.0,)), family.log_density(counts, 800.0, (800.0,)), draws

    value, far, draws = everything(jax.random.key(0))
    assert_allclose([value, far], [stats.multinomial.logpmf(counts, 7, p), np.log(21) - 7 * np.log(2) - 1600])
    assert (draws.sum(0) == 7).all()
    assert (np.abs(draws.mean(1) - 7 * p) < 4 * np.sqrt(7 * p * (1 - p) / n_draws)).all()


def test_a_hurdles_tails_are_its_distribution_function():
    family, y = families.hurdle("poisson"), np.array([-1, 0, 0.5, 1, 7, 60])
    methods = family.log_distribution, family.log_survival
    below, above = jax.jit(jax.vmap(lambda y: [method(y, 0.0, (special.logit(0.3),)) for method in methods]))(y)
    expected = np.where(y < 0, 1, 0.7 * stats.poisson.sf(y.clip(0), 1) / stats.poisson.sf(0, 1))
    assert_allclose(np.exp(above), expected, 1e-8)
    assert_allclose(np.exp(below), 1 - expected, 1e-8)
