"""`Estimates`: what a fit found, as plain arrays in the caller's units. It holds no rows, and is what a file keeps."""

from dataclasses import dataclass, replace
from functools import cached_property
from operator import itemgetter
from typing import Any, NamedTuple, Self

import numpy as np

from jaxglm.families import Family
from jaxglm.fitting.diagnosis import Diagnostics
from jaxglm.fitting.group_estimates import GroupEstimates, group_estimates
from jaxglm.fitting.likelihood import Likelihood
from jaxglm.fitting.naming import MEAN, labels
from jaxglm.fitting.pointwise import natural
from jaxglm.fitting.uncertainty import DegreesOfFreedom, Uncertainty


class Coefficients(NamedTuple):
    """Those of one predictor.

    Attributes:
        names: Of the reported ones. An ordinal model's mean has one more column in front, its idle intercept.
        finite: A number for every column, to compute with: 0 where aliased, and merely large where separated.
        estimate: As reported: NaN where aliased, and the limit where separated.
        null_space: N such that a row x of the model matrix is estimable if |x N| < 1.
        places: The reported columns, unless they are simply the last ones. A smooth's columns are not reported.
    """

    names: tuple[str, ...]
    finite: np.ndarray
    estimate: np.ndarray
    se: np.ndarray
    null_space: np.ndarray
    places: np.ndarray | None = None

    @property
    def shown(self) -> Any:
        """The reported columns."""
        return slice(len(self.finite) - len(self.names), None) if self.places is None else self.places

    def estimable(self, rows: np.ndarray) -> np.ndarray:
        """For each linear function, whether its value is the same whichever aliased columns are left out."""
        return (np.abs(rows @ self.null_space) < 1).all(1)


