"""Profiles on the parameters' own scales, and the intervals and the table that they give."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jaxglm.display.results import Result
from jaxglm.display.tables import Table
from jaxglm.errors import ConvergenceWarning, InputError, warn
from jaxglm.inference.intervals.profile_search import Branch
from jaxglm.inference.limits import critical_value
from jaxglm.runtime.trust_region import Landscape, Scale

Curve = Callable[[float], tuple[float, float]]
"""A profile, as a function from zeta (the signed root of the rise in deviance) to the parameter's value and that zeta.

If the profile never rises so far, it returns the end of the parameter's range and the smaller zeta that it has there.
"""

_POINTS_A_SIDE = 10


def chosen(names: Sequence[str], parm: Any) -> list[int]:
    """The positions of the parameters that `parm` names; all of them for None."""
    if parm is None:
        return list(range(len(names)))
    wanted = list(parm) if pd.api.types.is_list_like(parm) else [parm]
    if unknown := [name for name in wanted if name not in names]:
        raise InputError(f"There is no parameter {unknown[0]!r}. The parameters are {', '.join(names)}.")
    return [j for name in wanted for j, other in enumerate(names) if other == name]


class Searched:
    """A `Curve` found by optimisation. The profile is known to be flat towards the sides in `flat` (-1 or 1)."""

    def __init__(self, name: str, likelihood: Landscape, scale: Scale, flat: Sequence[float] = ()) -> None:
        self.name, self.likelihood, self.scale, self.flat = name, likelihood, scale, flat
        self.branches: dict[int, Branch] = {}

    def __call__(self, zeta: float) -> tuple[float, float]:
        scale, side = self.scale, 1 if zeta > 0 else -1
        bound = scale.bounds[side > 0]
        if side in self.flat:
            return scale.natural(bound), 0.0
        if side not in self.branches:
            self.branches[side] = Branch(self.likelihood, scale.quantity, side, bound)
        branch = self.branches[side]
        end = branch.end(abs(zeta))
        if math.isnan(end):
            text = "The likelihood could not be maximised along the way. Try method='wald' or 'boot'"
            warn(f"An end of the profile of {self.name} was not found, and is NaN. {text}.", ConvergenceWarning)
        if (gain := -min(point.height for point in branch.points)) > 1e-2:
            text = "so the fit is only a local maximum. Refit with start="
            warn(f"The profile of {self.name} found a log-likelihood higher by {gain:.3g}, {text}.", ConvergenceWarning)
        if end == branch.bound:
            furthest = max(branch.points, key=lambda point: point.distance)
            zeta = side * min(abs(zeta), math.sqrt(2 * max(furthest.height, 0)))
        return scale.natural(end), zeta


def interval_table(names: Sequence[str], curves: Sequence[Curve], level: float) -> pd.DataFrame:
    z = critical_value(level)
    ends = np.array([[curve(-z)[0], curve(z)[0]] for curve in curves], float).reshape(-1, 2)
    ends = np.where(ends[:, :1] > ends[:, 1:], ends[:, ::-1], ends)  # a parameter's link may fall
    return pd.DataFrame(ends, pd.Index(names, object), ["lower", "upper"])


class Profile(Result):
    """Likelihood profiles.

    Attributes:
        estimates: The value at which each profile peaks.
        table: Points of each profile, in the columns `parameter`, `value` and `zeta`. Zeta is the signed root of
            the rise in deviance: a straight line in `value` where a Wald interval would do.
    """

    def __init__(self, estimates: pd.Series, curves: Sequence[Curve], level: float) -> None:
        self.estimates, self._curves, self._reach = estimates, curves, critical_value(level)

    @cached_property
    def table(self) -> pd.DataFrame:
        rows = []
        for (name, estimate), curve in zip(self.estimates.items(), self._curves):
            points = {estimate: 0.0}
            for side in (-1, 1):
                for zeta in side * self._reach * np.arange(1, _POINTS_A_SIDE + 1) / _POINTS_A_SIDE:
                    value, reached = curve(zeta)
                    direction = value - estimate if np.isfinite(estimate) else side
                    points.setdefault(value, math.copysign(reached, direction))
                    if reached != zeta or math.isnan(value):
                        break
            rows += sorted((name, value, zeta) for value, zeta in points.items() if np.isfinite(value))
        return pd.DataFrame(rows, columns=["parameter", "value", "zeta"])

    def confint(self, level: float = 0.95) -> pd.DataFrame:
        """`lower` and `upper` for each parameter. They are solved for, not interpolated, so any level will do."""
        return interval_table(list(self.estimates.index), self._curves, level)

    def plot(self) -> Any:
        """A matplotlib figure with a panel for each parameter."""
        from jaxglm.display.result_plots import plot_profile

        return plot_profile(self)

    def _shown(self) -> Table:
        return Table.of(
            {"estimate": self.estimates}, "Likelihood profiles", ["confint() has intervals, and plot() curves."]
        )
