"""Replicates that stay in an accelerator's memory from the program that draws them to those that fit them."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxglm.runtime.programs import program


@dataclass(frozen=True, eq=False)
class Resident:
    """`values[rows]`, with the indexing put off. NumPy can read it, which copies `values` to the host once."""

    values: jax.Array
    rows: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice | np.ndarray):
            return Resident(self.values, self.rows[key])
        return np.asarray(self)[key] if isinstance(key, tuple) else np.asarray(self.values)[self.rows[key]]

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self.values, dtype)[self.rows]


def gathered(tree: Any) -> Any:
    """With an array on the device for each `Resident`, so that a program can take it."""
    return jax.tree.map(lambda leaf: _gather(leaf.values, leaf.rows) if isinstance(leaf, Resident) else leaf, tree)


_gather = program(lambda values, rows: values[rows], to_host=False)
