"""Tables of samples x samples cluster as the features that they came from."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist, pdist
from sklearn.metrics import adjusted_rand_score

import dmvc
from dmvc.analysis.summary import treatments

METHODS = [dmvc.TCGL, dmvc.GraphClustering]
random = np.random.default_rng(0)
Y = np.arange(400) % 4
X = random.normal(0, 0.3, (4, 200))[Y] + random.normal(size=(400, 200)) * random.uniform(
    0.7, 1.3, (400, 1)
)
D = cdist(X, X)
KERNEL = np.exp(-4 * (D / np.median(D)) ** 2)
NEAREST = sparse.csr_array(D * (np.argsort(np.argsort(D)) <= 30))
GRAPH = (NEAREST + NEAREST.T > 0) * KERNEL
IDS = [f"s-{row}" for row in range(400)]


def kinds(data):
    return [each.kind for each in dmvc.preprocess(data).preprocessing.preparations]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("table", "kind"),
    [
        (D, "distances"),
        (KERNEL, "similarities"),
        (KERNEL - np.eye(400), "similarities"),
        (np.corrcoef(X), "similarities"),
    ],
    ids=["distances", "kernel", "no diagonal", "correlations"],
)
def test_a_full_table_is_recognised_and_is_as_good_as_its_features(method, table, kind):
    model = method(4).fit([table[::-1]])
    of_features = adjusted_rand_score(Y, method(4).fit_predict([X]))
    assert adjusted_rand_score(Y[::-1], model.labels_) > of_features - 0.03
    assert model.preprocess_ == [kind]


def test_coordinates_have_the_distances_that_were_given():
    points = X[:, :5] * [5, 4, 3, 2, 1]
    table = cdist(points, points)
    found = dmvc.preprocess([table]).preprocessing.preparations[0].transformed(table)
    ratios = pdist(found) / pdist(points)
    assert_allclose(ratios, ratios.mean(), rtol=0.02)


@pytest.mark.parametrize("method", METHODS)
def test_new_samples_are_placed_by_their_distances_to_the_fitted(method, tmp_path):
    frame = pd.DataFrame(D, IDS, IDS)
    method(4).fit([frame.iloc[:300, :300]]).save(tmp_path / "model")
    labels = dmvc.load_model(tmp_path / "model").predict([frame.iloc[300:, ::-1]])
    assert adjusted_rand_score(Y[300:], labels) > 0.85


@pytest.mark.parametrize("table", [D, GRAPH.toarray()], ids=["distances", "graph"])
def test_a_file_is_recognised_after_a_join_that_reorders_and_lacks_samples(table, tmp_path):
    kept = np.random.default_rng(1).permutation(400)[:300]
    pd.DataFrame(table, IDS, IDS).iloc[kept, kept].round(4).to_csv(tmp_path / "pairs.csv")
    pd.DataFrame(X[:, :100], IDS).add_prefix("f").to_csv(tmp_path / "features.csv")
    data = dmvc.load(tmp_path / "features.csv", tmp_path / "pairs.csv").take(np.arange(30, 400))
    model = dmvc.GraphClustering(4).fit(data)
    assert model.preprocess_ == ["continuous", "distances" if table is D else "similarities"]
    assert treatments(data)[1].startswith(model.preprocess_[1])
    assert adjusted_rand_score(Y[30:], model.labels_) > 0.75
    assert len(dmvc.explain(model, data, n_resamples=1).resample_ari) == 1


def test_samples_whose_rows_and_columns_are_empty_lack_the_view():
    table = D.copy()
    table[:50] = table[:, :50] = np.nan
    with pytest.warns(dmvc.DataWarning, match="empty cells"):
        prepared = dmvc.preprocess([table, X]).views[0][50:]
    expected = dmvc.preprocess([D[50:, 50:]]).views[0]
    assert_allclose(prepared @ prepared.T, expected @ expected.T, atol=1e-3)


@pytest.mark.parametrize("key", ["connectivities", "distances"])
def test_a_graph_in_obsp_is_a_view(key, tmp_path):
    anndata = pytest.importorskip("anndata")
    graphs = {"connectivities": GRAPH.tocsr(), "distances": NEAREST}
    cells = anndata.AnnData(X, obs=pd.DataFrame(index=IDS), obsp=graphs)
    cells.write_h5ad(tmp_path / "cells.h5ad")
    assert dmvc.from_anndata(cells).n_views == 1
    model = dmvc.GraphClustering(4).fit(dmvc.load(tmp_path / "cells.h5ad", views=[f"obsp/{key}"]))
    assert model.preprocess_ == ["distances" if key == "distances" else "similarities"]
    assert adjusted_rand_score(Y, model.labels_) > 0.6
    assert_array_equal(model.predict(dmvc.from_anndata(cells, [key])), model.labels_)


def test_a_graph_is_read_whole_beyond_the_drivers_sample(monkeypatch):
    monkeypatch.setattr("dmvc.preprocessing.sizing.SUBSAMPLE_ROWS", 50)
    y = np.arange(2000) % 4
    rows = np.arange(2000).repeat(6)
    columns = 4 * np.random.default_rng(0).integers(500, size=len(rows)) + y[rows]
    graph = sparse.csr_array((np.ones(len(rows)), (rows, columns)))
    model = dmvc.TCGL(4, preprocess="similarities", n_anchors=40, max_iter=0)
    assert adjusted_rand_score(y, model.fit_predict([graph + graph.T])) > 0.95


def test_other_square_tables_stay_features():
    words = np.random.default_rng(0).poisson(0.1, (200, 200))
    assert kinds([X[:200], pd.DataFrame(words), np.eye(200) + 0.1]) == [
        "continuous",
        "tfidf",
        "continuous",
    ]


def test_negative_distances_are_refused():
    with pytest.raises(dmvc.InputError, match="may be 'similarities'"):
        dmvc.preprocess([np.corrcoef(X)], "distances")
