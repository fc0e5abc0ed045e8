"""The likelihood-ratio, score, Wald and F tests of a smaller model within a bigger one."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxglm.errors import InputError, check_choice
from jaxglm.fitting import Component, Record, check_likelihood, constraints, score_statistic
from jaxglm.inference.estimands import Estimands, Test, is_separated, jointly, stacked_values
from jaxglm.inference.wald.coefficients import METHOD_NAMES, error_notes

_SPELLINGS = {"lr": "lrt", "rao": "score"}
_TITLES = {
    "f": "F tests",
    "lrt": "likelihood-ratio tests",
    "chisq": "chi-square tests of the scaled deviance",
    "score": "score tests",
    "wald": "Wald chi-square tests",
}


class Method(NamedTuple):
    """Which test to make.

    Attributes:
        test: One of "f", "lrt", "chisq", "score" and "wald".
        ddf: The rule for the denominator, if this is the Wald F test that `lmer` and robust fits have. It is None for
            an F test that compares deviances, and for every other test.
    """

    test: str
    ddf: str | None = None
    is_robust: bool = False

    @staticmethod
    def choose(fit: Record, test: Any, ddf: str | None = None, of_terms: bool = True) -> "Method":
        """Check the caller's choice against the fit, or take R's default. `of_terms` is for tests within one fit."""
        has_f, obstacle = fit.ddf_method(None) != "asymptotic", why_not_refitted(fit)
        name = "f" if has_f else "wald" if obstacle else "lrt"
        name = name if test is None else _SPELLINGS.get(str(test).lower(), str(test).lower())
        check_choice("test", name, _TITLES)
        if fit.estimates.robust is not None:
            return Method._robust(fit, None if test is None else name, ddf)
        name = "lrt" if name == "chisq" and not fit.family.quasi else name
        if name == "f" and not (has_f or has_comparable_deviance(fit)):
            raise InputError(
                f"The F test needs a dispersion estimated from the residuals, which this {fit.family.name} {fit.kind} "
                "does not have. Use test='lrt' or test='wald'."
            )
        if name == "lrt":
            check_likelihood(fit)
        if obstacle and of_terms and name in ("lrt", "score"):
            raise InputError(f"{obstacle} Use test='wald', or fit both models and pass them to jg.anova.")
        if name == "score" and fit.specification.firth:
            raise InputError("There is no score test with firth=True. Use test='lrt', which is penalised.")
        denominator = fit.ddf_method(ddf)
        if ddf is not None and denominator == "asymptotic":
            return Method("wald" if name == "f" and (fit.is_linear or not fit.is_classical) else name)
        if ddf is not None and name != "f":
            raise InputError(f"ddf={ddf!r} belongs to the F test, and this is test={name!r}.")
        is_wald = not fit.is_classical or bool(obstacle and of_terms)
        return Method(name, denominator if name == "f" and is_wald else None)

    @staticmethod
    def for_terms(fit: Record, test: Any, ddf: str | None, component: Any) -> "Method":
        """As `choose`. The F test of a Gaussian model with a covariance is for the mean, and not for sigma's terms."""
        if component is None or not fit.has_residual_structure:
            return Method.choose(fit, test, ddf)
        method = Method.choose(fit, "lrt" if test is None and not fit.estimates.robust else test, ddf)
        if method.ddf or method.is_robust:
            raise InputError(f"The terms of {component} have no F test and no robust one. Use test='lrt' or 'wald'.")
        return method

    @staticmethod
    def _robust(fit: Record, name: str | None, ddf: str | None) -> "Method":
        if name in ("lrt", "score"):
            raise InputError(
                f"test={name!r} rests on the model's own variance, and this fit is robust. Leave out test= for Wald's "
                "test with the robust covariance, or test the fit from before .robust()."
            )
        rule = fit.df_rule(ddf)
        if name == "f" and rule == "asymptotic" and ddf is None:
            raise InputError("This robust fit has z tests. Use test='wald', or ddf='residual' for an F test.")
        is_chi_square = name in ("wald", "chisq") or rule == "asymptotic"
        return Method("wald", None, True) if is_chi_square else Method("f", rule, True)

    @property
    def is_wald(self) -> bool:
        """Whether the test needs the bigger model alone."""
        return self.test == "wald" or self.ddf is not None

    @property
    def title(self) -> str:
        return "robust " * self.is_robust + _TITLES[self.test] + (f" with {METHOD_NAMES[self.ddf]}" if self.ddf else "")

    @property
    def is_small_sample(self) -> bool:
        """Whether this is the F test of a Gaussian model with a covariance, whose hypotheses are those of SAS."""
        return self.ddf is not None and not self.is_robust

    def wald(self, fit: Record, contrasts: np.ndarray, values: Any = 0.0) -> Test:
        """The test that independent linear functions of the stacked parameters have these values."""
        ddf: str | None = self.ddf or "asymptotic"
        if self.is_robust and self.ddf:  # A robust covariance brings its own rule, which "residual" turns on.
            ddf = "residual"
        stacked = stacked_values(fit)[: contrasts.shape[1]]
        distances = np.where(is_separated(fit, contrasts), np.nan, contrasts @ stacked - values)
        return jointly(Estimands(distances, contrasts), fit.uncertainty(ddf))

    @property
    def columns(self) -> list[str]:
        return [name for name in Test._fields if name != "den_df" or self.test == "f"]

    def cells(self, test: Test) -> dict[str, float]:
        """A test as part of a table's row."""
        return {name: getattr(test, name) for name in self.columns}


