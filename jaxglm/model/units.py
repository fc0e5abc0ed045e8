"""The size of a typical change in the linear predictor, which makes the solver blind to the response's units."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxglm.families import Family

_POWERS = {"identity": 1.0, "inverse": -1.0, "inverse_squared": -2.0, "sqrt": 0.5}


def without_outliers(family: Family, y: Any) -> Any:
    """The response with wild values pulled in, for a family that may be heavy-tailed enough to ignore them."""
    if family.classical or family.discrete or family.link.name != "identity":
        return y
    xp = np if isinstance(y, np.ndarray) else jnp
    sample = xp.sort(y[:: len(y) // 1024 + 1])
    low, high = sample[len(sample) // 4], sample[3 * len(sample) // 4]
    return xp.where(high > low, y.clip(low - 2 * (high - low), high + 2 * (high - low)), y)


def predictor_unit(family: Family, y: Any) -> Any:
    """The response's SD, carried through a power link. Other links give a predictor with no units."""
    if family.link.unitless or family.ordinal or family.uses_trials:
        return 1.0
    xp, y = np if isinstance(y, np.ndarray) else jnp, without_outliers(family, y)
    power, spread, size = _POWERS[family.link.name], y.std(), xp.abs(y).mean()
    size = xp.where(size > 0, size, 1.0)
    return xp.where(spread > 1e-12 * size, spread, size) * size ** (power - 1)
