"""Average marginal effects: how the prediction changes with each variable, averaged over the rows."""

import math
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jaxglm.design import Design, Factor, Matrix, Table
from jaxglm.design.columns import Column
from jaxglm.design.factor import label_of
from jaxglm.design.row_products import multiplier, squared_lengths
from jaxglm.display import tables
from jaxglm.errors import InputError, check_level, warn
from jaxglm.fitting import Record, check_fits
from jaxglm.inference.effects.dates import as_dates, example_date
from jaxglm.inference.effects.grid_averages import either_side, is_cut, spread_of
from jaxglm.inference.effects.new_rows import fitted_offset
from jaxglm.inference.effects.predicted import Predicted
from jaxglm.inference.effects.reference_grid import find_variable, read_by, variable_values
from jaxglm.inference.effects.response_transforms import as_fitted, censored_values
from jaxglm.inference.effects.row_groups import RowGroups
from jaxglm.inference.effects.row_predictors import LOST_SE, Random, RowPredictors
from jaxglm.inference.estimands import Estimands, each


def slopes(
    fit: Record,
    variables: str | Iterable[str] | Mapping[str, Any] | None = None,
    newdata: Any = None,
    type: str = "response",
    random: Random = True,
    level: float = 0.95,
    *,
    weights: Any = None,
    by: str | Iterable[str] | None = None,
    p: Any = None,
    at: Any = None,
) -> pd.DataFrame:
    """Average marginal effects, with standard errors by the delta method.

    A numeric variable gets the mean derivative of the prediction, through every term and submodel that reads it.
    One that holds only 0 and 1 gets the change from 0 to 1.
    A factor or boolean gets, for each level, the mean change from setting it to that level rather than the first.

    Args:
        fit: Any fit.
        variables: Names of columns; by default all in the fixed terms, smooths, submodels and the family's columns.
            A dict such as `{"age": (20, 60)}` asks for the change from the first value to each of the others.
        newdata: The rows to average over, by default those of the fit. One row gives the effects at that point.
        type: What is predicted, as in `predict`.
        random: As in `predict`. "marginal" gives population-averaged effects.
        level: The coverage of the intervals.
        weights: A column or array that weights the average.
        by: A column or several, which need not be in the model. Each of their levels gets the average over its rows.
        p: For type="quantile", as in `predict`.
        at: For type="survival", as in `predict`.

    Returns:
        `estimate, se, df, statistic, p_value, lower, upper`, with rows such as `x` and `f[T.level]`,
        each within the levels of `by`.
    """
    check_fits(fit)
    predicted = Predicted(fit, type, p, at)
    quantity, random = predicted.name, predicted.effective(random)
    check_level(level)
    if predicted.kind == "quantile" and predicted.family.discrete:
        raise InputError("A count's quantile moves in steps, so it has no slope. Use type='survival' or the mean.")
    averages = _Averages(predicted, newdata, random, weights, by)
    effects = dict(effect for item in _requests(fit, averages.table, variables) for effect in averages.effects(*item))

    columns = each(Estimands(*map(np.concatenate, zip(*effects.values()))), predicted.uncertainty(), level)
    # An effect that is 0 whatever the parameters has no test. Nor has any effect of a fit without valid errors.
    untested = (columns["se"] == 0) | fit.diagnostics.has_no_errors
    for name in ("statistic", "p_value", *["se", "lower", "upper"] * fit.diagnostics.has_no_errors):
        columns[name] = np.where(untested, np.nan, columns[name])
    variable, group, outcome = np.unravel_index(np.arange(len(untested)), (len(effects), *averages.shape))
    levels = [pd.Index(list(effects), name="variable")[variable], *(own[group] for own in averages.groups.levels)]
    if predicted.labels is not None:
        levels.append(predicted.labels[outcome])
    table = pd.DataFrame(columns, pd.MultiIndex.from_arrays(levels) if len(levels) > 1 else levels[0])
    notes = [*fit.uncertainty().notes, *_weights_note(fit) * (newdata is None and weights is None)]
    groups = {True: ", at the conditional modes", False: ", at random effects of 0", "marginal": ", over all groups"}
    scale = f"the {quantity} scale" if quantity in ("response", "link") else quantity
    scale = (quantity == "response" and _what_is_averaged(fit)) or scale
    return tables.Table.of(table, f"Average marginal effects on {scale}{groups[random] * fit.is_mixed}", notes)


def _what_is_averaged(fit: Record) -> str | None:
    """The quantity, where "the response scale" would mislead. A transform is not undone, so it is named."""
    family, left = fit.family, fit.formula.left
    if family.ordinal:
        return f"the mean level of {fit.formula.response}, with neighbouring levels 1 apart"
    if any(node.children for node in censored_values(fit)):
        return as_fitted(fit)
    is_one_number = family.response_width == 1 and not family.mean_is_probability
    return left.text if left and left.children and is_one_number else None


