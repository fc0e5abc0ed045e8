"""Making way for the caller's `log_prior` in a posterior: the weak prior of each parameter that it reads is taken out.

The caller's prior is a density of the named parameters, and the sampler moves u. So where the two differ by more than a
linear map, the weak prior on those entries of u is replaced by the Jacobian of the named parameters in them.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from jax.tree_util import register_dataclass

from jaxglm.fitting.naming import Parameter, coefficient_maps, natural_values, parameters_of
from jaxglm.fitting.posterior.priors import Prior, sd_units, within_groups
from jaxglm.fitting.setup import Setup
from jaxglm.model.covariances.structure import PRIOR_DF, PRIOR_SCALE, BuiltIn, log_t
from jaxglm.model.inverses import invert_positive
from jaxglm.model.problem import Problem


@register_dataclass
@dataclass(frozen=True)
class Restated:
    """A prior that is flat in some named parameters, but for a half-t on any SD among them that the caller leaves out.

    Attributes:
        inverse_scales: One over the scale of each such half-t, and 0 for the other parameters.
        places: The parameters' positions in `natural_values`.
        entries: The entries of u that they depend on, of which there are as many.
    """

    problem: Problem
    maps: tuple[Any, ...]
    inverse_scales: Any
    places: tuple[int, ...] = field(metadata={"static": True})
    entries: tuple[int, ...] = field(metadata={"static": True})

    def log_density(self, default: Callable[[Array], tuple[Array, Array]], u: Array) -> Array:
        """The log prior of u. The default prior is a product, so holding the `entries` at 0 takes their factor out."""
        entries = np.array(self.entries)

        def named(own: Array) -> tuple[Array, Array]:
            values = natural_values(self.problem, self.maps, default(u.at[entries].set(own))[0])[np.array(self.places)]
            return values, values

        jacobian, values = jax.jacfwd(named, has_aux=True)(u[entries])
        sizes = jax.lax.stop_gradient(jnp.abs(jacobian).max(1, keepdims=True))
        log_volume = invert_positive(jacobian / sizes @ (jacobian / sizes).T)[1] / 2 + jnp.log(sizes).sum()
        return default(u.at[entries].set(0))[1] + log_volume + log_t(values * self.inverse_scales)


def making_way(prior: Prior, words: pd.Series, setup: Setup) -> tuple[Prior, pd.Series]:
    """The weak prior and its words, without the part that the caller's prior, the problem's `penalty`, replaces.

    A weak prior that cannot be taken apart stays, and multiplies the caller's.
    """
    from scipy.linalg import block_diag

    problem, rows, words = setup.problem, parameters_of(setup), words.copy()
    reads = [row for row in rows if row.name in problem.penalty.prior.reads and row.position >= 0]
    restated, entries, scales = [], [], []
    for own_rows, own_entries in _separable_sets(prior, setup, rows):
        if any(row in reads for row in own_rows):
            restated += own_rows
            entries += own_entries
    for row in reads:
        words[row.name] = "log_prior" + ("" if row.kind == "coef" or row in restated else f", times {words[row.name]}")
    for row in restated:
        scale = _sd_scale(setup, row) if row.kind == "sd" and row not in reads else np.inf
        scales.append(scale)
        if row not in reads:
            words[row.name] = (
                f"half-t({PRIOR_DF}) with scale {PRIOR_SCALE * scale:.3g}" if row.kind == "sd" else "uniform"
            )
    combinations = block_diag(*problem.penalty.maps)
    prior = replace(prior, precision=_given(prior.precision, combinations @ prior.placement[: combinations.shape[1]]))
    if restated:
        places = tuple(row.position for row in restated)
        flat = Restated(problem, coefficient_maps(setup), 1 / np.array(scales), places, tuple(entries))
        prior = replace(prior, restated=flat)
    return prior, words


def _separable_sets(prior: Prior, setup: Setup, rows: list[Parameter]) -> list[tuple[list[Parameter], list[int]]]:
    """The sets of named parameters that correspond one to one with entries of u, each with those entries."""
    problem, found = setup.problem, []
    for row in (row for row in rows if row.kind == "extra" and not problem.family.ordinal):
        position = problem.positions.shared[setup.shared_names.index(row.owner)]
        found.append(([row], [int(prior.placement[position].argmax())]))
    for term in problem.random.terms() if problem.random else ():
        own, first = [row for row in rows if row.owner == setup.groups[term.factor].name], len(prior.centre)
        effects = range(term.effects.start, term.effects.stop)
        spreads = [row for row in own if row.kind in ("sd", "cor") and row.entry[0] in effects]
        entries = list(range(first + term.theta.start, first + term.theta.stop))
        if isinstance(within_groups(term.structure), BuiltIn):
            found.append((spreads, entries[: len(spreads)]))
        if within_groups(term.structure) is not term.structure:
            found.append(([row for row in own if row.kind == "structure"], entries[-1:]))
    return found


def _sd_scale(setup: Setup, row: Parameter) -> float:
    """The caller's SD of an effect when the standardised ones are independent, and of the prior's usual size."""
    random, factor = setup.problem.random, [group.name for group in setup.groups].index(row.owner)
    assert random is not None
    units = zip(random.terms(), sd_units(setup.problem))
    unit = next(unit for term, unit in units if term.factor == factor and row.entry[0] < term.effects.stop)
    return unit * float(np.linalg.norm(random.factors[factor].scaling[row.entry[0]]))


def _given(precision: np.ndarray, combinations: np.ndarray) -> np.ndarray:
    """The precision of a normal prior given some linear combinations, which leaves them without one of their own."""
    used = np.diagonal(precision) > 0
    root = np.linalg.cholesky(precision[used][:, used])
    loadings = np.linalg.solve(root, combinations[combinations.any(1)][:, used].T)
    left = root @ np.linalg.qr(loadings, mode="complete").Q[:, loadings.shape[1] :]
    given = np.zeros(precision.shape)
    given[np.ix_(used, used)] = left @ left.T
    return given
