"""What marginal means average over a reference grid: a linear predictor, the family's mean, or a slope of either."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jaxglm.design import Design, Factor, as_table, parse
from jaxglm.design.evaluate import Evaluator
from jaxglm.design.row_products import dense_columns
from jaxglm.design.syntax import Node
from jaxglm.errors import InputError
from jaxglm.fitting import Record
from jaxglm.inference.effects.new_rows import fitted_offset, mean_needs_trials, typical_weight
from jaxglm.inference.effects.predicted import Predicted
from jaxglm.inference.effects.reference_grid import Grid, read_by_offsets, terms_of
from jaxglm.inference.effects.response_scale import Scale
from jaxglm.inference.effects.row_predictors import RowPredictors
from jaxglm.inference.estimands import Estimands, stacked_values

_STEP = 1e-5  # in SDs of the variable, for the derivative of the model matrix


def spread_of(x: np.ndarray) -> float:
    """The natural unit of a change in x."""
    return float(x.std() if np.ptp(x) else abs(x[0]) or 1.0)


def either_side(x: np.ndarray, spread: float) -> tuple[np.ndarray, np.ndarray]:
    """The ends of a central difference. Next to 0, they must not leave the domain of a logarithm or a root."""
    step = np.clip(1e-3 * x, 1e-6 * _STEP * spread, _STEP * spread) if x.min() > 0 else _STEP * spread
    return x - step, x + step


def padded(parts: list[Estimands]) -> tuple[np.ndarray, np.ndarray]:
    """The values and the gradients of each part, along a new first axis."""
    width = max(part.gradients.shape[1] for part in parts)
    gradients = [np.pad(part.gradients, [(0, 0), (0, width - part.gradients.shape[1])]) for part in parts]
    return np.array([part.values for part in parts]), np.array(gradients)


def is_cut(fit: Record, name: str) -> bool:
    """Whether the formula makes levels of a numeric column, as `cut(x, 3)` and `x > 0` do."""
    return any(name in parse(f"~ {label}").right.names for label in fit.recipe.codings)


@dataclass(frozen=True, eq=False)
class Trend:
    """A derivative in `along`, which is the numeric column `name` or a term's transform of it."""

    fit: Record
    name: str
    along: Node

    @cached_property
    def _data(self) -> np.ndarray:
        return self.fit.design.kept(np.asarray(self.fit.design.table.column(self.name), float))

    @cached_property
    def _spread(self) -> float:
        return spread_of(self._data)

    @property
    def unit(self) -> float:
        """A change in `along` that is typical of the data."""
        return spread_of(self._position(pd.DataFrame({self.name: self._data})))

    def _position(self, frame: pd.DataFrame) -> np.ndarray:
        values = Evaluator(as_table(frame), self.fit.recipe.functions, self.fit.recipe.memory).variable(self.along)
        if isinstance(values, Factor) or values.ndim > 1:
            raise InputError(f"{self.along.text} is not one number, so it has no slope. Use var={self.name!r}.")
        return values

    def of(self, function: Callable[[pd.DataFrame], np.ndarray], frame: pd.DataFrame) -> np.ndarray:
        below, above = frame.copy(), frame.copy()
        below[self.name], above[self.name] = either_side(frame[self.name].to_numpy(float), self._spread)
        change, gap = function(above) - function(below), self._position(above) - self._position(below)
        return change / np.where(gap == 0, np.nan, gap)[:, None]


