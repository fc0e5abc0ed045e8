"""A meta-analysis. How well does the BCG vaccine protect against tuberculosis, and why do 13 trials disagree?

`yi` is each trial's log risk ratio, `vi` its sampling variance, and `ablat` its distance from the equator in degrees.
"""

from pathlib import Path

import numpy as np
import pandas as pd

import jaxglm as jg

bcg = pd.read_csv(Path(__file__).parent / "data" / "bcg.csv")

pooled = jg.lmer("yi ~ 1 + (1 | trial)", bcg, weights=1 / bcg.vi, fixed={"sigma": 1})
print("The average risk ratio:", np.exp(pooled.coef_table()[["estimate", "lower", "upper"]]).round(2), sep="\n")

tau2 = pooled.varcorr["trial"].iloc[0, 0]
print(f"\nThe trials' true effects differ, with the variance tau^2 = {tau2:.2f}. So in a new setting the ratio is")
anywhere = pooled.predict({"trial": ["new"]}, new_levels=True, interval="confidence")
print(np.exp(anywhere[["estimate", "lower", "upper"]]).round(2))

by_latitude = pooled.update(". ~ . + ablat")
left = by_latitude.varcorr["trial"].iloc[0, 0]
print(f"\nLatitude explains {1 - left / tau2:.0%} of that variance:", by_latitude.coef_table().round(3), sep="\n")
ratios = np.exp(by_latitude.predict({"ablat": [15, 50]}, random=False))
print(f"\nThe risk ratio is {ratios.iloc[0]:.2f} at 15 degrees, and {ratios.iloc[1]:.2f} at 50.")
