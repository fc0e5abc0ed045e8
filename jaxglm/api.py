"""The fitting functions, and `load`."""

import os
from collections.abc import Callable, Mapping
from typing import Any, Literal, TypedDict, Unpack

from jaxglm.design.sources import as_table
from jaxglm.errors import InputError
from jaxglm.families import FamilyLike, Link
from jaxglm.fit import Fit
from jaxglm.fitting import Specification
from jaxglm.habits import model_advice
from jaxglm.runtime.devices import using
from jaxglm.saving.files import read


class Options(TypedDict, total=False):
    """The options that all fitting functions share.

    Attributes:
        weights: A column name or an array. Weights multiply the log-density, except that they are precisions for
            the gaussian family and the trials of a binomial proportion. A weight of 0 removes its row.
        offset: A column name or an array, added to the linear predictor.
        contrasts: "treatment", "sum", "helmert" or "poly", or a dict of them by column.
        fixed: Extra parameters of the family to hold at given values, such as `{"theta": 2}`.
        relmat: For some grouping factors, a DataFrame of the known covariances between their levels, such as
            `{"animal": jg.pedigree(table)}`.
        log_prior: A JAX function of a dict of the parameters, named as in `confint`, whose value is added to the
            log-likelihood: `lambda p: -p["x"] ** 2 / (2 * 2.5**2)`.
        start: Start values: the coefficients in order, or a dict by name that may include extra parameters.
        max_iter: The most evaluations of the likelihood.
        functions: Your own functions and `Covariance` structures, by the names that the formula uses.
        missing: "drop" leaves out rows that lack a variable of the model; "raise" refuses them.
        device: Where to fit, such as "gpu" or one of `jax.devices()`. By default on the CPU, even beside a GPU.
    """

    weights: Any
    offset: Any
    contrasts: str | Mapping[str, Any] | None
    fixed: Mapping[str, float] | None
    relmat: Mapping[str, Any] | None
    log_prior: Callable[[dict[str, Any]], Any] | None
    start: Any
    max_iter: int | None
    functions: Mapping[str, Any] | None
    missing: Literal["drop", "raise"]
    device: Any


def _fit(kind: str, formula: str, data: Any, options: Options, family: FamilyLike = "gaussian", **own: Any) -> Fit:
    if unknown := options.keys() - Options.__optional_keys__:
        hint = model_advice(min(unknown)) or f" The shared options are {', '.join(Options.__annotations__)}."
        raise InputError(f"jg.{kind} has no option {min(unknown)}.{hint}")
    with using(options.pop("device", None)):
        if kind in ("nls", "nlmer"):
            data = as_table(data)
            return Fit.from_data(Specification.of_curve(kind, formula, family, data, **own, **options), data)
        return Fit.from_data(Specification.of(kind, formula, family, own.pop("link", None), **own, **options), data)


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


def lmer(
    formula: str,
    data: Any,
    reml: bool = True,
    correlation: str | None = None,
    submodels: dict[str, str] | None = None,
    **options: Unpack[Options],
) -> Fit:
    """Fit a linear mixed model.

    Args:
        formula: As in lme4, such as `"y ~ x + (x | subject) + (1 | item)"`.
        data: A pandas, Polars or Arrow table, or a dict of columns.
        reml: Maximise the restricted likelihood, rather than the likelihood.
        correlation: A correlation of the residuals beside the random effects, as in `gls`.
        submodels: `{"sigma": "~ x"}` gives the log of the residual SD a formula.
        **options: See `Options`.
    """
    return _fit("lmer", formula, data, options, reml=reml, correlation=correlation, submodels=submodels)


def gls(
    formula: str,
    data: Any,
    correlation: str | None = None,
    submodels: dict[str, str] | None = None,
    reml: bool = True,
    **options: Unpack[Options],
) -> Fit:
    """Fit a linear model whose residuals are correlated or of unequal variance, by generalised least squares.

    Args:
        formula: As in `lm`.
        data: A pandas, Polars or Arrow table, or a dict of columns.
        correlation: `"ar1(time | id)"`, `"cs(id)"`, `"us(visit | id)"`, `"toep(visit | id)"`, `"exp(x + y | id)"` or
            `"gau(x + y | id)"`. The last two take `nugget=True`. Without `| id`, all rows are one group.
        submodels: `{"sigma": "~ x"}` gives the log of the residual SD a formula.
        reml: Maximise the restricted likelihood, rather than the likelihood.
        **options: See `Options`.
    """
    return _fit("gls", formula, data, options, reml=reml, correlation=correlation, submodels=submodels)


def mmrm(formula: str, data: Any, reml: bool = True, **options: Unpack[Options]) -> Fit:
    """Fit a mixed model for repeated measures, the usual analysis of a clinical trial.

    Args:
        formula: As in the R package mmrm, such as `"y ~ base + arm * visit + us(visit | id)"`. The covariance term is
            `us`, `cs`, `csh`, `ar1`, `ar1h`, `toep`, `toeph` or `sp_exp`, and `us(visit | arm / id)` gives each arm
            its own. A random term such as `(1 | site)` may stand beside it.
        data: A pandas, Polars or Arrow table, or a dict of columns, with a row for each visit of each subject.
        reml: Maximise the restricted likelihood, rather than the likelihood.
        **options: See `Options`.
    """
    return _fit("mmrm", formula, data, options, reml=reml)


