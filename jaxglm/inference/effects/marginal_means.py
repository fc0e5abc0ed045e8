"""Estimated marginal means and trends: from a call to a reference grid, and what is averaged over it."""

import math
from collections.abc import Container, Iterable, Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from jaxglm.design import Factor, syntax
from jaxglm.design.columns import Column
from jaxglm.design.factor import label_of
from jaxglm.errors import InputError, check_choice, check_level
from jaxglm.families import Family
from jaxglm.fitting import MEAN, Record, check_fits
from jaxglm.inference.effects.cell_means import CellMeans
from jaxglm.inference.effects.dates import as_dates, as_shown, example_date
from jaxglm.inference.effects.grid_averages import GridAverages, Trend, is_cut, padded
from jaxglm.inference.effects.mean_tables import MarginalMeans
from jaxglm.inference.effects.nested_factors import Nests
from jaxglm.inference.effects.new_rows import has_sd_ratios, typical_weight
from jaxglm.inference.effects.predicted import Predicted, modelled_parameters, response_name
from jaxglm.inference.effects.reference_grid import (
    WEIGHTS,
    Grid,
    find_variable,
    grid_values,
    read_by,
    read_by_offsets,
    read_specs,
    terms_of,
)
from jaxglm.inference.effects.response_scale import Scale
from jaxglm.inference.wald.coefficients import ddf_of

_WEIGHTED = {"equal": "", "proportional": ", weighted as in all the data", "cells": ", weighted as in each mean's rows"}


def emmeans(
    fit: Record,
    specs: str | Iterable[str],
    by: str | Iterable[str] | None = None,
    type: str | None = None,
    at: Mapping[str, Any] | None = None,
    ddf: str | None = None,
    level: float = 0.95,
    offset: float | None = None,
    *,
    weights: str = "equal",
    component: str | None = None,
) -> MarginalMeans:
    """Estimated marginal means: the linear predictor averaged over the other factors' levels.

    Covariates are held at their means, and random effects at 0. A factor that is nested in another is averaged
    within each nest, over the levels that occur there.

    Args:
        fit: Any fit.
        specs: The variable whose means are wanted, a list of them, or a formula such as `"~ a * b | c"`.
        by: Variables within whose levels the means are compared.
        type: The default is "link", but "probs" for a multinomial fit. "response" carries the means back through the
            link, and through a response such as `log(y)`. "probs" averages the probability of each level.
        at: Other values for any variable, such as `{"age": [20, 60], "soil": "clay"}`.
        ddf: The degrees of freedom, as in `coef_table`; but quasi and inverse Gaussian fits default to z tests.
        level: The coverage of the intervals.
        offset: A value for the model's whole offset; 0 gives rates.
        weights: "equal" for every combination of the other factors; "proportional" to how often each is in the
            data; or "cells", to how often it is among the rows at the mean's own levels.
        component: The name of a submodel, such as "zi", or of a curve's parameter, for the means of its predictor.
            "response" averages the mean of the whole distribution, which for a mixture includes its zeros. That is
            the default for a curve.

    Returns:
        The means in `.table`, with `.contrast()`, `.pairs()`, `.letters()` and `.plot()`.
    """
    check_fits(fit)
    family = fit.family
    if family.multinomial and component in (None, "response") and (type != "link" or component):
        type, component = "probs" if type in (None, "response", "link") else type, None
    type = "link" if type is None else type
    check_choice("For this fit type", type, ("link", "response", *["probs"] * family.has_levels))
    predictor = _predictor(fit, component)
    if type == "response" and fit.family.ordinal and predictor == MEAN:
        raise InputError("An ordinal model's means are on the latent scale. For probabilities use type='probs'.")
    if type == "probs" and component is not None:
        raise InputError("type='probs' averages over the whole model, so leave out component=.")
    if offset is not None and not (isinstance(offset, Real) and math.isfinite(offset)):
        raise InputError(f"offset must be one finite number, not {offset!r}.")
    if offset is not None and predictor not in (MEAN, None):
        raise InputError(f"The offset is no part of the submodel of {predictor}, so leave out offset=.")
    if offset is not None and family.means:
        raise InputError("This model's mean has several predictors and no offset, so leave out offset=.")
    return _means(fit, specs, by, at, weights, ddf, level, None if type == "probs" else predictor, type, offset)


