"""A bootstrap likelihood-ratio test, and a power analysis. Both draw responses from a model and refit each one.

Give a path, such as power.png, to save the power curve there.
"""

import sys
from pathlib import Path

import pandas as pd

import jaxglm as jg

batches = pd.read_csv(Path(__file__).parent / "data" / "penicillin.csv")
null = jg.lm("yield ~ treat", batches)
blocks = jg.lmer("yield ~ treat + (1 | blend)", batches)

print("Do the five blends of raw material differ? A variance of 0 is on a boundary, where the chi-square is wrong.")
print("The bootstrap finds the statistic's distribution by simulating from the null:")
print(jg.bootstrap_lrt(null, blocks, n=1000))

print("\nThe treatments did not differ clearly:", jg.anova(blocks), sep="\n")

worthwhile = {"treat[T.B]": 0, "treat[T.C]": 5, "treat[T.D]": 0}
designs = {
    n: pd.MultiIndex.from_product([range(n), list("ABCD")], names=["blend", "treat"]).to_frame() for n in (5, 10, 15)
}
curve = jg.power_curve(blocks, "treat", designs=designs, coef=worthwhile, n=500)
print("\nSuppose that C yields 5 more than the others. How many blends would it take to show that?", curve, sep="\n")

if len(sys.argv) > 1:
    curve.plot().savefig(sys.argv[1])
