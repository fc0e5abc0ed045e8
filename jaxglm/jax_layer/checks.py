"""Refusing arrays that define no model. Values can be checked only where they are not traced."""

from collections.abc import Collection, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxglm.errors import InputError
from jaxglm.families import Family
from jaxglm.families.censored import censored, is_censored, kinds_of, with_censoring


def require_x64() -> None:
    if not jax.config.jax_enable_x64:  # type: ignore[attr-defined]
        raise InputError(
            "jaxglm's JAX layer needs 64-bit floats. Call jax.config.update('jax_enable_x64', True) at start-up, or "
            "put `with jax.enable_x64(True):` around your code, outside any jit, vmap or grad."
        )


def is_concrete(*arrays: Any) -> bool:
    return not any(isinstance(array, jax.core.Tracer) for array in arrays)


def as_numbers(name: str, values: Any) -> np.ndarray:
    """An array that is not traced, as floats."""
    try:
        return np.asarray(values, float)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{name} must hold only numbers ({error}). For text and categories, use Model.from_formula."
        ) from error


def as_rows(name: str, values: Any, n_rows: int, n_axes: int, *, infinite: bool = False) -> Array:
    """Floats with one entry for each row."""
    if np.ndim(values) != n_axes or np.shape(values)[0] != n_rows:
        kind = "a matrix with a row" if n_axes == 2 else "one value"
        raise InputError(f"{name} has shape {np.shape(values)}, but needs {kind} for each of the {n_rows} rows.")
    if is_concrete(values):
        known = as_numbers(name, values)
        bad = np.isnan(known) if infinite else ~np.isfinite(known)
        if name in ("weights", "trials"):
            bad |= known < 0
        if bad.any():
            raise InputError(f"{name} holds {known[bad][0]:g}, in row {np.argwhere(bad)[0, 0]}.")
        values = values if isinstance(values, Array) else known  # a JAX array stays on its devices
    return jnp.asarray(values, jnp.float64)


def as_response(y: Any, family: Family, n_rows: int) -> tuple[Family, Array]:
    """y shaped (rows,) or (columns, rows). A censored family gains any kinds of censoring that a known y has."""
    width = family.response_width
    if width == 1:
        return family, as_rows("y", y, n_rows, 1)
    y = as_numbers("y", y) if is_concrete(y) else y
    y = y.T if y.shape != (width, n_rows) else y
    if y.shape != (width, n_rows):
        raise InputError(f"y has shape {y.T.shape}, but needs {width} columns for each of the {n_rows} rows.")
    if is_censored(family) and is_concrete(y):
        needed, y = censored(family, y)
        family = with_censoring(family, {*kinds_of(family), *kinds_of(needed)})
    return family, as_rows("y", y.T, n_rows, 2, infinite=is_censored(family)).T


def check_support(family: Family, y: Any, trials: Any, columns: Mapping[str, Any]) -> None:
    """For known arrays whose shapes have been checked."""
    y, trials = np.asarray(y, float), None if trials is None else np.asarray(trials, float)
    y = y if len(y) == family.response_width else y.T
    family.check_response(y, trials, "y", [np.asarray(columns[name], float) for name in family.columns])


def as_named(role: str, given: Any, known: Collection[str], n_rows: int, n_axes: int) -> dict[str, Array]:
    """`columns=` or `submodels=`. A column may be infinite, as the limit of a truncation is."""
    if not isinstance(given, Mapping):
        raise InputError(f"{role} must be a dict of arrays by name, not a {type(given).__name__}.")
    if unknown := [name for name in given if name not in known]:
        raise InputError(f"{role} names {unknown[0]!r}, but the model has {', '.join(map(repr, known)) or 'none'}.")
    return {
        name: as_rows(f"{role}[{name!r}]", values, n_rows, n_axes, infinite=n_axes == 1)
        for name, values in given.items()
    }
