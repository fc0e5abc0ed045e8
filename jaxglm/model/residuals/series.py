"""Whitening a Markov series in one pass.

Given the row before it, a row has the mean c e_(i-1) and the variance v, which depend only on the lag between the two.
So its whitened value is (e_i - c e_(i-1)) / sqrt(v), and log det C is the sum of log v.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array, lax

from jaxglm.model.blocks import take
from jaxglm.model.residuals.positions import Positions
from jaxglm.model.residuals.structure import Whitener
from jaxglm.runtime.tiles import bucket


class Series(NamedTuple):
    """The rows in order. A *step* is a pair of a lag and an arm; step 0 is that of a group's first row, and of padding.

    Attributes:
        steps: The step of each place.
        lags, arms, counts: Each step's lag, its arm, and the number of places that have it.
    """

    steps: Any
    lags: Any
    arms: Any
    counts: Any

    @staticmethod
    def of(positions: Positions) -> tuple["Series", np.ndarray]:
        """The series, and the row of `positions` at each of its places."""
        places, n_arms = positions.in_order(), positions.n_arms
        steps, lags = pd.factorize(positions.lags)
        distinct = np.arange(len(lags))
        if n_arms > 1:
            steps, distinct = pd.factorize((steps * n_arms + positions.arms) * ~positions.first)
        spare, padding = (0, bucket(len(distinct)) - len(distinct)), (0, len(places) - len(steps))
        # Step 0 has no lag, and borrows one so that its unused transition has finite derivatives.
        lags = np.pad(np.append(lags[1], lags[distinct[1:] // n_arms]), spare, "edge")
        arms, counts = np.pad(distinct % n_arms, spare).astype(np.int32), np.pad(np.bincount(steps) + 0.0, spare)
        return Series(np.pad(steps.astype(np.int32), padding), lags, arms, counts), places

    def transitions(self, structure: Any, thetas: Array) -> tuple[Array, Array, Array]:
        """log det C, and each step's c and 1 / sqrt(v). The structure's `transition` gives c and v at any lags."""
        carried, variance = structure.transition(take(thetas, self.arms)[:, 0], self.lags)
        follows = np.arange(len(self.lags)) > 0
        variance = jnp.where(follows, variance, 1.0)
        return self.counts @ jnp.log(variance), jnp.where(follows, carried, 0.0), lax.rsqrt(variance)

    def whitener(self, structure: Any, thetas: Array) -> Whitener:
        logdet, *by_step = self.transitions(structure, thetas)
        carried, scale = (take(values, self.steps)[None] for values in by_step)
        return Whitener(
            logdet,
            lambda values: scale * (values - carried * previous(values)),
            lambda values: _accumulate(carried, values / scale),
        )


def previous(values: Array) -> Array:
    """The values of the place before."""
    return jnp.pad(values[..., :-1], [(0, 0)] * (values.ndim - 1) + [(1, 0)])


def _accumulate(carried: Array, innovations: Array) -> Array:
    """Solve e_i = c_i e_(i-1) + u_i. Each round doubles the number of earlier places that a place has taken in."""

    def double(state: tuple[Array, Array], reach: Any) -> tuple[tuple[Array, Array], None]:
        # What the roll wraps around meets a factor of 0, since the first place starts a group.
        factor, total = state
        return (factor * jnp.roll(factor, reach, 1), total + factor * jnp.roll(total, reach, 1)), None

    return lax.scan(double, (carried, innovations), 2 ** np.arange((carried.shape[1] - 1).bit_length()))[0][1]
