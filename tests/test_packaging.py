"""Installs into fresh environments, away from the checkout."""

import subprocess
import sys
import venv
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
FIT = """
import importlib.util, sys
import numpy as np
import constrained_gp as cgp

assert cgp.models.__file__.startswith(sys.prefix)
assert not importlib.util.find_spec("models") and not importlib.util.find_spec("inference")
x = np.linspace(0, 1, 50)
fit = cgp.fit(x, 2 * x + 0.1 * np.sin(1000 * x), progress_bar=False)
assert abs(fit.predict([0.5])["mean"][0] - 1) < 0.1
assert fit.plot().lines and fit.to_arviz().posterior
"""


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_a_fit(source, tmp_path):
    requirement = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        subprocess.run([sys.executable, "-m", "build", "--outdir", tmp_path, ROOT], check=True)
        (requirement,) = tmp_path.glob("*.whl")
    venv.create(tmp_path / "env", with_pip=True)
    python = tmp_path / "env" / "bin" / "python"
    subprocess.run([python, "-m", "pip", "install", "--quiet", "--no-compile", requirement], check=True)
    subprocess.run([python, "-c", FIT], check=True, cwd=tmp_path)
