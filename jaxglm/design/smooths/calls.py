"""Reading the arguments of `s`, `te` and `ti`, with mgcv's defaults. A misuse raises `ValueError` with the reason."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from jaxglm.design.bases import whole_number
from jaxglm.design.evaluate import Evaluator
from jaxglm.design.factor import Factor
from jaxglm.design.limits import MAX_BASIS_COLUMNS, MAX_EFFECTS_PER_GROUP
from jaxglm.design.smooths.basis import split_points
from jaxglm.design.smooths.thin_plate import count_monomials, default_order
from jaxglm.design.syntax import Node
from jaxglm.design.terms import Bar, Term
from jaxglm.errors import InputError

MAX_VARIABLES = 6
MAX_ORDER = 6
MAX_TENSOR_COLUMNS = 2_000
MAX_LEVEL_POLYNOMIALS = 6

_BASES = ("tp", "cr", "cc", "ps", "re", "fs")
_NAMED_CONSTANTS = {
    **dict.fromkeys(["TRUE", "T", "True"], True),
    **dict.fromkeys(["FALSE", "F", "False"], False),
    **dict.fromkeys(["NA", "NULL", "None", "-1"], None),
}
_OTHER_BASES = {
    "ts": "For shrinkage, use bs='tp' and pass select=True",
    "cs": "For shrinkage, use bs='cr' and pass select=True",
    "cp": "For a cyclic smooth, use bs='cc'",
    "sz": "For differences between levels, use by= with an ordered factor",
    "gp": "For a Gaussian process, add a term such as matern(1 | x + y)",
}
_OTHER_ARGUMENTS = {
    "sp": "smoothness is always estimated; for an unpenalised spline write fx=TRUE",
    "id": "to share one smoothness among the levels of a factor, use bs='fs'",
    "xt": "bs='fs' always builds on 'tp', and knots= sets the points of a basis",
}


class MarginCall(NamedTuple):
    """One basis: its variables, `bs`, `k` and the orders `m`."""

    variables: tuple[Node, ...]
    kind: str
    k: int
    orders: tuple[int, ...]


class SmoothCall(NamedTuple):
    """A call as written. `groups` are the variables of an `re` or `fs` smooth that are read as labels."""

    node: Node
    groups: tuple[Node, ...] = ()
    margins: tuple[MarginCall, ...] = ()
    is_penalised: bool = True

    @property
    def arguments(self) -> tuple[Node, ...]:
        return tuple(child for keyword, child in zip(self.node.keywords, self.node.children) if keyword is None)

    @property
    def variables(self) -> tuple[Node, ...]:
        """The numeric ones."""
        return tuple(node for node in self.arguments if node not in self.groups)

    @property
    def by(self) -> Node | None:
        given = dict(zip(self.node.keywords, self.node.children)).get("by")
        return None if given is None or given.text in ("NA", "NULL", "None") else given

    @property
    def nodes(self) -> tuple[Node, ...]:
        """All that the columns depend on."""
        return self.variables if self.by is None else (*self.variables, self.by)

    @property
    def label(self) -> str:
        """mgcv's, as in `s(x,z)` or `s(x):w`. Each level of a `by` factor adds its name."""
        by = "" if self.by is None else f":{self.by.text}"
        return f"{self.node.value}({','.join(node.text for node in self.arguments)}){by}"

    def as_bar(self, n_polynomials: int) -> Bar:
        """An `fs` smooth as a random term; or, with no polynomials, an `re` one."""
        if n_polynomials:
            structure, terms = f"fs{n_polynomials}", tuple(Term.of([node]) for node in self.nodes)
        else:
            structure, terms = "us", (Term.of(self.nodes),) if self.nodes else ()
        grouping = Term.of(self.groups)
        key = (structure, not terms, frozenset(terms), grouping)
        return Bar(key, self.node.text, structure, not terms, terms, grouping)

    @property
    def bar(self) -> Bar:
        return self.as_bar(sum(count_monomials(len(each.variables), each.orders[0]) for each in self.margins))


