"""The layers, what importing costs, and what it leaves alone."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import jaxglm as jg

LAYERS = ["errors", "families", "design", "model", "solve", "fitting", "inference", "simulation", "report"]
ROOT = Path(jg.__file__).parent


def imported_at_top(path):
    for node in ast.parse(path.read_text(encoding="utf-8")).body:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("layer", LAYERS[1:])
def test_a_layer_imports_only_earlier_ones(layer):
    allowed = LAYERS[: LAYERS.index(layer) + 1]
    for path in (ROOT / layer).rglob("*.py"):
        for top, *rest in (name.split(".") for name in imported_at_top(path)):
            assert top != "jaxglm" or rest[0] in allowed, f"{path.name} imports {rest[0]}"
            assert (layer, top) != ("design", "jax"), path.name


def test_every_export_exists():
    assert all(getattr(jg, name) is not None for name in jg.__all__)


@pytest.mark.quick
def test_a_fit_and_its_summary_change_no_jax_setting_and_import_nothing_heavy():
    script = """
import sys, jax, numpy as np
before = dict(jax.config.values)
import jaxglm as jg
rng = np.random.default_rng(0)
data = {"y": rng.normal(size=40) + np.arange(40) % 5, "x": rng.normal(size=40), "g": np.arange(40) % 5}
assert "Random effects" in str(jg.lmer("y ~ x + (1|g)", data).summary())
assert dict(jax.config.values) == before
assert jax.numpy.ones(1).dtype == "float32"
heavy = {"matplotlib", "optax", "blackjax", "scipy.stats", "scipy.optimize", "tqdm", "sklearn"} & set(sys.modules)
assert not heavy, heavy
"""
    subprocess.run([sys.executable, "-c", script], check=True)
