"""What was not measured makes no cluster and no marker, and a cluster that follows it is named."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

import dmvc
from dmvc import DataWarning
from dmvc.analysis.markers import _depth_factors
from dmvc.data.views import to_dense

pytestmark = pytest.mark.filterwarnings("ignore:view .* empty cells, which are")
METHODS = [dmvc.TCGL, dmvc.GraphClustering]
IN_BLOCK = np.random.default_rng(0).random(400) < 0.4


def with_block(view, n_columns=24):
    view = view.astype(float)
    view[IN_BLOCK, :n_columns] = np.nan
    return view


def groups(n_groups=4, apart=0.8, seed=1):
    y = np.arange(400) % n_groups
    centres = apart * np.random.default_rng(1).normal(size=(2, n_groups, 40))
    return list(centres[:, y] + np.random.default_rng(seed).normal(size=(2, 400, 40))), y


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("kind", ["continuous", "pca", "counts", "tfidf", "binary"])
def test_noise_with_an_empty_block_has_no_cluster_of_that_block(method, kind):
    random = np.random.default_rng(1)
    view = with_block(random.poisson(0.2 if kind in ("tfidf", "binary") else 50, (400, 40)))
    view[random.random(view.shape) < 0.03] = np.nan
    labels = method(2, preprocess=kind).fit_predict([view])
    assert adjusted_rand_score(IN_BLOCK, labels) < 0.05


@pytest.mark.parametrize(
    "model",
    [dmvc.TCGL(4, n_anchors=100), dmvc.GraphClustering(4), dmvc.GraphClustering(4, search="index")],
)
def test_samples_with_a_block_join_their_groups_in_the_fit_and_later(model, tmp_path):
    views, y = groups(apart=0.7)
    views = [with_block(view, 28) for view in views]
    model.fit(views).save(tmp_path / "model")
    assert adjusted_rand_score(y, model.labels_) > 0.85
    loaded = dmvc.load_model(tmp_path / "model")
    assert_array_equal(loaded.predict([view[::-3] for view in views]), model.labels_[::-3])
    new = [with_block(view, 28) for view in groups(apart=0.7, seed=2)[0]]
    assert adjusted_rand_score(y, loaded.predict(new)) > 0.8


def test_scattered_cells_are_estimated_from_the_others():
    views, y = groups(apart=0.45)
    gappy = np.where(np.random.default_rng(0).random((2, 400, 40)) < 0.5, np.nan, views)
    filled = [pd.DataFrame(view).fillna(pd.DataFrame(view).mean()).to_numpy() for view in gappy]
    found, by_means = (dmvc.TCGL(4).fit_predict(list(each)) for each in (gappy, filled))
    assert adjusted_rand_score(y, found) > adjusted_rand_score(y, by_means) + 0.05


def test_estimates_ignore_units_storage_and_order_and_leave_the_input_alone():
    view = with_block(np.random.default_rng(1).poisson(0.3, (400, 40)))
    other = groups()[0][0]
    other[::5] = np.nan
    stored = sparse.csr_array(0.037 * view[::-1])
    given = to_dense(dmvc.preprocess([view, other]).views[0])
    changed = to_dense(dmvc.preprocess([stored, 1e4 * other[::-1]]).views[0])
    assert_allclose(changed[::-1], given, atol=1e-9)
    assert np.isnan(view).sum() == np.isnan(stored.data).sum() == 24 * IN_BLOCK.sum()


def test_workers_make_the_same_estimates(dask_address):
    views = list(map(with_block, groups()[0]))
    here, there = (dmvc.TCGL(4, executor=each).fit(views) for each in ("local", dask_address))
    assert_allclose(there.confidence_, here.confidence_, atol=1e-3)


def test_an_empty_cell_is_not_taken_for_present_where_the_fit_had_none():
    view = np.random.default_rng(1).poisson(0.2, (400, 40))
    model = dmvc.GraphClustering(2, preprocess="binary").fit([view])
    gappy = with_block(np.random.default_rng(2).poisson(0.5, (400, 40)))
    assert_allclose(model.transform([gappy]), model.transform([np.nan_to_num(gappy)]))


def test_markers_count_measured_cells_only():
    views, _ = groups()
    view = with_block(views[0])
    model = dmvc.GraphClustering(4).fit([view])
    markers = dmvc.explain(model, [view], n_resamples=0, with_map=False).markers
    for marker in markers.itertuples():
        cells = view[model.labels_ == marker.cluster, int(marker.feature)]
        assert marker.n_observed == np.sum(~np.isnan(cells))
        assert marker.mean_in == pytest.approx(np.nanmean(cells))


@pytest.mark.parametrize("kind", ["counts", "adt"])
def test_a_sample_is_no_shallower_for_its_empty_cells(kind):
    counts = with_block(np.tile(np.arange(1, 41), (400, 1)))
    assert_allclose(_depth_factors(iter(np.hsplit(counts, 2)), kind, 40), 1)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("what", ["missing views", "empty cells", "batches"])
def test_one_cluster_in_twenty_that_follows_an_artefact_is_named(method, what):
    views, y = groups(20, apart=2)
    has_trait = (y == 0) | (IN_BLOCK & (np.arange(400) % 3 > 0))
    if what != "batches":
        views[1][has_trait, : 40 if what == "missing views" else 10] = np.nan
    data = dmvc.Dataset(views, batches=has_trait if what == "batches" else None)
    with pytest.warns(DataWarning, match=f"some clusters .* follow .*{what}") as caught:
        model = method(20).fit(data)
    said = " ".join(str(each.message) for each in caught)
    assert f"('{model.labels_[0]}')" in said
    assert max(model.checks_.values()) < 0.1
    assert ("min_anchor_views" in said) == (method is dmvc.TCGL and what == "missing views")


def test_cells_and_views_that_are_missing_at_random_get_no_such_warning():
    views, _ = groups(20, apart=2)
    views[0][::3] = np.nan
    data = dmvc.Dataset([views[0], with_block(views[1])], batches=np.arange(400) % 7)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        dmvc.GraphClustering(20).fit(data)
    assert not [each for each in caught if "follow" in str(each.message)]


@pytest.mark.parametrize("method", METHODS)
def test_leukaemia_patients_divide_by_ighv_and_not_by_the_exome(method, public_data):
    folder = public_data / "patients" / "cll"
    data = dmvc.load(folder / "drugs.csv", folder / "mutations.csv")
    ighv = pd.read_csv(folder / "metadata.txt", sep="\t", index_col=0)["IGHV"][data.ids]
    labels = method(2).fit_predict(data)
    assert adjusted_rand_score(ighv.dropna(), labels[ighv.notna()]) > 0.35
    lacks_exome = pd.Series(np.isnan(data.views[1]).sum(axis=1) > 20)
    assert lacks_exome.groupby(method(6).fit_predict(data)).mean().between(0.1, 0.9).all()
