"""The weak priors of `sample_posterior`, and the unconstrained vector u that it samples.

u holds the free coefficients and the extra parameters as the solver has them, then each random term's log SDs and
correlations. All of these belong to standardised columns, so the posterior does not depend on anyone's units.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from jax.tree_util import register_dataclass

from jaxglm.fitting.parameters import parameters
from jaxglm.fitting.record import Record
from jaxglm.model.covariance import STRUCTURES, Covariance
from jaxglm.solve.programs import program
from jaxglm.solve.start import start_values

_COEF_SD = 5.0
_SCALE = 2.5
_NU = 3
_LEAST_START_SD = 0.1

_start_values = program(start_values)


@register_dataclass
@dataclass(frozen=True)
class Prior:
    """A normal prior on the head of u, and the random terms' priors on the rest.

    Attributes:
        placement: Puts the head of u where the solver's x has it.
        sigma: In a Gaussian model, picks log sigma out of the head; else zeros.
        unit: The size of an SD of 1 on the scale of u.
    """

    centre: Any
    precision: Any
    placement: Any
    sigma: Any
    unit: Any
    terms: tuple[tuple[Covariance, int], ...] = field(metadata={"static": True})

    def __call__(self, u: Array) -> tuple[Array, Array]:
        """The solver's x, and the log of the prior density of u up to a constant."""
        head, start = u[: len(self.centre)], len(self.centre)
        log_sigma = self.sigma @ head
        log_density = -(head - self.centre) @ self.precision @ (head - self.centre) / 2
        log_density += self.sigma.sum() * _half_t(log_sigma - jnp.log(self.unit))
        parts = [self.placement @ head]
        for structure, k in self.terms:
            own = u[start : (start := start + structure.size(k))]
            theta, log_term = _TERMS.get(structure, _own_structure)(own, k, self.unit * jnp.exp(-log_sigma))
            parts, log_density = [*parts, theta], log_density + log_term
        return jnp.concatenate(parts), log_density


def _t(value: Array) -> Array:
    return -(_NU + 1) / 2 * jnp.log1p((value / _SCALE) ** 2 / _NU).sum()


def _half_t(log_sd: Array) -> Array:
    return _t(jnp.exp(log_sd)) + log_sd.sum()


def _log_sech(z: Array) -> Array:
    return jnp.log(2.0) - jnp.logaddexp(z, -z)


# Each takes a term's part of u, its number of effects and the theta of an SD of 1, and gives theta and the log prior.


def _diagonal(u: Array, k: int, unit: Array) -> tuple[Array, Array]:
    return unit * jnp.exp(u), _half_t(u)


def _unstructured(u: Array, k: int, unit: Array) -> tuple[Array, Array]:
    """Under LKJ(1) the partial correlations of column j are independent, Beta((k - j) / 2, (k - j) / 2) on (-1, 1)."""
    if k == 1:
        return _diagonal(u, k, unit)
    z = jnp.zeros((k, k)).at[np.tril_indices(k, -1)].set(u[k:])
    left = _log_sech(z)
    root = (jnp.tanh(z) + np.eye(k)) * jnp.exp(left @ np.tri(k, k, -1).T + u[:k, None])
    return unit * root[np.tril_indices(k)], _half_t(u[:k]) + (left * (k - np.arange(k))).sum()


def _compound(u: Array, k: int, unit: Array) -> tuple[Array, Array]:
    """The correlation is linear in the squared sine of theta's angle, which is the logistic function of u."""
    theta = jnp.append(jnp.sqrt(unit) * jnp.exp(u[:k] / 2), jnp.arctan(jnp.exp(u[k])))
    return theta, _half_t(u[:k]) + 2 * _log_sech(u[k])


def _autoregressive(u: Array, k: int, unit: Array) -> tuple[Array, Array]:
    return jnp.stack([unit * jnp.exp(u[0]), jnp.arctan(jnp.sinh(u[1]))]), _half_t(u[:1]) + 2 * _log_sech(u[1])


def _own_structure(u: Array, k: int, unit: Array) -> tuple[Array, Array]:
    return u, _t(u)


_TERMS: dict[Covariance, Callable[..., tuple[Array, Array]]] = {
    STRUCTURES["us"]: _unstructured,
    STRUCTURES["diag"]: _diagonal,
    STRUCTURES["cs"]: _compound,
    STRUCTURES["ar1"]: _autoregressive,
}


