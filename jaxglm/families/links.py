"""Links: the map from the linear predictor eta to the mean mu, with logarithms that hold in the tails."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxglm.errors import InputError
from jaxglm.families.names import look_up
from jaxglm.families.special import Real, log1mexp, log_normal_cdf, logistic_pair, softplus

Map = Callable[[Real], Real]


@dataclass(frozen=True, init=False, repr=False)
class Link:
    """A link function, given by its inverse: `Link(inverse=lambda eta: jnp.exp(-jnp.exp(-eta)))`.

    Args:
        inverse: mu as a monotone, elementwise JAX function of eta.
        forward: eta as a function of mu. Found numerically when left out.
        name: shown in summaries.
        log_inverse: log(mu) as a function of eta, where that can be had more accurately than from `inverse`.
        log_complement: log(1 - mu), likewise.
        unitless: False if eta carries the units of the response, as under the identity link.
        power: p, if mu is eta to the power p. It tells the search that a negative p has a pole at 0.
        edges: for a mean of 0 or 1 that the link reaches at a finite eta, that eta and the side of it (1 or -1) on
            which the mean is in range. The log link has `{1: (0, -1)}`. The search can then follow that edge.
    """

    name: str
    unitless: bool
    power: float | None
    edges: tuple[tuple[float, tuple[float, float]], ...]
    _inverse: Map
    _forward: Map | None
    _log_inverse: Map | None
    _log_complement: Map | None

    def __init__(
        self,
        inverse: Map,
        forward: Map | None = None,
        name: str | None = None,
        *,
        log_inverse: Map | None = None,
        log_complement: Map | None = None,
        unitless: bool = True,
        power: float | None = None,
        edges: Mapping[float, tuple[float, float]] | None = None,
    ) -> None:
        maps = {"inverse": inverse, "forward": forward, "log_inverse": log_inverse, "log_complement": log_complement}
        for role, function in maps.items():
            if not callable(function) and (function is not None or role == "inverse"):
                raise InputError(f"A link's {role} must be a function, not {function!r}.")
            vars(self)[f"_{role}"] = function
        vars(self).update(name=name or "custom", unitless=unitless and power is None, power=power)
        vars(self).update(edges=tuple((mu, tuple(edge)) for mu, edge in (edges or {}).items()))

    def __repr__(self) -> str:
        return f"Link({self.name})"

    def __reduce_ex__(self, protocol: Any) -> Any:
        return (resolve_link, (self.name,)) if self.built_in else super().__reduce_ex__(protocol)

    @property
    def built_in(self) -> bool:
        """Whether the name alone is enough to rebuild this link."""
        return LINKS.get(self.name) is self

    @property
    def is_identity(self) -> bool:
        return self.power == 1

    @property
    def has_pole(self) -> bool:
        """Whether the mean is infinite at eta = 0, so that it has no average over a normal eta."""
        return self.power is not None and self.power < 0

    def inverse(self, eta: Real) -> Real:
        """The mean at the linear predictor `eta`."""
        return self._inverse(eta)

    def forward(self, mu: Real) -> Real:
        """The linear predictor that gives the mean `mu`; NaN where there is none."""
        return self._forward(mu) if self._forward else _solve_for_eta(self._inverse, mu)

    def log_inverse(self, eta: Real) -> Real:
        """log(mu); NaN where mu is negative."""
        return self._log_inverse(eta) if self._log_inverse else _floored_log(self._inverse(eta))

    def log_complement(self, eta: Real) -> Real:
        """log(1 - mu); NaN where mu exceeds 1."""
        return self._log_complement(eta) if self._log_complement else _floored_log(1.0 - self._inverse(eta))


def _floored_log(x: Real) -> Real:
    """A user's inverse link rounds to 0 or 1 in the tails, where a zero count must not meet log(0)."""
    floor = 1e-60  # its fourth power is still a float64
    return jnp.log(jnp.where((x >= 0) & (x < floor), floor, x))


