"""A location-scale model. Some people react more slowly than others; are some also more erratic?

Give a path, such as effects.png, to save each subject's effects there.
"""

import sys
from pathlib import Path

import pandas as pd

import jaxglm as jg

sleep = pd.read_csv(Path(__file__).parent / "data" / "sleepstudy.csv")
formula = "Reaction ~ Days + (Days | Subject)"

one_sd = jg.lmer(formula, sleep, reml=False)
own_sds = jg.glmer(formula, sleep, "gaussian", submodels={"sigma": "~ (1 | Subject)"}, nagq=1)
print("A residual SD for each subject fits far better than one for all:", jg.anova(one_sd, own_sds), sep="\n")
print("\nThe subjects' spread in level, in slope and in the log of their residual SD:", own_sds.varcorr, sep="\n")

last_day = sleep[sleep["Days"] == 9].set_index("Subject", drop=False)
sds = own_sds.predict(last_day, type="sigma", interval="confidence").sort_values("estimate")
print(f"\nThe steadiest and the most erratic subjects, where lmer gives everyone {one_sd.sigma:.0f} ms:")
print(sds.iloc[[0, 1, -2, -1]].round(1))

ends = last_day.loc[sds.index[[0, -1]]]
print("\nSo their prediction intervals for another test on day 9 differ in width:")
print(own_sds.predict(ends, interval="prediction").round())

if len(sys.argv) > 1:
    own_sds.plot_ranef().savefig(sys.argv[1])
