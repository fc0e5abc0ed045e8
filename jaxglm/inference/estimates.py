"""A fit's named parameters as it reports them: their values, and their joint covariance."""

from typing import Any

import jax
import numpy as np
from jax import Array

from jaxglm.fitting.parameters import natural_values, parameters
from jaxglm.fitting.record import Record
from jaxglm.fitting.setup import Setup
from jaxglm.model.problem import Problem
from jaxglm.solve.programs import program

_EDGE = 1e-9


def listed(setup: Setup) -> tuple[list[str], np.ndarray]:
    """The names of `parameters(setup)` with the aliased columns put back, and each one's position there or -1."""
    names, estimated = [], []
    for j, (submodel, columns) in enumerate(zip(["", *setup.submodel_names], setup.columns)):
        first = int(j == 0 and setup.problem.family.ordinal)
        names += [f"{submodel}:" * bool(j) + name for name in columns.names[first:]]
        estimated += list(np.isin(np.arange(first, len(columns.names)), columns.kept))
    rest = parameters(setup).names[sum(estimated) :]
    known = np.array(estimated + [True] * len(rest), bool)
    return names + rest, np.where(known, np.cumsum(known) - 1, -1)


def with_aliased(values: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Rows in the order of `listed`: NaN where aliased."""
    return np.concatenate([values, np.full((1, *values.shape[1:]), np.nan)])[positions]


def estimates(fit: Record) -> np.ndarray:
    """The values of `parameters(fit.setup)`: exact on a boundary, infinite under separation."""
    setup, named = fit.setup, parameters(fit.setup)
    tables = [fit.coef, *fit.submodel_coef.values()]
    values = [t.to_numpy()[c.kept - (len(c.names) - len(t))] for t, c in zip(tables, setup.columns)]
    spreads = [np.zeros(sum(columns.predictor.width for columns in setup.columns))]
    for covariance in (table.to_numpy() for table in fit.varcorr.values()):
        sds = np.sqrt(np.diagonal(covariance))
        with np.errstate(invalid="ignore"):
            cors = (covariance / sds / sds[:, None]).ravel()
        spreads += [sds, np.where(np.abs(cors) > 1 - 1e-14, np.sign(cors), cors)]
    values.append(np.concatenate(spreads)[named.positions[np.isin(named.kinds, ["sd", "cor"])]])
    return np.concatenate(values + [np.ravel(value) for value in fit.family_params.values() if not fit.family.quasi])


def covariance(fit: Record) -> np.ndarray:
    """The covariance of `estimates`, which agrees with `fit.vcov`. It is NaN for a parameter on its boundary."""
    setup, named, values = fit.setup, parameters(fit.setup), estimates(fit)
    problem, kinds, width = setup.problem, np.array(named.kinds, str), setup.problem.predictors[0].width
    x, inner = np.asarray(fit.solution.x), np.zeros((len(problem.free),) * 2)
    if fit.is_linear and not fit.is_mixed:
        x = np.append(x[:width], np.log(np.sqrt(fit.dispersion) or 1.0))
        inner[width, width] = 1 / (2 * fit.df_resid) if fit.df_resid else np.nan
    elif len(values) > fit.rank:
        inner[:] = fit.x_cov_observed
    if fit.is_linear or fit.is_classical:  # R's errors take the coefficients as independent of the rest
        inner[:width], inner[:, :width] = 0, 0
        inner[:width, :width] = fit.x_cov[:width, :width]
    jacobian = _jacobian(problem, named.maps, x)[named.positions]

    known = np.isfinite(values) & np.isfinite(jacobian).all(1) & (not fit.diagnostics.separated_groups)
    known &= ~((kinds == "sd") & (values == 0)) & ~(
        (kinds == "extra") & np.isin(named.plain_names, [*fit.diagnostics.at_limit])
    )
    if fit.singular:
        known &= ~((kinds == "cor") & (np.abs(values) > 1 - _EDGE))
    jacobian = np.where(known[:, None], jacobian, 0)
    return np.where(known & known[:, None], jacobian @ inner @ jacobian.T, np.nan)


@program
def _jacobian(problem: Problem, maps: tuple[Any, ...], x: Array) -> Array:
    return jax.jacfwd(natural_values, 2)(problem, maps, x)
