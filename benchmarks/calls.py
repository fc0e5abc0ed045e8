"""Every public call on small and large fits, and fits from every kind of table: `python benchmarks/calls.py`."""

import os
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from contenders import fit_jaxglm
from jobs import JOBS
from timing import first_and_repeat, print_header, print_row, seconds

import jaxglm as jg

FITS = ("small_lmm", "small_glmm", "glm_factors", "lmm_slopes", "lmm_crossed", "glmm_intercept")
CALLS = {
    "summary": lambda fit, data: str(fit.summary()),
    "predict": lambda fit, data: fit.predict(data),
    "predict, interval": lambda fit, data: fit.predict(data, interval="confidence"),
    "ranef, ranef_sd": lambda fit, data: (fit.ranef(), fit.ranef_sd()),
    "residuals": lambda fit, data: fit.residuals(),
    "influence": lambda fit, data: fit.influence(),
    "anova, Wald": lambda fit, data: jg.anova(fit, type=3, test="wald"),
    "confint, Wald": lambda fit, data: fit.confint(method="wald"),
    "emmeans": lambda fit, data: jg.emmeans(fit, "x0", at={"x0": [0, 1]}).pairs(),
    "slopes": lambda fit, data: jg.slopes(fit, "x0"),
    "simulate": lambda fit, data: fit.simulate(1),
    "plot": lambda fit, data: fit.plot(),
    "save": lambda fit, data: save(fit),
    "anova (refits)": lambda fit, data: jg.anova(fit),
    "confint of x0 (refits)": lambda fit, data: fit.confint(parm="x0"),
}


def save(fit: jg.Fit) -> None:
    with tempfile.TemporaryDirectory() as folder:
        fit.save(Path(folder) / "fit.jaxglm")


def calls() -> None:
    """Each cell is a call's first time, then its time on a second fit, which has computed nothing yet."""
    print_header(["call: first / repeat (s)", *FITS])
    tables = {name: JOBS[name].data() for name in FITS}

    def fit(name: str) -> jg.Fit:
        return fit_jaxglm(JOBS[name], tables[name], JOBS[name].formula())

    print_row(["fit", *("{:.2g} / {:.2g}".format(*first_and_repeat(lambda n=n: fit(n))) for n in FITS)])
    for label, call in CALLS.items():
        cells = []
        for name, data in tables.items():
            times = [seconds(lambda f=fit(name), call=call, data=data: call(f, data))[0] for _ in range(3)]  # noqa: B008
            cells.append(f"{times[0]:.2g} / {min(times[1:]):.2g}")
        print_row([label, *cells])


def tables() -> None:
    job = JOBS["lmm_slopes"]
    data = job.data()
    text = data.astype({"g0": "str"})
    skewed = (np.random.default_rng(0).random(job.rows) ** 8 * 50_000).astype(int)
    variants = {
        "pandas, categorical groups": data,
        "pandas, sorted": data.sort_values("g0"),
        "pandas, text groups": text,
        "pandas, very skewed whole-number groups": data.assign(
            g0=skewed, y=data.y + np.sin(skewed) + np.cos(skewed) * data.x0
        ),
        "Polars, categorical groups": pl.from_pandas(data),
        "Polars, text groups": pl.from_pandas(text),
    }
    print_header(["lmm_slopes from", "repeat (s)"])
    for label, table in variants.items():
        print_row([label, first_and_repeat(lambda table=table: fit_jaxglm(job, table, job.formula()).se)[1]])


if __name__ == "__main__":
    os.environ["JAXGLM_CACHE"] = "off"  # so that each first call is a cold one
    calls()
    tables()
