"""The predictors of a model that share one formula, whose terms are to be tested: the mean's, or a submodel's."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from jaxglm.design import Design, Formula, Matrix, Term, parse
from jaxglm.errors import InputError
from jaxglm.families.curve import curve_of
from jaxglm.fitting.columns import Columns
from jaxglm.fitting.curves.call import start_from
from jaxglm.fitting.level_predictors import THRESHOLDS
from jaxglm.fitting.naming import MEAN
from jaxglm.fitting.record import Record
from jaxglm.fitting.setup import Setup, beside_thresholds
from jaxglm.fitting.specification import Specification

Terms = tuple[Term, ...]


def with_terms(formula: Formula, terms: Terms) -> Formula:
    return parse(replace(formula, terms=terms).term_by_term())


def columns_by_name(setup: Setup) -> dict[str, Columns]:
    return dict(zip([MEAN, *setup.submodel_names], setup.columns))


def written_formulas(fit: Record) -> dict[str, Formula]:
    """The formulas that a call needs, with any `.` expanded. Copies of the main one are left out."""
    return {name: formula for name, formula in fit.recipe.formulas.items() if name not in fit.recipe.copies}


def with_formulas(fit: Record, formulas: dict[str, Formula], **changes: Any) -> Specification:
    """The fit's specification with other `written_formulas`. A curve starts from its estimates."""
    submodels = {name: str(formula) for name, formula in formulas.items() if name != MEAN} or None
    start = start_from(fit.family, fit.estimates.predictors.values())
    return replace(fit.specification, formula=formulas[MEAN], submodels=submodels, start=start, **changes)


class Component(NamedTuple):
    """The predictors that share one formula.

    A term is added to all of them at once: to every level of a multinomial, or to every threshold.

    Attributes:
        names: The predictors' names. Each is `MEAN`, or that of an extra parameter.
        title: What the caller calls it; empty for the mean.
    """

    names: tuple[str, ...] = (MEAN,)
    title: str = ""

    @staticmethod
    def of(fit: Record, name: Any = None) -> "Component":
        """The component that the caller's `component=` names."""
        choices = _choices(fit)
        if isinstance(name, str) and name in choices:
            return choices[name]
        known = ", ".join(map(repr, choices)) or "it has none"
        if name is None and curve_of(fit.family):
            raise InputError(f"Say which parameter's formula is to change, with component= one of {known}.")
        if name is None:
            return Component((MEAN, *fit.recipe.copies))
        way = "" if curve_of(fit.family) else " Leave it out for the terms of the mean."
        raise InputError(f"component={name!r} is not a submodel of this fit ({known}).{way}")

    @staticmethod
    def each(fit: Record, name: Any = None) -> list["Component"]:
        """As `of`, but the default for a curve is every parameter that has terms."""
        if name is not None or not curve_of(fit.family):
            return [Component.of(fit, name)]
        if found := [own for title in fit.family.means if (own := Component.of(fit, title)).formula(fit).terms]:
            return found
        raise InputError(
            "No parameter of this curve has terms to test. fit.coef_table() tests the parameters themselves, and "
            "jg.anova(smaller, fit) compares the curve with a simpler one."
        )

    @property
    def is_mean(self) -> bool:
        return self.names[0] == MEAN

    def formula(self, fit: Record) -> Formula:
        """Thresholds without a submodel have the formula `~ 1`."""
        return fit.recipe.formulas.get(self.names[0], parse("~ 1"))

    def describe(self, fit: Record, terms: Terms | None = None) -> str:
        """The formula for a table's heading, perhaps with other terms."""
        formula = self.formula(fit) if terms is None else with_terms(self.formula(fit), terms)
        return f"{self.title} ~ {formula.right.text}, in {fit.formula}" if self.title else str(formula)

    def matrix(self, design: Design) -> Matrix:
        if self.is_mean:
            return design.fixed
        return design.submodels.get(self.names[0]) or Matrix((), True, {}, design.n_rows)

    def columns(self, setup: Setup) -> Columns:
        return columns_by_name(setup)[self.names[0]]

    def span(self, fit: Record) -> Columns:
        """The estimated columns, together with any that an ordinal family's thresholds stand in for."""
        setup = fit.likelihood.setup
        columns = self.columns(setup)
        if not self.has_thresholds(fit):
            return columns
        return columns.select(np.arange(len(columns.names)) if fit.family.nominal else np.append(0, columns.kept))

    def aliases(self, fit: Record) -> np.ndarray | None:
        """Each column as a combination of the estimated ones, shaped (estimated, all); None if none is aliased."""
        columns = self.span(fit)
        return columns.aliases() if len(columns.kept) < len(columns.names) else None

    def has_thresholds(self, fit: Record | Setup) -> bool:
        """Whether an ordinal family's thresholds stand in for the intercept."""
        return self.is_mean and fit.specification.family.ordinal

    def restricted(self, setup: Setup, positions: np.ndarray) -> Setup:
        """The model with only these columns of the model matrix, in this order."""
        for index, (name, columns) in enumerate(columns_by_name(setup).items()):
            if name in self.names:
                setup = setup.with_columns(columns.select(positions), index)
        if not setup.specification.family.ordinal:
            return setup
        # The columns that the thresholds stand in for are dropped last, since other columns may be aliased with them.
        mean, *thresholds = setup.columns
        mean = mean if self.is_mean else mean.select(np.arange(len(mean.names)))
        return setup.with_columns(beside_thresholds(mean, thresholds, setup.design.n_rows))

    def specification(self, fit: Record, terms: Terms) -> Specification:
        """The fit's specification, with these terms in the component's formula."""
        changed = dict.fromkeys(self.names[:1] if self.is_mean else self.names, with_terms(self.formula(fit), terms))
        return with_formulas(fit, written_formulas(fit) | changed)

    def stacked(self, fit: Record, contrasts: np.ndarray) -> np.ndarray:
        """Turn contrasts of a predictor's columns into contrasts of the stacked parameters, once for each predictor."""
        if self.names == (MEAN,):
            return contrasts
        positions = [fit.estimates.positions(fit.family.extra_names)[name] for name in self.names]
        rows = np.zeros((len(self.names), len(contrasts), max(own.max(initial=-1) for own in positions) + 1))
        for block, own in zip(rows, positions):
            block[:, own] = contrasts
        return rows.reshape(-1, rows.shape[2])


def _choices(fit: Record) -> dict[str, Component]:
    family, written = fit.family, written_formulas(fit)
    choices = {family.means[0]: Component((MEAN,), family.means[0])} if curve_of(family) else {}
    if family.ordinal and len({formula for name, formula in written.items() if name != MEAN}) <= 1:
        levels = fit.response_levels or ()
        choices[THRESHOLDS] = Component(family.with_levels(levels, nominal=True).extra_names, THRESHOLDS)
    return choices | {name: Component((name,), name) for name in written if name != MEAN}
