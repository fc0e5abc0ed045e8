import jax
import matplotlib
import pytest

matplotlib.use("Agg")


@pytest.fixture
def restore_x64():
    """For users' code that switches 64-bit mode on, as the JAX layer asks it to."""
    before = jax.config.jax_enable_x64
    yield
    jax.config.update("jax_enable_x64", before)
