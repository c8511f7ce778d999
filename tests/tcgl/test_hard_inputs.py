"""Inputs on which a plain form of the method fails in silence, or with a library's message."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import dmvc
from tests.tcgl.planted import acc, blobs

quiet = pytest.mark.filterwarnings("ignore::dmvc.DataWarning")


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_a_cluster_of_one_per_cent_is_kept(seed):
    views, y = blobs((396,) * 5 + (20,), (10, 10, 10), apart=3, seed=seed)
    model = dmvc.TCGL(6).fit(views)
    assert model.n_iter_ == 3
    assert_array_equal(model.labels_ == 5, y == 5)


@pytest.mark.parametrize("widths", [(6, 9, 4), (20,)], ids=["three views", "one view"])
def test_noise_views_get_the_lowest_weights_and_cost_little(widths):
    views, y = blobs((100,) * 4, widths, apart=1.1)
    noise = list(np.random.default_rng(1).normal(size=(2, len(y), 3)))
    model = dmvc.TCGL(4).fit(views + noise)
    assert model.view_weights_[-2:].max() < model.view_weights_[:-2].min() / 3
    assert acc(y, model.labels_) > acc(y, dmvc.TCGL(4).fit_predict(views)) - 0.02


def test_a_direction_of_large_spread_within_clusters_is_damped():
    views, y = blobs((60,) * 4, (40, 40), apart=0.55)
    random = np.random.default_rng(1)
    lit = [X + 0.7 * random.normal(size=(len(y), 2)) @ random.normal(size=(2, 40)) for X in views]
    plain = acc(y, dmvc.TCGL(4, learn_metric=False).fit_predict(lit))
    assert acc(y, dmvc.TCGL(4).fit_predict(lit)) > plain + 0.1


@quiet
def test_anchors_cover_classes_that_lack_a_view_and_a_cohort_with_a_view_of_its_own():
    views, y = blobs((200,) * 6, (8, 8, 8, 8))
    cohort = np.arange(len(y)) < 150
    views[2][y < 3] = np.nan
    views[3][300:] = np.nan
    for view in views[:3]:
        view[cohort] = np.nan
    model = dmvc.TCGL(6, n_anchors=120).fit(views)
    assert np.bincount(y[model.anchor_indices_]).min() >= 10
    assert acc(y, model.labels_) > 0.97
    assert acc(y[cohort], model.labels_[cohort]) > 0.9


def test_many_clusters_get_enough_anchors():
    data = [np.zeros((20_000, 2))]
    assert dmvc.TCGL(300).plan(data).state_bytes > 2.5 * dmvc.TCGL(100).plan(data).state_bytes


def test_sentinel_values_do_not_swamp_a_view():
    views, y = blobs((100,) * 4, (30, 30), apart=0.8)
    for view in views:
        view[np.random.default_rng(0).random(view.shape) < 0.005] = -9999
    assert acc(y, dmvc.TCGL(4).fit_predict(views)) > 0.97


def test_repeated_rows_get_the_labels_of_the_distinct_ones():
    views, _ = blobs(apart=1, rate=0.2)
    repeated = dmvc.TCGL(3).fit_predict([np.repeat(view, 10, axis=0) for view in views])
    assert_array_equal(repeated, np.repeat(dmvc.TCGL(3).fit_predict(views), 10))


def test_unlinked_groups_and_clusters_that_follow_the_pattern_are_reported():
    views, _ = blobs((60, 60), (5, 5))
    views[0][:60], views[1][60:] = np.nan, np.nan
    with pytest.warns(dmvc.DataWarning) as caught:
        model = dmvc.TCGL(4).fit(views)
    said = " ".join(str(each.message) for each in caught)
    assert "unlinked groups" in said and "follow the pattern" in said
    assert model.checks_["pattern_information"] > 0.5


@quiet
def test_anchors_can_be_kept_to_samples_with_several_views():
    views, y = blobs((80,) * 3, rate=0.5)
    model = dmvc.TCGL(3, min_anchor_views=2).fit(views)
    assert_array_equal(model.anchor_indices_, np.flatnonzero(model.mask_.sum(axis=1) > 1))
    assert acc(y, model.labels_) > 0.9


@pytest.mark.parametrize("graph", ["fused", "heat"])
def test_far_apart_groups_are_exact_and_silent_and_merge_whole(graph):
    views, y = blobs((40,) * 5, apart=50)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert acc(y, dmvc.TCGL(5, graph=graph).fit_predict(views)) == 1
    merged = dmvc.TCGL(2, graph=graph).fit_predict(views)
    assert set(merged) == {0, 1}
    assert all(len(set(merged[y == group])) == 1 for group in range(5))


def test_a_sample_with_no_view_is_left_out():
    views, _ = blobs(apart=1)
    padded = [np.insert(view, 7, np.nan, axis=0) for view in views]
    with pytest.warns(dmvc.DataWarning, match="have no view"):
        labels = dmvc.TCGL(3).fit_predict(padded)
    assert_array_equal(labels, np.insert(dmvc.TCGL(3).fit_predict(views), 7, -1))


@quiet
@pytest.mark.parametrize("observed", [0, 1, 2, 4])
def test_a_view_with_hardly_any_samples(observed):
    views, y = blobs(apart=3)
    views[2][observed:] = np.nan
    assert acc(y, dmvc.TCGL(3).fit_predict(views)) == 1


@quiet
@pytest.mark.parametrize("n", [2, 3, 5, 8, 19])
@pytest.mark.parametrize("n_views", [1, 3])
def test_tiny_inputs_get_labels_for_any_number_of_clusters(n, n_views):
    views = list(np.random.default_rng(n).normal(size=(n_views, n, 2)))
    for k in {1, 2, n - 1, n}:
        model = dmvc.TCGL(k).fit(views)
        assert 0 <= model.labels_.min() <= model.labels_.max() < k
        assert np.isfinite(model.embedding_).all() and np.isfinite(model.view_weights_).all()
    for k in (0, n + 1):
        with pytest.raises(ValueError, match="n_clusters"):
            dmvc.TCGL(k).fit(views)


def test_fewer_distinct_rows_than_clusters():
    rows = np.arange(40) % 3
    with pytest.warns(dmvc.DataWarning, match="only 3 distinct samples"):
        labels = dmvc.TCGL(5).fit_predict([np.eye(3)[rows] + 1, np.eye(3)[rows] - 2])
    assert acc(rows, labels) == 1


def test_a_very_wide_sparse_view_fits_a_small_budget():
    random = np.random.default_rng(0)
    y = np.arange(600) % 3
    words = 33_000 * y[:, None] + 100 * random.integers(330, size=(600, 40))
    text = sparse.csr_array(
        (np.ones(words.size), (np.arange(600).repeat(40), words.ravel())), (600, 100_000)
    )
    assert acc(y, dmvc.TCGL(3, memory="60MB").fit_predict([text])) == 1


@pytest.mark.parametrize(
    "splits", [[[0, 0, 1, 1]] * 2 + [[0, 1, 0, 1]], [[1, 0, 0]] * 2 + [[0, 1, 0]]]
)
def test_a_view_that_completes_the_others_is_kept(splits):
    random, y = np.random.default_rng(0), np.arange(300) % len(splits[0])
    views = [random.normal(size=(300, 10)) + 4 * np.array(split)[y, None] for split in splits]
    assert acc(y, dmvc.TCGL(y.max() + 1).fit_predict(views)) == 1


def test_a_view_with_unrelated_clusters_is_not():
    views, y = blobs((80,) * 4, (10, 10), apart=1)
    unrelated = blobs((80,) * 4, (10,), apart=3, seed=1)[0]
    model = dmvc.TCGL(4).fit(views + unrelated)
    assert acc(y, model.labels_) > 0.97 and model.view_weights_[2] < 0.05


def test_the_indicators_of_a_category_do_not_vouch_for_each_other():
    (good,), y = blobs((100,) * 3, (10,), apart=5)
    random = np.random.default_rng(0)
    clinical = np.hstack([np.eye(k)[random.integers(k, size=300)] for k in (2, 4)])
    model = dmvc.TCGL(3).fit([good, np.column_stack([clinical, random.normal(size=300)])])
    assert acc(y, model.labels_) == 1


def test_a_class_of_identical_rows_is_reported_with_its_remedy():
    y, random = np.arange(300) % 3, np.random.default_rng(0)
    mutations = (random.random((300, 20)) < 0.5) * (np.repeat([1, 2], 10) == y[:, None])
    assert acc(y, dmvc.TCGL(3).fit_predict([mutations])) > 0.98
    with pytest.warns(dmvc.DataWarning, match="100 identical samples.*safeguards=False"):
        dmvc.TCGL(3, preprocess="binary").fit([mutations])
    assert acc(y, dmvc.TCGL(3, safeguards=False).fit_predict([mutations])) > 0.99