def _solve_for_eta(inverse: Map, mu: Real) -> Real:
    """Invert a monotone function by bisection within the best bracket of a geometric grid."""
    mu = jnp.asarray(mu, dtype=float)
    target = lax.stop_gradient(mu)
    powers = 2.0 ** np.arange(60, -61, -1)
    grid = jnp.asarray([*powers, 0.0, *-powers[::-1]], dtype=mu.dtype)  # descending, so ties go to a positive eta
    values = jax.vmap(inverse)(grid)

    def keep_best(best: tuple, interval: tuple) -> tuple:
        ends, at_ends = interval
        # An end outside the function's domain may hide a root too: search from the other end, as a last resort.
        flip = jnp.isnan(at_ends[0])
        ends, at_ends = jnp.where(flip, ends[::-1], ends), jnp.where(flip, at_ends[::-1], at_ends)
        near, far = at_ends[0] - target, at_ends[1] - target
        cost = jnp.where(jnp.sign(near) * jnp.sign(far) <= 0, jnp.abs(near - far), jnp.inf)
        cost = jnp.where(jnp.isfinite(far), cost, 1e200 * (1.0 + jnp.abs(near)))
        candidate = (cost, ends[0], ends[1], jnp.sign(near))
        return tuple(jnp.where(cost < best[0], new, old) for new, old in zip(candidate, best)), None

    intervals = tuple(jnp.stack([x[:-1], x[1:]], axis=1) for x in (grid, values))
    nothing = jnp.full_like(target, jnp.nan)
    (_, near, far, side), _ = lax.scan(keep_best, (jnp.full_like(target, jnp.inf), *[nothing] * 3), intervals)

    def halve(_: int, ends: tuple) -> tuple:
        middle = 0.5 * (ends[0] + ends[1])
        same_side = (inverse(middle) - target) * side > 0
        return jnp.where(same_side, middle, ends[0]), jnp.where(same_side, ends[1], middle)

    eta, _ = lax.fori_loop(0, 56, halve, (near, far))
    value, slope = jax.jvp(inverse, (eta,), (jnp.ones_like(eta),))
    found = jnp.abs(value - target) <= 1e-8 * (1.0 + jnp.abs(target))
    # The last term is zero; it carries the derivative in mu.
    return jnp.where(found, eta + (mu - target) / jnp.where(slope == 0, 1.0, slope), jnp.nan)


def _logit(mu: Real) -> Real:
    return jnp.log(mu) - jnp.log1p(-mu)


def _capped_exp(eta: Real) -> Real:
    """exp(eta), level from where its fourth power would overflow and turn 0 * derivative into NaN."""
    return jnp.exp(jnp.minimum(eta, 170.0))


def _log_cloglog(eta: Real) -> Real:
    far = eta < -15.0  # here log(1 - exp(-x)) is log(x) - x / 2 to full precision, and x may underflow
    x = _capped_exp(eta)
    return jnp.where(far, eta - 0.5 * x, log1mexp(jnp.where(far, 1.0, x)))


def _cauchy_cdf(eta: Real) -> Real:
    return jnp.arctan2(1.0, -eta) / math.pi


def _symmetric(name: str, cdf: Map, quantile: Map, log_cdf: Map) -> Link:
    return Link(cdf, quantile, name, log_inverse=log_cdf, log_complement=lambda eta: log_cdf(-eta))


def _power(name: str, inverse: Map, forward: Map, exponent: float) -> Link:
    """mu = eta^exponent. Its logarithm needs a positive eta, so sqrt keeps to the branch that R allows."""
    return Link(
        inverse,
        forward,
        name,
        log_inverse=lambda eta: exponent * jnp.log(eta),
        log_complement=lambda eta: jnp.log1p(-inverse(eta)),
        power=exponent,
        edges={0: (0.0, 1.0), 1: (1.0, -1.0)} if exponent > 0 else {1: (1.0, 1.0)},
    )


LINKS = {
    link.name: link
    for link in (
        _power("identity", lambda eta: eta, lambda mu: mu, 1.0),
        Link(
            jnp.exp,
            jnp.log,
            "log",
            log_inverse=lambda eta: eta,
            log_complement=lambda eta: log1mexp(-eta),
            edges={1: (0.0, -1.0)},
        ),
        _symmetric("logit", lambda eta: logistic_pair(eta)[0], _logit, lambda eta: -softplus(-eta)),
        _symmetric(
            "probit",
            lambda eta: 0.5 * lax.erfc(-math.sqrt(0.5) * eta),
            lambda mu: jax.scipy.special.ndtri(mu),
            log_normal_cdf,
        ),
        Link(
            lambda eta: -jnp.expm1(-_capped_exp(eta)),
            lambda mu: jnp.log(-jnp.log1p(-mu)),
            "cloglog",
            log_inverse=_log_cloglog,
            log_complement=lambda eta: -_capped_exp(eta),
        ),
        _symmetric(
            "cauchit", _cauchy_cdf, lambda mu: jnp.tan(math.pi * (mu - 0.5)), lambda eta: jnp.log(_cauchy_cdf(eta))
        ),
        _power("inverse", lambda eta: 1.0 / eta, lambda mu: 1.0 / mu, -1.0),
        _power("inverse_squared", lambda eta: 1.0 / jnp.sqrt(eta), lambda mu: 1.0 / (mu * mu), -0.5),
        _power("sqrt", jnp.square, jnp.sqrt, 2.0),
        Link(lambda eta: 1.0 + logistic_pair(eta)[0], lambda mu: _logit(mu - 1.0), "shifted_logit"),
    )
}


def resolve_link(link: str | Link) -> Link:
    """The link with this name (R's spellings too); a `Link` is returned as it is."""
    if isinstance(link, Link):
        return link
    if not isinstance(link, str):
        raise InputError(f"A link is a name or a Link, not {link!r}. For your own function use Link(inverse=f).")
    return look_up("link", link, LINKS, {"1/mu^2": "inverse_squared", "1/mu": "inverse"})
