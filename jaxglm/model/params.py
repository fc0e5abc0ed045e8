"""`Params`: a point in parameter space, in the caller's units."""

from typing import NamedTuple

from jax import Array


class Params(NamedTuple):
    """A model's parameters, all unconstrained. They are in the data's own units, so they mean the same on any rows.

    Attributes:
        beta: The fixed effects.
        extra: For each extra parameter of the family, a vector on its link scale: one value, or the coefficients
            of its submodel. `Model.family_params` gives the natural scale.
        theta: The covariance parameters. `Model.covariances` gives what they mean.
    """

    beta: Array
    extra: dict[str, Array]
    theta: Array
