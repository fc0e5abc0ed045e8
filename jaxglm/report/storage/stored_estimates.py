"""The maximum in a saved file. It is kept in the caller's units, which do not change when the solver does."""

from typing import Any, NamedTuple, Self

import numpy as np

from jaxglm.fitting.maximise import evaluate
from jaxglm.fitting.record import Record
from jaxglm.fitting.setup import Setup
from jaxglm.model.covariance import STRUCTURES, Covariance
from jaxglm.report.storage.archive import Archive
from jaxglm.solve.newton import Solution


class Estimates(NamedTuple):
    """A point in parameter space.

    Attributes:
        coefs: The coefficients of the mean and of each submodel: 0 where aliased, and finite under separation.
        extras: The other extra parameters, on their link scales.
        covariances: For each random term, grouped by factor, L with L L' its covariance, which in a linear model is
            relative to the residual variance. For a user's own structure, that structure's parameters.
        criterion: The maximised log-likelihood, with REML's or Firth's term.
    """

    coefs: list[np.ndarray]
    extras: np.ndarray
    covariances: list[np.ndarray]
    criterion: float
    converged: bool

    @classmethod
    def of(cls, fit: Record) -> Self:
        setup, solution = fit.setup, fit.solution
        parts, shared, theta = setup.problem.split(solution.x)
        coefs = [np.nan_to_num(columns.coef(part)) for columns, part in zip(setup.columns, parts)]
        covariances, start = [], 0
        for index, block, structure, scaling in _terms(setup):
            own = theta[start : (start := start + structure.size(len(scaling)))]
            built_in = structure in STRUCTURES.values()
            covariances.append(scaling @ solution.by_products["roots"][index][block, block] if built_in else own[None])
        return cls(coefs, shared, covariances, float(setup.loglik(solution.value)), bool(solution.converged))

    @classmethod
    def read(cls, archive: Archive, stored: dict[str, Any]) -> Self:
        coefs = [archive.array(name, None) for name in stored["coefs"]]
        covariances = [archive.array(name, None, None) for name in stored["covariances"]]
        extras = archive.array(stored["extras"], None)
        return cls(coefs, extras, covariances, float(stored["criterion"]), bool(stored["converged"]))

    def point(self, setup: Setup) -> np.ndarray:
        """The solver's x."""
        pieces = [columns.part(coef) for columns, coef in zip(setup.columns, self.coefs, strict=True)] + [self.extras]
        for (_, _, structure, scaling), stored in zip(_terms(setup), self.covariances, strict=True):
            built_in = structure in STRUCTURES.values()
            pieces.append(_parameters(structure, np.linalg.solve(scaling, stored)) if built_in else stored[0])
        return np.concatenate(pieces)

    def solution(self, setup: Setup) -> Solution:
        """One evaluation of the likelihood, and no search."""
        return evaluate(setup.problem, self.point(setup))._replace(converged=np.bool_(self.converged))  # type: ignore[arg-type]


def _terms(setup: Setup) -> list[tuple[int, slice, Covariance, np.ndarray]]:
    """Each random term's factor, its place among that factor's effects, its structure and its scaling."""
    terms = []
    for index, factor in enumerate(setup.random.factors if setup.random else ()):
        start = 0
        for structure, k in factor.terms:
            block = slice(start, start := start + k)
            terms.append((index, block, structure, np.asarray(factor.scaling)[block, block]))
    return terms


def _parameters(structure: Covariance, root: np.ndarray) -> np.ndarray:
    """The theta at which a built-in structure gives the covariance `root @ root.T`."""
    k, sds = len(root), np.linalg.norm(root, axis=1)
    if structure == STRUCTURES["us"]:
        return np.linalg.qr(root.T).R.T[np.tri(k, dtype=bool)]
    if structure == STRUCTURES["diag"]:
        return sds
    i, j = (0, 1) if structure == STRUCTURES["ar1"] else np.argsort(sds)[-2:]
    correlation = root[i] @ root[j] / (sds[i] * sds[j]) if sds[i] * sds[j] > 0 else 0.0
    if structure == STRUCTURES["ar1"]:
        return np.array([sds[0], np.arcsin(np.clip(correlation, -1, 1))])
    return np.append(np.sqrt(sds), np.arcsin(np.sqrt(np.clip((1 + (k - 1) * correlation) / k, 0, 1))))
