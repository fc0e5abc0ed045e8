"""The weak priors of `sample_posterior`, and the unconstrained vector u that it samples.

u holds the free coefficients and the extra parameters as the solver has them, then each random term's log SDs and
correlations. All of these belong to standardised columns, so the posterior does not depend on anyone's units.
"""

from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from jax.tree_util import register_dataclass

from jaxglm.fitting.estimates import MEAN
from jaxglm.fitting.parameters import parameters_of
from jaxglm.fitting.record import Record
from jaxglm.model.covariances import Covariance
from jaxglm.model.covariances.structure import PRIOR_DF, PRIOR_SCALE, log_half_t
from jaxglm.runtime.programs import program
from jaxglm.solve.start import start_values

_COEF_SD = 5.0
_LEAST_START_SD = 0.1

_start_values = program(start_values)


@register_dataclass
@dataclass(frozen=True)
class Prior:
    """A normal prior on the head of u, and the random terms' priors on the rest.

    Attributes:
        placement: Puts the head of u where the solver's x has it.
        sigma: In a Gaussian model, picks log sigma out of the head; else zeros.
        unit: The size of a residual SD of 1 on the scale of u.
        sd_unit: Likewise for a random effect's, in standardised effects.
    """

    centre: Any
    precision: Any
    placement: Any
    sigma: Any
    unit: Any
    sd_unit: Any
    terms: tuple[tuple[Covariance, int], ...] = field(metadata={"static": True})

    def __call__(self, u: Array) -> tuple[Array, Array]:
        """The solver's x, and the log of the prior density of u up to a constant."""
        head, start = u[: len(self.centre)], len(self.centre)
        log_sigma = self.sigma @ head
        log_density = -(head - self.centre) @ self.precision @ (head - self.centre) / 2
        log_density += self.sigma.sum() * log_half_t(log_sigma - jnp.log(self.unit))
        parts = [self.placement @ head]
        for structure, k in self.terms:
            own = u[start : (start := start + structure.size(k))]
            theta, log_term = structure.prior(own, k, self.sd_unit * jnp.exp(-log_sigma))
            parts, log_density = [*parts, theta], log_density + log_term
        return jnp.concatenate(parts), log_density


def prior_of(fit: Record) -> tuple[Prior, pd.Series]:
    """The prior, and in words the part of it that applies to each parameter."""
    setup, problem = fit.likelihood.setup, fit.likelihood.problem
    n_head = len(problem.free) - (problem.random.n_params if problem.random else 0)
    coefs, shared, _ = problem.split(np.arange(n_head))
    mean, unit = setup.columns[0], float(problem.predictors[0].unit) if problem.is_linear else 1.0
    centre, sds, sigma = _centre(fit)[:n_head], np.full(n_head, PRIOR_SCALE), np.zeros(n_head)
    sds[coefs[0]] = _COEF_SD
    words = {MEAN: f"normal with SD {_COEF_SD * mean.predictor.unit:.3g}, on orthonormal columns"}

    for name, where in [*zip(setup.submodel_names, coefs[1:]), *zip(setup.shared_names, shared[:, None])]:
        link = problem.family.params[name]
        if not (link.unitless or problem.family.ordinal):
            # Only the data know this parameter's units: take the information of a single row.
            centre[where] = fit.likelihood.solution.x[where]
            sds[where] = PRIOR_SCALE * np.sqrt(
                fit.nobs * np.diagonal(fit.likelihood.observed_cov)[where] + (~problem.free[where])
            )
        mean_text = "on orthonormal columns" if name in setup.submodel_names else f"mean {centre[where[0]]:.3g}"
        words[name] = f"normal with SD {sds[where[0]]:.3g} on the {link.name} scale, {mean_text}"
    precision = np.diag(sds**-2)
    if problem.is_linear:
        sigma[-1], precision[-1, -1] = 1, 0
        words["sigma"] = f"half-t({PRIOR_DF}) with scale {PRIOR_SCALE * unit:.3g}"
    if problem.family.ordinal:
        # These columns are not centred, so the prior is put on what centred ones would give.
        means = np.append(_column_means(fit), -1.0)
        where = np.append(coefs[0], shared[0])
        precision[shared[0], shared[0]] = 0
        precision[where[:, None], where] += np.outer(means, means) / _COEF_SD**2
        precision[coefs[0][:, None], coefs[0]] -= np.outer(means[:-1], means[:-1]) / _COEF_SD**2

    free = np.flatnonzero(problem.free[:n_head])
    sd_unit = float(mean.predictor.unit / problem.random.unit) if problem.random else 1.0
    terms = tuple(term for factor in (problem.random.factors if problem.random else ()) for term in factor.terms)
    prior = Prior(
        centre[free], precision[free[:, None], free], np.eye(n_head)[:, free], sigma[free], unit, sd_unit, terms
    )
    return prior, _described(fit, words)


def _column_means(fit: Record) -> np.ndarray:
    mean, n_rows = fit.likelihood.setup.columns[0], fit.design.n_rows
    return np.array([mean.times(direction, n_rows).mean() for direction in np.eye(mean.predictor.width)])


def _centre(fit: Record) -> np.ndarray:
    """The x of a constant mean, at the response's average, with rough values of the extra parameters."""
    problem = fit.likelihood.problem
    if not problem.is_linear:
        return _start_values(problem)[1].copy()
    centre = np.zeros(len(problem.free))
    centre[: problem.predictors[0].width] = _constant_mean(problem.predictors[0], problem.observations, problem.offset)
    return centre


@program
def _constant_mean(predictor: Any, observations: Any, offset: Array) -> Array:
    counts = observations.counts
    return predictor.project(counts @ observations.y / counts.sum() - offset, counts)


def _described(fit: Record, words: dict[str, str]) -> pd.Series:
    problem, groups, texts = fit.likelihood.problem, fit.likelihood.groups, {}
    terms = list(problem.random.terms()) if problem.random else []
    own = {groups[term.factor].name: term.structure.prior_text for term in terms if term.structure.prior_text}
    usual = {
        "sd": f"half-t({PRIOR_DF}) with scale {PRIOR_SCALE * problem.predictors[0].unit:.3g}",
        "cor": "uniform, LKJ(1)",
    }
    for row in parameters_of(fit.likelihood.setup):
        if row.kind in usual:
            text = own.get(row.owner, f"{usual[row.kind]}, on standardised effects")
        elif row.kind == "extra" and problem.family.ordinal:
            text = f"normal with SD {_COEF_SD:g} on the first threshold, and SD {PRIOR_SCALE} on the log of each gap"
        else:
            text = words[row.owner]
        if row.position >= 0:
            texts[row.name] = text
    return pd.Series(list(texts.values()), pd.Index(list(texts), object), name="prior")


def start_near(fit: Record, prior: Prior) -> np.ndarray:
    """A u with the fit's coefficients and SDs, away from any boundary, and no correlations."""
    x, problem = fit.likelihood.solution.x, fit.likelihood.problem
    head = prior.placement.T @ x[: len(prior.placement)]
    if fit.separated or fit.diagnostics.at_limit:
        head = prior.centre + prior.sigma * head
    sizes = [np.linalg.norm(root, axis=1) for root in fit.likelihood.solution.roots]
    log_sds = np.log(np.concatenate([np.zeros(0), *sizes]).clip(_LEAST_START_SD) / prior.sd_unit) + prior.sigma @ head
    parts, theta = [head], problem.split(x).theta
    for structure, k in prior.terms:
        own, theta = np.split(theta, [structure.size(k)])
        parts, log_sds = [*parts, structure.prior_point(own, log_sds[:k])], log_sds[k:]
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