@contextmanager
def explained(node: Node) -> Iterator[None]:
    try:
        with np.errstate(over="raise", divide="raise", invalid="raise"):
            yield
    except InputError:
        raise
    except (FloatingPointError, np.linalg.LinAlgError) as error:
        raise InputError(
            f"Cannot build {node.text[:200]}: its values are too large, too small or too unevenly spread to compute "
            "with. Change their units, or transform them, as by log()."
        ) from error
    except ValueError as error:
        raise InputError(f"Cannot build {node.text[:200]}: {error}.") from error


def read_call(node: Node, evaluator: Evaluator) -> SmoothCall:
    if node.value == "t2":
        raise ValueError("t2 is not available; use te or ti")
    call, options = SmoothCall(node), _options(node)
    texts = [argument.text for argument in call.arguments]
    if not 1 <= len(texts) <= MAX_VARIABLES or len(set(texts)) < len(texts):
        raise ValueError(f"it takes 1 to {MAX_VARIABLES} different variables; name other arguments, as in k=5")
    if constants := [argument.text for argument in call.arguments if not argument.names]:
        raise ValueError(f"{constants[0]} is not a variable; name other arguments, as in k=5")
    kinds = [_basis_name(name, node.value) for name in options["bs"]]
    if len(set(options["fx"])) > 1 or not set(options["fx"]) <= {True, False}:
        raise ValueError("fx must be TRUE or FALSE, for the whole smooth")
    call = call._replace(is_penalised=not any(options["fx"]))
    if node.value != "s":
        call = call._replace(margins=_tensor_margins(call.arguments, kinds, options))
    elif len(kinds) > 1 or len(options["k"]) > 1:
        raise ValueError("s takes one bs and one k; for one of each for every variable, use te")
    elif kinds in (["re"], ["fs"]):
        call = _random_call(call, kinds[0], options, evaluator)
    else:
        margin = _margin(call.arguments, (*kinds, "tp")[0], (*options["k"], None)[0], options["m"])
        call = call._replace(margins=(margin,))
    return call


def _options(node: Node) -> dict[str, list[Any]]:
    """Each constant argument as a list, which is empty if it was not given."""
    options: dict[str, list[Any]] = {name: [] for name in ("k", "bs", "m", "fx", *(("d",) * (node.value != "s")))}
    keywords = [keyword for keyword in node.keywords if keyword is not None]
    for keyword, child in zip(node.keywords, node.children):
        if keyword is not None and keywords.count(keyword) > 1:
            raise ValueError(f"{keyword} is given twice")
        if keyword in options:
            options[keyword] = _constants(child, keyword)
        elif keyword in _OTHER_ARGUMENTS:
            raise ValueError(f"it does not take {keyword}=, since {_OTHER_ARGUMENTS[keyword]}")
        elif keyword not in (None, "by"):
            raise ValueError(f"it has no argument {keyword}; it takes by, {', '.join(options)}")
    return options


def _constants(node: Node, keyword: str) -> list[Any]:
    """Numbers, text or truth values as written. None asks for the default, as NA and -1 do in mgcv."""
    if node.kind == "constant":
        return [node.value]
    if node.text in _NAMED_CONSTANTS:
        return [_NAMED_CONSTANTS[node.text]]
    if node.kind == "call" and node.value == "c":
        return [value for child in node.children for value in _constants(child, keyword)]
    example = {"bs": "bs='cr'", "fx": "fx=TRUE"}.get(keyword, f"{keyword}=3 or {keyword}=c(3, 4)")
    raise ValueError(f"{keyword} must be written out, as in {example}, and cannot be {node.text}")


def _basis_name(name: Any, function: str) -> str:
    allowed = _BASES if function == "s" else _BASES[:4]
    if name not in allowed:
        advice = f". {_OTHER_BASES[name]}" if name in _OTHER_BASES else ""
        raise ValueError(f"bs must be one of {', '.join(map(repr, allowed))}, not {name!r}{advice}")
    return name


