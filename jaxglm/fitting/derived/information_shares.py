"""How the rows' information I and the penalties P share the precision of a border's coefficients and of the effects.

The effective degrees of freedom are the diagonal of F = (I + P)^-1 I. Each trace that is wanted is a derivative of
L = log det(t I + P) at t = 1, which block elimination gives without any matrix over the groups:

    tr F = dL / dlog t,    tr(2F - FF) = tr F + d tr F / dlog t,

and a random term's part of tr F is the derivative of log det(1 + I S) in the log of its own variance.
"""

from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxglm.fitting.conventions import Maximum
from jaxglm.fitting.derived.expected_curvature import expected_curvature
from jaxglm.fitting.derived.row_weights import row_weights
from jaxglm.model import elimination
from jaxglm.model.latent import Latent, absorbed
from jaxglm.model.predictor import joint_gram
from jaxglm.model.problem import Problem
from jaxglm.model.random_effects import RandomEffects
from jaxglm.model.random_factor import MEAN_ONLY
from jaxglm.runtime.programs import program

# The search's last step can take a vanishing variance far below the one at which it found the coefficients.
LEAST_VARIANCE = 1e-10
# Of all the rows'. Along a direction of separation the rest is rounding error, which the inverse would spread to all.
_LEAST_INFORMATION = 1e-10


class Shares(NamedTuple):
    """The border's information and covariance, and the effective degrees of freedom.

    They are in the solver's units, and in a linear model they are relative to sigma.

    Attributes:
        information: K, the information about the border's coefficients that the random effects leave.
        covariance: Their block of (I + P)^-1.
        edf: The trace of F, random effects included.
        by_theta: For each parameter of the random terms that is an SD, its effects' part of that trace.
    """

    information: np.ndarray
    covariance: np.ndarray
    edf: float
    by_theta: np.ndarray


class _Sums(NamedTuple):
    """X'WX, Z'WZ and Z'WX."""

    gram: Any
    products: Any = None
    links: Any = None


