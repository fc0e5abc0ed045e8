"""Every script in examples/ runs, from another directory."""

import runpy
import sys
from contextlib import chdir
from pathlib import Path
from unittest import mock

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"
SCRIPTS = sorted(path.name for path in EXAMPLES.glob("*.py"))


@pytest.mark.filterwarnings("error::jaxglm.ConvergenceWarning")
@pytest.mark.usefixtures("restore_x64")
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.quick] * (name == "sleepstudy.py")) for name in SCRIPTS]
)
def test_a_script_prints_and_writes_only_the_figure_asked_for(name, tmp_path, capsys):
    figures = ["figure.png"] if name[0].isdigit() else []
    with chdir(tmp_path), mock.patch.object(sys, "argv", [name, *figures]):  # monkeypatch would turn the cache off
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
    assert capsys.readouterr().out.strip()
    assert [path.name for path in tmp_path.iterdir()] == figures


def test_the_readme_lists_every_script():
    readme = (EXAMPLES / "README.md").read_text(encoding="utf-8")
    assert [name for name in SCRIPTS if f"({name})" not in readme] == []
