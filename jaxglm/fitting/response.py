"""The response as a family reads it: successes and trials, level codes, or plain numbers."""

import json
from typing import NamedTuple

import numpy as np

from jaxglm.design import Design, Levels, Response, quote_name
from jaxglm.design.steps import check_order
from jaxglm.errors import InputError
from jaxglm.families import Family

MOST_LEVELS = 100  # of an ordinal response


class FamilyResponse(NamedTuple):
    """`weights_are_trials` says that the caller gave proportions, with the trials as `weights=`."""

    family: Family
    y: np.ndarray
    trials: np.ndarray | None
    weights: np.ndarray | None
    weights_are_trials: bool = False
    levels: tuple[str, ...] | None = None

    @property
    def trials_source(self) -> str | None:
        return None if self.trials is None else "weights" if self.weights_are_trials else "response"


def read_response(design: Design, family: Family) -> FamilyResponse:
    response, weights = design.response, design.weights
    if response is None:
        raise InputError(f"The formula {design.recipe.formula} has no response. Write it as y ~ x.")
    if response.values.ndim == 2 and not family.uses_trials:
        raise InputError(
            f"The response {response.label} has two columns, which only a family with trials reads, such as binomial; "
            f"the {family.name} family needs one."
        )
    if response.levels is not None and not design.recipe.memory.old_rules:
        _check_labels(design, response, family)
    if family.ordinal:
        observed = _ordinal(response, family, weights)
    elif family.uses_trials:
        observed = _successes(response, family, weights)
    elif response.levels is not None:
        raise InputError(
            f"The response {response.label} holds labels ({', '.join(map(repr, response.levels[:5]))}), and the "
            f"{family.name} family needs numbers. For categories use the binomial or ordinal family."
        )
    else:
        observed = FamilyResponse(family, response.values, None, weights)
    observed.family.check_response(observed.y, observed.trials, response.label)
    if family.base.traits.constructor == "betabinomial" and (observed.trials is None or observed.trials.max() <= 1):
        raise InputError(f"{response.label} has one trial a row, which cannot show overdispersion. Use binomial.")
    return observed


def _check_labels(design: Design, response: Response, family: Family) -> None:
    """Refuse labels whose meaning would be left to the alphabet."""
    levels, label = Levels(response.levels), response.label
    if family.ordinal and (name := response.sorted_text) is not None:
        check_order(design.table, name, "The ordinal family", as_it_stands=label == quote_name(name), strict=False)
    elif family.uses_trials and len(levels) != 2:
        event = json.dumps(levels[-1], ensure_ascii=False)
        way = f"For one level against all others write I({label} == {event}); to leave a level out, drop its rows."
        raise InputError(
            f"The {family.name} family needs a response with two levels, but {label} has {len(levels):,}: "
            f"{levels.preview()}. {way if len(levels) > 2 else 'Every row has the same outcome.'}"
        )


def _ordinal(response: Response, family: Family, weights: np.ndarray | None) -> FamilyResponse:
    values, codes = np.unique(response.values, return_inverse=True)
    levels = tuple(f"{v:g}" if response.levels is None else response.levels[int(v)] for v in values)
    if not 2 <= len(levels) <= MOST_LEVELS:
        raise InputError(
            f"The ordinal family needs 2 to {MOST_LEVELS} levels, and {response.label} has {len(levels):,}."
        )
    return FamilyResponse(family.with_levels(len(levels)), codes.astype(float), None, weights, levels=levels)


def _successes(response: Response, family: Family, weights: np.ndarray | None) -> FamilyResponse:
    y = response.values
    if y.ndim == 2:
        if (y < 0).any():
            raise InputError(f"The response {response.label} has a negative count: {y[(y < 0).any(1)][0].tolist()}.")
        if not y.any():
            raise InputError(f"The response {response.label} has no trials in any row.")
        return FamilyResponse(family, np.ascontiguousarray(y[:, 0]), y.sum(1), weights)
    if response.levels is not None:
        return FamilyResponse(family, (y > 0).astype(float), None, weights, levels=response.levels)
    if y.min() < 0 or y.max() > 1:
        raise InputError(
            f"The response {response.label} must lie between 0 and 1 for the {family.name} family, but holds "
            f"{y[(y < 0) | (y > 1)][0]:g}. For counts, write cbind(successes, failures) on the left of the formula."
        )
    if weights is None or ((y == 0) | (y == 1)).all():
        return FamilyResponse(family, y, None, weights)
    successes = y * weights
    whole = np.round(successes)
    # R allows this much, since proportions are often stored rounded.
    successes = successes if family.quasi else np.where(np.abs(successes - whole) < 1e-3, whole, successes)
    return FamilyResponse(family, successes, weights, None, weights_are_trials=True)