def _margin(variables: tuple[Node, ...], kind: str, k: Any, m: list[Any], default_k: int | None = None) -> MarginCall:
    d = len(variables)
    if kind != "tp" and d > 1:
        raise ValueError(f"bs='{kind}' takes one variable; for several, use te or bs='tp'")
    if len(m) > 1 + (kind == "ps"):
        raise ValueError("m takes one number, or two for bs='ps'")
    orders: tuple[int, ...] = ()
    if kind == "tp":
        order = default_order(d) if not m or m[0] is None else whole_number(m[0], "m", d // 2 + 1, MAX_ORDER)
        orders, least = (order,), count_monomials(d, order) + 1
        usual = least - 1 + (8, 27, 100)[min(d, 3) - 1]
    elif kind == "ps":
        first, second = (2 if order is None else order for order in (m * 2 or [None, None])[:2])
        orders = whole_number(first, "m", 0, MAX_ORDER), whole_number(second, "the penalty's order in m", 1, MAX_ORDER)
        least, usual = max(orders[0] + 2, orders[1] + 1), 10
    else:
        least, usual = 3 + (kind == "cc"), 10
    k = max(default_k or usual, least) if k is None else k
    return MarginCall(variables, kind, whole_number(k, "k", least, MAX_BASIS_COLUMNS), orders)


def _tensor_margins(
    variables: tuple[Node, ...], kinds: list[str], options: dict[str, list[Any]]
) -> tuple[MarginCall, ...]:
    counts = [whole_number(d, "d", 1, MAX_VARIABLES) for d in options["d"]] or [1] * len(variables)
    if sum(counts) != len(variables):
        raise ValueError(f"d must add up to the number of variables, {len(variables)}")

    def for_each(name: str, given: list[Any]) -> list[Any]:
        if len(given) not in (0, 1, len(counts)):
            raise ValueError(f"{name} takes one value, or one for each of the {len(counts)} margins")
        return given if len(given) > 1 else (given or [None]) * len(counts)

    settings = for_each("bs", kinds), for_each("k", options["k"]), for_each("m", options["m"])
    margins = tuple(
        _margin(tuple(own), "tp" if len(own) > 1 else kind or "cr", k, [m], 5 ** len(own))
        for own, kind, k, m in zip(split_points(variables, counts), *settings)
    )
    if (width := math.prod(margin.k for margin in margins)) > MAX_TENSOR_COLUMNS:
        raise ValueError(f"it would have {width:,} columns, and the limit is {MAX_TENSOR_COLUMNS:,}; lower k")
    return margins


def _random_call(call: SmoothCall, kind: str, options: dict[str, list[Any]], evaluator: Evaluator) -> SmoothCall:
    groups = tuple(node for node in call.arguments if _is_factor(node, evaluator))
    last = call.arguments[-1]
    if not call.is_penalised:
        raise ValueError(f"bs='{kind}' is always penalised; for a separate spline in each level, use by=")
    if call.by is not None and _is_factor(call.by, evaluator):
        raise ValueError(f"with bs='{kind}', by= must be numeric; for a variance in each level write diag(0 + f | g)")
    if kind == "re":
        if not groups:
            raise ValueError(f"bs='re' needs a factor, but {last.title} is numeric; write factor({last.text})")
        return call._replace(groups=groups)
    call = call._replace(groups=groups or (last,))
    if len(call.groups) > 1 or not call.variables:
        raise ValueError("bs='fs' takes numeric variables and one factor, as in s(x, g, bs='fs')")
    margin = _margin(call.variables, "tp", (*options["k"], None)[0], options["m"])
    n_polynomials = count_monomials(len(margin.variables), *margin.orders)
    if margin.k > MAX_EFFECTS_PER_GROUP or n_polynomials > MAX_LEVEL_POLYNOMIALS:
        raise ValueError(
            f"bs='fs' allows k up to {MAX_EFFECTS_PER_GROUP}, of which {MAX_LEVEL_POLYNOMIALS} may be polynomials; "
            "lower k or m"
        )
    return call._replace(margins=(margin,))


def _is_factor(node: Node, evaluator: Evaluator) -> bool:
    """A bare column is looked up in the table, since text such as "12" is a good label but is refused as a term."""
    return isinstance(evaluator.table.column(node.value) if node.kind == "name" else evaluator.variable(node), Factor)
