"""How often a gam's bands cover the true curve, and how often the test of a smooth rejects a true null.

Run `python benchmarks/smooth_coverage.py`; it prints a Markdown table. Each data set has a wavy effect of x, a gentle
one of z and none of w. A band's coverage is averaged over the rows, which is the sense in which it is meant to hold.
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from scipy.special import expit

import jaxglm as jg

LEVEL, ALPHA, GROUP_SIZE = 0.95, 0.05, 10
# The family, the number of rows, the groups' true SD, and whether the residual SD follows x.
STUDIES = {
    "Gaussian": ("gaussian", 200, 0.0, False),
    "Gaussian, with groups": ("gaussian", 200, 0.7, False),
    "Gaussian, with a smooth SD": ("gaussian", 400, 0.0, True),
    "Poisson, with groups": ("poisson", 200, 0.4, False),
    "binary": ("binomial", 400, 0.0, False),
}


def simulated(rng: np.random.Generator, family: str, n_rows: int, sd: float, spreads: bool) -> pd.DataFrame:
    """`truth` is the linear predictor without the groups' effects."""
    data = pd.DataFrame(rng.uniform(size=(n_rows, 3)), columns=["x", "z", "w"])
    data = data.assign(g=np.arange(n_rows) // GROUP_SIZE, truth=np.sin(7 * data.x) + np.exp(data.z) - 1.2)
    eta = (data.truth + sd * rng.standard_normal(n_rows // GROUP_SIZE)[data.g]).to_numpy()
    if family == "gaussian":
        return data.assign(y=rng.normal(eta, np.exp(spreads * 0.5 * np.cos(5 * data.x))))
    return data.assign(y=rng.poisson(np.exp(eta)) if family == "poisson" else rng.binomial(1, expit(eta)))


def study(family: str, n_rows: int, sd: float, spreads: bool, datasets: int) -> tuple[float, float, float, int]:
    """The mean coverage, how often s(w) and s(z) are rejected, and the number of fits that did not converge."""
    rng, results = np.random.default_rng(0), []
    formula, submodels = "y ~ s(x) + s(z) + s(w)" + " + (1|g)" * (sd > 0), {"sigma": "~ s(x)"} if spreads else None
    for _ in range(datasets):
        data = simulated(rng, family, n_rows, sd, spreads)
        fit = jg.gam(formula, data, family, submodels=submodels)
        band = fit.predict(data, type="link", interval="confidence", level=LEVEL, random=False)
        rejects = fit.smooth_table().p_value <= ALPHA
        covered = data.truth.between(band.lower, band.upper).mean()
        results.append((covered, rejects["s(w)"], rejects["s(z)"], not fit.converged))
    covered, size, power, failed = np.sum(results, axis=0)
    return covered / datasets, size / datasets, power / datasets, int(failed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", type=int, default=1000)
    datasets = parser.parse_args().datasets
    warnings.simplefilter("ignore", jg.SingularFitWarning)
    margin = 1.96 * (ALPHA * (1 - ALPHA) / datasets) ** 0.5
    print(
        f"{datasets:,} data sets. An exact test rejects {ALPHA:.0%} ± {margin:.1%} of them (95% Monte Carlo margin).\n"
    )
    print(f"| model | rows | {LEVEL:.0%} band covers | no effect, rejected | gentle effect, rejected | not converged |")
    print("|---|---|---|---|---|---|")
    for name, design in STUDIES.items():
        covered, size, power, failed = study(*design, datasets)
        print(f"| {name} | {design[1]} | {covered:.1%} | {size:.1%} | {power:.1%} | {failed:,} |", flush=True)


if __name__ == "__main__":
    main()
