"""A model in the caller's rows and units, and the one way from it to the solver's `Problem`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from jaxglm.families import Family
from jaxglm.model.predictor import Predictor
from jaxglm.model.problem import Observations, Problem
from jaxglm.model.quadrature import Rule, finest_factor
from jaxglm.model.random_effects import RandomEffects
from jaxglm.model.units import effects_unit, predictor_unit
from jaxglm.runtime.control import namespace
from jaxglm.runtime.tiles import pad_rows


@dataclass(frozen=True)
class ModelArrays:
    """The fields of `jg.Model`. On a formula's way to the solver, X and the submodels are a design's lazy matrices."""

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

    @property
    def is_linear(self) -> bool:
        return self.family.is_linear and not self.submodels

    @property
    def modelled(self) -> tuple[int, ...]:
        """The positions in `family.extra_names` of the parameters that have a submodel."""
        return tuple(j for j, name in enumerate(self.family.extra_names) if name in self.submodels)

    @property
    def matrices(self) -> list[Any]:
        """Of each predictor, in the solver's order."""
        return [self.X, *(self.submodels[self.family.extra_names[j]] for j in self.modelled)]


def as_problem(
    model: ModelArrays, predictors: Sequence[Predictor], free: Sequence[np.ndarray], orthonormal: bool = True
) -> Problem:
    """Pad the rows and choose the units, in NumPy or while tracing. The results are invariant to the units.

    Args:
        model: The model.
        predictors: Its matrices on padded rows.
        free: Which coefficients of each predictor are estimated.
        orthonormal: Whether the columns of each are, as a search needs them to be.
    """
    family, xp, n_rows, n_padded = model.family, namespace(model.y), len(model.y), predictors[0].stored.dense.shape[1]

    def pad(rows: Any) -> Any:
        return None if rows is None else pad_rows(rows, n_padded)

    constant = (lambda values: values) if xp is np else jax.lax.stop_gradient
    y, weights, offset, first = constant((model.y, model.weights, model.offset, predictors[0]))
    random, rule = model.random, None
    if random is not None:
        # In a linear model theta is relative to sigma, which belongs to a row of weight 1.
        unit: Any = 1.0 if weights is None or not model.is_linear else weights.mean() ** -0.5
        if orthonormal and not model.is_linear:
            unit = effects_unit(family, y, offset, first)
        random = (random if type(unit) is float and unit == 1 else random.in_unit(unit)).map_rows(pad)
        if model.nagq > 1 and not model.is_linear:
            rule = Rule.of(int(model.nagq), finest_factor(random), padded=xp is np)
    counts = xp.concatenate(
        [xp.ones(n_rows) if model.trials is None else xp.where(model.trials > 0, 1.0, 0.0), np.zeros(n_padded - n_rows)]
    )
    n_others = len(family.extra_names) - len(model.modelled) + (random.n_params if random else 0)
    return Problem(
        Observations(pad(model.y), pad(model.trials), pad(model.weights), counts),
        xp.zeros(n_padded) if model.offset is None else pad(model.offset),
        (predictors[0].in_unit(predictor_unit(family, y)), *predictors[1:]),
        random,
        np.concatenate([*free, np.ones(n_others, bool)]),
        float(model.reml),
        family,
        model.modelled,
        bool(model.firth),
        rule,
    )


def criterion(problem: Problem, root: Any, value: Any) -> Any:
    """The log-likelihood with REML's or Firth's term, from the objective's value.

    The objective takes those determinants of standardised columns, and `root` maps the caller's coefficients to theirs.
    """
    xp = namespace(root)
    return (problem.firth - problem.reml) * xp.log(xp.abs(xp.diagonal(root))).sum() - value
