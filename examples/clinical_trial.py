"""A clinical trial with dropout, from its table to LS means. Does either dose lower the score more than placebo?

Give a path, such as means.png, to save the plot of the means there.
"""

import sys
from pathlib import Path

import pandas as pd

import jaxglm as jg

trial = pd.read_csv(Path(__file__).parent / "data" / "trial.csv")
# Text sorts by the alphabet, which would put week12 first. So give the visits their order, and put placebo first.
trial["visit"] = pd.Categorical(trial["visit"], ["week2", "week4", "week8", "week12"])
trial["arm"] = pd.Categorical(trial["arm"], ["placebo", "low", "high"])
print("Patients seen at each visit:", pd.crosstab(trial["arm"], trial["visit"]), sep="\n")

fit = jg.mmrm("change ~ base + arm * visit + us(visit | id)", trial)
print("\nThe covariance of a patient's visits grows with time:", fit.residual_cov.round(1), sep="\n")

simpler = fit.update(correlation="ar1(visit | id)")
print("\nOne variance and one correlation fit worse:", jg.anova(simpler, fit, refit=False), sep="\n")

print("\nType 3 tests:", jg.anova(fit, type=3, ddf="kenward-roger"), sep="\n")

means = jg.emmeans(fit, "arm", by="visit", ddf="kenward-roger")
print("\nLS means are each arm's mean change at the average baseline, had nobody dropped out:", means, sep="\n")
print("\nEach dose against placebo:", means.contrast("trt.vs.ctrl", ref="placebo"), sep="\n")

if len(sys.argv) > 1:
    means.plot().savefig(sys.argv[1])
