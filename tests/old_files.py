"""Fits whose defaults changed after format 1, as `report/saved/` keeps them, with the answers that they gave then.

Run with the release that wrote format 1, from the repository root: python tests/old_files.py
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd

import jaxglm as jg

FITS = {
    "labels": lambda data: jg.lm("y ~ x + f + I(f == 'a '):x", data),
    "three_levels": lambda data: jg.glm("grade ~ x", data, "binomial"),
    "text_ordinal": lambda data: jg.glm("grade ~ x", data, "ordinal", weights="n"),
    "gapped_ar1": lambda data: jg.lmer("y ~ x + ar1(0 + week | g)", data),
}


def awkward_table():
    row = np.arange(60)
    x, noise = np.sin(row**2), np.cos(row**3)
    return pd.DataFrame(
        {
            "x": x,
            "y": x + 2 * np.sin(row / 2) + 1.5 * noise,
            "f": np.array(["a", "a ", "\u00e9", "e\u0301"])[row % 4],
            "grade": np.array(["weak", "fair", "good"])[np.digitize(x + 2 * noise, [-0.7, 0.7])],
            "n": row % 3 + 1,
            "week": pd.Categorical(np.array([1, 2, 3, 7, 8])[row % 5], range(1, 9)),
            "g": row // 5,
        }
    )


def answers(fit, data):
    """From the file's statistics, from its rows, and from refits."""
    refit = fit.update()
    return {
        "statistics": [[f.nobs, f.df_resid, f.loglik, f.bic] for f in (fit, refit)],
        "coef": [fit.coef.tolist(), fit.se.tolist(), refit.coef.tolist()],
        "predict": fit.predict(data).to_numpy().tolist(),
        "fitted": fit.fitted.tolist()[:10],
        "drop1": jg.drop1(fit).statistic.dropna().tolist(),
    }


if __name__ == "__main__":
    folder, table, found = Path(__file__).parent / "report" / "saved", awkward_table(), {}
    for name, make in FITS.items():
        make(table).save(folder / f"v1_{name}.jaxglm")
        found[name] = answers(jg.load(folder / f"v1_{name}.jaxglm"), table)
    (folder / "v1_answers.json").write_text(json.dumps(found) + "\n")
