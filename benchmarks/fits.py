"""Fits and bootstraps beside the peers, one process at a time: `python benchmarks/fits.py [JOB ...] [--no-r]`."""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path

from jobs import JOBS, LARGE
from timing import print_header, print_row

R_TOOLS = {"glm", "fixest", "lme4", "glmmTMB"}


def measure(job: str, tool: str, seed: int) -> list[float]:
    command = [sys.executable, Path(__file__).with_name("contenders.py"), job, tool, str(seed)]
    return json.loads(subprocess.check_output(command, text=True).splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=list(JOBS), help=", ".join(JOBS))
    parser.add_argument("--no-r", action="store_true", help="leave out the peers in R")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    print_header(["job", "first (s)", "repeat (s)", "GB", "peers (s)", "fastest peer / ours", "our loglik - peers'"])
    ratios = {}
    for name in options.jobs:
        first, again, loglik, memory = measure(name, "jaxglm", options.seed)
        tools = [tool for tool in JOBS[name].peers if not (options.no_r and tool in R_TOOLS)]
        peers = {tool: measure(name, tool, options.seed) for tool in tools}
        # GPBoost's criterion is another one wherever ours is REML.
        gaps = [loglik - p[2] for tool, p in peers.items() if (tool, JOBS[name].family) != ("gpboost", "gaussian")]
        if peers:
            ratios[name] = min(p[1] for p in peers.values()) / again
        times = ", ".join(f"{tool} {p[1]:.3g}" for tool, p in peers.items())
        print_row(
            [name, first, again, f"{memory:.1f}", times, ratios.get(name, ""), ", ".join(f"{g:.1g}" for g in gaps)]
        )
    if large := [ratio for name, ratio in ratios.items() if name in LARGE]:
        print(f"\nGeometric mean of {len(large)} large jobs: {statistics.geometric_mean(large):.1f}")


if __name__ == "__main__":
    main()
