"""Response distributions and links: a log-density for one observation, from which autodiff derives the rest."""

from jaxglm.families.compound import tweedie
from jaxglm.families.continuous import gamma, gaussian, inverse_gaussian, student
from jaxglm.families.counts import nbinom1, nbinom2, poisson
from jaxglm.families.family import Family
from jaxglm.families.lifetimes import logistic, loglogistic, lognormal, weibull
from jaxglm.families.links import Link, resolve_link
from jaxglm.families.ordered import ordinal
from jaxglm.families.proportions import beta, betabinomial, binomial
from jaxglm.families.quasi_likelihood import quasi, quasibinomial, quasipoisson
from jaxglm.families.registry import (
    FamilyLike,
    from_spec,
    hurdle,
    resolve,
    to_spec,
    truncated,
    zero_inflated,
    zero_truncated,
)
from jaxglm.families.unordered import multinomial

__all__ = [
    "Family",
    "FamilyLike",
    "Link",
    "beta",
    "betabinomial",
    "binomial",
    "from_spec",
    "gamma",
    "gaussian",
    "hurdle",
    "inverse_gaussian",
    "logistic",
    "loglogistic",
    "lognormal",
    "multinomial",
    "nbinom1",
    "nbinom2",
    "ordinal",
    "poisson",
    "quasi",
    "quasibinomial",
    "quasipoisson",
    "resolve",
    "resolve_link",
    "student",
    "to_spec",
    "truncated",
    "tweedie",
    "weibull",
    "zero_inflated",
    "zero_truncated",
]
