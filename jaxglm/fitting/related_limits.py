"""Judging a fit with related factors whose maximum lies at a limit: a range of 0 or infinity, or no residuals."""

from dataclasses import replace
from typing import Any

import numpy as np

from jaxglm.errors import ConvergenceWarning, SingularFitWarning
from jaxglm.fitting.kriging import reported_range
from jaxglm.fitting.setup import Setup
from jaxglm.solve.newton import Solution

_NEARLY_THERE = 1e-2  # of the decrement
_LARGE, _HUGE = 100, 3_000


def with_related_limits(setup: Setup, solution: Solution, found: Any) -> Any:
    """The `Diagnostics` with these limits. Rounding ends a search on its way to one, which is no failure."""
    random = setup.problem.random
    if random is None or not random.is_related:
        return found
    at_limit, undetermined, texts = dict(found.at_limit), dict(found.undetermined), []
    ranges = random.relation_values(setup.problem.split(solution.x).theta)
    for group, own in zip(setup.groups, ranges):
        if group.nu is None or (group.name in found.singular_groups and len(group.columns) == 1):
            continue
        reach, label = reported_range(group.places, own[0], group.nu), group.terms[0].label
        if reach == np.inf:
            at_limit[f"range({group.name})"], undetermined[group.name] = np.inf, list(range(len(group.columns) ** 2))
            texts.append(
                f"The range of {label} runs to infinity, and its variance with it: over these places the field is "
                "more like a trend. Predictions and slopes are sound, but the intercept's error is arbitrary. Add the "
                "coordinates as fixed terms, or fit by ML."
            )
        elif reach == 0:
            at_limit[f"range({group.name})"] = -np.inf
            texts.append(
                f"The range of {label} runs to 0: not even the nearest places are correlated. The fit is that of an "
                "independent effect for each place."
            )
    if setup.problem.is_linear and "sigma" not in setup.model.held:
        at_limit.pop("sigma", None)  # the effects' SD alone would not tell, since it grows with a field's range
        at_limit |= {"sigma": -np.inf} if _has_no_residuals(setup, solution) else {}
    # The general tests see the same limits as a failure to converge, or as a ridge.
    explained: set[str] = set()
    stopped = not solution.converged and solution.decrement < _NEARLY_THERE and not (found.infinite or found.at_edge)
    if stopped and (texts or "sigma" in at_limit):
        explained.add(ConvergenceWarning.__name__)
    if texts and not found.singular_groups and all(f"range({name})" in at_limit for name in found.undetermined):
        explained.add(SingularFitWarning.__name__)
    messages = [(SingularFitWarning.__name__, text) for text in texts]
    messages += [message for message in found.messages if message[0] not in explained]
    converged = found.converged or ConvergenceWarning.__name__ in explained
    return replace(found, converged=converged, at_limit=at_limit, undetermined=undetermined, messages=tuple(messages))


def _has_no_residuals(setup: Setup, solution: Solution) -> bool:
    """Theta is relative to sigma, so it is then huge, or large and still growing by a good part at each step."""
    theta, step = (setup.problem.split(vector).theta for vector in (solution.x, solution.step))
    largest = np.abs(theta).argmax()
    size = abs(theta[largest])
    return bool(size > _HUGE or (size > _LARGE and step[largest] / theta[largest] > 0.1))
