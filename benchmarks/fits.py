"""Fits and bootstraps beside the peers, one process at a time: `python benchmarks/fits.py [JOB ...] [--no-r]`."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from jobs import BOOTSTRAPS, JOBS, LARGE, SMALL
from timing import print_header, print_row

R_TOOLS = {"glm", "fixest", "lme4", "glmmTMB"}
CLOCKS = ["cold", "later", "repeat"]
MEANS = {
    "large fits": [name for name in LARGE if name != "glmm_zinb"],  # its one peer is so slow as to flatter a mean
    "bootstraps": list(BOOTSTRAPS)[:3],
    "small fits": list(SMALL),
}


def measure(job: str, tool: str, seed: int, cache: str = "off") -> list[float]:
    command = [sys.executable, Path(__file__).with_name("contenders.py"), job, tool, str(seed)]
    output = subprocess.check_output(command, text=True, env=os.environ | {"JAXGLM_CACHE": cache})
    return json.loads(output.splitlines()[-1])


def three_clocks(job: str, seed: int) -> tuple[list[float], float, float]:
    """The first call with an empty cache, that of the next process, and a repeat; the log-likelihood; the memory."""
    with tempfile.TemporaryDirectory() as cache:
        (cold, repeat, loglik, memory), (later, again, *_) = (measure(job, "jaxglm", seed, cache) for _ in range(2))
    return [cold, later, min(repeat, again)], loglik, memory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=list(JOBS), help=", ".join(JOBS))
    parser.add_argument("--no-r", action="store_true", help="leave out the peers in R")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    print_header(["job", *CLOCKS, "GB", "peers, first / repeat", "fastest peer / ours", "our loglik - peers'"])
    ratios = {}
    for name in options.jobs:
        ours, loglik, memory = three_clocks(name, options.seed)
        tools = [tool for tool in JOBS[name].peers if not (options.no_r and tool in R_TOOLS)]
        peers = {tool: measure(name, tool, options.seed) for tool in tools}
        # GPBoost's criterion is another one wherever ours is REML.
        gaps = [loglik - p[2] for tool, p in peers.items() if (tool, JOBS[name].family) != ("gpboost", "gaussian")]
        if peers:
            first, repeat = (min(p[clock] for p in peers.values()) for clock in (0, 1))
            ratios[name] = [first / ours[0], first / ours[1], repeat / ours[2]]
        times = ", ".join(f"{tool} {p[0]:.3g} / {p[1]:.3g}" for tool, p in peers.items())
        shown = " / ".join(f"{ratio:.3g}" for ratio in ratios.get(name, ()))
        print_row([name, *ours, f"{memory:.1f}", times, shown, ", ".join(f"{g:.1g}" for g in gaps)])
    print_header(["geometric mean of peer / ours", *CLOCKS])
    for kind, names in MEANS.items():
        if ratios.keys() >= set(names):
            print_row([kind, *map(statistics.geometric_mean, zip(*(ratios[name] for name in names)))])


if __name__ == "__main__":
    main()
