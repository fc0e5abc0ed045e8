"""Why a curve has no proper estimate: coefficients that the data do not determine, or a corner in the curve."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxglm.families import Family
from jaxglm.fitting.columns import Columns
from jaxglm.fitting.curves.expression import Expression
from jaxglm.fitting.curves.rows import curve_at, sampled_rows, tangent_root

_SAMPLE = 4096
_FLAT = 1e-7  # R's tolerance for a singular gradient
_UNFELT = 1e-9  # a coefficient has no effect if a large change in it moves the curve by less than this share
_LONG_STEP = 0.2  # in a parameter's unit; a step this long that gains nothing is on its way to infinity


@np.errstate(all="ignore")
def undetermined_coefficients(
    family: Family, columns: Sequence[Columns], eta: np.ndarray, raw: tuple[Any, ...], steps: Sequence[np.ndarray]
) -> list[tuple[int, str]]:
    """The predictor's number and the column of each coefficient that can change while the curve stays the same.

    That is so where parameters stand in for each other, as in `a * exp(b + c * x)`, and where they run towards a limit
    of the curve, as those of `Vm * x / (K + x)` do on a straight line.

    Args:
        family: One with a curve.
        columns: Of each predictor.
        eta: The first parameter on each row.
        raw: The others, the extra parameters and the family's columns.
        steps: Each predictor's part of a last Newton step that gains nothing; empty if the search did not converge.
    """
    n_rows, columns = len(eta), columns[: len(family.means)]
    sizes = [max(np.abs(own).max() / each.predictor.unit, 1) for own, each in zip([eta, *raw], columns)]
    ranks = [len(each.kept) for each in columns]
    # What some rows determine, all do. So a long table is read whole only if a sample leaves a doubt.
    for size in sorted({min(n_rows, _SAMPLE * (1 + sum(ranks) // 100)), n_rows}):
        rows = sampled_rows(n_rows, size)
        values, slopes, _ = curve_at(family, eta[rows], tuple(own[rows] if np.ndim(own) else own for own in raw))
        flat = _flat_directions(tangent_root(columns, slopes, rows), np.repeat(sizes, ranks) / np.linalg.norm(values))
        if not flat.size:
            break
    found = []
    for index, (each, moves) in enumerate(zip(columns, np.split(flat, np.cumsum(ranks)[:-1]))):
        reach = np.abs(each.times(steps[index], n_rows)).max() / each.predictor.unit if steps else 0
        if reach > max(_LONG_STEP, 1e-3 * sizes[index]):
            moves = np.column_stack([moves, steps[index][: len(moves)]])
        to_coef = each.to_coef[:, : len(moves)]
        changes = np.abs(to_coef @ moves) / np.linalg.norm(to_coef, axis=1, keepdims=True)
        found += [(index, each.names[j]) for j in each.kept[(changes > 1e-2 * changes.max(0, initial=0)).any(1)]]
    return found


def undetermined_advice(names: Sequence[str]) -> str:
    return (
        f"The data do not determine {', '.join(names)}: other values give the same curve, or as good a fit, so there "
        "is no estimate. Either parameters stand in for each other, or the data do not reach the part of the curve "
        "that these describe. Replace one of them by a number in the formula, or use a simpler curve."
    )


def unconverged_advice(curve: Expression) -> str:
    """What to do about a search that did not converge, though the data determine every coefficient."""
    for part in curve.corners():
        if names := [name for name in part.names if name in curve.parameters]:
            return (
                f"The curve has a corner at {part.text[:200]}. The best fit often puts a corner exactly on a row of "
                f"the data, where the likelihood has no derivative in {' or '.join(names)}. Write the estimate of the "
                "corner's place as a number in the formula, and the other parameters can be fitted given that place."
            )
    return "The curve may have a kink, or more parameters than the data support: simplify it, or change start=."


def _flat_directions(root: np.ndarray, reaches: np.ndarray) -> np.ndarray:
    """Columns that span the null space of the slopes, whose R factor is `root`.

    `reaches` has a large change in each coefficient, divided by the length of the curve's vector of values.
    """
    if not root.size or not np.isfinite(root).all():
        return np.zeros((root.shape[1], 0))
    lengths = np.linalg.norm(root, axis=0)
    lengths = np.where(lengths * reaches > _UNFELT, lengths, np.inf)
    _, singular, axes = np.linalg.svd(root / lengths)
    flat = axes[np.pad(singular, (0, len(axes) - len(singular))) < _FLAT].T
    return np.where(np.abs(flat) > 1e-4, flat, 0) / np.nan_to_num(lengths, posinf=1.0)[:, None]
