"""Completing missing views, and setting aside those that the others contradict."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import dmvc
from dmvc.graph.anchors import mutual_similarities
from dmvc.graph.quantisers import Coder
from dmvc.graph.worth_completing import are_tied
from dmvc.trials.masks import random_mask
from tests.tcgl.planted import acc, blobs


def weighted(views, c=3):
    return dmvc.weigh_views(dmvc.preprocess(views), c)


def curve(n, seed=0):
    """Return two views of points on one sheet, so that each says where a point is in the other."""
    random = np.random.default_rng(seed)
    latent = random.normal(size=(n, 4))
    return [
        latent @ random.normal(size=(4, d)) + 0.3 * random.normal(size=(n, d)) for d in (30, 12)
    ]


def test_an_estimate_is_the_mean_of_the_nearest_by_the_other_views():
    prepared = weighted(blobs((40, 30, 30), apart=0.8, rate=0.3)[0])
    completed = dmvc.complete_views(prepared)
    assert_array_equal(completed.mask, prepared.mask)
    K = mutual_similarities(prepared.views, prepared.mask)
    w = prepared.view_weights
    for i, v in np.argwhere(~prepared.mask):
        shared = prepared.mask @ (w * prepared.mask[i])
        scores = w @ K[:, i] / np.sqrt(shared.clip(1e-9))
        scores[(shared == 0) | ~prepared.mask[:, v]] = -np.inf
        order = np.argsort(-scores)
        expected = 0
        for k in (5, 10):
            excess = scores[order[:k]] - scores[order[k]]
            expected += excess @ prepared.views[v][order[:k]] / excess.sum() / 2
        assert_allclose(completed.views[v][i], expected, atol=2e-3)
    for before, after, has in zip(prepared.views, completed.views, prepared.mask.T, strict=True):
        assert_array_equal(before[has], after[has])


def test_an_estimate_is_short_where_the_other_views_say_nothing():
    first, related = curve(400)
    noise = np.random.default_rng(1).normal(size=related.shape)
    lengths = []
    for second in (related, noise):
        second[:100] = np.nan
        estimates = dmvc.complete_views(weighted([first, second])).views[1][:100, :-1]
        lengths.append(np.linalg.norm(estimates, axis=1).mean())
    assert lengths[0] > 1.5 * lengths[1]


def test_sparse_views_stay_sparse():
    random = np.random.default_rng(0)
    words = [(random.random((120, 400)) < 0.03) * 1.0 for _ in range(2)]
    mask = np.ones((120, 2), bool)
    mask[:30, 1] = False
    completed = dmvc.complete_views(dmvc.preprocess(words, mask=mask))
    assert sparse.issparse(completed.views[1])
    assert completed.views[1][:30].sum(axis=1).min() > 0


@pytest.mark.parametrize("search", ["exact", "index"])
def test_samples_with_both_views_link_to_those_with_one(search):
    views = curve(1500)
    views[1][:600] = np.nan
    S = dmvc.neighbor_graph(weighted(views), search=search)
    assert S[600:, :600].sum() / 900 > 0.6 * 0.4
    assert S[:600, 600:].sum() / 600 > 0.6 * 0.6


def test_the_graph_is_the_same_whether_the_stage_is_called_or_not():
    prepared = weighted(blobs((60, 50, 40), apart=0.8, rate=0.45)[0])
    called = dmvc.neighbor_graph(dmvc.complete_views(prepared))
    assert_allclose(called.toarray(), dmvc.neighbor_graph(prepared).toarray(), atol=1e-5)


@pytest.mark.parametrize("model", [dmvc.TCGL(6), dmvc.GraphClustering(6, search="index")])
def test_samples_that_share_no_view_are_clustered_together(model):
    views, y = blobs((100,) * 6, (20, 20), apart=1.5)
    views[0][:280] = np.nan
    views[1][320:] = np.nan
    assert acc(y, model.fit_predict(views)) > 0.95
    nudged = [view + 0.01 for view in views]
    assert acc(y, model.predict(nudged)) > 0.95


def wrongly_paired(share):
    views, y = blobs((100,) * 8, (20, 20, 20), apart=1.5)
    is_wrong = np.arange(800) < share * 800
    views[1][is_wrong] = np.roll(views[1][is_wrong], 1, axis=0)
    return views, is_wrong & (y != np.r_[np.roll(y[is_wrong], 1), y[~is_wrong]])


def test_a_contradicted_view_is_set_aside():
    views, is_wrong = wrongly_paired(0.2)
    mask = dmvc.complete_views(weighted(views, 8)).mask
    assert np.mean(~mask[is_wrong, 1]) > 0.9
    assert mask[is_wrong][:, [0, 2]].mean() > 0.95
    assert mask[160:].mean() > 0.98


def test_right_pairs_are_all_kept():
    assert dmvc.complete_views(weighted(wrongly_paired(0)[0], 8)).mask.all()


def test_an_index_completes_two_views_although_every_anchor_has_both():
    random = np.random.default_rng(0)
    y = np.arange(4000) % 4
    views = list(random.normal(size=(2, 4, 16))[:, y] + random.normal(size=(2, 4000, 16)))
    views[0][:200] = views[1][200:400] = np.nan
    model = dmvc.GraphClustering(4, search="index").fit(views)
    assert model.predictor.anchors.present.all()
    assert model.affinity_[:200, 200:400].nnz > 20


@pytest.mark.parametrize(("rate", "is_completed"), [(0.15, False), (0.45, True)])
def test_texts_are_completed_only_if_many_pairs_share_no_view(rate, is_completed):
    random = np.random.default_rng(0)
    topics = random.gamma(0.05, 1, (2, 3, 3000))
    views = [sparse.csr_array(random.poisson(0.5 * view[np.arange(240) % 3])) for view in topics]
    model = dmvc.GraphClustering(3, preprocess="tfidf")
    model.fit(views, mask=random_mask(240, 2, rate, 0))
    assert model.choices_["completed"] == is_completed


@pytest.mark.parametrize(
    ("patterns", "expected"),
    [
        ({"11": 100, "10": 450, "01": 450}, True),
        ({"11": 70, "10": 100, "01": 100}, False),
        ({"11": 100, "10": 1500, "01": 1500}, False),
        ({"110": 100, "011": 100}, True),
        ({"1100": 200, "0011": 200, "0110": 5}, False),
    ],
)
def test_views_are_tied_by_a_chain_of_large_overlaps(patterns, expected):
    rows = np.array([[bit == "1" for bit in pattern] for pattern in patterns])
    assert are_tied(rows.repeat(1000 * np.array(list(patterns.values())), axis=0)) == expected


def test_views_that_are_tied_are_not_completed(monkeypatch):
    views, _ = blobs((300,) * 4, (12, 12), rate=0.3)
    model = dmvc.GraphClustering(4, search="index")
    assert model.fit(views).choices_["completed"]
    monkeypatch.setattr("dmvc.graph.worth_completing._TYING_ROWS", 400)
    assert not model.fit(views).choices_["completed"]


def test_a_rare_group_is_not_completed_from_other_clusters():
    random = np.random.default_rng(0)
    y = np.r_[np.arange(3000) % 5, [5] * 12]
    views = list(random.normal(size=(2, 6, 32))[:, y] + random.normal(size=(2, len(y), 32)))
    views[1][::3] = np.nan
    samples = dmvc.preprocess(views)
    donors = samples[:1000]
    coder = Coder.learn(samples[:3000], 0).completing(donors, False, donors, samples.mask)
    has_second = coder.statistics(coder.encode(samples))[0, 1] != 0
    assert has_second[:3000:3].mean() > 0.9 and not has_second[3000::3].any()


@pytest.mark.filterwarnings("ignore::dmvc.DataWarning")
@pytest.mark.parametrize("model", [dmvc.TCGL(6), dmvc.GraphClustering(6, search="index")])
def test_classes_that_lack_a_view_are_not_completed_from_others(model):
    random = np.random.default_rng(2)
    y = np.arange(900) % 6
    views = list(random.normal(size=(3, 6, 15))[:, y] + random.normal(size=(3, 900, 15)))
    for v, view in enumerate(views):
        view[(y < 3) & (y != v)] = np.nan
    assert acc(y, model.fit_predict(views)) > 0.95
    assert not model.choices_["completed"]