def has_comparable_deviance(fit: Record) -> bool:
    """Whether differences of deviance are the test, which they are not if a parameter of the deviance is refitted."""
    estimated = set(fit.family.extra_names) - {*fit.family.means, *(fit.specification.fixed or ())}
    return fit.has_pearson_dispersion or (fit.is_classical and not estimated and not fit.specification.firth)


def has_sums_of_squares(fit: Record) -> bool:
    """Whether R's tables would show them, as they do for `lm` and `nls`."""
    return fit.has_pearson_dispersion and fit.kind in ("lm", "nls") and fit.family.dispersion == "sigma"


def why_not_refitted(fit: Record) -> str:
    """Why the fit's terms are tested within the fit alone, or nothing if models with other terms can be compared."""
    if fit.specification.log_prior is not None:
        return "A fit with log_prior does not maximise the likelihood, and its prior may name any coefficient."
    if fit.is_additive:
        return "A gam chooses its smoothness again with every change, so its likelihoods give no exact test."
    return ""


def check_refitted(fit: Record, caller: str) -> None:
    if obstacle := why_not_refitted(fit):
        raise InputError(f"{caller} compares many refits, which this fit does not allow. {obstacle} Use jg.compare.")


def check_constraints(fit: Record, part: Component, method: Method, adds: bool = False) -> None:
    """Refuse Wald's and the score test where a smaller model is not the fit with some coefficients at 0."""
    if not (fit.family.ordinal and (method.is_wald or method.test == "score")) or part.is_mean:
        return
    if adds or set(part.formula(fit).terms) & set(fit.recipe.formula.terms):
        raise InputError(
            "A term that leaves the thresholds may stay in the main formula, so only likelihoods test it. Use "
            f"test='lrt'{' before .robust()' * method.is_robust}, or equate its coefficients with jg.hypothesis."
        )


def method_notes(fit: Record, method: Method) -> list[str]:
    """Which errors a Wald test uses, and where refits differ from what a user of R might expect."""
    if method.is_wald:
        return error_notes(fit)
    if method.test == "f" and not fit.has_pearson_dispersion:
        return [f"The F tests estimate a dispersion, as the quasi{fit.family.name} family does."]
    if fit.specification.firth:
        return ["The likelihoods are penalised, and a test compares them under the bigger model's penalty."]
    is_refitted = fit.is_classical and "theta" in fit.family.params and not has_comparable_deviance(fit)
    return ["theta is estimated again in each model."] * is_refitted


def likelihood_ratio(small: Record, big: Record) -> Test:
    return Test.of(2 * (big.loglik - small.loglik), big.n_params - small.n_params)


def nested_test(small: Record, big: Record, test: str, scale: Record, score: Callable[[], float] | None = None) -> Test:
    """Any test but Wald's, from two maxima. A dispersion that is estimated from the residuals is taken from `scale`."""
    df, score = big.n_params - small.n_params, score or (lambda: score_statistic(small, big))
    if test != "f" and not (big.has_pearson_dispersion and small.has_pearson_dispersion):
        return Test.of(score() if df else np.nan, df) if test == "score" else likelihood_ratio(small, big)
    gain = score() if test == "score" and not big.is_linear else small.deviance - big.deviance
    dispersion = scale.dispersion if scale.has_pearson_dispersion else scale.likelihood.pearson_ratio
    return scaled_test(gain, df, dispersion, scale.df_resid if test == "f" else np.inf)


def scaled_test(gain: float, df: int, dispersion: float, den_df: float) -> Test:
    """A gain in deviance against a dispersion. A perfect fit has no test."""
    return Test.of(gain / dispersion if dispersion > 0 else np.nan, df, den_df)


def wald_test(small: Record, big: Record, method: Method) -> Test:
    found = constraints(small, big)
    return Test.of(np.nan, big.n_params - small.n_params) if found is None else method.wald(big, *found)
