"""Judging a fit with related factors whose maximum lies at a limit: a range of 0 or infinity, or no residuals."""

from dataclasses import replace
from typing import Any

import numpy as np

from jaxglm.errors import ConvergenceWarning, SingularFitWarning
from jaxglm.fitting.kriging import reported_range
from jaxglm.fitting.setup import Setup
from jaxglm.solve.newton import Solution

_NEARLY_THERE = 1e-2  # of the decrement
_NO_RESIDUALS = 3_000  # the effects' SD over sigma


def with_related_limits(setup: Setup, solution: Solution, found: Any) -> Any:
    """The `Diagnostics` with these limits. Rounding ends a search on its way to one, which is no failure."""
    random = setup.problem.random
    if random is None or not random.is_related:
        return found
    at_limit, undetermined, texts = dict(found.at_limit), dict(found.undetermined), []
    ranges = random.relation_values(setup.problem.split(solution.x).theta)
    for group, own in zip(setup.groups, ranges):
        if group.nu is None or not np.isfinite(own[0]) or _has_no_variance(group, found):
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
    is_free = setup.problem.is_linear and "sigma" not in setup.model.held
    if is_free and max(np.abs(root).max() for root in solution.roots) > _NO_RESIDUALS and not texts:
        at_limit["sigma"] = -np.inf
    if not (texts or "sigma" in at_limit):
        return found
    settled = not solution.converged and solution.decrement < _NEARLY_THERE and not (found.infinite or found.at_edge)
    kept = [message for message in found.messages if not (settled and message[0] == ConvergenceWarning.__name__)]
    messages = (*((SingularFitWarning.__name__, text) for text in texts), *kept)
    converged = found.converged or bool(settled)
    return replace(found, converged=converged, at_limit=at_limit, undetermined=undetermined, messages=messages)


def _has_no_variance(group: Any, found: Any) -> bool:
    return group.name in found.singular_groups and len(group.columns) == 1
