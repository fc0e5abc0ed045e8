"""Each smooth's effective degrees of freedom, and Wood's (2013) tests that it is 0."""

from collections.abc import Iterator
from copy import copy
from typing import Any, NamedTuple

import numpy as np

from jaxglm.design.smooths import Smooth
from jaxglm.fitting.columns import Columns
from jaxglm.fitting.derived.chi_square_sums import upper_tail
from jaxglm.fitting.derived.information_shares import LEAST_VARIANCE, InformationShares
from jaxglm.fitting.derived.smoothing import STEP, Smoothing
from jaxglm.fitting.maximise import evaluate
from jaxglm.fitting.naming import smooth_label
from jaxglm.fitting.setup import Setup
from jaxglm.solve.newton import Solution

MAX_TESTED_EFFECTS = 2_000
_MAX_SOLVED = 30_000_000  # the tested effects times all effects
_VANISHED = 1e-4  # edf
_TRIAL_SD = 1e-6  # of standardised effects; so small that their edf is proportional to their variance
_UNREACHED = 1e-20  # the edf at that SD of effects that the other terms leave nothing to fit


class SmoothTests(NamedTuple):
    """An entry for each smooth. `statistic` is F where a scale is estimated, and otherwise chi-square."""

    labels: tuple[str, ...]
    edf: np.ndarray
    ref_df: np.ndarray
    statistic: np.ndarray
    p_value: np.ndarray


class _Test(NamedTuple):
    """The null distribution is that of a sum of chi-squares with these `weights`. p is the mean over `statistics`."""

    ref_df: float
    statistics: tuple[float, ...]
    weights: np.ndarray


_NO_TEST = _Test(np.nan, (np.nan,), np.ones(1))


def smooth_tests(setup: Setup, smoothing: Smoothing) -> SmoothTests:
    """The smooths are listed predictor by predictor, each in the order of its formula."""
    labels, rows = [], []
    df = max(round(smoothing.df_resid), 1) if smoothing.has_scale else np.inf
    for label, edf, (ref_df, statistics, weights) in _tests(setup, smoothing):
        p_value = np.mean([upper_tail(statistic, weights, df) for statistic in statistics])
        labels.append(label)
        rows.append((edf, ref_df, np.mean(statistics) / (max(ref_df, 1) if smoothing.has_scale else 1), p_value))
    return SmoothTests(tuple(labels), *np.array(rows, float).reshape(-1, 4).T)


def _tests(setup: Setup, smoothing: Smoothing) -> Iterator[tuple[str, float, _Test]]:
    owners = zip(["", *setup.submodel_names], setup.model.matrices, setup.columns, setup.problem.positions.coefs)
    for owner, matrix, columns, positions in owners:
        smooths, placed = setup.design.recipe.smooths.get(owner), iter(matrix.smooths)
        for each in smooths.learnt if smooths else ():
            label = smooth_label(setup.problem.family, owner, each.label)
            if each.call.groups:
                yield label, *_of_random_term(setup, smoothing, each.call.node.text, owner)
            else:
                yield label, *_of_columns(smoothing, next(placed), columns, positions)


def _of_columns(smoothing: Smoothing, smooth: Smooth, columns: Columns, positions: np.ndarray) -> tuple[float, _Test]:
    """The edf and the test of a smooth with columns in X.

    The solver's coefficients may mix the smooth's with the parametric ones, so they are mapped to its own first.
    """
    own = np.flatnonzero((columns.kept >= smooth.columns.start) & (columns.kept < smooth.columns.stop))
    shares, (less, more) = smoothing.shares.plain, smoothing.neighbours
    to_coef, from_coef = (np.zeros((len(own), len(shares.covariance))) for _ in range(2))
    to_coef[:, positions], from_coef[:, positions[: len(columns.kept)]] = columns.to_coef[own], columns.root.T[own]

    def edf(at: Any) -> float:
        return float(np.sum(to_coef @ at.covariance * (from_coef @ at.information)))

    if not len(own) or not np.isfinite(smoothing.scale * shares.covariance).all():
        return edf(shares), _NO_TEST
    x, spread = smoothing.maximum.solution.x, to_coef @ shares.covariance
    is_random = smooth.penalties[:, columns.kept[own] - smooth.columns.start].any(0).all()
    if is_random and edf(shares) < _VANISHED:
        # `shares` puts a floor under each variance, and the test has a limit only if the coefficients share it.
        theta, part = smoothing.shares.theta.copy(), smoothing.problem.smoothing_part
        theta[part] = np.hypot(theta[part], LEAST_VARIANCE**0.5)
        x = _evaluated(smoothing, theta).x
    coef = to_coef @ x[: to_coef.shape[1]] / np.sqrt(smoothing.scale)
    if is_random:
        # The information that the random effects leave is the covariance of the score, their own variation included.
        return edf(shares), _fully_penalised(coef, spread @ to_coef.T, spread @ shares.information @ spread.T)
    ref_df = edf(shares) + (edf(more) - edf(less)) / (2 * STEP)
    gram = from_coef @ smoothing.shares.gram @ from_coef.T
    return edf(shares), _partly_penalised(coef, spread @ to_coef.T, gram, ref_df)


