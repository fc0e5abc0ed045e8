"""A report as sections of plain strings, and its two renderings: aligned text and HTML."""

import textwrap
import unicodedata
from collections.abc import Sequence
from html import escape
from typing import NamedTuple

LINE_WIDTH = 100


class Grid(NamedTuple):
    """Rows of text under a header. `align` has "<" or ">" for each column."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    align: str


class Section(NamedTuple):
    """A title, a table and lines of text, any of which may be absent. `prose` is wrapped, and `alert` stands out."""

    title: str = ""
    grid: Grid | None = None
    lines: Sequence[str] = ()
    prose: bool = False
    alert: bool = False


def _visible(text: str) -> str:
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


def _grid_lines(grid: Grid) -> list[str]:
    columns = []
    for align, *cells in zip(grid.align, grid.header, *grid.rows):
        cells = [_visible(cell) for cell in cells]
        widest = max(map(width, cells))
        gaps = [" " * (widest - width(cell)) for cell in cells]
        columns.append([cell + gap if align == "<" else gap + cell for cell, gap in zip(cells, gaps)])
    return [" ".join(row).rstrip() for row in zip(*columns)]


def as_text(sections: Sequence[Section]) -> str:
    paragraphs = []
    for section in sections:
        lines = [_visible(line) for line in section.lines]
        if section.prose:
            lines = [textwrap.fill(line, LINE_WIDTH, subsequent_indent="  ", break_on_hyphens=False) for line in lines]
        title = [f"{_visible(section.title)}:"] if section.title else []
        paragraphs.append("\n".join([*title, *(_grid_lines(section.grid) if section.grid else ()), *lines]))
    return "\n\n".join(paragraphs)


def _escaped(text: str) -> str:
    # A notebook typesets whatever lies between two dollar signs, unless they are in elements of their own.
    return escape(_visible(text)).replace("$", "<span>$</span>")


def _grid_html(grid: Grid) -> str:
    styles = [f"text-align:{'left' if align == '<' else 'right'};padding:0.15em 0.6em" for align in grid.align]

    def row(tag: str, cells: Sequence[str]) -> str:
        return "".join(f'<{tag} style="{style}">{_escaped(cell)}</{tag}>' for style, cell in zip(styles, cells))

    body = "".join(f"<tr>{row('td', cells)}</tr>" for cells in grid.rows)
    style = "margin:0.2em 0;table-layout:auto;white-space:nowrap;font-variant-numeric:tabular-nums"
    return f'<table style="{style}"><thead><tr>{row("th", grid.header)}</tr></thead><tbody>{body}</tbody></table>'


def as_html(sections: Sequence[Section]) -> str:
    parts = []
    for section in sections:
        title = f"<strong>{_escaped(section.title)}</strong>" if section.title else ""
        lines = "".join(f"<div>{_escaped(line)}</div>" for line in section.lines)
        style = "margin-bottom:0.9em" + ";border-left:3px solid #d9822b;padding-left:0.6em" * section.alert
        parts.append(f'<div style="{style}">{title}{_grid_html(section.grid) if section.grid else ""}{lines}</div>')
    return f'<div class="jaxglm-summary tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'
