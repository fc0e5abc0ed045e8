"""How often a gam's bands cover the true curve, and how often the test of a smooth rejects a true null.

Run `python benchmarks/smooth_coverage.py`; it prints a Markdown table. Each data set has a wavy effect of x, a gentle
one of z and none of w. A band's coverage is averaged over the rows, which is the sense in which it is meant to hold.
"""

import argparse
import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

import jaxglm as jg

LEVEL, ALPHA = 0.95, 0.05


class Study(NamedTuple):
    """`sd` is the groups' true SD, and `spreads` says that the residual SD follows x."""

    family: str
    n_rows: int
    sd: float = 0.0
    spreads: bool = False
    group_size: int = 10
    nagq: Any = "auto"


STUDIES = {
    "Gaussian": Study("gaussian", 200),
    "Gaussian, with groups": Study("gaussian", 200, 0.7),
    "Gaussian, with a smooth SD": Study("gaussian", 400, spreads=True),
    "Poisson, with groups": Study("poisson", 200, 0.4),
    "binary": Study("binomial", 400),
    "Poisson, groups of 3": Study("poisson", 900, 0.7, group_size=3),
    "Poisson, groups of 3, nagq=1": Study("poisson", 900, 0.7, group_size=3, nagq=1),
    "Gaussian, a smooth SD, groups of 4": Study("gaussian", 600, 1.5, True, 4),
    "Gaussian, a smooth SD, groups of 4, nagq=1": Study("gaussian", 600, 1.5, True, 4, 1),
}


def simulated(rng: np.random.Generator, design: Study) -> pd.DataFrame:
    """`truth` is the linear predictor without the groups' effects."""
    data = pd.DataFrame(rng.uniform(size=(design.n_rows, 3)), columns=["x", "z", "w"])
    data = data.assign(g=data.index // design.group_size, truth=np.sin(7 * data.x) + np.exp(data.z) - 1.2)
    eta = (data.truth + design.sd * rng.standard_normal(data.g.nunique())[data.g]).to_numpy()
    if design.family == "gaussian":
        sigma = np.exp(design.spreads * 0.5 * np.cos(5 * data.x))
        return data.assign(y=rng.normal(eta, sigma), sigma=sigma)
    return data.assign(y=rng.poisson(np.exp(eta)) if design.family == "poisson" else rng.binomial(1, expit(eta)))


def study(design: Study, datasets: int) -> np.ndarray:
    """The means over the data sets of the columns that `main` prints."""
    rng, results = np.random.default_rng(0), []
    formula = "y ~ s(x) + s(z) + s(w)" + " + (1|g)" * (design.sd > 0)
    submodels = {"sigma": "~ s(x)"} if design.spreads else None
    for _ in range(datasets):
        data = simulated(rng, design)
        fit = jg.gam(formula, data, design.family, submodels=submodels, nagq=design.nagq)
        band = fit.predict(data, type="link", interval="confidence", level=LEVEL, random=False)
        rejects = fit.smooth_table().p_value <= ALPHA
        covered = data.truth.between(band.lower, band.upper).mean()
        ratio = (fit.predict(data, type="sigma") / data.sigma).mean() if design.spreads else np.nan
        results.append((covered, rejects["s(w)"], rejects["s(z)"], ratio, not fit.converged))
    return np.mean(results, axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", type=int, default=1000)
    datasets = parser.parse_args().datasets
    warnings.simplefilter("ignore", jg.SingularFitWarning)
    margin = 1.96 * (ALPHA * (1 - ALPHA) / datasets) ** 0.5
    print(
        f"{datasets:,} data sets. An exact test rejects {ALPHA:.0%} ± {margin:.1%} of them (95% Monte Carlo margin).\n"
    )
    columns = [f"{LEVEL:.0%} band covers", "no effect, rejected", "gentle effect, rejected", "fitted SD / true"]
    print(" | ".join(["| model", "rows", *columns, "not converged |"]) + "\n" + "|---" * 7 + "|")
    for name, design in STUDIES.items():
        cells = ["" if np.isnan(share) else f"{share:.1%}" for share in study(design, datasets)]
        print(f"| {name} | {design.n_rows} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
