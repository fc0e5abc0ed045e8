"""The sizes of typical changes in the linear predictor, which make the solver blind to the data's units."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxglm.families import Family, Link
from jaxglm.model.predictor import Predictor
from jaxglm.runtime.control import namespace
from jaxglm.runtime.programs import program

_RESISTANT_PASSES = 6


def has_units(family: Family) -> bool:
    return not (family.link.unitless or family.has_levels or family.uses_trials)


def is_location(family: Family) -> bool:
    """Whether the predictor is the centre of a response that may lie anywhere."""
    return family.link.is_identity and not family.discrete and family.support.low == -np.inf


def without_outliers(family: Family, y: Any) -> Any:
    """The values with wild ones pulled in, for a family that may be heavy-tailed enough to ignore them."""
    if not family.may_have_outliers:
        return y
    xp = namespace(y)
    sample = xp.sort(y if len(y) <= 1024 else y[np.random.default_rng(0).integers(len(y), size=1024)])
    low, high = sample[len(sample) // 4], sample[3 * len(sample) // 4]
    return xp.where(high > low, y.clip(low - 2 * (high - low), high + 2 * (high - low)), y)


def unexplained(family: Family, values: Any, fit: Callable[[Any], Any]) -> Any:
    """What is left of the values after the least-squares `fit`, repeated so that outliers lose their pull."""
    left = values - fit(values)
    if not family.may_have_outliers:
        return left
    if namespace(left) is jnp:
        return jax.lax.fori_loop(0, _RESISTANT_PASSES, lambda _, left: left - fit(without_outliers(family, left)), left)
    for _ in range(_RESISTANT_PASSES):
        left = left - fit(without_outliers(family, left))
    return left


def predictor_unit(family: Family, y: Any, spread_of: Any = None) -> Any:
    """The SD of the response, or of `spread_of`, carried through the link. It is 1 if the predictor has no units."""
    if not has_units(family):
        return 1.0
    xp, y = namespace(y), without_outliers(family, y)
    spread, size = (y if spread_of is None else without_outliers(family, spread_of)).std(), xp.abs(y).mean()
    size = xp.where(size > 0, size, 1.0)
    if family.link.power is not None:
        slope = size ** (1 / family.link.power - 1)
    else:
        slope = (program(_link_slope) if xp is np else _link_slope)(size, link=family.link)
    return xp.where(spread > 1e-12 * size, spread, size) * slope


def _link_slope(mu: Any, *, link: Link) -> Any:
    slope = jnp.abs(jax.jacfwd(link.forward)(mu))
    return jnp.where(jnp.isfinite(slope) & (slope > 0), slope, 1.0)


def effects_unit(family: Family, y: Any, offset: Any, mean: Predictor, penalised: Any = None) -> Any:
    """Like `predictor_unit`, for what the fixed part leaves. A steep trend must not make the groups look alike."""
    if not has_units(family):
        return 1.0

    plain = 1.0 if penalised is None else 1.0 - penalised  # only these columns are orthogonal

    def fit(values: Any) -> Any:
        if namespace(y) is np:
            return mean.times_on_host(plain * mean.project_on_host(values), len(y))
        padding = (0, mean.stored.dense.shape[1] - len(y))
        return mean.times(plain * mean.project(jnp.pad(values, padding), jnp.pad(jnp.ones(len(y)), padding)))[: len(y)]

    target = y - offset if offset is not None and family.link.is_identity else y
    return predictor_unit(family, y, unexplained(family, target, fit))
