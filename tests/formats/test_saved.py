"""What a release stored opens whole, and predicts as it did.

version-1.zip and version-2.zip hold the first models of those formats. Each release-N.tar.xz is
what write.py wrote under that release.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dmvc
from tests.formats.write import RUNS
from tests.tcgl.planted import blobs

FIRST_RUNS = ["tcgl", "tcgl-anchors", "ciscal", "ciscal-anchors"]
ARCHIVES = {
    "version-1.zip": FIRST_RUNS,
    "version-2.zip": [*FIRST_RUNS, "graph", "graph-index"],
    "release-2.tar.xz": list(RUNS),
}
every_run = pytest.mark.parametrize(
    ("stored", "run"),
    [(archive, run) for archive, runs in ARCHIVES.items() for run in runs],
    indirect=["stored"],
)
every_archive = pytest.mark.parametrize("stored", ARCHIVES, indirect=True)
since_release_2 = pytest.mark.parametrize("stored", ["release-2.tar.xz"], indirect=True)

pytestmark = pytest.mark.filterwarnings("ignore::dmvc.DataWarning", "ignore:.*extracted tar")


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    for archive in ARCHIVES:
        shutil.unpack_archive(Path(__file__).with_name(archive), folder / archive)
    return folder


@pytest.fixture
def stored(request, unpacked, monkeypatch):
    monkeypatch.chdir(unpacked / request.param)
    return unpacked / request.param


def written_labels(run):
    if (run / "labels.csv").exists():
        return pd.read_csv(run / "labels.csv")
    return pd.read_parquet(run / "labels.parquet")


@every_run
def test_a_model_keeps_its_labels(stored, run):
    model = dmvc.load_model(stored / run)
    written = written_labels(stored / run)
    assert_array_equal(model.labels_, written["cluster"])
    assert_allclose(model.confidence_, written["confidence"], atol=1e-3)
    assert model.affinity_.shape[0] == len(model.embedding_) == len(written)
    record = json.loads((stored / run / "run.json").read_text())
    assert model.n_clusters_ == record["n_clusters"]
    assert_allclose(model.view_weights_, [view["weight"] for view in record["views"]], atol=1e-6)


@every_run
def test_a_model_predicts_as_it_did(stored, run, command, tmp_path):
    command("predict", run, *RUNS[run][1].split(), "-o", tmp_path / "again.csv")
    again = pd.read_csv(tmp_path / "again.csv")
    before = pd.read_csv(f"{run}.csv")
    assert_array_equal(again["id"], before["id"])
    assert (again["cluster"] == before["cluster"]).mean() >= 0.98
    # Release 2 did not link a new sample to its near copies, which changed a few confidences.
    assert (again["confidence"] - before["confidence"]).abs().quantile(0.75) < 0.001


@pytest.mark.parametrize("run", FIRST_RUNS)
@every_archive
def test_a_model_corrects_a_new_batch(stored, run):
    model = dmvc.load_model(stored / run)
    new = dmvc.load("new.npz")
    moved = [new.views[0] * 3, new.views[1], new.views[2] + 20]
    labels = model.predict(new.replace(views=moved, batches=["later"] * new.n_samples))
    # Without the correction it is 0.7 at most. These clusters overlap, and the fits have 70 rows.
    assert (labels == pd.read_csv(f"{run}.csv")["cluster"]).mean() >= 0.8


@pytest.mark.parametrize("run", ["tcgl-anchors", "ciscal"])
@every_archive
def test_a_model_imputes_its_own_data_and_refuses_new_samples(stored, run):
    model = dmvc.load_model(stored / run)
    assert dmvc.impute(model, dmvc.load("data.zarr")).data.mask.all()
    with pytest.raises(dmvc.InputError, match="keeps no values"):
        dmvc.impute(model, dmvc.load("new.npz"))


@every_run
def test_an_explanation_has_every_table_that_was_written(stored, run):
    explanation = dmvc.Explanation.load(stored / run / "explanation")
    tables = list((stored / run / "explanation").glob("*.csv"))
    assert len(tables) >= 3
    for path in tables:
        written = pd.read_csv(path)
        table = getattr(explanation, path.stem)
        assert set(written) <= set(table), path.name
        for column in written.select_dtypes("number"):
            assert_allclose(table[column].astype(float), written[column], rtol=1e-5)


@pytest.mark.slow
@pytest.mark.usefixtures("rough_figures")
@pytest.mark.parametrize(
    ("stored", "run"),
    [("version-1.zip", "tcgl"), ("version-2.zip", "graph"), ("release-2.tar.xz", "tcgl-cells")],
    indirect=["stored"],
)
def test_a_run_gets_a_report_and_can_be_replaced(stored, run, command, tmp_path):
    copy = shutil.copytree(stored / run, tmp_path / "run")
    page = dmvc.write_report(copy).read_text(encoding="utf-8")
    assert all(name in page for name in dmvc.load_model(copy).view_names_)
    command("cluster", "data.zarr", "-k", 2, "-o", copy, "--overwrite")
    assert dmvc.load_model(copy).n_clusters_ == 2


@every_archive
def test_converted_data_and_sweeps_open(stored):
    converted = dmvc.load("data.zarr")
    original = dmvc.load("fitted.npz")
    for view, expected in zip(converted.views, original.views, strict=True):
        assert_array_equal(view[:], expected)
    assert_array_equal(converted.labels, original.labels)
    written = pd.read_csv("sweep/trials.csv")
    assert_allclose(dmvc.load_trials("sweep").trials["acc"], written["acc"], atol=1e-6)


@since_release_2
def test_converted_tables_keep_their_ids_and_feature_names(stored):
    data = dmvc.load("cells.zarr")
    table = pd.read_csv("adt.csv", index_col="id")
    assert list(data.view_names) == ["rna", "adt"]
    assert list(data.ids) == list(table.index)
    assert list(data.feature_names[1]) == list(table.columns)
    assert_array_equal(data.views[1][:], table)


@since_release_2
@pytest.mark.parametrize("out", ["finished", "finished.csv", "failed", "cancelled"])
def test_a_submitted_job_tells_how_it_ended(stored, out, command):
    facts = json.loads(command("status", f"jobs/{out}", "--json").out)
    assert facts["state"] == Path(out).stem
    assert "data.zarr" in facts["command"] or "new.npz" in facts["command"]
    assert ("300" in facts.get("error", "")) == (out == "failed")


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
