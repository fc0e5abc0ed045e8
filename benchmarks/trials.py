"""Random small trials with dropout against R's mmrm: `python benchmarks/trials.py FOLDER [--count N]`.

A false alarm is a ConvergenceWarning on a trial that mmrm fits. The peer's results are kept in FOLDER and reused.
"""

import warnings
from collections import Counter

import numpy as np
import pandas as pd
from peer_runs import runs_beside
from timing import print_header, print_row

import jaxglm as jg

TOLERANCE = 1e-4
TERMS = [
    *["us(visit | id)"] * 5,
    "us(visit | arm / id)",
    *(f"{name}(visit | id)" for name in ("cs", "csh", "ar1", "ar1h", "toep", "toeph", "adh")),
    "sp_exp(day | id)",
]


def random_trial(seed: int) -> tuple[dict, pd.DataFrame]:
    """Few subjects, weak to very strong correlation, growing SDs, missed visits, and dropout after a bad outcome."""
    rng = np.random.default_rng(seed)
    n, k = int(rng.choice([24, 32, 48])), int(rng.choice([4, 6]))
    lags, shared = np.abs(np.subtract.outer(np.arange(k), np.arange(k))), rng.choice([0, 0.3, 0.8])
    correlations = shared + (1 - shared) * rng.choice([-0.3, 0, 0.5, 0.9, 0.97]) ** lags
    sds = rng.choice([1, 1.15, 1.5]) ** np.arange(k)
    base, treated = rng.normal(25, 4, (n, 1)), np.arange(n)[:, None] % 2
    errors = rng.multivariate_normal(np.zeros(k), correlations, n, method="cholesky")
    y = rng.choice([0.01, 1, 300]) * (0.2 * base + 0.3 * treated * np.arange(k) + errors * sds)
    leaves = rng.random((n, k)) < rng.choice([0.04, 0.1, 0.16]) * np.where(errors > 0, 1.5, 0.5)
    seen = (leaves.cumsum(1) - leaves == 0) & (rng.random((n, k)) > rng.choice([0, 0.1]))
    subject, visit = np.nonzero(seen)
    labels = {"id": subject, "visit": visit, "arm": treated[subject, 0]}
    data = pd.DataFrame({name: pd.Categorical([f"l{code}" for code in codes]) for name, codes in labels.items()})
    days = 14 * visit + rng.integers(-4, 5, len(visit))
    model = {"formula": f"y ~ base + arm * visit + {rng.choice(TERMS)}", "reml": bool(rng.random() < 0.75)}
    return model, data.assign(y=y[seen], base=base[subject, 0], day=days)


def outcomes(model: dict, data: pd.DataFrame, peer: dict | None) -> list[str]:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fit = jg.mmrm(model["formula"], data, model["reml"])
    found = sorted({warning.category.__name__ for warning in caught})
    if not peer:
        return [*found, "mmrm fails, ours converges" if fit.converged else "both fail"]
    lead, table = fit.loglik - peer["loglik"], fit.coef_table().dropna(subset="se")
    if abs(lead) > TOLERANCE:
        found.append("ours above mmrm" if lead > 0 else "ours below mmrm")
    elif all(np.allclose(table[name], np.array(peer[name], float), rtol=0.01) for name in ("se", "df")):
        found.append("same maximum, errors and degrees of freedom")
    else:
        found.append("same maximum, other errors or degrees of freedom")
    return found + ["false alarm"] * (not fit.converged)


def main() -> None:
    runs = runs_beside("trials.R", random_trial, 200, __doc__)
    tally: Counter[str] = Counter({"ours below mmrm": 0, "false alarm": 0})
    # Trials with one structure run together, so that they share programs.
    for seed, (model, data), peer in sorted(runs, key=lambda run: run[1][0]["formula"]):
        found = outcomes(model, data, peer)
        tally.update(["trials", *found])
        if found != ["same maximum, errors and degrees of freedom"]:
            print(f"seed {seed}: {model} {found}", flush=True)
    print_header(["outcome", "trials"])
    for row in sorted(tally.items()):
        print_row(row)


if __name__ == "__main__":
    main()
