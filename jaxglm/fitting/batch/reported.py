"""Between the solver's x and the parameters as a fit reports them, for one fit or a batch."""

from functools import partial
from typing import Any

import jax
import numpy as np
import pandas as pd
from jax import Array

from jaxglm.errors import InputError
from jaxglm.fitting.conventions import Maximum
from jaxglm.fitting.naming import coefficient_maps, natural_values, parameters_of
from jaxglm.fitting.parameters import ParameterTable
from jaxglm.fitting.record import Record
from jaxglm.fitting.setup import Setup
from jaxglm.model.problem import Problem
from jaxglm.runtime.batches import in_chunks
from jaxglm.runtime.programs import program
from jaxglm.solve.doubts import SINGULAR_SD


def _correct_sigma(setup: Setup, x: np.ndarray, n_obs: Any) -> None:
    """Change x in place from the solver's log sigma, by maximum likelihood, to that of R's `lm`, `glm` and `nls`."""
    conventions = Maximum(setup.problem, setup.design.n_rows, setup.columns[0].root)
    by_pearson = conventions.has_pearson_dispersion and not conventions.has_prior_on_extras
    if by_pearson and conventions.family.dispersion == "sigma":
        with np.errstate(divide="ignore", invalid="ignore"):
            setup.problem.split(x).shared[..., 0] -= np.log1p(-conventions.rank / np.asarray(n_obs)) / 2


def reported_x(fit: Record) -> np.ndarray:
    """The solver's parameters at the estimates that the fit reports."""
    x = fit.likelihood.solution.x.copy()
    _correct_sigma(fit.likelihood.setup, x, fit.nobs)
    if not np.isfinite(x).all():
        raise InputError("The fit has as many coefficients as rows, so it has no residual variance to simulate from.")
    return x


def named_estimates(fit: Record) -> pd.Series:
    table = ParameterTable(fit)
    return pd.Series(table.values, table.names, float, name="estimate")


def is_undetermined(fit: Record) -> np.ndarray:
    """Which parameters the design leaves without an estimate, so that refits only stay where they started."""
    found = fit.diagnostics
    return named_estimates(fit).isna().to_numpy() & bool(
        found.undetermined or found.structure.unseen or found.structure.undetermined
    )


def as_reported(setup: Setup, x: np.ndarray, n_obs: Any, singular: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
    """For each row of x, the named parameters and each grouping factor's covariance, as a fit would report them."""
    problem, x = setup.problem, x.copy()
    if problem.is_linear or problem.family.traits.curve:
        _correct_sigma(setup, x, n_obs)
    theta = problem.split(x).theta[:, : problem.residual_part.start]
    theta[singular[:, None] & (np.abs(theta) < SINGULAR_SD)] = 0
    values, covariances = natural_rows(setup, x), []
    end = sum(predictor.width for predictor in problem.predictors)  # each factor's SDs and correlations come next
    for k in (len(group.columns) for group in setup.groups):
        spreads = values[:, end : (end := end + k * k)].reshape(-1, k, k)
        sds = np.diagonal(spreads, axis1=1, axis2=2)
        covariances.append(np.where(np.eye(k, dtype=bool), 1, np.nan_to_num(spreads)) * sds[:, None] * sds[..., None])
    return values[:, [row.position for row in parameters_of(setup)]], covariances


def natural_rows(setup: Setup, x: np.ndarray) -> np.ndarray:
    """`natural_values` for each row of x."""
    return in_chunks(partial(_natural_values, setup.problem, coefficient_maps(setup)), x, 256)


def natural_slopes(setup: Setup, x: np.ndarray) -> np.ndarray:
    """The Jacobian of `natural_values` at one x."""
    return _natural_slopes(setup.problem, coefficient_maps(setup), x)


@program
def _natural_values(problem: Problem, maps: tuple[Array, ...], x: Array) -> Array:
    return jax.vmap(partial(natural_values, problem, maps))(x)


@program
def _natural_slopes(problem: Problem, maps: tuple[Array, ...], x: Array) -> Array:
    return jax.jacfwd(natural_values, 2)(problem, maps, x)
