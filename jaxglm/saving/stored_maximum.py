"""The maximum in a saved file. It is kept in the caller's units, which do not change when the solver does."""

from typing import Any, NamedTuple, Self

import numpy as np

from jaxglm.fitting.likelihood import Likelihood
from jaxglm.fitting.maximise import evaluate
from jaxglm.fitting.setup import Setup
from jaxglm.model.covariances import STRUCTURES, Covariance
from jaxglm.model.smoothing_units import smoothing_units
from jaxglm.runtime.programs import program
from jaxglm.saving.archive import Archive
from jaxglm.solve.newton import Solution


class StoredMaximum(NamedTuple):
    """A point in parameter space.

    Attributes:
        coefs: The coefficients of the mean and of each submodel: 0 where aliased, and finite under separation.
        extras: The other extra parameters, on their link scales.
        covariances: For each random term, grouped by factor, L with L L' its covariance, which in a linear model is
            relative to the residual variance. For a user's own structure, that structure's parameters.
        criterion: The maximised log-likelihood, with REML's or Firth's term.
        residual: The unconstrained parameters of any residual structure.
        smoothing: For each penalty of the smooths, 1 / sqrt(lambda), which in a linear model is relative to sigma.
        scale: What the covariances are relative to, or 0 in an older file, where that is the fit's dispersion.
    """

    coefs: list[np.ndarray]
    extras: np.ndarray
    covariances: list[np.ndarray]
    criterion: float
    converged: bool
    residual: np.ndarray
    smoothing: np.ndarray
    scale: float

    @classmethod
    def of(cls, likelihood: Likelihood) -> Self:
        solution, random = likelihood.solution, likelihood.problem.random
        parts, shared, theta = likelihood.problem.split(solution.x)
        coefs = [np.nan_to_num(columns.coef(part)) for columns, part in zip(likelihood.setup.columns, parts)]
        covariances = []
        for term in random.terms() if random else ():
            assert random is not None
            root = (random.factors[term.factor].scaling @ solution.roots[term.factor])[term.effects, term.effects]
            covariances.append(root if term.structure in STRUCTURES.values() else theta[None, term.theta])
        smoothing = np.sinh(theta[likelihood.problem.smoothing_part]) / _smoothing_units(likelihood.setup)
        return cls(
            coefs,
            shared,
            covariances,
            criterion=float(likelihood.criterion),
            converged=bool(solution.converged),
            residual=theta[likelihood.problem.residual_part],
            smoothing=smoothing,
            scale=float(likelihood.effects_scale) ** 2,
        )

    @classmethod
    def read(cls, archive: Archive, stored: dict[str, Any]) -> Self:
        coefs = [archive.array(name, None) for name in stored["coefs"]]
        covariances = [archive.array(name, None, None) for name in stored["covariances"]]
        extras = archive.array(stored["extras"], None)
        residual, smoothing = (
            archive.array(stored[key], None) if key in stored else np.zeros(0) for key in ("residual", "smoothing")
        )
        criterion, converged = float(stored["criterion"]), bool(stored["converged"])
        return cls(coefs, extras, covariances, criterion, converged, residual, smoothing, float(stored.get("scale", 0)))

    def fits(self, setup: Setup) -> bool:
        """Whether its shapes are those of the setup's parameters."""
        terms = list(setup.problem.random.terms()) if setup.problem.random else []
        shapes: list[tuple[int, ...]] = [
            (t.k, t.k) if t.structure in STRUCTURES.values() else (1, t.structure.size(t.k)) for t in terms
        ]
        shapes += [(setup.problem.n_shared,), *((len(columns.names),) for columns in setup.columns)]
        shapes += [(part.n_params if part else 0,) for part in (setup.problem.residuals, setup.problem.border)]
        arrays = (*self.covariances, self.extras, *self.coefs, self.residual, self.smoothing)
        return shapes == [array.shape for array in arrays]

    def solution(self, relative_covariances: list[np.ndarray], setup: Setup) -> Solution:
        """The solver's state here, from one evaluation of the likelihood and no search.

        `relative_covariances` has each grouping factor's. A user's own structure takes its parameters from it.
        """
        random = setup.problem.random
        pieces = [columns.part(coef) for columns, coef in zip(setup.columns, self.coefs)] + [self.extras]
        for term, stored in zip(random.terms() if random else (), self.covariances):
            assert random is not None
            structure, scaling = term.structure, random.factors[term.factor].scaling[term.effects, term.effects]
            if structure in STRUCTURES.values():
                root, near = stored, structure.start(term.k)
            elif structure.invariant_to == "nothing":
                pieces.append(stored[0])
                continue
            else:  # its parameters belong to the columns as they were standardised then
                values, vectors = np.linalg.eigh(relative_covariances[term.factor][term.effects, term.effects])
                root, near = vectors * np.sqrt(values.clip(0)) @ vectors.T, stored[0]
            pieces.append(_theta_of(np.linalg.solve(scaling, root), near, structure=structure))
        pieces += [self.residual, np.arcsinh(self.smoothing * _smoothing_units(setup))]
        return evaluate(setup.problem, np.concatenate(pieces))._replace(converged=np.bool_(self.converged))


def _smoothing_units(setup: Setup) -> np.ndarray:
    if setup.problem.border is None:
        return np.ones(0)
    columns = setup.columns[: setup.problem.border.n_predictors]
    scales = np.concatenate([own.part(np.ones(len(own.names))) for own in columns])
    return smoothing_units(setup.problem.border, scales, [own.penalties[:, own.kept] for own in columns])


@program
def _theta_of(root: Any, near: Any, *, structure: Covariance) -> Any:
    return structure.theta_of(root, near)
