"""A fit's named parameters on their natural scales: the rows of `confint`, of bootstraps and of posteriors."""

from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxglm.fitting.estimates import MEAN
from jaxglm.fitting.record import Record
from jaxglm.fitting.setup import Setup
from jaxglm.model.covariances.structure import sds_and_correlations
from jaxglm.model.problem import Problem
from jaxglm.runtime.programs import program

_EDGE = 1e-9


class Parameter(NamedTuple):
    """One named parameter.

    Attributes:
        owner: The predictor of a coefficient, the grouping factor of an SD or a correlation, or the extra parameter.
        entry: Its place among the owner's reported coefficients, in its covariance matrix, or among its thresholds.
        position: Its place in `natural_values`. That of an aliased column is -1, where those end with a NaN.
    """

    name: str
    kind: Literal["coef", "sd", "cor", "extra"]
    owner: str
    entry: tuple[int, ...]
    position: int


def parameters_of(setup: Setup) -> list[Parameter]:
    """Coefficients, `zi:x` for a submodel's, `sd(x|g)`, `cor(Intercept,x|g)`, then the extra parameters.

    A structure's shared SD or correlation appears once, under its first effects' names. An extra parameter that
    shares its name with a column is `family:theta`.
    """
    found, start, family, random = [], 0, setup.problem.family, setup.problem.random
    for owner, columns, matrix in zip([MEAN, *setup.submodel_names], setup.columns, setup.model.matrices):
        first, places = (
            int(owner == MEAN and family.ordinal),
            {j: start + i for i, j in enumerate(columns.kept.tolist())},
        )
        for j, name in enumerate(columns.names[first : matrix.n_parametric]):
            found.append(Parameter(name, "coef", owner, (j,), places.get(first + j, -1)))
        start += columns.predictor.width
    starts = np.cumsum([start, *(len(group.columns) ** 2 for group in setup.groups)]).tolist()
    for term in random.terms() if random else ():
        group = setup.groups[term.factor]
        for i, j in np.add(term.structure.entries(term.k), term.effects.start).tolist():
            a, b, place = group.columns[i], group.columns[j], starts[term.factor] + i * len(group.columns) + j
            name = f"sd({a}|{group.name})" if i == j else f"cor({a},{b}|{group.name})"
            found.append(Parameter(name, "sd" if i == j else "cor", group.name, (i, j), place))
    levels = setup.observed.levels or ()
    for j, owner in enumerate([] if family.quasi else setup.shared_names):
        name = (
            f"threshold({levels[j]}|{levels[j + 1]})"
            if family.ordinal
            else "family:" * (owner in setup.columns[0].names) + owner
        )
        found.append(Parameter(name, "extra", owner, (j,) * family.ordinal, starts[-1] + j))
    return [row for row in found if row.kind != "extra" or row.owner not in setup.model.held]


def coefficient_maps(setup: Setup) -> tuple[np.ndarray, ...]:
    """From each predictor's part of x to its estimated coefficients, padded so that the shapes do not vary."""
    return tuple(np.pad(c.to_coef, [(0, c.predictor.width - len(c.kept)), (0, 0)]) for c in setup.columns)


def natural_values(problem: Problem, maps: tuple[Any, ...], x: Array) -> Array:
    """Padded coefficients of each predictor; each factor's SDs and correlations; the shared extra parameters; NaN."""
    coefs, shared, theta = problem.split(x)
    values = [mapping @ coef for mapping, coef in zip(maps, coefs)]
    scale = jnp.exp(shared[0]) if problem.is_linear else 1.0
    for root in problem.random.callers_roots(theta) if problem.random else ():
        values.append(sds_and_correlations(scale * root).ravel())
    extras = problem.family.natural(problem.extras((0.0,) * len(coefs), shared))
    modelled = [problem.family.extra_names[j] for j in problem.modelled]
    values += [jnp.ravel(value) for name, value in extras.items() if name not in modelled]
    return jnp.concatenate([*values, jnp.full(1, jnp.nan)])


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
        if fit.is_linear and not fit.is_mixed:
            x = np.append(x[:width], np.log(np.sqrt(fit.dispersion) or 1.0))
            inner[width, width] = 1 / (2 * likelihood.test_df)
        elif (fit.is_linear or fit.is_classical) and len(values) > len(fit.names):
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
