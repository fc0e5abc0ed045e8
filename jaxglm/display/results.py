"""`Result`: what makes any result print as text, show as HTML in a notebook, and export to a paper."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

from jaxglm.display.layout import Section, as_html, as_text
from jaxglm.display.markup import as_latex, as_markdown

Target = str | os.PathLike | IO[str] | None


class Result:
    """A subclass shows its `table`, or whatever its own `_shown` returns. A dataclass needs `repr=False`."""

    def _shown(self) -> "Result | str | Sequence[Section]":
        return self.table  # type: ignore[attr-defined]

    def _sections(self, brief: bool = False) -> Sequence[Section]:
        """`brief` lets a long table leave out its middle rows, as pandas does on a screen."""
        shown = self._shown()
        if isinstance(shown, Result):
            return shown._sections(brief)
        return [Section(lines=shown.splitlines())] if isinstance(shown, str) else shown

    def __repr__(self) -> str:
        shown = self._shown()
        return str(shown) if isinstance(shown, Result | str) else as_text(shown)

    def _repr_html_(self) -> str:
        return as_html(self._sections(brief=True))

    def to_html(self, buf: Target = None) -> Any:
        """As HTML, which is returned, or written to `buf` if that is a path or an open file."""
        return delivered(as_html(self._sections()), buf)

    def to_latex(self, buf: Target = None, *, caption: str | None = None, label: str | None = None) -> Any:
        """As LaTeX, for the booktabs package. A `caption` or `label`, itself LaTeX, puts it in a `table` float."""
        return delivered(as_latex(self._sections(), caption, label), buf)

    def to_markdown(self, buf: Target = None) -> Any:
        """As Markdown, with pipe tables."""
        return delivered(as_markdown(self._sections()), buf)


def delivered(text: str, buf: Target) -> str | None:
    """The text itself, unless there is somewhere to write it."""
    if buf is None:
        return text
    if isinstance(buf, str | os.PathLike):
        Path(buf).expanduser().write_text(text, encoding="utf-8")
    else:
        buf.write(text)
    return None
