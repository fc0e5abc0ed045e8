"""Runs the code in the README and the manual, and writes what it prints and draws into the pages.

    python docs/render.py                  # every page
    python docs/render.py docs/index.md    # only these

A page's `python` blocks run in order, in one namespace. As in a notebook, the value of a block's last line is shown.
To show a block's output, put a `text` block after it, which may be empty. To show the figure that it ends with, put
`![what it shows](figures/name.png)` after that. A block that cannot run here is fenced as `py`.
"""

import ast
import contextlib
import io
import re
import shutil
import sys
import tempfile
import textwrap
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from matplotlib.figure import Figure
from PIL import Image

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

BLOCK = re.compile(
    r"^( *)```python\n(?P<code>.*?)^\1```\n"
    r"(?:\n```text\n(?P<output>.*?)^```\n)?"
    r"(?:\n!\[[^]]*\]\((?P<figure>[^)]+)\))?",
    re.MULTILINE | re.DOTALL,
)
TRANSLATIONS = re.compile(r"^\| (?:R|statsmodels) \| jaxglm \|.*\n.*\n(?P<rows>(?:\|.*\n)+)", re.MULTILINE)
CELL_BORDER = re.compile(r"(?<!\\)\|")


class Snippet(NamedTuple):
    lines_above: int
    code: str
    output: re.Match | None = None  # The block, if the page shows its output.
    figure: Path | None = None


def snippets(page: Path) -> list[Snippet]:
    """A page's blocks, and the code in the jaxglm column of its tables of translations, in the order of the page."""
    text = page.read_text(encoding="utf-8")
    found = [
        Snippet(
            text.count("\n", 0, block.start("code")),
            textwrap.dedent(block["code"]),
            None if block["output"] is None else block,
            page.parent / block["figure"] if block["figure"] else None,
        )
        for block in BLOCK.finditer(text)
    ]
    for table in TRANSLATIONS.finditer(text) if page.name.startswith("from-") else ():
        for line, row in enumerate(table["rows"].splitlines(), text.count("\n", 0, table.start("rows"))):
            cell = CELL_BORDER.split(row)[2].replace(r"\|", "|")
            found += [Snippet(line, code) for code in re.findall("`([^`]*)`", cell)]
    return sorted(found, key=lambda snippet: snippet.lines_above)


def run(page: Path) -> list[tuple[Snippet, str, Any]]:
    """Each snippet, with what it printed and the value of its last line. Files that it writes are thrown away."""
    namespace = {"__name__": "__main__"}
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        pd.option_context("display.width", 120, "display.max_columns", 20),
    ):
        shutil.copytree(ROOT / "examples" / "data", "examples/data")
        return [(snippet, *_run_snippet(snippet, page, namespace)) for snippet in snippets(page)]


def _run_snippet(snippet: Snippet, page: Path, namespace: dict) -> tuple[str, Any]:
    statements = ast.parse("\n" * snippet.lines_above + snippet.code, page)
    last = statements.body.pop().value if isinstance(statements.body[-1], ast.Expr) else None
    with _transcript() as printed:
        exec(compile(statements, page, "exec"), namespace)
        value = eval(compile(ast.Expression(last), page, "eval"), namespace) if last else None
        if value is not None and not isinstance(value, Figure):
            print(value)
    return "".join(line.rstrip() + "\n" for line in printed.getvalue().rstrip().splitlines()), value


@contextlib.contextmanager
def _transcript() -> Iterator[io.StringIO]:
    """Collects what is printed, with the warnings that are meant for users."""

    def show(message: Warning, category: type, *where: Any) -> None:
        if issubclass(category, UserWarning):
            print(textwrap.fill(f"{category.__name__}: {message}", 110))

    with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()) as printed:
        warnings.showwarning = show
        yield printed


def render(page: Path) -> None:
    text = page.read_text(encoding="utf-8")
    for snippet, printed, value in reversed(run(page)):
        if snippet.output:
            start, end = snippet.output.span("output")
            text = text[:start] + printed + text[end:]
        if snippet.figure:
            _save_small(value, snippet.figure)
    page.write_text(text, encoding="utf-8")


def _save_small(figure: Figure, path: Path) -> None:
    """A palette makes the file about a third of the size."""
    drawn = io.BytesIO()
    figure.savefig(drawn, dpi=90)
    Image.open(drawn).convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE).save(path, optimize=True)


if __name__ == "__main__":
    for page in [Path(name).resolve() for name in sys.argv[1:]] or PAGES:
        print(page.name, flush=True)
        render(page)
