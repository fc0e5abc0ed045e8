"""Whether one model is a special case of another, judged by what the two can fit and not by their terms' names."""

import numpy as np

from jaxglm.families import Family
from jaxglm.families.curve import curve_of
from jaxglm.fitting.columns import Columns
from jaxglm.fitting.curves.guesses import misfit
from jaxglm.fitting.curves.rows import curve_at
from jaxglm.fitting.naming import MEAN
from jaxglm.fitting.nested.components import Component, columns_by_name, with_formulas, written_formulas
from jaxglm.fitting.nested.covariances import covariance_within, same_covariance
from jaxglm.fitting.record import Record
from jaxglm.runtime.programs import program

_TOLERANCE = 1e-6


def is_nested(small: Record, big: Record, on_trust: bool = False) -> bool:
    """Whether every distribution that `small` can fit, `big` can too, perhaps as a limit. The rows must be the same.

    `on_trust` is the user's word for what cannot always be checked: their own families, different curves, and
    different structures of residual correlation.
    """
    if small.design.n_rows != big.design.n_rows or not _held_within(small, big, on_trust):
        return False
    if not (on_trust or (_family_within(small.family, big.family) and _same_columns(small, big))):
        return False
    if has_other_curve(small, big):
        means_nest = on_trust or (_reproduces(small, big) and covariance_within(small, big, False))
    else:
        means_nest = _mean_within(small, big) and covariance_within(small, big, on_trust)
    return means_nest and _submodels_within(small, big, on_trust)


def has_other_curve(small: Record, big: Record) -> bool:
    """Whether the means are different functions of their predictors, so that those do not correspond."""
    return bool(curve_of(small.family) != curve_of(big.family))


def same_distribution(small: Record, big: Record) -> bool:
    """Whether the responses vary about their means in the same way, with the same parameters held."""
    own, theirs = small.family.without_curve, big.family.without_curve
    own = own.with_link(theirs.link) if has_other_curve(small, big) else own
    return own == theirs and small.likelihood.setup.model.held == big.likelihood.setup.model.held


def same_but_for_fixed_terms(small: Record, big: Record) -> bool:
    """Whether only the terms of the mean and of submodels differ, so that the rest of x means the same in both."""
    alike = same_distribution(small, big) and not has_other_curve(small, big)
    alike = alike and small.recipe.submodels.keys() <= big.recipe.submodels.keys()
    # Only a linear model's theta is relative to sigma.
    return alike and (small.is_linear == big.is_linear or not small.is_mixed) and same_covariance(small, big)


def same_fixed_effects(one: Record, other: Record) -> bool:
    """Whether REML integrates out the same coefficients in both, in the same units, so that its criteria compare."""
    own, theirs = (fit.likelihood.setup.columns[0] for fit in (one, other))
    sizes = [np.log(np.abs(np.diagonal(columns.root)) * columns.predictor.unit).sum() for columns in (own, theirs)]
    alike = len(own.kept) == len(theirs.kept) and one.family.means == other.family.means
    return alike and _mean_within(one, other) and abs(sizes[0] - sizes[1]) < _TOLERANCE


def offset_shift(small: Record, big: Record, columns: Columns) -> np.ndarray | None:
    """The part of x with which `columns` make up for the difference of the offsets, as in `offset(x)` against `x`."""
    shift = _offset_difference(small, big)
    return np.zeros(columns.predictor.width) if shift is None else columns.coordinates_of(shift)


def _offset_difference(small: Record, big: Record) -> np.ndarray | None:
    """None if the two fits have the same offset."""
    own, theirs = _offset(small), _offset(big)
    return None if np.allclose(own, theirs, 1e-12, 0) else own - theirs


def _offset(fit: Record) -> np.ndarray:
    return np.zeros(fit.design.n_rows) if fit.design.offset is None else fit.design.offset


def random_combination(columns: Columns, n_rows: int) -> np.ndarray:
    """A random combination of columns, which lies in a span only if they all do."""
    return columns.times(np.random.default_rng(0).normal(size=columns.predictor.width), n_rows)