def emtrends(
    fit: Record,
    specs: str | Iterable[str],
    var: str,
    by: str | Iterable[str] | None = None,
    at: Mapping[str, Any] | None = None,
    ddf: str | None = None,
    level: float = 0.95,
    *,
    weights: str = "equal",
    component: str | None = None,
) -> MarginalMeans:
    """The slope of the linear predictor in a numeric variable, for each level of others.

    It is the derivative at the covariates' means, averaged as `emmeans` averages, and it takes the same arguments.

    Args:
        fit: Any fit.
        specs: The variables at whose levels the slope is wanted.
        var: A numeric column, or a transform of one that the formula has, such as `"log(dose)"`.
        by: Variables within whose levels the slopes are compared.
        at: Other values for any variable, `var` included.
        ddf: The degrees of freedom.
        level: The coverage of the intervals.
        weights: "equal", "proportional" or "cells".
        component: The name of a submodel, or "response" for the slope of the mean itself, which is the default for a
            curve. A multinomial fit gives the slope of each level's log odds, or with "response" its probability.

    Returns:
        The slopes in `.table`, with the methods of `emmeans`' result.
    """
    check_fits(fit)
    predictor, known = _predictor(fit, component), fit.recipe.predictors(everything=True)
    name = find_variable(fit, var, known)
    if known[name] is not None or is_cut(fit, name):
        raise InputError(f"The model reads {name} as levels, so it has no slope. Compare its values with jg.emmeans.")
    if name not in _can_move(fit, predictor):
        raise InputError(f"{name} is not in the formula of {predictor or 'the mean'}. Name its submodel in component=.")
    written = (node for term in terms_of(fit) for node in term.nodes if node.text == var.strip())
    type = "probs" if fit.family.multinomial and component == "response" else "link"
    trend = Trend(fit, name, syntax.name(name, 0) if var in known else next(written))
    return _means(fit, specs, by, at, weights, ddf, level, predictor, type, None, trend)


def _predictor(fit: Record, component: Any) -> str | None:
    """The key of a linear predictor, or None for the mean of the whole distribution."""
    if component is None:
        return None if fit.family.means else MEAN
    known = modelled_parameters(fit)
    if isinstance(component, str) and component in fit.family.params and component not in known:
        raise InputError(f"{component} has no submodel, so it is the same everywhere. fit.confint() has its interval.")
    check_choice("For this fit component", component, (*known, "response"))
    return known.get(component)


def _can_move(fit: Record, predictor: str | None) -> set[str]:
    """The columns in which a predictor, or for None the whole mean, can have a slope."""
    if fit.family.nominal and predictor == MEAN:  # the latent scale is measured from thresholds that have terms too
        return read_by(fit) | read_by_offsets(fit)
    return read_by(fit, predictor) | (set() if predictor else read_by_offsets(fit))


