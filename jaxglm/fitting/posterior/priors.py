"""The weak priors of `sample_posterior`, and the unconstrained vector u that it samples.

u holds the free coefficients and the extra parameters as the solver has them, then each random term's log SDs and
correlations, then the residual structure's parameters. All of these belong to standardised columns, so the posterior
does not depend on anyone's units.
"""

from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from jax.tree_util import register_dataclass

from jaxglm.errors import InputError
from jaxglm.families.curve import curve_of
from jaxglm.fitting.naming import MEAN, Parameter, parameters_of
from jaxglm.fitting.record import Record
from jaxglm.model.covariances import Covariance
from jaxglm.model.covariances.matern import WithRange
from jaxglm.model.covariances.structure import PRIOR_DF, PRIOR_SCALE, log_half_t
from jaxglm.model.problem import Problem
from jaxglm.runtime.programs import program
from jaxglm.solve.start import start_values

_COEF_SD = 5.0
_LEAST_START_SD = 0.1
_STRUCTURE_TEXT = (
    f"uniform on correlations and a nugget, and t({PRIOR_DF}) with scale {PRIOR_SCALE} on the log of a range or of a "
    "ratio of SDs"
)

_start_values = program(start_values)


@register_dataclass
@dataclass(frozen=True)
class Prior:
    """A normal prior on the head of u, and the covariance structures' priors on the rest.

    Attributes:
        centre, precision: Of the normal prior. The *head* of u is its coefficients and extra parameters.
        placement: A matrix that puts the head of u where the solver's x has it.
        sigma: In a Gaussian model, the unit vector that picks log sigma out of the head; else zeros.
        unit: The size of a residual SD of 1 on the scale of u.
        sd_unit: Likewise for a random effect's, in standardised effects. There may be one for each term.
        terms: Each random term's structure and number of effects.
        held: The values in x of the parameters that the caller has fixed, and 0 for the others.
        relative: 1 if theta is relative to sigma, else 0.
        residuals: The model's `Residuals`, if it has any.
        restated: The part of the prior that makes way for the caller's, if any (see `restated.py`).
    """

    centre: Any
    precision: Any
    placement: Any
    sigma: Any
    unit: Any
    sd_unit: Any
    terms: tuple[tuple[Covariance, int], ...] = field(metadata={"static": True})
    held: Any = 0.0
    relative: Any = 1.0
    residuals: Any = None
    restated: Any = None

    def _default(self, u: Array) -> tuple[Array, Array]:
        head, start = u[: len(self.centre)], len(self.centre)
        log_sigma = self.sigma @ head
        log_density = -(head - self.centre) @ self.precision @ (head - self.centre) / 2
        log_density += self.sigma.sum() * log_half_t(log_sigma - jnp.log(self.unit))
        parts = [self.placement @ head + self.held]
        units = self.sd_unit * jnp.exp(-self.relative * log_sigma) * np.ones(len(self.terms))
        for (structure, k), unit in zip(self.terms, units):
            theta, log_term = structure.prior(u[start : (start := start + structure.size(k))], k, unit)
            parts, log_density = [*parts, theta], log_density + log_term
        if self.residuals is not None:
            theta, log_term = self.residuals.prior(u[start:])
            parts, log_density = [*parts, theta], log_density + log_term
        return jnp.concatenate(parts), log_density

    def __call__(self, u: Array) -> tuple[Array, Array]:
        """The solver's x, and the log of the prior density of u up to a constant."""
        x, log_density = self._default(u)
        return x, log_density if self.restated is None else self.restated.log_density(self._default, u)


