"""`Family`: a log-density for one observation, with its link, extra parameters and optional companions."""

import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.errors import ConcretizationTypeError, TracerArrayConversionError

from jaxglm.errors import InputError
from jaxglm.families.links import LINKS, Link, resolve_link
from jaxglm.families.signature import LEADING, SHARED, Call, plan_call
from jaxglm.families.special import Real
from jaxglm.families.support import Support, resolve_support

Raw = tuple[Real, ...]
"""The extra parameters on their link scales, one entry for each of `Family.extra_names`."""


@dataclass(frozen=True)
class Traits:
    """What the built-in families declare beyond their functions: R's conventions, and how to rebuild them."""

    constructor: str | None = None  # the function of `jaxglm.families` that builds the family
    classical: bool = False
    dispersion: str | None = None
    dispersion_power: float = 1.0  # the extra parameter is R's dispersion to this power
    variance_function: str | None = None  # of a quasi family
    levels: int | None = None  # of an ordinal family
    inner: "Family | None" = None  # the family that a combinator wraps
    canonical_link: str | None = None  # under it, the observed information is the expected
    limit: str | None = None  # the family that this one becomes at an end of its extra parameter's range
    precisions: bool = False  # a weight divides the dispersion, which the family's functions then receive
    zero_mass: bool = False  # continuous, except that the density at 0 is a probability


