"""Each row's expected information about its predictor, by quadrature over the responses that it could have had.

Where a density is not log-concave, the observed curvature is negative on some rows and large on others, so a leverage
made of it would describe the response rather than the design.
"""

from typing import Any

import jax
import numpy as np
from scipy.special import expit, logit

from jaxglm.design.row_products import runs
from jaxglm.families import Family
from jaxglm.fitting.pointwise import pointwise

_STEPS = np.sinh(np.linspace(-4.7, 4.7, 48))  # in SDs: close together at the centre, and out to 55 for heavy tails
_SMALL_COUNTS = np.arange(12.0)
_SHARES = np.linspace(0, 1, 14)[1:-1]  # log-spaced nodes between those and the centre, for skewed counts


def expected_curvature(family: Family, eta: np.ndarray, raw: tuple[Any, ...], trials: Any, weights: Any) -> np.ndarray:
    """It is NaN on a row where the nodes miss the distribution, as they can if `mu` is not on the response's scale."""
    rows, found = (eta, raw, trials, weights if family.uses_weights else None), np.empty(len(eta))
    for span in runs(len(eta), len(_STEPS) + len(_SMALL_COUNTS) + len(_SHARES)):
        found[span] = _average(family, *jax.tree.map(lambda a, span=span: a[span, None] if np.ndim(a) else a, rows))
    return found if weights is None or family.uses_weights else found * weights


@np.errstate(all="ignore")
def _average(family: Family, eta: np.ndarray, raw: tuple[Any, ...], trials: Any, weights: Any) -> np.ndarray:
    """The mean curvature over each row's nodes. The arguments are shaped (rows, 1), to broadcast against the nodes."""
    base, of_base = family, raw
    while base.traits.inner is not None:
        base, of_base = base.traits.inner, base.inner_raw(of_base)
    centre, slope = pointwise(base, ("mean", "mean_slope"), eta, of_base, None, trials, weights)
    typical = np.round(centre) if family.discrete else centre
    (curvature,) = pointwise(base, ("curvature",), eta, of_base, typical, trials, weights)
    # The change in the mean that one observation can just detect is about an SD, and exists for heavy tails too.
    spread = np.abs(slope) / np.sqrt(np.abs(curvature))
    y, widths = _counts(family, centre, spread, trials) if family.discrete else _points(family, centre, spread)
    log_density, curvature = pointwise(
        family, ("log_density", "curvature"), np.broadcast_to(eta, y.shape), raw, y, trials, weights
    )
    masses = np.exp(log_density) * widths
    masses = np.where(np.isfinite(masses * curvature) & family.support.contains(y.ravel()).reshape(y.shape), masses, 0)
    total = masses.sum(1)
    return np.where(np.abs(total - 1) < 0.1, np.where(masses > 0, masses * curvature, 0).sum(1) / total, np.nan)


def _counts(family: Family, centre: np.ndarray, spread: np.ndarray, trials: Any) -> tuple[np.ndarray, np.ndarray]:
    """The nodes for a count, which are whole numbers in order, and how many counts each node stands for."""
    high = family.support.high if not family.uses_trials else 1.0 if trials is None else trials
    near = np.round(centre + np.nan_to_num(spread, nan=1.0, posinf=1.0).clip(1) * _STEPS)
    small = np.broadcast_to(_SMALL_COUNTS, (len(near), len(_SMALL_COUNTS)))
    between = np.round(_SMALL_COUNTS[-1] ** (1 - _SHARES) * centre.clip(1) ** _SHARES)
    y = np.sort(np.hstack([small, between, near]), axis=1)
    y = y.clip(0.0 if family.support.zero else family.support.low, high)
    ends = np.hstack([y[:, :1] - 1, y, y[:, -1:] + 1])
    return y, (ends[:, 2:] - ends[:, :-2]) / 2


def _points(family: Family, centre: np.ndarray, spread: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and weights of the trapezoid rule, on a scale that has no bounds. The last is any point mass at 0."""
    low, high, widths = family.support.low, family.support.high, np.gradient(_STEPS)
    if np.isinf(low):
        y, widths = centre + spread * _STEPS, spread * widths
    elif np.isinf(high):
        scale = spread / (centre - low)
        above = (centre - low) * np.exp(scale * _STEPS)
        y, widths = low + above, above * scale * widths
    else:
        share = (centre - low) / (high - low)
        scale = spread / (centre - low) / (1 - share)
        shares = expit(logit(share) + scale * _STEPS)
        y, widths = low + (high - low) * shares, (high - low) * shares * (1 - shares) * scale * widths
    at_zero = float(family.traits.zero_mass)
    widths, one_more = widths * ((y != 0) | (not at_zero)), [(0, 0), (0, 1)]
    return np.pad(y, one_more), np.pad(widths, one_more, constant_values=at_zero)
