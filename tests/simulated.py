"""One small simulated table, with a response for each common family."""

import numpy as np
import pandas as pd


def table(n_rows=180, n_groups=15, seed=0):
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=(2, n_rows))
    g, effects = rng.permutation(n_rows) % n_groups, rng.normal(size=(2, n_groups))
    eta = 0.5 + 0.5 * x + 0.7 * effects[0, g] + 0.4 * effects[1, g] * x
    responses = {
        "gaussian": eta + rng.normal(size=n_rows),
        "poisson": rng.poisson(np.exp(eta)),
        "binomial": (rng.logistic(size=n_rows) < eta).astype(int),
        "gamma": rng.gamma(3, np.exp(eta) / 3),
    }
    return pd.DataFrame({"x": x, "z": z, "g": g, "f": rng.choice(list("abc"), n_rows), **responses})
