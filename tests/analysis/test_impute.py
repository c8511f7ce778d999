"""Estimates of missing views."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import dmvc
from dmvc import DataWarning, InputError
from dmvc.data.views import to_dense
from tests.analysis.planted import planted
from tests.cells.planted import cells

pytestmark = pytest.mark.filterwarnings("error::dmvc.DataWarning")


def imputed(data, k, **options):
    return dmvc.impute(dmvc.TCGL(k, **options).fit(data), data)


def relative_error(found, data, v):
    truth, seen = to_dense(data.views[v]), data.mask[:, v]
    units = 1 if sparse.issparse(data.views[v]) else truth.std(axis=0)
    estimates = found.data.views[v][~seen], truth[seen].mean(axis=0)
    error, of_means = ((((each - truth[~seen]) / units) ** 2).sum() for each in estimates)
    return error / of_means


@pytest.mark.slow
@pytest.mark.parametrize("n_anchors", ["all", 60])
def test_estimates_come_near_the_best_possible_and_say_so(n_anchors):
    data = planted(200, 4)
    found = imputed(data, 4, n_anchors=n_anchors)
    assert_array_equal(found.imputed, ~data.mask)
    for v, (view, seen) in enumerate(zip(data.views, data.mask.T, strict=True)):
        assert_array_equal(found.data.views[v][seen], view[seen])
        # The noise, of variance 1, is what no estimate can know.
        assert ((found.data.views[v] - view)[~seen] ** 2).mean() < 1.35
        claimed = found.quality["relative_error"][v]
        assert claimed == pytest.approx(relative_error(found, data, v), abs=0.1)


@pytest.mark.slow
def test_hidden_values_are_never_used():
    data = planted(80, 2)
    spoiled = [
        np.where(seen[:, None], x, 1e6) for x, seen in zip(data.views, data.mask.T, strict=True)
    ]
    assert_array_equal(
        imputed(data.replace(views=spoiled), 2).data.views, imputed(data, 2).data.views
    )


@pytest.mark.slow
def test_a_view_that_the_others_say_nothing_of_gets_about_its_means():
    data = planted(150, 3)
    data = data.replace(views=[*data.views[:2], np.random.default_rng(1).normal(size=(150, 40))])
    with pytest.warns(DataWarning, match="says nothing"):
        found = imputed(data, 3)
    assert relative_error(found, data, 2) < 1.01
    assert found.quality["relative_error"][2] > 0.97


@pytest.mark.slow
def test_sparse_counts_on_disk_stay_counts_and_match_those_in_memory(tmp_path):
    data = planted(120, 3)
    counts = np.random.default_rng(0).poisson(
        0.02 + 2 * (np.arange(60) % 6 == data.labels[:, None])
    )
    data = data.replace(views=[*data.views[:2], sparse.csr_array(counts)])
    found, stored = imputed(data, 3), imputed(dmvc.convert(data, tmp_path / "d.zarr"), 3)
    assert relative_error(found, data, 2) < 0.6 and found.data.views[2].min() >= 0
    assert_allclose(stored.data.views[2][:], found.data.views[2], atol=1e-6)


@pytest.mark.slow
def test_a_sample_gets_its_own_batchs_level():
    data, batch = planted(160, 2), np.arange(160) % 2
    shifted = data.replace(views=[view + 50 * batch[:, None] for view in data.views], batches=batch)
    errors = (imputed(shifted, 2).data.views[0] - shifted.views[0])[~data.mask[:, 0]]
    assert (errors**2).mean() < 1.6


@pytest.mark.slow
def test_cells_are_filled_and_what_cannot_be_known_is_not():
    data = planted(90, 3, rate=0)
    views = [view.copy() for view in data.views]
    views[0][4, 2] = views[1][:, 0] = np.nan
    for view in views:
        view[0] = np.nan
    with pytest.warns(DataWarning):
        model = dmvc.TCGL(3).fit(views)
        found = dmvc.impute(model, views)
    own_mean = data.views[0][data.labels == data.labels[4], 2].mean()
    assert found.data.views[0][4, 2] == pytest.approx(own_mean, abs=0.7)
    assert np.isnan(found.frame("view0")).sum(axis=1).tolist() == [12] + [0] * 89
    assert np.isnan(found.data.views[1][1:]).sum(axis=0).tolist() == [89] + [0] * 11
    assert not found.imputed.any()


def test_unlinked_views_get_their_means_with_a_warning():
    data, first = planted(60, 2), np.arange(60) < 30
    data = dmvc.Dataset(data.views[:2], mask=np.column_stack([first, ~first]))
    with pytest.warns(DataWarning) as caught:
        found = dmvc.impute(model := dmvc.TCGL(2).fit(data), data, views=["view0"])
    assert "too few samples link view 'view0'" in str(caught[-1].message)
    assert_allclose(found.data.views[0][30:], np.tile(data.views[0][:30].mean(axis=0), (30, 1)))
    assert found.data.mask.sum(axis=0).tolist() == [60, 30]
    with pytest.raises(InputError, match="no view 'rna'"):
        dmvc.impute(model, data, views="rna")


def test_a_few_huge_counts_do_not_raise_a_negative_population():
    views, types = cells(500)
    doublets = np.flatnonzero(types == 0)[::10]
    counts = views["adt"].astype(float)
    marker = counts[types == 0].mean(axis=0).argmin()
    usual = np.median(counts[types == 0, marker])
    counts[doublets, marker] = 100 * usual
    mask = np.column_stack([np.ones(500, bool), np.arange(500) % 3 > 0])
    data = dmvc.Dataset({"rna": views["rna"], "adt": counts}, mask=mask)
    found = dmvc.impute(dmvc.GraphClustering(4).fit(data), data, views="adt")
    # The plain mean is ten times the usual count.
    assert 0.7 < np.median(found.data.views[1][~mask[:, 1] & (types == 0), marker]) / usual < 2


@pytest.mark.parametrize("model", [dmvc.TCGL(4, n_anchors=60), dmvc.GraphClustering(4)])
def test_a_saved_model_imputes_new_samples_each_by_itself(model, tmp_path):
    data = planted(400, 4, rate=0)
    model.fit(data.take(np.arange(300))).save(tmp_path / "model")
    model = dmvc.load_model(tmp_path / "model", samples=False)
    found = dmvc.impute(model, {"view1": data.views[1][300:]})
    assert found.imputed.sum(axis=0).tolist() == [100, 0, 100]
    assert_array_equal(found.data.views[1], data.views[1][300:])
    assert ((found.data.views[0] - data.views[0][300:]) ** 2).mean() < 1.35
    one = dmvc.impute(model, [None, data.views[1][305:306], None], views="view0")
    assert_allclose(one.data.views[0], found.data.views[0][5:6], rtol=1e-5)

    shifted = dmvc.Dataset({"view1": data.views[1][300:] + 30}, batches=["new"] * 100)
    assert ((dmvc.impute(model, shifted).data.views[0] - data.views[0][300:]) ** 2).mean() < 1.35


def test_a_model_keeps_few_rows_of_a_wide_view_and_none_of_a_single_one(monkeypatch):
    monkeypatch.setattr("dmvc.methods.donors._MOST_BYTES", 3 * 80 * 96)
    data = planted(300, 3, rate=0)
    model = dmvc.GraphClustering(3).fit(data)
    assert dmvc.impute(model, data).quality["n_tried"].tolist() == [300] * 3
    assert dmvc.impute(model, data.take(np.arange(9))).quality["n_tried"].tolist() == [80] * 3
    with pytest.raises(InputError, match="keeps no values"):
        dmvc.impute(model.fit(data.views[:1]), [data.views[0][:9]])


@pytest.mark.slow
def test_the_command_imputes_new_samples(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = planted(200, 3, rate=0)
    for v, name in enumerate("ab"):
        pd.DataFrame(data.views[v][:150]).add_prefix(name).to_csv(f"{name}.csv", index_label="id")
    pd.DataFrame(data.views[0][150:]).add_prefix("a").to_csv("new.csv", index_label="id")
    command("cluster", "a.csv", "b.csv", "-k", 3, "--no-explanation", "-o", "run")
    assert "50 rows estimated" in command("impute", "run", "new.csv", "-o", "full").out
    found = pd.read_csv("full/views/b.csv", index_col=0)
    assert found.columns[0] == "b0"
    assert ((found.to_numpy() - data.views[1][150:]) ** 2).mean() < 1.5
