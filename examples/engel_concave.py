"""Engel's law: each further franc of income adds less to spending on food. Data: see data/README.md."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import constrained_gp as cgp

households = pd.read_csv(Path(__file__).parent / "data" / "engel.csv")
fit = cgp.fit(households["income"], households["foodexp"], shape=("increasing", "concave"))
print(fit.check_shape())

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
fit.plot(left)
income = np.linspace(450, 4900, 100)
slope = fit.predict(income, derivative=1)
right.plot(income, slope["mean"])
right.fill_between(income, slope["lower"], slope["upper"], alpha=0.3, linewidth=0)
right.set(xlabel="income", ylabel="share of a further franc spent on food")
Path("output").mkdir(exist_ok=True)
figure.savefig("output/engel_concave.png", dpi=80)