@dataclass(frozen=True, eq=False)
class GridAverages:
    """Averages for each cell of a grid. `offset` replaces the model's, and a `trend` asks for derivatives."""

    fit: Record
    grid: Grid
    offset: float | None = None
    trend: Trend | None = None

    def offsets(self) -> np.ndarray:
        """The offset of the mean's predictor."""
        fit = self.fit
        if self.offset is None and fit.design.offset is None:
            return np.zeros(self.grid.n_cells)
        varying = self.grid.varying(read_by_offsets(fit))
        return self._average(lambda design: np.asarray(design.offset)[:, None], varying, 1)[:, 0]

    def linear(self, predictor: str) -> Estimands:
        """A linear predictor without its offset.

        Each term is averaged over the variables that it reads, so the whole grid is never formed.
        """
        fit, grid = self.fit, self.grid
        positions = fit.estimates.positions(fit.family.extra_names)[predictor]
        matrix = fit.design.matrices[predictor]
        reads: list[Any] = [term.columns for term in matrix.terms]
        # A smooth lists its variables but not its `by`, so smooths are averaged over all that any of them reads.
        smoothed = [name for term in terms_of(fit, predictor)[len(reads) :] for name in term.columns]
        terms: dict[tuple[str, ...], list[int]] = defaultdict(list, {(): [0]})
        for number, names in enumerate(reads + [smoothed] * len(matrix.smooths), 1):
            terms[grid.varying(names)].append(number)

        def columns_over(names: tuple[str, ...], columns: np.ndarray) -> np.ndarray:
            return self._average(lambda design: dense_columns(design.matrices[predictor], columns), names, len(columns))

        gradients = np.zeros((grid.n_cells, positions.max(initial=-1) + 1))
        for names, numbers in terms.items():
            if len(columns := np.flatnonzero(np.isin(matrix.assign, numbers))):
                gradients[:, positions[columns]] = columns_over(names, columns)
        return Estimands(gradients[:, positions] @ fit.estimates.predictors[predictor].finite, gradients)

    def combined(self, shares: dict[str, float]) -> Estimands:
        """A weighted sum of linear predictors."""
        parts = [self.linear(name) for name in shares]
        return Estimands(*(np.tensordot(list(shares.values()), field, 1) for field in padded(parts)))

    def of_family(self, predicted: Predicted, scale: Scale | None) -> Estimands:
        """The family's mean, carried back from any `scale`; or its levels' probabilities, one level after another."""
        fit = self.fit
        if mean_needs_trials(fit):
            raise InputError(
                "This family's mean depends on the number of trials, which a reference grid lacks. Use "
                "fit.predict(newdata, trials=)."
            )
        n_values = 1 if predicted.labels is None else len(predicted.labels)
        width = 1 + len(stacked_values(fit))
        weight = typical_weight(fit)

        def rows(design: Design) -> np.ndarray:
            predictors = RowPredictors(fit, design, False)
            values, slopes = predicted.on(design, False, weights=weight).evaluate(predictors, gradient=True)
            if scale is not None:
                values, factor = scale.undone(values)
                slopes = [slope * factor for slope in slopes]
            known = predictors.estimable[:, None] & ~predicted.lost(predictors, slopes)
            parts, at_limit = [np.where(known, values, np.nan)[..., None]], predicted.at_limit(predictors, values)
            for matrix, slope in zip(predictors.matrices, slopes):
                columns = 1.0 if matrix is None else matrix.dense()[:, None]
                parts.append(np.where(at_limit, np.nan, slope)[..., None] * columns)
            return np.concatenate(parts, axis=2).reshape(design.n_rows, -1)

        found = self._average(rows, self.grid.varying(self.grid.values), n_values * width)
        found = found.reshape(-1, n_values, width).swapaxes(0, 1).reshape(-1, width)
        return Estimands(found[:, 0] + (np.nan if fit.diagnostics.has_no_errors else 0.0), found[:, 1:])

    def _average(self, function: Callable[[Design], np.ndarray], names: tuple[str, ...], width: int) -> np.ndarray:
        def plain(frame: pd.DataFrame) -> np.ndarray:
            return function(self._design(frame))

        trend = self.trend
        return self.grid.average(plain if trend is None else lambda frame: trend.of(plain, frame), names, width)

    @cached_property
    def _mean_offset(self) -> float | None:
        given = fitted_offset(self.fit)
        return None if given is None else given.mean()

    def _design(self, frame: pd.DataFrame) -> Design:
        design = self.fit.recipe.apply(frame, random=False, offset=self._mean_offset)
        if design.rows is not None:
            raise InputError("Some terms have no value on the reference grid. Choose other values with at=.")
        return design if self.offset is None else replace(design, offset=np.full(design.n_rows, float(self.offset)))
