"""A user's own correlation, as a function of the distance between rows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from numbers import Real

import jax
import numpy as np
from jax import Array
from jax.tree_util import register_dataclass

from jaxglm.errors import InputError
from jaxglm.model.residuals.distance import ByDistance
from jaxglm.model.residuals.structure import Structure
from jaxglm.runtime.programs import own_settings

# The function is tried on this many points along a line, at each of these distances apart, in ranges.
_N_POINTS, _SPACINGS = 24, np.array([0.1, 0.4, 1.5])


@register_dataclass
@dataclass(frozen=True)
class _Own(ByDistance):
    function: Callable[..., Array] = field(metadata={"static": True})

    def decay(self, distance: Array, **shapes: Array) -> Array:
        return self.function(distance, **shapes)


def Correlation(function: Callable[..., Array], params: Mapping[str, float] | None = None) -> Structure:
    """Your own residual correlation, as a function of the distance between two rows.

    Pass it as `functions={"name": Correlation(...)}` and write `correlation="name(x + y | g)"`. Like `exp`, it has a
    `range`, and takes `nugget=True`.

    Args:
        function: `function(u, **params)` gives the correlation in JAX, where u is the distance over the range.
        params: Start values of any other parameters, by name. They must be positive, and stay so.
    """
    if not callable(function):
        raise InputError(f"Correlation needs a function of the distance, not {function!r}.")
    if not isinstance(params, Mapping | None):
        raise InputError(f"params must be a dict of start values, such as {{'power': 1.0}}, not {params!r}.")
    shapes = tuple((params or {}).items())
    for name, start in shapes:
        if name in ("range", "nugget") or not (isinstance(start, Real) and 0 < float(start) < np.inf):
            raise InputError(f"params needs positive numbers under names other than range and nugget, so not {name}.")
    _check_on_a_line(function, dict(shapes))
    return _Own(function, shapes=shapes)


def _check_on_a_line(function: Callable[..., Array], starts: dict[str, float]) -> None:
    """A fit would otherwise retreat from an impossible matrix to a range of 0, and report no correlation."""
    steps = np.arange(_N_POINTS)
    lags = np.abs(steps - steps[:, None])
    distances = np.multiply.outer(_SPACINGS, np.maximum(lags, 1))
    try:
        with own_settings():
            values = np.asarray(jax.jit(lambda u, shapes: function(u, **shapes))(distances, starts), float)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"Correlation could not call function({', '.join(['u', *starts])}) on a JAX array of distances: "
            f"{str(error).splitlines()[0].rstrip('.')}. Use jax.numpy in place of NumPy, and jnp.where in place of "
            "`if`. Any other argument needs a start value in params."
        ) from error
    if values.shape != distances.shape or not np.ptp(values):
        raise InputError("Correlation needs a function that changes with the distance. For a constant one, use cs(id).")
    if (outside := ~(np.abs(values) <= 1 + 1e-12)).any():
        raise InputError(
            f"A correlation lies between -1 and 1, but the function gives {values[outside][0]:.3g} at a distance of "
            f"{distances[outside][0]:g} ranges. Leave out any variance, since the fit estimates sigma."
        )
    if np.linalg.eigvalsh(np.where(lags > 0, values, 1)).min() < -1e-6:
        raise InputError(
            "The function is not positive definite: equally spaced rows would get a covariance matrix with a negative "
            "variance. Check its formula, and the start values in params."
        )
