"""One tool on one job, in a process of its own: `python benchmarks/contenders.py JOB TOOL [SEED]`.

Prints the first call's time, the repeat's, the log-likelihood and the peak memory, as JSON. The clock covers a pandas
table and a formula in, coefficients and standard errors out.
"""

import json
import resource
import subprocess
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from jobs import BOOTSTRAPS, JOBS, Job
from timing import first_and_repeat, seconds

REPLICATES = 10_000
LOOP_TO_BOOTSTRAP = REPLICATES / 2  # a peer's loop is credited with using both cores perfectly


def fit_jaxglm(job: Job, data: pd.DataFrame, formula: str, reml: bool = True, nagq: int | str = 1):
    import jaxglm as jg

    family = jg.families.zero_inflated("nbinom2") if job.family == "zinb" else job.family
    if not job.groups:
        return jg.glm(formula, data, family)
    if job.family == "gaussian":
        return jg.lmer(formula, data, reml)
    return jg.glmer(formula, data, family, submodels=job.submodels, nagq=nagq)


def jaxglm(job: Job, data: pd.DataFrame, nagq: int | str = 1) -> float:
    fit = fit_jaxglm(job, data, job.formula(), nagq=nagq)
    assert fit.converged and np.isfinite(fit.coef.to_numpy() / fit.se.to_numpy()).all()
    return fit.loglik


def glmm(job: Job, data: pd.DataFrame, formula: str | None = None, reml: bool | None = None) -> float:
    import glmm

    return glmm.fit(
        data, formula or job.formula(), job.family, satterthwaite=False, anova_test="Wald", reml=reml
    ).loglik


def glum(job: Job, data: pd.DataFrame):
    from glum import GeneralizedLinearRegressor

    model = GeneralizedLinearRegressor(family=job.family, alpha=0, drop_first=True)
    columns = data.drop(columns="y")
    model.fit(columns, data["y"])
    model.std_errors(columns, data["y"], robust=False, expected_information=True, dispersion=1.0)
    return lambda: model.family_instance.log_likelihood(data["y"].to_numpy(), model.predict(columns))


def gpboost(job: Job, data: pd.DataFrame) -> float:
    """By ML: it has no REML. Its iterative method for crossed factors gives an estimate of the likelihood."""
    import gpboost

    groups = np.column_stack([data[f"g{j}"].cat.codes for j in range(len(job.groups))])
    model = gpboost.GPModel(group_data=groups, likelihood={"binomial": "bernoulli_logit"}.get(job.family, job.family))
    model.fit(data["y"], np.column_stack([np.ones(len(data)), data.filter(regex="^x")]))
    model.get_coef(std_err=True)
    return -model.get_current_neg_log_likelihood()


def in_r(tool: str, job: Job, data: pd.DataFrame, bootstrap: bool) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        data.to_csv(path := Path(folder) / "data.csv", index=False)
        command = ["Rscript", Path(__file__).with_name("peers.R"), tool, path, job.formula(), job.family]
        command += [job.formula(job.covariates - 1)] * bootstrap
        first, again, loglik = json.loads(subprocess.check_output(command, text=True).splitlines()[-1])
    scale = LOOP_TO_BOOTSTRAP if bootstrap else 1
    return [first * scale, again * scale, loglik]


def bootstrap(tool: str, job: Job, data: pd.DataFrame) -> list[float]:
    """The likelihood-ratio test of the last covariate."""
    import jaxglm as jg

    formulas = [job.formula(job.covariates - 1), job.formula()]
    null, full = (fit_jaxglm(job, data, formula, reml=False) for formula in formulas)
    if tool == "jaxglm":
        first, again, result = first_and_repeat(lambda: jg.bootstrap_lrt(null, full, REPLICATES, progress=False))
        assert result.n_failed == 0
        return [first, again, full.loglik]
    tables = [data.assign(y=y) for _, y in null.simulate(200 if job.rows < 1000 else 20).items()]
    elapsed, _ = seconds(lambda: [glmm(job, table, formula, False) for table in tables for formula in formulas])
    return [elapsed / len(tables) * LOOP_TO_BOOTSTRAP] * 2 + [glmm(job, data, reml=False)]


def main(name: str, tool: str, seed: str = "0") -> None:
    warnings.simplefilter("ignore")
    job, data = JOBS[name], JOBS[name].data(int(seed))
    python_tools = {f.__name__: f for f in (jaxglm, glmm, glum, gpboost)}
    python_tools["jaxglm-auto"] = partial(jaxglm, nagq="auto")
    if tool not in python_tools:
        result = in_r(tool, job, data, name in BOOTSTRAPS)
    elif name in BOOTSTRAPS:
        result = bootstrap(tool, job, data)
    else:
        __import__(tool.removesuffix("-auto"))
        first, again, loglik = first_and_repeat(lambda: python_tools[tool](job, data))
        result = [first, again, float(loglik() if callable(loglik) else loglik)]
    print("\n" + json.dumps([*result, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6]))


if __name__ == "__main__":
    main(*sys.argv[1:])
