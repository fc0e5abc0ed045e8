"""Where the replicates of a batch start, and with what curvature."""

import numpy as np

from jaxglm.fitting.maximise import evaluate
from jaxglm.model.problem import Problem


def extra_entries(problem: Problem) -> np.ndarray:
    """Which entries of x are the optimiser's, and belong to extra parameters that are no part of the mean."""
    first = sum(predictor.width for predictor in problem.predictors[: problem.family.n_means])
    index = np.arange(len(problem.free))
    return problem.searched & (index >= first) & (index < len(index) - len(problem.positions.theta))


def common_start(pilots: list[Problem], x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A start near x, and the pilots' mean Hessian there.

    An extra parameter that lies on the plateau at an end of its range is drawn in until the likelihood curves in it.
    """
    problem = pilots[0]
    x, extras = x.copy(), extra_entries(problem)
    for _ in range(8):
        hessians = [at.curvature for pilot in pilots if np.isfinite((at := evaluate(pilot, x)).value)]
        hessian = np.mean(hessians, axis=0) if hessians else problem.n_rows * np.eye(len(x))
        flat = (np.abs(np.diagonal(hessian)) < 0.1)[extras] & (np.abs(x[extras]) > 1)
        if not flat.any():
            break
        x[extras] *= np.where(flat, 0.6, 1)
    return x, hessian


def first_inverse(problem: Problem, x: np.ndarray, hessian: np.ndarray) -> np.ndarray:
    """The inverse Hessian, made positive, and bounded so that the first step along a flat direction is not huge."""
    free, size = problem.searched, np.maximum(np.abs(x), 1)
    both = free & free[:, None]
    values, vectors = np.linalg.eigh(np.where(both, hessian * size * size[:, None], np.eye(len(x))))
    inverse = (vectors / np.maximum(np.abs(values), 1.0)) @ vectors.T * size * size[:, None] * both
    if problem.is_exact and not problem.penalty:  # beta, and a linear model's sigma, are profiled out, so take no steps
        stepping = np.arange(len(x)) >= problem.predictors[0].width + problem.is_linear
        inverse *= stepping & stepping[:, None]
    return inverse
