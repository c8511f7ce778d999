"""A query's new batches are corrected against the fit."""

import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal

import dmvc
from dmvc import DataWarning
from tests.cells.planted import cells

strict = pytest.mark.filterwarnings("error::dmvc.DataWarning")
CENTRES = np.random.default_rng(0).normal(size=(5, 30))
SHIFTS = np.random.default_rng(1).normal(size=(3, 30))
KNOWN = np.arange(400) % 4


def draw(types, seed, shift=0):
    return CENTRES[types] + shift + 0.7 * np.random.default_rng(seed).normal(size=(len(types), 30))


def batch_of(*views):
    return dmvc.Dataset(list(views), batches=["new"] * views[0].shape[0])


@pytest.fixture(scope="module")
def model():
    return dmvc.GraphClustering(4).fit([draw(KNOWN, 0)])


@pytest.mark.parametrize("method", [dmvc.TCGL, dmvc.GraphClustering, dmvc.CISCAL])
@pytest.mark.parametrize("fitted", [None, np.arange(400) // 200])
def test_cells_of_a_new_batch_get_their_clusters(method, fitted):
    views = cells(types=KNOWN, batch=fitted)[0]
    model = method(4, preprocess="adt").fit(dmvc.Dataset([views["adt"]], batches=fitted))
    views, types = cells(300, seed=1, batch=np.full(300, 2))
    assert np.mean(model.predict(batch_of(views["adt"])) == model.labels_[types]) > 0.97


@pytest.mark.parametrize("kind", ["continuous", "components", "pca", "embedding"])
@pytest.mark.parametrize("size", [2, 40])
@strict
def test_any_shift_is_undone_in_labels_novelty_and_embedding(kind, size):
    model = dmvc.GraphClustering(4, preprocess=kind).fit([draw(KNOWN, 0)])
    plain = draw(KNOWN, 2)
    shifted = batch_of(plain + size * SHIFTS[0])
    assert_array_equal(model.predict(shifted), model.predict([plain]))
    assert np.mean(model.novelty(shifted) > 1) < 0.1
    assert np.vecdot(model.transform(shifted), model.transform([plain])).mean() > 0.99


@pytest.mark.parametrize("types", [np.zeros(150, int), np.arange(150) % 2])
def test_a_batch_with_some_of_the_types_keeps_them(model, types):
    found = model.predict(batch_of(draw(types, 2, SHIFTS[0])), types=KNOWN)
    assert np.all((found == types) | pd.isna(found))
    assert np.mean(found == types) > 0.8


def test_a_batch_of_one_type_is_not_moved_towards_related_types():
    def related(types, seed):
        return draw(types, seed) - 0.6 * CENTRES[types]

    model = dmvc.GraphClustering(4).fit([related(KNOWN, 0)])
    found = model.predict(batch_of(related(np.zeros(200, int), 1)), types=KNOWN)
    assert np.mean(found == 0) > 0.8


def test_a_type_that_the_fit_lacks_stays_unassigned_in_a_new_batch(model):
    types = np.arange(500) % 5
    with pytest.warns(DataWarning, match="unlike any fitted sample"):
        found = model.predict(batch_of(draw(types, 2, 2 * SHIFTS[0])), types=KNOWN)
    assert np.mean(pd.isna(found[types == 4])) > 0.95
    assert np.mean((found == types)[types < 4]) > 0.95


def test_a_type_that_the_components_hardly_show_is_not_pulled_into_another():
    rna = cells(types=KNOWN, n_types=5, batch=np.zeros(400, int))[0]["rna"]
    model = dmvc.GraphClustering(4).fit({"rna": rna})
    views, types = cells(400, 5, seed=1, batch=np.full(400, 3))
    is_unlike = model.novelty(batch_of(views["rna"])) > 1
    assert is_unlike[types < 4].mean() < 0.05 < 0.8 < is_unlike[types == 4].mean()


def test_a_batch_depends_neither_on_other_batches_nor_on_the_order(model):
    batch = np.arange(400) // 4 % 2
    data = dmvc.Dataset([draw(KNOWN, 2, SHIFTS[batch])], batches=batch)
    rows = np.flatnonzero(batch)[::-1]
    assert_allclose(model.novelty(data.take(rows)), model.novelty(data)[rows], rtol=1e-3)


@strict
def test_without_batches_a_sample_depends_on_no_other_and_a_shift_gets_a_warning(model):
    far = draw(KNOWN, 2, 2 * SHIFTS[0])
    with pytest.warns(DataWarning, match="--batch"):
        together = model.predict([far], types=KNOWN)
        assert_array_equal(model.predict([far[:3]], types=KNOWN), together[:3])
    # With less noise than the fit's, no single sample is unusual.
    slight = (draw(KNOWN, 2) + CENTRES[KNOWN]) / 2 + 0.45 * SHIFTS[0]
    with pytest.warns(DataWarning, match="400 samples are shifted as a whole.*--batch"):
        model.predict([slight])
    model.predict([draw(np.zeros(200, int), 2)])


def test_what_cannot_be_corrected_gets_a_warning(model):
    with pytest.warns(DataWarning, match="10 new batches have fewer than 5 samples"):
        found = model.predict(dmvc.Dataset([draw(KNOWN[:40], 2)], batches=np.arange(40) // 4))
    assert_array_equal(found, model.labels_[:40])
    words = cells(200)[0]["atac"]
    with pytest.warns(DataWarning, match="as 'tfidf', so new batches stay uncorrected"):
        dmvc.GraphClustering(4).fit([words]).predict(batch_of(words))


@strict
def test_the_commands_take_an_input_for_one_run(command):
    ids = pd.Index([f"s{i}" for i in range(400)], name="id")
    pd.DataFrame(draw(KNOWN, 0), ids).add_prefix("x").to_csv("a.csv")
    pd.DataFrame(draw(KNOWN, 2, 9 * SHIFTS[0]), ids).add_prefix("x").to_csv("b.csv")
    pd.DataFrame({"type": np.array(list("ABCD"))[KNOWN]}, ids).to_csv("types.csv")
    command("cluster", "a.csv", "-k", 4, "--method", "graph", "--no-explanation", "-o", "out")
    command("predict", "out", "a=b.csv", "--batch", "run", "-o", "new.csv")
    assert pd.read_csv("new.csv")["cluster"].equals(pd.read_csv("out/labels.csv")["cluster"])
    types = ("--types", "types.csv", "--type-column", "type")
    command("transfer", "out", "a=b.csv", "--batch", "run", *types, "-o", "found.csv")
    assert np.mean(pd.read_csv("found.csv")["type"] == pd.read_csv("types.csv")["type"]) > 0.95


@pytest.mark.slow
def test_workers_correct_a_stored_batch_as_the_driver_does(tmp_path):
    model = dmvc.GraphClustering(4).fit([draw(KNOWN, 0)])
    data = batch_of(draw(np.arange(5000) % 4, 2, 3 * SHIFTS[0]))
    expected = model.novelty(data)
    stored = dmvc.convert(data, tmp_path / "query.zarr")
    with LocalCluster(n_workers=1, dashboard_address=None) as cluster, Client(cluster):
        model.set_params(executor=cluster.scheduler_address, store=tmp_path / "state")
        assert_allclose(model.novelty(stored), expected, rtol=1e-3)
    assert np.mean(expected > 1) < 0.1
