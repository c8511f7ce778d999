"""Levels, cuts and the polish."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import make_moons
from sklearn.metrics import adjusted_rand_score

import dmvc
from dmvc.methods.registry import automatic_method
from dmvc.partition.cutting import Goal, _without_rising_tail, partition
from dmvc.partition.polish import _left_out, _Ridge
from tests.graph.test_partition import planted
from tests.tcgl.planted import acc

METHODS = [dmvc.GraphClustering, dmvc.TCGL, dmvc.CISCAL]


def families(n=480, seed=0):
    """Return three families of four clusters in two views, and each sample's cluster."""
    random = np.random.default_rng(seed)
    y = random.permutation(np.arange(n) % 12)
    centres = 2 * random.normal(size=(2, 3, 16)).repeat(4, axis=1) + random.normal(size=(2, 12, 16))
    return [view[y] + 0.7 * random.normal(size=(n, 16)) for view in centres], y


def gaussians(n, k, apart, width=32, n_views=2, seed=0):
    random = np.random.default_rng(seed)
    y = random.integers(k, size=n)
    centres = random.normal(0, apart, (n_views, k, width))
    return [view[y] + random.normal(size=(n, width)) for view in centres], y


def assert_nested(coarse, fine):
    assert len(set(zip(coarse, fine, strict=True))) == len(set(fine))


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("n_clusters", [3, 12])
def test_the_tree_splits_within_and_merges_above_a_methods_clusters(method, n_clusters):
    views, y = families()
    model = method(n_clusters).fit(views)
    assert acc(y // 4, model.cut(3)) > 0.98 and acc(y, model.cut(12)) > 0.95
    assert_array_equal(model.levels_[:, model.level_], model.labels_)
    assert_array_equal(model.cut(n_clusters), model.labels_)
    counts = [row["n_clusters"] for row in model.level_evidence_]
    assert len(counts) <= 6 and {3, 12} <= set(counts)
    for level, count in enumerate(counts):
        assert_array_equal(model.cut(count), model.levels_[:, level])
        assert (np.diff(np.bincount(model.levels_[:, level])) <= 0).all()
    for k in range(1, 20):
        assert len(set(model.cut(k))) == k
        assert_nested(model.cut(k), model.cut(k + 1))


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        *(method(3) for method in METHODS),
        dmvc.GraphClustering(3, search="index"),
        dmvc.TCGL(3, n_anchors=200),
    ],
)
def test_a_saved_model_predicts_every_level(model, tmp_path):
    views, y = families(720)
    fitted, new = ([view[rows] for view in views] for rows in (slice(600), slice(600, None)))
    model.fit(fitted).save(tmp_path / "model")
    saved = dmvc.load_model(tmp_path / "model", samples=False)
    assert_array_equal(saved.levels_, model.levels_)
    assert_array_equal(saved.cut(7), model.cut(7))
    for level, evidence in enumerate(saved.level_evidence_):
        assert_array_equal(saved.predict(fitted, level=level), model.levels_[:, level])
        if evidence["n_clusters"] == 12:
            fine = np.r_[model.levels_[:, level], saved.predict(new, level=level)]
    assert acc(y, fine) > 0.95
    assert_nested(saved.predict(new), saved.predict(new, level=-1))


@pytest.mark.slow
def test_matching_keeps_the_numbers_of_the_recommended_level_and_no_view_is_in_no_cluster():
    views, y = families()
    earlier = dmvc.GraphClustering(3).fit(
        [view[(y < 4) | (np.arange(480) < 300)] for view in views]
    )
    later = [view[(y >= 8) | (np.arange(480) < 300)] for view in views]
    for view in later:
        view[0] = np.nan
    with pytest.warns(dmvc.DataWarning, match="no view"):
        model = dmvc.GraphClustering(3).fit(later, match=earlier)
    assert_array_equal(model.levels_[1:300, model.level_], earlier.labels_[1:300])
    assert (model.levels_[0] == -1).all() and model.cut(5)[0] == -1


def test_a_cut_or_a_level_that_the_tree_lacks_is_refused():
    views, _ = families(120)
    model = dmvc.GraphClustering(3).fit(views)
    with pytest.raises(dmvc.InputError, match="the tree ends in"):
        model.cut(121)
    with pytest.raises(dmvc.InputError, match="has the levels 0 to"):
        model.predict(views, level=6)
    with pytest.raises(dmvc.InputError, match="not both"):
        model.predict(views, level=0, types=np.zeros(120))


@pytest.mark.parametrize("seed", range(3))
def test_the_tree_does_not_depend_on_the_order_of_the_samples(seed):
    W, _ = planted([60] * 5, 0.6, seed)
    W = sparse.csr_array(W * np.random.default_rng(seed).uniform(1, 2, W.shape))
    order = np.random.default_rng(seed).permutation(300)
    shuffled = dmvc.cluster_tree(W[order][:, order], 5)
    assert_array_equal(shuffled.levels, dmvc.cluster_tree(W, 5).levels[order])


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS[:2])
@pytest.mark.parametrize("width", [4, 32])
def test_noise_is_one_cluster_with_a_warning(method, width):
    with pytest.warns(dmvc.DataWarning, match="no clusters were found"):
        model = method("auto").fit(gaussians(600, 1, 0, width)[0])
    assert model.n_clusters_ == 1 and model.levels_.shape[1] > 1