class Family:
    """A response distribution, written as pure JAX functions of one observation.

    Each function receives what it names: `y`, `mu`, `eta`, `trials`, `weights`, `key`, `link` and the extra
    parameters on their natural scales. The leading arguments shown below may go by any names. Families are immutable,
    and equal ones share compiled programs.

    Args:
        logpdf: `(y, mu, ...)`, the log-density. If it names `trials`, y counts successes and mu is a probability.
            If it names `weights` it applies them itself; otherwise a weight multiplies it.
        link: a name or a `Link`.
        params: each extra parameter's name and link, such as `{"scale": "log"}`.
        sample: `(key, mu, ...)`, one draw for each element of the array mu. Needed for simulation and bootstraps.
        mean: `(mu, ...)`, the mean of y. Without it, predictions are mu.
        variance: `(mu, ...)`, the variance of y. Needed for Pearson residuals.
        cdf: `(y, mu, ...)`, P(Y <= y). Needed for quantile residuals.
        discrete: whether y takes whole numbers, so that the density is a probability.
        support: the possible responses, as a (low, high) pair with its ends included or a NumPy predicate.
        deviance: `(y, mu, ...)`, the unit deviance. Needed for deviance residuals.
        name: shown in summaries.
        start: where the search starts the extra parameters, on their natural scales: a dict by name, or a JAX
            function from the whole response to such a dict. Those left out are found automatically.
        log_concave: True promises a single maximum, which spares the search its other starts.
        traits: set by the built-in families.
    """

    name: str
    link: Link
    discrete: bool
    support: Support
    traits: Traits
    start: Callable | tuple[tuple[str, float], ...]
    log_concave: bool
    extra_names: tuple[str, ...]
    _params: dict[str, Link]
    _calls: dict[str, Call]
    _key: tuple
    _hash: int
    _token: uuid.UUID

    def __init__(
        self,
        logpdf: Callable,
        link: str | Link = "identity",
        params: Mapping[str, str | Link] | None = None,
        sample: Callable | None = None,
        mean: Callable | None = None,
        variance: Callable | None = None,
        cdf: Callable | None = None,
        discrete: bool = False,
        support: tuple[float | None, float | None] | Callable | Support | None = None,
        deviance: Callable | None = None,
        name: str | None = None,
        *,
        start: Mapping[str, float] | Callable | None = None,
        log_concave: bool = False,
        traits: Traits | None = None,
    ) -> None:
        links = _parameter_links({} if params is None else params)
        optional = {"sample": sample, "mean": mean, "variance": variance, "cdf": cdf, "deviance": deviance}
        functions = {"logpdf": logpdf} | {role: f for role, f in optional.items() if f is not None}
        calls = {role: plan_call(role, function, list(links)) for role, function in functions.items()}
        _check_logpdf(calls["logpdf"], links)
        traits = traits or Traits()
        settings = {
            "name": name or "custom",
            "link": resolve_link(link),
            "discrete": bool(discrete),
            "support": resolve_support(support, bool(discrete)),
            "traits": traits,
            "start": start if callable(start) else _start_pairs(start, links),
            "log_concave": bool(log_concave or traits.classical),
        }
        key = (*settings.values(), tuple(links.items()), tuple(functions.items()))
        extra_names = tuple(links) * ((traits.levels or 2) - 1)
        vars(self).update(settings, extra_names=extra_names, _params=links, _calls=calls)
        vars(self).update(_key=key, _hash=hash(key), _token=uuid.uuid4())
        if self.ordinal and self.link.built_in and self.link.name not in ("logit", "probit", "cloglog", "cauchit"):
            raise InputError(f"An ordinal link is logit, probit, cloglog, cauchit or your own, not {self.link.name!r}.")

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError("A Family is immutable; use with_link or build another.")

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Family) and self._key == other._key)

    def __repr__(self) -> str:
        return f"Family({self.name}, link={self.link.name}{''.join(f', {name}' for name in self._params)})"

    def __reduce__(self) -> tuple:
        return _unpickle, (self._token, self._arguments())

    def _arguments(self) -> dict[str, Any]:
        names = ("name", "link", "params", "discrete", "support", "traits", "start", "log_concave")
        settings = {name: getattr(self, name) for name in names}
        return settings | {role: call.function for role, call in self._calls.items()}

    def _replace(self, **changes: Any) -> "Family":
        return Family(**self._arguments() | changes)

    def with_link(self, link: str | Link) -> "Family":
        """The same family under another link."""
        link = resolve_link(link)
        if link == self.link:
            return self
        inner = self.traits.inner
        traits = replace(self.traits, inner=inner and inner.with_link(link))
        return self._replace(link=link, traits=traits)

    def with_levels(self, levels: int) -> "Family":
        """An ordinal family sized for a response with this many levels; any other family as it is."""
        if not self.ordinal:
            return self
        if levels < 2:
            raise InputError(f"An ordinal response needs at least 2 levels, not {levels}.")
        traits, support = replace(self.traits, levels=int(levels)), replace(self.support, high=levels - 1)
        return self._replace(traits=traits, support=support)

    def with_precisions(self) -> "Family":
        """The family as a GLM has it, where the variance is dispersion * V(mu) / weight."""
        if self.uses_weights or not self.dispersion:
            return self
        return self._replace(traits=replace(self.traits, precisions=True))

    @property
    def params(self) -> dict[str, Link]:
        """The link of each extra parameter, in order."""
        return dict(self._params)

    @property
    def base(self) -> "Family":
        """The family inside any zero inflation, hurdle or truncation."""
        return self.traits.inner.base if self.traits.inner else self

    @property
    def uses_trials(self) -> bool:
        """Whether y counts successes out of a number of trials."""
        return self.base._calls["logpdf"].names("trials")

    @property
    def mean_is_probability(self) -> bool:
        return self.uses_trials or self.traits.variance_function == "mu(1-mu)"

    @property
    def uses_weights(self) -> bool:
        """Whether the density applies the weights itself (as precisions), rather than being multiplied by them."""
        return self.traits.precisions or self._calls["logpdf"].names("weights")

    @property
    def classical(self) -> bool:
        """Whether R's `glm` or `glm.nb` fits this family, with standard errors from the expected information."""
        return self.traits.classical

    @property
    def dispersion(self) -> str | None:
        """The extra parameter that R estimates from the Pearson residuals."""
        return self.traits.dispersion

    @property
    def quasi(self) -> bool:
        """Whether `log_density` is only an extended quasi-likelihood."""
        return self.traits.variance_function is not None

    @property
    def is_linear(self) -> bool:
        """Whether this is the built-in gaussian with the identity link."""
        return self.traits.constructor == "gaussian" and self.link is LINKS["identity"]

    @property
    def ordinal(self) -> bool:
        """Whether y is the 0-based code of an ordered level."""
        return self.traits.constructor == "ordinal"

    @property
    def is_own(self) -> bool:
        """Whether the density, inside any combinators, is the user's."""
        return self.base.traits.constructor is None

    @property
    def has_canonical_link(self) -> bool:
        return self.link.built_in and self.link.name == self.traits.canonical_link

    @property
    def is_count(self) -> bool:
        """Whether the response counts events, so that 0, and all of any trials, are ordinary values."""
        return (self.discrete and not self.ordinal) or self.traits.variance_function in ("mu", "mu(1-mu)")

    @property
    def edges(self) -> tuple[tuple[float, float], ...]:
        """Each eta at which mu leaves its range while the likelihood stays finite, with the side that is allowed."""
        if self.is_own or not self.is_count:  # in a user's density, mu need not be the mean
            return ()
        return tuple(edge for mu, edge in self.link.edges if mu == 0 or self.mean_is_probability)

    @property
    def restarts(self) -> list[np.ndarray]:
        """Moves of the raw extra parameters, from a maximum, that may lead to a higher one.

        Nothing is known of a user's density, so each of its parameters is moved both ways.
        """
        base = self.base
        n_own = len(base.extra_names) if self.is_own and not base.log_concave else 0
        return [sign * unit for unit in 2 * np.eye(n_own, len(self.extra_names)) for sign in (1, -1)]

    @property
    def may_have_outliers(self) -> bool:
        """Whether the tails may be heavy enough to ignore a far row, so that the mean's fit can have several maxima."""
        return self.link.is_identity and not (self.log_concave or self.discrete)

    def raw_start(self, y: Real) -> dict[int, Real]:
        """The start values that were given, on their link scales, by position in `extra_names`."""
        pairs = _start_pairs(self.start(y), self._params) if callable(self.start) else self.start
        inner = self.traits.inner.raw_start(y) if self.traits.inner else {}
        return inner | {self.extra_names.index(name): self._params[name].forward(1.0 * value) for name, value in pairs}

    has_sample = property(lambda self: "sample" in self._calls, doc="Whether `draw` is available.")
    mean_uses_weights = property(lambda self: self.has_mean and self._calls["mean"].names("weights"))
    has_mean = property(lambda self: "mean" in self._calls, doc="Whether `expected` is known to be the mean of y.")
    has_variance = property(lambda self: "variance" in self._calls, doc="Whether `var` is available.")
    has_cdf = property(lambda self: "cdf" in self._calls, doc="Whether `distribution` is available.")
    has_deviance = property(lambda self: "deviance" in self._calls, doc="Whether `unit_deviance` is available.")

    def raw_dispersion(self, value: Any) -> Any:
        """The raw value of the `dispersion` parameter at which R's dispersion is `value`."""
        with np.errstate(divide="ignore"):
            return self.traits.dispersion_power * np.log(value)

    def natural(self, raw: Raw) -> dict[str, Real]:
        """The extra parameters on their natural scales."""
        return {name: self._natural(name, raw) for name in self._params}

    def _natural(self, name: str, raw: Raw) -> Real:
        if self.ordinal:  # the first threshold, then the logs of the gaps
            steps = jnp.broadcast_arrays(raw[0], *map(jnp.exp, raw[1:]))
            return jnp.cumsum(jnp.stack(steps, axis=-1), axis=-1)
        return self._params[name].inverse(raw[self.extra_names.index(name)])

    def _apply(self, role: str, eta: Real, raw: Raw, trials: Real, weight: Real = None, **given: Real) -> Real:
        """Call one of the family's functions, computing only the arguments that it names."""
        if role not in self._calls:
            raise InputError(self._missing(role))
        if self.traits.precisions and weight is not None:
            raw = (raw[0] - self.traits.dispersion_power * jnp.log(jnp.where(weight > 0, weight, 1.0)),)
        given.update(eta=eta, raw=raw, link=self.link, family=self)
        given.update(trials=1.0 if trials is None else trials, weights=1.0 if weight is None else weight)

        def value_of(name: str) -> Real:
            if name in given:
                return given[name]
            return self.link.inverse(eta) if name == "mu" else self._natural(name, raw)

        try:
            return self._calls[role](value_of)
        except (TracerArrayConversionError, ConcretizationTypeError) as error:
            raise InputError(
                f"The {self.name} family's {role} must be written in JAX: use jax.numpy and jax.scipy in place of "
                "NumPy, SciPy and math, and jnp.where in place of `if`."
            ) from error

    def _missing(self, role: str) -> str:
        problem = f"The {self.name} family has no {role} function"
        if self.quasi:
            return f"{problem}: it gives a mean and a variance but no distribution. Try nbinom2 or betabinomial."
        return f"{problem}. Add one: Family(..., {role}=lambda {', '.join(LEADING[role])}, ...: ...)."

    def log_density(self, y: Real, eta: Real, raw: Raw = (), trials: Real = None, weight: Real = None) -> Real:
        """The weighted log-density of one observation, with every constant; NaN or -inf at an impossible eta."""
        value = self._apply("logpdf", eta, raw, trials, weight, y=y)
        if weight is None or self._calls["logpdf"].names("weights"):
            return value
        return (jnp.sign(weight) if self.traits.precisions else weight) * value

    def draw(self, key: Real, eta: Real, raw: Raw = (), trials: Real = None, weight: Real = None) -> Real:
        """One response for each element of the array `eta`."""
        shape = jnp.shape(eta)
        raw = tuple(jnp.broadcast_to(value, shape) for value in raw)
        draws = jnp.asarray(self._apply("sample", eta, raw, trials, weight, key=key), dtype=float)
        if draws.shape != shape:
            raise InputError(f"The {self.name} family's sample returned shape {draws.shape}; mu has shape {shape}.")
        return draws

    def expected(self, eta: Real, raw: Raw = (), trials: Real = None, weight: Real = None) -> Real:
        """The mean of one observation (a count, where there are trials); mu a trial for a family without `mean`."""
        if self.has_mean:
            return self._apply("mean", eta, raw, trials, weight)
        return self.link.inverse(eta) if trials is None else trials * self.link.inverse(eta)

    def var(self, eta: Real, raw: Raw = (), trials: Real = None, weight: Real = None) -> Real:
        """The variance of one observation. The weight enters only where it is a precision (`uses_weights`)."""
        return self._apply("variance", eta, raw, trials, weight)

    def distribution(self, y: Real, eta: Real, raw: Raw = (), trials: Real = None, weight: Real = None) -> Real:
        """P(Y <= y) for one observation."""
        return self._apply("cdf", eta, raw, trials, weight, y=y)

    def unit_deviance(self, y: Real, eta: Real, raw: Raw = (), trials: Real = None, weight: Real = None) -> Real:
        """The weighted deviance of one observation; for R's families, R's, which is free of the dispersion."""
        value = self._apply("deviance", eta, raw, trials, weight, y=y)
        return value if weight is None or self._calls["deviance"].names("weights") else weight * value

    def level_probabilities(self, eta: Real, raw: Raw) -> Real:
        """The probability of each level of an ordinal response, along a new last axis."""
        if not self.ordinal:
            raise InputError(f"The {self.name} family has no levels; only ordinal does.")
        codes = np.arange(len(raw) + 1.0)
        return jnp.exp(self.log_density(codes, jnp.expand_dims(eta, -1), tuple(jnp.expand_dims(r, -1) for r in raw)))

    def check_response(self, y: Any, trials: Any = None, label: str = "y") -> None:
        """Raise `InputError`, naming `label` and the values at fault, if the family cannot produce `y`."""
        limit = (1.0 if trials is None else np.asarray(trials, dtype=float)) if self.uses_trials else None
        y = np.atleast_1d(np.asarray(y, dtype=float))
        self.support.check(y, limit, label, self.name)
        base = self.base
        # Counts that were wrapped as if continuous would fit without complaint, to the wrong likelihood.
        wrapped_as_continuous = base is not self and self.is_own and not base.discrete
        if wrapped_as_continuous and base.support.contains(np.zeros(1))[0] and np.all(y == np.rint(y)):
            raise InputError(
                f"The response {label!r} has only whole numbers, but {self.name} treats your family as continuous. "
                "For counts, build it with Family(..., discrete=True); otherwise give a support that excludes 0."
            )


