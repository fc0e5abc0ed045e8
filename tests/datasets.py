"""The data sets in tests/data. NAME.json gives each one's source and licence, and the levels of its factors."""

import json
from pathlib import Path

import pandas as pd

FOLDER = Path(__file__).parent / "data"


def load(name):
    meta = json.loads((FOLDER / f"{name}.json").read_text(encoding="utf-8"))
    factors = meta.get("factors") or {}
    path = FOLDER / f"{name}.csv"
    data = pd.read_csv(path, dtype=dict.fromkeys(factors, str), keep_default_na=False, na_values=["NA", ""])
    for column, levels in factors.items():
        data[column] = pd.Categorical(data[column], levels, ordered=column in meta.get("ordered", []))
    return data
