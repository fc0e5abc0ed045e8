"""Random small mixed models against lme4 and glmmTMB: `python benchmarks/differential.py FOLDER [--count N]`.

Each peer's estimates are put into our own objective, so that no difference of convention can hide a lower maximum.
The peers' results are kept in FOLDER and reused.
"""

import warnings
from collections import Counter

import numpy as np
import pandas as pd
from peer_runs import runs_beside
from timing import print_header, print_row

import jaxglm as jg
from jaxglm.fitting import Likelihood
from jaxglm.fitting.given_start import starting_point
from jaxglm.fitting.maximise import evaluate

TOLERANCE = 1e-4
STRUCTURES = [
    "(1 | g)",
    "(1 + x | g)",
    "(1 + x | g)",
    "(1 + x || g)",
    "(1 + x + z | g)",
    "(1 | g) + (1 | h)",
    "(1 + x | g) + (1 | h)",
    "(1 + x | g) + (1 + z | h)",
    "(1 | g) + (1 | inner)",
]


def random_model(seed: int) -> tuple[dict, pd.DataFrame]:
    """Few, unbalanced groups, with SDs that are often 0 or tiny and correlations that are often near 1."""
    rng = np.random.default_rng(seed)
    family = str(rng.choice(["gaussian", "binomial", "poisson", "nbinom2"], p=[0.55, 0.2, 0.17, 0.08]))
    n_rows, n_groups = int(rng.choice([60, 90, 180])), int(rng.choice([5, 6, 8, 12, 16]))
    g = np.append(np.arange(n_groups), rng.choice(n_groups, n_rows - n_groups, p=rng.dirichlet([1.5] * n_groups)))
    h, inner = rng.permutation(n_rows) % rng.integers(4, 8), 2 * g + rng.integers(2, size=n_rows)
    x, z = rng.standard_normal((2, n_rows))
    x = x * rng.choice([0.3, 1, 1]) + rng.choice([0, 0, 2])
    sds = rng.choice([0, 0.05, 0.3, 0.7, 1.5 if family == "gaussian" else 1], 5)
    rho, u = rng.choice([-0.95, -0.5, 0, 0.5, 0.99]), rng.standard_normal((5, 2 * n_groups))
    slope = sds[1] * (rho * u[0] + (1 - rho**2) ** 0.5 * u[1]) / 2
    eta = 0.3 + 0.3 * x - 0.2 * z + sds[0] * u[0, g] + slope[g] * x + sds[2] / 2 * u[2, g] * z
    eta += sds[3] * u[3, h] + sds[4] / 2 * u[4, inner]
    y = {
        "gaussian": lambda: eta + rng.standard_normal(n_rows),
        "binomial": lambda: (rng.logistic(size=n_rows) < eta).astype(int),
        "poisson": lambda: rng.poisson(np.exp(eta)),
        "nbinom2": lambda: rng.poisson(np.exp(eta + 0.5) * rng.gamma(3, 1 / 3, n_rows)),
    }[family]()
    labels = {name: [f"l{code}" for code in codes] for name, codes in {"g": g, "h": h, "inner": inner}.items()}
    reml = bool(family == "gaussian" and rng.random() < 0.6)
    model = {"formula": f"y ~ x + z + {rng.choice(STRUCTURES)}", "family": family, "reml": reml}
    return model, pd.DataFrame({"y": y, "x": x, "z": z, **labels})


def loglik_at(fit: jg.Fit, peer: dict) -> float:
    """Our objective at a peer's estimates."""
    theta = []
    for name, own in fit.varcorr.items():
        covariance = own * 0.0
        for block in (block for block in peer["covariances"] if block["group"] == name):
            terms = [term.strip("()") for term in block["terms"]]
            covariance.loc[terms, terms] = np.reshape(block["values"], (len(terms), -1))
        values, vectors = np.linalg.eigh(covariance.fillna(0) / (peer["extra"] if fit.is_linear else 1) ** 2)
        root = np.linalg.qr((vectors * np.sqrt(values.clip(0))).T, mode="r").T  # a Cholesky factor, though singular
        theta.append(np.linalg.norm(root, axis=1) if "||" in str(fit.formula) else root[np.tril_indices(len(root))])
    extra = {name: np.log([peer["extra"]]) for name in fit.family.extra_names}
    setup = fit.likelihood.setup
    x = starting_point(setup, jg.Params(np.array(peer["beta"]), extra, np.concatenate(theta)))
    return float(Likelihood(setup, evaluate(setup.problem, x)).criterion)


def compare(model: dict, data: pd.DataFrame, peers: dict) -> tuple[dict[str, float], list[str]]:
    """How far our maximum lies above each peer's estimates, and our warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        if model["family"] == "gaussian":
            fit = jg.lmer(model["formula"], data, model["reml"])
        else:
            fit = jg.glmer(model["formula"], data, model["family"], nagq=1)
    leads = {name: fit.loglik - loglik_at(fit, peer) for name, peer in peers.items() if peer}
    return leads, [warning.category.__name__ for warning in caught]


def main() -> None:
    runs = runs_beside("differential.R", random_model, 500, __doc__)
    tally: Counter[str] = Counter({"ours below a peer": 0, "ConvergenceWarning": 0})
    # Models of one shape run together, so that they share a program.
    for seed, (model, data), peers in sorted(runs, key=lambda r: (r[1][0]["formula"], r[1][0]["family"])):
        leads, raised = compare(model, data, peers)
        lost = any(lead < -TOLERANCE for lead in leads.values())
        tally.update(["models", *raised, *["ours below a peer"] * lost])
        tally.update(f"fitted by {name}" for name in leads)
        tally.update(f"ours above {name}" for name, lead in leads.items() if lead > TOLERANCE)
        tally.update(["ours above every peer"] * (min(leads.values(), default=0) > TOLERANCE))
        if lost or set(raised) - {"SingularFitWarning"}:
            print(f"seed {seed}: {model} {leads} {raised}", flush=True)
    print_header(["outcome", "models"])
    for row in sorted(tally.items()):
        print_row(row)


if __name__ == "__main__":
    main()
