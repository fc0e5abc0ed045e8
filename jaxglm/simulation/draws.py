"""Responses drawn from a fitted model."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import numpy as np
import pandas as pd
from jax import Array

from jaxglm.errors import InputError, check_choice, warn
from jaxglm.fitting.record import Record
from jaxglm.fitting.setup import Setup
from jaxglm.model.problem import Problem
from jaxglm.model.sampling import draw_response
from jaxglm.simulation.arguments import check_count, seed_words
from jaxglm.simulation.shapes import Changes, tighten
from jaxglm.solve.batches import chunk_size, in_chunks, run_blocks
from jaxglm.solve.programs import COMPILER_OPTIONS, ONE_CORE, program, to_device

_PILOTS = 4


@partial(program, options=COMPILER_OPTIONS | ONE_CORE)
def _draw(problem: Problem, x: Array, effects: list[Array] | None, words: Array, indices: Array) -> Array:
    key = jax.random.wrap_key_data(words, impl="threefry2x32")
    return jax.vmap(lambda index: draw_response(problem, x, jax.random.fold_in(key, index), effects))(indices)


@dataclass(frozen=True, eq=False)
class Draws:
    """Maps replicates' indices to their responses, which depend on nothing but the model, the seed and the index."""

    problem: Problem
    x: np.ndarray
    effects: list[np.ndarray] | None
    words: np.ndarray
    n_rows: int
    chunk: int

    @staticmethod
    def of(setup: Setup, x: np.ndarray, seed: int, effects: list[np.ndarray] | None = None) -> "Draws":
        """From the setup at `x`, with new random effects unless standardised `effects` are given."""
        problem, positions = tighten(setup)
        if not problem.family.has_sample:
            problem.family.draw(None, 0.0)  # raises, saying what to add
        if effects is not None:
            effects = [b[: group.n_levels] for b, group in zip(effects, setup.groups)]
        return Draws(problem, x[positions], effects, seed_words(seed), setup.design.n_rows, chunk_size(problem.n_rows))

    def __call__(self, indices: np.ndarray) -> Changes:
        draw = partial(_draw, to_device(self.problem), self.x, self.effects, self.words)
        y = in_chunks(draw, indices.astype(np.uint32), self.chunk)
        y[:, self.n_rows :] = y[:, self.n_rows - 1, None]
        return {"y": y}

    def responses(self, indices: np.ndarray) -> np.ndarray:
        """Shaped (replicates, rows), without padding."""
        return self(indices)["y"][:, : self.n_rows]

    def pilots(self) -> list[Changes]:
        return [{"y": y} for y in self(np.arange(_PILOTS))["y"]]


def weights_are_copies(setup: Setup) -> bool:
    """Whether the weights of a binary response count identical rows, which R draws as that many trials."""
    family, _, trials, weights, *_ = setup.observed
    binary = family.traits.constructor == "binomial" and trials is None
    return binary and weights is not None and bool((weights == np.round(weights)).all())


def with_trials(setup: Setup) -> Setup:
    """A binary response whose weights are copies, as successes in that many trials."""

    def converted(rows: Any) -> Any:
        weights = np.asarray(rows.weights)
        return rows._replace(y=np.asarray(rows.y) * weights, trials=weights, weights=None)

    problem = replace(setup.problem, observations=converted(setup.problem.observations))
    return replace(setup, observed=converted(setup.observed)._replace(weights_are_trials=True), problem=problem)


def for_drawing(setup: Setup) -> Setup:
    """The setup with the same estimates, in the form whose responses can be drawn."""
    family, weights = setup.observed.family, setup.observed.weights
    if weights_are_copies(setup):
        return with_trials(setup)
    if (
        weights is not None
        and family.has_sample
        and not (family.uses_weights or family.dispersion)
        and (weights != 1).any()
    ):
        warn(
            f"Weights only multiply the {family.name} log-density, so each row is drawn once, whatever its weight. "
            "If they count identical rows, repeat those rows and refit."
        )
    return setup


def sigma_correction(setup: Setup, n_obs: Any = None) -> Any:
    """What to add to the solver's log sigma, which is by maximum likelihood, to get that of R's `lm` and `glm`."""
    if setup.problem.family.dispersion != "sigma" or setup.random is not None or setup.submodel_names:
        return 0.0
    with np.errstate(divide="ignore", invalid="ignore"):
        return -np.log1p(-len(setup.columns[0].kept) / np.asarray(setup.n_obs if n_obs is None else n_obs)) / 2


def reported_x(fit: Record) -> np.ndarray:
    """The solver's parameters at the estimates that the fit reports."""
    x = fit.solution.x.copy()
    fit.setup.problem.split(x).shared[:] += sigma_correction(fit.setup)
    if not np.isfinite(x).all():
        raise InputError("The fit has as many coefficients as rows, so it has no residual variance to simulate from.")
    return x


def simulate(
    self: Record, n: int = 1, seed: int = 0, random: str = "new", *, progress: bool | None = None, executor: Any = None
) -> pd.DataFrame:
    """Draw responses from the fitted model: a row for each row that was used, and a column for each draw.

    Column j is the response that replicate j of `bootstrap` refits under the same seed, whatever `n`. Values are on
    the scale of the formula's left side: successes for `cbind`, a proportion where the weights are the trials, and
    the position of the level, from 0, for a factor or an ordinal response.

    Args:
        n: The number of draws.
        seed: Any integer.
        random: "new" draws new random effects each time; "fitted" keeps the conditional modes.
        progress: Whether to show a progress bar; by default, only for long work.
        executor: A Dask client or a `concurrent.futures` executor to do the work.
    """
    n, setup = check_count(n), for_drawing(self.setup)
    check_choice("random", random, ("new", "fitted"))
    effects = self.solution.by_products.get("effects") if random == "fitted" else None
    draws = Draws.of(setup, reported_x(self), seed, effects)
    table, start = np.empty((n, draws.n_rows)), 0
    for block in run_blocks(draws.responses, n, draws.chunk, executor, progress):
        table[start : (start := start + len(block))] = block
    if setup.observed.weights_are_trials:
        table /= np.asarray(setup.observed.trials)
    return pd.DataFrame(table.T, setup.design.row_labels, copy=False)