class InformationShares:
    """The `Shares` of one maximum that has a border.

    I is the expected information if `expected` asks for it and the family has one, and otherwise the observed.
    """

    def __init__(self, maximum: Maximum, expected: bool) -> None:
        problem, solution = maximum.problem, maximum.solution
        assert problem.border is not None
        self.maximum, self.problem, self.solution, self.border = maximum, problem, solution, problem.border
        _, shared, self.theta = problem.split(np.asarray(solution.x))
        self.unit = float(np.exp(2 * shared[0])) if problem.is_linear else 1.0
        """What the covariances are relative to."""
        family = problem.family
        has_no_expectation = bool(problem.modelled) or family.has_levels or family.response_width > 1
        self._is_observed = not expected or has_no_expectation or problem.is_linear or family.has_canonical_link

    @cached_property
    def weights(self) -> np.ndarray:
        """The W of I on the padded rows."""
        problem, solution = self.problem, self.solution
        expected = not self._is_observed and problem.family.classical
        weights = row_weights(problem, solution.x, solution.by_products.effects, expected=expected)
        if self._is_observed or expected:
            return weights
        rows, observed = self.maximum.rows, weights[: self.maximum.n_rows]
        averages = rows.counts * expected_curvature(problem.family, *self.maximum.predictors, rows.trials, rows.weights)
        return np.pad(np.where(np.isnan(averages), observed, averages), (0, len(weights) - len(observed)))

    @cached_property
    def _sums(self) -> _Sums:
        if self._is_observed and self.problem.random is None:
            return _Sums(self.solution.by_products.precision * self.unit)
        return _sums(self.problem, self.weights)

    @property
    def gram(self) -> np.ndarray:
        """The border's own block of I."""
        return self._sums.gram

    def _precisions(self, factors: np.ndarray) -> np.ndarray:
        """The diagonal of P, with each penalty multiplied by the factor of its entry of theta."""
        part = self.problem.smoothing_part
        return self.border.precisions(self.theta[part], LEAST_VARIANCE, factors[part])

    def _variances(self, factors: Any = 1.0) -> np.ndarray:
        """As `Border.variances`. A coefficient that is held has none."""
        precisions = self._precisions(np.broadcast_to(factors, self.theta.shape))
        return np.asarray(self.problem.free)[: len(precisions)] / np.where(precisions > 0, precisions, 1)

    def _covariance(self, information: np.ndarray, variances: np.ndarray) -> np.ndarray:
        """(K + P)^-1 with no division by a variance, which may be 0."""
        sds = np.sqrt(variances)
        scaled = self.maximum.with_prior(information) * sds * sds[:, None] + np.diag(
            np.asarray(self.border.penalised) | (sds == 0)
        )
        sizes = np.abs(np.diagonal(scaled)) ** -0.5
        inverse = np.linalg.inv(scaled * sizes * sizes[:, None] + 1e-15 * np.eye(len(sds)))
        return (inverse + inverse.T) / 2 * np.outer(sds * sizes, sds * sizes)

    @cached_property
    def covariance(self) -> np.ndarray:
        """`plain.covariance`, with no pass over the rows if I is the observed information, which the search left."""
        if not self._is_observed:
            return self.plain.covariance
        return self._covariance(self.solution.by_products.precision * self.unit + self._floor, self._variances())

    @cached_property
    def plain(self) -> Shares:
        return self.at()

    def at(self, t: float = 1.0, factors: Any = 1.0) -> Shares:
        """The shares when I is multiplied by t, and the penalty of each entry of theta by its factor."""
        variances, random = self._variances(factors), self.problem.random
        if random is None:
            information = t * (self.gram + self._floor)
            covariance = self._covariance(information, variances)
            return Shares(information, covariance, float((covariance * information).sum()), np.zeros(0))
        theta, width = (self.theta / np.sqrt(factors))[: random.n_params], self.border.width
        # The program differentiates tr(V K) with V held, so a first call finds V.
        information = _eliminated(random, self._sums, t, theta, np.zeros((width, width)))[0] + t * self._correction
        covariance = self._covariance(information, variances)
        _, in_t, in_theta = _eliminated(random, self._sums, t, theta, covariance)
        edf = t * (in_t + np.sum(covariance * self._correction))
        return Shares(information, covariance, float(edf), theta * in_theta / 2)

    @cached_property
    def _correction(self) -> Any:
        """What the rows' K lacks: the floor and, with quadrature, the rest of the likelihood's own information."""
        if not (self.problem.is_marginal and (random := self.problem.random)):
            return self._floor
        own = self.solution.by_products.precision + self._floor
        return own - _eliminated(random, self._sums, 1.0, self.theta[: random.n_params], 0 * own)[0]

    @cached_property
    def _floor(self) -> np.ndarray:
        of_a_row = 0.0 if self.problem.is_linear else np.clip(self.solution.by_products.information, 0, 1)
        return np.diag(_LEAST_INFORMATION * self.maximum.n_rows * of_a_row * ~np.asarray(self.border.penalised))

    def triangular_excess(self, direction: np.ndarray) -> float:
        """What tr(D D' K) gains if D is the derivative of V's triangular root, along dP = sum(d_j P_j).

        With K + P = R'R and M = R'^-1 dP R^-1, D is -R^-1 T, where T is the upper triangle of M with half its diagonal.
        """
        variances = self._variances()
        sds, is_penalised = np.sqrt(variances), np.asarray(self.border.penalised) & (variances > 0)
        change = is_penalised * variances * self._precisions(direction)
        information = self.plain.information * sds * sds[:, None]
        try:
            inverse = np.linalg.inv(np.linalg.cholesky(information + np.diag(is_penalised | (sds == 0))))
        except np.linalg.LinAlgError:
            return 0.0
        moved = inverse * change @ inverse.T
        upper = np.triu(moved) - np.diag(np.diagonal(moved)) / 2
        return float(np.sum((upper @ upper.T - moved @ moved / 4) * (inverse @ information @ inverse.T)))

    def of_effects(self, factor: int, chosen: np.ndarray, t: float = 1.0) -> np.ndarray:
        """The block of (t I + P)^-1 for some of a factor's effects, which are `chosen` from its flat (groups, k)."""
        random, links = self.problem.random, self._sums.links
        assert random is not None
        units = [np.zeros((*own.shape[:2], len(chosen))) for own in links]
        units[factor].reshape(-1, len(chosen))[chosen, np.arange(len(chosen))] = 1
        sides = [np.concatenate([t * own, unit], axis=2) for own, unit in zip(links, units)]
        solved = _solved(random, self._sums.products, t, self.theta[: random.n_params], sides)[factor]
        moves, given = np.split(solved.reshape(-1, solved.shape[2])[chosen], [self.border.width], axis=1)
        return given + moves @ self.at(t).covariance @ moves.T


@program
def _sums(problem: Problem, weights: Array) -> _Sums:
    latent, random = Latent(problem), problem.random
    count = len(latent.predictors)
    gram = joint_gram(
        latent.predictors, weights[None, None] if problem.targets == MEAN_ONLY else weights[:count, :count]
    )
    if random is None:
        return _Sums(gram)
    return _Sums(gram, elimination.cross_products(random, weights), latent.links(weights, range(count)))


def _system(random: RandomEffects, products: Any, t: Array, theta: Array) -> Any:
    scaled = jax.tree.map(lambda values: t * values, products)
    return elimination.eliminate(random, scaled, elimination.by_group(random, random.covariances(theta)))


@program
def _eliminated(random: RandomEffects, sums: _Sums, t: Array, theta: Array, covariance: Array) -> tuple[Array, ...]:
    """K, and the derivatives of L in t and theta. The border's part of dL is tr(V dK) for its `covariance` V."""

    def log_determinant(t: Array, theta: Array) -> tuple[Array, Array]:
        system = _system(random, sums.products, t, theta)
        information = t * sums.gram - t**2 * absorbed(sums.links, elimination.solve(random, system, sums.links)[1])
        return system.logdet + jnp.sum(covariance * information), information

    gradients, information = jax.grad(log_determinant, (0, 1), has_aux=True)(t, theta)
    return information, *gradients


@program
def _solved(random: RandomEffects, products: Any, t: Array, theta: Array, sides: list[Array]) -> list[Array]:
    return elimination.solve(random, _system(random, products, t, theta), sides)[1]