def prior_of(fit: Record) -> tuple[Prior, pd.Series]:
    """The prior, and in words the part of it that applies to each parameter."""
    setup, problem = fit.setup, fit.setup.problem
    n_head = len(problem.free) - (problem.random.n_params if problem.random else 0)
    coefs, shared, _ = problem.split(np.arange(n_head))
    mean, unit = setup.columns[0], float(problem.predictors[0].unit) if problem.is_linear else 1.0
    centre, sds, sigma = _centre(fit)[:n_head], np.full(n_head, _SCALE), np.zeros(n_head)
    sds[coefs[0]] = _COEF_SD
    words = {"coef": f"normal with SD {_COEF_SD * mean.predictor.unit:.3g}, on orthonormal columns"}

    for name, where in [*zip(setup.submodel_names, coefs[1:]), *zip(setup.shared_names, shared[:, None])]:
        link = problem.family.params[name]
        if not (link.unitless or problem.family.ordinal):
            # Only the data know this parameter's units: take the information of a single row.
            centre[where] = fit.solution.x[where]
            sds[where] = _SCALE * np.sqrt(fit.nobs * np.diagonal(fit.x_cov_observed)[where] + (~problem.free[where]))
        mean_text = "on orthonormal columns" if name in setup.submodel_names else f"mean {centre[where[0]]:.3g}"
        words[f"extra:{name}"] = f"normal with SD {sds[where[0]]:.3g} on the {link.name} scale, {mean_text}"
    precision = np.diag(sds**-2)
    if problem.is_linear:
        sigma[-1], precision[-1, -1] = 1, 0
        words["extra:sigma"] = f"half-t({_NU}) with scale {_SCALE * unit:.3g}"
    if problem.family.ordinal:
        # These columns are not centred, so the prior is put on what centred ones would give.
        means = np.append(_column_means(fit), -1.0)
        where = np.append(coefs[0], shared[0])
        precision[shared[0], shared[0]] = 0
        precision[where[:, None], where] += np.outer(means, means) / _COEF_SD**2
        precision[coefs[0][:, None], coefs[0]] -= np.outer(means[:-1], means[:-1]) / _COEF_SD**2

    free = np.flatnonzero(problem.free[:n_head])
    terms = tuple(term for factor in (problem.random.factors if problem.random else ()) for term in factor.terms)
    prior = Prior(centre[free], precision[free[:, None], free], np.eye(n_head)[:, free], sigma[free], unit, terms)
    return prior, _described(fit, words)


def _column_means(fit: Record) -> np.ndarray:
    mean, n_rows = fit.setup.columns[0], fit.setup.design.n_rows
    return np.array([mean.times(direction, n_rows).mean() for direction in np.eye(mean.predictor.width)])


def _centre(fit: Record) -> np.ndarray:
    """The x of a constant mean, at the response's average, with rough values of the extra parameters."""
    problem = fit.setup.problem
    if not problem.is_linear:
        return _start_values(problem)[1].copy()
    centre = np.zeros(len(problem.free))
    centre[: problem.predictors[0].width] = _constant_mean(problem.predictors[0], problem.observations, problem.offset)
    return centre


@program
def _constant_mean(predictor: Any, observations: Any, offset: Array) -> Array:
    share = observations.counts / observations.counts.sum()
    return predictor.totals(share * (share @ observations.y - offset)) / predictor.unit**2


def _described(fit: Record, words: dict[str, str]) -> pd.Series:
    named, problem, texts = parameters(fit.setup), fit.setup.problem, []
    factors = zip(fit.setup.groups, problem.random.factors if problem.random else ())
    own = tuple(f"|{group.name})" for group, f in factors if any(s not in _TERMS for s, _ in f.terms))
    submodels = iter(name for name, c in zip(fit.setup.submodel_names, fit.setup.columns[1:]) for _ in c.kept)
    for name, kind in zip(named.plain_names, named.kinds):
        if kind in ("sd", "cor") and name.endswith(own):
            texts.append(f"t({_NU}) with scale {_SCALE} on each parameter of your covariance structure")
        elif kind == "sd":
            texts.append(f"half-t({_NU}) with scale {_SCALE * problem.predictors[0].unit:.3g}, on standardised effects")
        elif kind == "cor":
            texts.append("uniform, LKJ(1), on standardised effects")
        elif kind == "extra" and problem.family.ordinal:
            texts.append(f"normal with SD {_COEF_SD:g} on the first threshold, and SD {_SCALE} on the log of each gap")
        else:
            texts.append(words[kind if kind == "coef" else f"extra:{next(submodels) if kind == 'submodel' else name}"])
    return pd.Series(texts, pd.Index(named.names, object), name="prior")


def start_near(fit: Record, prior: Prior) -> np.ndarray:
    """A u with the fit's coefficients and SDs, away from any boundary, and no correlations."""
    x, problem = fit.solution.x, fit.setup.problem
    head = prior.placement.T @ x[: len(prior.placement)]
    if fit.separated or fit.diagnostics.at_limit:
        head = prior.centre + prior.sigma * head
    sizes = [np.linalg.norm(root, axis=1) for root in fit.solution.by_products.get("roots", ())]
    log_sds = np.log(np.concatenate([np.zeros(0), *sizes]).clip(_LEAST_START_SD) / prior.unit) + prior.sigma @ head
    parts, theta = [head], problem.split(x).theta
    for structure, k in prior.terms:
        own = np.array(theta[: structure.size(k)])
        if structure in _TERMS:
            n_sds = 1 if structure == STRUCTURES["ar1"] else k
            own[:n_sds], own[n_sds:] = log_sds[:n_sds], 0
        parts, theta, log_sds = [*parts, own], theta[len(own) :], log_sds[k:]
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
