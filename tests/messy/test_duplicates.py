"""Repeats and near-duplicates are fitted once, and reported."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

import dmvc
from dmvc.data.views import unit_rows
from dmvc.preprocessing.duplicates import near_duplicates, sign_sketch


def with_copies(n, sizes):
    """Return four overlapping groups, followed by near copies of their first rows."""
    random = np.random.default_rng(0)
    source = np.r_[np.arange(n), np.arange(len(sizes)).repeat(sizes)]
    views = (
        0.6 * random.normal(size=(2, 4, 32))[:, np.arange(n) % 4] + random.normal(size=(2, n, 32))
    )[:, source]
    views[:, n:] += 0.05 * random.normal(size=views[:, n:].shape)
    return views, source


def groups_of(duplicate_of):
    return np.where(duplicate_of < 0, np.arange(len(duplicate_of)), duplicate_of)


@pytest.mark.parametrize(
    "model",
    [dmvc.TCGL(4, n_anchors=200), dmvc.GraphClustering(4), dmvc.GraphClustering(4, search="index")],
)
def test_groups_of_near_copies_take_no_cluster_and_are_reported(model):
    views, source = with_copies(600, [5, 30, 30, 50, 80, 90])
    model.fit(list(views))
    assert adjusted_rand_score(source % 4, model.labels_) > 0.93
    assert adjusted_rand_score(source, groups_of(model.duplicate_of_)) == 1
    assert_array_equal(model.predict(list(views)), model.labels_)


def test_rows_beyond_the_drivers_sample_are_searched_too(monkeypatch):
    monkeypatch.setattr("dmvc.preprocessing.sizing.SUBSAMPLE_ROWS", 100)
    views, source = with_copies(600, [5, 30, 50])
    model = dmvc.TCGL(4, n_anchors=30, max_iter=0).fit(list(views))
    assert adjusted_rand_score(source, groups_of(model.duplicate_of_)) == 1


def test_a_rare_group_and_a_tight_cluster_apart_are_no_duplicates():
    random = np.random.default_rng(0)
    y = np.repeat(np.arange(4), [400, 300, 20, 40])
    spread = np.where(y == 3, 0.05, 1)[:, None]
    views = 2 * random.normal(size=(2, 4, 32))[:, y] + spread * random.normal(size=(2, 760, 32))
    model = dmvc.GraphClustering(4).fit(list(views))
    assert model.duplicate_of_.max() == -1
    assert adjusted_rand_score(y, model.labels_) == 1


def test_a_rare_group_far_out_in_a_wide_view_is_no_group_of_duplicates():
    random = np.random.default_rng(0)
    y = np.repeat(np.arange(3), [700, 700, 14])
    centres = random.normal(size=(2, 3, 300)) * np.array([0.2, 0.2, 10])[:, None]
    model = dmvc.GraphClustering(3).fit(list(centres[:, y] + random.normal(size=(2, 1414, 300))))
    assert model.duplicate_of_.max() == -1
    assert adjusted_rand_score(y, model.labels_) > 0.99


def test_wide_sparse_rows_in_any_order():
    random = np.random.default_rng(0)
    words = random.integers(5000, size=(300, 200))[np.r_[np.arange(300), [7] * 9]]
    words[300:, :2] = random.integers(5000, size=(9, 2))
    cells = (np.arange(309).repeat(200), words.ravel())
    sketch = sign_sketch([unit_rows(sparse.csr_array((np.ones(words.size), cells)))])
    groups = groups_of(near_duplicates(sketch))
    assert np.flatnonzero(groups == groups[7]).tolist() == [7, *range(300, 309)]
    assert_array_equal(308 - groups_of(near_duplicates(sketch[::-1]))[::-1], groups)


@pytest.mark.slow
@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_the_annotations_name_the_sample_that_stands_for_a_repeat(command, tmp_path, form):
    view = with_copies(100, [0])[0][0][np.r_[np.arange(100), 3]]
    pd.DataFrame(view).add_prefix("f").rename(index="s{}".format).to_csv(tmp_path / "view.csv")
    out = tmp_path / "out"
    options = ["--no-explanation", "--labels-format", form]
    command("cluster", tmp_path / "view.csv", "-k", 4, "-o", out, *options)
    table = getattr(pd, f"read_{form}")(out / f"annotations.{form}")
    assert table["duplicate_of"].fillna("").tolist() == [""] * 100 + ["s3"]
    assert table["outlier_score"].between(0, 2).all()
    assert table["mismatch_score"].isna().all()


def test_noisy_copies_of_mostly_empty_rows_are_found_and_leave_the_kind_alone():
    random = np.random.default_rng(0)
    source = np.r_[np.arange(500), np.arange(3).repeat(40)]
    view = random.poisson(np.r_[np.full(40, 1), np.full(300, 0.004)], (500, 340))[source] * 1.0
    view[500:] += 0.05 * view.std(axis=0) * random.normal(size=(120, 340))
    prepared = dmvc.preprocess([view])
    assert adjusted_rand_score(source, prepared.hashes) == 1
    assert prepared.preprocessing.preparations[0].kind == "tfidf"


def test_workers_find_the_same_duplicates_and_scores(dask_address, monkeypatch):
    monkeypatch.setattr("dmvc.preprocessing.sizing.SUBSAMPLE_ROWS", 100)
    views = list(with_copies(300, [5, 20])[0])
    here, there = (
        dmvc.TCGL(4, n_anchors=30, max_iter=0, executor=executor).fit(views)
        for executor in ("local", dask_address)
    )
    assert np.sum(there.duplicate_of_ >= 0) == 25
    for name in ("duplicate_of_", "outlier_scores_", "mismatch_scores_"):
        assert_array_equal(getattr(there, name), getattr(here, name))


def test_a_large_tight_cluster_is_kept_and_a_large_group_of_copies_is_warned_of():
    random = np.random.default_rng(1)
    y = np.repeat(np.arange(4), [300, 300, 300, 100])
    centres = 0.7 * random.normal(size=(2, 4, 20))[:, y]
    noise = random.normal(size=centres.shape)
    model = dmvc.GraphClustering(4).fit(list(centres + noise * np.where(y < 3, 1, 0.2)[:, None]))
    assert adjusted_rand_score(y, model.labels_) > 0.95
    with pytest.warns(dmvc.DataWarning, match="101 samples are nearly identical"):
        model.fit(list(with_copies(900, [100])[0]))
