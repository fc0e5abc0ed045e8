"""A fit's named parameters on their natural scales: the rows of `confint`, of bootstraps and of posteriors."""

from typing import Any

import jax
import numpy as np
from jax import Array

from jaxglm.fitting.naming import Parameter, coefficient_maps, natural_values, parameters_of
from jaxglm.fitting.record import Record
from jaxglm.model.problem import Problem
from jaxglm.runtime.programs import program

_EDGE = 1e-9


class ParameterTable:
    """A fit's parameters, and their `values` as it reports them: exact on a boundary, infinite under separation."""

    def __init__(self, fit: Record) -> None:
        self.fit, self.rows = fit, parameters_of(fit.likelihood.setup)
        self.names, self.positions = [row.name for row in self.rows], np.array([row.position for row in self.rows], int)
        spreads = {name: _sds_and_correlations(table.to_numpy()) for name, table in fit.varcorr.items()}
        sources = {
            "coef": {name: own.estimate for name, own in fit.estimates.predictors.items()},
            "sd": spreads,
            "cor": spreads,
            "structure": {name: np.asarray(own.range) for name, own in fit.estimates.groups.items()}
            | {name: np.asarray(value) for name, value in fit.structure_params.items()},
            "extra": {name: np.asarray(value) for name, value in fit.family_params.items()},
        }
        self.values = np.array([sources[row.kind][row.owner][row.entry] for row in self.rows], float)

    def covariance(self) -> np.ndarray:
        """Of `values`. It agrees with `fit.vcov`, and is NaN for a parameter on its boundary.

        It is NaN too for a parameter that a robust covariance leaves out. A robust variance may be negative.
        """
        fit, likelihood, values = self.fit, self.fit.likelihood, self.values
        problem, width = likelihood.problem, likelihood.width
        x, inner = np.asarray(likelihood.solution.x), np.zeros((len(problem.free),) * 2)
        if fit.is_linear and fit.is_classical:
            x = np.append(x[:width], np.log(np.sqrt(fit.dispersion) or 1.0))
            inner[width, width] = 1 / (2 * likelihood.test_df)
        elif (fit.is_linear or fit.is_classical or len(likelihood.x_cov) < len(x)) and len(values) > len(fit.names):
            inner[width:, width:] = likelihood.observed_cov[width:, width:]  # R takes these as independent of beta
        jacobian = _jacobian(problem, coefficient_maps(likelihood.setup), x)[self.positions]
        known = np.isfinite(values) & np.isfinite(jacobian).all(1) & (not fit.diagnostics.has_no_errors)
        known &= np.array([not self._is_on_boundary(*pair) for pair in zip(self.rows, values)], bool)
        if fit.estimates.robust is not None:
            known &= ~(jacobian @ inner).any(1)
        jacobian, in_x = np.where(known[:, None], jacobian, 0), likelihood.setup.in_solvers_units
        covariance = fit.uncertainty("asymptotic").covariance(lambda root: jacobian @ in_x(root))
        return np.where(known & known[:, None], covariance + jacobian @ inner @ jacobian.T, np.nan)

    def _is_on_boundary(self, row: Parameter, value: float) -> bool:
        if row.kind == "structure":
            return value in row.bounds
        if row.kind == "cor":
            return self.fit.singular and abs(value) > 1 - _EDGE
        return value == 0 if row.kind == "sd" else row.kind == "extra" and row.owner in self.fit.diagnostics.at_limit


def _sds_and_correlations(covariance: np.ndarray) -> np.ndarray:
    sds = np.sqrt(np.diagonal(covariance))
    with np.errstate(invalid="ignore"):
        correlations = covariance / sds / sds[:, None]
    found = np.where(np.abs(correlations) > 1 - 1e-14, np.sign(correlations), correlations)
    np.fill_diagonal(found, sds)
    return found


@program
def _jacobian(problem: Problem, maps: tuple[Any, ...], x: Array) -> Array:
    return jax.jacfwd(natural_values, 2)(problem, maps, x)
