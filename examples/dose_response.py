"""A dose-response curve with its ED50 and benchmark dose, on simulated root lengths."""

from pathlib import Path

import numpy as np
import pandas as pd

import constrained_gp as cgp

dose = pd.Series(np.repeat([0, 0.25, 0.5, 1, 2, 3, 4, 6, 9, 14, 20, 30], 5), name="dose (mM)")
length = 0.5 + 7.5 / (1 + (dose / 4) ** 2.5) + np.random.default_rng(0).normal(0, 0.5, len(dose))
fit = cgp.fit(dose, length.rename("root length (cm)"), shape="decreasing")
ed50, benchmark = fit.effective_dose(50), fit.benchmark_dose(0.1)
print(ed50, benchmark, f"BMDL: {benchmark.lower_limit():.2f}", sep="\n")

ax = fit.plot()
ax.axvspan(*ed50.interval(), color="tab:red", alpha=0.3, linewidth=0, label="ED50, 95%")
ax.set_xscale("symlog", linthresh=0.5)
ax.set_xlim(-0.05, 33)
ax.legend(frameon=False)
Path("output").mkdir(exist_ok=True)
ax.figure.savefig("output/dose_response.png", dpi=80)