@pytest.mark.slow
@pytest.mark.parametrize("limit", [None, 600])
def test_the_polish_helps_on_overlapping_round_clusters(limit, monkeypatch):
    views, y = gaussians(1800, 6, 0.4)
    model = dmvc.GraphClustering(search="index" if limit else "exact")
    monkeypatch.setattr("dmvc.methods.graph.solver.polished_rows", lambda *_: limit)
    polished = adjusted_rand_score(y, model.fit_predict(views))
    assert model.n_clusters_ == 6 and model.choices_["n_polished"] > 0
    monkeypatch.setattr("dmvc.partition.polish._CLEAN", 1)
    assert polished > adjusted_rand_score(y, model.fit_predict(views)) + 0.01


def test_curved_clusters_are_not_straightened():
    X, y = make_moons(400, noise=0.06, random_state=0)
    assert acc(y, dmvc.GraphClustering(2, n_neighbors=15).fit_predict([X])) > 0.99


def test_the_ridge_regression_leaves_each_sample_out():
    random = np.random.default_rng(0)
    X, Y = random.normal(size=(30, 5)), random.normal(size=(30, 2))
    mask = np.ones((30, 1), bool)
    found = _left_out([_Ridge.of(X, mask[:, 0])], mask, mask * 1.0, Y)
    X, Y = X - X.mean(axis=0), Y - Y.mean(axis=0)
    penalty = np.sum(X**2) / 5 * np.eye(5)
    for i in range(30):
        A, B = np.delete(X, i, axis=0), np.delete(Y, i, axis=0)
        assert_allclose(found[i], X[i] @ np.linalg.solve(A.T @ A + penalty, A.T @ B), atol=1e-5)


@pytest.mark.parametrize(
    ("n_samples", "parameters", "method"),
    [
        (3000, {"n_clusters": 5}, "tcgl"),
        (3001, {"n_neighbors": 9}, "graph"),
        (10**6, {"max_iter": 2}, "tcgl"),
        (10**6, {"n_anchors": 256}, "tcgl"),
        (100, {"resolution": 1.0}, "graph"),
        (4000, {"n_clusters": 3000}, "graph"),
    ],
)
def test_the_automatic_method(n_samples, parameters, method):
    assert automatic_method(n_samples, parameters)[0] == method


def test_embeddings_keep_their_cosines():
    X = gaussians(60, 3, 1, n_views=1)[0][0] * np.linspace(1, 5, 32) + 1
    unit = X / np.linalg.norm(X, axis=1, keepdims=True)
    data = dmvc.Dataset(
        [unit.astype(np.float16), X, X, X[:, :3]], kinds=[None] * 2 + ["embedding"] * 2
    )
    prepared = dmvc.weigh_views(dmvc.preprocess(data))
    kinds = [each.kind for each in prepared.preprocessing.preparations]
    assert kinds == ["embedding", "continuous", "embedding", "continuous"]
    assert_allclose(prepared.views[0], unit, atol=1e-3)
    centred = X - X.mean(axis=0)
    assert_allclose(
        prepared.views[2] * np.linalg.norm(centred, axis=1)[:, None], centred, atol=1e-5
    )


@pytest.mark.parametrize("offset", [0, -128])
def test_packed_bits_are_unpacked(offset):
    views, y = gaussians(200, 4, 0.5, width=128, n_views=1)
    packed = np.packbits(views[0] > 0, axis=1).astype(int) + offset
    assert acc(y, dmvc.GraphClustering(4, preprocess="bits").fit_predict([packed])) > 0.95
    with pytest.raises(dmvc.InputError, match="whole numbers from -128 to 255"):
        dmvc.preprocess(views, "bits")


def test_a_whole_rare_group_of_a_coarsened_graph_joins_no_loose_piece():
    random = np.random.default_rng(0)
    y = np.arange(3000) % 3
    rows = np.arange(3000).repeat(30)
    columns = 3 * random.integers(1000, size=len(rows)) + y[rows]
    # The last node is the group, which has one link.
    entries = (np.r_[[10] * len(rows), 150, 10], (np.r_[rows, 3000, 3000], np.r_[columns, 3000, 0]))
    S = sparse.csr_array(entries)
    S.resize((3001, 3001))
    labels = partition(sparse.csr_array(S + S.T) / 2, Goal()).labels
    assert labels.max() == 3 and np.sum(labels == labels[-1]) == 1


@pytest.mark.parametrize(("scores", "n_kept"), [([9, 5, 6, 10], 22), ([6, 7, 8, 10], 24)])
def test_tiny_clusters_win_only_if_no_coarser_cut_had_a_peak(scores, n_kept):
    rows = [{"n_clusters": k + 2, "score": s} for k, s in enumerate([1] * 20 + scores)]
    assert len(_without_rising_tail(rows, n_samples=200, favourite=100)) == n_kept
    assert len(_without_rising_tail(rows, n_samples=10**4, favourite=10)) == n_kept
    assert _without_rising_tail(rows, n_samples=2000, favourite=100) == rows