def _in_span(values: np.ndarray, *spans: Columns) -> bool:
    if len(spans) == 1 and not len(spans[0].penalties):  # the columns are orthogonal
        return spans[0].coordinates_of(values) is not None
    dense = np.vstack([own.times(np.eye(len(own.kept), own.predictor.width), len(values)) for own in spans]).T
    left = values - dense @ np.linalg.lstsq(dense, values, rcond=1e-10)[0]
    return bool(np.linalg.norm(left) <= _TOLERANCE * np.linalg.norm(values))


def _mean_within(small: Record, big: Record) -> bool:
    """Whether the smaller mean is within the bigger. A column of nominal thresholds can stand for one in the mean."""
    spans = [Component().span(big), *big.likelihood.setup.columns[1:2] * big.family.nominal]
    probe = random_combination(small.likelihood.setup.columns[0], big.design.n_rows)
    shift = _offset_difference(small, big)
    return _in_span(probe, *spans) and (shift is None or _in_span(shift, *spans))


def _reproduces(small: Record, big: Record) -> bool:
    """Whether the bigger model's mean can take the values that the smaller one fits, where either is a curve."""
    eta, raw = small.likelihood.fixed_predictors()
    values = curve_at(small.family, eta, raw).values if curve_of(small.family) else eta
    if small.family.link != big.family.link:
        values = program(big.family.link.forward)(program(small.family.link.inverse)(values))
    if not curve_of(big.family):
        return bool(np.isfinite(values).all()) and _in_span(values - _offset(big), Component().span(big))
    start = with_formulas(big, written_formulas(big)).start
    return misfit(big.design, big.observed, start, values) <= _TOLERANCE


def _submodels_within(small: Record, big: Record, on_trust: bool) -> bool:
    own, theirs = (columns_by_name(fit.likelihood.setup) for fit in (small, big))
    names = (own.keys() | theirs.keys()) & set(small.family.extra_names) - {MEAN}
    if small.specification.term or big.specification.term:  # visits may have their own SDs, without a submodel
        names -= {"sigma"}
    if has_other_curve(small, big):
        names -= {*small.family.means, *big.family.means}
    # Between the user's own families, a parameter can be followed only if it has one name in both.
    for name in names & set(big.family.extra_names) if on_trust else names:
        values = random_combination(own[name], big.design.n_rows) if name in own else np.ones(big.design.n_rows)
        if name in theirs:
            if not _in_span(values, theirs[name]):
                return False
        elif np.ptp(values) > _TOLERANCE * np.abs(values).max():
            return False
    return True


def _held_within(small: Record, big: Record, on_trust: bool) -> bool:
    """What the bigger model holds, the smaller must hold at the same value."""
    own, theirs = (fit.likelihood.setup.model.held for fit in (small, big))
    shared = [name for name in theirs if name in small.family.extra_names or not on_trust]
    return all(own.get(name) == theirs[name] for name in shared)


def _same_columns(small: Record, big: Record) -> bool:
    """Whether the columns that both families read, such as the limits of a truncation, hold the same values."""
    own, theirs = small.design.columns, big.design.columns
    return all(np.allclose(own[name], theirs[name], 1e-12, 0) for name in own.keys() & theirs.keys())


def _family_within(small: Family, big: Family, any_link: bool = False) -> bool:
    """Whether the smaller family is the bigger or one of its limits.

    Curves are compared by `_reproduces` and not here. A curve takes the place of a link, so there `any_link` will do.
    """
    own, theirs = small.traits, big.traits
    if own.curve or theirs.curve:
        return _family_within(small.without_curve, big.without_curve, any_link=True)
    small = small.with_link(big.link) if any_link else small
    if small == big or (small.ordinal and big.ordinal and small.link == big.link):
        return True
    if own.inner and theirs.inner and (own.constructor, own.arguments) == (theirs.constructor, theirs.arguments):
        return _family_within(own.inner, theirs.inner, any_link)
    if theirs.constructor == "zero_inflated" and theirs.inner:
        return _family_within(small, theirs.inner, any_link)
    return small.link == big.link and theirs.limit is not None and own.constructor == theirs.limit
