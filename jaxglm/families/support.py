"""The values that a response may take, and the error for those that it may not."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxglm.errors import InputError


@dataclass(frozen=True)
class Support:
    """An interval, perhaps of whole numbers only, perhaps narrowed by a NumPy predicate.

    `zero` overrides the rest at y = 0, for the families that add or remove zeros. `advice` follows a refusal.
    """

    low: float = -math.inf
    high: float = math.inf
    strict: bool = False
    whole: bool = False
    predicate: Callable[[np.ndarray], Any] | None = None
    zero: bool | None = None
    advice: str = ""

    def contains(self, y: np.ndarray) -> np.ndarray:
        """Which values are possible."""
        inside = (y > self.low) & (y < self.high) if self.strict else (y >= self.low) & (y <= self.high)
        inside &= np.isfinite(y)
        if self.whole:
            inside &= _is_whole(y)
        if self.predicate is not None:
            inside &= np.asarray(self.predicate(y), dtype=bool)
        return inside if self.zero is None else np.where(y == 0, self.zero, inside)

    def nonzero_point(self) -> float:
        """A possible value other than 0, at which a density is safe to evaluate."""
        inner = (0.5 * (self.low + self.high), self.low + 1.0, self.high - 1.0)
        candidates = np.array([0.5, 1.0, *inner, *np.logspace(-6, 6, 13), *-np.logspace(-6, 6, 13)])
        return float(candidates[np.argmax(self.contains(candidates) & (candidates != 0))])

    def describe(self) -> str:
        """The support in words, to follow "needs"."""
        words = ["whole numbers" if self.whole else "finite values"]
        if self.low > -math.inf:
            words.append(f"above {self.low:g}" if self.strict else f"of at least {self.low:g}")
        if self.high < math.inf:
            words.append("and" if self.low > -math.inf else "that are")
            words.append(f"below {self.high:g}" if self.strict else f"at most {self.high:g}")
        if self.predicate is not None:
            words.append("that its support function accepts")
        return " ".join(words) + {None: "", True: " (or 0)", False: " other than 0"}[self.zero]

    def check(self, y: np.ndarray, trials: np.ndarray | float | None, label: str, family: str) -> None:
        """Raise `InputError` unless every y is possible. `trials` is None for a family without trials."""
        needs = f"The {family} family needs"
        _refuse(~self.contains(y), y, f"{needs} {self.describe()}, but the response {label!r} has", self.advice)
        if trials is None:
            return
        trials = np.broadcast_to(trials, y.shape)
        advice = "Give counts as cbind(successes, failures), or proportions with weights= for the trials."
        _refuse(y > trials * (1 + 1e-12), y, f"The response {label!r} has more successes than trials:", advice)
        if self.whole:
            _refuse(~_is_whole(trials), trials, f"{needs} whole numbers of trials, but {label!r} has", self.advice)


def _is_whole(x: np.ndarray) -> np.ndarray:
    """Allows for the rounding in a proportion times its trials."""
    with np.errstate(invalid="ignore"):
        return np.abs(x - np.rint(x)) <= 1e-6


def _refuse(bad: np.ndarray, values: np.ndarray, problem: str, advice: str) -> None:
    if not bad.any():
        return
    distinct = np.unique(values[bad])
    shown = ", ".join(f"{value:.10g}" for value in distinct[:5]) + (", ..." if len(distinct) > 5 else "")
    raise InputError(f"{problem} {shown} (in {bad.sum()} of {bad.size} rows). {advice}".rstrip())


def resolve_support(support: Any, discrete: bool) -> Support:
    """A `Support` from what a user gives: nothing, a (low, high) pair with its ends included, or a predicate."""
    if isinstance(support, Support):
        return support
    if support is None or callable(support):
        return Support(whole=discrete, predicate=support)
    try:
        low, high = support
        low, high = -math.inf if low is None else float(low), math.inf if high is None else float(high)
    except (TypeError, ValueError):
        raise InputError(f"support must be a (low, high) pair or a function of y, not {support!r}.") from None
    if not low < high:
        raise InputError(f"support={support!r} is empty: low must be below high.")
    return Support(low, high, whole=discrete)
