"""The solver's view of a model: padded rows, standardised columns and one flat parameter vector x."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import register_dataclass

from jaxglm.families import Family
from jaxglm.model.border import Border
from jaxglm.model.predictor import Predictor
from jaxglm.model.quadrature import Rule
from jaxglm.model.random_effects import RandomEffects
from jaxglm.model.random_factor import MEAN_ONLY


class Observations(NamedTuple):
    """One value a row. `counts` says how often a row occurs (0 for padding), apart from its prior weight.

    Rows are the last axis, also of a response with several columns. `columns` are those that the family reads.
    """

    y: Any
    trials: Any
    weights: Any
    counts: Any
    columns: tuple[Any, ...] = ()


class Easing(NamedTuple):
    """Each entry acts only on the families that can need it. At 0 it changes nothing.

    Attributes:
        barrier: The height of a log barrier at the edges of the link's domain.
        blend: The share by which the response is drawn in towards its mean, under a link with a pole.
        trim: How fast a row's count falls with its distance from the centre of the columns, for heavy tails.
    """

    barrier: Any = 0.0
    blend: Any = 0.0
    trim: Any = 0.0


class Pieces(NamedTuple):
    """x in pieces: each predictor's coefficients, the extra parameters that all rows share, and theta.

    theta holds the parameters of the random terms, then those of the residual structure, then the smoothing ones.
    """

    coefs: tuple[Any, ...]
    shared: Any
    theta: Any


@register_dataclass
@dataclass(frozen=True)
class Problem:
    """Everything that a log-likelihood needs.

    Attributes:
        predictors: The mean's, then one for each extra parameter in `modelled`.
        modelled: Positions in `family.extra_names` of the extra parameters that have a predictor.
        free: Marks the entries of x that are estimated. The others keep their start values.
        reml: 1.0 for REML, else 0.0. It is data so that both criteria share a program.
        rule: The quadrature that corrects Laplace's approximation, if any.
        easing: Changes that a search makes for a while, on its way to a maximum that is hard to reach.
        held: The values of the shared extra parameters that the caller has fixed, and NaN for the others.
        guesses: Where the start of each of the family's `means` cannot be read off the response, that start.
        border: The coefficients that are integrated out, if the likelihood has no closed form for them.
        residuals: The covariance of a Gaussian model's residuals, if they are not independent with one variance.
        penalty: Minus the caller's log prior, a function of the problem and x.
    """

    observations: Observations
    offset: Any
    predictors: tuple[Predictor, ...]
    random: RandomEffects | None
    free: Any
    reml: Any
    family: Family = field(metadata={"static": True})
    modelled: tuple[int, ...] = field(default=(), metadata={"static": True})
    firth: bool = field(default=False, metadata={"static": True})
    rule: Rule | None = None
    easing: Easing = Easing()
    held: Any = None
    guesses: Any = None
    border: Border | None = None
    residuals: Any = None
    penalty: Any = None

    @property
    def n_rows(self) -> int:
        return self.offset.shape[-1]

    @property
    def n_shared(self) -> int:
        return len(self.family.extra_names) - len(self.modelled)

    @property
    def is_linear(self) -> bool:
        """Whether the likelihood is Gaussian in the effects, with theta relative to sigma."""
        has_closed_form = self.residuals is None and not (self.border and self.penalty)
        return self.family.is_linear and not self.modelled and has_closed_form

    @property
    def is_exact(self) -> bool:
        """Whether the effects and beta are integrated out in closed form."""
        return self.is_linear or self.residuals is not None

    @property
    def is_marginal(self) -> bool:
        """Whether a border's coefficients maximise the criterion. Without a rule they are at their joint mode."""
        return self.border is not None and self.rule is not None

    @property
    def targets(self) -> tuple[int, ...]:
        """The predictors that have coefficients to integrate out, or else the first."""
        return self.random.targets if self.random else tuple(range(self.border.n_predictors if self.border else 1))

    @property
    def searched(self) -> Any:
        """The entries of x that the optimiser moves. The objective itself sets a border's."""
        return self.free & (np.arange(self.free.shape[-1]) >= self.border.width) if self.border else self.free

    @property
    def residual_part(self) -> slice:
        """Of theta."""
        start = self.random.n_params if self.random else 0
        return slice(start, start + (self.residuals.n_params if self.residuals else 0))

    @property
    def smoothing_part(self) -> slice:
        """Of theta."""
        return slice(self.residual_part.stop, None)

    def theta_start(self) -> np.ndarray:
        return np.concatenate([np.zeros(0), *(p.start() for p in (self.random, self.residuals, self.border) if p)])

    @property
    def nagq(self) -> int:
        return 1 if self.rule is None else self.rule.n_nodes

    @property
    def positions(self) -> Pieces:
        """Where each piece lies in x."""
        return self.split(np.arange(self.free.shape[-1]))

    def split(self, x: Any) -> Pieces:
        """Along the last axis."""
        start = 0
        coefs = tuple(x[..., start : (start := start + predictor.width)] for predictor in self.predictors)
        return Pieces(coefs, x[..., start : start + self.n_shared], x[..., start + self.n_shared :])

    def eased(self) -> "Problem":
        """With the rows as `easing` changes them. The barrier is part of the density."""
        y, counts = self.observations.y, self.observations.counts
        if self.family.link.has_pole and y.ndim == 1:
            y = y + self.easing.blend * (y @ counts / counts.sum() - y)
        if self.family.may_have_outliers:
            dense, shares = self.predictors[0].stored.dense, counts / counts.sum()
            squares = (dense - (dense @ shares)[:, None]) ** 2
            distances = squares / (squares @ shares + 1e-20 * dense**2 @ shares + 1e-300)[:, None]
            counts = counts * jnp.exp(-self.easing.trim * distances.max(0))
        return replace(self, observations=self.observations._replace(y=y, counts=counts))

    def linear_predictors(self, x: Array) -> tuple[Array, ...]:
        """The fixed part of each predictor, the mean's with its offset."""
        first, *others = (predictor.times(coef) for predictor, coef in zip(self.predictors, self.split(x).coefs))
        return (first + self.offset, *others)

    def with_effects(self, etas: Sequence[Any], effects: Sequence[Any]) -> tuple[Any, ...]:
        """The predictors with standardised random effects added."""
        return self.shifted(etas, self.random.times(effects)) if self.random else tuple(etas)

    def shifted(self, etas: Sequence[Any], shift: Any) -> tuple[Any, ...]:
        """The predictors with values by row added to the `targets`."""
        shifts = {0: shift} if self.targets == MEAN_ONLY else dict(zip(self.targets, shift))
        return tuple(eta + shifts[j] if j in shifts else eta for j, eta in enumerate(etas))

    def targeted(self, etas: Sequence[Any]) -> Any:
        """The `targets` among the predictors, as values by row."""
        return etas[0] if self.targets == MEAN_ONLY else jnp.stack([etas[j] for j in self.targets])

    def extras(self, etas: Sequence[Any], shared: Any) -> tuple[Any, ...]:
        """The extra parameters in the family's order, from the predictors after the first and the shared values."""
        rest = iter(shared[j] for j in range(self.n_shared))
        positions = range(len(self.family.extra_names))
        return tuple(etas[1 + self.modelled.index(j)] if j in self.modelled else next(rest) for j in positions)

    def raw(self, etas: Sequence[Any], shared: Any) -> tuple[Any, ...]:
        """What the family's functions take on the padded rows: the `extras`, and then its columns."""
        return (*self.extras(etas, shared), *self.observations.columns)

    def pull_back(self, rows: tuple[Array, ...], shared: Array, theta: Array) -> Array:
        """A gradient in x, from those in each row's predictors, the shared parameters and theta."""
        return jnp.concatenate([*(p.totals(r) for p, r in zip(self.predictors, rows)), shared, theta])
