"""What became of each replicate, and telling the user."""

import numpy as np
import pandas as pd

from jaxglm.errors import ConvergenceWarning, warn
from jaxglm.solve.doubts import SINGULAR_SD

STATUSES = ("ok", "boundary", "separated", "lost level", "not converged", "invalid draw")
"""The first two are results and the others failures. An invalid draw is one at a mean that the family cannot have."""
OK, BOUNDARY, SEPARATED, LOST_LEVEL, NOT_CONVERGED, INVALID_DRAW = range(len(STATUSES))

_TOLERATED = 0.02


def is_valid(y: np.ndarray) -> np.ndarray:
    """Which of a batch of responses are valid draws. One of several columns may be infinite, as a censored end is."""
    y = np.asarray(y)
    return np.isfinite(y).all(1) if y.ndim == 2 else ~np.isnan(y).any((1, 2))


def judge(y: np.ndarray | None, converged: np.ndarray, least_sds: np.ndarray) -> np.ndarray:
    """The status codes of a batch, from its responses if they were drawn."""
    invalid = False if y is None else ~is_valid(y)
    return np.select(
        [invalid, ~converged, (least_sds < SINGULAR_SD).any(1)], [INVALID_DRAW, NOT_CONVERGED, BOUNDARY], OK
    )


def as_series(codes: np.ndarray, index: pd.Index | None = None) -> pd.Series:
    return pd.Series(pd.Categorical.from_codes(codes, STATUSES), index, name="status")


def count_failed(status: pd.Series) -> int:
    return int((status.cat.codes > BOUNDARY).sum())


def describe(status: pd.Series, unit: str = "replicates") -> str:
    """Such as "1,000 replicates, 212 on a boundary, 3 failed (2 separated, 1 not converged)"."""
    counts = np.bincount(status.cat.codes, minlength=len(STATUSES))
    causes = ", ".join(f"{count:,} {name}" for name, count in zip(STATUSES[2:], counts[2:]) if count)
    boundary = f"{counts[BOUNDARY]:,} on a boundary, " if counts[BOUNDARY] else ""
    return f"{len(status):,} {unit}, {boundary}{count_failed(status):,} failed" + (f" ({causes})" if causes else "")


def warn_of_failures(status: pd.Series) -> None:
    """Failures are seldom a random sample of the replicates, so more than a few can bias the rest."""
    if count_failed(status) > _TOLERATED * len(status):
        text = f"Of {describe(status)}. The result may be biased: see its .status, and consider a simpler model."
        warn(text, ConvergenceWarning)
