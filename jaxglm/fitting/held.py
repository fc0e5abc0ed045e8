"""`fixed=`: extra parameters that the caller holds at given values."""

from collections.abc import Collection, Mapping
from numbers import Real
from typing import Any

import numpy as np

from jaxglm.errors import InputError
from jaxglm.families import Family
from jaxglm.model.checks import scalar_params
from jaxglm.runtime.programs import program


def held_values(fixed: Any, family: Family, submodels: Collection[str]) -> dict[str, float]:
    """The values on their link scales, by name."""
    if fixed is None:
        return {}
    if not isinstance(fixed, Mapping):
        raise InputError(f"fixed must be a dict of values by name, as in {{'theta': 2}}, not {fixed!r}.")
    held, scalars = {}, scalar_params(family)
    for name, value in fixed.items():
        if name in family.means and not family.multinomial:
            raise InputError(f"To hold {name}, write its value in its place in the formula, and leave it out of start.")
        if name not in scalars:
            known = f"only {', '.join(scalars)}" if scalars else "no extra parameter"
            raise InputError(
                f"fixed names {name!r}, but the {family.name} family has {known} to hold. To hold a coefficient, "
                "put its value in the formula, as in offset(2 * x)."
            )
        if name in submodels:
            raise InputError(f"{name} is both fixed and has a submodel. Leave one of them out.")
        link = family.params[name]
        raw = float(program(link.forward)(float(value))) if isinstance(value, Real) else np.nan
        if not np.isfinite(raw):
            raise InputError(f"fixed gives {name} the value {value!r}, which is outside its range ({link.name} link).")
        held[name] = raw
    return held
