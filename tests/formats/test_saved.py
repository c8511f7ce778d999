"""What was stored once opens whole, and predicts the same."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dmvc
from tests.formats.write import FIRST_RUNS, RUNS
from tests.tcgl.planted import blobs


@pytest.fixture(
    scope="module", params=sorted(Path(__file__).parent.glob("*.zip")), ids=lambda p: p.stem
)
def stored(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param.stem + "-")
    shutil.unpack_archive(request.param, folder)
    return folder


@pytest.mark.parametrize("run", RUNS)
def test_a_stored_model_predicts_as_it_did(stored, run):
    if run not in FIRST_RUNS and stored.name.startswith("version-1"):
        pytest.skip("release 1 lacked this method")
    model, expected = dmvc.load_model(stored / run), pd.read_csv(stored / f"{run}.csv")
    assert_array_equal(model.labels_, pd.read_csv(stored / run / "labels.csv")["cluster"])
    assert model.affinity_.shape[0] == len(model.embedding_) == 70
    labels, confidence = model.predict(dmvc.load(stored / "new.npz"), return_confidence=True)
    assert_array_equal(labels, expected["cluster"])
    assert_allclose(confidence, expected["confidence"], atol=2e-3)


def test_stored_data_and_sweeps_open(stored):
    converted, original = dmvc.load(stored / "data.zarr"), dmvc.load(stored / "fitted.npz")
    for view, expected in zip(converted.views, original.views, strict=True):
        assert_array_equal(view[:], expected)
    assert_array_equal(converted.labels, original.labels)
    written = pd.read_csv(stored / "sweep/trials.csv")
    assert_allclose(dmvc.load_trials(stored / "sweep").trials["acc"], written["acc"], atol=1e-6)


@pytest.mark.slow
def test_a_model_comes_back_whole_and_a_damaged_or_newer_one_is_refused(tmp_path):
    path, model = tmp_path / "model", dmvc.TCGL(3, fusion=0.4).fit(blobs(rate=0.2)[0])
    model.save(path)
    with pytest.raises(ValueError, match="exists already"):
        model.save(path)
    loaded = dmvc.load_model(path)
    assert loaded.get_params() == model.get_params()
    assert (loaded.affinity_ != model.affinity_).nnz == 0
    for name in (name for name in vars(model) if name.endswith("_") and name != "affinity_"):
        np.testing.assert_equal(getattr(loaded, name), getattr(model, name), name)

    shutil.rmtree(path / "model.centres/c")
    with pytest.raises(ValueError, match="damaged"):
        dmvc.load_model(path)
    about = json.loads((path / "zarr.json").read_text())
    about["attributes"]["dmvc_model"]["recipe"]["graph"] += 1
    (path / "zarr.json").write_text(json.dumps(about))
    with pytest.raises(ValueError, match="upgrade"):
        dmvc.load_model(path)
