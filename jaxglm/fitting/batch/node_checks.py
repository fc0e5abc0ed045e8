"""`nagq="auto"` in a batch of unlike responses: which of them need more nodes than they were fitted with."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from jaxglm.fitting import nodes
from jaxglm.fitting.batch.refitter import Refitter
from jaxglm.fitting.batch.shapes import Changes, changed
from jaxglm.fitting.setup import Setup
from jaxglm.model.laplace import Laplace
from jaxglm.model.problem import Problem
from jaxglm.model.quadrature import Rule
from jaxglm.runtime.batches import call_size, in_chunks, vectorise
from jaxglm.runtime.programs import COMPILER_OPTIONS, ONE_CORE, program, to_device
from jaxglm.solve.newton import Solution


def _gradients(problem: Problem, batch: Any, *, chunk: int) -> Array:
    def one(replicate: tuple[Changes, Array]) -> Array:
        objective, x = Laplace(changed(problem, replicate[0])), replicate[1]
        return objective.evaluate(x, False, objective.cold(x, False)[0]).gradient

    return vectorise(one, batch[0], batch[1], chunk)


_gradients_program = program(_gradients, COMPILER_OPTIONS | ONE_CORE)


class NodeCheck(NamedTuple):
    """The check of a single fit, under the next `rule`. `to_callers` maps a refitter's x to the reported parameters."""

    rule: Rule | None
    to_callers: np.ndarray

    @staticmethod
    def of(finer: Setup, refitter: Refitter) -> "NodeCheck":
        return NodeCheck(finer.problem.rule, finer.in_callers_units(refitter.widened(np.eye(len(refitter.start))).T))

    def fails(self, refitter: Refitter, changes: Changes, found: Solution) -> np.ndarray:
        """`found` holds maxima under the refitter's own rule, with the inverses of their exact Hessians."""
        problem = replace(refitter.problem, rule=self.rule)
        call = partial(_gradients_program, to_device(problem), chunk=refitter.chunk)
        gradients = in_chunks(call, ((changes, found.x), np.arange(len(found.x))), call_size(refitter.chunk))
        distances = nodes.largest_moves(self.to_callers, found.inverse, gradients * problem.searched)
        return ~(distances < nodes.tolerated(refitter.problem))
