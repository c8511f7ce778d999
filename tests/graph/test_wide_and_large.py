"""Wide embeddings are projected, sure samples skip the search, and odd rows join a subset."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dmvc
from dmvc.data import limits
from dmvc.graph.index import IndexedSamples
from dmvc.preprocessing.projection import learn_projection
from tests.tcgl.planted import acc, blobs

pytestmark = pytest.mark.filterwarnings("ignore:the solver works on")


def embeddings(n, seed=0):
    """Return unit rows of 256 columns that are 12 clusters in 16 dimensions, and some noise."""
    world = np.random.default_rng(0)
    centres = world.normal(size=(12, 16))
    mapping = world.normal(size=(16, 256))
    random = np.random.default_rng(seed + 1)
    y = random.integers(12, size=n)
    X = (centres[y] + 0.5 * random.normal(size=(n, 16))) @ mapping + 2 * random.normal(
        size=(n, 256)
    )
    return (X / np.linalg.norm(X, axis=1, keepdims=True)).astype(np.float32), y


@pytest.fixture(scope="module")
def wide():
    X, y = embeddings(3000)
    return dmvc.GraphClustering(12, search="index").fit([X]), y


def test_a_projection_keeps_the_signal_and_has_the_same_bits_in_any_block():
    X = embeddings(2500)[0].astype(float)
    projection = learn_projection(X)
    assert projection.axes.shape == (256, 16 + 32)
    Z = projection(X, np.zeros(256))
    assert_allclose(Z, X @ projection.axes / 4096, atol=2e-3)
    assert np.abs(Z[:300] @ Z[300:600].T - X[:300] @ X[300:600].T).max() < 0.07
    assert_array_equal(projection(X[7:10], np.zeros(256)), Z[7:10])
    assert_allclose(learn_projection(1e6 * X)(1e6 * X, np.zeros(256)), Z, atol=2e-3)


def test_rows_that_fill_their_columns_are_not_projected():
    random = np.random.default_rng(0)
    assert learn_projection(random.normal(size=(2500, 200)) * np.geomspace(1, 0.3, 200)) is None


@pytest.mark.parametrize(("n_dimensions", "width"), [(5, 48), (40, 80), (64, 96)])
def test_the_axes_end_where_the_rest_is_noise(n_dimensions, width):
    random = np.random.default_rng(0)
    X = random.normal(size=(3000, n_dimensions)) @ random.normal(size=(n_dimensions, 320))
    assert learn_projection(X + 4 * random.normal(size=X.shape)).axes.shape[1] == width


def test_the_axes_end_where_they_find_the_neighbours_of_all_columns():
    X = np.random.default_rng(0).normal(size=(3000, 400)) / np.arange(1, 401) ** 0.75
    assert learn_projection(X).axes.shape[1] == 128


def test_many_weak_clusters_are_not_taken_for_noise():
    # Their spectrum is nearly flat, and 48 axes would put most samples in the wrong cluster.
    views, _ = blobs((4,) * 1000, (768,), apart=0.5)
    assert learn_projection(views[0]) is None


@pytest.mark.parametrize(
    ("n", "search", "kind"),
    [(2100, "exact", "embedding"), (2100, "index", "embedding"), (600, "exact", "none")],
)
def test_nearly_parallel_vectors_are_told_apart(n, search, kind):
    X, y = embeddings(n)
    model = dmvc.GraphClustering(12, search=search, preprocess=kind)
    assert acc(y, model.fit_predict([X + 8])) > 0.99


def test_every_detached_cluster_has_its_own_place_in_the_embedding():
    views, y = blobs((20,) * 150, (30,), apart=4)
    F = dmvc.GraphClustering(150).fit(views).embedding_
    assert_allclose(np.linalg.norm(F, axis=1), 1, atol=1e-5)
    assert np.mean(y[(F @ F.T - 2 * np.eye(len(F))).argmax(axis=1)] == y) > 0.99


def test_a_model_of_wide_embeddings_holds_short_rows(wide, tmp_path):
    model, y = wide
    assert acc(y, model.labels_) > 0.99
    assert model.predictor.anchors.features_t[0].shape[0] == 49
    new, classes = embeddings(500, seed=1)
    labels = model.predict([new])
    assert acc(classes, labels) > 0.99
    model.save(tmp_path / "model")
    assert_array_equal(dmvc.load_model(tmp_path / "model").predict([new]), labels)


def test_what_lies_outside_the_projection_is_novel(wide):
    strangers = np.random.default_rng(5).normal(size=(100, 256)) / 16
    assert (wide[0].novelty([strangers]) > 1).all()
    assert np.mean(wide[0].novelty([embeddings(500, seed=1)[0]]) > 1) < 0.07


def test_a_rare_group_outside_the_leading_axes_is_found():
    X = embeddings(9000)[0]
    random = np.random.default_rng(9)
    rare = 2 * random.normal(size=256) + random.normal(size=(40, 256))
    X[:40] = rare / np.linalg.norm(rare, axis=1, keepdims=True)
    labels = dmvc.GraphClustering(13).fit_predict([X])
    assert_array_equal(np.flatnonzero(labels == labels[0]), np.arange(40))


def test_only_doubtful_samples_are_searched_and_the_labels_are_the_votes(monkeypatch):
    views, _ = blobs((700,) * 8, (12, 12), apart=0.9, rate=0.2)
    model = dmvc.GraphClustering(8, search="index").fit([view[:4000] for view in views])
    new = [view[4000:] for view in views]
    searched = []
    find_new = IndexedSamples.find_new
    monkeypatch.setattr(
        IndexedSamples,
        "find_new",
        lambda *given: searched.append(len(given[1])) or find_new(*given),
    )
    labels, confidence = model.predict(new, return_confidence=True)
    assert 0 < sum(searched) < 0.6 * len(labels)
    # Asking for more of a sample changes nothing about it.
    prepared = dmvc.preprocess(new)
    graph_model = model.predictor.model
    samples = model.predictor.anchors.as_samples(np.arange(200), model.predictor.preprocessing)
    samples.hashes[:] = prepared.hashes[:200]
    whole = graph_model.label(samples)
    brief = graph_model.label_only(samples, ["labels"])
    assert_array_equal(whole.labels, brief.labels)
    assert_array_equal(whole.confidence, brief.confidence)

    object.__setattr__(graph_model, "prototypes", None)
    voted, margin = model.predict(new, return_confidence=True)
    assert np.mean(labels == voted) > 0.99
    assert np.abs(confidence - margin).mean() < 0.06


def test_a_small_cluster_does_not_win_the_fringe_of_a_large_one(monkeypatch):
    monkeypatch.setattr("dmvc.methods.graph.results.reference_rows", lambda *_: 600)
    views, y = blobs((20_000, 20_000, 200), (24,), apart=0.75)
    model = dmvc.GraphClustering(3).fit([views[0][:15_000]])
    small = np.bincount(model.labels_[y[:15_000] == 2]).argmax()
    is_small = y[15_000:] == 2

    def false_and_missed():
        found = model.predict([views[0][15_000:]]) == small
        return np.sum(found & ~is_small), np.sum(~found & is_small)

    n_false, n_missed = false_and_missed()
    object.__setattr__(model.predictor.model, "_vote_weights", np.ones(3))
    assert n_false + n_missed < 0.5 * sum(false_and_missed())
    assert n_missed < is_small.sum() / 3


def test_fitted_samples_are_placed_in_the_tree_without_a_search(monkeypatch):
    monkeypatch.setattr("dmvc.partition.coarsening.MOST_WHOLE_ROWS", 1000)
    views, _ = blobs((700,) * 4, (12, 12), apart=0.7)
    model = dmvc.GraphClustering(4, search="index").fit(views)
    monkeypatch.delattr(IndexedSamples, "find_new")
    assert_array_equal(model.predict(views, level=-1), model.levels_[:, -1])


def with_rare_groups():
    return blobs((8000,) * 3 + (40, 40), (24, 24), apart=1.2)


@pytest.mark.slow
def test_rare_groups_are_found_beyond_the_fitted_subset(monkeypatch):
    views, y = with_rare_groups()
    labels = dmvc.GraphClustering(max_fit_rows=5500).fit_predict(views)
    for rare in (3, 4):
        is_found = labels == np.bincount(labels[y == rare]).argmax()
        assert np.sum(is_found != (y == rare)) <= 2
    # It is the same where the driver follows only a bottom-k sample, and in any order.
    monkeypatch.setattr(limits, "HUGE_SAMPLES", 10_000)
    model = dmvc.GraphClustering(max_fit_rows=5500).fit([view[::-1] for view in views])
    assert 5500 < model.choices_["n_fitted_rows"] <= 5500 * 1.025
    assert model.sieved_rows_ is not None
    assert_array_equal(model.labels_[::-1], labels)


@pytest.mark.slow
@pytest.mark.parametrize(("noise", "all_are_fitted"), [(0.02, False), (0.7, True)])
def test_of_near_copies_among_the_odd_rows_one_is_fitted(noise, all_are_fitted):
    views, _ = blobs((8000,) * 3, (24, 24), apart=1.2)
    random = np.random.default_rng(1)
    for view in views:
        view[:7] = view[0] + 1.5 * random.normal(size=24) + noise * random.normal(size=(7, 24))
    model = dmvc.GraphClustering(3, max_fit_rows=5500).fit(views)
    assert np.isin(np.arange(7), model.predictor.model.rows).all() == all_are_fitted
