"""`fit.delta()`: standard errors of functions of the parameters."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from jaxglm.errors import InputError, check_level
from jaxglm.fitting import NOT_TRACEABLE, Named, ParameterTable, Record
from jaxglm.inference.limits import critical_value
from jaxglm.runtime.programs import own_settings


def element_names(name: str, shape: tuple[int, ...]) -> list[str]:
    """`name` for a scalar, else `name[0]` or `name[0,1]` for each element."""
    return [f"{name}[{','.join(map(str, index))}]" if shape else name for index in np.ndindex(shape)]


def delta(self: Record, f: Callable[[dict[str, Any]], Any], level: float = 0.95) -> pd.DataFrame:
    """The estimate of any function of the parameters, with its standard error by the delta method.

    Args:
        f: A JAX function of a dict that holds the parameters under the row names of `confint`. It returns a number,
            an array or a dict of them: `lambda p: -p["Intercept"] / p["dose"]`.
        level: The coverage of the interval. It is normal, but a robust fit's has the degrees of freedom of its tests.

    Returns:
        `estimate, se, lower, upper`, with a row for each number. A result that depends on a parameter with no
        standard error (aliased, separated or on its boundary) has none itself.
    """
    if not callable(f):
        raise InputError(f"f must be a function of the parameters, such as lambda p: p['a'] / p['b'], not {f!r}.")
    table = ParameterTable(self)
    values, joint, df = table.values, table.covariance(), partial(robust_df, table)
    return propagate(lambda flat: f(Named(zip(table.names, flat))), values, joint, level, df)


def robust_df(table: ParameterTable, gradients: np.ndarray) -> Any:
    """The degrees of freedom of functions with these gradients. As in R, they are infinite unless the fit is robust."""
    if table.fit.estimates.robust is None:
        return np.inf
    rule, mean = table.fit.uncertainty().df, table.fit.estimates.coefficients
    if rule.basis is None:
        return rule.each(None)
    return rule.each(gradients[:, : len(mean.names)] @ rule.basis[: len(mean.finite)][mean.shown])


def errors(variances: np.ndarray) -> np.ndarray:
    """The standard errors. A robust variance can be negative, and then gives none."""
    return np.sqrt(np.where(variances < 0, np.nan, variances))


def propagate(
    f: Callable[[Any], Any],
    values: np.ndarray,
    joint: np.ndarray,
    level: float,
    df: Callable[[np.ndarray], Any] = lambda gradients: np.inf,
) -> pd.DataFrame:
    """The table of `delta` for a function of one vector, whose covariance is `joint`."""
    check_level(level)
    labels: list[str] = []

    def flat(values: Any) -> Any:
        result = f(values)
        entries = result.items() if isinstance(result, Mapping) else [("f", result)]
        try:
            arrays = {str(name): jnp.asarray(value, float) for name, value in entries}
        except (TypeError, ValueError) as error:
            raise InputError(f"f must return a number, an array or a dict of them: {error}") from error
        if not arrays:
            raise InputError("f returned an empty dict, so there is nothing to estimate.")
        labels[:] = [label for name, array in arrays.items() for label in element_names(name, array.shape)]
        return jnp.concatenate([array.ravel() for array in arrays.values()])

    # A tangent of NaN marks whatever uses a parameter with no standard error, even where the slope is 0.
    known = np.isfinite(np.diagonal(joint))
    tangents = np.diag(np.where(known, 1, np.nan))
    with own_settings():  # not compiled: f is called once, and may branch on its values
        try:
            along = jax.vmap(lambda tangent: jax.jvp(flat, (values.copy(),), (tangent,)), out_axes=(None, 1))
            estimate, jacobian = map(np.asarray, along(tangents))
        except NOT_TRACEABLE as error:
            raise InputError(
                "f must be differentiable by JAX: write jax.numpy.exp, not numpy.exp or math.exp."
            ) from error
    usable = np.isfinite(estimate) & np.isfinite(jacobian).all(1)
    jacobian = np.where(usable[:, None], jacobian, 0)
    se = np.where(usable, errors((jacobian @ np.where(known & known[:, None], joint, 0) * jacobian).sum(1)), np.nan)
    margin = critical_value(level, df(jacobian)) * se
    columns = {"estimate": estimate, "se": se, "lower": estimate - margin, "upper": estimate + margin}
    return pd.DataFrame(columns, pd.Index(labels, object))
