"""From what a user passes as `family=` to a `Family`, and to and from the description kept in a saved fit."""

import inspect
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, TypeAlias

from jaxglm.errors import InputError
from jaxglm.families.censored import with_censoring
from jaxglm.families.compound import tweedie
from jaxglm.families.continuous import gamma, gaussian, inverse_gaussian, student
from jaxglm.families.counts import nbinom1, nbinom2, poisson
from jaxglm.families.family import Family
from jaxglm.families.lifetimes import logistic, loglogistic, lognormal, weibull
from jaxglm.families.links import Link, resolve_link
from jaxglm.families.names import look_up
from jaxglm.families.ordered import ordinal
from jaxglm.families.proportions import beta, betabinomial, binomial
from jaxglm.families.quasi_likelihood import quasi, quasibinomial, quasipoisson
from jaxglm.families.truncated import Limit, truncate
from jaxglm.families.unordered import multinomial
from jaxglm.families.zeros import wrap

FamilyLike: TypeAlias = str | Family | Callable[[], Family]

_CONSTRUCTORS: dict[str, Callable[..., Family]] = {
    constructor.__name__: constructor
    for constructor in (
        *(gaussian, binomial, poisson, gamma, inverse_gaussian, quasipoisson, quasibinomial, quasi),
        *(nbinom2, nbinom1, beta, betabinomial, tweedie, student, ordinal, multinomial),
        *(weibull, lognormal, loglogistic, logistic),
    )
}
_ALIASES = {
    "normal": "gaussian",
    "bernoulli": "binomial",
    "negative_binomial": "nbinom2",
    "beta_family": "beta",
    "t": "student",
    "t_family": "student",
    "nb": "nbinom2",
    "tw": "tweedie",
    "betar": "beta",
    "scat": "student",
}
_ZERO_COMBINATORS = ("zero_inflated", "hurdle", "zero_truncated")
_COMBINATORS: dict[str, Callable[..., Family]] = {name: partial(wrap, name) for name in _ZERO_COMBINATORS}
_COMBINATORS |= {"censored": with_censoring, "truncated": truncate}
_MAX_BRACKETS = 4  # two combinators, a family, and the variance mu(1-mu)
_PADDING = " \t\n'\""


@lru_cache(maxsize=128)
def _named(text: str) -> Family:
    """A name, or a call as R writes it, such as `binomial(link = "probit")` or `hurdle(poisson)`."""
    if text.count("(") > _MAX_BRACKETS:
        raise InputError(f"The family {text[:60]!r} is nested too deeply.")
    name, bracket, arguments = (part.strip() for part in text.partition("("))
    if bracket and not arguments.endswith(")"):
        raise InputError(f"The family {text!r} must end with its closing bracket, as in binomial(link = probit).")
    arguments = arguments[:-1].strip()
    if name in _ZERO_COMBINATORS:
        if not arguments:
            raise InputError(f"{name} wraps one other family, as in {name}(poisson); got {text!r}.")
        return wrap(name, _named(arguments.strip(_PADDING)))
    if name == "truncated":
        raise InputError("Build a truncated family with its limits, as in jg.families.truncated('gaussian', lower=0).")
    if name.lower() == "exponential":
        raise InputError("An exponential model is the 'weibull' family with fixed={'sigma': 1}.")
    constructor = look_up("family", name, _CONSTRUCTORS, _ALIASES)
    return constructor(**_options(constructor, arguments))


def _options(constructor: Callable[..., Family], arguments: str) -> dict[str, str]:
    """The constructor's arguments by name, from text in which they are named or in order."""
    known, options = list(inspect.signature(constructor).parameters), {}
    for argument in arguments.split(",") if arguments else ():
        key, _, value = (part.strip(_PADDING) for part in argument.rpartition("="))
        left = [name for name in known if name not in options]
        if not left or (key and key not in left):
            raise InputError(
                f"The family {constructor.__name__} takes only {' and '.join(f'{name}=' for name in known)}, once; "
                f"got {argument.strip()!r}. Any other parameter is estimated."
            )
        options[key or left[0]] = value
    return options


_relinked = lru_cache(maxsize=128)(Family.with_link)


