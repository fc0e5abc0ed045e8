"""The statistics of a batch of refits."""

from functools import partial

import jax
import numpy as np
from jax import Array

from jaxglm.fitting.batch.refitter import Refitter
from jaxglm.fitting.batch.shapes import Changes, changed
from jaxglm.fitting.conventions import Maximum
from jaxglm.model.independent import expected_information
from jaxglm.model.problem import Problem
from jaxglm.runtime.batches import in_chunks
from jaxglm.runtime.programs import program, to_device
from jaxglm.solve.newton import Solution


class Maxima(Maximum):
    """A batch of refits by Newton's method, with the statistics that single fits would have."""

    def __init__(
        self, refitter: Refitter, changes: Changes, found: Solution, n_rows: int, column_root: np.ndarray
    ) -> None:
        super().__init__(changed(refitter.problem, changes), n_rows, column_root)
        self.refitter, self.changes, self.solution = refitter, changes, found

    def expected_information(self, x: np.ndarray) -> np.ndarray:
        return in_chunks(
            partial(_informations, to_device(self.refitter.problem)), (self.changes, x), self.refitter.chunk
        )


@program
def _informations(problem: Problem, chunk: tuple[Changes, Array]) -> Array:
    return jax.vmap(lambda changes, x: expected_information(changed(problem, changes), x))(*chunk)
