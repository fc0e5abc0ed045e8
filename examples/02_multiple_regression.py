"""Multiple regression and stepwise selection. Where do 38 drivers put their seat, given their size?

Give a path, such as residuals.png, to save the chosen model's diagnostic plots there.
"""

import sys
from pathlib import Path

import pandas as pd

import jaxglm as jg

drivers = pd.read_csv(Path(__file__).parent / "data" / "seatpos.csv")

full = jg.lm("hipcenter ~ .", drivers)
print("Together the eight predictors explain much, yet none seems to matter:\n", full.summary(), sep="\n")
print(
    "\nThey measure nearly the same thing, which inflates their variances:", full.vif().round(1).to_string(), sep="\n"
)

by_aic = jg.step(full)
print("\nStepwise selection drops a term at a time while AIC falls:", by_aic.path, sep="\n")

by_bic = jg.step(full, criterion="bic")
print("\nBIC charges more for each term, and keeps fewer:", jg.compare(full, by_aic, by_bic), sep="\n")
print("\nIts p-values take no account of the search:", by_bic.coef_table(), sep="\n")

print("\nThe drivers who move that fit most:", by_bic.influence().nlargest(3, "cooks_distance").round(2), sep="\n")
print("\nWhere others like the first three would sit:")
print(by_bic.predict(drivers.head(3), interval="prediction").round(1))

if len(sys.argv) > 1:
    by_bic.plot().savefig(sys.argv[1])
