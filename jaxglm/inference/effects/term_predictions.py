"""Each fixed term's part of a linear predictor."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from jaxglm.design import Matrix
from jaxglm.design.row_products import dense_columns, runs
from jaxglm.errors import check_choice
from jaxglm.fitting import MEAN, Record, label
from jaxglm.inference.effects.predicted import modelled_parameters
from jaxglm.inference.effects.row_predictors import RowPredictors, input_of
from jaxglm.inference.estimands import Estimands, each, is_separated
from jaxglm.inference.wald.coefficients import ddf_of


def term_columns(rows: RowPredictors, component: str | None, level: float | None) -> tuple[list[np.ndarray], pd.Index]:
    """The estimates, and at a `level` also their errors and limits, each (rows, terms); and the terms' labels."""
    fit, found = rows.fit, {}
    predictors = _predictors(fit, component)
    for name in predictors:
        matrix = rows.matrices[input_of(fit, name)]
        assert matrix is not None
        prefix = MEAN if len(predictors) == 1 else name or "".join(fit.family.means[:1])
        for term, columns in _terms(matrix):
            found[label(prefix, term)] = _part(fit, name, matrix, columns, level)
    parts = np.stack(list(found.values()), axis=2) if found else np.zeros((1 if level is None else 4, rows.n_rows, 0))
    return list(parts), pd.Index(list(found), object, name="term")


def _predictors(fit: Record, component: str | None) -> list[str]:
    if component is None:
        return list(fit.estimates.means)
    known = modelled_parameters(fit)
    check_choice("For this fit component", component, (*known, "all"))
    return [known[component]] if component in known else list(fit.estimates.predictors)


def _terms(matrix: Matrix) -> Iterator[tuple[str, np.ndarray]]:
    """The label and the columns of each parametric term, and then of each smooth."""
    labels = [term.label for term in matrix.terms] + [smooth.label for smooth in matrix.smooths]
    for number, name in enumerate(labels, 1):
        yield name, np.flatnonzero(matrix.assign == number)


def _part(fit: Record, predictor: str, matrix: Matrix, columns: np.ndarray, level: float | None) -> np.ndarray:
    coef = np.zeros(matrix.n_columns)
    coef[columns] = fit.estimates.predictors[predictor].finite[columns]
    values = matrix.times(coef)
    if level is None and not fit.separated:
        return values[None]
    positions = fit.estimates.positions(fit.family.extra_names)[predictor]
    found = np.empty((4, matrix.n_rows))
    for span in runs(matrix.n_rows, positions[-1]):
        gradients = np.zeros((span.stop - span.start, positions[-1] + 1))
        gradients[:, positions[columns]] = dense_columns(matrix.take(span), columns)
        part = Estimands(np.where(is_separated(fit, gradients), np.nan, values[span]), gradients)
        tests = each(part, fit.uncertainty(ddf_of(fit, predictor or None, None)), level or 0.95)
        # A term is exactly 0 at its reference level, where it has no degrees of freedom either.
        limits = (np.where(tests["se"] == 0, part.values, tests[end]) for end in ("lower", "upper"))
        found[:, span] = part.values, tests["se"], *limits
    return found[: 1 if level is None else 4]
