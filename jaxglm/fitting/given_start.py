"""The caller's `start=` as the solver's parameter vector."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxglm.errors import InputError
from jaxglm.families.curve import curve_of
from jaxglm.fitting.curves.guesses import coefficient_starts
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
    problem, is_curve = setup.problem, curve_of(setup.problem.family) is not None
    if start is None and not is_curve:
        return None
    x = np.full(len(problem.free), np.nan)
    parts, shared, theta = problem.split(x)
    means = setup.columns[: problem.family.n_means]
    columns = [name for own in means for name in own.names]
    if is_curve:
        coefs = coefficient_starts(setup.design, setup.observed, start, setup.model.guesses[0])
        for part, own, coef in zip(parts, means, coefs or ()):
            part[:] = own.part(coef)
        start = {name: value for name, value in (start or {}).items() if name in setup.shared_names}
    if isinstance(start, Params):
        if problem.random is not None and np.shape(start.theta) == theta.shape:
            theta[:] = program(RandomEffects.standardised_theta)(problem.random.without_rows(), _numbers(start.theta))
        given = [np.ravel(start.extra.get(name, ())) for name in dict.fromkeys(setup.shared_names)]
        if sum(map(len, given)) == len(shared) > 0:
            shared[:] = _numbers(np.concatenate(given))
        start = start.beta
    if isinstance(start, Mapping | pd.Series):
        names = setup.shared_names
        if unknown := [name for name in start.keys() if name not in (*columns, *names)]:  # noqa: SIM118
            raise InputError(f"start names {unknown[0]!r}, which is not among {', '.join([*columns, *names])}.")
        for index, name in enumerate(names):
            if name in start and not problem.family.ordinal:
                shared[index] = program(problem.family.params[name].forward)(_numbers(start[name]))
        if not any(name in start for name in columns):
            return x
        start = [start.get(name, 0.0) for name in columns]
    ends = np.cumsum([0, *(len(own.names) for own in means)])
    start, coef, kept = _numbers(start), np.zeros(ends[-1]), np.concatenate([e + c.kept for e, c in zip(ends, means)])
    if np.shape(start) not in (coef.shape, kept.shape):
        raise InputError(f"start has {np.size(start)} values for the {len(coef)} coefficients {', '.join(columns)}.")
    coef[kept if np.shape(start) != coef.shape else slice(None)] = start
    for part, own, values in zip(parts, means, np.split(coef, ends[1:-1])):
        part[:] = own.part(values)
    return x
