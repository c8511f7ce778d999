"""A fit that keeps nothing per sample in the driver gives the result of one that does."""

import warnings
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import dmvc
from dmvc.data.dataset import LazyColumn
from dmvc.methods.labelling import Labelled
from dmvc.methods.predicting import label_new
from dmvc.preprocessing import blocks
from dmvc.runtime.stores import remove_tree
from dmvc.trials.masks import random_mask
from dmvc.trials.metrics import score
from tests.lake.lakes import QUICK, planted_lake
from tests.trials.toys import blobs

pytestmark = pytest.mark.filterwarnings("ignore:the solver works on")
SIZES = {"max_fit_rows": 150, "n_anchors": 40}


@pytest.fixture
def be_huge(monkeypatch):
    monkeypatch.setattr("dmvc.methods.choosing.SAMPLE_ROWS", 100)
    monkeypatch.setattr("dmvc.preprocessing.blocks._MOST_BLOCK_ROWS", 256)
    monkeypatch.setattr("dmvc.preprocessing.scan.ROWS_OF_EVERY_VIEW", 50)
    return lambda n=500: monkeypatch.setattr("dmvc.data.limits.HUGE_SAMPLES", n)


def hard_data(n=1500):
    """Overlapping clusters with a sparse view, a rare view, repeats and rows that have no view."""
    data, mask = blobs(n=n, k=4, noise=2), random_mask(n, 3, 0.3, 0)
    rows = np.r_[np.arange(n - 200), np.arange(200)]
    a, b, c = (view[rows] for view in data.views)
    mask = mask[rows]
    mask[40 : n - 200, 2], mask[[7, 900]] = False, False
    return dmvc.Dataset([a, sparse.csr_array(b), c], mask=mask, ids=[f"s{i}" for i in range(n)])


@pytest.mark.slow
def test_the_result_is_the_same(be_huge):
    data, model = hard_data(), dmvc.TCGL(4, **SIZES)
    with warnings.catch_warnings(record=True, action="always") as said:
        held = vars(model.fit(data)).copy()
        some = dmvc.Dataset({"view1": data.views[1]}, mask=data.mask[:, 1:2])
        of_some, types = model.predict(some), model.predict(some, types=data.ids)
    be_huge()
    with warnings.catch_warnings(record=True, action="always") as said_again:
        model.fit(stored := dmvc.convert(data, "d.zarr"))
        assert_array_equal(model.predict(some), of_some)
        assert_array_equal(model.predict(some, types=data.ids), types)
    assert model.predictor.data_digest == held["predictor"].data_digest
    assert isinstance(stored.per_sample("ids"), LazyColumn)
    for name in ("labels_", "mask_", "anchor_indices_"):
        assert_array_equal(getattr(model, name), held[name])
    assert_allclose(model.confidence_, held["confidence_"], atol=2e-3)
    assert abs(model.affinity_ - held["affinity_"]).max() < 2e-3
    empty = (
        {str(w.message) for w in each if "no view" in str(w.message)} for each in (said, said_again)
    )
    assert len(found := next(empty)) == 2 and next(empty) == found
    with pytest.warns(dmvc.DataWarning, match="saved without"):
        model.save("m.zarr")
    loaded = dmvc.load_model("m.zarr")
    assert_array_equal(loaded.labels_, held["labels_"])
    assert loaded.was_fitted_on(data) and not loaded.was_fitted_on(data.take(slice(None, None, -1)))


@pytest.mark.slow
def test_the_graph_between_all_samples_stays_square(be_huge):
    data, model = blobs(n=900, k=4), dmvc.GraphClustering(4, max_fit_rows=150)
    held = vars(model.fit(data)).copy()
    be_huge()
    assert_array_equal(model.fit(data).labels_, held["labels_"])
    assert abs(model.affinity_ - held["affinity_"]).max() < 1e-4


@pytest.mark.slow
@pytest.mark.parametrize(("c", "fitted"), [(4, 500), (7, 700)])
def test_the_graph_method_samples_a_huge_input_by_default(be_huge, c, fitted):
    be_huge()
    model = dmvc.GraphClustering(c).fit(data := blobs(n=900, k=c))
    assert model.predictor.shape.n == len(model.sieved_rows_) == fitted
    assert_allclose(model.affinity_.sum(axis=1), np.ones(900), rtol=1e-5)
    assert score(data.labels, model.labels_, ["acc"])["acc"] > 0.99
    assert model.set_params(max_fit_rows=None).fit(data).predictor.shape.n == 900


@pytest.mark.slow
def test_many_copies_of_one_sample_are_warned_of(be_huge):
    be_huge()
    data = blobs(n=1000, k=2).take(np.r_[np.zeros(600, int), 1:1000])
    with pytest.warns(dmvc.DataWarning, match="600 identical samples were fitted as one"):
        dmvc.TCGL(2, **SIZES).fit(data)
    few = dmvc.TCGL(2, **SIZES).fit(data.take(np.arange(599, 1599) % 120 + 599))
    assert few.predictor.shape.n == 120


