"""A risk that is flat and then rises with age, from simulated counts of cases."""

from pathlib import Path

import numpy as np
import pandas as pd

import constrained_gp as cgp

rng = np.random.default_rng(0)
survey = pd.DataFrame({"age": np.arange(20, 80, 2), "people": rng.integers(150, 400, 30)})
survey["cases"] = rng.binomial(survey["people"], 0.03 + 0.012 * np.maximum(survey["age"] - 50, 0))
fit = cgp.fit(survey["age"], survey["cases"], family="binomial", trials=survey["people"])
print(fit.onset(), fit.crossing(0.2), sep="\n")
print(f"Under one point of change from 20 to 40, with probability {fit.probability_flat(20, 40, 0.01):.2f}")

Path("output").mkdir(exist_ok=True)
fit.plot().figure.savefig("output/risk_by_age.png", dpi=80)