def _means(
    fit: Record,
    specs: Any,
    by: Any,
    at: Any,
    weights: str,
    ddf: str | None,
    level: float,
    predictor: str | None,
    type: str,
    offset: float | None,
    trend: Trend | None = None,
) -> MarginalMeans:
    check_level(level)
    check_choice("weights", weights, WEIGHTS)
    if predictor == "sigma" and has_sd_ratios(fit):
        raise InputError(
            "Each visit or arm has its own residual SD, which the submodel of sigma leaves out. Use "
            "fit.predict(newdata, type='sigma', interval='confidence') or jg.slopes(fit, type='sigma')."
        )
    predicted = Predicted(fit, type if fit.family.multinomial or type == "probs" else "response")
    # With several values a row, the response's levels are one more variable of the table, though not of the grid.
    labels = predicted.labels if predictor is None else None
    response = {} if labels is None else {response_name(fit): tuple(map(str, labels))}
    compared, within = read_specs(fit, specs, by, fit.recipe.predictors(everything=True) | response)
    (within if compared else compared).extend(name for name in response if name not in compared + within)
    grid, compared, within, implied = _grid(fit, predictor, at, weights, compared, within, response)
    scale = Scale.of(fit, predictor, to_undo=type == "response")
    averages, cells, unit = GridAverages(fit, grid, offset, trend), grid.cells(), trend.unit if trend else 1.0
    order: Any = slice(None)
    if response:
        cells, order = _with_response(fit, cells, compared + within, *response.values())
    if predictor is not None:
        means = _of_predictor(averages, predictor)
    elif fit.family.multinomial and type == "link":
        values, gradients = map(np.concatenate, padded([averages.linear(name) for name in fit.estimates.means]))
        means = CellMeans(fit, values[order], gradients[order], np.zeros(len(values)), unit=unit)
        scale = Scale("", f"Log odds against {(fit.response_levels or ())[0]}")
    else:
        undo = type == "response" and bool(scale.steps)
        values, gradients = averages.of_family(predicted, scale if undo else None)
        bounds = None if trend or undo else predicted.bounds
        means = CellMeans(fit, values[order], gradients[order], np.zeros(len(values)), linear=False, bounds=bounds)
        scale = Scale("", scale.response) if undo else scale

    if ddf is None and fit.has_pearson_dispersion and fit.family.base.traits.constructor not in ("gaussian", "gamma"):
        ddf = "asymptotic"  # as in R's emmeans
    ddf = ddf_of(fit, predictor or None, ddf)
    compared, within = ([name for name in names if name not in implied] for names in (compared, within))
    cells = as_shown(fit.design.table, cells[within + compared]) if compared else pd.DataFrame({"mean": ["overall"]})
    notes = _notes(grid, predictor, compared, within + compared, means.offsets, trend)
    if predictor is None and type != "probs":
        notes += _scale_notes(fit, type == "response")
    titles = _titles(fit, predictor, type, scale, trend)
    return MarginalMeans(
        fit, means, cells, len(within), *titles, scale, type, ddf and fit.ddf_method(ddf), level, notes, grid.nests
    )


def _formula_of(fit: Record, predictor: str | None) -> str | None:
    """The predictor whose terms decide the means, or None if the terms of all of them do."""
    return None if fit.family.nominal and predictor == MEAN else predictor


def _grid(
    fit: Record,
    predictor: str | None,
    at: Any,
    weights: str,
    compared: list[str],
    within: list[str],
    response: Container[str],
) -> tuple[Grid, list[str], list[str], set[str]]:
    """The grid; `compared` and `within` with the outer variables of any nested factors; and those not to be shown.

    An outer variable is shown only if the nested factor's labels need it, as when each school has a class 1.
    """
    asked = [name for name in compared + within if name not in response]
    nests = Nests.of(fit, terms_of(fit, _formula_of(fit, predictor)), asked)
    values = grid_values(fit, at, asked + nests.variables)
    if nests.points(values, nests.with_outer(asked)).empty:  # at= asks only for combinations that the data lack
        nests, values = Nests(), grid_values(fit, at, asked)
    by, within = within, nests.with_outer(within, compared)
    compared = nests.with_outer(compared, within)
    kept = [name for name in compared + within if name not in response]
    implied = {
        name
        for name in set(kept).difference(asked)
        if len(values[name]) == 1 or nests.is_implied(name, by if name in within else asked)
    }
    return Grid(fit, values, kept, weights, nests), compared, within, implied


def _of_predictor(averages: GridAverages, predictor: str) -> CellMeans:
    fit, trend = averages.fit, averages.trend
    # A latent scale has no origin but the coding's, so it is measured from the mean threshold.
    latent = fit.family.ordinal and predictor == MEAN
    moving = fit.family.extra_names if latent and fit.family.nominal else ()
    values, gradients = averages.combined({predictor: 1.0} | {name: -1 / len(moving) for name in moving})
    offsets = averages.offsets() if predictor == MEAN else np.zeros(len(values))
    latent = latent and not moving and trend is None
    return CellMeans(fit, values + offsets, gradients, offsets, unit=trend.unit if trend else 1.0, latent=latent)


def _with_response(
    fit: Record, cells: pd.DataFrame, names: list[str], levels: tuple[str, ...]
) -> tuple[pd.DataFrame, np.ndarray]:
    """Each cell at each level of the response, the first of `names` varying fastest.

    With it comes the place of each row in a list that has all the cells for one level, and then for the next.
    """
    response = response_name(fit)
    slower = names[names.index(response) + 1 :]
    runs = cells.groupby(slower, sort=False, observed=True).ngroup().to_numpy() if slower else np.zeros(len(cells))
    order = np.argsort(np.tile(runs, len(levels)), kind="stable")
    codes, rows = np.divmod(order, len(cells))
    column = pd.Categorical.from_codes(codes, levels, ordered=fit.family.ordinal)
    return pd.concat([cells.iloc[rows].reset_index(drop=True), pd.Series(column, name=response)], axis=1), order