def test_workers_label_and_a_resumed_run_goes_on(be_huge, two_workers, monkeypatch):
    be_huge()
    monkeypatch.setattr("dmvc.runtime.engine._BLOCKS_PER_COMMIT", 1)
    data = dmvc.convert(blobs(n=1500, k=4, noise=2), "d.zarr")
    expected = dmvc.TCGL(4, max_iter=0, **SIZES).fit(data).labels_
    model = dmvc.TCGL(4, max_iter=0, executor=two_workers, store="s", resume=True, **SIZES)
    totals = []

    def dying(stage, done, total):
        if stage == "labelling" and not done:
            totals.append(total)
        if stage == "labelling" and done == total and len(totals) == 1:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        model.fit(data, progress=dying)
    assert_array_equal(model.fit(data, progress=dying).labels_, expected)
    assert totals[1] < totals[0]
    assert_array_equal(model.predict(data), expected)


def test_predict_reads_each_row_once(monkeypatch):
    new = blobs(n=1500, k=4)
    model = dmvc.TCGL(4, max_iter=0).fit(new.take(np.arange(0, 1500, 5)))
    read = []
    read_views = blocks._read_views
    monkeypatch.setattr(
        blocks, "_read_views", lambda *a: read.extend(range(*a[1:])) or read_views(*a)
    )
    new.views[0][5, 1] = np.nan
    with pytest.warns(dmvc.DataWarning, match="'view0' has 1 empty cells"):
        model.predict(new)
    assert sorted(read) == list(range(1500))


@pytest.mark.parametrize("dies_in", ["labelling", "comparing with the fit"])
def test_a_resumed_prediction_refuses_rows_that_have_changed(monkeypatch, dies_in):
    monkeypatch.setattr("dmvc.runtime.engine._BLOCKS_PER_COMMIT", 1)
    monkeypatch.setattr("dmvc.preprocessing.blocks._MOST_BLOCK_ROWS", 256)
    monkeypatch.setattr("dmvc.runtime.planning._BLOCK_BYTES", 2**16)
    new = blobs(n=1500, k=4)
    model = dmvc.TCGL(4, max_iter=0, n_threads=1).fit(new.take(np.arange(0, 1500, 5)))

    def predict(data, progress=None):
        with label_new(model, data, None, ["labels"], progress, "store") as found:
            return found.collect("labels")

    def dying(stage, done, total):
        if stage == dies_in and done == total:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        predict(new, dying)
    for other in (new.take(np.r_[1, 0, 2:1500]), new.take(np.arange(1499))):
        with pytest.raises(dmvc.InputError, match="started on other data"):
            predict(other)
    assert_array_equal(predict(new), model.predict(new))


def test_a_prediction_that_meets_a_bad_value_leaves_no_state(monkeypatch):
    monkeypatch.setattr("dmvc.runtime.engine._BLOCKS_PER_COMMIT", 1)
    new = blobs(n=1500, k=4)
    model = dmvc.TCGL(4, max_iter=0, n_threads=1).fit(new.take(np.arange(0, 1500, 5)))
    new.views[1][1400, 2] = np.inf
    with (
        pytest.raises(dmvc.InputError, match="infinite value at row 1400, column 2"),
        label_new(model, new, None, ["labels"], None, "store"),
    ):
        pass
    assert not list(Path().glob("store/*"))


@pytest.mark.slow
def test_the_commands_load_no_array_of_all_samples(be_huge, command, monkeypatch):
    def refuse(*_):
        raise AssertionError("the driver has loaded something of every sample")

    be_huge()
    inputs = [*planted_lake(600).write("lake"), "--labels", "y"]
    monkeypatch.setattr("dmvc.Dataset._loaded", refuse)
    cluster = ["cluster", *inputs, "-k", 3, "-o", "run", *QUICK, "--set=max_fit_rows=150"]
    assert "ACC 1.0000" in command(*cluster, "--labels-format=parquet").out
    assert "ACC 1.0000" in command("predict", "run", *inputs, "-o", "new.csv", "--novelty").out
    assert "finished already" in command(*cluster, "--labels-format=parquet", "--resume").err


@pytest.mark.parametrize("out", ["run", "memory://huge/run"])
def test_workers_save_what_the_model_has_of_each_sample(
    be_huge, command, monkeypatch, two_workers, out
):
    be_huge()
    monkeypatch.setattr("dmvc.runtime.columns._STORED_ROWS", 256)
    monkeypatch.setattr("dmvc.io.parquet.joining.LOADED_BYTES", 0)
    lake = planted_lake(600)
    flags = ["-k", 3, "--method=graph", "--set=max_fit_rows=150", "--labels-format=parquet"]
    collected = []
    collect = Labelled.collect
    monkeypatch.setattr(Labelled, "collect", lambda *a: collected.append(a[1]) or collect(*a))
    left = []

    def remove(folder):
        left.extend(Path(folder).rglob("c/*/0"))
        remove_tree(folder)

    monkeypatch.setattr("dmvc.runs.workspace.remove_tree", remove)
    where = ["--scheduler", two_workers, "--store", Path("store").absolute()]
    command("cluster", *lake.write("lake"), "-o", out, *flags, *where)
    assert collected == ["labels"]
    assert not left  # The workers have deleted the joined views.
    assert not list(Path("store").rglob("*"))
    saved = dmvc.load_model(out)
    expected = dmvc.GraphClustering(3, max_fit_rows=150).fit(
        dmvc.load("lake/a", "lake/b", "lake/c")
    )
    for name in ("labels_", "levels_", "leaves_", "mask_", "duplicate_of_"):
        assert_array_equal(getattr(saved, name), getattr(expected, name), strict=True)
    for name in ("confidence_", "outlier_scores_", "sample_view_weights_"):
        assert getattr(saved, name) == pytest.approx(getattr(expected, name), abs=1e-3)
