"""A model in the caller's rows and units, and the one way from it to the solver's `Problem`."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np

from jaxglm.families import Family
from jaxglm.model.border import Border
from jaxglm.model.predictor import Predictor
from jaxglm.model.problem import Observations, Problem
from jaxglm.model.quadrature import Rule, finest_factor
from jaxglm.model.random_effects import RandomEffects
from jaxglm.model.units import effects_unit, predictor_unit
from jaxglm.runtime.control import namespace
from jaxglm.runtime.tiles import pad_rows


@dataclass(frozen=True)
class ModelArrays:
    """The fields of `jg.Model`. On a formula's way to the solver, X and the submodels are a design's lazy matrices.

    Attributes:
        columns: Those that the family reads, by name.
        held: The extra parameters that are not estimated, by name, on their link scales.
        guesses: A start, and below it the size of a change that matters, for each of the family's `means`.
        integrated: How many predictors have their coefficients integrated out, as a border.
    """

    X: Any
    y: Any
    trials: Any
    weights: Any
    offset: Any
    submodels: dict[str, Any]
    random: RandomEffects | None
    family: Family = field(metadata={"static": True})
    reml: bool = field(default=False, metadata={"static": True})
    nagq: int = field(default=1, metadata={"static": True})
    firth: bool = field(default=False, metadata={"static": True})
    names: tuple[str, ...] | None = field(default=None, metadata={"static": True})
    columns: dict[str, Any] = field(default_factory=dict)
    held: dict[str, Any] = field(default_factory=dict)
    guesses: Any = None
    integrated: int = field(default=0, metadata={"static": True})
    residuals: Any = None
    penalty: Any = None

    @property
    def is_linear(self) -> bool:
        has_closed_form = self.residuals is None and not (self.integrated and self.penalty)
        return self.family.is_linear and not self.submodels and has_closed_form

    @property
    def modelled(self) -> tuple[int, ...]:
        """The positions in `family.extra_names` of the parameters that have a submodel."""
        return tuple(j for j, name in enumerate(self.family.extra_names) if name in self.submodels)

    @property
    def matrices(self) -> list[Any]:
        """Of each predictor, in the solver's order."""
        return [self.X, *(self.submodels[self.family.extra_names[j]] for j in self.modelled)]


def as_problem(
    model: ModelArrays,
    predictors: Sequence[Predictor],
    free: Sequence[np.ndarray],
    orthonormal: bool = True,
    penalties: Sequence[Any] = (),
) -> Problem:
    """Pad the rows and choose the units, in NumPy or while tracing. The results are invariant to the units.

    Args:
        model: The model.
        predictors: Its matrices on padded rows.
        free: Which coefficients of each predictor are estimated.
        orthonormal: Whether the columns of each are, as a search needs them to be. Penalised ones need only be scaled.
        penalties: For each integrated predictor, the diagonals of its penalties on those columns, one a row.
    """
    family, xp = model.family, namespace(model.y)
    n_rows, n_padded = model.y.shape[-1], predictors[0].stored.dense.shape[1]

    def pad(rows: Any) -> Any:
        return None if rows is None else pad_rows(rows, n_padded)

    constant = (lambda values: values) if xp is np else jax.lax.stop_gradient
    y, weights, offset, first, guesses = constant((model.y, model.weights, model.offset, predictors[0], model.guesses))
    y = family.typical(y)
    units = [predictor_unit(family, y)] if guesses is None else list(guesses[1])
    predictors = [p.in_unit(units[j]) if j < len(units) else p for j, p in enumerate(predictors)]
    # In a linear model theta is relative to sigma, which belongs to a row of weight 1.
    relative: Any = 1.0 if weights is None or not model.is_linear else weights.mean() ** -0.5
    border = None
    if model.integrated:
        border = Border.of(penalties, (units[0] / relative) ** 2 if model.is_linear else 1.0, n_padded)
    random, rule = model.random, None
    if random is not None:
        sizes = [relative, *[1.0] * (len(predictors) - 1)]
        if orthonormal and not model.is_linear:
            sizes = [p.unit for p in predictors]
            if guesses is None:
                sizes[0] = effects_unit(family, y, offset, first, penalties[0].any(0) if penalties else None)
        if any(type(size) is not float or size != 1 for size in sizes):
            random = random.in_units(sizes)
        random = replace(random.map_rows(pad), targets=tuple(sorted({*random.targets, *range(model.integrated)})))
        if model.nagq > 1 and not model.is_linear:
            rule = Rule.of(int(model.nagq), finest_factor(random), padded=xp is np)
    counts = xp.concatenate(
        [xp.ones(n_rows) if model.trials is None else xp.where(model.trials > 0, 1.0, 0.0), np.zeros(n_padded - n_rows)]
    )
    shared = [name for name in family.extra_names if name not in model.submodels]
    n_theta = sum(part.n_params for part in (random, model.residuals, border) if part)
    columns = tuple(pad(model.columns[name]) for name in family.columns)
    return Problem(
        Observations(pad(model.y), pad(model.trials), pad(model.weights), counts, columns),
        xp.zeros(n_padded) if model.offset is None else pad(model.offset),
        tuple(predictors),
        random,
        np.concatenate([*free, np.array([name not in model.held for name in shared], bool), np.ones(n_theta, bool)]),
        float(model.reml),
        family,
        model.modelled,
        bool(model.firth),
        rule,
        held=xp.array([model.held.get(name, np.nan) for name in shared], float) if model.held else None,
        guesses=None if guesses is None else guesses[0],
        border=border,
        residuals=model.residuals,
        penalty=model.penalty,
    )


def criterion(problem: Problem, root: Any, value: Any) -> Any:
    """The log-likelihood with REML's or Firth's term, from the objective's value.

    The objective takes those determinants of standardised columns, and `root` maps the caller's coefficients to theirs.
    """
    xp = namespace(root)
    sizes = xp.log(xp.abs(xp.diagonal(root)))
    if problem.border:  # a proper prior's own determinant cancels the change of units
        sizes = xp.where(problem.border.penalised[: len(sizes)], 0, sizes)
    return (problem.firth - problem.reml) * sizes.sum() - value
