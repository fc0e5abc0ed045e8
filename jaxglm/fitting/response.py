"""The response as a family reads it: successes and trials, level codes, several columns, or plain numbers."""

import json
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxglm.design import Design, Levels, Response, quote_name
from jaxglm.design.steps import check_order
from jaxglm.errors import InputError
from jaxglm.families import Family
from jaxglm.families.between import check_tails
from jaxglm.families.censored import censored, open_sides

MOST_LEVELS = 100  # of an ordinal or multinomial response


class FamilyResponse(NamedTuple):
    """`y` is (rows,), or (columns, rows). `weights_are_trials` says that the caller gave proportions and `weights=`."""

    family: Family
    y: np.ndarray
    trials: np.ndarray | None
    weights: np.ndarray | None
    weights_are_trials: bool = False
    levels: tuple[str, ...] | None = None

    @property
    def trials_source(self) -> str | None:
        return None if self.trials is None else "weights" if self.weights_are_trials else "response"


def read_response(design: Design, family: Family, *, to_fit: bool = True) -> FamilyResponse:
    """Rows that are only scored, and not `to_fit`, need not determine any parameter."""
    response, weights, family = design.response, design.weights, family.uncensored
    if response is None:
        raise InputError(f"The formula {design.recipe.formula} has no response. Write it as y ~ x.")
    _check_width(response, family)
    if response.levels is not None and not design.recipe.memory.old_rules:
        _check_labels(design, response, family)
    if response.censored:
        observed = FamilyResponse(*censored(family, response.values.T, response.label), None, weights)
    elif family.has_levels:
        observed = _levels(response, family, weights, nominal=bool(design.submodels))
    elif family.uses_trials and family.response_width == 1:
        observed = _successes(response, family, weights)
    elif response.levels is not None:
        raise InputError(
            f"The response {response.label} holds labels ({', '.join(map(repr, response.levels[:5]))}), and the "
            f"{family.name} family needs numbers. For categories use the binomial, ordinal or multinomial family."
        )
    else:
        observed = FamilyResponse(family, np.ascontiguousarray(response.values.T), None, weights)
    columns = [design.columns[name] for name in family.columns]
    observed.family.check_response(observed.y, observed.trials, response.label, columns)
    if not to_fit:
        return observed
    if response.censored and abs(open_sides(observed.family, observed.y).sum()) == design.n_rows:
        raise InputError(
            f"The response {response.label} has no events: every row is censored on the same side, so the likelihood "
            "has no maximum. Check that the status is 1 or True for an event."
        )
    if family.base.traits.constructor == "betabinomial" and (observed.trials is None or observed.trials.max() <= 1):
        raise InputError(f"{response.label} has one trial a row, which cannot show overdispersion. Use binomial.")
    return observed


def _check_width(response: Response, family: Family) -> None:
    width = 1 if response.values.ndim == 1 else response.values.shape[1]
    if response.censored:
        check_tails(family, f"The censored response {response.label!r}")
    if response.censored or family.multinomial or width == family.response_width or (family.uses_trials and width == 2):
        return
    if family.response_width > 1:
        way = f"needs {family.response_width}. Write them as cbind(a, b, ...)."
    elif family.uses_trials:
        way = "needs one, or cbind(successes, failures). For more outcomes use the multinomial family."
    elif family.is_own:
        way = f"needs one. To read them all, build it with Family(..., response_width={width})."
    else:
        way = "needs one. Two columns of counts are for a family with trials, such as binomial, or for multinomial."
    count = "one column" if width == 1 else "two columns" if width == 2 else f"{width} columns"
    raise InputError(f"The response {response.label} has {count}, and the {family.name} family {way}")


def _check_labels(design: Design, response: Response, family: Family) -> None:
    """Refuse labels whose meaning would be left to the alphabet."""
    levels, label = Levels(response.levels), response.label
    if family.ordinal and (name := response.sorted_text) is not None:
        check_order(design.table, name, "The ordinal family", as_it_stands=label == quote_name(name), strict=False)
    elif family.uses_trials and len(levels) != 2:
        event = json.dumps(levels[-1], ensure_ascii=False)
        way = (
            f"For one level against all others write I({label} == {event}); to leave a level out, drop its rows; "
            "to model them all, use the multinomial or ordinal family."
        )
        raise InputError(
            f"The {family.name} family needs a response with two levels, but {label} has {len(levels):,}: "
            f"{levels.preview()}. {way if len(levels) > 2 else 'Every row has the same outcome.'}"
        )


def _levels(response: Response, family: Family, weights: np.ndarray | None, *, nominal: bool) -> FamilyResponse:
    levels, values = response_levels(response, family), response.values
    family = family.with_levels(levels, counts=values.ndim == 2, nominal=nominal)
    if values.ndim == 1:
        codes = np.searchsorted(np.sort(pd.unique(values)), values)
        return FamilyResponse(family, codes.astype(float), None, weights, levels=levels)
    if empty := [level for level, counts in zip(levels, values.T) if not counts.any()]:
        raise InputError(f"In {response.label}, {empty[0]} is 0 in every row, so it has no odds. Leave it out.")
    return FamilyResponse(family, np.ascontiguousarray(values.T), values.sum(1), weights, levels=levels)


def response_levels(response: Response, family: Family) -> tuple[str, ...]:
    """Those that occur in an ordinal or multinomial response, or the names of its columns of counts."""
    _check_width(response, family)
    values = response.names or np.sort(pd.unique(response.values))
    if not 2 <= len(values) <= MOST_LEVELS:
        raise InputError(
            f"The {family.name} family needs 2 to {MOST_LEVELS} levels, and {response.label} has {len(values):,}."
        )
    levels = response.names or tuple(
        f"{value:.15g}" if response.levels is None else response.levels[int(value)] for value in values
    )
    if len(set(levels)) < len(levels):
        raise InputError(f"Two levels of {response.label} have the same name. Give each its own.")
    return levels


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