@dataclass(frozen=True, eq=False)
class Estimates:
    """A fit's parameters, with their errors.

    Attributes:
        predictors: The `MEAN`, and then each submodel by the name of its extra parameter.
        vcov: Of the reported `coefficients`.
        raw_extras: In the order of `family.extra_names`: the link-scale value, or a submodel's finite coefficients.
        family_params: The extra parameters that have no submodel, on their natural scales.
        robust: The covariance that replaces the model's own in every analysis, if any.
        family: It says which predictors make up the mean.
    """

    predictors: dict[str, Coefficients]
    vcov: np.ndarray
    raw_extras: list[np.ndarray]
    family_params: dict[str, Any]
    groups: dict[str, GroupEstimates]
    robust: Uncertainty | None = None
    family: Family | None = None

    @classmethod
    def of(cls, likelihood: Likelihood) -> Self:
        setup, problem, found = likelihood.setup, likelihood.problem, likelihood.diagnostics
        parts, shared, _ = problem.split(likelihood.solution.x)
        predictors, covariances = {}, []
        for name, columns, matrix, spanning, part, index in zip(
            [MEAN, *setup.submodel_names],
            setup.columns,
            setup.model.matrices,
            setup.spanning,
            parts,
            problem.positions.coefs,
        ):
            first = int(name == MEAN and problem.family.ordinal)  # the thresholds stand for the intercept
            shown, values = slice(first, matrix.n_parametric), columns.coef(part)
            estimate = values[shown]
            if found.infinite:
                estimate = np.array([found.infinite.get(*pair) for pair in zip(columns.names[shown], estimate)])
            block = columns.in_callers_units(columns.in_callers_units(likelihood.x_cov[index[:, None], index]).T)
            covariance = _reported(block[shown, shown], estimate, found)
            predictors[name] = Coefficients(
                matrix.names[shown],
                np.where(np.isnan(values), 0, values),
                estimate,
                np.sqrt(np.diagonal(covariance)),
                columns.null_space(spanning),
                None if shown.stop == len(values) else np.arange(first, shown.stop),
            )
            covariances.append(covariance)
        raw = [np.asarray(value) for value in problem.extras(tuple(own.finite for own in predictors.values()), shared)]
        if likelihood.has_pearson_dispersion and likelihood.dispersion > 0:
            raw[likelihood.dispersion_place] = np.asarray(problem.family.raw_dispersion(likelihood.dispersion))
        others = _family_params(likelihood), group_estimates(likelihood)
        estimates = cls(predictors, covariances[0], raw, *others, None, problem.family)
        if likelihood.cov_deficit is not None:
            partly = Uncertainty(likelihood.cov_root, DegreesOfFreedom("asymptotic"), deficit=likelihood.cov_deficit)
            return replace(estimates.under(partly, problem.family.extra_names, found), robust=None)
        if len(problem.family.means) < 2:
            return estimates
        loadings = likelihood.cov_root[: len(estimates.coefficients.finite)][estimates.coefficients.shown]
        return replace(estimates, vcov=_reported(loadings @ loadings.T, estimates.coefficients.estimate, found))

    @property
    def means(self) -> tuple[str, ...]:
        """The keys of the predictors that make up the mean."""
        return (MEAN, *(self.family.means[1:] if self.family else ()))

    @cached_property
    def coefficients(self) -> Coefficients:
        """Those that a fit reports as its own: the mean's, or those of all the family's `means`, one after another."""
        if self.family is None or not self.family.means:
            return self.predictors[MEAN]
        from scipy.linalg import block_diag

        parts = [self.predictors[name] for name in self.means]
        starts = np.cumsum([0, *(len(own.finite) for own in parts)])
        return Coefficients(
            tuple(label for name, own in zip(self.means, parts) for label in labels(self.family, name, own.names)),
            np.concatenate([own.finite for own in parts]),
            np.concatenate([own.estimate for own in parts]),
            np.concatenate([own.se for own in parts]),
            block_diag(*(own.null_space for own in parts)),
            np.concatenate([start + np.arange(len(own.finite))[own.shown] for start, own in zip(starts, parts)]),
        )

    def positions(self, extra_names: tuple[str, ...]) -> dict[str, np.ndarray]:
        """Where each predictor's coefficients, and each other extra parameter, lie among the stacked parameters."""
        names = np.repeat([MEAN, *extra_names], [len(self.predictors[MEAN].finite), *map(np.size, self.raw_extras)])
        return {str(name): np.flatnonzero(names == name) for name in (MEAN, *extra_names)}

    def under(self, robust: Uncertainty, extra_names: tuple[str, ...], found: Diagnostics) -> Self:
        """The same estimates with another covariance."""

        def covariance(own: Coefficients, positions: np.ndarray) -> np.ndarray:
            matrix = robust.covariance(itemgetter(positions[own.shown]))
            # A robust variance that is 0 by construction, or negative, gives no standard error.
            return _reported(matrix, np.where(np.diagonal(matrix) < 0, np.nan, own.estimate), found)

        positions, vcov = (
            self.positions(extra_names),
            covariance(self.coefficients, np.arange(len(self.coefficients.finite))),
        )
        predictors = {
            name: own._replace(se=np.sqrt(np.diagonal(covariance(own, positions[name]))))
            for name, own in self.predictors.items()
        }
        return replace(self, predictors=predictors, vcov=vcov, robust=robust)


def _reported(covariance: np.ndarray, estimate: np.ndarray, found: Diagnostics) -> np.ndarray:
    known = np.isfinite(estimate) & (not found.has_no_errors)
    return covariance if known.all() else np.where(known & known[:, None], covariance, np.nan)


def _family_params(likelihood: Likelihood) -> dict[str, Any]:
    family, problem, found = likelihood.family, likelihood.problem, likelihood.diagnostics
    if problem.is_linear:
        sigma = np.nan if found.undetermined_sigma else np.sqrt(likelihood.dispersion) * ("sigma" not in found.at_limit)
        return {"sigma": float(sigma)}
    if family.quasi:
        return {"phi": float(likelihood.dispersion)}
    raw = problem.extras((0.0,) * len(problem.predictors), problem.split(likelihood.solution.x).shared)
    raw = tuple(float(found.at_limit.get(name, value)) for name, value in zip(family.extra_names, raw))
    values = natural(raw, family=family) if problem.n_shared else {}
    shared = {
        name: values[name] if values[name].ndim else float(values[name]) for name in likelihood.setup.shared_names
    }
    if likelihood.has_pearson_dispersion and family.traits.curve and family.dispersion == "sigma":
        shared["sigma"] = float(np.sqrt(likelihood.dispersion))
    if found.undetermined_sigma and "sigma" in shared:
        shared["sigma"] = np.nan
    return shared | {name: float(value) for name, value in (likelihood.setup.specification.fixed or {}).items()}
