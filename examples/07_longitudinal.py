"""Longitudinal slopes, with HPD intervals. How fast do reactions slow with days of short sleep, and for whom?

Give a path, such as posterior.png, to save the posterior densities there.
"""

import sys
from pathlib import Path

import pandas as pd

import jaxglm as jg

sleep = pd.read_csv(Path(__file__).parent / "data" / "sleepstudy.csv")

parallel = jg.lmer("Reaction ~ Days + (1 | Subject)", sleep)
slopes = jg.lmer("Reaction ~ Days + (Days | Subject)", sleep)
print("Subjects differ in their slopes, not only in their levels:", jg.anova(parallel, slopes), sep="\n")
print(
    f"\nParallel lines would understate the mean slope's error: {parallel.se['Days']:.2f}, not {slopes.se['Days']:.2f}."
)

alone = jg.lm("Reaction ~ 0 + factor(Subject) / Days", sleep).coef.filter(like=":Days")
each = slopes.group_coef()["Subject"].assign(alone=alone.to_numpy()).rename(columns={"Days": "mixed"})
print("\nThe mixed model draws the most extreme subjects' slopes towards the mean:")
print(each.sort_values("alone").iloc[[0, 1, -2, -1]][["alone", "mixed"]].round(1))

posterior = slopes.sample_posterior(draws=500, chains=2)
print("\nAn HPD interval is the shortest that holds 95% of the posterior. Variances get one too:", posterior, sep="\n")

if len(sys.argv) > 1:
    posterior.plot().savefig(sys.argv[1])