def prior_of(fit: Record) -> tuple[Prior, pd.Series]:
    """The prior, and in words the part of it that applies to each parameter."""
    likelihood, problem = fit.likelihood, fit.likelihood.problem
    (_, shared, theta), x = problem.positions, likelihood.solution.x
    n_head, is_free = len(x) - len(theta), np.asarray(problem.free)
    centre, sds, words = _normal_part(fit, n_head)
    precision, sigma, unit = np.diag(sds**-2), np.zeros(n_head), 1.0
    if problem.is_exact and len(shared):
        sigma[-1], precision[-1, -1], unit = 1, 0, float(problem.predictors[0].unit)
        words["sigma"] = f"half-t({PRIOR_DF}) with scale {PRIOR_SCALE * unit:.3g}"
    if problem.family.ordinal:
        precision = _as_if_centred(fit, precision)

    free, held = np.flatnonzero(is_free[:n_head]), np.where(is_free, 0, x)[:n_head]
    terms = tuple((term.structure, term.k) for term in problem.random.terms()) if problem.random else ()
    sd_unit = sd_units(problem) * np.exp(-float(problem.is_linear) * sigma @ held)
    normal = centre[free], precision[free[:, None], free], np.eye(n_head)[:, free], sigma[free]
    prior = Prior(*normal, unit, sd_unit, terms, held, float(problem.is_linear), problem.residuals)
    return prior, _described(fit, words)


def sd_units(problem: Problem) -> np.ndarray:
    """For each random term, the SD of its standardised effects that the prior takes as 1."""
    if problem.random is None:
        return np.zeros(0)
    random, in_mean = problem.random, float(problem.predictors[0].unit / problem.random.unit)
    return np.array([1.0 if any(random.factors[t.factor].targets[t.effects]) else in_mean for t in random.terms()])


def _normal_part(fit: Record, n_head: int) -> tuple[np.ndarray, np.ndarray, dict[str, str]]:
    """The centres and SDs of independent priors on the solver's coefficients and extra parameters, and their words."""
    likelihood, setup, problem = fit.likelihood, fit.likelihood.setup, fit.likelihood.problem
    (coefs, shared, _), family = problem.positions, problem.family
    centre, sds, words = _centre(problem)[:n_head], np.full(n_head, PRIOR_SCALE), {}
    parts = [*zip([MEAN, *setup.submodel_names], coefs), *zip(setup.shared_names, shared[:, None])]
    for index, (name, where) in enumerate(parts):
        is_mean, link = index < likelihood.n_means, family.params.get(name, family.link)
        if curve_of(family) and is_mean or not (is_mean or link.unitless or family.ordinal):
            # Only the data know this parameter's units: take the information of a single row.
            variances = np.diagonal(likelihood.observed_cov)[where]
            centre[where] = likelihood.solution.x[where]
            sds[where] = PRIOR_SCALE * np.sqrt(fit.nobs * variances + ~np.asarray(problem.free)[where])
        elif is_mean:
            sds[where] = _COEF_SD
        size = sds[where[0]] * (problem.predictors[index].unit if index < len(coefs) else 1)
        scale = "" if is_mean else f" on the {link.name} scale"
        place = "on orthonormal columns" if index < len(coefs) else f"mean {centre[where[0]]:.3g}"
        words[name] = f"normal with SD {size:.3g}{scale}, {place}"
    if not np.isfinite(sds).all():
        raise InputError(
            "The weak priors of this model take their scales from its standard errors, and the fit has none. Simplify "
            "the model, or refit it with a log_prior= that determines its parameters."
        )
    return centre, sds, words


def _as_if_centred(fit: Record, precision: np.ndarray) -> np.ndarray:
    """An ordinal model's columns are not centred, so the prior is put on what centred ones would give."""
    problem, n_rows = fit.likelihood.problem, fit.design.n_rows
    (own, *thresholds), shared, _ = problem.positions
    means, *constants = (c.times(np.eye(c.predictor.width), n_rows).mean(1) for c in fit.likelihood.setup.columns)
    precision, centring = precision.copy(), np.eye(len(precision))
    precision[own[:, None], own] -= np.outer(means, means) / _COEF_SD**2
    for where, constant in zip(thresholds, constants) if thresholds else [(shared[:1], np.ones(1))]:
        precision[where, where] = _COEF_SD**-2
        centring[where[:, None], own] = -np.outer(constant, means)
    return centring.T @ precision @ centring


