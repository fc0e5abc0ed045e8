"""A whole script in a new process beside R's, and twenty formulas in a row: `python benchmarks/first_fit.py`."""

import os
import subprocess
import sys
import tempfile
import warnings
from itertools import combinations
from pathlib import Path

import pandas as pd
from timing import print_header, print_row, seconds

DATA = Path(__file__).parents[1] / "examples" / "data"
SCRIPTS = {
    "lmer": ("sleepstudy", "Reaction ~ Days + (Days | Subject)", "", "lmerTest"),
    "glmer": ("cbpp", "cbind(incidence, size - incidence) ~ factor(period) + (1 | herd)", ", 'binomial'", "lme4"),
}


def best_of_five(*command: str, cache: str | None = None) -> float:
    """Without a `cache`, each run has an empty one."""

    def run() -> float:
        with tempfile.TemporaryDirectory() as empty:
            variables = os.environ | {"JAXGLM_CACHE": cache or empty}
            return seconds(lambda: subprocess.run(command, check=True, capture_output=True, env=variables))[0]

    return min(run() for _ in range(5))


def whole_scripts() -> None:
    imports = best_of_five(sys.executable, "-c", "import jax, pandas")
    print(f"Our times leave out {imports:.2f} s to import jax and pandas.")
    print_header(["script", "cold (s)", "later (s)", "R (s)", "cold / R", "later / R"])
    for name, (table, formula, family, package) in SCRIPTS.items():
        call = f"{name}('{formula}', read_csv('{DATA / table}.csv'){family})"
        script = f"import jaxglm as jg; from pandas import read_csv; print(jg.{call}.summary())"
        with tempfile.TemporaryDirectory() as cache:
            cold, later = (best_of_five(sys.executable, "-c", script, cache=kept) - imports for kept in (None, cache))
        theirs = best_of_five("Rscript", "-e", f"library({package}); summary({call.replace('read_csv', 'read.csv')})")
        print_row([name, cold, later, theirs, cold / theirs, later / theirs])


def twenty_formulas() -> None:
    os.environ["JAXGLM_CACHE"] = "off"
    import jaxglm as jg

    warnings.simplefilter("ignore", jg.SingularFitWarning)
    data = pd.read_csv(DATA / "birthwt.csv")
    terms = ["age", "log(lwt)", "factor(race)", "smoke", "ht", "ui"]
    sides = [" + ".join(chosen) for size in (2, 4) for chosen in combinations(terms, size)][:20]
    fits = {
        "glm": lambda side: jg.glm(f"low ~ {side}", data, "binomial"),
        "lmer": lambda side: jg.lmer(f"bwt ~ {side} + (1 | ftv)", data),
        "glmer": lambda side: jg.glmer(f"low ~ {side} + (1 | ftv)", data, "binomial"),
    }
    print_header(["twenty formulas, with summaries", "the first (s)", "all (s)", "all / first"])
    for name, fit in fits.items():
        times = [seconds(lambda fit=fit, side=side: str(fit(side).summary()))[0] for side in sides]
        print_row([name, times[0], sum(times), sum(times) / times[0]])


if __name__ == "__main__":
    whole_scripts()
    twenty_formulas()
