"""A binomial dose-response curve, with AIC and a likelihood-ratio test. Thirty insects get each of five doses.

Give a path, such as curve.png, to save the fitted curve there.
"""

import sys
from pathlib import Path

import pandas as pd

import jaxglm as jg

insects = pd.read_csv(Path(__file__).parent / "data" / "bliss.csv")

line = jg.glm("cbind(dead, alive) ~ conc", insects, family="binomial")
print(line.summary())
print("\nEach step in concentration multiplies the odds of death:", line.coef_table(exponentiate=True), sep="\n")

flat, bent = line.update(". ~ 1"), line.update(". ~ . + I(conc^2)")
print("\nLikelihood ratios say that the dose matters, and that a bend adds nothing:")
print(jg.anova(flat, line, bent))

print("\nAIC agrees. It can also compare links, which are not nested:")
print(jg.compare(flat, line, bent, line.update(link="probit")))

print("\nThe concentration that kills half, where the linear predictor is 0:")
print(line.delta(lambda p: {"LD50": -p["Intercept"] / p["conc"]}).round(3))

if len(sys.argv) > 1:
    line.plot_fitted("conc").savefig(sys.argv[1])
