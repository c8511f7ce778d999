"""Markers, agreement and refits."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import sparse
from scipy.spatial import KDTree
from sklearn.metrics import roc_auc_score

import dmvc
from dmvc import DataWarning, InputError
from dmvc.analysis import layout, markers, refits, subset
from dmvc.partition.assignment import neighbour_agreement
from tests.analysis.planted import planted

pytestmark = pytest.mark.filterwarnings("error::dmvc.DataWarning")


@pytest.fixture(scope="module")
def found(model, study):
    return dmvc.explain(model, study, n_resamples=3)


def markers_of(view, labels, kind="continuous", batch=None, count=99):
    rows = np.arange(len(labels))
    batch = np.full(len(rows), -1) if batch is None else batch
    chosen = subset.Subset(
        dmvc.Dataset([view]), rows, labels[:, None], 0, batch, rows, np.ones(len(rows))
    )
    return markers.find_markers(chosen, [kind], count)


@pytest.mark.slow
def test_planted_markers_come_first_by_name(found):
    for k, rows in found.markers.groupby("cluster"):
        directions = dict(zip(rows["feature"][:2], rows["direction"][:2], strict=True))
        assert directions == {f"rna{k}": "higher", f"protein{k}": "lower"}


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("n_empty", [0, 15])
def test_auc_and_means_are_those_of_the_measured_cells(form, n_empty, monkeypatch):
    monkeypatch.setattr(markers, "_CELLS_AT_ONCE", 48)
    random = np.random.default_rng(0)
    view = random.integers(-2, 4, (40, 11)) * (random.random((40, 11)) < 0.5).astype(float)
    view[:n_empty, 5] = np.nan
    view[:, 7] = 0
    labels = np.arange(40) % 3
    table = markers_of(form(view), labels)
    assert len(table) > 20 and "5" in set(table["feature"]) and "7" not in set(table["feature"])
    for row in table.itertuples():
        known = ~np.isnan(view[:, int(row.feature)])
        values, inside = view[known, int(row.feature)], labels[known] == row.cluster
        expected = roc_auc_score(inside, values), values[inside].mean(), values[~inside].mean()
        assert_allclose((row.auc, row.mean_in, row.mean_out), expected, atol=1e-12)
        assert row.n_observed == inside.sum()
    best = table.groupby("cluster").head(2).reset_index(drop=True)
    assert_frame_equal(markers_of(form(view), labels, count=2), best)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, np.log1p])
def test_a_gene_that_few_cells_of_one_cluster_alone_have_comes_first(form):
    random, labels = np.random.default_rng(0), (np.arange(1000) < 200).astype(int)
    rates = np.full((1000, 300), 10.0)
    rates[labels == 1, 1:30] = 14
    counts = random.poisson(rates)
    counts[:, 0] = np.arange(1000) < 50
    first = markers_of(form(counts), labels, "rna", count=10).query("cluster == 1").iloc[0]
    assert (first.feature, first.share_in, first.share_out) == ("0", 0.25, 0)
    assert first.log2_fold_change > 5 and first.auc == pytest.approx(0.625)
    assert first.mean_in == pytest.approx(0.25, rel=0.1)


@pytest.mark.parametrize("kind", ["rna", "adt", "counts", "continuous"])
def test_direction_means_and_fold_change_agree_whatever_the_depth_and_batch(kind):
    random, labels = np.random.default_rng(0), np.arange(300) % 3
    batch = (random.random(300) < 0.2 + 0.3 * labels).astype(int)
    rates = random.gamma(1, 3, (3, 40))[labels] * random.gamma(2, 1, (2, 40))[batch]
    table = markers_of(random.poisson(rates * (1 + 4 * labels[:, None])), labels, kind, batch)
    higher = table["direction"] == "higher"
    assert 30 < higher.sum() < len(table) - 30
    assert (higher == (table["mean_in"] > table["mean_out"])).all()
    folds = table["log2_fold_change"]
    assert folds.isna().all() if kind == "continuous" else (higher == (folds > 0)).all()


@pytest.mark.parametrize("kind", ["embedding", "components"])
def test_dimensions_are_no_markers(kind):
    labels = np.arange(20) % 2
    assert markers_of(np.eye(2)[labels], labels, kind).empty


def test_depth_and_batch_make_no_markers():
    random, labels = np.random.default_rng(0), np.arange(200) % 2
    counts = random.poisson(50 * (1 + 4 * labels[:, None]), (200, 8))
    assert markers_of(counts, labels)["auc"].max() == 1
    assert markers_of(counts, labels, "counts")["auc"].max() < 0.7
    batch = labels ^ (random.random(200) < 0.1)
    shifted = random.normal(size=(200, 8)) + 9 * batch[:, None]
    assert markers_of(shifted, labels)["auc"].max() > 0.85
    assert markers_of(shifted, labels, batch=batch)["auc"].max() < 0.7


def test_agreement_is_one_for_a_match_and_zero_for_ties():
    labels = np.repeat([0, 1, 2], [20, 8, 3])
    assert neighbour_agreement(np.eye(3)[labels], labels) == pytest.approx(1)
    assert neighbour_agreement(np.ones((31, 1)), labels) == pytest.approx(0)


def test_a_view_of_noise_stands_out(found):
    views = found.views.set_index("view")
    assert views["n_observed"].tolist() == [100, 105, 120]
    assert (views.loc[["rna", "protein"], ["agreement", "ari_alone"]] > 0.9).all(axis=None)
    assert (views.loc["noise", ["agreement", "ari_alone"]].abs() < 0.1).all()
    assert views.loc["noise", "ari_without"] == 1
    # Without it, 15 samples have only noise left.
    assert views.loc["rna", "ari_without"] < 0.95


@pytest.mark.slow
def test_real_clusters_are_stable_and_noise_is_not(found):
    assert min(found.resample_ari) > 0.95 and found.clusters["stability"].min() > 0.95
    assert found.samples["stability"].mean() > 0.98
    noise = planted(120, 1, width=60)
    with pytest.warns(DataWarning) as caught:
        loose = dmvc.explain(dmvc.TCGL(6).fit(noise), noise, n_resamples=3)
    assert any("do not come back" in str(each.message) for each in caught)
    assert np.mean(loose.resample_ari) < 0.5


@pytest.mark.slow
def test_a_sample_of_large_data_does_not_depend_on_its_order(monkeypatch, tmp_path):
    monkeypatch.setattr(layout, "N_LANDMARKS", 60)
    data = planted(150, 3, spread=0.7)
    turned = dmvc.convert(data.take(np.arange(150)[::-1]), tmp_path / "d.zarr")
    a, b = (dmvc.explain(dmvc.TCGL(3).fit(each), each, n_resamples=2) for each in (data, turned))
    assert "of the 150 samples" in a.notes[0]
    assert_frame_equal(a.markers, b.markers)
    assert_frame_equal(a.views, b.views, atol=1e-5)
    assert (a.resample_ari, a.structure_p) == (b.resample_ari, b.structure_p)
    assert_allclose(a.coordinates, b.coordinates[::-1], atol=1e-3)


@pytest.mark.slow
def test_refits_take_all_samples_and_a_rare_cluster_is_described_in_full(monkeypatch):
    monkeypatch.setattr(layout, "N_LANDMARKS", 300)
    monkeypatch.setattr(subset, "MOST_PAIRED_ROWS", 100)
    monkeypatch.setattr(subset, "_MOST_PAIRED_CLUSTERS", 3)
    data = planted(1800, 6, rate=0)
    data = data.take(np.flatnonzero((data.labels < 5) | (np.cumsum(data.labels == 5) <= 25)))
    model, sizes, fit_like = dmvc.GraphClustering(6, n_neighbors=10).fit(data), [], refits.fit_like

    def counted(model, data, *others):
        sizes.append(data.n_samples)
        return fit_like(model, data, *others)

    monkeypatch.setattr(refits, "fit_like", counted)
    found = dmvc.explain(model, data, n_resamples=1)
    assert sizes == [1220, *[1525] * 7, 1220]
    assert len(found.samples) == 1525 and found.clusters["stability"].min() > 0.95
    assert found.markers.groupby("cluster")["n_observed"].max()[5] == 25
    assert found.views["agreement"].min() > 0.9
    # Four in five samples are no landmarks, and must still lie among their own.
    nearest = KDTree(found.coordinates).query(found.coordinates, [10])[1][:, 0]
    assert (model.labels_[nearest] == model.labels_).mean() > 0.99
    assert len(np.unique(found.coordinates, axis=0)) > 1300


def test_large_data_get_fewer_refits_and_are_told_so(model, study, monkeypatch):
    assert [refits.usual_resamples(n) for n in (90, 50_000, 200_000, 10**6)] == [10, 10, 2, 0]
    monkeypatch.setattr(refits, "MOST_REFITTED_SAMPLES", 100)
    found = dmvc.explain(model, study, with_map=False)
    assert not found.resample_ari and "only with --resamples" in found.notes[0]


@pytest.mark.parametrize("n_clusters", [1, 2, 7])
def test_odd_fits_are_explained_and_saved(n_clusters, tmp_path):
    first = np.random.default_rng(0).normal(size=(8, 3))
    first[0] = np.nan
    views = [first, np.full((8, 2), np.nan), np.where(np.isnan(first), first, 4)]
    with pytest.warns(DataWarning):
        found = dmvc.explain(dmvc.TCGL(n_clusters).fit(views), views, n_resamples=2)
    assert found.views["preprocess"].tolist() == ["continuous", "ignored", "ignored"]
    assert found.clusters["n_samples"].sum() == 7
    found.save(tmp_path / "e")
    assert_frame_equal(dmvc.Explanation.load(tmp_path / "e").views, found.views)


def test_other_data_is_refused(model, study):
    for other in (study.take(np.arange(119)), study.take(np.arange(120)[::-1])):
        with pytest.raises(InputError, match="fitted on"):
            dmvc.explain(model, other)


def test_saved_tables_come_back_and_edits_are_kept(found, tmp_path):
    found.save(folder := tmp_path / "e")
    found.save(folder)
    loaded = dmvc.Explanation.load(folder)
    for name in ("clusters", "views", "markers", "samples", "tree", "exemplars", "heatmap"):
        assert_frame_equal(getattr(loaded, name), getattr(found, name), check_dtype=False)
    assert_allclose(loaded.coordinates, found.coordinates)
    assert (loaded.structure_p, loaded.null_stability) == (found.structure_p, found.null_stability)
    assert (loaded.resample_ari, loaded.survival) == (found.resample_ari, None)
    assert_frame_equal(pd.read_csv(folder / "markers.csv"), found.markers, check_dtype=False)
    (folder / "markers.csv").write_text("mine")
    with pytest.raises(InputError, match=r"markers.csv is not as dmvc wrote it"):
        found.save(folder)
    with pytest.raises(InputError, match="no explanation"):
        found.save(tmp_path, overwrite=True)
    assert (folder / "markers.csv").read_text() == "mine"


@pytest.mark.slow
@pytest.mark.parametrize("n_anchors", ["auto", 30])
def test_ciscal_is_explained_and_imputed_alike(n_anchors, recwarn):
    data = planted(60, 3)
    model = dmvc.CISCAL(3, n_anchors=n_anchors).fit(data)
    found = dmvc.explain(model, data, n_resamples=1)
    assert found.views[["agreement", "ari_alone"]].min(axis=None) > 0.8
    estimate = dmvc.impute(model, data, views=["view0"]).data.views[0]
    assert ((estimate - data.views[0])[~data.mask[:, 0]] ** 2).mean() < 1.8
