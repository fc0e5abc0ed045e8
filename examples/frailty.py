"""A Weibull model of censored times with a frailty for each patient, and a bootstrap test of its variance."""

from pathlib import Path

import pandas as pd

import jaxglm as jg

kidney = pd.read_csv(Path(__file__).parent / "data" / "kidney.csv")
kidney["sex"] = kidney.sex.map({1: "male", 2: "female"})

print("Each of 38 patients on dialysis had a catheter twice. How many days passed until an infection?")
print("A catheter that was removed for another reason gives a censored time, with a status of 0.\n")
alike = jg.glm("Surv(time, status) ~ age + sex", kidney, "weibull")
frail = jg.glmer("Surv(time, status) ~ age + sex + (1 | id)", kidney, "weibull")
print(frail.summary())

print("\nAre some patients more prone to infection than their age and sex explain? A variance of 0 is on a boundary,")
print("where the chi-square is wrong. The bootstrap draws times without a frailty and censors them as the study did:")
print(jg.bootstrap_lrt(alike, frail, n=500))

typical = pd.DataFrame({"age": 45, "sex": ["female", "male"]}, ["woman", "man"])
print("\nThe median days to an infection, for a patient of 45 with an average frailty:")
print(frail.predict(typical, type="quantile", p=0.5, random=False, interval="confidence"))
