"""The likelihood-ratio, score, Wald and F tests of a smaller model within a bigger one."""

from typing import Any, NamedTuple

import numpy as np

from jaxglm.design import Term
from jaxglm.errors import InputError, check_choice
from jaxglm.fitting import Neighbours, Record, check_likelihood, constraints, has_mean_within, score_statistic
from jaxglm.inference.estimands import Estimands, Test, jointly
from jaxglm.inference.selection.scopes import Terms, toggled
from jaxglm.inference.wald.coefficients import METHOD_NAMES

_SPELLINGS = {"lr": "lrt", "rao": "score"}
_TITLES = {
    "f": "F tests",
    "lrt": "likelihood-ratio tests",
    "chisq": "chi-square tests of the scaled deviance",
    "score": "score tests",
    "wald": "Wald chi-square tests",
}


class Method(NamedTuple):
    """A test by its plain name; for the F test of a linear mixed model, with its kind of denominator."""

    test: str
    ddf: str | None = None

    @staticmethod
    def choose(fit: Record, test: Any, ddf: str | None = None) -> "Method":
        """Check the caller's choice against the fit, or take R's default."""
        has_f = fit.has_pearson_dispersion or fit.is_linear
        name = ("f" if has_f else "lrt") if test is None else _SPELLINGS.get(str(test).lower(), str(test).lower())
        check_choice("test", name, _TITLES)
        name = "lrt" if name == "chisq" and not fit.family.quasi else name
        if name == "f" and not (has_f or has_comparable_deviance(fit)):
            raise InputError(
                f"The F test needs a dispersion estimated from the residuals, which this {fit.family.name} {fit.kind} "
                "does not have. Use test='lrt' or test='wald'."
            )
        if name == "lrt":
            check_likelihood(fit)
        if name == "score" and fit.specification.firth:
            raise InputError("There is no score test with firth=True. Use test='lrt', which is penalised.")
        denominator = fit.ddf_method(ddf)
        if ddf is not None and denominator == "asymptotic":
            return Method("wald" if name == "f" and fit.is_linear else name)
        if ddf is not None and name != "f":
            raise InputError(f"ddf={ddf!r} belongs to the F test, and this is test={name!r}.")
        return Method(name, denominator if name == "f" and fit.is_mixed else None)

    @property
    def is_wald(self) -> bool:
        """Whether the test needs the bigger model alone."""
        return self.test == "wald" or self.ddf is not None

    @property
    def title(self) -> str:
        return _TITLES[self.test] + (f" with {METHOD_NAMES[self.ddf]}" if self.ddf else "")

    def wald(self, fit: Record, contrasts: np.ndarray, values: Any = 0.0) -> Test:
        """The test that independent linear functions of `fit.beta` have these values."""
        return jointly(Estimands.linear(fit, contrasts, -values), fit.uncertainty(self.ddf or "asymptotic"))

    @property
    def columns(self) -> list[str]:
        return [name for name in Test._fields if name != "den_df" or self.test == "f"]

    def cells(self, test: Test) -> dict[str, float]:
        """A test as part of a table's row."""
        return {name: getattr(test, name) for name in self.columns}


def has_comparable_deviance(fit: Record) -> bool:
    """Whether differences of deviance are the test, which they are not if a parameter of the deviance is refitted."""
    return fit.has_pearson_dispersion or (
        fit.is_classical and not fit.family.extra_names and not fit.specification.firth
    )


def refit_notes(fit: Record, method: Method) -> list[str]:
    """Where refits differ from what a user of R might expect."""
    if method.is_wald:
        return []
    if method.test == "f" and not fit.has_pearson_dispersion:
        return [f"The F tests estimate a dispersion, as the quasi{fit.family.name} family does."]
    if fit.specification.firth:
        return ["The likelihoods are penalised, all with the penalty of the largest model."]
    return ["theta is estimated again in each model."] if fit.is_classical and "theta" in fit.family.params else []


def likelihood_ratio(small: Record, big: Record) -> Test:
    return Test.of(2 * (big.loglik - small.loglik), big.n_params - small.n_params)


def nested_test(small: Record, big: Record, test: str, scale: Record) -> Test:
    """Any test but Wald's, from two maxima. Any dispersion from the residuals is that of `scale`."""
    df = big.n_params - small.n_params
    if test != "f" and not (big.has_pearson_dispersion and small.has_pearson_dispersion):
        return (
            Test.of(score_statistic(small, big) if df else np.nan, df)
            if test == "score"
            else likelihood_ratio(small, big)
        )
    gain = score_statistic(small, big) if test == "score" and not big.is_linear else small.deviance - big.deviance
    return scaled_test(gain, df, scale.likelihood.pearson_ratio, scale.df_resid if test == "f" else np.inf)


def scaled_test(gain: float, df: int, dispersion: float, den_df: float) -> Test:
    """A gain in deviance against a dispersion. A perfect fit has no test."""
    return Test.of(gain / dispersion if dispersion > 0 else np.nan, df, den_df)


def change_test(models: Neighbours, current: Terms, term: Term, method: Method) -> Test:
    """Of adding or dropping the term, with the conventions of R's `add1` and `drop1`."""
    other = toggled(current, term)
    here, there = models.maximum(current), models.maximum(other, current)
    small, big = (there, here) if term in current else (here, there)
    df = big.n_params - small.n_params
    if not has_mean_within(small, big):
        return Test.of(np.nan, df)
    if method.is_wald:
        return wald_test(small, models.wald_fit(current if term in current else other), method)
    if method.test == "f":
        return scaled_test(small.deviance - big.deviance, df, big.deviance / big.likelihood.test_df, big.df_resid)
    if method.test == "lrt" and big.family.dispersion == "sigma":
        return likelihood_ratio(small, big)
    return nested_test(small, big, method.test, here)


def wald_test(small: Record, big: Record, method: Method) -> Test:
    found = constraints(small, big)
    return Test.of(np.nan, big.n_params - small.n_params) if found is None else method.wald(big, *found)
