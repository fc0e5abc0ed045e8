"""The four fitting functions."""

from collections.abc import Mapping
from typing import Any, Literal, TypedDict, Unpack

from jaxglm.families import FamilyLike, Link
from jaxglm.fit import Fit
from jaxglm.fitting.setup import Setup, Specification


class Options(TypedDict, total=False):
    """The options that `lm`, `glm`, `lmer` and `glmer` share.

    Attributes:
        weights: A column name or an array. Weights multiply the log-density, except that they are precisions for
            the gaussian family and the trials of a binomial proportion. A weight of 0 removes its row.
        offset: A column name or an array, added to the linear predictor.
        contrasts: "treatment", "sum", "helmert" or "poly", or a dict of them by column.
        start: Start values: the coefficients in order, or a dict by name that may include extra parameters.
        max_iter: The most evaluations of the likelihood.
        functions: Your own functions and `Covariance` structures, by the names that the formula uses.
        missing: "drop" leaves out rows that lack a variable of the model; "raise" refuses them.
    """

    weights: Any
    offset: Any
    contrasts: str | Mapping[str, Any] | None
    start: Any
    max_iter: int | None
    functions: Mapping[str, Any] | None
    missing: Literal["drop", "raise"]


def _fit(specification: Specification, data: Any) -> Fit:
    return Fit.from_setup(Setup.build(specification, data))


def lm(formula: str, data: Any, **options: Unpack[Options]) -> Fit:
    """Fit a linear model by least squares.

    Args:
        formula: As in R, such as `"y ~ x * f + log(z)"`.
        data: A pandas, Polars or Arrow table, or a dict of columns.
        **options: See `Options`.
    """
    return _fit(Specification.of("lm", formula, "gaussian", **options), data)


def glm(
    formula: str,
    data: Any,
    family: FamilyLike = "gaussian",
    link: str | Link | None = None,
    submodels: dict[str, str] | None = None,
    firth: bool = False,
    **options: Unpack[Options],
) -> Fit:
    """Fit a generalised linear model by maximum likelihood.

    Args:
        formula: As in R, such as `"cbind(dead, alive) ~ dose"`.
        data: A pandas, Polars or Arrow table, or a dict of columns.
        family: A name or a `Family`.
        link: A name or a `Link`, in place of the family's own.
        submodels: A formula for any extra parameter, such as `{"zi": "~ x"}`.
        firth: Use Firth's penalty, which gives finite estimates under separation.
        **options: See `Options`.
    """
    return _fit(Specification.of("glm", formula, family, link, submodels=submodels, firth=firth, **options), data)


def lmer(formula: str, data: Any, reml: bool = True, **options: Unpack[Options]) -> Fit:
    """Fit a linear mixed model.

    Args:
        formula: As in lme4, such as `"y ~ x + (x | subject) + (1 | item)"`.
        data: A pandas, Polars or Arrow table, or a dict of columns.
        reml: Maximise the restricted likelihood, rather than the likelihood.
        **options: See `Options`.
    """
    return _fit(Specification.of("lmer", formula, "gaussian", reml=reml, **options), data)


def glmer(
    formula: str,
    data: Any,
    family: FamilyLike,
    link: str | Link | None = None,
    submodels: dict[str, str] | None = None,
    nagq: int = 1,
    **options: Unpack[Options],
) -> Fit:
    """Fit a generalised linear mixed model by maximum likelihood.

    Args:
        formula: As in lme4, such as `"y ~ x + (1 | site)"`.
        data: A pandas, Polars or Arrow table, or a dict of columns.
        family: A name or a `Family`.
        link: A name or a `Link`, in place of the family's own.
        submodels: A formula for any extra parameter, such as `{"zi": "~ x"}`.
        nagq: Quadrature nodes for each effect. 1 is the Laplace approximation; more need a single grouping factor
            with at most three effects.
        **options: See `Options`.
    """
    return _fit(Specification.of("glmer", formula, family, link, submodels=submodels, nagq=nagq, **options), data)