def _centre(problem: Problem) -> np.ndarray:
    """The x of a constant mean, at the response's average, with rough values of the extra parameters."""
    mean = problem.predictors[0]
    plain = np.zeros(len(problem.free)) if problem.is_linear else _start_values(problem)[1].copy()
    if problem.is_exact:
        plain[: mean.width] = _constant_mean(mean, problem.observations, problem.offset)
    return plain


@program
def _constant_mean(predictor: Any, observations: Any, offset: Array) -> Array:
    counts = observations.counts
    return predictor.project(counts @ observations.y / counts.sum() - offset, counts)


def _described(fit: Record, words: dict[str, str]) -> pd.Series:
    """Each parameter's prior in words, given the `words` for each predictor and extra parameter."""
    problem, groups = fit.likelihood.problem, [group.name for group in fit.likelihood.groups]

    def text(row: Parameter) -> str:
        if problem.family.ordinal and (row.kind == "extra" or row.kind == "coef" and row.owner != MEAN):
            gaps = f"the first threshold, and SD {PRIOR_SCALE} on the log of each gap"
            return f"normal with SD {_COEF_SD:g} on {gaps if row.kind == 'extra' else 'orthonormal columns'}"
        if row.kind in ("coef", "extra"):
            return words[row.owner]
        if row.owner not in groups or problem.random is None:
            return _STRUCTURE_TEXT
        terms = [term for term in problem.random.terms() if groups[term.factor] == row.owner]
        if row.kind == "structure":
            return terms[0].structure.prior_text
        term = next(term for term in terms if row.entry[0] < term.effects.stop)
        targets = problem.random.factors[term.factor].targets
        unit = sd_units(problem)[[*problem.random.terms()].index(term)]
        unit *= problem.predictors[target].unit if (target := targets[row.entry[0]]) else problem.random.unit
        usual = f"half-t({PRIOR_DF}) with scale {PRIOR_SCALE * unit:.3g}" if row.kind == "sd" else "uniform, LKJ(1)"
        return within_groups(term.structure).prior_text or f"{usual}, on standardised effects"

    texts = {row.name: text(row) for row in parameters_of(fit.likelihood.setup) if row.position >= 0}
    return pd.Series(list(texts.values()), pd.Index(list(texts), object), name="prior")


def within_groups(structure: Covariance) -> Covariance:
    """A field's structure without its range."""
    return structure.inner if isinstance(structure, WithRange) else structure


def start_near(fit: Record, prior: Prior) -> np.ndarray:
    """A u with the fit's coefficients and SDs, away from any boundary, and no correlations between effects."""
    x, problem = fit.likelihood.solution.x, fit.likelihood.problem
    head = prior.placement.T @ x[: len(prior.placement)]
    if fit.separated or fit.diagnostics.at_limit:
        head = prior.centre + prior.sigma * head
    parts, theta = [head], problem.split(x).theta
    for term, unit in zip(problem.random.terms() if problem.random else (), prior.sd_unit):
        sds = np.linalg.norm(fit.likelihood.solution.roots[term.factor][term.effects], axis=1).clip(_LEAST_START_SD)
        log_sds = np.log(sds / unit) + prior.relative * prior.sigma @ head
        parts.append(term.structure.prior_point(theta[term.theta], log_sds))
    if problem.residuals:
        parts.append(problem.residuals.prior_point(theta[problem.residual_part]))
    return np.concatenate(parts)


@program
def expand(prior: Prior, u: Array, gradient: Array) -> tuple[Array, ...]:
    """x and its Jacobian; then minus the log prior, and the gradient and Hessian of that plus `gradient @ x`."""

    def linear_part(u: Array) -> tuple[Array, tuple[Array, Array]]:
        x, log_density = prior(u)
        return gradient @ x - log_density, (x, -log_density)

    def slope(u: Array) -> tuple[tuple[Array, Array], tuple[Array, ...]]:
        first, (x, value) = jax.grad(linear_part, has_aux=True)(u)
        return (x, first), (x, value, first)

    (jacobian, second), (x, value, first) = jax.jacfwd(slope, has_aux=True)(u)
    return x, jacobian, value, first, second