def _weights_note(fit: Record) -> list[str]:
    """Where a row stands for several cases, the plain average over the rows is not that over the cases."""
    _, _, trials, weights, *_ = fit.observed
    are_counts = fit.family.has_levels or fit.family.mean_is_probability
    if not any(sizes is not None and np.ptp(sizes) for sizes in (trials, weights if are_counts else None)):
        return []
    given = fit.specification.weights
    advice = f"weights={given!r}" if isinstance(given, str) and trials is None else "their numbers as weights="
    return [f"Each row counts once, though rows stand for different numbers of cases. For the cases, pass {advice}."]


def _requests(fit: Record, table: Table, variables: Any) -> list[tuple[str, Column | None]]:
    """Each variable, with the values to compare or None for a derivative."""
    known = fit.recipe.predictors(everything=True)
    if variables is None:
        read = read_by(fit)
        numeric = {name: np.asarray(table.column(name)) for name in read if known.get(name, ()) is None}
        # A limit of truncation may be infinite on some rows, and then has no slope.
        variables = [name for name in known if name in read and not np.isinf(numeric.get(name, 0.0)).any()]
    if not isinstance(variables, Mapping):
        names = variables if pd.api.types.is_list_like(variables) else [variables]
        variables = dict.fromkeys(find_variable(fit, name, known) for name in names)
    if not variables:
        raise InputError(f"There is no variable to take the effect of in {fit.formula}.")
    requests = []
    for given, values in variables.items():
        name = find_variable(fit, given, known)
        values = known[name] if values is None else values
        compared = None if values is None else variable_values(table, name, known[name], values)
        if compared is not None and len(compared) < 2:
            raise InputError(f"The effect of {name} needs two values to compare, as in {{{name!r}: (0, 1)}}.")
        requests.append((name, compared))
    return requests


class _Changed(Table):
    """A table with other values in one column."""

    def __init__(self, parent: Table, name: str, values: Column) -> None:
        super().__init__(parent.names, parent.n_rows)
        self._parent, self._name, self._values = parent, name, values
        self.old_rules = parent.old_rules

    def _series(self, name: str) -> pd.Series:
        return pd.Series(self._values.to_pandas() if isinstance(self._values, Factor) else self._values)

    def _read_column(self, name: str) -> Column:
        return self._values if name == self._name else self._parent.column(name)

    def _read_factor(self, name: str) -> Factor:
        if name != self._name:
            return self._parent.factor(name)
        return self._values if isinstance(self._values, Factor) else super()._read_factor(name)


