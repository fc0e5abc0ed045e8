"""Refusing the options that define no model."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxglm.errors import InputError
from jaxglm.families import Family
from jaxglm.model.quadrature import MAX_NODES, finest_factor
from jaxglm.model.random_effects import RandomEffects

_MAX_GRID = 10_000


def check_levels(name: str, n_levels: int, n_rows: int, gaussian: bool) -> None:
    if n_levels < 2:
        raise InputError(f"The grouping factor {name} has only one level, so it has no variance to estimate.")
    if gaussian and n_levels == n_rows:
        raise InputError(
            f"The grouping factor {name} has as many levels as there are rows ({n_rows}), so in a Gaussian model "
            "its variance cannot be told from the residual variance. Remove that term."
        )


def scalar_params(family: Family) -> list[str]:
    """The extra parameters that can be held, or have a submodel of their own."""
    return [] if family.quasi or family.has_levels else [name for name in family.params if name not in family.means]


def check_options(family: Family, submodels: Sequence[str], nagq: Any) -> None:
    """Refuse the combinations that define no model."""
    scalars = scalar_params(family)
    for name in submodels:
        if name not in (*scalars, *family.means[1:], *(family.extra_names if family.nominal else ())):
            known = ["thresholds"] if family.ordinal else scalars
            raise InputError(
                f"submodels names {name!r}, but the {family.name} family has "
                + (f"only these extra parameters: {', '.join(known)}." if known else "no such parameter.")
            )
    if isinstance(nagq, bool) or not isinstance(nagq, int | np.integer) or not 1 <= nagq <= MAX_NODES:
        raise InputError(f"nagq must be 'auto' or a whole number from 1 to {MAX_NODES}, not {nagq!r}.")


def check_random_effects(family: Family, random: RandomEffects, nagq: int) -> None:
    """Refuse those that cannot be integrated out for this family, or with this many nodes."""
    if family.quasi:
        raise InputError(
            f"The {family.name} family has no likelihood to integrate random effects over. For overdispersion use "
            "nbinom2, betabinomial, or a random intercept for each row."
        )
    if nagq > 1 and random.factors[finest_factor(random)].relation is not None:
        raise InputError(
            f"nagq={nagq} integrates each level apart, but the levels of a relmat or matern term are correlated. "
            "Use nagq=1, which is Laplace's approximation."
        )
    if nagq > (most := most_nodes(random)):
        raise InputError(
            f"With {random.factors[finest_factor(random)].width} effects a group, nagq={nagq} makes a grid of "
            f"more than {_MAX_GRID:,} nodes, which is the limit. Use nagq={most} or less."
        )


def most_nodes(random: RandomEffects) -> int:
    """For each effect. Related levels cannot be integrated one by one."""
    if random.factors[finest_factor(random)].relation is not None:
        return 1
    return min(int(_MAX_GRID ** (1 / random.factors[finest_factor(random)].width) + 1e-9), MAX_NODES)
