"""Refusing arrays that define no model. Values can be checked only where they are not traced."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from jaxglm.errors import InputError
from jaxglm.model.checks import check_levels
from jaxglm.model.covariances import STRUCTURES
from jaxglm.model.random_effects import FactorColumns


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


def intercepts(labels: Any, n_rows: int, gaussian: bool) -> FactorColumns:
    """A random intercept for each distinct label."""
    if not is_concrete(labels):
        raise InputError("groups must be known when tracing: close over them instead of passing them through jit.")
    if np.shape(labels) != (n_rows,):
        raise InputError(f"Each entry of groups needs {n_rows} labels, but one has shape {np.shape(labels)}.")
    codes, levels = pd.factorize(np.asarray(labels), sort=True)
    if codes.min() < 0:
        raise InputError(f"An entry of groups has no label in row {codes.argmin()}.")
    check_levels("in groups", len(levels), n_rows, gaussian)
    return FactorColumns(codes, len(levels), [(np.ones((1, n_rows)), STRUCTURES["us"])])
