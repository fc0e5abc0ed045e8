"""Growth curves by group, with a smooth for the spread. When do four diets begin to matter to a chick's weight?

Give a path, such as curves.png, to save the smooths there.
"""

import sys
from pathlib import Path

import pandas as pd

import jaxglm as jg

chicks = pd.read_csv(Path(__file__).parent / "data" / "chickweight.csv", dtype={"Diet": "category"})

# A curve for each diet, a line for each chick about it, and a residual SD that may change smoothly with age.
fit = jg.gam(
    "log(weight) ~ Diet + s(Time, by=Diet, k=6) + (Time | Chick)", chicks, submodels={"sigma": "~ s(Time, k=6)"}
)
print("An edf of 1 would be growth at a constant rate, or a spread that changes at one:", fit.smooth_table(), sep="\n")

means = jg.emmeans(fit, "Diet", by="Time", at={"Time": [2, 10, 20]}, type="response")
print("\nThe typical weight in grams under each diet:", means, sep="\n")

rates = jg.emtrends(fit, "Diet", var="Time", by="Time", at={"Time": [5, 18]})
print("\nThe slope of a curve is the relative growth a day, which falls with age:", rates, sep="\n")

if len(sys.argv) > 1:
    fit.plot_smooths().savefig(sys.argv[1])
