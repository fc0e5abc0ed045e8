"""The code in the README and the manual runs. A block that cannot run here is fenced as `py`, not `python`."""

import re
import shutil
import textwrap
from pathlib import Path

import pytest
from datasets import FOLDERS

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^( *)```python\n(?P<code>.*?)^\1```", re.MULTILINE | re.DOTALL)
TRANSLATIONS = re.compile(r"^\| R \| jaxglm \|.*\n.*\n(?P<rows>(?:\|.*\n)+)", re.MULTILINE)
CELL = re.compile(r"(?:`[^`]*`|[^|`])+")


def read(name):
    return (ROOT / name).read_text(encoding="utf-8")


def snippets(page):
    """(Lines above, code) of each block, and in from-r.md of each translation, in the order of the page."""
    text = read(page)
    found = [(text.count("\n", 0, m.start("code")), textwrap.dedent(m["code"])) for m in BLOCK.finditer(text)]
    for table in TRANSLATIONS.finditer(text) if page == "docs/from-r.md" else ():
        for line, row in enumerate(table["rows"].splitlines(), text.count("\n", 0, table.start("rows"))):
            found += [(line, code) for code in re.findall("`([^`]*)`", CELL.findall(row)[1])]
    return sorted(found, key=lambda snippet: snippet[0])


PAGES = sorted(f"docs/{path.name}" for path in (ROOT / "docs").glob("*.md"))


@pytest.mark.filterwarnings("error::jaxglm.ConvergenceWarning")
@pytest.mark.usefixtures("restore_x64")
@pytest.mark.parametrize("page", [page for page in ["README.md", *PAGES] if snippets(page)])
def test_a_page_runs(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples" / "data", tmp_path / "examples" / "data")
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for lines_above, code in snippets(page):
        exec(compile("\n" * lines_above + code, str(ROOT / page), "exec"), namespace)


def test_every_page_is_in_the_navigation():
    assert sorted(re.findall(r"[\w-]+\.md", read("mkdocs.yml"))) == sorted(Path(page).name for page in PAGES)


def test_every_data_set_is_credited():
    credits = read("docs/data.md")
    names = [path.stem for folder in FOLDERS for path in folder.glob("*.csv")]
    assert [name for name in names if f"`{name}`" not in credits] == []
