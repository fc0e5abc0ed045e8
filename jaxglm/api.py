"""The four fitting functions, and `load`."""

import os
from collections.abc import Mapping
from typing import Any, Literal, TypedDict, Unpack

from jaxglm.errors import InputError
from jaxglm.families import FamilyLike, Link
from jaxglm.fit import Fit
from jaxglm.fitting import Specification
from jaxglm.habits import model_advice
from jaxglm.runtime.devices import using
from jaxglm.saving.files import read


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
        device: Where to fit, such as "gpu" or one of `jax.devices()`. By default on the CPU, even beside a GPU.
    """

    weights: Any
    offset: Any
    contrasts: str | Mapping[str, Any] | None
    start: Any
    max_iter: int | None
    functions: Mapping[str, Any] | None
    missing: Literal["drop", "raise"]
    device: Any


def _fit(kind: str, formula: str, data: Any, options: Options, family: FamilyLike = "gaussian", **own: Any) -> Fit:
    if unknown := options.keys() - Options.__optional_keys__:
        hint = model_advice(min(unknown)) or f" The shared options are {', '.join(Options.__annotations__)}."
        raise InputError(f"jg.{kind} has no option {min(unknown)}.{hint}")
    link = own.pop("link", None)
    with using(options.pop("device", None)):
        return Fit.from_data(Specification.of(kind, formula, family, link, **own, **options), data)


def lm(formula: str, data: Any, **options: Unpack[Options]) -> Fit:
    """Fit a linear model by least squares.

    Args:
        formula: As in R, such as `"y ~ x * f + log(z)"`.
        data: A pandas, Polars or Arrow table, or a dict of columns.
        **options: See `Options`.
    """
    return _fit("lm", formula, data, options)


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
    return _fit("glm", formula, data, options, family, link=link, submodels=submodels, firth=firth)


def lmer(formula: str, data: Any, reml: bool = True, **options: Unpack[Options]) -> Fit:
    """Fit a linear mixed model.

    Args:
        formula: As in lme4, such as `"y ~ x + (x | subject) + (1 | item)"`.
        data: A pandas, Polars or Arrow table, or a dict of columns.
        reml: Maximise the restricted likelihood, rather than the likelihood.
        **options: See `Options`.
    """
    return _fit("lmer", formula, data, options, reml=reml)


def glmer(
    formula: str,
    data: Any,
    family: FamilyLike,
    link: str | Link | None = None,
    submodels: dict[str, str] | None = None,
    nagq: int | Literal["auto"] = "auto",
    **options: Unpack[Options],
) -> Fit:
    """Fit a generalised linear mixed model by maximum likelihood.

    Args:
        formula: As in lme4, such as `"y ~ x + (1 | site)"`.
        data: A pandas, Polars or Arrow table, or a dict of columns.
        family: A name or a `Family`.
        link: A name or a `Link`, in place of the family's own.
        submodels: A formula for any extra parameter, such as `{"zi": "~ x"}`.
        nagq: Quadrature nodes for each effect of the grouping factor with the smallest groups. 1 is Laplace's
            approximation, as in lme4. "auto" keeps that where it is within a quarter of a standard error of the exact
            maximum, and otherwise takes the nodes that are needed.
        **options: See `Options`.
    """
    return _fit("glmer", formula, data, options, family, link=link, submodels=submodels, nagq=nagq)


def load(
    path: str | os.PathLike,
    family: FamilyLike | None = None,
    link: Link | None = None,
    functions: Mapping[str, Any] | None = None,
) -> Fit:
    """Read a fit that `fit.save` wrote. Nothing is refitted, and nothing in the file is run.

    Args:
        path: The file.
        family: Your own `Family`, if the fit used one.
        link: Your own `Link`, if the fit used one.
        functions: Your own functions and `Covariance` structures, if the formula uses any.

    Raises:
        InputError: If the file is damaged, foreign or of a newer format, or if your own code is missing or does not
            give the saved likelihood.
    """
    return read(Fit, path, family, link, functions)
