import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import briefly

import constrained_gp as cgp
from constrained_gp.fitting import many as fitting
from constrained_gp.fitting.backends import base
from constrained_gp.results import shelf


def make_frame():
    rng = np.random.default_rng(0)
    group = rng.permutation(np.repeat(["b", "a", "c", "tiny", "gap"], [150, 90, 200, 2, 20]))
    frame = pd.DataFrame({"dose": rng.uniform(0, 10, len(group)), "compound": group})
    frame["y"] = np.tanh(
        frame["dose"] - frame["compound"].map({"a": 3, "b": 5, "c": 7, "tiny": 0})
    ) + 0.2 * rng.normal(size=len(group))
    return frame


@pytest.fixture(scope="module")
def many():
    frame = make_frame()
    with pytest.warns(UserWarning, match="2 of 5 groups have no fit"):
        return cgp.fit_many(frame["dose"], frame["y"], by=frame["compound"], progress_bar=False)


def test_each_group_is_fitted_as_fit_would(many):
    assert list(many) == ["a", "b", "c"]
    rows = make_frame().query("compound == 'a'")
    alone = cgp.fit(rows["dose"], rows["y"], progress_bar=False)
    np.testing.assert_array_equal(many["a"].draws([1, 4]), alone.draws([1, 4]))
    assert repr(many["a"]) == repr(alone)


def test_a_bad_group_is_reported_and_the_rest_answer(many):
    table = many.table("effective_dose", 50)
    np.testing.assert_allclose(table.loc[["a", "b", "c"], "median"], [3, 5, 7], atol=0.4)
    assert table["converged"].tolist() == [True, True, True, False, False]
    assert "20 of 20 rows" in table.loc["gap", "note"]
    assert table.index.name == "compound"
    with pytest.raises(KeyError, match="at least 3 rows"):
        many["tiny"]
    assert many.table(lambda fit: fit.probability_flat(4, 6, 0.5))["value"]["b"] == 0
    with pytest.raises(ValueError, match="percent must lie"):
        many.table("effective_dose", 500)


def test_it_saves_and_pickles(many, tmp_path):
    many.save(tmp_path / "many.nc")
    for copy in (cgp.load(tmp_path / "many.nc"), pickle.loads(pickle.dumps(many))):
        assert copy.table("crossing", 0).equals(many.table("crossing", 0))


def test_many_groups_are_batched_thinned_and_kept_on_disk(monkeypatch):
    monkeypatch.setattr(base, "MANY_GROUPS", 3)
    monkeypatch.setattr(base, "KEPT_DRAWS", 20)
    monkeypatch.setattr(fitting, "_CHAINS_FOR_EACH_CORE", 2)
    monkeypatch.setattr(shelf, "_IN_MEMORY", 1)
    x, group = np.tile(np.arange(10), 7), np.repeat(np.arange(7), 10)
    found = briefly(cgp.fit_many, pd.Series(x, np.arange(70)[::-1]), 100 * group + x + np.sin(5 * x), group)
    assert [round(fit.draws([0]).mean() / 100) for fit in found.values()] == list(range(7))
    assert found[6].draws([0]).shape == (2, 10, 1)


def test_an_error_in_every_group_is_raised():
    with pytest.raises(ValueError, match="bounds contradict"):
        cgp.fit_many(np.arange(8), np.arange(8), np.arange(8) % 2, bounds=(1, 0))
