"""Each public stage alone, and their chain."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, sparse

import dmvc
from tests.tcgl.planted import acc, blobs


@pytest.fixture(scope="module")
def overlapping():
    return blobs((70, 50, 40), apart=0.8, rate=0.3)


def test_preprocess_gives_unit_rows_and_zero_rows_for_missing_views(overlapping):
    views, _ = overlapping
    prepared = dmvc.preprocess(views)
    assert len(prepared) == 160 and prepared.view_weights.tolist() == [1, 1, 1]
    for raw, view, has in zip(views, prepared.views, prepared.mask.T, strict=True):
        assert_array_equal(has, ~np.isnan(raw[:, 0]))
        assert_allclose(np.linalg.norm(view, axis=1), has, atol=1e-5)
    assert_array_equal(prepared[5:9].views[1], prepared.views[1][5:9])


def test_preprocess_takes_a_mask_and_a_preparation_by_name_and_leaves_out_a_constant_view():
    X = np.random.default_rng(0).normal(size=(30, 4))
    mask = np.ones((30, 3), bool)
    mask[0, 2] = False
    with pytest.warns(dmvc.DataWarning, match="flat"):
        prepared = dmvc.preprocess({"a": X, "flat": 0 * X + 1, "b": X}, {"b": "none"}, mask=mask)
    assert prepared.preprocessing.views == [0, 2]
    assert [each.kind for each in prepared.preprocessing.preparations] == ["continuous", "none"]
    assert_array_equal(prepared.mask, mask[:, [0, 2]])


def test_weigh_views_finds_the_view_of_noise_and_leaves_its_input():
    views, _ = blobs((60, 60, 60))
    prepared = dmvc.preprocess([*views, np.random.default_rng(1).normal(size=(180, 8))])
    before = [view.copy() for view in prepared.views]
    weighted = dmvc.weigh_views(prepared, 3)
    assert weighted.view_weights.max() == 1
    assert weighted.view_weights[3] < 0.2 * weighted.view_weights[:3].min()
    assert not np.allclose(weighted.views[0], before[0])
    assert prepared.view_weights.tolist() == [1] * 4
    assert_array_equal(np.hstack(prepared.views), np.hstack(before))

    assert dmvc.weigh_views(prepared, 3, weigh=False).view_weights.tolist() == [1] * 4
    assert_array_equal(dmvc.weigh_views(prepared, 3, learn_metric=False).views[0], before[0])


def test_neighbor_graph_links_each_sample_to_others_of_its_class():
    views, y = blobs(apart=4, rate=0.2)
    for view in views:
        view[7] = np.nan
    prepared = dmvc.preprocess(views)
    S = dmvc.neighbor_graph(prepared, 5).toarray()
    assert S.min() == 0 and not S.diagonal().any() and not S[:, 7].any()
    assert_allclose(S.sum(axis=1), np.arange(90) != 7, atol=1e-5)
    assert ((S > 0).sum(axis=1) <= 5 * prepared.mask.sum(axis=1)).all()
    assert S[y[:, None] == y].sum() > 0.99 * S.sum()
    assert dmvc.neighbor_graph(prepared, 5, n_wide_neighbors=20).nnz > 2 * np.count_nonzero(S)


def test_more_neighbours_than_samples_link_every_pair():
    S = dmvc.neighbor_graph(dmvc.preprocess(blobs((4, 4))[0]), 50).toarray()
    assert_allclose(S.sum(axis=1), 1, atol=1e-5)
    assert not S.diagonal().any()


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix, sparse.coo_array])
def test_spectral_partition_finds_the_blocks_of_any_graph(form):
    y = np.repeat([0, 1, 2], [20, 12, 8])
    noisy = (y[:, None] == y) + 0.05 * np.random.default_rng(0).random((40, 40))
    found = dmvc.spectral_partition(form(linalg.block_diag(noisy, 0)), 3)
    assert acc(y, found.labels[:40]) == 1 and found.confidence[:40].min() > 0.5
    assert (found.labels[40], found.confidence[40]) == (-1, 0)
    assert_allclose(np.linalg.norm(found.embedding, axis=1), np.arange(41) < 40, atol=1e-5)


@pytest.mark.parametrize(
    ("stage", "arguments", "message"),
    [
        ("preprocess", ([np.eye(4)], "zscore"), "preprocess"),
        ("weigh_views", ([np.eye(4)],), "takes what dmvc.preprocess returns"),
        ("neighbor_graph", ([np.eye(4)],), "takes what dmvc.preprocess returns"),
        ("spectral_partition", (np.ones((4, 3)), 2), "must be square"),
        ("spectral_partition", (-np.ones((4, 4)), 2), "not negative"),
        ("spectral_partition", (np.full((4, 4), np.nan), 2), "must be finite"),
        ("spectral_partition", (np.ones((4, 4)), 5), "more than the 4 linked samples"),
    ],
)
def test_bad_input_is_named(stage, arguments, message):
    with pytest.raises(dmvc.InputError, match=message):
        getattr(dmvc, stage)(*arguments)


def chain(views, seed=0, **graph):
    graph = {"n_clusters": 3} | graph
    prepared = dmvc.preprocess(views, random_state=seed)
    weighted = dmvc.weigh_views(prepared, 3, random_state=seed)
    return dmvc.neighbor_graph(weighted, **graph, random_state=seed)


@pytest.mark.parametrize(
    ("seed", "graph"),
    [(0, {"n_neighbors": 15}), (4, {"n_neighbors": 6, "n_wide_neighbors": 30, "fusion": 0.2})],
)
def test_the_chain_gives_the_graph_that_tcgl_starts_from(overlapping, seed, graph):
    views, y = overlapping
    S = chain(views, seed, **graph)
    model = dmvc.TCGL(3, max_iter=0, random_state=seed, **graph).fit(views)
    assert_allclose(S.toarray(), model.affinity_.toarray(), atol=1e-5)
    labels = dmvc.spectral_partition(S, 3, random_state=seed).labels
    assert acc(y, labels) < acc(model.labels_, labels) > 0.98


@pytest.mark.slow
@pytest.mark.parametrize("n_clusters", [4, "auto"])
@pytest.mark.parametrize("seed", range(4))
def test_the_chain_gives_the_labels_of_the_graph_method(n_clusters, seed):
    """Overlapping clusters with repeats, near-duplicates, a sparse view and a row with no view."""
    random = np.random.default_rng(seed)
    views, _ = blobs((150, 120, 80, 50), apart=0.7, rate=0.3, seed=seed)
    rows = random.permutation(np.r_[np.arange(400), random.integers(400, size=30), [5] * 6])
    views = [view[rows] for view in views]
    for view in views:
        view[rows == 5] += 0.01 * random.normal(size=view[rows == 5].shape)
        view[9] = np.nan
    views.append(sparse.random_array((len(rows), 300), density=0.05, rng=random).tocsr())
    mask = np.column_stack([~np.isnan(view[:, 0]) for view in views[:3]] + [rows != rows[9]])
    given = None if n_clusters == "auto" else n_clusters

    prepared = dmvc.preprocess(views, mask=mask, random_state=seed)
    weighted = dmvc.weigh_views(prepared, given or 8, random_state=seed)
    graph = dmvc.neighbor_graph(weighted, "auto", n_clusters=given, random_state=seed)
    labels = dmvc.polish(weighted, graph, dmvc.cluster_tree(graph, n_clusters).labels)
    tree = dmvc.cluster_tree(graph, labels=labels)

    with pytest.warns(dmvc.DataWarning, match="no view"):
        model = dmvc.GraphClustering(n_clusters, random_state=seed).fit(views, mask=mask)
    assert_array_equal(labels, model.labels_)
    assert_array_equal(tree.levels, model.levels_)


def test_the_chain_ignores_the_order_of_the_rows(overlapping):
    views, y = overlapping
    by_class = np.argsort(y)
    expected = chain(views).toarray()[by_class][:, by_class]
    assert_allclose(chain([view[by_class] for view in views]).toarray(), expected, atol=1e-5)


def test_links_weigh_about_as_much_as_words_however_many_views_repeat_them():
    random = np.random.default_rng(0)
    y = np.arange(600) % 3
    words = sparse.csr_array(random.poisson(0.2 * random.gamma(0.1, 1, (3, 3000))[y]))
    citing = np.arange(600).repeat(3)
    cited = 3 * random.integers(200, size=1800) + y[citing]
    cites = sparse.csr_array((np.ones(1800), (citing, cited)), (600, 600))
    for links in ([cites + cites.T], [cites, cites.T.tocsr(), cites + cites.T]):
        weights = dmvc.weigh_views(dmvc.preprocess([words, *links], "tfidf"), 3).view_weights
        assert 0.25 < weights[1:].sum() / weights[0] < 2.5
