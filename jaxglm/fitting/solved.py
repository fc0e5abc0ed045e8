"""A model and its solution: what was fitted, to how many rows, and how it ended."""

from functools import cached_property

import numpy as np
import pandas as pd

from jaxglm.design import Formula, Recipe
from jaxglm.errors import InputError
from jaxglm.families import Family
from jaxglm.fitting.diagnosis import Diagnostics, diagnose
from jaxglm.fitting.indexing import on_index
from jaxglm.fitting.maximise import evaluate, has_exact_hessian
from jaxglm.fitting.setup import Setup, Specification
from jaxglm.model.model import Model
from jaxglm.solve.newton import Solution


class Solved:
    """The base of `Record`."""

    def __init__(self, setup: Setup, solution: Solution, diagnostics: Diagnostics | None = None) -> None:
        self.setup, self.solution = setup, solution
        self.specification: Specification = setup.specification
        self.recipe: Recipe = setup.design.recipe
        self.family: Family = setup.problem.family
        self.diagnostics = diagnostics or diagnose(setup, solution)

    @cached_property
    def setup(self) -> Setup:
        raise InputError("This fit was saved without its data, which this needs. Save it again with data=True.")

    @cached_property
    def solution(self) -> Solution:
        setup = self.setup
        return vars(self)["solve"](setup)

    @property
    def kind(self) -> str:
        """ "lm", "glm", "lmer" or "glmer"."""
        return self.specification.kind

    @property
    def formula(self) -> Formula:
        return self.recipe.formula

    @property
    def reml(self) -> bool:
        return bool(self.specification.reml)

    @property
    def is_mixed(self) -> bool:
        return bool(self.formula.random)

    @property
    def is_linear(self) -> bool:
        """Whether the model is Gaussian with the identity link and one residual SD."""
        return self.family.is_linear and not self.recipe.submodels

    @property
    def is_classical(self) -> bool:
        """Whether R's `lm`, `glm` or `glm.nb` would fit it, so that their conventions apply."""
        return self.family.classical and not self.is_mixed and not self.recipe.submodels

    @property
    def has_pearson_dispersion(self) -> bool:
        """Whether the dispersion comes from the residuals, so that tests are t and F on `df_resid`."""
        return self.is_classical and self.family.dispersion is not None

    @property
    def converged(self) -> bool:
        return self.diagnostics.converged

    @property
    def singular(self) -> bool:
        return bool(self.diagnostics.singular_groups)

    @property
    def separated(self) -> bool:
        return bool(self.diagnostics.infinite or self.diagnostics.separated_groups)

    @cached_property
    def model(self) -> Model:
        """The model as a pytree for the JAX layer."""
        return self.setup.model()

    @cached_property
    def dropped(self) -> pd.Index:
        """The index labels of the rows left out for a missing value."""
        return self.setup.design.table.index[self.setup.design.missing_rows]

    @cached_property
    def nobs(self) -> int:
        return self.setup.n_obs

    @cached_property
    def rank(self) -> int:
        """The number of fixed effects that are not aliased."""
        return len(self.setup.columns[0].kept)

    @cached_property
    def n_params(self) -> int:
        """The number of estimated parameters, as in AIC."""
        return int(np.sum(self.setup.problem.free)) - self.family.quasi

    @cached_property
    def df_resid(self) -> int:
        return self.nobs - (self.rank if self.is_classical else self.n_params)

    @cached_property
    def df_null(self) -> int:
        return self.nobs - self.formula.intercept

    @cached_property
    def response_levels(self) -> tuple[str, ...] | None:
        """The labels of an ordinal or labelled response."""
        return self.setup.observed.levels

    @cached_property
    def trials_source(self) -> str | None:
        """Where the numbers of trials came from: "response", "weights", or None if there are none."""
        observed = self.setup.observed
        return None if observed.trials is None else "weights" if observed.weights_are_trials else "response"

    @cached_property
    def exact(self) -> Solution:
        """The solution with the exact Hessian, which a large Gaussian model computes only now."""
        problem = self.setup.problem
        return self.solution if has_exact_hessian(problem, self.solution) else evaluate(problem, self.solution.x)

    def on_index(self, values: np.ndarray, name: str | None = None) -> pd.Series:
        """Values of the rows that were used, on the table's index with NaN for the other rows."""
        return on_index(self.setup.design, values, name)

    def model_matrix(self) -> pd.DataFrame:
        """The columns of the fixed effects, aliased ones included, on the rows that were used."""
        design = self.setup.design
        matrix = pd.DataFrame(design.fixed.dense(), design.row_labels, list(design.fixed.names))
        return matrix.iloc[:, int(self.family.ordinal) :]
