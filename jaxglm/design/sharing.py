"""Whether the caller could write to a column's memory behind pandas' back, as after `DataFrame(..., copy=False)`.

Copying every column would slow a large fit by a fifth. Writing to one needs an array that holds its memory, and each
such array is a reference to the array that owns it. So where there are no references but those of the caller's frame
and of its snapshot, nothing has to be copied. Any doubt counts as sharing.
"""

import sys
from functools import cache
from weakref import WeakValueDictionary

import numpy as np
import pandas as pd

# pandas hands out only read-only views, so memory stays private when fits and Series come to refer to it.
_private: WeakValueDictionary[int, np.ndarray] = WeakValueDictionary()


def is_private(column: pd.Series) -> bool:
    """For a column of a shallow copy of the caller's frame, which must still exist."""
    if not isinstance(column.dtype, np.dtype) or not hasattr(sys, "getrefcount"):
        return False
    owner, count = _owner(column)
    if owner.flags.owndata and count <= _least_references():
        _private[id(owner)] = owner
    return id(owner) in _private


def _owner(column: pd.Series) -> tuple[np.ndarray, int]:
    """The array that owns the memory, and the number of references to it."""
    owner = column.to_numpy()
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    return owner, sys.getrefcount(owner)


@cache
def _least_references() -> int:
    """The count depends on the versions of Python and pandas, so it is taken from a frame that is known to be alone."""
    frame = pd.DataFrame({"x": np.zeros(2)}, copy=False)
    snapshot = frame.copy(deep=False)
    return _owner(snapshot["x"])[1]
