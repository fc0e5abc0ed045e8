"""Censoring drawn responses as the data were censored, by the conditional bootstrap of Davison and Hinkley (1997).

Each row has a limit on either side. A censored row shows its limit, and keeps it. Any other row shows only that its
limit lies beyond its value, and draws one from Kaplan and Meier's estimate of the limits' distribution, given that.
So a limit that all rows share is reproduced exactly.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxglm.errors import InputError
from jaxglm.families.censored import is_censored, kinds_of
from jaxglm.fitting.setup import Setup
from jaxglm.runtime.tiles import bucket, pad_rows

_CERTAIN = 50.0  # a rise in the cumulative hazard that no draw passes


class Limits(NamedTuple):
    """The distribution of each row's upper limit. Lower limits are the upper ones of minus the response.

    Attributes:
        values: The limits that were seen, in order, and then infinity.
        hazards: The cumulative hazard of the limits at each of those.
        passed: For each row, the cumulative hazard of the limits that it is known to have passed.
        own: Each row's limit where it was seen, and otherwise NaN.
    """

    values: np.ndarray
    hazards: np.ndarray
    passed: np.ndarray
    own: np.ndarray

    @staticmethod
    def estimated(reached: np.ndarray, seen: np.ndarray, entry: np.ndarray) -> "Limits":
        """From rows whose limit is `reached` where it was `seen`, and otherwise at least that."""
        values, stops = np.unique(reached[seen & np.isfinite(reached)], return_counts=True)
        entered = np.searchsorted(np.sort(entry), values)
        going_on = entered - np.searchsorted(np.sort(reached), values, side="right")
        rises = np.where(going_on > 0, np.log1p(stops / np.maximum(going_on, 1)), _CERTAIN)
        hazards = np.append(0.0, np.cumsum(rises))
        padding = np.full(bucket(len(values) + 1) - len(values), np.inf)
        passed = hazards[np.searchsorted(values, reached)]
        return Limits(
            np.append(values, padding), np.append(hazards[1:], padding), passed, np.where(seen, reached, np.nan)
        )

    def draw(self, key: Array) -> Array:
        positions = jnp.searchsorted(self.hazards, self.passed + jax.random.exponential(key, self.own.shape), "right")
        return jnp.where(jnp.isnan(self.own), self.values[positions], self.own)


class Censoring(NamedTuple):
    """How a response is censored on each side, if it is."""

    lower: Limits | None
    upper: Limits | None

    @staticmethod
    def of(setup: Setup, n_padded: int, *, same_rows: bool = True) -> "Censoring | None":
        """For `n_padded` rows: the setup's own, or else new ones of which nothing is known."""
        family, y = setup.observed[:2]
        if not is_censored(family):
            return None
        (low, high, entry), kinds = np.asarray(y), kinds_of(family)
        if "interval" in kinds:
            raise InputError(
                "The censoring of this response cannot be redrawn: its intervals do not say when else each row was "
                "inspected. For intervals, use fit.bootstrap(kind='case'), or kind='cluster' with random effects; for "
                "a test, jg.anova. fit.simulate(censor=False) draws values that you can censor as your study did."
            )
        exact, lower, upper = low == high, None, None
        # With both sides and no exact value, each row was inspected once, and that time is both of its limits.
        inspected = "left" in kinds and "right" in kinds and not exact.any()
        if not same_rows and (inspected or "entry" in kinds):
            raise InputError(
                "Each row of this response has its own time of entry or inspection, which is unknown for data=. Fit "
                "the model to a table with those times, and call jg.power on that fit with params=."
            )
        is_left, is_right = np.isinf(low) & np.isfinite(high), np.isinf(high)
        point = np.asarray(np.where(is_left, high, low), float)
        if "right" in kinds or is_right.any():
            upper = Limits.estimated(point, is_right | inspected, entry)
        if "left" in kinds:  # a value at its limit is censored, so an exact one has passed such a limit
            reached = np.where(exact, np.nextafter(-point, np.inf), -point)
            lower = Limits.estimated(reached, is_left | inspected, np.full(len(point), -np.inf))

        def on_rows(limits: Limits | None) -> Limits | None:
            if limits is None:
                return None
            passed, own = (limits.passed, limits.own) if same_rows else (np.zeros(1), np.full(1, np.nan))
            return limits._replace(passed=pad_rows(passed, n_padded), own=pad_rows(own, n_padded))

        return Censoring(on_rows(lower), on_rows(upper))

    def apply(self, key: Array, y: Array) -> Array:
        """Censor an exact response, shaped (3, rows)."""
        (value, _, entry), (lower_key, upper_key) = y, jax.random.split(key)
        lower = -np.inf if self.lower is None else -self.lower.draw(lower_key)
        upper = np.inf if self.upper is None else self.upper.draw(upper_key)
        below, above = value <= lower, value > upper
        low = jnp.where(below, -np.inf, jnp.where(above, upper, value))
        return jnp.stack([low, jnp.where(below, lower, jnp.where(above, np.inf, value)), entry])
