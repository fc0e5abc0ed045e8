import gc
import os
import tempfile
from unittest import mock

import jax
import matplotlib
import pytest

from jaxglm.runtime.programs import COMPILER_OPTIONS

matplotlib.use("Agg")
gc.set_threshold(100_000, 20, 20)  # tracing makes so many objects that the usual passes take a tenth of the time
# Some tests ask for equal bits, which a GPU's sums do not give. benchmarks/devices.py is the check for one.
os.environ.setdefault("JAX_PLATFORMS", "cpu")
jax.config.update("jax_platforms", os.environ["JAX_PLATFORMS"])


def pytest_configure(config):
    """One new cache folder for the run, which parallel workers and subprocesses inherit, and quick compilation.

    Nearly all of the tests' time is compilation, and unoptimised machine code takes a third less of it. The quick
    subset runs with the options that users have.
    """
    if config.option.markexpr != "quick":
        jax.config.update("jax_disable_most_optimizations", True)
        COMPILER_OPTIONS["xla_backend_optimization_level"] = 0
        if "xla_cpu_use_fusion_emitters" in COMPILER_OPTIONS:  # for the tests' own `jit` and eager operations too
            os.environ.setdefault("XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false")
    if not hasattr(config, "workerinput"):
        folder = tempfile.TemporaryDirectory(prefix="jaxglm-tests-", ignore_cleanup_errors=True)
        config.add_cleanup(folder.cleanup)
        os.environ["JAXGLM_CACHE"] = folder.name


@pytest.fixture(autouse=True)
def no_cache_for_patched_code(request):
    """The cache knows the package by its source files, so it would not notice a patched constant."""
    with mock.patch.dict(os.environ, {"JAXGLM_CACHE": "off"} if "monkeypatch" in request.fixturenames else {}):
        yield


@pytest.fixture
def restore_x64():
    """For users' code that switches 64-bit mode on, as the JAX layer asks it to."""
    before = jax.config.jax_enable_x64
    yield
    jax.config.update("jax_enable_x64", before)