def _titles(fit: Record, predictor: str | None, type: str, scale: Scale, trend: Trend | None) -> tuple[str, str]:
    """The heading of the table, and the name of one estimate."""
    if type == "probs" and trend is None:
        return "Estimated marginal probabilities", "Probability"
    subject = "the probability" if type == "probs" else scale.response
    if fit.family.multinomial or (fit.family.means and predictor is not None):
        of = f" of {subject.replace('Log odds', 'the log odds', 1)}"
    else:
        of = "" if predictor == MEAN else f" of {predictor or 'the response'}"
    if trend is not None:
        return f"Estimated slopes{of} in {trend.along.title}", f"Slope of {subject} in {trend.along.title}"
    return f"Estimated marginal means{of}", subject


def _text(fit: Record, name: str, values: Column) -> str:
    """A variable's first value, as a note shows it."""
    if isinstance(values, Factor):
        return values.levels[values.codes[0]]
    if (example := example_date(fit.design.table, name)) is None:
        return f"{values[0]:.6g}"
    return label_of(as_dates(values[:1], example)[0].replace(microsecond=0))


def _beside_the_mean(family: Family) -> str:
    """How mu differs from the family's mean, and how to get that."""
    if family.traits.inner is not None:
        step = "truncation" if family.traits.constructor == "truncated" else "zeros are added or removed"
        return f"before {step}. component='response' gives the whole mean."
    way = "without the weights" if family.mean_uses_weights else "which need not be the mean"
    return f"{way}. component='response' gives the family's mean."


def _scale_notes(fit: Record, undone: bool) -> tuple[str, ...]:
    """What "the mean of the response" is, where that is not plain."""
    if fit.family.ordinal:
        return (f"The levels of {fit.formula.response} count as 0, 1, 2 and so on.",)
    if undone and (scale := Scale.of(fit, None, to_undo=True)).steps:
        return (
            f"Each cell's mean of {scale.name} is back-transformed, which does not give the mean of {scale.response}.",
        )
    return ()


def _notes(
    grid: Grid, predictor: str | None, compared: list[str], shown: list[str], offsets: np.ndarray, trend: Trend | None
) -> tuple[str, ...]:
    fit, family = grid.fit, grid.fit.family.uncensored
    of_mu = predictor == MEAN and not (family.means or family.has_levels)
    whole = _formula_of(fit, predictor)
    terms, read = terms_of(fit, whole), set(grid.values) if whole is None else read_by(fit, whole)
    averaged = grid.varying(read)
    held = [
        f"{name} = {_text(fit, name, values)}"
        for name, values in grid.values.items()
        if len(values) == 1 and name in read and name not in shown
    ]
    if trend is None and offsets[0] and np.allclose(offsets, offsets[0], rtol=1e-12, atol=0):
        held.append(f"offset = {offsets[0]:.6g}")
    if predictor is None and (weight := typical_weight(fit)) is not None:
        held.append(f"weights = {weight:.6g}")
    held += ["random effects of 0"] * (fit.is_mixed and not family.is_linear)
    crossed_with = {name: set(compared).difference(grid.nests.outer.get(name, ())) for name in averaged}
    if trend is not None and predictor is not None:  # a linear predictor's other terms are no part of its slope
        terms = [term for term in terms if trend.name in term.columns]
    crossing = [n for n in averaged if any(n in t.columns and crossed_with[n] & set(t.columns) for t in terms)]
    notes = {
        grid.nests.note: grid.nests.outer,
        f"Averaged over {', '.join(averaged)}{_WEIGHTED[grid.weights]}.": averaged,
        f"At {', '.join(held)}.": held,
        f"The model has an interaction with {', '.join(crossing)}, which the average hides; consider by=.": crossing,
        f"This is mu, {_beside_the_mean(family)}": of_mu and not family.mean_is_mu,
    }
    return tuple(note for note, applies in notes.items() if applies)
