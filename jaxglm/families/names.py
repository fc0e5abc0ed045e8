"""Look up a family, link or variance function by the name that a user typed."""

import difflib
from collections.abc import Mapping
from typing import TypeVar

from jaxglm.errors import InputError

T = TypeVar("T")


def look_up(kind: str, name: str, table: Mapping[str, T], aliases: Mapping[str, str]) -> T:
    """The entry for `name`, ignoring case and spaces and reading R's dots as underscores."""
    key = name.lower().replace(" ", "").replace(".", "_").removesuffix("()")
    key = aliases.get(key, key)
    if key in table:
        return table[key]
    close = difflib.get_close_matches(key, [*table, *aliases], n=1)
    suggestion = f" Did you mean {aliases.get(close[0], close[0])!r}?" if close else ""
    raise InputError(f"Unknown {kind} {name!r}.{suggestion} The choices are {', '.join(table)}.")
