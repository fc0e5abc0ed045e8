"""The layers, what importing costs, and what it leaves alone."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import jaxglm as jg
from jaxglm import fitting

LAYERS = ["importing", "errors", "habits", "runtime", "families", "design", "model", "solve", "display", "fitting"]
LAYERS += ["simulation", "inference", "report", "saving", "jax_layer", "fit", "api", "sklearn"]
ANALYSES = ["simulation", "inference", "report", "sklearn"]
SOLVERS_OWN = {"setup", "problem", "solution", "x_cov", "x_root", "observed_cov", "__dict__"}
ROOT = Path(jg.__file__).parent


def trees(layer):
    for path in [*(ROOT / layer).rglob("*.py"), *ROOT.glob(f"{layer}.py")]:
        yield path, ast.parse(path.read_text(encoding="utf-8"))


def imports(tree):
    """Every module and name that is imported, inside functions too."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((alias.name, None) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ((node.module, alias.name) for alias in node.names)


def test_every_module_is_in_a_layer():
    assert {path.stem for path in ROOT.iterdir()} - {"__init__", "__pycache__", "py"} == set(LAYERS)


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_earlier_ones(layer):
    allowed = LAYERS[: LAYERS.index(layer) + 1]
    for path, tree in trees(layer):
        for top, *rest in (f"{module}.{name}".split(".") for module, name in imports(tree)):
            assert top != "jaxglm" or rest[0] in allowed, f"{path.name} imports {rest[0]}"
            assert (layer, top) != ("design", "jax"), path.name


@pytest.mark.parametrize("layer", ANALYSES)
def test_an_analysis_sees_no_solver(layer):
    for path, tree in trees(layer):
        for module, name in imports(tree):
            assert not module.startswith(("jaxglm.model", "jaxglm.solve", "jaxglm.fitting.")), f"{path.name}: {module}"
            assert module != "jaxglm.fitting" or name in fitting.__all__, f"{path.name}: {name}"
        attributes = {node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
        assert not attributes & SOLVERS_OWN, path.name
        assert "vars" not in {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}, path.name


def test_no_modules_import_each_other_in_a_circle():
    files = {".".join(path.relative_to(ROOT.parent).with_suffix("").parts): tree for path, tree in trees("")}
    graph = {
        own: {target for module, name in imports(tree) for target in (module, f"{module}.{name}") if target in files}
        for own, tree in files.items()
    }
    assert len(list(TopologicalSorter(graph).static_order())) == len(files)


@pytest.mark.parametrize("layer", ["simulation", "inference", "report"])
def test_every_result_that_prints_is_a_result_and_so_has_html(layer):
    for path, tree in trees(layer):
        assert "__repr__" not in {node.name for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)}, path.name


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


@pytest.mark.parametrize("before", ["pass", "gc.disable()", "gc.freeze()"])
def test_importing_leaves_the_garbage_collector_as_it_was(before):
    state = "gc.isenabled(), gc.get_threshold(), gc.get_freeze_count() > 0"
    script = f"import gc; {before}; state = {state}; import jaxglm; assert state == ({state})"
    subprocess.run([sys.executable, "-c", script], check=True)
