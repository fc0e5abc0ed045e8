"""A report's sections as LaTeX and as Markdown, with every name escaped so that it shows as typed."""

import re
from collections.abc import Sequence

from jaxglm.display.layout import Grid, Section, padded, visible

_LATEX = str.maketrans(
    {sign: "\\" + sign for sign in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        '"': r"\texttt{\char34}",
    }
)
_MINUS = re.compile(r"(?<![\w.-])-(?=\d|Inf)")
# An underscore within a word starts no emphasis, and a list or a heading can start only at the front of a line.
_MARKDOWN_SIGNS = re.compile(r"[\\`*|~^$]|(?<![^\W_])_|_(?![^\W_])|^[#+=-](?=[\s#=-]|$)")
# Some readers take \[ and \( for mathematics, so what would open a link's target becomes an entity, as markup does.
_MARKDOWN_ENTITIES = re.compile(r"&|<(?!\s|[\d.e-]+\)?$)|^>|(?<=\])[(\[{]")
_ENTITY_NAMES = {"&": "amp", "<": "lt", ">": "gt"}


def _latex(text: str) -> str:
    escaped = re.sub(r"(?<=-)(?=-)|(?<=')(?=')", "{}", visible(text).translate(_LATEX))  # two would make a ligature
    return "{}" + escaped if escaped.startswith(("[", "*")) else escaped  # a line break reads these as its options


def _tabular(grid: Grid) -> list[str]:
    def line(cells: Sequence[str], header: bool = False) -> str:
        texts = [
            _latex(cell) if header or align == "<" else _MINUS.sub("$-$", _latex(cell))
            for cell, align in zip(cells, grid.align)
        ]
        return " & ".join(texts) + r" \\"

    body = [text for i, cells in enumerate(grid.rows) for text in [r"\midrule"] * (i in grid.rules) + [line(cells)]]
    opening = r"\begin{tabular}{" + grid.align.translate(str.maketrans("<^>", "lcr")) + "}"
    return [opening, r"\toprule", line(grid.header, header=True), r"\midrule", *body, r"\bottomrule", r"\end{tabular}"]


def as_latex(sections: Sequence[Section], caption: str | None = None, label: str | None = None) -> str:
    """Paragraphs and booktabs tables, within a float if there is a `caption` or a `label`. Those two are LaTeX."""
    parts = []
    for section in sections:
        if section.title:
            parts.append(rf"\noindent\textbf{{{_latex(section.title)}}}\par\smallskip")
        if section.grid:
            parts += [r"\noindent", *_tabular(section.grid), r"\par\smallskip"]
        size = r"\footnotesize " * section.prose
        parts += [rf"{{\noindent{size or ' '}{_latex(line)}\par}}" for line in section.lines]
    if caption is not None or label is not None:
        given = [rf"\{name}{{{text}}}" for name, text in (("caption", caption), ("label", label)) if text is not None]
        parts = [r"\begin{table}", r"\centering", *given, r"\smallskip", *parts, r"\end{table}"]
    return "\n".join(parts) + "\n"


def _markdown(text: str) -> str:
    text = _MARKDOWN_SIGNS.sub(r"\\\g<0>", visible(text).strip())
    return _MARKDOWN_ENTITIES.sub(lambda sign: f"&{_ENTITY_NAMES.get(sign[0], f'#{ord(sign[0])}')};", text)


def _pipe_table(grid: Grid) -> str:
    columns = []
    for align, name, *cells in zip(grid.align, grid.header, *grid.rows):
        name, *cells = padded([_markdown(name).ljust(3), *map(_markdown, cells)], align)
        rule = "-:"[align != ">"] + "-" * (max(map(len, [name, *cells])) - 2) + "-:"[align != "<"]
        columns.append([name, rule, *cells])
    return "\n".join(f"| {' | '.join(row)} |" for row in zip(*columns))


def as_markdown(sections: Sequence[Section]) -> str:
    paragraphs = []
    for section in sections:
        paragraphs += [f"**{_markdown(section.title)}**"] if section.title else []
        paragraphs += [_pipe_table(section.grid)] if section.grid else []
        paragraphs += map(_markdown, section.lines)
    return "\n\n".join(paragraphs) + "\n"
