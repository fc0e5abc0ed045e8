"""An animal model. How much of the variation in weight is inherited, and which animals should be bred from?"""

from pathlib import Path

import pandas as pd

import jaxglm as jg

herd = pd.read_csv(Path(__file__).parent / "data" / "herd.csv")

A = jg.pedigree(herd, id="animal", sire="sire", dam="dam")
fit = jg.lmer("weight ~ sex + (1 | animal)", herd, relmat={"animal": A})
print(f"The pedigree has {len(A)} animals, and {fit.nobs} of them were weighed.", fit.summary(), sep="\n\n")


def heritability(p):
    genetic = p["sd(Intercept|animal)"] ** 2
    return genetic / (genetic + p["sigma"] ** 2)


print("\nThe heritability is the genetic share of the variance:", fit.delta(heritability), sep="\n")

values = herd.set_index("animal")[["sex", "weight"]]
values["breeding_value"] = fit.ranef()["animal"]["Intercept"]
values["sd"] = fit.ranef_sd()["animal"]["Intercept"]
print("\nThe highest breeding values:", values.nlargest(4, "breeding_value").round(2), sep="\n")
print("\nAnimals that were never weighed are judged by their relatives, with less certainty:")
print(values[values.weight.isna()].nlargest(4, "breeding_value").round(2))
