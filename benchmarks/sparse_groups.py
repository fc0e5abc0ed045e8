"""How often 95% Wald intervals cover the truth on sparse data, by default and with Laplace's approximation.

Run `python benchmarks/sparse_groups.py`; it prints a Markdown table. A fit that gives no interval counts as a
miss. With one factor, the fit with 75 nodes stands for the exact one. The data are drawn with NumPy.
"""

import argparse
import warnings
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from fits import measure
from timing import first_and_repeat, print_header, print_row

import jaxglm as jg

GROUPS, SLOPE, OTHER_SD = 200, 1.0, 0.7


class Study(NamedTuple):
    family: str
    size: int
    sd: float
    intercept: float
    other: str = ""  # a second factor: "nested" or "crossed"

    def data(self, seed: int) -> pd.DataFrame:
        rng, g = np.random.default_rng(seed), np.arange(GROUPS).repeat(self.size)
        x, h = rng.normal(size=len(g)), g // 10 if self.other == "nested" else rng.permutation(len(g)) % 20
        eta = self.intercept + SLOPE * x + self.sd * rng.normal(size=GROUPS)[g]
        eta += bool(self.other) * OTHER_SD * rng.normal(size=20)[h]
        y = rng.poisson(np.exp(eta)) if self.family == "poisson" else rng.logistic(size=len(g)) < eta
        return pd.DataFrame({"y": y, "x": x, "g": g, "h": h})

    def fit(self, data: pd.DataFrame, nagq: int | str) -> jg.Fit:
        return jg.glmer("y ~ x + (1|g)" + " + (1|h)" * bool(self.other), data, self.family, nagq=nagq)

    def covers(self, data: pd.DataFrame, nagq: int | str) -> list[bool]:
        ends = self.fit(data, nagq).confint(method="wald").loc[["x", "sd(Intercept|g)"]]
        return list((ends.lower <= [SLOPE, self.sd]) & (ends.upper >= [SLOPE, self.sd]))


STUDIES = [
    Study("binomial", 2, 1.0, 0.0),
    Study("binomial", 2, 2.5, 0.0),
    Study("binomial", 2, 2.5, -4.0),
    Study("binomial", 3, 4.0, -1.0),
    Study("binomial", 5, 2.0, -4.0),
    Study("binomial", 5, 4.0, 0.0),
    Study("poisson", 2, 1.0, -2.0),
    Study("poisson", 3, 2.0, -4.0),
    Study("poisson", 5, 3.0, -3.0),
    Study("binomial", 2, 2.5, -2.0, "nested"),
    Study("binomial", 2, 2.5, -2.0, "crossed"),
    Study("poisson", 3, 2.0, -4.0, "nested"),
    Study("poisson", 3, 2.0, -4.0, "crossed"),
]


def costs() -> None:
    """The default's time over that of `nagq=1`."""
    print_header(["job", "keeps Laplace's fit", "first call", "repeat"])
    for job in ("small_glmm", "glmm_intercept", "glmm_slopes", "glmm_crossed"):
        laplace, default = (measure(job, tool, seed=2) for tool in ("jaxglm", "jaxglm-auto"))
        print_row([job, abs(default[2] - laplace[2]) < 1e-4, default[0] / laplace[0], default[1] / laplace[1]])
    for study in (STUDIES[1], STUDIES[3], STUDIES[7], *STUDIES[9:11]):
        data = study.data(0)
        (_, laplace, _), (_, default, fit) = (first_and_repeat(partial(study.fit, data, nagq)) for nagq in (1, "auto"))
        print_row([" ".join(map(str, study)), fit.nagq == 1, "", default / laplace])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", type=int, default=400)
    parser.add_argument("--costs", action="store_true", help="time the default against nagq=1 instead")
    options = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    costs() if options.costs else coverage(options.datasets)


def coverage(datasets: int) -> None:
    print(f"Per cent covered, slope / SD. The Monte Carlo margin is {196 * (0.95 * 0.05 / datasets) ** 0.5:.1f}.")
    print_header(["family", "rows a group", "SD", "intercept", "second factor", "nagq=1", "default", "exact"])
    for study in STUDIES:
        rules = [1, "auto"] if study.other else [1, "auto", 75]
        covered = [[study.covers(data, nagq) for nagq in rules] for data in map(study.data, range(datasets))]
        cells = [f"{slope:.0f} / {sd:.0f}" for slope, sd in 100 * np.mean(covered, axis=0)]
        print_row([*study, *cells, *[""] * bool(study.other)])


if __name__ == "__main__":
    main()
