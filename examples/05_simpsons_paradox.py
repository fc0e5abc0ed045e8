"""Simpson's paradox and a random intercept. A drug lowers pain, yet patients on higher doses report more.

Give a path, such as clinics.png, to save each clinic's line there.
"""

import sys

import numpy as np
import pandas as pd

import jaxglm as jg

# Each unit of dose lowers pain by 1. Clinics that see worse cases prescribe more.
rng = np.random.default_rng(0)
clinic = np.repeat(np.arange(8), 12)
dose = 3 + clinic + rng.normal(0, 0.8, len(clinic))
pain = 10 + 2.5 * clinic + rng.normal(0, 1, 8)[clinic] - dose + rng.normal(0, 0.7, len(clinic))
patients = pd.DataFrame({"clinic": clinic, "dose": dose, "pain": pain})

pooled = jg.lm("pain ~ dose", patients)
print("Ignore the clinics, and the drug seems to hurt:", pooled.coef_table(), sep="\n")

mixed = jg.lmer("pain ~ dose + (1 | clinic)", patients)
print("\nGive each clinic an intercept, and the slope changes sign:\n", mixed.summary(), sep="\n")
print(f"\nAt a given dose, {mixed.icc():.0%} of the variance lies between clinics.")

patients["usual_dose"] = patients.groupby("clinic").dose.transform("mean")
both = jg.lmer("pain ~ I(dose - usual_dose) + usual_dose + (1 | clinic)", patients)
print("\nA random intercept assumes that a clinic's level is unrelated to its doses, which is false here.")
print("Adding the clinic's mean dose separates the slope within clinics from that between them:")
print(both.coef_table())

if len(sys.argv) > 1:
    mixed.plot_fitted("dose", by="clinic").savefig(sys.argv[1])
