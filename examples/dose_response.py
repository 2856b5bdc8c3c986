"""Which of two chemicals is the more potent? Fits both, prints their ratio and saves a picture.

Data: US EPA and the Tox21 programme, from the R package tcplfit2 (MIT).
"""

from pathlib import Path

import pandas as pd

import constrained_gp as cgp

wells = pd.read_csv(Path(__file__).parent / "data" / "tox21.csv")
fits = cgp.fit_many(wells["conc"], wells["response"], by=wells["sample"], shape="increasing")
first, second = fits.values()
print(fits.table("crossing", 20), second.crossing(20) / first.crossing(20), sep="\n")

ax = fits.plot(mark=lambda fit: fit.crossing(20))
Path("output").mkdir(exist_ok=True)
ax.figure.savefig("output/dose_response.png", dpi=80)
