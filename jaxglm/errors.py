"""The one error and the three warnings that jaxglm raises."""

import sys
import warnings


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
