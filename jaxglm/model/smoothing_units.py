"""The smoothing parameters in the caller's units, which depend on neither the rows nor the solver's scaling."""

from collections.abc import Sequence
from typing import Any

from jaxglm.model.border import Border
from jaxglm.runtime.control import namespace


def smoothing_units(border: Border, scales: Any, penalties: Sequence[Any]) -> Any:
    """For each smoothing parameter t of x, the number u such that sinh(t) = u / sqrt(lambda).

    Args:
        border: Its penalties, taken back to the caller's coefficients, are multiples of the caller's own.
        scales: Each penalised entry of x divided by its coefficient.
        penalties: Each integrated predictor's in the caller's coefficients, one a row.
    """
    xp = namespace(scales)
    return xp.sqrt(xp.asarray(border.penalties) @ scales**2 / xp.concatenate([own.sum(1) for own in penalties]))
