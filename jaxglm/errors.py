"""The one error and the three warnings that jaxglm raises, and the checks of its commonest arguments."""

import sys
import warnings
from collections.abc import Collection
from numbers import Real


class InputError(ValueError):
    """The formula, table or options cannot be used; the message names the column, value or term at fault."""


class ConvergenceWarning(UserWarning):
    """The optimiser did not reach a maximum, or the estimates are running away."""


class SingularFitWarning(UserWarning):
    """A random-effect covariance lies on its boundary: a variance of 0 or a correlation of 1 or -1."""


class SeparationWarning(UserWarning):
    """Some rows are predicted perfectly, so some coefficients have no finite estimate."""


def warn(text: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the line of the caller's own code."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("jaxglm.", "functools")):
        frame, level = frame.f_back, level + 1
    warnings.warn(text, category, stacklevel=level)


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    """Refuse a value of the argument `name` that is none of its choices."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def check_level(value: object, name: str = "level") -> None:
    """Refuse a level of confidence or significance, or any other share, that is not strictly between 0 and 1."""
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise InputError(f"{name} must be a number between 0 and 1, not {value!r}.")
