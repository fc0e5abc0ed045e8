"""A pharmacokinetic curve: twelve people absorb and clear one oral dose of theophylline, each at their own rates."""

from pathlib import Path

import jax.numpy as jnp
import pandas as pd

import jaxglm as jg

drug = pd.read_csv(Path(__file__).parent / "data" / "theophylline.csv")

# One compartment, with the logs of the elimination rate, the absorption rate and the clearance as parameters.
curve = "conc ~ SSfol(Dose, Time, lKe, lKa, lCl)"
pooled = jg.nls(curve, drug)
mixed = jg.nlmer(curve, drug, submodels={"lKa": "~ 1 + (1 | Subject)", "lCl": "~ 1 + (1 | Subject)"})
print(mixed.summary())

print("\nOne curve for everyone fits far worse:")
print(jg.anova(pooled, mixed))


def typical_person(p):
    elimination, absorption = jnp.exp(p["lKe"]), jnp.exp(p["lKa"])
    return {
        "half-life (h)": jnp.log(2) / elimination,
        "time of the peak (h)": (p["lKa"] - p["lKe"]) / (absorption - elimination),
        "clearance (L/h/kg)": jnp.exp(p["lCl"]),
    }


print("\nWhat the parameters mean for a typical person:")
print(mixed.delta(typical_person).round(3))

print("\nThat person's concentration after a dose of 4.5 mg/kg:")
hours = pd.DataFrame({"Dose": 4.5, "Time": [0.5, 2, 6, 12, 24]})
print(hours.join(mixed.predict(hours, random=False, interval="confidence")).round(2))
