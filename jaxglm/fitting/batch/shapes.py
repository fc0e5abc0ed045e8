"""A problem in the shapes that suit a batch, and the changes that turn it into one replicate's."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxglm.fitting.setup import Setup
from jaxglm.model.predictor import Predictor, Stored
from jaxglm.model.problem import Observations, Problem
from jaxglm.runtime.devices import on_cpu
from jaxglm.runtime.resident import Resident
from jaxglm.runtime.tiles import bucket, pad_rows, tiled

Changes = dict[str, Any]
"""New values for fields of a problem or of its observations. In a batch, each has a first axis of replicates."""


def changed(problem: Problem, changes: Changes) -> Problem:
    """One replicate's problem. What is not changed stays unbatched under `vmap`, so a whole chunk shares its work."""
    changes = {name: np.asarray(value) if isinstance(value, Resident) else value for name, value in changes.items()}
    observed = {name: value for name, value in changes.items() if name in Observations._fields}
    others = {name: value for name, value in changes.items() if name not in observed}
    if "counts" in changes and problem.random:  # a spectrum holds for one set of counts
        others.setdefault("random", replace(problem.random, spectrum=None))
    return replace(replace(problem, observations=problem.observations._replace(**observed)), **others)


def tight_rows(n_rows: int) -> int:
    """The padded number of rows in a batch.

    It has little padding, which every replicate pays for, but enough that a few more rows need no new program.
    """
    step = max(8, 1 << max(n_rows.bit_length() - 5, 0))
    return tiled(min(-(-n_rows // step) * step, bucket(n_rows)))


def tighten(setup: Setup, width: int = 1) -> tuple[Problem, np.ndarray]:
    """The problem without the padding that lets single fits share programs, and where its x lies in the setup's.

    The mean keeps at least `width` columns, so that two models can still share one.
    """
    problem, n_rows = jax.tree.map(np.asarray, setup.problem), tight_rows(setup.design.n_rows)
    widths = [max(len(columns.kept), 1) for columns in setup.columns]
    widths[0] = min(max(widths[0], width), problem.predictors[0].width)
    if problem.penalty is not None:  # which reads the whole of x
        widths = [predictor.width for predictor in problem.predictors]
    coefs, shared, theta = problem.positions
    positions = np.concatenate([*(part[:kept] for part, kept in zip(coefs, widths)), shared, theta])
    random = setup.random and setup.random.without_spare_groups().map_rows(lambda rows: pad_rows(rows, n_rows))
    border = problem.border
    tight = replace(
        problem,
        observations=jax.tree.map(lambda rows: rows[..., :n_rows], problem.observations),
        offset=problem.offset[:n_rows],
        predictors=tuple(_narrow(p, kept, n_rows) for p, kept in zip(problem.predictors, widths)),
        random=random,
        free=problem.free[positions],
        rule=problem.rule if problem.nagq > 1 else None,
        border=border and replace(border, penalties=border.penalties[:, positions[positions < border.width]]),
        residuals=problem.residuals and problem.residuals.beside(random),
    )
    return tight, positions


def _narrow(predictor: Predictor, width: int, n_rows: int) -> Predictor:
    stored = jax.tree.map(lambda rows: np.ascontiguousarray(rows[..., :n_rows]), predictor.stored)
    basis = predictor.basis[:, :width]
    if stored.codes:
        return Predictor(stored, basis, predictor.unit)
    return Predictor(Stored(basis.T @ stored.dense, near=stored.near), np.diag(basis.any(0) * 1.0), predictor.unit)


def widen(problem: Problem, changes: Changes) -> Problem:
    """A padded problem with one replicate's response or counts, which are on the rows of the tight one."""
    padded = {
        name: np.pad(rows, (0, problem.n_rows - len(rows))) if name == "counts" else pad_rows(rows, problem.n_rows)
        for name, rows in changes.items()
    }
    return changed(problem, padded)


def off_boundary(problem: Problem, x: np.ndarray) -> np.ndarray:
    """Each x with its variances, those of smooths included, moved away from 0, where their gradient vanishes."""
    least = problem.theta_start() / 4
    if problem.residuals is not None:
        least[problem.residual_part] *= problem.residuals.is_squared()
    rest, theta = np.split(x, [x.shape[-1] - len(least)], axis=-1)
    return np.concatenate([rest, np.where(np.abs(theta) < np.abs(least), least, theta)], axis=-1)


def footprint(problem: Problem) -> int:
    """Roughly the numbers that one replicate's evaluation works on."""
    width, random = len(problem.free), problem.random
    if not on_cpu():  # there memory sets the chunk, and a Hessian holds everything once for each parameter
        return width * (problem.n_rows + width + (random.work if random else 0))
    if problem.residuals or (problem.border and not problem.is_linear):  # every step reweights all the columns
        return problem.n_rows * width + (random.work if random else 0)
    if random is None:
        return problem.n_rows + width**2
    if problem.is_linear:  # its iterations touch no row
        return problem.n_rows // 4 + width**2 + random.work + random.n_effects * width
    return problem.n_rows + width**2 + random.work
