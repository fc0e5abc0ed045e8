"""The code in the README and the manual runs, and prints what the pages show. docs/render.py updates them."""

import math
import re
from decimal import Decimal

import pytest
from datasets import FOLDERS
from matplotlib.figure import Figure
from render import CELL_BORDER, PAGES, ROOT, run, snippets

import jaxglm as jg

NUMBER = r"-?\d+(?:\.\d+)?(?:e[-+]?\d+)?"
WORD = r"[^\W\d]+"


def read(name):
    return (ROOT / name).read_text(encoding="utf-8")


def agree(shown, printed, simulated=False):
    """Whether two outputs have the same words, and the same numbers but for what another processor or JAX may change.

    A simulation can take another course after one rounding error, so only its words and its layout are compared.
    """
    shown_numbers, printed_numbers = (re.findall(NUMBER, text.replace(",", "")) for text in (shown, printed))
    shown_words, printed_words = (re.findall(WORD, re.sub(NUMBER, " ", text)) for text in (shown, printed))
    return (
        shown_words == printed_words
        and len(shown_numbers) == len(printed_numbers)
        and (simulated or all(map(close, shown_numbers, printed_numbers)))
    )


def close(shown, printed):
    places = min(-Decimal(number).as_tuple().exponent for number in (shown, printed))
    rounding = 1.01 * 10.0**-places if places > 0 else 0
    return math.isclose(float(shown), float(printed), rel_tol=2e-3, abs_tol=max(rounding, 1e-6))


@pytest.mark.filterwarnings("error::jaxglm.ConvergenceWarning")
@pytest.mark.usefixtures("restore_x64")
@pytest.mark.parametrize("page", [page for page in PAGES if snippets(page)], ids=lambda page: page.name)
def test_a_page_runs_and_shows_what_it_prints(page):
    for snippet, printed, value in run(page):
        where = f"{page.name}, line {snippet.lines_above}: run python docs/render.py {page.relative_to(ROOT)}"
        if snippet.output:
            assert printed and agree(snippet.output["output"], printed, "seed=" in snippet.code), f"{where}\n{printed}"
        if snippet.figure:
            assert isinstance(value, Figure) and snippet.figure.exists(), where


def test_stale_output_is_told_from_rounding():
    shown = "Days  10.47  0.07  17  3.26e-06  ***"
    assert agree(shown, "Days 10.468 0.08 17 3.27e-06 ***")
    for old, new in [("Days", "Weeks"), ("10.47", "10.57"), ("10.47", "-10.47"), ("17", "18"), (" 0.07", "")]:
        assert not agree(shown, shown.replace(old, new))
    assert agree(shown, shown.replace("10.47", "12.5"), simulated=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_tables_render_on_github(page):
    """GitHub ends a cell at any bar without a backslash, even within code."""
    prose = re.sub(r"^```.*?^```", "", read(page), flags=re.MULTILINE | re.DOTALL)
    for table in re.findall(r"(?:^\|.*\n)+", prose, re.MULTILINE):
        header, *rows = table.splitlines()
        assert [row for row in rows if len(CELL_BORDER.findall(row)) != len(CELL_BORDER.findall(header))] == []


@pytest.mark.parametrize("contents, link", [("mkdocs.yml", r"([\w-]+\.md)"), ("README.md", r"docs/([\w-]+\.md)")])
def test_every_page_is_listed(contents, link):
    assert set(re.findall(link, read(contents))) == {page.name for page in PAGES[1:]}


def test_every_public_name_is_in_the_tables_of_the_api():
    assert set(re.findall(r"`jg\.(\w+)", read("docs/api.md"))) == set(jg.__all__)


def test_every_data_set_is_credited():
    credits = read("docs/data.md")
    names = [path.stem for folder in FOLDERS for path in folder.glob("*.csv")]
    assert [name for name in names if f"`{name}`" not in credits] == []
