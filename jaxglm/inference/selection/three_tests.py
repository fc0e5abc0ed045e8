"""The likelihood-ratio, score, Wald and F tests of a smaller model within a bigger one."""

from typing import Any, NamedTuple

import numpy as np

from jaxglm.errors import InputError, check_choice
from jaxglm.fitting import uncertainty
from jaxglm.fitting.columns import Columns
from jaxglm.fitting.maximise import evaluate
from jaxglm.fitting.record import Record
from jaxglm.inference.comparison import check_likelihood
from jaxglm.inference.nesting import coordinates_in, offset_shift
from jaxglm.inference.selection.refits import overlap
from jaxglm.inference.wald.coefficients import METHOD_NAMES
from jaxglm.inference.wald.contrasts import Test, Wald, ddf_method, independent_rows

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
        denominator = ddf_method(fit, ddf)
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

    def wald(self, fit: Record) -> Wald:
        return Wald.of(fit, self.ddf or "asymptotic")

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
        return Test.of(_score(small, big) if df else np.nan, df) if test == "score" else likelihood_ratio(small, big)
    gain = _score(small, big) if test == "score" and not big.is_linear else small.deviance - big.deviance
    return scaled_test(gain, df, scale.pearson_ratio, scale.df_resid if test == "f" else np.inf)


def scaled_test(gain: float, df: int, dispersion: float, den_df: float) -> Test:
    """A gain in deviance against a dispersion. A perfect fit has no test."""
    return Test.of(gain / dispersion if dispersion > 0 else np.nan, df, den_df)


def embedding(small: Columns, big: Columns, n_rows: int) -> np.ndarray | None:
    """The bigger model's part of x for each direction of the smaller's; None if one is beyond its reach."""
    rank = len(small.kept)
    if small.frame is big.frame:
        mapping = overlap(big, small)[:, :rank]
        return mapping if abs((mapping**2).sum() - rank) < 1e-9 * (1 + rank) else None
    parts = [coordinates_in(big, small.times(unit, n_rows)) for unit in np.eye(rank, small.predictor.width)]
    return None if any(part is None for part in parts) else np.array(parts).reshape(rank, big.predictor.width).T


def constraints(small: Columns, big: Columns, n_rows: int) -> np.ndarray | None:
    """The contrasts of the bigger model's coefficients that the smaller one sets to 0."""
    if small.frame is big.frame and np.isin(small.kept, big.kept).all():
        return np.eye(len(big.names))[np.setdiff1d(big.kept, small.kept)]
    if (mapping := embedding(small, big, n_rows)) is None:
        return None
    rank, contrasts = len(big.kept), np.zeros((len(big.kept) - len(small.kept), len(big.names)))
    rows = np.linalg.svd(mapping[:rank])[0][:, len(small.kept) :].T @ big.root
    rows[np.abs(rows) < 1e-9 * np.linalg.norm(big.root, axis=0)] = 0
    # Each row is solved for one coefficient, so that dropping columns gives plain rows of the identity.
    pivots = independent_rows(rows.T)
    contrasts[:, big.kept] = np.linalg.solve(rows[:, pivots], rows)
    return contrasts


def _score(small: Record, big: Record) -> float:
    """Rao's statistic, at unit dispersion. Only the setup of `big` is used."""
    problem, own, mean = big.setup.problem, small.setup.columns[0], big.setup.columns[0]
    mapping, shift = embedding(own, mean, big.setup.design.n_rows), offset_shift(small, big, mean)
    if mapping is None or shift is None:
        return np.nan
    width, rest = mean.predictor.width, small.solution.x[own.predictor.width :]
    part = mapping @ small.solution.x[: len(own.kept)] + shift
    x = np.concatenate([part, np.zeros(1) if big.has_pearson_dispersion else rest])
    at = evaluate(problem, x)
    information, free = np.asarray(at.curvature), problem.free
    if big.is_classical or big.is_linear:  # the expected information, in which the mean is orthogonal to the rest
        plain = big.is_linear or uncertainty.has_observed_equal_expected(problem)
        information = information[:width, :width] if plain else uncertainty.expected_information_at(problem, x)
        free = free[:width]
    gradient = at.gradient[: len(free)]
    return float(gradient @ uncertainty.invert_information(information, free, width) @ gradient)
