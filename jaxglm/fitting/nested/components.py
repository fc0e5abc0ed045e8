"""One linear predictor of a model, whose terms are to be tested: the mean's, or a submodel's."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from jaxglm.design import Design, Formula, Matrix, Term, parse
from jaxglm.errors import InputError
from jaxglm.fitting.columns import Columns
from jaxglm.fitting.estimates import MEAN
from jaxglm.fitting.record import Record
from jaxglm.fitting.setup import Setup
from jaxglm.fitting.specification import Specification

Terms = tuple[Term, ...]


def with_terms(formula: Formula, terms: Terms) -> Formula:
    return parse(replace(formula, terms=terms).term_by_term())


def columns_by_name(setup: Setup) -> dict[str, Columns]:
    return dict(zip([MEAN, *setup.submodel_names], setup.columns))


class Component(NamedTuple):
    """The name is `MEAN`, or that of an extra parameter."""

    name: str = MEAN

    @staticmethod
    def of(fit: Record, name: Any) -> "Component":
        """Check the caller's `component=`."""
        if isinstance(name, str) and name in fit.recipe.submodels:
            return Component(name)
        if name is None:
            return Component()
        known = ", ".join(map(repr, fit.recipe.submodels)) or "it has none"
        raise InputError(
            f"component={name!r} is not a submodel of this fit ({known}). Leave it out for the terms of the mean."
        )

    def formula(self, fit: Record) -> Formula:
        return fit.formula if self.name == MEAN else parse(fit.recipe.submodels[self.name])

    def describe(self, fit: Record, terms: Terms | None = None) -> str:
        """The formula for a table's heading, perhaps with other terms."""
        formula = self.formula(fit) if terms is None else with_terms(self.formula(fit), terms)
        return str(formula) if self.name == MEAN else f"{self.name} ~ {formula.right.text}, in {fit.formula}"

    def matrix(self, design: Design) -> Matrix:
        return design.fixed if self.name == MEAN else design.submodels[self.name]

    def columns(self, setup: Setup) -> Columns:
        return columns_by_name(setup)[self.name]

    def span(self, fit: Record) -> Columns:
        """The columns, with the intercept even where thresholds stand in for it."""
        columns = self.columns(fit.likelihood.setup)
        return columns.select(np.append(0, columns.kept)) if self.has_thresholds(fit) else columns

    def aliases(self, fit: Record) -> np.ndarray | None:
        """Each column as a combination of the estimated ones, shaped (estimated, all); None if none is aliased."""
        columns = self.span(fit)
        return columns.aliases() if len(columns.kept) < len(columns.names) else None

    def has_thresholds(self, fit: Record | Setup) -> bool:
        """Whether an ordinal family's thresholds stand in for the intercept."""
        return self.name == MEAN and fit.specification.family.ordinal

    def restricted(self, setup: Setup, positions: np.ndarray) -> Setup:
        """The model with only these columns of the model matrix, in this order."""
        chosen = self.columns(setup).select(positions)
        if self.has_thresholds(setup):  # The intercept goes only now, so that it can alias other columns.
            chosen = chosen.select(chosen.kept[1:])
        return setup.with_columns(chosen, list(columns_by_name(setup)).index(self.name))

    def specification(self, fit: Record, terms: Terms) -> Specification:
        """The fit's, with these terms. The recipe's submodels have no `.`, which would follow the mean's terms."""
        formulas: dict[str, Any] = {MEAN: fit.formula, **fit.recipe.submodels}
        formulas[self.name] = with_terms(self.formula(fit), terms)
        formula = formulas.pop(MEAN)
        submodels = {name: str(text) for name, text in formulas.items()} or None
        return replace(fit.specification, formula=formula, submodels=submodels, start=None)

    def stacked(self, fit: Record, contrasts: np.ndarray) -> np.ndarray:
        """Rows over this predictor's columns, as rows over the stacked parameters up to its last."""
        if self.name == MEAN:
            return contrasts
        return np.pad(contrasts, [(0, 0), (fit.estimates.positions(fit.family.extra_names)[self.name][0], 0)])
