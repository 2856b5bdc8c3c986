import doctest
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from constrained_gp import basis, covariance, design_checks, mass_shift
from constrained_gp.distributions import linear, truncated_normal
from constrained_gp.models import curves, surfaces

ROOT = Path(__file__).parents[1]
in_slow_run = pytest.mark.slow
EXAMPLES = [
    "prior_draws",
    "dose_response",
    "engel_concave",
    "risk_by_age",
    "own_program",
    "sparse_regression",
]


@pytest.mark.parametrize(
    "module", [basis, covariance, truncated_normal, linear, mass_shift, design_checks, curves, surfaces]
)
def test_docstring_examples(module):
    failed, attempted = doctest.testmod(module)
    assert attempted
    assert not failed


def blocks(page):
    return re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


@pytest.mark.filterwarnings("ignore:Estimated shape parameter of Pareto")
@pytest.mark.parametrize(
    "page",
    [
        ROOT / "README.md",
        *(pytest.param(page, marks=in_slow_run) for page in sorted(ROOT.glob("docs/*.md")) if blocks(page)),
    ],
    ids=lambda page: page.stem,
)
def test_code_in_the_manual_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    assert blocks(page)
    exec("\n".join(blocks(page)), {})


@pytest.mark.slow
def test_the_manual_builds_without_warnings(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "mkdocs", "build", "--strict", "-d", tmp_path], cwd=ROOT, check=True
    )
    assert "effective_dose" in (tmp_path / "api" / "index.html").read_text("utf-8")


@pytest.mark.parametrize(
    "name",
    ["engel", *(pytest.param(name, marks=in_slow_run) for name in EXAMPLES)],
)
def test_example_saves_its_picture(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = str(ROOT / "examples" / f"{name}.py")
    if name == "own_program":
        subprocess.run([sys.executable, script], env=os.environ | {"XLA_FLAGS": ""}, check=True)
    else:
        runpy.run_path(script)
    assert (tmp_path / "output" / f"{name}.png").stat().st_size > 10_000
