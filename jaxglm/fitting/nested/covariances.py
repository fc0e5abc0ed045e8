"""Whether the covariance that one model's random terms and residual structure give the rows is within another's."""

from itertools import product
from typing import Any, NamedTuple

import numpy as np

from jaxglm.fitting.correlation.nesting import absorbs, residuals_within
from jaxglm.fitting.record import Record
from jaxglm.model.covariances import Covariance
from jaxglm.model.covariances.matern import Matern, correlation, distances

_TOLERANCE = 1e-6


class _Term(NamedTuple):
    """A random term: its groups' codes, its standardised columns, and the name of the predictor that each moves."""

    codes: np.ndarray
    z: np.ndarray
    structure: Covariance
    targets: tuple[str, ...]
    between: Any  # a relmat over the levels with rows, or a field's `nu` and places; None for independent levels


def same_covariance(small: Record, big: Record) -> bool:
    """Whether theta means the same in both."""
    own, theirs = _random_terms(small), _random_terms(big)
    terms = [term and (term.label, term.in_mmrm) for term in (small.specification.term, big.specification.term)]
    return terms[0] == terms[1] and len(own) == len(theirs) and all(map(_same_term, own, theirs))


def covariance_within(small: Record, big: Record, on_trust: bool) -> bool:
    """Whether `big` can give the rows every covariance that `small` can.

    With `on_trust`, the residual structures are taken to be nested without a check.
    """
    own, theirs = _random_terms(small), _random_terms(big)
    if small.specification.term or big.specification.term:
        setups = small.likelihood.setup, big.likelihood.setup
        if not (on_trust or residuals_within(*setups)):
            return False
        own = [t for t in own if t.between is not None or any(t.targets) or not absorbs(*setups, t.codes, t.z)]
    return _random_within(own, theirs, big.design.n_rows)


def _random_terms(fit: Record) -> list[_Term]:
    setup, terms = fit.likelihood.setup, []
    names = ["".join(fit.family.means[:1]), *setup.submodel_names]
    for term in setup.random.terms() if setup.random else ():
        factor = setup.random.factors[term.factor]  # type: ignore[union-attr]
        targets = tuple(names[j] for j in factor.targets[term.effects])
        group, structure = setup.groups[term.factor], getattr(term.structure, "inner", term.structure)
        between = None if group.nu is None else (group.nu, group.places)
        if group.relmat is not None:
            between = group.relmat.values[np.ix_(group.fitted_levels, group.fitted_levels)]
        terms.append(_Term(factor.codes, factor.z[term.effects], structure, targets, between))
    return terms


def _same_term(a: _Term, b: _Term) -> bool:
    """Whether two terms are the same up to the units of their columns, which depend on the fixed part of the model."""
    if (a.structure, a.targets) != (b.structure, b.targets) or not np.array_equal(a.codes, b.codes):
        return False
    if not _same_relation(a.between, b.between):
        return False
    return np.allclose(*(z / (np.linalg.norm(z, axis=1, keepdims=True) + 1e-300) for z in (a.z, b.z)))


def _same_relation(a: Any, b: Any) -> bool:
    if type(a) is not type(b) or a is None:
        return a is b
    if isinstance(a, tuple):
        return a[0] == b[0] and np.array_equal(a[1], b[1])
    return a.shape == b.shape and np.allclose(a / np.trace(a), b / np.trace(b), _TOLERANCE, 1e-12)


def _between(term: _Term, totals: np.ndarray) -> np.ndarray:
    """K times a value for each level, where K is the correlation between the levels.

    A field's K is taken at a range that depends only on its places, so that it is the same in both models.
    """
    if isinstance(term.between, tuple):
        nu, places = term.between
        return correlation(distances(places, places), Matern.of(places, nu).unit, nu) @ totals
    return totals if term.between is None else term.between @ totals


def _random_within(own: list[_Term], theirs: list[_Term], n_rows: int) -> bool:
    """Whether each Z S Z' of one model is a combination of the other's, tried on random vectors.

    With effects in several predictors, Z has a block of rows for each.
    """
    own = [term for term in own if not any(_same_term(term, other) for other in theirs)]
    if not own or not theirs:
        return not own
    random, names = np.random.default_rng(0), sorted({name for term in own + theirs for name in term.targets})
    n_directions = sum(len(term.z) ** 2 for term in theirs)
    probes = random.normal(size=(1 + 20 * n_directions // n_rows, len(names), n_rows))
    # Each predictor's rows count alike, whatever its units.
    sizes = {name: np.abs(z).max() for term in own + theirs for name, z in zip(term.targets, term.z) if z.any()}

    def applied(term: _Term, matrices: Any) -> list[np.ndarray]:
        places = np.array([[name == target for target in term.targets] for name in names], float)
        z = term.z / np.array([sizes.get(target, 1.0) for target in term.targets])[:, None]
        by_level = (np.array([np.bincount(term.codes, v) for v in z * (places.T @ probe)]) for probe in probes)
        totals = [_between(term, each.T)[term.codes].T for each in by_level]
        return [np.concatenate([(places @ (z * (matrix @ total))).ravel() for total in totals]) for matrix in matrices]

    hulls = [term.structure.hull(len(term.z)) for term in own]
    generic = [np.tensordot(random.normal(size=len(hull)), hull, 1) for hull in hulls]
    targets = np.array([applied(term, [matrix])[0] for term, matrix in zip(own, generic)]).T
    for choice in product(*(term.structure.subspaces(len(term.z)) for term in theirs)):
        span = np.array([column for term, matrices in zip(theirs, choice) for column in applied(term, matrices)])
        span = span.reshape(-1, len(targets)).T
        left = targets - span @ np.linalg.lstsq(span, targets, rcond=None)[0] if span.size else targets
        if (np.linalg.norm(left, axis=0) <= _TOLERANCE * np.linalg.norm(targets, axis=0)).all():
            return True
    return False
