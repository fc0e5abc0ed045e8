"""Random models beside R's fits of them, for the seeds and the folder that the command line names."""

import argparse
import json
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

Case = tuple[dict, pd.DataFrame]


def runs_beside(script: str, draw: Callable[[int], Case], count: int, about: str | None) -> list[tuple[int, Case, Any]]:
    """Each seed, its model and table, and what the R `script` found. Its results are kept in the folder and reused."""
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--count", type=int, default=count)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.count)
    cases = [draw(seed) for seed in seeds]
    if not (options.folder / "peers.json").exists():
        options.folder.mkdir(exist_ok=True)
        (options.folder / "models.json").write_text(json.dumps([model for model, _ in cases]))
        for index, (_, data) in enumerate(cases):
            data.to_csv(options.folder / f"{index}.csv", index=False)
        subprocess.run(["Rscript", Path(__file__).with_name(script), options.folder], check=True)
    return list(zip(seeds, cases, json.loads((options.folder / "peers.json").read_text())))
