"""Likelihood, score and the three tests. A coin shows 8 heads in 10 tosses: is it fair?

Give a path, such as coin.png, to save the likelihood's profile there.
"""

import sys

import jax
import pandas as pd
from jax.scipy.stats import binom

import jaxglm as jg


def loglik(params):
    return binom.logpmf(8, 10, params["phi"])


# The score is the slope of the log-likelihood, so it needs no algebra.
score = jax.grad(loglik)
rows = [(phi, float(loglik({"phi": phi})), float(score({"phi": phi})["phi"])) for phi in (0.5, 0.6, 0.7, 0.8, 0.9)]
print("The likelihood peaks where its slope, the score, is 0:")
print(pd.DataFrame(rows, columns=["phi", "loglik", "score"]).round(3).to_string(index=False))

fit = jg.mle(loglik, start={"phi": 0.5})
print("\nThe curvature at the peak gives the standard error:", fit, sep="\n")

print("\nWald's test measures how far 0.5 is from the peak, the score test how steep the slope is there,")
print("and the likelihood ratio how much lower it is. With ten tosses they disagree:")
print(fit.test({"phi": 0.5}))

print("\nWald's interval passes 1. The profile interval follows the likelihood, and cannot:")
print(pd.concat({method: fit.confint(method=method) for method in ("wald", "profile")}).round(3))

if len(sys.argv) > 1:
    fit.profile().plot().savefig(sys.argv[1])
