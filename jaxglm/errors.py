"""The one error and the three warnings that jaxglm raises."""


class InputError(ValueError):
    """The formula, table or options cannot be used; the message names the column, value or term at fault."""


class ConvergenceWarning(UserWarning):
    """The optimiser did not reach a maximum, or the estimates are running away."""


class SingularFitWarning(UserWarning):
    """A random-effect covariance lies on its boundary: a variance of 0 or a correlation of 1 or -1."""


class SeparationWarning(UserWarning):
    """Some rows are predicted perfectly, so some coefficients have no finite estimate."""
