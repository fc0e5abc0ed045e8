"""The likelihood-ratio, score, Wald and F tests of a smaller model within a bigger one."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxglm.errors import InputError, check_choice
from jaxglm.fitting import Record, check_likelihood, constraints, score_statistic
from jaxglm.inference.estimands import Estimands, Test, is_separated, jointly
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
    """A test by its plain name. The F test of `lmer` or of a robust fit is Wald's, and has a kind of denominator."""

    test: str
    ddf: str | None = None
    is_robust: bool = False

    @staticmethod
    def choose(fit: Record, test: Any, ddf: str | None = None) -> "Method":
        """Check the caller's choice against the fit, or take R's default."""
        has_f = fit.has_pearson_dispersion or fit.is_linear
        name = ("f" if has_f else "lrt") if test is None else _SPELLINGS.get(str(test).lower(), str(test).lower())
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
        if name == "score" and fit.specification.firth:
            raise InputError("There is no score test with firth=True. Use test='lrt', which is penalised.")
        denominator = fit.ddf_method(ddf)
        if ddf is not None and denominator == "asymptotic":
            return Method("wald" if name == "f" and fit.is_linear else name)
        if ddf is not None and name != "f":
            raise InputError(f"ddf={ddf!r} belongs to the F test, and this is test={name!r}.")
        return Method(name, denominator if name == "f" and fit.is_mixed else None)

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

    def wald(self, fit: Record, contrasts: np.ndarray, values: Any = 0.0) -> Test:
        """The test that independent linear functions of the stacked parameters have these values."""
        ddf: str | None = self.ddf or "asymptotic"
        if self.is_robust and self.ddf:  # A robust covariance brings its own rule, which "residual" turns on.
            ddf = "residual"
        stacked = np.hstack([fit.beta, *fit.estimates.raw_extras])[: contrasts.shape[1]]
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
    return fit.has_pearson_dispersion or (
        fit.is_classical and not fit.family.extra_names and not fit.specification.firth
    )


def method_notes(fit: Record, method: Method) -> list[str]:
    """Which errors a Wald test uses, and where refits differ from what a user of R might expect."""
    if method.is_wald:
        return error_notes(fit)
    if method.test == "f" and not fit.has_pearson_dispersion:
        return [f"The F tests estimate a dispersion, as the quasi{fit.family.name} family does."]
    if fit.specification.firth:
        return ["The likelihoods are penalised, and a test compares them under the bigger model's penalty."]
    return ["theta is estimated again in each model."] if fit.is_classical and "theta" in fit.family.params else []


def likelihood_ratio(small: Record, big: Record) -> Test:
    return Test.of(2 * (big.loglik - small.loglik), big.n_params - small.n_params)


def nested_test(small: Record, big: Record, test: str, scale: Record, score: Callable[[], float] | None = None) -> Test:
    """Any test but Wald's, from two maxima. Any dispersion from the residuals is that of `scale`."""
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
