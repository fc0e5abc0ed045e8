"""How often the bootstrap and chi-square likelihood-ratio tests reject a true null in a small design.

Run `python benchmarks/calibration.py`; it prints a Markdown table. The data are drawn with NumPy, so the study does
not rest on the sampler that it checks.
"""

import argparse
import warnings

import numpy as np
import pandas as pd

import jaxglm as jg

ALPHA = 0.05
GROUPS, SIZE = 6, 5
# What is tested: the family, the null, the full model, and the groups' true SD.
STUDIES = {
    "variance, `lmer`": ("gaussian", "y ~ x", "y ~ x + (1|g)", 0.0),
    "between-group effect, `lmer`": ("gaussian", "y ~ x + (1|g)", "y ~ x + treated + (1|g)", 1.0),
    "variance, Poisson `glmer`": ("poisson", "y ~ x", "y ~ x + (1|g)", 0.0),
    "between-group effect, Poisson `glmer`": ("poisson", "y ~ x + (1|g)", "y ~ x + treated + (1|g)", 0.6),
}


def fit(formula: str, data: pd.DataFrame, family: str) -> jg.Fit:
    if "|" not in formula:
        return jg.glm(formula, data, family)
    return jg.lmer(formula, data, reml=False) if family == "gaussian" else jg.glmer(formula, data, family)


def null_data(rng: np.random.Generator, family: str, sd: float) -> pd.DataFrame:
    g, x = np.arange(GROUPS).repeat(SIZE), np.tile(np.linspace(-1, 1, SIZE), GROUPS)
    eta = 1.5 + 0.3 * x + sd * rng.standard_normal(GROUPS)[g]
    y = rng.normal(eta) if family == "gaussian" else rng.poisson(np.exp(eta))
    return pd.DataFrame({"y": y, "x": x, "g": g, "treated": g % 2})


def study(family: str, null: str, full: str, sd: float, datasets: int, replicates: int) -> tuple[float, float, int]:
    """The two tests' rejection rates, and the number of failed replicates."""
    rng, results = np.random.default_rng(0), []
    for seed in range(datasets):
        data = null_data(rng, family, sd)
        test = jg.bootstrap_lrt(fit(null, data, family), fit(full, data, family), replicates, seed, progress=False)
        results.append((test.p_value <= ALPHA, test.chi_square_p_value <= ALPHA, test.n_failed))
    bootstrap, chi_square, failed = np.sum(results, axis=0)
    return bootstrap / datasets, chi_square / datasets, failed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", type=int, default=1000)
    parser.add_argument(
        "--replicates", type=int, default=199, help="one less than a multiple of 20 makes 5%% attainable"
    )
    options = parser.parse_args()
    warnings.simplefilter("ignore", jg.SingularFitWarning)
    margin = 1.96 * (ALPHA * (1 - ALPHA) / options.datasets) ** 0.5
    print(
        f"{options.datasets:,} data sets of {GROUPS} groups of {SIZE}, with {options.replicates:,} replicates each. "
        f"An exact test rejects {ALPHA:.0%} ± {margin:.1%} of them (95% Monte Carlo margin).\n"
    )
    print("| true null | bootstrap rejects | chi-square rejects | failed replicates |\n|---|---|---|---|")
    for name, design in STUDIES.items():
        bootstrap, chi_square, failed = study(*design, options.datasets, options.replicates)
        print(f"| {name} | {bootstrap:.1%} | {chi_square:.1%} | {failed:,} |", flush=True)


if __name__ == "__main__":
    main()
