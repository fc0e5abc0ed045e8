"""`Residuals`: a model's residual covariance, with its rows arranged for whitening."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import register_dataclass

from jaxglm.errors import InputError
from jaxglm.model.blocks import sum_by, take
from jaxglm.model.covariances.structure import log_t
from jaxglm.model.random_effects import RandomEffects
from jaxglm.model.residuals.crossing import Crossing
from jaxglm.model.residuals.positions import Positions
from jaxglm.model.residuals.series import Series
from jaxglm.model.residuals.structure import Arrangement, Named, Structure, Whitener
from jaxglm.runtime.control import namespace

MAX_VARIANCES = 200


@register_dataclass
@dataclass(frozen=True)
class Residuals:
    """The covariance of the residuals, in units of each row's sigma.

    Its theta holds the structure's parameters for each arm, and then the log SD of each *cell* after the first,
    relative to the first. A cell is an arm, or under `by_visit` a visit of an arm that has rows.

    Attributes:
        rows: The row at each place of the arrangement.
        groups: The group at each place, and -1 for padding.
        cells: The cell at each place, if there are several.
        cell_table: The cell of each arm, or of each arm and visit, and -1 for one without rows.
        guess: The theta that the residuals of least squares suggest.
        crossing: The plan for grouping factors that cut across the groups, if there are any.
    """

    structure: Structure
    arrangement: Arrangement
    rows: Any
    groups: Any
    cells: Any
    cell_table: Any
    guess: Any
    n_arms: int = field(metadata={"static": True})
    n_cells: int = field(metadata={"static": True})
    crossing: Crossing | None = None

    @staticmethod
    def build(structure: Structure, positions: Positions, residuals: np.ndarray, by_visit: bool = False) -> "Residuals":
        """`residuals` are those of least squares on the model's rows, times the roots of the weights."""
        structure, n_arms = structure.on(positions), positions.n_arms
        if by_visit and len(positions.grid) > MAX_VARIANCES:
            raise InputError(
                f"The residuals have a variance for each of {len(positions.grid):,} positions; the limit is "
                f"{MAX_VARIANCES}. Group the times into fewer visits, or use the structure without the h. In jg.gls, "
                "submodels={'sigma': '~ time'} then lets the SD follow the time."
            )
        arrangement, places = structure.arrange(positions)
        residuals = residuals[positions.rows] / np.sqrt(residuals @ residuals / len(residuals) + 1e-300)
        n_visits = len(positions.grid) if by_visit else 1
        cells, table, log_sds = None, np.zeros(1, int), np.zeros(1)
        if n_arms * n_visits > 1:
            keys = positions.arms * n_visits + (positions.visits if by_visit else 0)
            occurs = np.bincount(keys, minlength=n_arms * n_visits) > 0
            table = np.where(occurs, np.cumsum(occurs) - 1, -1)
            cells = table[keys]
            # One more row of the average size keeps a cell that is fitted exactly from starting at an SD of 0.
            log_sds = np.log((np.bincount(cells, residuals**2) + 1) / (np.bincount(cells) + 1)) / 2
            residuals, cells = residuals * np.exp(-log_sds)[cells], cells[places].astype(np.int32)
        guess = np.append(np.tile(structure.guess(positions, residuals), n_arms), log_sds[1:] - log_sds[0])
        rows, groups = positions.rows[places].astype(np.int32), np.where(places < 0, -1, positions.groups[places])
        arrays = rows, groups.astype(np.int32), cells, table.reshape(n_arms, n_visits).astype(np.int32), guess
        return Residuals(structure, arrangement, *arrays, n_arms, len(log_sds))

    def beside(self, random: RandomEffects | None, with_rows: bool = False) -> "Residuals":
        """With the `crossing` for these random effects. Call it again when their codes or numbers of groups change."""
        if random is None or not self.is_correlated:
            return replace(self, crossing=None)
        crossing = Crossing.of(random, self.rows, self.groups, isinstance(self.arrangement, Series), with_rows)
        return replace(self, crossing=crossing)

    def without_rows(self) -> "Residuals":
        """Enough for any function of theta alone, whose program then serves every table."""
        return replace(self, arrangement=None, rows=None, groups=None, cells=None, crossing=None)  # type: ignore[arg-type]

    # The parameters.

    @property
    def n_params(self) -> int:
        return self.n_arms * self.structure.size + self.n_cells - 1

    @property
    def is_correlated(self) -> bool:
        return self.structure.size > 0

    def split(self, theta: Any) -> tuple[Any, Any]:
        """theta as the structure's parameters, shaped (arms, size), and the cells' log SD ratios."""
        end = self.n_arms * self.structure.size
        return theta[:end].reshape(self.n_arms, self.structure.size), theta[end:]

    def _for_every_arm(self, own: np.ndarray, ratio: float = 0.0) -> np.ndarray:
        return np.append(np.tile(own, self.n_arms), np.full(self.n_cells - 1, ratio))

    def start(self) -> np.ndarray:
        """A theta that suits any table. `guess` is a better one."""
        return self._for_every_arm(self.structure.start())

    def independence(self) -> np.ndarray:
        return self._for_every_arm(self.structure.independence())

    def is_squared(self) -> np.ndarray:
        return self._for_every_arm(self.structure.is_squared()) > 0

    def rival_starts(self) -> list[np.ndarray]:
        """The structure's other starts. The ratios of SDs are NaN in them, which keeps those where they are."""
        return [self._for_every_arm(own, np.nan) for own in self.structure.rival_starts()]

    def far_start(self, theta: Any) -> Any:
        """A new start when random effects came out singular, since a slow decay may have taken their place."""
        restarts = self._for_every_arm(np.full(self.structure.size, not self.structure.by_pair)) > 0
        return namespace(theta).where(restarts, self.start(), theta)

    def named(self, visits: Sequence[str], arms: Sequence[str]) -> list[Named]:
        """The parameters as they are reported, given the labels of the visits and the arms."""
        prefixes, own = [f"{arm}:" for arm in arms] if self.n_arms > 1 else [""], self.structure.named(visits)
        found = [each._replace(name=prefix + each.name) for prefix in prefixes for each in own]
        suffixes = [f"({visit})" for visit in visits] if self.cell_table.shape[1] > 1 else [""]
        cells = np.argwhere(np.asarray(self.cell_table) > 0)
        return found + [Named(f"{prefixes[arm]}sd_ratio{suffixes[visit]}", 0.0, np.inf) for arm, visit in cells]

    def natural(self, theta: Array) -> Array:
        """The values of `named`."""
        own, ratios = self.split(theta)
        return jnp.append(jax.vmap(self.structure.natural)(own), jnp.exp(ratios))

    def theta_of(self, natural: Array) -> Array:
        """The inverse of `natural`."""
        own, ratios = self.split(natural)
        return jnp.append(jax.vmap(self.structure.theta_of)(own), jnp.log(ratios))

    def callers_theta(self, theta: Array) -> Array:
        """The same parameters on a scale that means the same whatever the rows."""
        own, ratios = self.split(theta)
        return jnp.append(jax.vmap(self.structure.callers_theta)(own), ratios)

    def standardised_theta(self, callers_theta: Array) -> Array:
        """The inverse of `callers_theta`."""
        own, ratios = self.split(callers_theta)
        return jnp.append(jax.vmap(self.structure.standardised_theta)(own), ratios)

    def prior(self, u: Array) -> tuple[Array, Array]:
        """theta and the default log prior, from the vector that a sampler moves."""
        own, ratios = self.split(u)
        thetas, densities = jax.vmap(self.structure.prior)(own)
        return jnp.append(thetas, ratios), densities.sum() + log_t(ratios)

    def prior_point(self, theta: np.ndarray) -> np.ndarray:
        """Where a sampler starts: near `theta`."""
        own, ratios = self.split(theta)
        return np.concatenate([*map(self.structure.prior_point, own), ratios])

    def covariances(self, theta: Array, coordinates: Array) -> Array:
        """Each arm's matrix over all the visits, whose coordinates are given."""
        own, ratios = self.split(theta)
        sds = jnp.exp(jnp.append(0.0, ratios))[self.cell_table]
        return jax.vmap(self.structure.matrix, (0, None))(own, coordinates) * sds[:, None] * sds[..., None]

    # The rows.

    def placed(self, values: Array) -> Array:
        """Values shaped (columns, rows) as (columns, places)."""
        return jnp.where((self.groups >= 0)[None], values.at[:, self.rows].get(mode="promise_in_bounds"), 0)

    def on_rows(self, values: Array, n_rows: int) -> Array:
        """The reverse of `placed`, for one value a place."""
        return sum_by(jnp.where(self.groups >= 0, values, 0), self.rows, n_rows)

    def log_ratios(self, theta: Array) -> Array:
        """The log SD at each place relative to sigma, or one 0 for all of them."""
        return jnp.zeros(1) if self.cells is None else take(jnp.append(0.0, self.split(theta)[1]), self.cells)

    def whitener(self, theta: Array, log_sigma: Array, counts: Array) -> Whitener:
        """The whitener of R at weight 1. `log_sigma` is one number or one a row, and `counts` is one a place."""
        correlations = self.arrangement.whitener(self.structure, self.split(theta)[0])
        log_sds = self.log_ratios(theta) + (take(log_sigma, self.rows) if log_sigma.ndim else log_sigma[None])
        return Whitener(
            correlations.logdet + 2 * (counts * log_sds).sum(),
            lambda values: correlations.whiten(values * jnp.exp(-log_sds)[None]),
            lambda values: correlations.colour(values) * jnp.exp(log_sds)[None],
        )

    def draw(self, key: Array, theta: Array, n_rows: int) -> Array:
        """New residuals on the padded rows, for a sigma and a weight of 1."""
        normals = jax.random.normal(key, (1, len(self.rows)), jnp.float64)
        return self.on_rows(self.whitener(theta, jnp.zeros(()), jnp.zeros(1)).colour(normals)[0], n_rows)
