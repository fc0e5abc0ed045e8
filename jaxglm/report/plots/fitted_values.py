"""The numbers of `plot_fitted`: marginal means along a predictor, and a curve through each group."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jaxglm.design import Factor
from jaxglm.design.columns import to_column
from jaxglm.display.figures import even_ranks
from jaxglm.fitting import MEAN, Record
from jaxglm.inference.effects.marginal_means import emmeans
from jaxglm.inference.effects.nested_factors import Nests
from jaxglm.inference.effects.new_rows import fitted_offset, mean_needs_trials, typical_weight
from jaxglm.inference.effects.predicted import Predicted, parameter_names, response_name
from jaxglm.inference.effects.prediction import predict
from jaxglm.inference.effects.quantities import inverse_link
from jaxglm.inference.effects.reference_grid import grid_values, read_by
from jaxglm.inference.effects.response_scale import Scale
from jaxglm.report.plots.variables import Variables

_N_POINTS = 80
_MOST_GROUPS = 40
_UNSEEN = -9.87654321e99  # stands for a new group, whether the grouping column holds numbers or labels
_ENDS = ["estimate", "lower", "upper"]
_WEIGHTED = {"equal": "equally", "proportional": "as in all the data", "cells": "as in each mean's own rows"}


def is_field(fit: Record, group: str) -> bool:
    return fit.estimates.groups[group].field is not None


def predicted_type(fit: Record, type: str | None, component: str | None) -> str:
    """The `type` of `predict` that these arguments of `plot_fitted` stand for."""
    if component not in (None, "response"):
        return str(component)
    if type == "quantile" or (type == "link" and component is None):
        return type
    return "probs" if fit.family.has_levels else "response"


@dataclass(frozen=True, eq=False)
class Curves:
    """What is to be drawn along `x`. The other attributes are the arguments of `plot_fitted`."""

    data: Variables
    x: str
    at: dict[str, Any]
    type: str | None
    component: str | None
    level: float
    weights: str
    ddf: str | None
    p: float | None

    @property
    def fit(self) -> Record:
        return self.data.fit

    @property
    def of_probabilities(self) -> bool:
        return predicted_type(self.fit, self.type, self.component) == "probs"

    @cached_property
    def labels(self) -> pd.Index | None:
        """The levels or columns of the response, if each has a curve."""
        return Predicted(self.fit, predicted_type(self.fit, self.type, self.component)).labels

    @cached_property
    def predictor(self) -> str | None:
        """The linear predictor that is averaged. None if no inverse link gives the curve, as in a mixture."""
        fit, family = self.fit, self.fit.family.uncensored
        if self.type == "quantile":
            return None
        if self.component is not None:
            return None if self.component == "response" else parameter_names(fit)[self.component]
        if family.means or (self.labels is not None and not family.ordinal):
            return None
        if self.type == "link" or family.is_linear or family.ordinal:
            return MEAN
        mu = inverse_link(fit.family.link, fit.likelihood.predictors[0])[0]
        return MEAN if np.allclose(mu, fit.design.kept(fit.fitted.to_numpy()), 1e-9, 1e-12) else None

    @cached_property
    def scale(self) -> Scale:
        """The way from what is averaged to what is drawn."""
        scale = Scale.of(self.fit, self.predictor, to_undo=self.type == "response")
        if self.type == "response":
            return scale
        if self.fit.family.means and self.predictor is not None:
            return scale
        name = self.predictor or str(self.fit.formula.response)
        if self.type == "link" and scale.link is not None:
            return Scale("", f"{name} ({scale.link.name} scale)")
        return scale._replace(response=name, steps=())

    @property
    def meets_data(self) -> bool:
        """Whether the curves are on the scale of the observations."""
        linked = self.type == "link" and self.predictor == MEAN and not self.fit.family.link.is_identity
        of_parameter = self.component not in (None, "response")
        return not (of_parameter or linked or self.fit.family.has_levels or self.labels is not None)

    def grid(self, values: np.ndarray, n_points: int = _N_POINTS) -> np.ndarray:
        """Positions on the axis that span these."""
        if self.data.levels[self.x] is not None:
            return np.unique(values[values >= 0])
        if self.data.is_discrete(self.x):
            return np.unique(values[np.isfinite(values)])
        return np.linspace(np.nanmin(values), np.nanmax(values), n_points)

    def means(self, grid: np.ndarray, by: str | None, values: Any) -> tuple[np.ndarray, list[str]]:
        """Estimates and limits, shaped (curves, grid, 3), with sentences on what they hold fixed.

        There is a curve for each of the `values` of `by`, or for each of the `labels`.
        """
        fit, fixed = self.fit, self.fit.recipe.predictors(everything=True)
        kept = [self.x, *([by] if by else ())]
        needs_trials = self.predictor is None and mean_needs_trials(fit)
        if self.type == "quantile" or needs_trials or not set(kept) <= set(fixed):
            return self._at_typical_values(grid, by, values)
        at = {name: value for name, value in self.at.items() if name in fixed}
        at |= {self.x: self._values(grid)} | ({by: values} if by else {})
        direct = self.of_probabilities or self.predictor is None
        type = "probs" if self.of_probabilities else "response" if direct and self.type == "response" else "link"
        component = self.component
        if component in (None, "response"):
            component = "response" if self.predictor is None and not fit.family.has_levels else None
        means = emmeans(fit, self.x, by, type, at, self.ddf, self.level, weights=self.weights, component=component)
        table = means.table
        centre, se, upper = (table[name].to_numpy() for name in ("estimate", "se", "upper"))
        found = table if direct else pd.DataFrame(self.scale.back(centre, se, upper - centre))
        ends = found[_ENDS].to_numpy()
        if means.nests.outer:
            ends = self._with_gaps(ends, means.cells, {name: at[name] for name in reversed(kept)})
        return ends.reshape(-1, len(grid), 3), self._conditions(at, kept, means.nests)

    def _with_gaps(self, ends: np.ndarray, cells: pd.DataFrame, values: dict[str, Any]) -> np.ndarray:
        """A row for every combination of the `values`. It is NaN if nesting gives it no mean, or one in each nest."""
        found = {name: cells[name] for name in values}
        for name in values:
            if self.data.levels[name] is None:  # a date's label is rounded, so the nearest value stands for it
                numbers, own = np.asarray(to_column(found[name], name)), np.asarray(values[name])
                found[name] = pd.Series(own[np.abs(numbers[:, None] - own).argmin(1)])
        if self.labels is not None and (response := response_name(self.fit)) in cells:
            values, found = {response: cells[response].unique()} | values, {response: cells[response]} | found
        index = pd.MultiIndex.from_arrays([list(column) for column in found.values()])
        table = pd.DataFrame(ends, index)[~index.duplicated(keep=False)]
        return table.reindex(pd.MultiIndex.from_product([list(own) for own in values.values()])).to_numpy()

    def _conditions(self, at: dict[str, Any], kept: list[str], nests: Nests) -> list[str]:
        fit, of_mean = self.fit, not self.predictor
        read: set[str | None] = {*read_by(fit, None if self.of_probabilities else self.predictor)}
        if of_mean:
            read.update([fit.recipe.offset_column], *(node.names for node in fit.formula.offset_nodes))
        read -= set(nests.with_outer(kept)).difference(at) | set(kept)
        others = {name: own for name, own in grid_values(fit, at, kept + nests.variables).items() if name in read}
        held = {
            name: values.levels[values.codes[0]] if isinstance(values, Factor) else values[0]
            for name, values in others.items()
            if len(values) == 1
        }
        averaged = ", ".join(name for name in others if name not in held)
        return [
            *[nests.note] * bool(nests.outer),
            *self.data.held(held, self._unnamed if of_mean else ()),
            *[f"Averaged over {averaged}, weighted {_WEIGHTED[self.weights]}."] * bool(averaged),
        ]

    @property
    def _unnamed(self) -> list[str]:
        """What the mean holds fixed beside its variables."""
        held = [f"{name} = {value:.4g}" for name, value in self._row_arguments.items()]
        return held + ["random effects of 0"] * self.fit.is_mixed

    @property
    def _row_arguments(self) -> dict[str, Any]:
        """The means of what the rows have beside their variables."""
        fit, weights = self.fit, self.fit.observed.weights
        offset, weight = fitted_offset(fit), typical_weight(fit) if self.predictor is None else None
        if self.type == "quantile" and weights is not None and (fit.family.uses_weights or fit.has_pearson_dispersion):
            weight = float(weights.mean())  # these weights are precisions, so the spread depends on them
        return ({} if offset is None else {"offset": offset.mean()}) | ({} if weight is None else {"weights": weight})

    def _at_typical_values(self, grid: np.ndarray, by: str | None, values: Any) -> tuple[np.ndarray, list[str]]:
        """`means` from `predict`, for what `emmeans` lacks: quantiles, trials, and variables of random terms alone."""
        held = self.data.typical([slice(None)])[0] | self.at
        rows = [held | {by: value} for value in values] if by else [held]
        found = self._predictions([grid] * len(rows), rows, random=False, interval="confidence", level=self.level)
        ends = self.scale.undone(found[_ENDS].to_numpy())[0]
        ends = np.column_stack([ends[:, 0], np.sort(ends[:, 1:])])  # undoing a falling transform swaps the limits
        if self.labels is None:
            curves = ends.reshape(-1, len(grid), 3)
        else:
            curves = ends.reshape(len(grid), -1, 3).swapaxes(0, 1)
        others = [*self._unnamed, *(f"{n} trials" for n in self._trials.values())]
        return curves, self.data.held({n: value for n, value in held.items() if n not in (self.x, by)}, others)

    def of_groups(self, by: str) -> list[tuple[np.ndarray, np.ndarray]]:
        """The grid and the curve of each level of a grouping factor, with its own effects and typical predictors."""
        fit, data, along = self.fit, self.data, self.data.positions(self.x)
        (group,) = (group for group in fit.likelihood.groups if group.name == by)
        seen = np.unique(group.factor.codes)  # a relmat may have levels without rows
        ranks = even_ranks(len(seen), _MOST_GROUPS)
        chosen = seen[np.argsort(fit.estimates.groups[by].modes[seen, 0])[ranks]]
        subsets = [np.flatnonzero(group.factor.codes == code) for code in chosen]
        held = [row | self.at for row in data.typical(subsets)]
        names = {name for bar in fit.recipe.bars for node in bar.grouping.nodes for name in node.names}
        places = {name for bar in fit.recipe.bars if is_field(fit, bar.group) for name in bar.grouping.columns}
        for name in places:
            for row, subset in zip(held, subsets):
                row.setdefault(name, data.positions(name)[subset].mean())
        for name in names.intersection(fit.recipe.variables) - places:
            factor = data.factor(name)
            for row, subset in zip(held, subsets):  # a factor that varies within the group has no one effect on it
                codes = factor.codes[subset]
                row.setdefault(name, factor.levels[codes[0]] if (codes == codes[0]).all() else _UNSEEN)
        grids = [self.grid(along[subset]) for subset in subsets]
        values = self.scale.undone(self._predictions(grids, held, new_levels=True).to_numpy())[0]
        return list(zip(grids, np.split(values, np.cumsum([len(grid) for grid in grids[:-1]]))))

    def _values(self, grid: np.ndarray) -> np.ndarray:
        levels = self.data.levels[self.x]
        return grid if levels is None else np.array(levels, object)[grid]

    @property
    def _trials(self) -> dict[str, Any]:
        trials = self.fit.observed.trials
        is_needed = self.type == "quantile" or mean_needs_trials(self.fit)
        return {"trials": round(trials.mean())} if is_needed and trials is not None else {}

    def _predictions(self, grids: list[np.ndarray], held: list[dict[str, Any]], **options: Any) -> Any:
        """Along each grid in turn, with the other variables as held for it."""
        table = pd.DataFrame(held).loc[np.repeat(np.arange(len(held)), [len(grid) for grid in grids])]
        table = table.reset_index(drop=True).assign(**{self.x: self._values(np.concatenate(grids))})
        type = predicted_type(self.fit, self.type, self.component)
        return predict(self.fit, table, type, p=self.p, **self._trials, **self._row_arguments, **options)