class _Averages:
    """Averages of a predicted quantity over fixed rows, with one variable changed."""

    def __init__(self, predicted: Predicted, newdata: Any, random: Random, weights: Any, by: Any) -> None:
        self.fit = fit = predicted.fit
        self.random = random
        self.options: dict[str, Any] = {"random": random is not False, "grouped": random is True}
        design = fit.design if newdata is None else fit.recipe.apply(newdata, **self.options)
        if not design.n_rows:
            raise InputError("newdata has no complete row to average over.")
        self.predicted = predicted.on(design, newdata is None)
        self.rows = predicted.rows(design, random)
        self.table = design.table if design.rows is None else design.table.take(design.rows)
        self.options |= {"new_levels": True, "offset": fitted_offset(fit) if newdata is None else None}
        self.groups = RowGroups.of(fit, design, by, weights)
        self.shape = self.groups.n_groups, 1 if predicted.labels is None else len(predicted.labels)

    def effects(self, name: str, compared: Column | None) -> Iterator[tuple[str, Estimands]]:
        if compared is None and name in self.fit.indicators:
            yield from ((name, effect) for _, effect in self.effects(name, np.array([0.0, 1.0])))
            return
        if compared is None:
            yield name, self._derivative(name)
            return
        settings = (self._at(name, compared.take(np.full(self.table.n_rows, k))) for k in range(len(compared)))
        first = next(settings)
        base = self._average(first)
        for k, other in enumerate(settings, 1):
            with np.errstate(invalid="ignore"):  # two infinite means have no difference
                effect = Estimands(*(new - old for new, old in zip(self._average(other), base)))
            runs_away = self._runs_away(first.design, other.design, 1.0)
            undetermined = runs_away & ~self.groups.any(~(self._lost(first) & self._lost(other)))
            effect = self._blanked(effect, undetermined, runs_away)
            effect = self._where_estimable(name, effect, ~(first.estimable & other.estimable))
            if isinstance(compared, Factor):
                yield f"{name}[T.{compared.levels[compared.codes[k]]}]", effect
            else:
                example = example_date(self.table, name)
                shown = compared if example is None else as_dates(compared, example)
                yield f"{name}[{label_of(shown[k])} - {label_of(shown[0])}]", effect

    def _at(self, name: str, values: Column) -> RowPredictors:
        design = self.fit.recipe.apply(_Changed(self.table, name, values), **self.options)
        if design.rows is not None:
            raise InputError(f"Some of the terms that read {name} have no value at the values to be compared.")
        return self.predicted.rows(design, self.random)

    def _lost(self, rows: RowPredictors) -> np.ndarray:
        return rows.lost(range(self.fit.family.n_means))

    def _evaluate(self, rows: RowPredictors, along: list[Any] | None = None) -> tuple[np.ndarray, list[np.ndarray]]:
        """The average in each group, and the derivatives of each row's part of it in the row's inputs."""
        values, gradient = self.predicted.evaluate(rows, along=along, gradient=True)
        shares = self.groups.shares[:, None]
        return self.groups.sums(shares * values).ravel(), [shares * slope for slope in gradient]

    @cached_property
    def _derivatives(self) -> list[np.ndarray]:
        return self._evaluate(self.rows)[1]

    def _gradients(self, rows: RowPredictors, gradient: list[np.ndarray]) -> np.ndarray:
        found = [self.groups.gradients(rows, [slope[:, k] for slope in gradient]) for k in range(self.shape[1])]
        return np.stack(found, axis=1).reshape(math.prod(self.shape), -1)

    def _average(self, rows: RowPredictors) -> Estimands:
        value, gradient = self._evaluate(rows)
        return Estimands(value, self._gradients(rows, gradient))

    def _derivative(self, name: str) -> Estimands:
        """The family is differentiated exactly, and the formula's NumPy transforms by a central difference."""
        advice = f" Compare two values with variables={{{name!r}: (a, b)}}"
        if is_cut(self.fit, name):
            return self._unknown(name, f"has no derivative, since the formula cuts it into levels.{advice}")
        x = np.asarray(self.table.column(name), float)
        scale = spread_of(x)
        ends = either_side(x, scale)
        try:
            below, above = (self._at(name, end) for end in ends)
        except InputError:
            return self._unknown(name, f"has no derivative on some rows.{advice}")
        gap = ends[1] - ends[0]
        along = [_slope(low, high, gap) for low, high in zip(below.inputs, above.inputs)]
        value, curvature = self._evaluate(self.rows, along)
        gradient = [slope / gap[:, None] for slope in self._derivatives]
        gradients = self._gradients(self.rows, curvature) + self._gradients(above, gradient)
        effect = Estimands(value, gradients - self._gradients(below, gradient))
        runs_away = self._runs_away(below.design, above.design, scale / gap)
        runs_away |= self.groups.any(np.isnan(self._derivatives[0]).any(1))  # as where the mean is infinite
        effect = self._blanked(effect, runs_away, runs_away)
        return self._where_estimable(name, effect, self._leaves_estimable(below.design, above.design, scale / gap))

    def _leaves_estimable(self, old: Design, new: Design, scale: Any) -> np.ndarray:
        """For each row, whether it or its change depends on which aliased columns were left out."""
        found = ~self.rows.estimable
        for name, own in self.fit.estimates.predictors.items():
            if own.null_space.size:
                found |= _distances(old.matrices[name], new.matrices[name], own.null_space) * scale > 1
        return found

    def _runs_away(self, old: Design, new: Design, scale: Any) -> np.ndarray:
        """For each group, whether the change involves a coefficient that separation has made infinite."""
        if not self.fit.diagnostics.infinite:
            return np.zeros(self.groups.n_groups, bool)
        positions, found = self.fit.estimates.positions(self.fit.family.extra_names), np.zeros(old.n_rows, bool)
        for name in self.fit.estimates.means:
            root = self.fit.cov_root[positions[name]]
            found |= _distances(old.matrices[name], new.matrices[name], root) * scale > LOST_SE
        return self.groups.any(found)

    def _where_estimable(self, name: str, effect: Estimands, inestimable_rows: np.ndarray) -> Estimands:
        if (blank := self.groups.any(inestimable_rows)).any():
            where = "" if blank.all() else " in some levels of by"
            warn(f"An effect of {name} is NaN{where}: it is not estimable, because of aliased columns.")
        return self._blanked(effect, blank, blank)

    def _blanked(self, effect: Estimands, no_value: np.ndarray, no_error: np.ndarray) -> Estimands:
        """The effect, with NaN in the groups that have no value or no standard error."""
        no_value, no_error = (groups.repeat(self.shape[1]) for groups in (no_value, no_error))
        return Estimands(
            np.where(no_value, np.nan, effect.values), np.where(no_error[:, None], np.nan, effect.gradients)
        )

    @cached_property
    def _n_stacked(self) -> int:
        return self._gradients(self.rows, self._derivatives).shape[1]

    def _unknown(self, name: str, reason: str) -> Estimands:
        warn(f"An effect of {name} is NaN: it {reason}.")
        count = math.prod(self.shape)
        return Estimands(np.full(count, np.nan), np.full((count, self._n_stacked), np.nan))


def _slope(low: Any, high: Any, gap: np.ndarray) -> np.ndarray | None:
    """The derivative of an input in the variable, or None if the input does not change."""
    return None if np.array_equal(low, high) else (high - low) / gap


def _distances(old: Matrix, new: Matrix, right: np.ndarray) -> np.ndarray:
    """The length of each row of (new - old) @ right."""
    before, after = multiplier(old, right), multiplier(new, right)
    return np.sqrt(squared_lengths(lambda span: after(span) - before(span), old.n_rows, len(right)))
