"""Tests and intervals beside R, and the JAX layer beside the plain fit: `python benchmarks/analysis.py`."""

import os
import subprocess
import tempfile
from pathlib import Path

import jax
import numpy as np
from contenders import fit_jaxglm
from jobs import SMALL, Job
from timing import first_and_repeat, print_header, print_row

import jaxglm as jg


def kenward_roger(fit):
    return jg.hypothesis(fit, "x0 = 0", ddf="kenward-roger")


ANALYSES = [
    ("profile", SMALL["small_lmm"], lambda fit: fit.confint()),
    ("kenward_roger", Job("gaussian", 5_000, 2, (250,), 1), kenward_roger),
    ("kenward_roger", Job("gaussian", 200_000, 2, (10_000,), 1, peers=()), kenward_roger),
    ("step", Job("binomial", 100_000, 15), jg.step),
    ("drop1", SMALL["small_glmm"], jg.drop1),
]


def beside_r() -> None:
    print_header(["analysis", "rows", "first (s)", "repeat (s)", "R (s)", "R / ours"])
    for name, job, analyse in ANALYSES:
        data = job.data()
        if name == "step":  # so that there are terms to drop
            data.iloc[:, -6:] = np.random.default_rng(0).standard_normal((job.rows, 6))
        fits = [fit_jaxglm(job, data, job.formula()) for _ in range(4)]  # a fit remembers what it has computed
        first, again, _ = first_and_repeat(lambda analyse=analyse, fits=fits: analyse(fits.pop()), len(fits) - 1)
        peer = float("nan")
        if job.peers:
            with tempfile.TemporaryDirectory() as folder:
                data.to_csv(path := Path(folder) / "data.csv", index=False)
                command = ["Rscript", Path(__file__).with_name("analysis.R"), name, path, job.formula()]
                peer = float(subprocess.check_output(command, text=True).split()[-1])
        print_row([name, f"{job.rows:,}", first, again, peer, peer / again])


def gradients() -> None:
    def slope(y, model):
        return jg.estimate(model.replace(y=y)).beta[1]

    print_header(["100,000 rows", "estimate (s)", "its gradient in y (s)", "ratio", "gradient's first call (s)"])
    for name, family, groups in [("GLM", "poisson", ()), ("LMM", "gaussian", (2_000,)), ("GLMM", "poisson", (2_000,))]:
        job = Job(family, 100_000, 5, groups)
        with jax.enable_x64(True):
            model = jax.device_put(jg.Model.from_formula(job.formula(), job.data(), family))
            plain, gradient = (
                first_and_repeat(lambda f=f, model=model: f(model.y, model).block_until_ready())
                for f in (jax.jit(slope), jax.jit(jax.grad(slope)))
            )
        print_row([name, plain[1], gradient[1], gradient[1] / plain[1], gradient[0]])


def many_responses() -> None:
    print_header(["refit_many, 20,000 responses", "first (s)", "repeat (s)"])
    for name, job in SMALL.items():
        fit = fit_jaxglm(job, job.data(), job.formula())
        responses = fit.simulate(20_000, progress=False)
        print_row([name, *first_and_repeat(lambda f=fit, y=responses: f.refit_many(y, progress=False))[:2]])


if __name__ == "__main__":
    os.environ["JAXGLM_CACHE"] = "off"  # so that each first call is a cold one
    beside_r()
    gradients()
    many_responses()
