import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import arviz as az
import h5netcdf
import numpy as np
import pandas as pd
import pytest
from helpers import briefly
from hypothesis import given
from hypothesis import strategies as st

import constrained_gp as cgp
from constrained_gp.data.labels import read_label, write_label
from constrained_gp.results import storage

# Files that released versions wrote, with the answers that they gave then. Never write them anew.
SAVED = Path(__file__).parents[1] / "saved"
WHEN = pd.Timestamp("2024-03-30 12:00", tz="Europe/Paris")
ANSWERS = {
    "curve": lambda fit: fit.predict([WHEN, WHEN + pd.Timedelta(days=3)]),
    "formula": lambda fit: fit.predict({"a": [0.3, 0.7], "site": ["n", "s"], "b": [1, 2], "plate": [1, 2]}),
    "sparse": lambda fit: fit.coefficients(),
    "many": lambda many: many.table("crossing", 3.0)[["mean", "share", "rows"]],
}


# Both of these reach past the domain, on each side.
ANSWERS_2 = ANSWERS | {
    "curve": lambda fit: fit.predict(WHEN + pd.to_timedelta([-1, 2, 9], "D")),
    "many": lambda many: pd.concat([fit.predict([-5, 20, 120]) for fit in many.values()]),
}
ANSWERS_3 = {
    "curve": lambda fit: fit.to_arviz().log_likelihood["y"].mean(["chain", "draw"]).to_dataframe(),
    "formula": lambda fit: fit.predict(kind="observation"),
    "many": lambda many: pd.concat([fit.predict(["low", "high"]) for fit in many.values()]),
}
ANSWERS_4 = {
    "surface": lambda fit: fit.predict({"a": [-1, 0.4, 2], "b": [0.3, 2, 0.6]}, kind="observation"),
    "formula": lambda fit: pd.concat(
        [
            fit.predict({"x": [-1, 0.4, 2], "g": list("uvw")}, kind="observation", random=own)
            for own in (True, False)
        ]
    ),
    "many": lambda many: pd.concat([fit.predict([-1, 0.4, 2], kind="observation") for fit in many.values()]),
}
each_file = pytest.mark.parametrize(
    ("version", "kind", "ask"),
    [
        pytest.param(version, kind, ask, id=f"v{version}_{kind}")
        for version, answers in ((1, ANSWERS), (2, ANSWERS_2), (3, ANSWERS_3), (4, ANSWERS_4))
        for kind, ask in answers.items()
    ],
)


@each_file
def test_released_files_still_open(version, kind, ask):
    result = cgp.load(SAVED / f"v{version}_{kind}.nc")
    expected = json.loads((SAVED / f"v{version}_answers.json").read_text())[kind]
    np.testing.assert_allclose(ask(result), expected, rtol=1e-9)
    assert "<table" in result._repr_html_()


def test_a_saved_curve_keeps_its_link():
    assert cgp.load(SAVED / "v2_curve.nc").link == "learnt"
    assert cgp.load(SAVED / "v2_many.nc")["a"].link == "hazard"


def test_a_saved_fit_keeps_its_noise_and_its_censoring():
    curve, formula, many = (cgp.load(SAVED / f"v3_{kind}.nc") for kind in ANSWERS_3)
    assert (curve.noise, formula.noise) == ("autocorrelated", "known")
    assert many["a"].to_arviz().constant_data["censored"].values.tolist() == [-1, 0, 0, 0, 0, 0]


@each_file
def test_every_kind_survives_saving_and_pickling(version, kind, ask, tmp_path):
    result = cgp.load(SAVED / f"v{version}_{kind}.nc")
    result.save(tmp_path / "résultat.nc")
    for copy in (cgp.load(str(tmp_path / "résultat.nc")), pickle.loads(pickle.dumps(result))):
        assert ask(copy).equals(ask(result))
        assert copy.summary().equals(result.summary())
    assert len(az.summary(az.from_netcdf(tmp_path / "résultat.nc"), kind="stats")) > 1


