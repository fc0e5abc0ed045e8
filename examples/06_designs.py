"""Blocks, split plots, nested and crossed designs: the random terms say how the experiment was laid out.

Give a path, such as plates.png, to save the crossed design's random effects there.
"""

import sys
from pathlib import Path

import pandas as pd

import jaxglm as jg


def read(name):
    return pd.read_csv(Path(__file__).parent / "data" / f"{name}.csv")


def variance_components(fit):
    variances = pd.Series(
        {name: matrix.iloc[0, 0] for name, matrix in fit.varcorr.items()} | {"Residual": fit.sigma**2}
    )
    return pd.DataFrame({"sd": variances**0.5, "share": variances / variances.sum()}).round(3)


print("BLOCKS. Four ways to make penicillin, each tried on the same five blends of raw material.")
blocks = jg.lmer("yield ~ treat + (1 | blend)", read("penicillin"))
print(variance_components(blocks), jg.anova(blocks), jg.emmeans(blocks, "treat").pairs(), sep="\n\n")

print("\nSPLIT PLOTS. Each of eight fields gets one of four kinds of irrigation, and both varieties of a crop.")
print("Irrigation is judged against the variation between fields, and variety against that within them.")
split = jg.lmer("yield ~ irrigation * variety + (1 | field)", read("irrigation"))
print(variance_components(split), jg.anova(split, type=3, ddf="kenward-roger"), sep="\n\n")

print("\nNESTED. Six labs have two technicians each, who measure the fat in two samples of egg powder, twice.")
print("One lab's first technician is not another's, which the slashes say.")
nested = jg.lmer("Fat ~ 1 + (1 | Lab/Technician/Sample)", read("eggs"))
print(variance_components(nested))

print("\nCROSSED. Each of six samples of penicillin is assayed on each of 24 plates.")
crossed = jg.lmer("diameter ~ 1 + (1 | plate) + (1 | sample)", read("penicillin_plates"))
print(variance_components(crossed))

if len(sys.argv) > 1:
    crossed.plot_ranef().savefig(sys.argv[1])
