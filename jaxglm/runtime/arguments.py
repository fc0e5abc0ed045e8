"""Checks of the arguments that the batched calls share."""

from typing import Any

import numpy as np

from jaxglm.errors import InputError


def check_count(n: Any, least: int = 1, name: str = "n") -> int:
    whole = isinstance(n, int | np.integer) or (isinstance(n, float) and n.is_integer())
    if isinstance(n, bool) or not whole or not least <= n < 2**32:
        raise InputError(f"{name} must be a whole number of at least {least}, not {n!r}.")
    return int(n)


def seed_words(seed: Any) -> np.ndarray:
    """64 well-mixed bits from any integer, however large or negative."""
    if not isinstance(seed, int | np.integer):
        raise InputError(f"seed must be a whole number, not {seed!r}.")
    return np.random.SeedSequence([int(seed < 0), abs(int(seed))]).generate_state(2)
