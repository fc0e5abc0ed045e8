"""Building a family around another, as every combinator does."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jaxglm.errors import InputError
from jaxglm.families.family import Family, Traits
from jaxglm.families.links import Link


def combine(
    constructor: str,
    inner: Family,
    logpdf: Callable,
    *,
    means: Sequence[str] = (),
    params: Mapping[str, str | Link] | None = None,
    columns: Sequence[str] = (),
    arguments: Mapping[str, Any] | None = None,
    traits: Traits | None = None,
    **options: Any,
) -> Family:
    """A family that wraps `inner`, with its link, parameters, columns, support and width unless `options` has others.

    Its functions name `eta`, `raw` and `family`, and call `family.inner` with `family.inner_raw(raw)`. So its
    parameters and columns may have any names.

    Args:
        means: the predictors that together make the mean. They are eta and the first entries of `raw`.
        params: its own extra parameters, which follow those of `inner`.
        columns: the columns that it reads, with `family.column(name, raw)`, besides those of `inner`.
        arguments: what `constructor(inner, **arguments)` needs to build it again, hashable and fit for JSON.
        options: any other arguments of `Family`.
    """
    params = params or {}
    for name in (*means, *params):
        if name in inner.params:
            raise InputError(
                f"{constructor} cannot wrap the {inner.name} family, which already has a parameter {name!r}."
            )
    traits = traits or Traits(zero_mass=inner.traits.zero_mass)
    inherited: dict[str, Any] = {
        "link": inner.link,
        "discrete": inner.discrete,
        "support": inner.support,
        "response_width": inner.response_width,
        "typical": inner._typical,
        "name": f"{constructor}({inner.name})",
    }
    return Family(
        logpdf,
        params={**dict.fromkeys(means[1:], "identity"), **inner.params, **params},
        columns=(*inner.columns, *columns),
        traits=replace(
            traits,
            constructor=constructor,
            inner=inner,
            arguments=tuple((arguments or {}).items()),
            means=tuple(means) or inner.means,
            check=traits.check or (None if "support" in options else _check_as_inner),
        ),
        **inherited | options,
    )


def _check_as_inner(family: Family, y: np.ndarray, trials: Any, label: str, columns: Sequence[Any]) -> None:
    family.inner.check_response(y, trials, label, columns[: len(family.inner.columns)])