def _parameter_links(params: Mapping[str, str | Link]) -> dict[str, Link]:
    if not isinstance(params, Mapping):
        raise InputError(f"params must map each name to its link, as in {{'scale': 'log'}}, not {params!r}.")
    for name in params:
        if name in ("y", "key", *SHARED):
            raise InputError(f"An extra parameter cannot be called {name!r}: that argument has its own meaning.")
    return {name: resolve_link(link) for name, link in params.items()}


def _start_pairs(start: Any, params: Mapping[str, Link]) -> tuple[tuple[str, Any], ...]:
    pairs = tuple(start.items()) if isinstance(start, Mapping) else start or ()
    if not isinstance(pairs, tuple) or not all(np.ndim(value) == 0 and name in params for name, value in pairs):
        raise InputError(f"start must give one number by name for any of {', '.join(params)}, not {start!r}.")
    return pairs


def _check_logpdf(logpdf: Call, params: Mapping[str, Link]) -> None:
    """Whatever the density does not receive cannot be estimated."""
    if not logpdf.names("y") or not (logpdf.names("mu") or logpdf.names("eta")):
        raise InputError(
            "The family's logpdf must take the response and the mean: logpdf(y, mu, ...) or (y, eta, ...)."
        )
    for name in params:
        if not logpdf.names(name) and not logpdf.names("raw"):
            raise InputError(f"params declares {name!r}, but the family's logpdf has no argument of that name.")


@lru_cache(maxsize=64)
def _copies(token: uuid.UUID) -> list[Family]:
    return []


def _unpickle(token: uuid.UUID, arguments: dict[str, Any]) -> Family:
    """Unpickled lambdas never compare equal, so a worker keeps its first copy of a family and compiles it once."""
    copies = _copies(token)
    if not copies:
        copies.append(Family(**arguments))
    return copies[0]
