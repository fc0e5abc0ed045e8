"""The caller's `start=` as the solver's parameter vector."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxglm.errors import InputError
from jaxglm.fitting.setup import Setup
from jaxglm.model.params import Params
from jaxglm.model.random_effects import RandomEffects
from jaxglm.runtime.programs import program


def _numbers(values: Any) -> np.ndarray:
    try:
        return np.asarray(values, float)
    except (TypeError, ValueError):
        raise InputError(f"start must hold numbers, not {values!r}.") from None


def starting_point(setup: Setup, start: Any) -> np.ndarray | None:
    """From coefficients in order or by name, with any extra parameters, or `jg.Params`. NaN where not given."""
    if start is None:
        return None
    problem, mean = setup.problem, setup.columns[0]
    x = np.full(len(problem.free), np.nan)
    (part, *_), shared, theta = problem.split(x)
    if isinstance(start, Params):
        if problem.random is not None and np.shape(start.theta) == theta.shape:
            theta[:] = program(RandomEffects.standardised_theta)(problem.random.without_rows(), _numbers(start.theta))
        given = [np.ravel(start.extra.get(name, ())) for name in dict.fromkeys(setup.shared_names)]
        if sum(map(len, given)) == len(shared) > 0:
            shared[:] = _numbers(np.concatenate(given))
        start = start.beta
    if isinstance(start, Mapping | pd.Series):
        names = setup.shared_names
        if unknown := [name for name in start.keys() if name not in (*mean.names, *names)]:  # noqa: SIM118
            raise InputError(f"start names {unknown[0]!r}, which is not among {', '.join([*mean.names, *names])}.")
        for index, name in enumerate(names):
            if name in start and not problem.family.ordinal:
                shared[index] = program(problem.family.params[name].forward)(_numbers(start[name]))
        if not any(name in start for name in mean.names):
            return x
        start = [start.get(name, 0.0) for name in mean.names]
    start, coef = _numbers(start), np.zeros(len(mean.names))
    if np.shape(start) not in (coef.shape, mean.kept.shape):
        raise InputError(f"start has {np.size(start)} values for the {len(coef)} coefficients {', '.join(mean.names)}.")
    coef[mean.kept if np.shape(start) != coef.shape else slice(None)] = start
    part[:] = mean.part(coef)
    return x