def test_a_new_fit_predicts_bit_for_bit_the_same(tmp_path):
    fit = briefly(cgp.fit, np.arange(9), np.arange(9) ** 0.5 + np.arange(9) % 2, weights=np.arange(1, 10))
    fit.save(tmp_path / "fit.nc")
    for copy in (cgp.load(tmp_path / "fit.nc"), pickle.loads(pickle.dumps(fit))):
        for options in ({}, {"derivative": 1}, {"kind": "observation"}):
            assert copy.predict([-9, 2.5, 40], **options).equals(fit.predict([-9, 2.5, 40], **options))


@given(
    st.recursive(
        st.text()
        | st.integers()
        | st.booleans()
        | st.floats(allow_nan=False)
        | st.dates()
        | st.sampled_from([WHEN, pd.Timedelta("-3h 5ns"), pd.Period("2020Q3"), pd.Interval(0, 1.5)]),
        lambda labels: st.tuples(labels, labels),
    )
)
def test_labels_survive(label):
    assert read_label(json.loads(json.dumps(write_label(label)))) == label


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_damage_is_refused(tmp_path):
    whole, path = (SAVED / "v1_curve.nc").read_bytes(), tmp_path / "bad.nc"
    expected = cgp.load(SAVED / "v1_curve.nc")
    first_draw = whole.index(expected._posterior.sites["control_points"][0, 0].tobytes())
    flipped = bytearray(whole)
    flipped[first_draw + 6] ^= 1
    for content in (b"", b"x,y\n1,2\n", whole[: len(whole) // 2], flipped):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="is damaged, or is not a result"):
            cgp.load(path)
    with pytest.raises(FileNotFoundError):
        cgp.load(tmp_path / "absent.nc")


def test_a_newer_file_is_refused(tmp_path):
    path = tmp_path / "new.nc"
    path.write_bytes((SAVED / "v1_curve.nc").read_bytes())
    with h5netcdf.File(path, "a") as file:
        file["constrained_gp"].attrs["format_version"] = storage.FORMAT_VERSION + 1
    with pytest.raises(ValueError, match="Upgrade constrained-gp"):
        cgp.load(path)


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    fit, path = cgp.load(SAVED / "v1_curve.nc"), tmp_path / "fit.nc"
    path.write_bytes(b"old")
    monkeypatch.setattr(type(fit), "_to_record", lambda _: {"kind": lambda: 1 / 0})
    with pytest.raises(ZeroDivisionError):
        fit.save(path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


@pytest.mark.skipif(os.name != "posix", reason="needs resource limits")
def test_a_save_that_runs_out_of_room_is_an_error_and_can_be_tried_again(tmp_path):
    code = """
import os, resource, sys
import constrained_gp as cgp
for source in sys.argv[1:]:
    fit = cgp.load(source)
    fit.save("fit.nc")
    size = os.path.getsize("fit.nc")
    for limit in (0, 100, size // 4, size // 2, 3 * size // 4, size - 1):
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
        try:
            fit.save("fit.nc")
        except OSError as error:
            print(error.strerror)
    resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    assert cgp.load("fit.nc").summary().equals(fit.summary()) and os.listdir() == ["fit.nc"]
"""
    command = [sys.executable, "-B", "-c", code, SAVED / "v1_curve.nc", SAVED / "v1_many.nc"]
    assert subprocess.check_output(command, cwd=tmp_path, text=True).splitlines() == ["File too large"] * 12


@pytest.mark.skipif(os.name != "posix", reason="needs file modes")
@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666])
def test_saving_over_a_file_keeps_its_mode_and_its_links(mode, tmp_path):
    path, link = tmp_path / "fit.nc", tmp_path / "latest.nc"
    path.touch()
    path.chmod(mode)
    link.symlink_to(path)
    cgp.load(SAVED / "v1_curve.nc").save(link)
    assert (path.stat().st_mode & 0o777, link.is_symlink()) == (mode, True)
    assert isinstance(cgp.load(path), cgp.CurveFit)