def resolve(family: FamilyLike, link: str | Link | None = None) -> Family:
    """The family for a name or call (R's spellings), a `Family` or a constructor, under `link` if that is given."""
    resolved: Any = family
    if isinstance(family, str):
        resolved = _named(family)
    elif callable(family) and all(p.default is not p.empty for p in inspect.signature(family).parameters.values()):
        resolved = family()
    if not isinstance(resolved, Family):
        raise InputError(
            f"family must be a name such as 'poisson' or a Family, not {family!r}. "
            "For your own log-density use Family(logpdf=f)."
        )
    return resolved if link is None else _relinked(resolved, resolve_link(link))


def zero_inflated(family: FamilyLike, link: str | Link | None = None) -> Family:
    """0 with probability `zi`, and otherwise a draw from `family`, which may be 0 as well."""
    return wrap("zero_inflated", resolve(family, link))


def hurdle(family: FamilyLike, link: str | Link | None = None) -> Family:
    """0 with probability `zi`, and otherwise a non-zero draw from `family`."""
    return wrap("hurdle", resolve(family, link))


def zero_truncated(family: FamilyLike, link: str | Link | None = None) -> Family:
    """`family` given that the response is not 0. mu remains the mean before truncation."""
    return wrap("zero_truncated", resolve(family, link))


def truncated(family: FamilyLike, lower: Limit = None, upper: Limit = None, link: str | Link | None = None) -> Family:
    """`family` given that `lower` <= y <= `upper`, each a number or a column. mu remains that before truncation."""
    return truncate(resolve(family, link), lower, upper)


def to_spec(family: Family) -> dict[str, Any]:
    """A description that JSON can hold. `own` and `own_link` mark what only the user's code can rebuild."""
    traits = family.traits
    if traits.inner is not None and traits.curve is not None:  # the formula's text gives the curve back
        return to_spec(traits.inner)
    if traits.inner is not None:
        return {"name": traits.constructor, "inner": to_spec(traits.inner), "arguments": dict(traits.arguments)}
    return {
        "name": family.name,
        "own": traits.constructor is None,
        "link": family.link.name,
        "own_link": not family.link.built_in,
        "params": {name: link.name for name, link in family.params.items()},
        "variance": traits.variance_function,
        "levels": traits.levels,
        "labels": traits.labels and list(traits.labels),
        "columns": list(family.columns),
        "response_width": family.response_width,
    }


def from_spec(spec: dict[str, Any], family: FamilyLike | None = None, link: str | Link | None = None) -> Family:
    """Rebuild the family that `to_spec` described.

    A user's own family must be passed again (bare or inside its combinators), and so must their own link, alone or
    as the link of `family`.
    """
    given = None if family is None else resolve(family).base
    if "inner" in spec:
        if spec["name"] not in _COMBINATORS:
            raise InputError(f"The saved family is wrapped in {spec['name']!r}, which is not a known combinator.")
        return _COMBINATORS[spec["name"]](from_spec(spec["inner"], given, link), **spec.get("arguments", {}))

    spec = {"labels": None, "columns": [], "response_width": 1} | spec  # which older files lack
    if not spec["own"]:
        rebuilt = quasi(variance=spec["variance"]) if spec["name"] == "quasi" else resolve(spec["name"])
    elif given is None:
        raise InputError(f"This fit used your own family {spec['name']!r}, which is not saved. Pass it as family=.")
    else:
        rebuilt = given
    if given is not None:
        for key in ("name", "own", "variance", *("params", "columns", "response_width") * (spec["levels"] is None)):
            if (found := to_spec(given)[key]) != spec[key]:
                raise InputError(f"family= is not the family of this fit: its {key} is {found!r}, not {spec[key]!r}.")

    if link is None:
        link = given.link if given is not None and spec["own_link"] else spec["link"]
    if spec["own_link"] and (not isinstance(link, Link) or link.built_in):
        raise InputError(f"This fit used your own link {spec['link']!r}, which is not saved. Pass it as link=.")
    link = resolve_link(link)
    if (link.name, not link.built_in) != (spec["link"], spec["own_link"]):
        raise InputError(f"This fit used the link {spec['link']!r}, not {link.name!r}.")
    rebuilt = rebuilt.with_link(link)
    if spec["levels"] is None:
        return rebuilt
    counts, nominal = spec["response_width"] > 1, rebuilt.ordinal and spec["labels"] is not None
    return rebuilt.with_levels(spec["labels"] or spec["levels"], counts=counts, nominal=nominal)
