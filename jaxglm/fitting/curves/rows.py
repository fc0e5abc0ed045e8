"""A curve and its slopes on NumPy rows, through one compiled program."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxglm.design.row_products import runs
from jaxglm.families import Family
from jaxglm.families.curve import curve_of
from jaxglm.fitting.columns import Columns
from jaxglm.fitting.curves.expression import Expression
from jaxglm.runtime.programs import program
from jaxglm.runtime.tiles import TILE, pad_rows


class CurveRows(NamedTuple):
    """`slopes` has a row for each parameter, and `inputs` one for each self-starting call and then each phase."""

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


def curve_at(family: Family, eta: np.ndarray, raw: tuple[Any, ...]) -> CurveRows:
    """A family's curve at these predictors."""
    curve = curve_of(family)
    columns = [family.column(name, raw) for name in curve.columns]
    return curve_rows(curve, [eta, *raw[: len(curve.parameters) - 1]], columns, len(eta))


def tangent_root(columns: Sequence[Columns], slopes: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
    """R in J = QR, where J holds the curve's slopes in the solver's coefficients. It keeps digits that J'J loses.

    `slopes` has a row for each parameter. If it covers only some rows of the data, `rows` gives their positions.
    """
    rows = np.arange(slopes.shape[1]) if rows is None else rows
    root: Any = np.zeros((0, sum(len(each.kept) for each in columns)))
    for span in runs(len(rows), root.shape[1]):
        blocks = []
        for each, slope in zip(columns, slopes):
            stored = jax.tree.map(lambda a, span=span: np.asarray(a)[..., rows[span]], each.predictor.stored)
            units = np.eye(len(each.kept), each.predictor.width)
            blocks.append(replace(each.predictor, stored=stored).times_on_host(units) * slope[span])
        root = np.linalg.qr(np.vstack([root, np.vstack(blocks).T]), mode="r")
    return root


def sampled_rows(n_rows: int, size: int = TILE) -> np.ndarray:
    """The positions of at most `size` rows, the same on every call."""
    return np.arange(n_rows) if n_rows <= size else np.sort(np.random.default_rng(0).choice(n_rows, size, False))


@program
def _on_tile(rows: Any, *, curve: Expression) -> tuple[Any, ...]:
    def one(*values: Any) -> tuple[Any, ...]:
        value, slopes = jax.value_and_grad(curve, range(len(curve.parameters)))(*values)
        parts = [*(call.input for call in curve.self_starting), *curve.phases]
        return value, jnp.stack(slopes), jnp.array([curve(*values, part=part) for part in parts])

    return jax.vmap(one, out_axes=(0, 1, 1))(*rows)
