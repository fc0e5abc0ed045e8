"""The data sets in tests/data and examples/data. NAME.json gives each one's source, licence and factor levels."""

import json
from pathlib import Path

import pandas as pd

FOLDERS = [Path(__file__).parents[1] / name / "data" for name in ("tests", "examples")]


def load(name):
    (path,) = [path for folder in FOLDERS for path in folder.glob(f"{name}.csv")]
    meta = json.loads(path.with_suffix(".json").read_text(encoding="utf-8"))
    factors = meta.get("factors") or {}
    data = pd.read_csv(path, dtype=dict.fromkeys(factors, str), keep_default_na=False, na_values=["NA", ""])
    for column, levels in factors.items():
        data[column] = pd.Categorical(data[column], levels, ordered=column in meta.get("ordered", []))
    return data
