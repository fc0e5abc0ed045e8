"""What the built-in families and combinators declare beyond their functions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

Inner = TypeVar("Inner")


@dataclass(frozen=True)
class Traits(Generic[Inner]):
    """R's conventions for a family, and how to rebuild it."""

    constructor: str | None = None  # the function that builds the family
    classical: bool = False  # R's glm or glm.nb fits it
    dispersion: str | None = None  # the extra parameter that R estimates from the Pearson residuals
    dispersion_power: float = 1.0  # the extra parameter is R's dispersion to this power
    variance_function: str | None = None  # of a quasi family
    levels: int | None = None  # of an ordinal or multinomial family
    labels: tuple[str, ...] | None = None  # of those levels, where parameters are named after them
    inner: Inner | None = None  # the family that a combinator wraps
    arguments: tuple[tuple[str, Any], ...] = ()  # a combinator's other arguments, as values that JSON can hold
    means: tuple[str, ...] = ()  # the predictors that make the mean, where there are several or there is a curve
    curve: Callable | None = None  # a nonlinear mean, as a function of (*means, *columns)
    canonical_link: str | None = None  # under it, the observed information is the expected
    limit: str | None = None  # the family that this one becomes at an end of its extra parameter's range
    precisions: bool = False  # a weight divides the dispersion, which the family's functions then receive
    zero_mass: bool = False  # continuous, except that the density at 0 is a probability
    check: Callable | None = None  # (family, y, trials, label, columns), in place of the check of the support
