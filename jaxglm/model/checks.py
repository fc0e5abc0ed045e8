"""Refusing the arrays and options that define no model. Values can be checked only where they are not traced."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from jaxglm.errors import InputError
from jaxglm.families import Family
from jaxglm.model.covariance import STRUCTURES
from jaxglm.model.quadrature import check_quadrature
from jaxglm.model.random_effects import Grouping, RandomEffects


def require_x64() -> None:
    if not jax.config.jax_enable_x64:  # type: ignore[attr-defined]
        raise InputError(
            "jaxglm's JAX layer needs 64-bit floats. Call jax.config.update('jax_enable_x64', True) at start-up, or "
            "put `with jax.enable_x64(True):` around your code, outside any jit, vmap or grad."
        )


def is_concrete(*arrays: Any) -> bool:
    return not any(isinstance(array, jax.core.Tracer) for array in arrays)


def as_rows(name: str, values: Any, n_rows: int, n_axes: int) -> Array:
    """Floats with one entry for each row."""
    if np.ndim(values) != n_axes or np.shape(values)[0] != n_rows:
        raise InputError(f"{name} has shape {np.shape(values)}, but the model has {n_rows} rows.")
    if is_concrete(values):
        known = np.asarray(values, float)
        if (bad := ~np.isfinite(known) | (known < 0) & (name in ("weights", "trials"))).any():
            raise InputError(f"{name} holds {known[bad][0]:g}, in row {np.argwhere(bad)[0, 0]}.")
    return jnp.asarray(values, jnp.float64)


def intercepts(labels: Any, n_rows: int, gaussian: bool) -> Grouping:
    """A random intercept for each distinct label."""
    if not is_concrete(labels):
        raise InputError("groups must be known when tracing: close over them instead of passing them through jit.")
    if np.shape(labels) != (n_rows,):
        raise InputError(f"Each entry of groups needs {n_rows} labels, but one has shape {np.shape(labels)}.")
    codes, levels = pd.factorize(np.asarray(labels), sort=True)
    if codes.min() < 0:
        raise InputError(f"An entry of groups has no label in row {codes.argmin()}.")
    check_levels("in groups", len(levels), n_rows, gaussian)
    return Grouping(codes, len(levels), [(np.ones((1, n_rows)), STRUCTURES["us"])])


def check_levels(name: str, n_levels: int, n_rows: int, gaussian: bool) -> None:
    if n_levels < 2:
        raise InputError(f"The grouping factor {name} has only one level, so it has no variance to estimate.")
    if gaussian and n_levels == n_rows:
        raise InputError(
            f"The grouping factor {name} has as many levels as there are rows ({n_rows}), so in a Gaussian model "
            "its variance cannot be told from the residual variance. Remove that term."
        )


def check_options(
    family: Family, submodels: Sequence[str], random: RandomEffects | None, reml: bool, nagq: int
) -> None:
    """Refuse the combinations that define no model."""
    scalars = [name for name in family.params if name != "thresholds" and not family.quasi]
    for name in submodels:
        if name not in scalars:
            raise InputError(
                f"submodels names {name!r}, but the {family.name} family has "
                + (f"only these scalar extra parameters: {', '.join(scalars)}." if scalars else "no such parameter.")
            )
    if reml and (submodels or not family.is_linear):
        raise InputError("reml=True needs a Gaussian model with the identity link and no submodels.")
    if family.quasi and random is not None:
        raise InputError(
            f"The {family.name} family has no likelihood to integrate random effects over. For overdispersion use "
            "nbinom2, betabinomial, or a random intercept for each row."
        )
    check_quadrature(random, nagq)
