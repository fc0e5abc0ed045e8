"""Holding BLAS to one thread while a fit does its middling algebra.

NumPy and SciPy each bring a pool of threads that go on spinning after a call. They then take the cores from XLA and
from each other, which can make a fit with a few hundred columns three times slower.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

THREADED_ORDER = 1000  # matrices of this order repay their threads
_LEAST_WORK = 200_000  # multiplications; below it BLAS starts no threads

_pools = cache(ThreadpoolController)
_lock, _limit, _n_holders = threading.Lock(), ExitStack(), 0


@contextmanager
def one_blas_thread(order: int, n_rows: int) -> Iterator[None]:
    """For work on matrices of this order. The limit is the whole process's, so the last holder lifts it."""
    global _n_holders
    if order >= THREADED_ORDER or n_rows * order**2 < _LEAST_WORK:
        yield
        return
    with _lock:
        if not _n_holders:
            _limit.enter_context(_pools().limit(limits=1, user_api="blas"))
        _n_holders += 1
    try:
        yield
    finally:
        with _lock:
            _n_holders -= 1
            if not _n_holders:
                _limit.close()
