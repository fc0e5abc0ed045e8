"""The jobs of `structure_jobs.py` beside their peers, each in its own process: `python benchmarks/structures.py`."""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
from structure_jobs import GROUPS, JOBS
from timing import first_and_repeat, print_header, print_row

# Reads the table and any matrix, and prints the best time of the expression and its value.
IN_R = """
given <- commandArgs(trailingOnly = TRUE)
suppressMessages(library(given[1], character.only = TRUE))
d <- as.data.frame(data.table::fread(file.path(given[2], "d.csv"), stringsAsFactors = TRUE))
if (file.exists(path <- file.path(given[2], "K.csv"))) K <- as.matrix(data.table::fread(path))
once <- function() system.time(value <<- eval(str2lang(given[3])))[["elapsed"]]
best <- once()
if (best < 4) best <- min(best, once())
cat(sprintf("\\n[%.4f, %.10f]\\n", best, value))
"""


def run_one(name: str, tool: str, seed: int) -> list[float]:
    """For a peer, its time and its estimate. For us, the first and repeated times, estimate, error and memory."""
    warnings.simplefilter("ignore")
    job = JOBS[name]
    data, matrix = job.data(np.random.default_rng(seed))
    if tool == "jaxglm":
        import jaxglm as jg

        first, again, table = first_and_repeat(lambda: job.ours(jg, data, matrix), longest=30)
        memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        return [first, again, *table.loc[job.coefficient, ["estimate", "se"]], memory]
    if callable(peer := job.peers[tool]):
        return list(first_and_repeat(lambda: float(peer(data)))[1:])
    with tempfile.TemporaryDirectory() as folder:
        data.to_csv(Path(folder) / "d.csv", index=False)
        if matrix is not None:
            matrix.to_csv(Path(folder) / "K.csv", index=False)
        (script := Path(folder) / "peer.R").write_text(IN_R)
        return last_line(["Rscript", script, "mgcv" if tool == "bam" else tool, folder, peer])


def last_line(command: list) -> list[float]:
    output = subprocess.check_output(command, text=True, env=os.environ | {"JAXGLM_CACHE": "off"})
    return json.loads(output.splitlines()[-1])


def compare(names: list[str], seed: int, with_peers: bool) -> None:
    print_header(["job", "cold", "repeat", "GB", "peers", "fastest peer / ours", "difference, in standard errors"])
    ratios = {}
    for name in names:
        command = [sys.executable, __file__, name, "--seed", str(seed), "--tool"]
        cold, repeat, estimate, se, memory = last_line([*command, "jaxglm"])
        peers = {tool: last_line([*command, tool]) for tool in JOBS[name].peers if with_peers}
        if peers:
            ratios[name] = min(seconds for seconds, _ in peers.values()) / repeat
        times = ", ".join(f"{tool} {seconds:.3g}" for tool, (seconds, _) in peers.items())
        gaps = ", ".join(f"{abs(theirs - estimate) / se:.1g}" for _, theirs in peers.values())
        print_row([name, cold, repeat, f"{memory:.1f}", times, ratios.get(name, ""), gaps])
    print_header(["jobs", "geometric mean of peer / ours"])
    for group, jobs in GROUPS.items():
        if ratios.keys() >= jobs.keys():
            print_row([group, statistics.geometric_mean(ratios[name] for name in jobs)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=list(JOBS), help=", ".join(JOBS))
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--tool", help="run only this tool on the first job, and print the result as JSON")
    options = parser.parse_args()
    if options.tool:
        print("\n" + json.dumps(run_one(options.jobs[0], options.tool, options.seed)))
    else:
        compare(options.jobs, options.seed, not options.no_peers)


if __name__ == "__main__":
    main()
