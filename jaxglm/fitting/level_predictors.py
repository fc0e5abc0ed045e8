"""The predictors that a response's levels call for: a multinomial's log odds, and nominal thresholds."""

from collections.abc import Callable, Mapping
from typing import Any

from jaxglm.design import Design, Recipe
from jaxglm.errors import InputError
from jaxglm.families import Family
from jaxglm.fitting.response import response_levels

THRESHOLDS = "thresholds"


def design_for(family: Family, submodels: Any, build: Callable[..., Design]) -> Design:
    """`build(submodels=...)`, with a formula for each level that needs one.

    The levels are those of the rows that are kept, so such a design is built twice.
    """
    if family.multinomial and submodels:
        raise InputError("Every level of a multinomial response follows the main formula, so leave out submodels=.")
    design = build(submodels=submodels)
    if design.response is None or not (family.multinomial or (family.ordinal and submodels)):
        return design
    levels = response_levels(design.response, family)
    if family.multinomial:
        if design.offset is not None:
            raise InputError("A multinomial model has a predictor for each level, so one offset has no meaning in it.")
        return build(submodels=None, first=levels[1], copies=levels[2:])
    return build(submodels=_for_each_threshold(design.recipe, family.with_levels(levels, nominal=True).extra_names))


def _for_each_threshold(recipe: Recipe, names: tuple[str, ...]) -> dict[str, str]:
    """A threshold takes its own submodel, or else that of all thresholds."""
    if unknown := [name for name in recipe.submodels if name not in (THRESHOLDS, *names)]:
        raise InputError(
            f"submodels names {unknown[0]!r}, but the ordinal family has only {THRESHOLDS!r}, which are "
            f"{', '.join(names)}."
        )
    for formula in (recipe.formulas[name] for name in recipe.submodels):
        if formula.random:
            raise InputError(
                f"The thresholds take fixed effects only, since normal ones such as {formula.random[0].label} would "
                "make them cross. Put that term in the main formula, where it moves them all together."
            )
        if not formula.intercept:
            raise InputError("Each threshold needs its intercept; leave the 0 or -1 out of their submodel.")
    return {name: recipe.submodels.get(name, recipe.submodels.get(THRESHOLDS, "~ 1")) for name in names}


def written_submodels(family: Family, recipe: Recipe) -> Mapping[str, str]:
    """The `submodels` that give this recipe again, also on data whose response has other levels."""
    texts = set(recipe.submodels.values())
    return {THRESHOLDS: texts.pop()} if family.ordinal and len(texts) == 1 else recipe.own_submodels
