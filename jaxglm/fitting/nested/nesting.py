"""Whether one model is a special case of another, judged by what the two can fit and not by their terms' names."""

from itertools import product
from typing import Any

import numpy as np

from jaxglm.families import Family
from jaxglm.fitting.columns import Columns
from jaxglm.fitting.nested.components import Component
from jaxglm.fitting.record import Record
from jaxglm.model.covariances import Covariance

_TOLERANCE = 1e-6

_RandomTerm = tuple[np.ndarray, np.ndarray, Covariance]  # group codes, standardised columns, structure


def is_nested(small: Record, big: Record, families_nest: bool = False) -> bool:
    """Whether every distribution that `small` can fit, `big` can too, perhaps as a limit. The rows must be the same.

    `families_nest` is the user's word for the families, which cannot be checked if they are the user's own.
    """
    if small.design.n_rows != big.design.n_rows or not (families_nest or _family_within(small.family, big.family)):
        return False
    # A random combination of columns lies in a span only if they all do.
    random, n_rows = np.random.default_rng(0), big.design.n_rows

    def probe(columns: Columns) -> np.ndarray:
        return columns.times(random.normal(size=columns.predictor.width), n_rows)

    mean = Component().span(big)
    if mean.coordinates_of(probe(small.likelihood.setup.columns[0])) is None or offset_shift(small, big, mean) is None:
        return False
    own, theirs = (
        dict(zip(fit.likelihood.setup.submodel_names, fit.likelihood.setup.columns[1:])) for fit in (small, big)
    )
    # Between the user's own families, a parameter can be followed only if it has one name in both.
    names = set(small.family.extra_names) & set(big.family.extra_names if families_nest else small.family.extra_names)
    for name in names & (own.keys() | theirs.keys()):
        values = probe(own[name]) if name in own else np.ones(n_rows)
        if name not in theirs:
            if np.ptp(values) > _TOLERANCE * np.abs(values).max():
                return False
        elif theirs[name].coordinates_of(values) is None:
            return False
    return _random_within(_random_terms(small), _random_terms(big), n_rows)


def same_but_for_fixed_terms(small: Record, big: Record) -> bool:
    """Whether only the terms of the mean and of submodels differ, so that the rest of x means the same in both."""
    own, theirs = _random_terms(small), _random_terms(big)
    alike = small.family == big.family and small.recipe.submodels.keys() <= big.recipe.submodels.keys()
    alike = alike and (small.is_linear == big.is_linear or not own)  # Only a linear model's theta is relative to sigma.
    return alike and len(own) == len(theirs) and all(map(_same_term, own, theirs))


def offset_shift(small: Record, big: Record, columns: Columns) -> np.ndarray | None:
    """The part of x with which `columns` make up for the difference of the offsets, as in `offset(x)` against `x`."""
    own, theirs = (
        np.zeros(fit.design.n_rows) if fit.design.offset is None else fit.design.offset for fit in (small, big)
    )
    return (
        np.zeros(columns.predictor.width)
        if np.allclose(own, theirs, 1e-12, 0)
        else columns.coordinates_of(own - theirs)
    )


def _family_within(small: Family, big: Family) -> bool:
    if small == big:
        return True
    own, theirs = small.traits, big.traits
    if own.inner and theirs.inner and own.constructor == theirs.constructor:
        return _family_within(own.inner, theirs.inner)
    if theirs.constructor == "zero_inflated" and theirs.inner:
        return _family_within(small, theirs.inner)
    return small.link == big.link and theirs.limit is not None and own.constructor == theirs.limit


def _random_terms(fit: Record) -> list[_RandomTerm]:
    terms = []
    for factor in fit.likelihood.setup.random.factors if fit.likelihood.setup.random else ():
        blocks = np.split(factor.z, np.cumsum([k for _, k in factor.terms])[:-1])
        terms += [(factor.codes, z, structure) for z, (structure, _) in zip(blocks, factor.terms)]
    return terms


def _same_term(a: _RandomTerm, b: _RandomTerm) -> bool:
    return a[2] == b[2] and a[1].shape == b[1].shape and np.array_equal(a[0], b[0]) and np.allclose(a[1], b[1])


def _random_within(own: list[_RandomTerm], theirs: list[_RandomTerm], n_rows: int) -> bool:
    """Whether each Z S Z' of one model is a combination of the other's, tried on random vectors."""
    own = [term for term in own if not any(_same_term(term, other) for other in theirs)]
    if not own or not theirs:
        return not own
    random = np.random.default_rng(0)
    n_directions = sum(len(z) ** 2 for _, z, _ in theirs)
    probes = random.normal(size=(1 + 20 * n_directions // n_rows, n_rows))

    def applied(term: _RandomTerm, matrices: Any) -> list[np.ndarray]:
        codes, z, _ = term
        totals = [np.array([np.bincount(codes, column * probe)[codes] for column in z]) for probe in probes]
        return [np.concatenate([(z * (matrix @ total)).sum(0) for total in totals]) for matrix in matrices]

    hulls = [structure.hull(len(z)) for _, z, structure in own]
    generic = [np.tensordot(random.normal(size=len(hull)), hull, 1) for hull in hulls]
    targets = np.array([applied(term, [matrix])[0] for term, matrix in zip(own, generic)]).T
    for choice in product(*(structure.subspaces(len(z)) for _, z, structure in theirs)):
        span = np.array([column for term, matrices in zip(theirs, choice) for column in applied(term, matrices)])
        span = span.reshape(-1, len(targets)).T
        left = targets - span @ np.linalg.lstsq(span, targets, rcond=None)[0] if span.size else targets
        if (np.linalg.norm(left, axis=0) <= _TOLERANCE * np.linalg.norm(targets, axis=0)).all():
            return True
    return False
