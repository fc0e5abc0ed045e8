"""A report as sections of plain strings, and its renderings as aligned text and as HTML."""

import textwrap
import unicodedata
from collections.abc import Collection, Sequence
from html import escape
from typing import NamedTuple

LINE_WIDTH = 100


class Grid(NamedTuple):
    """Rows of text under a header. `align` has "<", "^" or ">" for each column.

    A table with `rules` has a line above each of those rows, as well as around its header and at its foot.
    """

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    align: str
    rules: Collection[int] = ()


class Section(NamedTuple):
    """A title, a table and lines of text, any of which may be absent. `prose` is wrapped, and `alert` stands out."""

    title: str = ""
    grid: Grid | None = None
    lines: Sequence[str] = ()
    prose: bool = False
    alert: bool = False


def filled(cells: Sequence[str], count: int) -> list[str]:
    """A short row, with blank cells after its own to make `count`."""
    return [*cells, *[""] * (count - len(cells))]


def visible(text: str) -> str:
    """A line break or a terminal escape inside a name is spelt out."""
    if text.isprintable():
        return text
    return "".join(repr(c)[1:-1] if unicodedata.category(c) in ("Cc", "Cs", "Zl", "Zp") else c for c in text)


def width(text: str) -> int:
    """The cells that text takes in a terminal: two for an East Asian character and none for a combining mark."""
    if text.isascii():
        return len(text)
    shown = (c for c in text if unicodedata.category(c) not in ("Mn", "Me", "Cf"))
    return sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in shown)


def padded(cells: Sequence[str], align: str) -> list[str]:
    """The cells of a column, all as wide as the widest."""
    widths = list(map(width, cells))
    widest, share = max(widths), "<^>".index(align)
    before = [(widest - own) * share // 2 for own in widths]
    return [" " * gap + cell + " " * (widest - own - gap) for cell, own, gap in zip(cells, widths, before)]


def _grid_lines(grid: Grid) -> list[str]:
    columns = [padded(list(map(visible, cells)), align) for align, *cells in zip(grid.align, grid.header, *grid.rows)]
    header, *rows = (("  " if grid.rules else " ").join(row) for row in zip(*columns))
    rule = ["-" * width(header)] if grid.rules else []
    body = [line for i, row in enumerate(rows) for line in rule * (i in grid.rules) + [row]]
    return [line.rstrip() for line in (*rule, header, *rule, *body, *rule)]


def as_text(sections: Sequence[Section]) -> str:
    paragraphs = []
    for section in sections:
        lines = [visible(line) for line in section.lines]
        if section.prose:
            lines = [textwrap.fill(line, LINE_WIDTH, subsequent_indent="  ", break_on_hyphens=False) for line in lines]
        title = [f"{visible(section.title)}:"] if section.title else []
        paragraphs.append("\n".join([*title, *(_grid_lines(section.grid) if section.grid else ()), *lines]))
    return "\n\n".join(paragraphs)


def _escaped(text: str) -> str:
    # A notebook typesets whatever lies between two dollar signs, unless they are in elements of their own.
    return escape(visible(text)).replace("$", "<span>$</span>")


def _grid_html(grid: Grid) -> str:
    sides = {"<": "left", "^": "center", ">": "right"}
    styles = [f"text-align:{sides[align]};padding:0.15em 0.6em" for align in grid.align]

    def row(tag: str, cells: Sequence[str], ruled: bool = False) -> str:
        rule = ";border-top:1px solid" * ruled
        return "".join(f'<{tag} style="{style}{rule}">{_escaped(cell)}</{tag}>' for style, cell in zip(styles, cells))

    rules = {0, *grid.rules} if grid.rules else set()
    body = "".join(f"<tr>{row('td', cells, i in rules)}</tr>\n" for i, cells in enumerate(grid.rows))
    style = "margin:0.2em 0;table-layout:auto;white-space:nowrap;font-variant-numeric:tabular-nums"
    style += ";border-collapse:collapse;border-top:2px solid;border-bottom:2px solid" * bool(rules)
    return f'<table style="{style}"><thead><tr>{row("th", grid.header)}</tr></thead>\n<tbody>{body}</tbody></table>'


def as_html(sections: Sequence[Section]) -> str:
    parts = []
    for section in sections:
        title = f"<strong>{_escaped(section.title)}</strong>" if section.title else ""
        lines = "".join(f"<div>{_escaped(line)}</div>" for line in section.lines)
        style = "margin-bottom:0.9em" + ";border-left:3px solid #d9822b;padding-left:0.6em" * section.alert
        style += ";font-size:smaller" * (section.prose and not section.alert)
        parts.append(f'<div style="{style}">{title}{_grid_html(section.grid) if section.grid else ""}{lines}</div>')
    return f'<div class="jaxglm-summary tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'
