"""Poisson rates with an offset, overdispersion and its three cures. Do bees visit plants in the sun more often?

Give a path, such as check.png, to save the Poisson model's residual check there.
"""

import sys

import numpy as np
import pandas as pd

import jaxglm as jg

# Sun multiplies the hourly rate by 1.5. Plants also differ in ways that nobody measured.
rng = np.random.default_rng(1)
n = 120
plants = pd.DataFrame({"plant": range(n), "sun": rng.integers(2, size=n), "hours": rng.uniform(1, 6, n)})
plants["visits"] = rng.poisson(plants.hours * 2 * 1.5**plants.sun * rng.lognormal(0, 0.6, n))

poisson = jg.glm("visits ~ sun + offset(log(hours))", plants, family="poisson")
print("The offset turns counts into visits an hour:", poisson.coef_table(exponentiate=True), sep="\n")
print("\nBut the counts vary far more than Poisson counts would:", poisson.check_overdispersion(), sep="\n")

quasi = poisson.update(family="quasipoisson")
negative_binomial = poisson.update(family="nbinom2")
plant_effect = poisson.update(". ~ . + (1 | plant)")
print(f"\n1. Quasi-Poisson multiplies the variance by {quasi.dispersion:.1f}.")
print(f"2. The negative binomial adds mu^2 / {negative_binomial.family_params['theta']:.1f} to it.")
print(f"3. An effect for each observation has an SD of {plant_effect.varcorr['plant'].iloc[0, 0] ** 0.5:.2f}.")

fits = {"poisson": poisson, "quasi": quasi, "negative binomial": negative_binomial, "plant effect": plant_effect}
table = pd.DataFrame({name: (fit.coef["sun"], fit.se["sun"], fit.aic) for name, fit in fits.items()}).T
print(f"\nThe true effect of sun is log(1.5) = {np.log(1.5):.3f}. All three cures widen its standard error alike:")
print(table.set_axis(["estimate", "se", "aic"], axis=1).round(3))

if len(sys.argv) > 1:
    poisson.check_residuals().plot().savefig(sys.argv[1])