def glmer(
    formula: str,
    data: Any,
    family: FamilyLike,
    link: str | Link | None = None,
    submodels: dict[str, str] | None = None,
    nagq: int | Literal["auto"] = "auto",
    reml: bool = False,
    **options: Unpack[Options],
) -> Fit:
    """Fit a generalised linear mixed model by maximum likelihood.

    Args:
        formula: As in lme4, such as `"y ~ x + (1 | site)"`.
        data: A pandas, Polars or Arrow table, or a dict of columns.
        family: A name or a `Family`.
        link: A name or a `Link`, in place of the family's own.
        submodels: A formula for any extra parameter, such as `{"zi": "~ x + (1 | site)"}`. Terms with the same
            tag, as in `(1 | p | site)`, are correlated across formulas.
        nagq: Quadrature nodes for each effect of the grouping factor with the smallest groups. 1 is Laplace's
            approximation, as in lme4. "auto" keeps that where it is within a quarter of a standard error of the exact
            maximum, and otherwise takes the nodes that are needed.
        reml: Integrate the mean's coefficients out too, as glmmTMB does, which lessens the variances' downward bias.
        **options: See `Options`.
    """
    return _fit("glmer", formula, data, options, family, link=link, submodels=submodels, nagq=nagq, reml=reml)


def nls(
    formula: str,
    data: Any,
    family: FamilyLike = "gaussian",
    submodels: dict[str, str] | None = None,
    **options: Unpack[Options],
) -> Fit:
    """Fit a nonlinear curve, by least squares or in another family.

    Args:
        formula: The response and its mean, such as `"rate ~ Vm * conc / (K + conc)"`. The parameters are the names in
            `start=`, or those in a self-starting curve such as `SSlogis(age, Asym, xmid, scal)`.
        data: A pandas, Polars or Arrow table, or a dict of columns.
        family: The distribution about the curve.
        submodels: A formula for any parameter of the curve or of the family, such as `{"Vm": "~ state"}`.
        **options: See `Options`.
    """
    return _fit("nls", formula, data, options, family, submodels=submodels)


def nlmer(
    formula: str,
    data: Any,
    family: FamilyLike = "gaussian",
    submodels: dict[str, str] | None = None,
    nagq: int | Literal["auto"] = "auto",
    **options: Unpack[Options],
) -> Fit:
    """Fit a nonlinear mixed model by maximum likelihood.

    Args:
        formula: As for `nls`.
        data: A pandas, Polars or Arrow table, or a dict of columns.
        family: The distribution about the curve.
        submodels: The parameters' formulas, with their random effects, such as `{"Asym": "~ 1 + (1 | Tree)"}`.
        nagq: As for `glmer`.
        **options: See `Options`.
    """
    return _fit("nlmer", formula, data, options, family, submodels=submodels, nagq=nagq)


def gam(
    formula: str,
    data: Any,
    family: FamilyLike = "gaussian",
    link: str | Link | None = None,
    submodels: dict[str, str] | None = None,
    reml: bool = True,
    knots: Mapping[str, Any] | None = None,
    select: bool = False,
    nagq: int | Literal["auto"] = "auto",
    **options: Unpack[Options],
) -> Fit:
    """Fit a generalised additive model, with any random effects. The data choose how smooth each curve is.

    Args:
        formula: As in mgcv and lme4, such as `"y ~ s(x) + te(u, v) + f + (1 | g)"`.
        data: A pandas, Polars or Arrow table, or a dict of columns.
        family: A name or a `Family`.
        link: A name or a `Link`, in place of the family's own.
        submodels: A formula for any extra parameter, such as `{"sigma": "~ s(x)"}`.
        reml: Choose the smoothness and the variances by the restricted likelihood, rather than the likelihood.
        knots: The knots of a variable's smooths, by its name.
        select: Penalise each smooth's straight part too, so that it can shrink to nothing.
        nagq: Quadrature nodes, as for `glmer`. 1 gives mgcv's fit, which many small groups bias. "auto" keeps that
            where it is within half a standard error of the exact maximum, and otherwise takes the nodes it needs.
        **options: See `Options`.
    """
    own = {"link": link, "submodels": submodels, "reml": reml, "knots": knots, "select": select, "nagq": nagq}
    return _fit("gam", formula, data, options, family, **own)


def load(
    path: str | os.PathLike,
    family: FamilyLike | None = None,
    link: Link | None = None,
    functions: Mapping[str, Any] | None = None,
    log_prior: Any = None,
) -> Fit:
    """Read a fit that `fit.save` wrote. Nothing is refitted, and nothing in the file is run.

    Args:
        path: The file.
        family: Your own `Family`, if the fit used one.
        link: Your own `Link`, if the fit used one.
        functions: Your own functions and `Covariance` structures, if the formula uses any.
        log_prior: Your own prior, if the fit used one.

    Raises:
        InputError: If the file is damaged, foreign or of a newer format, or if your own code is missing or does not
            give the saved likelihood.
    """
    return read(Fit, path, family, link, functions, log_prior)
