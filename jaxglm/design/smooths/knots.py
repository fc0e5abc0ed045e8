"""`knots=`, a dict of positions by column, and the check that the data can carry a basis."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxglm.design.syntax import Node
from jaxglm.design.table import suggest
from jaxglm.errors import InputError

MAX_KNOTS = 2_000


def check_knots(knots: Any, smoothed: Iterable[Node]) -> None:
    """Refuse knots that no smooth would use. `smoothed` are the variables that can have some."""
    if knots is None:
        return
    if not isinstance(knots, Mapping):
        raise InputError(f"knots must be a dict by column, as in knots={{'month': [0.5, 12.5]}}, not {knots!r:.80}.")
    names = list(dict.fromkeys(node.title for node in smoothed))
    for name in knots:
        if name not in names:
            read = f"The smooths read {', '.join(names)}." if names else "The model has no smooth that takes knots."
            raise InputError(f"knots= names {name!r}, which no smooth reads.{suggest(str(name), names)} {read}")


def knots_for(knots: Mapping[str, Any] | None, variables: Sequence[Node]) -> np.ndarray | None:
    """The knots of a basis in these variables, shaped (knots, variables). As in mgcv, all of them need some."""
    if knots is None or not all(node.title in knots for node in variables):
        return None
    columns = [_positions(node.title, knots[node.title]) for node in variables]
    if len({len(column) for column in columns}) > 1:
        raise ValueError("the knots of a surface are points, so knots= needs equally many values for each variable")
    return np.column_stack(columns)


def _positions(name: str, given: Any) -> np.ndarray:
    try:
        values = np.asarray(given)
        values = values.astype(np.float64) if values.dtype.kind in "iufO" else np.empty(0)
    except (TypeError, ValueError):
        values = np.empty(0)
    if values.ndim != 1 or not 2 <= len(values) <= MAX_KNOTS or not np.isfinite(values).all():
        raise ValueError(f"the knots of {name} must be a list of 2 to {MAX_KNOTS:,} finite numbers")
    return values


def check_enough(n_distinct: int, k: int, name: str) -> None:
    if n_distinct < k:
        way = f"write k={n_distinct} or less" if n_distinct >= 4 else "use an ordinary term or a factor instead"
        raise ValueError(f"k is {k}, but there are only {n_distinct} distinct values of {name}; {way}")
