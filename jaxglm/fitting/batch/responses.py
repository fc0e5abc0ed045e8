"""Responses drawn from a fitted model."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxglm.errors import InputError, warn
from jaxglm.fitting.batch.shapes import Changes, tighten
from jaxglm.fitting.record import Record
from jaxglm.fitting.response import FamilyResponse
from jaxglm.fitting.setup import Setup
from jaxglm.model.problem import Problem
from jaxglm.model.sampling import draw_response
from jaxglm.runtime.arguments import seed_words
from jaxglm.runtime.batches import chunk_size, in_chunks, padded_size
from jaxglm.runtime.devices import on_cpu
from jaxglm.runtime.programs import COMPILER_OPTIONS, ONE_CORE, program, to_device
from jaxglm.runtime.resident import Resident

_PILOTS = 4


def _draw(problem: Problem, x: Array, effects: list[Array] | None, words: Array, last: Array, indices: Array) -> Array:
    """The padding repeats the row `last`, as that of the predictors does."""
    key = jax.random.wrap_key_data(words, impl="threefry2x32")
    y = jax.vmap(lambda index: draw_response(problem, x, jax.random.fold_in(key, index), effects))(indices)
    return jnp.where(jnp.arange(problem.n_rows) > last, y[:, last, None], y)


_draw_to_host, _draw_on_device = (program(_draw, COMPILER_OPTIONS | ONE_CORE, to_host) for to_host in (True, False))


@dataclass(frozen=True, eq=False)
class Draws:
    """Maps replicates' indices to their responses, which depend on nothing but the model, the seed and the index.

    `observed` is the fit's own response, in the form in which the others are drawn.
    """

    problem: Problem
    x: np.ndarray
    effects: list[np.ndarray] | None
    words: np.ndarray
    n_rows: int
    chunk: int
    observed: FamilyResponse

    @staticmethod
    def at_estimates(fit: Record, seed: int, effects: list[np.ndarray] | None = None) -> "Draws":
        return Draws.of(for_drawing(fit.likelihood.setup), reported_x(fit), seed, effects)

    @staticmethod
    def at_modes(fit: Record, seed: int) -> "Draws":
        return Draws.at_estimates(fit, seed, fit.likelihood.solution.by_products.effects)

    @staticmethod
    def of(setup: Setup, x: np.ndarray, seed: int, effects: list[np.ndarray] | None = None) -> "Draws":
        """From the setup at `x`, with new random effects unless standardised `effects` are given."""
        problem, positions = tighten(setup)
        if not problem.family.has_sample:
            problem.family.draw(None, 0.0)  # raises, saying what to add
        if effects is not None:
            effects = [b[: group.n_levels] for b, group in zip(effects, setup.groups)]
        return Draws(
            problem,
            x[positions],
            effects,
            seed_words(seed),
            setup.design.n_rows,
            chunk_size(problem.n_rows),
            setup.observed,
        )

    def __call__(self, indices: np.ndarray) -> Changes:
        if on_cpu() or len(indices) > self.chunk:
            return {"y": self._on_host(indices)}
        padded = np.resize(indices.astype(np.uint32), padded_size(len(indices), self.chunk))
        return {"y": Resident(_draw_on_device(*self._arguments(), padded), np.arange(len(indices)))}

    def _arguments(self) -> tuple[Any, ...]:
        return to_device(self.problem), self.x, self.effects, self.words, np.int32(self.n_rows - 1)

    def _on_host(self, indices: np.ndarray) -> np.ndarray:
        return in_chunks(partial(_draw_to_host, *self._arguments()), indices.astype(np.uint32), self.chunk)

    def responses(self, indices: np.ndarray) -> np.ndarray:
        """Shaped (replicates, rows), without padding."""
        return self._on_host(indices)[:, : self.n_rows]

    def pilots(self) -> list[Changes]:
        return [{"y": y} for y in self._on_host(np.arange(_PILOTS))]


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


def draws_ignore_weights(setup: Setup) -> bool:
    family, _, _, weights, *_ = setup.observed
    if weights is None or not family.has_sample or family.uses_weights or family.dispersion:
        return False
    return bool((weights != 1).any()) and not weights_are_copies(setup)


def for_drawing(setup: Setup) -> Setup:
    """The setup with the same estimates, in the form whose responses can be drawn."""
    if weights_are_copies(setup):
        return with_trials(setup)
    if draws_ignore_weights(setup):
        warn(
            f"Weights only multiply the {setup.observed.family.name} log-density, so each row is drawn once, "
            "whatever its weight. If they count identical rows, repeat those rows and refit."
        )
    return setup


def sigma_correction(setup: Setup, n_obs: Any) -> Any:
    """What to add to the solver's log sigma, which is by maximum likelihood, to get that of R's `lm` and `glm`."""
    if setup.problem.family.dispersion != "sigma" or setup.random is not None or setup.submodel_names:
        return 0.0
    with np.errstate(divide="ignore", invalid="ignore"):
        return -np.log1p(-len(setup.columns[0].kept) / np.asarray(n_obs)) / 2


def reported_x(fit: Record) -> np.ndarray:
    """The solver's parameters at the estimates that the fit reports."""
    x = fit.likelihood.solution.x.copy()
    fit.likelihood.problem.split(x).shared[:] += sigma_correction(fit.likelihood.setup, fit.nobs)
    if not np.isfinite(x).all():
        raise InputError("The fit has as many coefficients as rows, so it has no residual variance to simulate from.")
    return x


def check_estimates(fit: Record, overridden: Collection[str] = ()) -> None:
    """Refuse a fit whose estimates, other than the `overridden` coefficients, describe no model to resample."""
    if not fit.converged:
        raise InputError("The fit did not converge, so it has no estimates to resample from. See its warning.")
    if lost := [name for name in fit.diagnostics.infinite if name not in overridden and name in fit.names]:
        raise InputError(
            f"Separation leaves {', '.join(lost)} with no finite estimate, and every resample would inherit that. Use "
            "jg.bootstrap_lrt or a profile interval, or refit with firth=True."
        )
