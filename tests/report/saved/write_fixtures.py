"""Writes the files in this folder for the current format version. Files of earlier versions must stay as they are.

Run from the repository root: PYTHONPATH=tests python tests/report/saved/write_fixtures.py
"""

from pathlib import Path

from datasets import load

import jaxglm as jg
from jaxglm.saving.archive import VERSION

FITS = {
    "lm": lambda: jg.lm("mpg ~ poly(wt, 2) + factor(cyl)", load("mtcars"), weights="gear"),
    "lmer": lambda: jg.lmer("Reaction ~ Days + (Days | Subject)", load("sleepstudy")),
    "glm": lambda: jg.glm("breaks ~ wool + tension", load("warpbreaks"), "nbinom2"),
    "robust": lambda: jg.lm("mpg ~ wt", load("mtcars")).robust("CR2", "carb"),
}

if __name__ == "__main__":
    for name, make in FITS.items():
        fit = make()
        for data in (True, False):
            path = Path(__file__).with_name(f"v{VERSION}_{name}{'' if data else '_no_data'}.jaxglm")
            if not path.exists():
                fit.save(path, data=data)
