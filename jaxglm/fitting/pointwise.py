"""A family's functions applied to NumPy rows, through one padded program for each set of quantities."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxglm.families import Family
from jaxglm.families.saturated import highest
from jaxglm.runtime.programs import program
from jaxglm.runtime.tiles import bucket, pad_rows

_LIKE_THE_RESPONSE = ("mean", "mean_slope", "variance")


def pointwise(
    family: Family,
    wanted: tuple[str, ...],
    eta: np.ndarray,
    raw: tuple[Any, ...] = (),
    y: np.ndarray | None = None,
    trials: np.ndarray | None = None,
    weights: np.ndarray | None = None,
) -> list[np.ndarray]:
    """The `wanted` quantities for each row. The other arrays are scalars, or broadcast to the shape of `eta`.

    They are "mean", "mean_slope" (in eta), "variance", "deviance", "log_density", "score" and "curvature" (in eta),
    "mean_slopes", "scores" and "curvatures" (in eta and each extra parameter), "cdf", "survival", "log_cdf",
    "log_survival", "quantile" (at the probability y), and the levels' "probabilities".

    A response of several columns has them along the axis before the rows', and so have its mean, that mean's slope in
    eta, and its variance. Other vectors and matrices follow the rows.
    """
    shape = np.shape(eta)
    if not (n_rows := np.size(eta)):
        return [np.zeros(shape) for _ in wanted]
    size = max(bucket(n_rows), 64)

    def padded(values: Any) -> Any:
        return (
            pad_rows(np.broadcast_to(np.asarray(values, float), shape).reshape(-1), size)
            if np.ndim(values)
            else float(values)
        )

    # The columns of a response travel as a tuple, so that each is padded like any other array of rows.
    parts = y if y is None or family.response_width == 1 else tuple(np.moveaxis(y, -2, 0) if np.ndim(y) > 1 else y)
    rows = jax.tree.map(padded, (eta, raw, parts, trials, weights))
    found = [v[:n_rows].reshape(*shape, *v.shape[1:]) for v in _pointwise(*rows, family=family, wanted=wanted)]
    return [
        np.swapaxes(v, -1, -2) if name in _LIKE_THE_RESPONSE and shape and v.ndim > len(shape) else v
        for name, v in zip(wanted, found)
    ]


@program
def _pointwise(*rows: Any, family: Family, wanted: tuple[str, ...]) -> list[Array]:
    def one(eta: Array, raw: tuple[Array, ...], y: Any, trials: Any, weight: Any) -> list[Array]:
        y, n_extras = jnp.stack(y) if isinstance(y, tuple) else y, len(family.extra_names)
        inputs = (eta, *raw[:n_extras])

        def of_inputs(method: Any, *first: Any) -> Any:
            return lambda values: method(*first, values[0], (*values[1:], *raw[n_extras:]), trials, weight)

        def log_density(eta: Array) -> Array:
            return family.log_density(y, eta, raw, trials, weight)

        def deviance() -> Array:
            if family.has_deviance:
                return family.unit_deviance(y, eta, raw, trials, weight)
            return 2 * (highest(log_density, eta) - log_density(eta))

        quantities: dict[str, Any] = {
            "mean": lambda: family.expected(eta, raw, trials, weight),
            "mean_slope": lambda: jax.jacfwd(family.expected)(eta, raw, trials, weight),
            "mean_slopes": lambda: jax.jacfwd(of_inputs(family.expected))(jnp.stack(inputs)),
            "variance": lambda: family.var(eta, raw, trials, weight),
            "deviance": deviance,
            "log_density": lambda: log_density(eta),
            "score": lambda: jax.jacfwd(log_density)(eta),
            "curvature": lambda: -jax.jacfwd(jax.jacfwd(log_density))(eta),
            "scores": lambda: jax.jacfwd(of_inputs(family.log_density, y))(jnp.stack(inputs)),
            "curvatures": lambda: -jax.jacfwd(jax.jacfwd(of_inputs(family.log_density, y)))(jnp.stack(inputs)),
            "log_cdf": lambda: family.log_distribution(y, eta, raw, trials, weight),
            "log_survival": lambda: family.log_survival(y, eta, raw, trials, weight),
            "survival": lambda: jnp.exp(family.log_survival(y, eta, raw, trials, weight)),
            "quantile": lambda: family.quantile(y, eta, raw, trials, weight),
            "cdf": lambda: family.distribution(y, eta, raw, trials, weight),
            "probabilities": lambda: family.level_probabilities(eta, raw),
        }
        return [quantities[name]() for name in wanted]

    return jax.vmap(one, jax.tree.map(lambda a: 0 if jnp.ndim(a) else None, rows))(*rows)


@program
def natural(raw: tuple[Any, ...], *, family: Family) -> dict[str, Array]:
    """The extra parameters on their natural scales."""
    return family.natural(raw)
