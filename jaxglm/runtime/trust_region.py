"""Newton's method with a trust region, on the host.

Profiles and posterior modes add terms to a likelihood. Doing that here, over the derivatives that the fit's own
program returns, compiles nothing new.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

_MAX_EVALUATIONS = 200
_SHIFTS = 2 ** -np.arange(0, 50, 0.5)[:, None]


class Local(NamedTuple):
    """A function near x. `parts` is the caller's own."""

    x: np.ndarray
    value: float
    gradient: np.ndarray
    hessian: np.ndarray
    parts: Any = None

    @property
    def finite(self) -> bool:
        return bool(np.isfinite(self.value + self.gradient.sum() + self.hessian.sum()))

    def after(self, step: np.ndarray) -> float:
        """The value a short step away."""
        return float(self.value + step @ (self.gradient + self.hessian @ step / 2))


Surface = Callable[[np.ndarray], Local]


class Landscape(NamedTuple):
    """Minus a log-likelihood, its minimum, and a large change in each of its parameters."""

    surface: Surface
    best: Local
    size: np.ndarray


def linear_quantity(direction: np.ndarray) -> Surface:
    flat = np.zeros((len(direction),) * 2)
    return lambda x: Local(x, float(direction @ x), direction, flat)


class Scale(NamedTuple):
    """`natural(quantity(x))` is the parameter, and `bounds` are the ends of the quantity's range.

    A correlation has no effect on the likelihood once `spare` of the SDs at the positions `sds` are 0.
    """

    quantity: Surface
    natural: Callable[[float], float]
    bounds: tuple[float, float] = (-np.inf, np.inf)
    sds: tuple[int, ...] = ()
    spare: int = 1


class Minimum(NamedTuple):
    """The minimum is a short `step` from `at`. `spread @ spread.T` is the inverse Hessian."""

    at: Local
    step: np.ndarray
    spread: np.ndarray


def curvature_axes(hessian: np.ndarray, size: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The curvatures in units of `size`, their axes in units of x, and the curvatures made positive."""
    moving = size > 0
    values, vectors = np.linalg.eigh((hessian * size * size[:, None])[moving][:, moving])
    axes = np.zeros((len(size), len(values)))
    axes[moving] = vectors * size[moving, None]
    return values, axes, np.maximum(np.abs(values), 1e-10 + 1e-15 * values.max(initial=0))


def on_edge(surface: Surface, at: Local, size: np.ndarray) -> np.ndarray:
    """For each entry of x, the side (-1 or 1) on which a change that hardly matters leaves the domain, or else 0."""
    sides = np.zeros(len(size))
    for j, nudge in enumerate(np.diag(1e-8 * size)):
        below, above = surface(at.x - nudge), surface(at.x + nudge)
        if below.finite != above.finite and abs((below if below.finite else above).value - at.value) < 1e-2:
            sides[j] = 1 if below.finite else -1
    return sides


def local_minimum(surface: Surface, at: Local, size: np.ndarray, radius: float = 1.0) -> Minimum | None:
    """The local minimum downhill of `at`, or None if none is reached. `size` is a large change in each entry of x."""
    held = False
    for _ in range(_MAX_EVALUATIONS):
        if not at.finite:
            return None
        values, axes, positive = curvature_axes(at.hessian, size)
        slopes = at.gradient @ axes
        newton = -slopes / positive
        decrement, length = -slopes @ newton, np.sqrt(newton @ newton)
        saddle = values.min(initial=0) < -1e-4 - 1e-12 * values.max(initial=0)
        # The error of the last step, which is taken on trust, is about its gain times its length.
        close = not saddle and decrement < 1e-2 and decrement * min(length, 1) < 1e-7
        if close or (radius < 1e-6 and decrement < 1e-3):
            if lower := _off_plateau(surface, at, size):
                at, radius = lower, 1.0
                continue
            return Minimum(at, axes @ (newton * (np.abs(newton) < 0.05)), axes / np.sqrt(positive))
        if radius < 1e-10:
            # An edge that involves one entry alone can be followed by holding that entry.
            if held or (blocked := on_edge(surface, at, size) != 0).sum() != 1:
                return None
            held, size, radius = True, size * ~blocked, 1.0
            continue
        step = newton if length <= radius and not saddle else _bounded_step(values, slopes, radius, saddle)
        promised, length = -step @ (slopes + values * step / 2), np.sqrt(step @ step)
        trial = surface(at.x + axes @ step)
        gain = at.value - trial.value if trial.finite else -np.inf
        if gain > 0 and gain > 0.02 * promised:
            at = trial
        radius = max(radius, 2.5 * length) if gain > 0.7 * promised else length / (1 if gain > 0.2 * promised else 4)
    return None


def _off_plateau(surface: Surface, at: Local, size: np.ndarray) -> Local | None:
    """A parameter that once ran towards infinity sits where all its derivatives vanish, even if it should come back."""
    flat = (size > 0) & (np.abs(at.x) > 5) & (np.abs(np.diagonal(at.hessian)) < 1e-4) & (at.gradient * at.x > -1e-12)
    shares = (0.7, 0.5, 0.3, 0.15)
    trials = [surface(at.x * np.where(np.arange(len(size)) == j, s, 1)) for j in np.flatnonzero(flat) for s in shares]
    return min((t for t in trials if t.finite and t.value < at.value - 1e-7), key=lambda t: t.value, default=None)


def _bounded_step(values: np.ndarray, slopes: np.ndarray, radius: float, saddle: bool) -> np.ndarray:
    """The best step within the radius along the principal axes, from a ladder of ridges."""
    ridges = (np.linalg.norm(slopes) / radius + 1e-100) * _SHIFTS
    steps = -slopes / (values - min(values[0], 0) + ridges)
    step = steps[max(int(((steps**2).sum(1) <= radius**2).sum()) - 1, 0)]
    if saddle:  # at a variance of 0 the slope vanishes, and only the curvature shows the way out
        step[0] = np.copysign(np.sqrt(max(radius**2 - step[1:] @ step[1:], 0)), -slopes[0])
    return step
