"""A curve and its slopes on NumPy rows, through one compiled program."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxglm.fitting.curves.expression import Expression
from jaxglm.runtime.programs import program
from jaxglm.runtime.tiles import TILE, pad_rows


class CurveRows(NamedTuple):
    """`slopes` has a row for each parameter, and `inputs` one for each self-starting call."""

    values: np.ndarray
    slopes: np.ndarray
    inputs: np.ndarray


def curve_rows(curve: Expression, parameters: Sequence[Any], columns: Sequence[np.ndarray], n_rows: int) -> CurveRows:
    """Each parameter is a number or has a value for each row. Two sizes of program serve every table."""
    rows = np.empty((len(parameters) + len(columns), n_rows))
    for row, values in zip(rows, (*parameters, *columns)):
        row[:] = values
    size = 256 if n_rows <= 256 else TILE
    tiles = [_on_tile(pad_rows(rows[:, first : first + size], size), curve=curve) for first in range(0, n_rows, size)]
    return CurveRows(*(np.concatenate(parts, axis=-1)[..., :n_rows] for parts in zip(*tiles)))


@program
def _on_tile(rows: Any, *, curve: Expression) -> tuple[Any, ...]:
    def one(*values: Any) -> tuple[Any, ...]:
        value, slopes = jax.value_and_grad(curve, range(len(curve.parameters)))(*values)
        return value, jnp.stack(slopes), jnp.array([curve(*values, part=call.input) for call in curve.self_starting])

    return jax.vmap(one, out_axes=(0, 1, 1))(*rows)
