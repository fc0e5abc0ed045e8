"""BLAS's threads are held back during a fit, and are as the caller had them afterwards."""

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from jaxglm.runtime.blas import one_blas_thread


def counts():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


@pytest.mark.quick
def test_the_last_of_overlapping_holders_lifts_the_limit():
    with threadpool_limits(2, "blas"):
        before, (first, second) = counts(), (one_blas_thread(100, 10_000) for _ in range(2))
        first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
        assert counts() <= {1}
        second.__exit__(ZeroDivisionError, ZeroDivisionError(), None)
        assert counts() == before
        with one_blas_thread(5_000, 10_000):
            assert counts() == before
