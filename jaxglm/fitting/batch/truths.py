"""The parameters at which responses are drawn: a fit's own, with any that the caller replaces by name."""

from collections.abc import Mapping
from numbers import Real
from typing import NamedTuple

import numpy as np

from jaxglm.design.table import suggest
from jaxglm.errors import InputError
from jaxglm.fitting.batch.reported import natural_rows, natural_slopes, reported_x
from jaxglm.fitting.batch.shapes import off_boundary
from jaxglm.fitting.naming import Parameter
from jaxglm.fitting.parameters import ParameterTable
from jaxglm.fitting.record import Record
from jaxglm.fitting.setup import Setup

_MATCHED = 1e-6


class Truth(NamedTuple):
    """Each predictor's coefficients in the caller's units, and the rest of the solver's x."""

    coefs: list[np.ndarray]
    others: np.ndarray

    @staticmethod
    def of(fit: Record, params: Mapping[str, float]) -> "Truth":
        """`params` are named like the rows of `confint`. The parameters that it leaves out keep their values."""
        table, x = ParameterTable(fit), reported_x(fit)
        rows = dict(zip(table.names, table.rows))
        coefs = [own.finite.copy() for own in fit.estimates.predictors.values()]
        for name, value in params.items():
            if name not in rows and name in (fit.specification.fixed or ()):
                raise InputError(f"This fit holds {name} fixed. Call fit.update(fixed={{{name!r}: {value}}}) first.")
            if name not in rows:
                listed = f"{', '.join(table.names)}.{suggest(str(name), table.names)}"
                raise InputError(f"The parameter {name!r} is not among {listed}")
            if not isinstance(value, Real) or not np.isfinite(value):
                raise InputError(f"The parameter {name} is given the value {value!r}, which is not a finite number.")
            if rows[name].kind == "coef":
                index = list(fit.estimates.predictors).index(rows[name].owner)
                coefs[index][fit.likelihood.setup.columns[index].names.index(name)] = value
        if any(rows[name].kind != "coef" for name in params):
            wanted = {
                row: params.get(row.name, own) for row, own in zip(table.rows, table.values) if row.kind != "coef"
            }
            x = _matching(fit.likelihood.setup, x, wanted, list(params))
        return Truth(coefs, x[sum(predictor.width for predictor in fit.likelihood.problem.predictors) :])

    def x_in(self, setup: Setup) -> np.ndarray:
        """The solver's x, for the fit's own setup or that of another design."""
        return np.concatenate([*(columns.part(coef) for columns, coef in zip(setup.columns, self.coefs)), self.others])


def _matching(setup: Setup, x: np.ndarray, wanted: dict[Parameter, float], given: list[str]) -> np.ndarray:
    """The x whose parameters after the coefficients have these values. It is searched for, so any structure serves."""
    from scipy.optimize import least_squares

    # A correlation means nothing beside an SD of 0, and one that the fit left without a value starts from 0.
    vanished = {(row.owner, row.entry[0]) for row, value in wanted.items() if row.kind == "sd" and value == 0}
    wanted = {
        row: np.nan_to_num(value) if row.kind == "cor" else value
        for row, value in wanted.items()
        if row.kind != "cor" or not vanished & {(row.owner, effect) for effect in row.entry}
    }
    wanted = {row: value for row, value in wanted.items() if np.isfinite(value)}
    problem, positions, values = setup.problem, [row.position for row in wanted], np.array([*wanted.values()], float)
    start, moving = off_boundary(problem, x).copy(), np.asarray(problem.free).copy()
    moving[: sum(predictor.width for predictor in problem.predictors)] = False
    # The misses are relative for SDs and extra parameters, which have units, and absolute for small correlations.
    sizes = np.where(values == 0, np.abs(natural_rows(setup, start[None])[0, positions]) + 1e-300, np.abs(values))
    sizes[[row.kind != "sd" and (row.kind != "extra" or value == 0) for row, value in wanted.items()]] = 1.0
    sizes = np.maximum(sizes, np.abs(values))

    def at(part: np.ndarray) -> np.ndarray:
        start[moving] = part
        return start

    found = least_squares(
        lambda part: (natural_rows(setup, at(part)[None])[0, positions] - values) / sizes,
        start[moving],
        lambda part: np.nan_to_num(natural_slopes(setup, at(part))[positions][:, moving]) / sizes[:, None],
        **dict.fromkeys(("ftol", "xtol", "gtol"), 1e-15),
    )
    if not np.abs(found.fun).max() < _MATCHED:
        raise InputError(
            f"No model of this form has the values given for {', '.join(given)}. Each must lie in its range, "
            "correlations must be possible together, and thresholds must rise."
        )
    return at(found.x)
