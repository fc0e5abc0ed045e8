"""Reaction times over ten days of short sleep: a line for the population, and one for each subject around it."""

from pathlib import Path

import pandas as pd

import jaxglm as jg

sleep = pd.read_csv(Path(__file__).parent / "data" / "sleepstudy.csv")
fit = jg.lmer("Reaction ~ Days + (Days | Subject)", sleep)
print(fit.summary())
