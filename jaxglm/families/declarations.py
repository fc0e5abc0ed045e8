"""Checks of what `Family(...)` is given."""

from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any

import numpy as np

from jaxglm.errors import InputError
from jaxglm.families.links import LINKS, Link, resolve_link
from jaxglm.families.signature import SHARED, Call

_RESERVED = ("y", "key", *SHARED)


def mean_link(given: str | Link, constructor: str | None) -> Link:
    """The link of the mean. A family with levels needs one whose inverse is a distribution function."""
    link = resolve_link(given)
    if constructor == "ordinal" and link.built_in and link.name not in ("logit", "probit", "cloglog", "cauchit"):
        raise InputError(f"An ordinal link is logit, probit, cloglog, cauchit or your own, not {link.name!r}.")
    if constructor == "multinomial" and link is not LINKS["logit"]:
        raise InputError(f"The multinomial family has only the logit link, not {link.name!r}.")
    return link


def parameter_links(params: Mapping[str, str | Link], by_name: bool) -> dict[str, Link]:
    """Each extra parameter's link. `by_name` says that the functions receive the parameters as named arguments."""
    if not isinstance(params, Mapping):
        raise InputError(f"params must map each name to its link, as in {{'scale': 'log'}}, not {params!r}.")
    for name in params:
        if by_name and name in _RESERVED:
            raise InputError(f"An extra parameter cannot be called {name!r}: that argument has its own meaning.")
    return {name: resolve_link(link) for name, link in params.items()}


def column_names(columns: Any, params: Mapping[str, Link], by_name: bool) -> tuple[str, ...]:
    """The distinct names, from one name or several."""
    names = tuple(columns) if isinstance(columns, Iterable) and not isinstance(columns, str) else (columns,)
    if isinstance(columns, Mapping) or not all(isinstance(name, str) for name in names):
        raise InputError("columns must list the names of columns of the table, as in ['dose'], and not their values.")
    for name in names:
        if by_name and name in (*_RESERVED, *params):
            raise InputError(
                f"A family cannot read a column called {name!r}: that argument has its own meaning. Rename the column."
            )
    return tuple(dict.fromkeys(map(str, names)))


def start_pairs(start: Any, params: Mapping[str, Link]) -> tuple[tuple[str, Any], ...]:
    """A dict of start values in a form that can be hashed. The values may be traced."""
    start = {} if start is None else start
    if not isinstance(start, Mapping) or not all(name in params and _is_number(start[name]) for name in start):
        raise InputError(f"start must give one number by name for any of {', '.join(params)}, not {start!r}.")
    return tuple(start.items())


def _is_number(value: Any) -> bool:
    return np.ndim(value) == 0 and not isinstance(value, str | None)


def check_functions(calls: Mapping[str, Call], params: Iterable[str], columns: Iterable[str], width: Any) -> None:
    """Refuse a parameter that the density does not receive, and a column that no function reads."""
    logpdf = calls["logpdf"]
    if not logpdf.names("y") or not (logpdf.names("mu") or logpdf.names("eta")):
        raise InputError(
            "The family's logpdf must take the response and the mean: logpdf(y, mu, ...) or (y, eta, ...)."
        )
    for name in params:
        if not logpdf.names(name) and not logpdf.names("raw"):
            raise InputError(f"params declares {name!r}, but the family's logpdf has no argument of that name.")
    for name in columns:
        if not any(call.names(name) or call.names("raw") for call in calls.values()):
            raise InputError(f"columns declares {name!r}, but no function of the family has an argument of that name.")
    if "quantile" in calls and not calls["quantile"].names("probability"):
        raise InputError("The family's quantile must take the probability first: quantile(probability, mu, ...).")
    if not isinstance(width, Integral) or width < 1:
        raise InputError(f"response_width is the number of columns in cbind(...), at least 1, not {width!r}.")
