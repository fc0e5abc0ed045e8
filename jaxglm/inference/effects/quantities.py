"""A family's mean, level probabilities or extra parameter on each row, with derivatives by autodiff."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxglm.errors import InputError
from jaxglm.families import Family, Link
from jaxglm.runtime.programs import program
from jaxglm.runtime.tiles import bucket, pad_rows

_TAIL = 6.5  # SDs of the normal beyond which nothing is left to integrate


def evaluate(
    family: Family,
    quantity: str,
    inputs: list[Any],
    trials: np.ndarray | None = None,
    *,
    weights: np.ndarray | None = None,
    along: list[Any] | None = None,
    gradient: bool = False,
) -> tuple[np.ndarray, list[np.ndarray]]:
    """The quantity, shaped (rows, k), and with `gradient` its derivative of that shape in each input.

    Args:
        family: Its mean is taken per trial.
        quantity: "response", "probs" or the name of an extra parameter.
        inputs: The linear predictor and the raw extra parameters, each a scalar or one value a row. One more, the
            SD of a normal term in the predictor, asks for the average over that term.
        trials: For the few families whose mean per trial depends on them.
        weights: For a user's family whose mean names them.
        along: A change in each input. The quantity is then replaced by its derivative in that direction.
        gradient: Whether to differentiate.
    """
    n_rows = len(inputs[0])
    size = max(bucket(n_rows), 64)

    def pad(values: Any) -> Any:
        return pad_rows(values if n_rows else np.zeros(1), size) if np.ndim(values) else float(values)

    grid = _grid(family, inputs[-1]) if len(inputs) > 1 + len(family.extra_names) else None
    rows = jax.tree.map(pad, (inputs, along, trials, weights))
    results = _evaluate(rows, grid, family=family, quantity=quantity, gradient=gradient)
    return jax.tree.map(lambda values: values[:n_rows], results)


def inverse_link(link: Link, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """mu and its slope."""
    mu, slope = _inverse_link(pad_rows(eta, max(bucket(len(eta)), 64)), link=link)
    return mu[: len(eta)], slope[: len(eta)]


@program
def _inverse_link(eta: Array, *, link: Link) -> tuple[Array, Array]:
    return jax.jvp(jax.vmap(link.inverse), (eta,), (jnp.ones_like(eta),))


def _grid(family: Family, sds: np.ndarray) -> tuple[float, int]:
    """The step and the nodes to each side for the trapezoid rule, which unlike Gauss's stays exact at a large SD."""
    if family.link.has_pole:
        raise InputError(
            f"Under the {family.link.name} link the mean has no finite average over normal random effects. Use "
            "random=False, or refit with link='log'."
        )
    largest = min(np.nanmax(sds, initial=0), 50.0) if family.link.unitless else 0.0
    step = 0.6 / max(largest, 1.0)
    return step, int(np.ceil((_TAIL + min(largest, 8.0)) / step))


@program
def _evaluate(rows: Any, grid: Any, *, family: Family, quantity: str, gradient: bool) -> Any:
    def one(inputs: list[Array], along: Any, trials: Any, weight: Any) -> Any:
        def plain(eta: Array, *raw: Array) -> Array:
            if quantity == "response":
                return jnp.atleast_1d(family.expected(eta, raw, trials, weight) / (1.0 if trials is None else trials))
            return (
                family.level_probabilities(eta, raw)
                if quantity == "probs"
                else jnp.atleast_1d(family.natural(raw)[quantity])
            )

        def averaged(inputs: list[Array]) -> Array:
            if grid is None:
                return plain(*inputs)
            (eta, *raw, sd), (step, n_nodes) = inputs, grid

            def add(node: Array, total: Array) -> Array:
                return total + step * jax.scipy.stats.norm.pdf(node * step) * plain(eta + sd * node * step, *raw)

            return jax.lax.fori_loop(-n_nodes, n_nodes + 1, add, jnp.zeros_like(plain(eta, *raw)))

        def value(inputs: list[Array]) -> Array:
            return averaged(inputs) if along is None else jax.jvp(averaged, (inputs,), (along,))[1]

        inputs, along = jax.tree.map(lambda a: jnp.asarray(a, float), (inputs, along))
        if not gradient:
            return value(inputs), []
        slopes, result = jax.jacfwd(lambda inputs: (value(inputs),) * 2, has_aux=True)(inputs)
        return result, slopes

    return jax.vmap(one, jax.tree.map(lambda a: 0 if jnp.ndim(a) else None, rows))(*rows)
