"""What R and its packages give. Each case in reference/ names its oracle, and holds code and the values to expect."""

import json
import re
import warnings
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from datasets import load

import jaxglm as jg

ALARMS = {"ConvergenceWarning", "SeparationWarning"}
CASES = [
    pytest.param(case, id=case["id"], marks=[pytest.mark.quick] * (index % 12 == 0))
    for path in sorted((Path(__file__).parent / "reference").glob("*.json"))
    for index, case in enumerate(json.loads(path.read_text(encoding="utf-8")))
]


def as_in_r(name):
    """`f[T.a]:x` and R's `x:fa` become the same."""
    bare = re.sub(r"\[T\.|[\[\]\s`]", "", str(name)).replace("(Intercept)", "Intercept").replace("**", "^")
    return tuple(sorted(bare.split(":")))


def verify(found, value, expr, op="close", rtol=None, atol=1e-10):
    if op == "equals":
        assert np.array_equal(found, value), f"{expr} is {found}"
        return
    if isinstance(value, dict):
        by_name = {as_in_r(name): entry for name, entry in found.items()}
        found, value = [by_name[as_in_r(name)] for name in value], list(value.values())
    found, value = (np.ravel(np.array(numbers, float)) for numbers in (found, value))
    assert found.shape == value.shape, expr
    rtol = (1e-6 if op == "close" else 0) if rtol is None else rtol
    holds = np.isclose(found, value, rtol, np.array(atol), equal_nan=op == "close")
    holds |= {"close": False, "at_least": found > value, "at_most": found < value}[op]
    assert holds.all(), f"{expr} is {found}, not {op} {value}"


@pytest.mark.parametrize("case", CASES)
def test_case(case):
    scope = {"jg": jg, "jax": jax, "jnp": jax.numpy, "np": np, "pd": pd}
    scope["data"] = load(case["data"]) if case.get("data") else None
    if "raises" in case:
        with pytest.raises(jg.InputError) as error:
            exec(case["code"], scope)
        assert all(word.lower() in str(error.value).lower() for word in case["raises"])
        return
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        exec(case["code"], scope)
        raised, expected = {warning.category.__name__ for warning in caught}, set(case.get("warns", ()))
        assert expected <= raised
        assert expected & ALARMS or not raised & ALARMS
        for check in case.get("checks", ()):
            verify(
                eval(check["expr"], scope),
                **{k: check[k] for k in check.keys() & {"value", "expr", "op", "rtol", "atol"}},
            )
