"""`Result`: what makes any result print as text, and show as HTML in a notebook."""

from jaxglm.display.layout import Section, as_html
from jaxglm.display.tables import Table


class Result:
    """A subclass shows its `table`, or whatever its own `_shown` returns. A dataclass needs `repr=False`."""

    def _shown(self) -> Table | str:
        return self.table  # type: ignore[attr-defined]

    def __repr__(self) -> str:
        return str(self._shown())

    def _repr_html_(self) -> str:
        shown = self._shown()
        return as_html([Section(lines=shown.splitlines())]) if isinstance(shown, str) else shown._repr_html_()
