"""Responses drawn from a fitted model."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxglm.errors import InputError, warn
from jaxglm.families.censored import is_censored
from jaxglm.fitting.batch.censoring import Censoring
from jaxglm.fitting.batch.reported import reported_x
from jaxglm.fitting.batch.shapes import Changes, tighten
from jaxglm.fitting.batch.truths import Truth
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
_CENSORING_STREAM = 2**31  # apart from the keys that a sampler splits off, or folds in by round


def _draw(
    problem: Problem,
    x: Array,
    effects: list[Array] | None,
    censoring: Censoring | None,
    words: Array,
    last: Array,
    indices: Array,
) -> Array:
    """A response for each index. The rows of padding repeat the `last` real row, as the predictors' do."""

    def one(index: Array) -> Array:
        key = jax.random.fold_in(jax.random.wrap_key_data(words, impl="threefry2x32"), index)
        y = draw_response(problem, x, key, effects)
        return y if censoring is None else censoring.apply(jax.random.fold_in(key, _CENSORING_STREAM), y)

    y = jax.vmap(one)(indices)
    return jnp.where(jnp.arange(problem.n_rows) > last, y[..., last, None], y)


_draw_to_host, _draw_on_device = (program(_draw, COMPILER_OPTIONS | ONE_CORE, to_host) for to_host in (True, False))


@dataclass(frozen=True, eq=False)
class Draws:
    """Maps replicates' indices to their responses, which depend on nothing but the model, the seed and the index.

    `observed` is the fit's own response, in the form in which the others are drawn.
    """

    problem: Problem
    x: np.ndarray
    effects: list[np.ndarray] | None
    censoring: Censoring | None
    words: np.ndarray
    n_rows: int
    chunk: int
    observed: FamilyResponse

    @staticmethod
    def at_estimates(
        fit: Record, seed: int, params: Mapping[str, float] | None = None, *, modes: bool = False, censor: bool = True
    ) -> "Draws":
        """With any `params` in place of the fit's own, and with the random effects at their `modes` if asked."""
        setup = fit.likelihood.setup
        x = Truth.of(fit, params).x_in(setup) if params else reported_x(fit)
        effects = fit.likelihood.solution.by_products.effects if modes else None
        return Draws.of(for_drawing(setup), x, seed, effects, censored_like=setup if censor else False)

    @staticmethod
    def of(
        setup: Setup,
        x: np.ndarray,
        seed: int,
        effects: list[np.ndarray] | None = None,
        censored_like: Setup | Literal[False] | None = None,
    ) -> "Draws":
        """From the setup at `x`, with new random effects unless standardised `effects` are given.

        The draws of a censored model are censored like its own response, or like that of another setup, or not at all.
        """
        problem, positions = tighten(setup)
        if not problem.family.has_sample:
            problem.family.draw(None, 0.0)  # raises, saying what to add
        if effects is not None:
            effects = [b[: len(group.fitted_levels)] for b, group in zip(effects, setup.groups)]
        like, censoring = setup if censored_like is None else censored_like, None
        if like:
            censoring = Censoring.of(like, problem.n_rows, same_rows=like.design is setup.design)
        sizes = setup.design.n_rows, chunk_size(problem.n_rows)
        return Draws(problem, x[positions], effects, censoring, seed_words(seed), *sizes, setup.observed)

    def __call__(self, indices: np.ndarray) -> Changes:
        if on_cpu() or len(indices) > self.chunk:
            return {"y": self._on_host(indices)}
        padded = np.resize(indices.astype(np.uint32), padded_size(len(indices), self.chunk))
        return {"y": Resident(_draw_on_device(*self._arguments(), padded), np.arange(len(indices)))}

    def _arguments(self) -> tuple[Any, ...]:
        return to_device(self.problem), self.x, self.effects, self.censoring, self.words, np.int32(self.n_rows - 1)

    def _on_host(self, indices: np.ndarray) -> np.ndarray:
        return in_chunks(partial(_draw_to_host, *self._arguments()), indices.astype(np.uint32), self.chunk)

    def responses(self, indices: np.ndarray) -> np.ndarray:
        """Shaped (replicates, rows) or (replicates, columns, rows), without padding."""
        return self._on_host(indices)[..., : self.n_rows]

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
    """Whether there are weights that only multiply the log-density, so that no distribution of a row reflects them."""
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


def check_estimates(fit: Record, overridden: Collection[str] = ()) -> None:
    """Refuse a fit whose estimates, other than the `overridden` coefficients, describe no model to resample."""
    if not fit.converged:
        raise InputError("The fit did not converge, so it has no estimates to resample from. See its warning.")
    if lost := [name for name in fit.diagnostics.infinite if name not in overridden and name in fit.names]:
        if not fit.separated:
            raise InputError(
                f"The data do not determine {', '.join(lost)}, so there is no estimate to resample from. See the "
                "fit's warning."
            )
        way = "log_prior=" if is_censored(fit.family) or fit.family.means else "firth=True"
        raise InputError(
            f"Separation leaves {', '.join(lost)} with no finite estimate, and every resample would inherit that. Use "
            f"jg.bootstrap_lrt or a profile interval, or refit with {way}."
        )
