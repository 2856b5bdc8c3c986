"""Spending on food rises with income. Fits that curve, prints a summary and saves a picture.

Data: Engel (1857), as used by Koenker and Bassett (1982); public domain, from statsmodels.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

import constrained_gp as cgp

households = pd.read_csv(Path(__file__).parent / "data" / "engel.csv")
fit = cgp.fit(households["income"], households["foodexp"], shape="increasing")
print(fit, fit.summary().round(3).to_string(), sep="\n")

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.8), sharey=True, layout="constrained")
fit.plot(left).set(title="The curve", xlabel="income (francs)", ylabel="spent on food (francs)")
fit.plot(right, prob=0.9, kind="observation").set(
    title="A new household", xlabel="income (francs)", ylabel=""
)
Path("output").mkdir(exist_ok=True)
figure.savefig("output/engel.png", dpi=100)
print("Saved output/engel.png")
