"""Checks of the arguments that the batched calls share."""

from collections.abc import Collection
from typing import Any

import numpy as np

from jaxglm.errors import InputError
from jaxglm.fitting.record import Record


def check_count(n: Any, least: int = 1, name: str = "n") -> int:
    whole = isinstance(n, int | np.integer) or (isinstance(n, float) and n.is_integer())
    if isinstance(n, bool) or not whole or not least <= n < 2**32:
        raise InputError(f"{name} must be a whole number of at least {least}, not {n!r}.")
    return int(n)


def check_estimates(fit: Record, overridden: Collection[str] = ()) -> None:
    """Refuse a fit whose estimates, other than the `overridden` coefficients, describe no model to resample."""
    if not fit.converged:
        raise InputError("The fit did not converge, so it has no estimates to resample from. See its warning.")
    if lost := [name for name in fit.diagnostics.infinite if name not in overridden and name in fit.names]:
        raise InputError(
            f"Separation leaves {', '.join(lost)} with no finite estimate, and every resample would inherit that. Use "
            "jg.bootstrap_lrt or a profile interval, or refit with firth=True."
        )


def seed_words(seed: Any) -> np.ndarray:
    """64 well-mixed bits from any integer, however large or negative."""
    if not isinstance(seed, int | np.integer):
        raise InputError(f"seed must be a whole number, not {seed!r}.")
    return np.random.SeedSequence([int(seed < 0), abs(int(seed))]).generate_state(2)
