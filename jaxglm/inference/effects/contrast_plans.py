"""`ContrastPlan`: which contrasts of some marginal means a call asks for, and what they are called."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from jaxglm.errors import InputError, check_choice
from jaxglm.inference.effects.contrast_weights import DEFAULT_ADJUSTMENTS, Contrasts, cell_label
from jaxglm.inference.multiplicity import method_name
from jaxglm.inference.simultaneous import ADJUSTMENTS

_HEADINGS = {
    "pairwise": "Pairwise differences",
    "trt.vs.ctrl": "Differences from the control",
    "consec": "Consecutive differences",
    "eff": "Differences from the average",
    "poly": "Polynomial contrasts",
    "custom": "Contrasts",
    "interaction": "Interaction contrasts",
}


class _Request(NamedTuple):
    """A method's name or the caller's own weights, the labels of the means that it compares, and any control."""

    method: Any
    means: list[str]
    control: Any

    @property
    def name(self) -> str:
        return self.method if isinstance(self.method, str) else "custom"


class ContrastPlan(NamedTuple):
    """The arguments of `MarginalMeans.contrast`, once checked.

    Attributes:
        kind: The name of the method, "custom" or "interaction".
        requests: By the name of its column in the table. An interaction has one for each compared variable.
    """

    kind: str
    requests: dict[str, _Request]
    reverse: bool

    @classmethod
    def of(cls, compared: pd.DataFrame, method: Any, ref: Any, interaction: Any, reverse: bool) -> Self:
        """`compared` holds the values of the compared variables, with a row for each mean in one level of `by`."""
        if interaction is not None and method is not None:
            raise InputError("Give either method or interaction=, which has a method for each variable.")
        if interaction is None:
            means = [cell_label(cell) for cell in compared.itertuples(index=False, name=None)]
            request = _Request("pairwise" if method is None else method, means, ref)
            plan = cls(request.name, {"contrast": request}, reverse)
        else:
            plan = cls("interaction", _by_variable(compared, interaction, ref), reverse)
        if ref is not None and not plan.uses("trt.vs.ctrl"):
            raise InputError("ref= names the control of the method 'trt.vs.ctrl', and has no meaning for another.")
        return plan

    @property
    def heading(self) -> str:
        return _HEADINGS[self.kind]

    def uses(self, method: str) -> bool:
        return any(request.name == method for request in self.requests.values())

    def factors(self, operator: str) -> list[Contrasts]:
        """The contrasts of each request. To reverse an interaction, only the first of them changes its sign."""
        return [
            Contrasts.of(*request, self.reverse and position == 0, operator)
            for position, request in enumerate(self.requests.values())
        ]

    def labels(self, factors: list[Contrasts]) -> pd.DataFrame:
        """A row for each combination of the factors' contrasts, in which the first varies fastest."""
        shape = [len(factor.labels) for factor in factors]
        places = np.unravel_index(np.arange(np.prod(shape)), shape, order="F")
        columns = (np.array(factor.labels, object)[own] for factor, own in zip(factors, places))
        return pd.DataFrame(dict(zip(self.requests, columns)))

    def adjustment(self, given: Any) -> str:
        """The caller's choice of `adjust` in our spelling, or else the default for these contrasts."""
        adjust = DEFAULT_ADJUSTMENTS.get(self.kind, "none") if given is None else method_name(given)
        check_choice("adjust", adjust, ADJUSTMENTS)
        if adjust == "tukey" and self.kind != "pairwise":
            raise InputError(
                "adjust='tukey' holds only for all pairs. Use adjust='mvt', which is exact for any contrasts."
            )
        return adjust


def _by_variable(compared: pd.DataFrame, interaction: Any, ref: Any) -> dict[str, _Request]:
    names = list(compared.columns)
    if len(compared) != math.prod(compared.nunique()):
        raise InputError(
            f"An interaction contrast needs every combination of {', '.join(names)}, but one is nested in another. "
            "Move the outer factor to by=."
        )
    if isinstance(interaction, Mapping) and set(interaction) == set(names):
        interaction = [interaction[name] for name in names]
    methods = [interaction] * len(names) if isinstance(interaction, str) else interaction
    if not isinstance(methods, list | tuple) or len(methods) != len(names):
        raise InputError(
            f"interaction needs a method for each of the compared variables ({', '.join(names)}), as in "
            f"{['pairwise'] * len(names)}, not {interaction!r}."
        )
    controls = ref if isinstance(ref, Mapping) else dict.fromkeys(names, ref)
    if unknown := [name for name in controls if name not in names]:
        raise InputError(f"ref names {unknown[0]!r}, which is not among the compared variables: {', '.join(names)}.")
    requests = {}
    for name, method in zip(names, methods):
        request = _Request(method, [cell_label(value) for value in compared[name].unique()], controls.get(name))
        requests[f"{name}_{request.name}"] = request
    return requests
