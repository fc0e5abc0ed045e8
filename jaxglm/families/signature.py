"""Match the arguments of a family's function to the values that can be supplied."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from jaxglm.errors import InputError

SHARED = ("mu", "eta", "trials", "weights", "link", "raw", "family")
"""What every function of a family may ask for by name, besides the extra parameters and the columns."""

LEADING = {
    "logpdf": ("y", "mu"),
    "sample": ("key", "mu"),
    "mean": ("mu",),
    "variance": ("mu",),
    "cdf": ("y", "mu"),
    "logcdf": ("y", "mu"),
    "logsf": ("y", "mu"),
    "quantile": ("probability", "mu"),
    "deviance": ("y", "mu"),
}
"""The first positional arguments of each function, which may go by any names."""


@dataclass(frozen=True)
class Call:
    """A function, and which value each of its arguments receives."""

    function: Callable
    positional: tuple[str, ...]
    keywords: tuple[str, ...]

    def names(self, source: str) -> bool:
        """Whether the function receives this value."""
        return source in self.positional or source in self.keywords

    def __call__(self, value_of: Callable[[str], Any]) -> Any:
        return self.function(*map(value_of, self.positional), **{name: value_of(name) for name in self.keywords})


def plan_call(role: str, function: Callable, extras: Sequence[str]) -> Call:
    """Work out how to call `function` as the family's `role`, or say which argument cannot be served."""
    try:
        arguments = inspect.signature(function).parameters
    except (TypeError, ValueError):
        raise InputError(f"A family's {role} must be a function with named arguments, not {function!r}.") from None
    leading = LEADING[role]
    known = list(dict.fromkeys([*leading, *SHARED, *extras]))
    named = {*arguments, "mu"} if "eta" in arguments else set(arguments)
    positional: list[str] = []
    keywords: list[str] = []
    for position, (name, argument) in enumerate(arguments.items()):
        in_order = position == len(positional) and argument.kind <= argument.POSITIONAL_OR_KEYWORD
        if argument.kind is argument.VAR_KEYWORD:
            keywords += [extra for extra in extras if extra not in arguments]
        elif argument.kind is argument.VAR_POSITIONAL:
            positional += [source for source in leading[position:] if source not in named]
        elif name in known:
            (positional if in_order else keywords).append(name)
        elif in_order and position < len(leading) and leading[position] not in named:
            positional.append(leading[position])
        elif argument.default is argument.empty:
            raise InputError(
                f"The family's {role} asks for {name!r}, but can only be given {', '.join(known)}. "
                f"If {name!r} is a parameter to estimate, declare it with its link: params={{{name!r}: 'log'}}. "
                f"If it is a column of the table, declare it with columns=[{name!r}]."
            )
    return Call(function, tuple(positional), tuple(keywords))