def _of_random_term(setup: Setup, smoothing: Smoothing, label: str, owner: str) -> tuple[float, _Test]:
    """The edf and the test of an `re` or `fs` smooth.

    The test needs a dense matrix over the smooth's effects, so one with too many effects has none.
    """
    random, shares = setup.problem.random, smoothing.shares
    assert random is not None
    terms = zip((term for group in setup.groups for term in group.terms), random.terms())
    term, place = next(
        pair for pair in terms if owner in pair[0].targets and any(b.label == label for b in pair[0].bars)
    )
    is_own = np.equal(term.targets, owner)
    edf = float(shares.plain.by_theta[place.theta].sum()) if is_own.all() else np.nan
    n_levels, width = setup.groups[place.factor].n_levels, random.factors[place.factor].width
    chosen = (width * np.arange(n_levels)[:, None] + place.effects.start + np.flatnonzero(is_own)).ravel()
    if not is_own.all() or len(chosen) > min(MAX_TESTED_EFFECTS, _MAX_SOLVED / random.n_effects):
        return edf, _NO_TEST
    theta, at = shares.theta.copy(), smoothing.maximum.solution
    if edf < _VANISHED:
        # As the variance goes to 0 the test becomes the score test, so it is made where the term has a tiny edf.
        theta[place.theta] = _TRIAL_SD
        edfs = _with_theta(shares, theta).at().by_theta[place.theta]
        if not (edfs > _UNREACHED).any():
            return edf, _Test(len(chosen), (0.0,), np.ones(1))
        theta[place.theta] *= np.where(edfs > _UNREACHED, np.sqrt(_VANISHED / edfs.clip(_UNREACHED)), 0)
        at = _evaluated(smoothing, theta)
    effects = at.by_products.effects[place.factor].ravel()[chosen]

    def block(log_t: float) -> np.ndarray:
        """Of (t (I + R) + P)^-1, where R is the precision of the other random terms and P the rest of the penalty."""
        moved, part, growth = theta.copy(), setup.problem.smoothing_part, np.exp(log_t / 2)
        moved[place.theta] *= growth
        moved[part] = np.arcsinh(np.sinh(theta[part]) * growth)
        return _with_theta(shares, moved).of_effects(place.factor, chosen) / growth**2

    # New samples have new effects of the other random terms, so the estimates vary by V (I + R) V = -dV / dlog t.
    less, more = block(-STEP), block(STEP)
    covariance, sampling = (less + more) / 2, (less - more) / (2 * STEP)
    # An effect whose variance has vanished adds nothing to the test, and its difference is only rounding error.
    live = np.diagonal(sampling) > _VANISHED / 100 / len(chosen) * np.diagonal(covariance)
    test = _fully_penalised(
        effects[live] / np.sqrt(smoothing.scale), covariance[live][:, live], sampling[live][:, live]
    )
    return edf, test._replace(ref_df=test.ref_df + (~live).sum())


def _with_theta(shares: InformationShares, theta: np.ndarray) -> InformationShares:
    """The same information beside other penalties, for the methods that take no cached result of the old ones."""
    other = copy(shares)
    other.theta = theta
    return other


def _evaluated(smoothing: Smoothing, theta: np.ndarray) -> Solution:
    """The modes of the coefficients and the effects for other variances."""
    return evaluate(smoothing.problem, np.append(smoothing.maximum.solution.x[: -len(theta)], theta), exact=False)


def _fully_penalised(coef: np.ndarray, covariance: np.ndarray, sampling: np.ndarray) -> _Test:
    """The test of a fully penalised smooth: b'V^-1 b, where b has the covariance `sampling` if the smooth is 0."""
    if not (used := (np.diagonal(covariance) > 0) & (np.diagonal(sampling) > 0)).any():
        return _NO_TEST
    sds, sizes = np.sqrt(np.diagonal(covariance)[used]), np.sqrt(np.diagonal(sampling)[used])
    covariance, sampling = covariance[used][:, used], sampling[used][:, used]
    values, axes = np.linalg.eigh(covariance / sds / sds[:, None])
    whitening = (axes / np.sqrt(values.clip(1e-15))).T / sds
    weights = np.linalg.eigvalsh(whitening @ sampling @ whitening.T)
    # Counted on a scale where heavy smoothing does not hide a direction that the data can reach.
    rank = int((np.linalg.eigvalsh(sampling / sizes / sizes[:, None]) > 1e-7).sum())
    return _Test(rank, (np.sum((whitening @ coef[used]) ** 2),), weights[weights > 1e-12 * weights[-1]])


def _partly_penalised(coef: np.ndarray, covariance: np.ndarray, gram: np.ndarray, ref_df: float) -> _Test:
    """A Wald test of the smooth's values on the rows, with a pseudo-inverse whose rank is the fraction `ref_df`.

    With z the whitened values, k the whole part of the rank and f its fraction, the statistic is
    z_1² + ... + z_k² + f z_(k+1)² + sqrt(2 f (1 - f)) z_k z_(k+1). The sign of the last term is that of an eigenvector
    and so is arbitrary, so there is a statistic for each sign.
    """
    sizes = np.sqrt(np.abs(np.diagonal(gram))) + 1e-300
    values, axes = np.linalg.eigh(gram / sizes / sizes[:, None])
    root = (axes * np.sqrt(values.clip(0))).T * sizes
    values, axes = np.linalg.eigh(root @ covariance @ root.T)
    is_real = values > 1e-13 * values[-1]
    z = ((axes.T @ root @ coef)[is_real] / np.sqrt(values[is_real]))[::-1]
    if not len(z):
        return _NO_TEST
    whole, fraction = divmod(float(np.clip(ref_df, 1, len(z))), 1)
    k, z = int(whole), np.append(z, 0)
    squares, product = z[:k] @ z[:k] + fraction * z[k] ** 2, np.sqrt(2 * fraction * (1 - fraction)) * z[k - 1] * z[k]
    weights = np.append(np.ones(k - 1), (1 + fraction + np.array([1, -1]) * np.sqrt(1 - fraction**2)) / 2)
    return _Test(ref_df, (squares + product, squares - product), weights[weights > 0])
