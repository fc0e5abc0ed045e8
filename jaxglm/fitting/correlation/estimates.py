"""What a fit reports of its residual structure: parameters, the covariance over positions, and normalized residuals."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jax import Array

from jaxglm.design import Factor
from jaxglm.design.factor import cross
from jaxglm.errors import InputError
from jaxglm.fitting.correlation.visits import Visits, named_parameters, visits_of
from jaxglm.fitting.setup import Setup
from jaxglm.model.problem import Problem
from jaxglm.model.residuals import Residuals
from jaxglm.model.residuals.whitened import root_weights, whitener_at
from jaxglm.runtime.programs import program

MAX_POSITIONS = 3_000
_MOST_MATRICES = 100

_natural = program(Residuals.natural)
_covariances = program(Residuals.covariances)


class Finding(NamedTuple):
    """What is amiss with the structure's parameters, by name.

    Attributes:
        limits: Those that ran to an end of their range, with that end.
        unseen: Those of a pair of visits, or a lag, that no group has.
        undetermined: Those that can be traded against other parameters at no cost in likelihood.
        sigma: Whether sigma is among those others.
    """

    limits: dict[str, float] = {}
    unseen: tuple[str, ...] = ()
    undetermined: tuple[str, ...] = ()
    sigma: bool = False


def natural_at(problem: Problem, x: np.ndarray) -> np.ndarray:
    """The residual structure's parameters on their natural scales, at the solver's x."""
    return _natural(problem.residuals.without_rows(), problem.split(x).theta[problem.residual_part])


def reported_values(setup: Setup, x: np.ndarray, found: Finding) -> dict[str, float]:
    """The `named_parameters`, exact at an end of the range, and NaN where the data do not determine them."""
    if not (named := named_parameters(setup)):
        return {}
    values = dict(zip((each.name for each in named), natural_at(setup.problem, x).tolist()))
    return values | found.limits | dict.fromkeys((*found.unseen, *found.undetermined), np.nan)


def residual_cov(setup: Setup, x: np.ndarray, found: Finding) -> pd.DataFrame | dict[str, pd.DataFrame]:
    """The covariance over the positions, at weight 1. A dict if it differs by arm, or by sigma's factors."""
    if setup.specification.term is None:
        raise InputError("residual_cov needs correlated residuals. Fit them with correlation= or jg.mmrm.")
    problem, visits = setup.problem, visits_of(setup)
    if len(visits.index) > MAX_POSITIONS:
        raise InputError(
            f"residual_cov would have {len(visits.index):,} rows and columns; the limit is {MAX_POSITIONS:,}. It "
            "follows from fit.correlation_params and fit.sigma."
        )
    residuals = problem.residuals.without_rows()
    matrices = np.array(_covariances(residuals, problem.split(x).theta[problem.residual_part], visits.distinct[0]))
    if residuals.structure.by_pair or visits.term.by_visit:
        for matrix, pairs in zip(matrices, visits.together()):
            has_sd = np.diagonal(pairs) | (not visits.term.by_visit)
            matrix[~(residuals.structure.known_entries(pairs) & has_sd & has_sd[:, None])] = np.nan
    if found.sigma or found.undetermined:
        matrices[:, ~np.eye(len(visits.index), dtype=bool) | found.sigma] = np.nan
    tables = {
        name: pd.DataFrame(matrices[arm] * sigma * sigma[:, None], visits.index, visits.index)
        for name, (arm, sigma) in _sigmas(setup, visits, x).items()
    }
    return tables[""] if list(tables) == [""] else tables


def _sigmas(setup: Setup, visits: Visits, x: np.ndarray) -> dict[str, tuple[int, np.ndarray]]:
    """For each kind of group that has a matrix of its own: its arm, and sigma at each position."""
    (coefs, shared, _), size = setup.problem.split(x), len(visits.index)
    if not setup.problem.modelled:
        return {name: (arm, np.exp(shared).repeat(size)) for arm, name in enumerate(visits.arms or [""])}
    positions, design, place = visits.positions, setup.design, visits.distinct[1]
    log_sigma = setup.columns[1].times(coefs[1], design.n_rows)[positions.rows]
    factors = [Factor(positions.arms, visits.arms)] if visits.arms else []  # type: ignore[arg-type]
    if not follows(log_sigma, positions.arms * size + place):  # so more of sigma's variables tell the kinds apart
        for name in design.recipe.formulas["sigma"].right.names:
            if name in design.table and name != getattr(visits.term.arm, "title", None):
                factor = design.table.factor(name).take(design.kept(np.arange(design.table.n_rows))[positions.rows])
                if not follows(factor.codes, place):
                    factors.append(factor.drop_unused())
    kinds = cross(factors) if factors else Factor(np.zeros(len(place)), [""])  # type: ignore[arg-type]
    if len(kinds.levels) > _MOST_MATRICES or not follows(kinds.codes, positions.groups):
        raise InputError(
            "The residual SD changes from group to group, so there is no one covariance over the positions. Read "
            "fit.correlation_params and fit.submodel_coef['sigma']."
        )
    found = {}
    for code, name in enumerate(kinds.levels):
        own = kinds.codes == code
        # At a position where this kind has no row, its sigma is known only if it is the same everywhere.
        table = np.full(size, log_sigma[own][0] if np.ptp(log_sigma[own]) < 1e-9 else np.nan)
        table[place[own]] = log_sigma[own]
        found[name] = int(positions.arms[own][0]), np.exp(table)
    return found


def follows(values: np.ndarray, keys: np.ndarray) -> bool:
    """Whether the values are a function of the keys."""
    table = np.zeros(keys.max() + 1)
    table[keys] = values
    return bool(np.abs(table[keys] - values).max() < 1e-9)


def normalized(problem: Problem, x: np.ndarray, residuals: Any) -> np.ndarray:
    """The response residuals of the caller's rows, times the inverse lower Cholesky factor of their covariance."""
    return _whitened(problem, x, np.pad(residuals, (0, problem.n_rows - len(residuals))))[: len(residuals)]


@program
def _whitened(problem: Problem, x: Array, values: Array) -> Array:
    placed = problem.residuals.placed((root_weights(problem) * values)[None])
    return problem.residuals.on_rows(whitener_at(problem, x).whiten(placed)[0], problem.n_rows)
