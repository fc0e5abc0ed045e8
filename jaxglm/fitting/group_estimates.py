"""What a fit found for each grouping factor, in the caller's units. It is enough to predict without the data."""

from typing import Any, NamedTuple

import numpy as np

from jaxglm.fitting.groups import Group
from jaxglm.fitting.kriging import Field, Links, reported_range
from jaxglm.fitting.likelihood import Likelihood
from jaxglm.solve.doubts import SINGULAR_SD


class GroupEstimates(NamedTuple):
    """The random effects of one grouping factor.

    Attributes:
        covariance: With every entry finite, to compute with. On the boundary it is exactly singular.
        modes: The conditional modes, shaped (levels, effects).
        targets: The predictor that each effect moves. Empty means the `MEAN` for all.
        level_variances: The diagonal of a relmat, which multiplies `covariance` in each level.
        field: That of a `matern` term.
    """

    names: tuple[str, ...]
    covariance: np.ndarray
    modes: np.ndarray
    targets: tuple[str, ...] = ()
    level_variances: np.ndarray | None = None
    field: Field | None = None

    @property
    def range(self) -> float:
        """That of a `matern` term as it is reported. A field without variance has none."""
        if self.field is None or not self.covariance.any():
            return np.nan
        return reported_range(self.field.places, self.field.range, self.field.nu)

    def effects_on(self, group: Group) -> np.ndarray:
        """The modes on the rows of any design. They are 0 in an unseen level, and kriged at a new place."""
        codes = group.factor.codes
        effects = np.pad(self.modes, [(0, 1), (0, 0)]).take(codes, 0)
        if self.field is not None and group.coordinates is not None:
            effects[codes < 0] = self.field.at(group.coordinates[codes < 0])
        return effects

    def scales_on(self, group: Group) -> Any:
        """What multiplies `covariance` on each row. An unseen level is taken to be an average one."""
        if self.level_variances is None:
            return 1.0
        return np.append(self.level_variances, self.level_variances.mean())[group.factor.codes]

    def unknown(self, group: Group) -> np.ndarray:
        """The rows about whose effects the data say nothing."""
        return (group.factor.codes < 0) & (self.field is None or group.coordinates is None)


def group_estimates(likelihood: Likelihood) -> dict[str, GroupEstimates]:
    random, solution, found = likelihood.problem.random, likelihood.solution, {}
    least = SINGULAR_SD / np.sqrt(max(solution.by_products.information or 1.0, 1.0))
    for index, (group, root) in enumerate(zip(likelihood.groups, solution.roots)):
        assert random is not None
        if group.name in likelihood.diagnostics.singular_groups:
            _, sizes, axes = np.linalg.svd(root)
            kept = axes[:-1][sizes[:-1] >= least]
            root = root @ kept.T @ kept * (np.linalg.norm(root, axis=1, keepdims=True) >= least)
        scaling, n_fitted = random.factors[index].scaling, len(group.fitted_levels)
        root = likelihood.effects_scale * scaling @ root
        to_callers = scaling.T * root.any(1)
        modes = solution.by_products.effects[index][:n_fitted] @ to_callers
        own = GroupEstimates(tuple(group.columns), root @ root.T, modes, group.targets)
        if random.factors[index].relation is not None:
            own = _related(own, likelihood, index, solution.by_products.kriging[index][:n_fitted] @ to_callers)
        found[group.name] = own
    return found


def _related(own: GroupEstimates, likelihood: Likelihood, index: int, weights: np.ndarray) -> GroupEstimates:
    group, random = likelihood.groups[index], likelihood.problem.random
    assert random is not None
    if group.relmat is None:
        reach = random.relation_values(likelihood.problem.split(likelihood.solution.x).theta)[index]
        return own._replace(field=Field(group.places, weights, float(reach[0]), group.nu))
    levels, fitted = np.arange(group.n_levels), group.fitted_levels
    links = Links.of_levels(group.relmat.values, levels, fitted)
    modes, others = np.empty((len(levels), weights.shape[1])), np.delete(levels, fitted)
    modes[fitted], modes[others] = own.modes, links.kriged(others, weights)
    return own._replace(modes=modes, level_variances=links.variances)
