import doctest
import re
import runpy
from pathlib import Path

import pytest

from constrained_gp import basis, covariance, design_checks, mass_shift
from constrained_gp.distributions import linear, truncated_normal
from constrained_gp.models import composer

ROOT = Path(__file__).parents[1]
shares_fits = pytest.mark.xdist_group("default_fit")


@pytest.mark.parametrize(
    "module", [basis, covariance, truncated_normal, linear, mass_shift, design_checks, composer]
)
def test_docstring_examples(module):
    failed, attempted = doctest.testmod(module)
    assert attempted
    assert not failed


@pytest.mark.filterwarnings("ignore:Estimated shape parameter of Pareto")
@pytest.mark.parametrize(
    "page",
    [
        pytest.param("README.md", marks=shares_fits),
        pytest.param("docs/fitting.md", marks=shares_fits),
        pytest.param("docs/numpyro.md", marks=pytest.mark.slow),
    ],
)
def test_code_in_the_manual_runs(page):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    assert blocks
    exec("\n".join(blocks), {})


@pytest.mark.parametrize(
    "name", [pytest.param("engel", marks=shares_fits), pytest.param("prior_draws", marks=pytest.mark.slow)]
)
def test_example_saves_its_picture(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"))
    assert (tmp_path / "output" / f"{name}.png").stat().st_size > 10_000
