"""Check the results of a device against the CPU's, and time both: `python benchmarks/devices.py [job ...]`.

It takes the device that JAX finds, and ends with status 1 if any result differs.
"""

import argparse
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jobs import JOBS
from timing import print_header, print_row, seconds

import jaxglm as jg

DEFAULT_JOBS = ("boot_glm", "boot_lmm", "boot_glmm", "glm_dense", "lmm_crossed")
Call = Callable[[Any], np.ndarray]


def fit_on(device: Any, job: Any, data: Any, formula: str) -> jg.Fit:
    family = jg.families.zero_inflated("nbinom2") if job.family == "zinb" else job.family
    if job.groups and family == "gaussian":
        return jg.lmer(formula, data, device=device)
    return (jg.glmer if job.groups else jg.glm)(formula, data, family, submodels=job.submodels, device=device)


def calls(name: str, n: int) -> Iterator[tuple[str, Call, Any]]:
    """What to run, as a function of the device, and the largest difference that still counts as agreement."""
    job = JOBS[name]
    data, formula = job.data(), job.formula()
    fit = fit_on("cpu", job, data, formula)

    def estimates(device: Any) -> np.ndarray:
        own = fit_on(device, job, data, formula)
        return np.append(own.coef, own.se) / np.tile(fit.se, 2)

    yield "fit, in standard errors", estimates, 1e-3
    if not name.startswith("boot_"):
        return
    null = fit_on("cpu", job, data, job.formula(job.covariates - 1))
    yield f"bootstrap({n})", lambda device: fit.bootstrap(n, device=device).samples[fit.names] / fit.se, 1e-3
    yield f"bootstrap_lrt({n})", lambda device: jg.bootstrap_lrt(null, fit, n, device=device).samples, 1e-3
    # Chains that differ by one rounding soon part, so only their means can agree, and to Monte Carlo error.
    yield "posterior means", lambda device: fit.sample_posterior(device=device).samples[fit.names].mean() / fit.se, 0.2


def compare(call: Call, device: Any) -> tuple[float, float, float, float]:
    """The seconds of a repeat call on the CPU, those of a first and a repeat call on the device, and the difference."""
    expected = np.asarray(call("cpu"))
    on_cpu, first = seconds(lambda: call("cpu"))[0], seconds(lambda: call(device))[0]
    repeat, found = seconds(lambda: np.asarray(call(device)))
    same = (found == expected) | np.isnan(found) & np.isnan(expected)
    return on_cpu, first, repeat, float(np.where(same, 0, np.abs(found - expected)).max())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=DEFAULT_JOBS, help=f"any of {', '.join(JOBS)}")
    parser.add_argument("--device", default=jax.default_backend(), help="a platform, such as gpu")
    parser.add_argument("-n", type=int, default=10_000, help="the number of replicates")
    arguments = parser.parse_args()
    if unknown := set(arguments.jobs) - JOBS.keys():
        parser.error(f"there is no job {min(unknown)}")
    found = jax.local_devices(backend=arguments.device)
    print(f"JAX {jax.__version__}, on {len(found)} x {found[0].device_kind}")
    if found[0].platform == "cpu":
        print("This compares the CPU with itself, and says nothing about an accelerator.")
    print_header(["job", "call", "CPU (s)", "device, first (s)", "device (s)", "CPU / device", "difference", "agrees"])
    agreements = []
    for name in arguments.jobs:
        for label, call, tolerance in calls(name, arguments.n):
            on_cpu, first, repeat, difference = compare(call, arguments.device)
            agreements.append(difference <= tolerance)
            verdict = "yes" if agreements[-1] else "NO"
            print_row([name, label, on_cpu, first, repeat, on_cpu / repeat, f"{difference:.0e}", verdict])
    return int(not all(agreements))


if __name__ == "__main__":
    warnings.simplefilter("ignore", jg.SingularFitWarning)
    sys.exit(main())
