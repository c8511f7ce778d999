"""The index, against the exact search and short dense references."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import dmvc
from dmvc.graph import index
from dmvc.graph.neighbours import ABSENT, keep_largest, largest, weighted_lists
from dmvc.graph.quantisers import Cells, Coder, Space, standardise_products
from tests.tcgl.planted import blobs


@pytest.fixture(scope="module")
def prepared():
    return dmvc.preprocess(blobs((700,) * 4, (12, 20, 8), apart=1, rate=0.3)[0])


def found_weight(exact, graph):
    return exact.multiply(graph > 0).sum() / exact.sum()


@pytest.mark.parametrize("seed", range(5))
def test_merging_scores_piece_by_piece_gives_the_largest_with_earlier_ties(seed):
    random = np.random.default_rng(seed)
    scores = random.integers(30, size=(9, 150)).astype(np.float32)
    rows, count = random.permutation(9).astype(np.int32), random.integers(1, 40)
    best, where = np.full((9, count), ABSENT), np.zeros((9, count), np.int32)
    edges = [0, *np.sort(random.integers(150, size=4)).tolist(), 150]
    for start, stop in itertools.pairwise(edges):
        keep_largest(scores[:, start:stop].copy(), rows, start, best, where)
    assert_array_equal(where[rows], np.argsort(-scores, axis=1, kind="stable")[:, :count])


@pytest.mark.parametrize("gap", [ABSENT, np.nan])
@pytest.mark.parametrize("levels", [1, 30, 10**6])
@pytest.mark.parametrize(("m", "count"), [(50, 7), (67, 17), (68, 17), (500, 21), (500, 61)])
def test_long_and_short_lists_hold_the_largest_scores_that_are_not_absent(m, count, levels, gap):
    random = np.random.default_rng(m)
    scores = random.integers(levels, size=(12, m)).astype(np.float32) - levels // 2
    scores[random.random(scores.shape) < np.linspace(0, 1, 12)[:, None]] = ABSENT
    scores[1].sort()
    order = np.argsort(-scores, axis=1, kind="stable")[:, :count]
    best, where = largest(np.where(scores == ABSENT, np.float32(gap), scores), count)
    assert_array_equal(best, np.take_along_axis(scores, order, axis=1))
    assert_array_equal(where, order * (best > ABSENT))


@pytest.mark.parametrize(
    ("best", "weights"),
    [
        ([7, 5, 4, 3], [3 / 8 + 2 / 7, 1 / 8 + 1 / 7, 1 / 14]),
        ([2, 2, 2, 2], [5 / 12, 5 / 12, 1 / 6]),
        ([7, 5, 4, ABSENT], [3 / 4, 1 / 4, 0]),
        ([7, 5, ABSENT, ABSENT], [1, 0, 0]),
        ([7, ABSENT, ABSENT, ABSENT], [1, 0, 0]),
        ([ABSENT] * 4, [0, 0, 0]),
    ],
)
def test_near_and_wide_neighbours_each_share_half_of_the_weight_by_their_excess(best, weights):
    lists = weighted_lists(np.float32([best]), np.int32([range(4)]), 1, (2, 3))
    assert_allclose(lists.weights[0, 0], weights, atol=1e-6)


def test_the_scores_of_codes_are_the_standardised_log_distances(prepared):
    coder = Coder.learn(some := prepared[:300], 0)
    codes = coder.encode(some)
    values, statistics = coder.values(codes), coder.statistics(codes)
    K = np.zeros((3, 300, 300), np.float32)
    for v, (view, has) in enumerate(zip(coder.columns, some.mask.T, strict=True)):
        K[v, : has.sum()] = values[has, view] @ values[:, view].T
    rows = np.arange(300, dtype=np.int32)
    standardise_products(K, rows, statistics, statistics)
    for v, has in enumerate(some.mask.T):
        d = np.log(1.3 - some.views[v][has] @ some.views[v][has].T)
        z = (d.mean(axis=1, keepdims=True) - d) / d.std(axis=1, keepdims=True)
        assert_allclose(K[v][has][:, has], (z + z.T) / 2, atol=5e-3)
        assert not K[v][has][:, ~has].any()


def test_a_code_has_the_same_bits_in_any_block(prepared):
    coder = Coder.learn(prepared, 0)
    parts = [coder.encode(prepared[a:b]) for a, b in ((0, 1), (1, 8), (8, 500))]
    assert_array_equal(np.concatenate(parts), coder.encode(prepared[:500]))


def test_a_sample_goes_to_the_cell_that_is_nearest_in_its_own_views(prepared):
    coder = Coder.learn(prepared, 0)
    space = Space.of(coder, prepared.view_weights, codes := coder.encode(prepared[:600]))
    points = space.points(codes)
    cells = Cells(space, space.k_means(points, 20, 3))
    has = np.repeat(prepared.mask[:600], np.diff(coder.edges), axis=1)
    squares = (((points[:, None, :-3].astype(float) - cells.centroids) * has[:, None]) ** 2).sum(2)
    chosen = np.take_along_axis(squares, cells.nearest(points, 3), axis=1)
    assert_allclose(chosen, np.sort(squares, axis=1)[:, :3], atol=4)


def test_the_index_finds_the_exact_graph_across_shards(prepared, small_shards, monkeypatch):
    exact = dmvc.neighbor_graph(prepared, search="exact")
    # With so few samples, the usual number of candidates would be all of them.
    monkeypatch.setattr(index, "_CANDIDATES", (800, 800))
    monkeypatch.setattr(index, "_LEAF_ROWS", 24)
    graph = dmvc.neighbor_graph(prepared, search="index")
    assert 0.9 < found_weight(exact, graph) < 1
    assert_allclose(graph.sum(axis=1), 1, atol=1e-5)
    assert not graph.diagonal().any()
    monkeypatch.setattr(index, "_MOST_SHARDS", 2)
    fewer = dmvc.neighbor_graph(prepared, search="index")
    assert 0.6 < found_weight(exact, fewer) < found_weight(exact, graph)
    assert_allclose(fewer.sum(axis=1), 1, atol=1e-5)


def test_a_wide_sparse_view_is_projected():
    random, y = np.random.default_rng(0), np.arange(900) % 3
    words = 1000 * y[:, None] + random.integers(1500, size=(900, 30))
    text = sparse.csr_array((np.ones(words.size), (np.arange(900).repeat(30), words.ravel())))
    prepared = dmvc.preprocess([text])
    assert Coder.learn(prepared, 0).edges == [0, 256]
    links = dmvc.neighbor_graph(prepared, search="index").tocoo()
    assert links.data[y[links.row] == y[links.col]].sum() > 0.9 * 900


def test_many_views_keep_a_bounded_number_of_links():
    prepared = dmvc.preprocess(blobs((50, 50), (4,) * 8, apart=1)[0])
    graph = dmvc.neighbor_graph(prepared, 4, fusion=0)
    assert np.diff(graph.indptr).max() == 12
    assert_allclose(graph.sum(axis=1), 1, atol=1e-5)
