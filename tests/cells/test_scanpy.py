import importlib
from pathlib import Path

import anndata
import mudata
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics import adjusted_rand_score, silhouette_score

import dmvc
from dmvc import DataWarning, InputError
from dmvc.io.outputs.scanpy import check_h5mu_target
from tests.cells.files import features
from tests.cells.planted import cells

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")

BATCH = np.arange(300) % 2
VIEWS, TYPES = cells(300, batch=BATCH)


def annotated(name):
    obs = pd.DataFrame({"donor": pd.Categorical(BATCH), "type": TYPES.astype(str)})
    var = pd.DataFrame(index=features(name, VIEWS[name]))
    return anndata.AnnData(VIEWS[name].astype(np.float32), obs.rename(index="c{}".format), var)


@pytest.mark.parametrize("n_anchors", ["all", 100])
def test_an_anndata_gets_the_graph_under_the_keys_that_scanpy_reads(n_anchors):
    adata = annotated("rna")
    dmvc.write_obs(adata, model := dmvc.TCGL(4, n_anchors=n_anchors, max_iter=0).fit(adata))
    adata.write_h5ad("again.h5ad")
    about = (adata := anndata.read_h5ad("again.h5ad")).uns["dmvc"]
    assert_array_equal(adata.obsm[about["params"]["use_rep"]], model.embedding_)
    graph = adata.obsp[about["connectivities_key"]].toarray()
    assert_allclose(graph, graph.T)
    assert_allclose(graph.max(axis=1), 1, rtol=1e-6)
    assert graph[model.labels_[:, None] == model.labels_].sum() > 0.95 * graph.sum()
    assert adata.obsp[about["distances_key"]].data.min() > 0
    adata.obs = adata.obs[["donor", "type"]]
    with pytest.raises(InputError, match="obsm has"):
        dmvc.write_obs(adata, model)
    assert "dmvc" not in adata.obs


@pytest.mark.slow
def test_the_command_line_takes_batches_from_obs_and_writes_a_new_h5mu(command):
    mudata.MuData(
        {"rna": annotated("rna")[50:].copy(), "adt": annotated("adt")[:270].copy()}
    ).write("in.h5mu")
    given = ("in.h5mu", "--batch", "donor", "--sample-sheet", "obs")
    assert "'type' by cluster" in command("cluster", *given, "-k", 4, "-o", "run").out
    command("annotate", "run", *given, "-o", "out.h5mu")
    out, labels = mudata.read_h5mu("out.h5mu"), pd.read_csv("run/labels.csv", index_col="id")
    assert_array_equal(out.obs["dmvc"].astype(int), labels["cluster"][out.obs_names])
    assert adjusted_rand_score(out.obs["type"], out.obs["dmvc"]) > 0.9
    assert_array_equal(out["rna"].X.toarray(), annotated("rna")[out["rna"].obs_names].X.toarray())
    assert_array_equal(out["adt"].X, annotated("adt")[out["adt"].obs_names].X)
    assert out["rna"].X.indices.dtype == out["rna"].X.indptr.dtype
    for modality in out.mod.values():
        assert_array_equal(modality.obs["dmvc"].astype(int), labels["cluster"][modality.obs_names])
    assert out.obsp["dmvc_connectivities"].shape == (300, 300)
    command("annotate", "run", *given, "-o", "out.h5mu", "--overwrite")
    out.write("edited.h5mu")
    for target, message in (("out.h5mu", "--overwrite"), ("in.h5mu", "destroy the input")):
        with pytest.raises(InputError, match=message):
            command("annotate", "run", *given, "-o", target)
    before = Path("edited.h5mu").read_bytes()
    with pytest.raises(InputError, match="never replaced"):
        command("annotate", "run", *given, "-o", "edited.h5mu", "--overwrite")
    assert Path("edited.h5mu").read_bytes() == before


def test_a_query_may_lack_a_few_genes():
    model = dmvc.TCGL(4, max_iter=0).fit(data := dmvc.from_anndata(annotated("rna"), batch="donor"))
    query = dmvc.from_anndata(annotated("rna")[:, :19:-1], batch="donor")
    with pytest.warns(DataWarning, match="lacks 20 of the model's 400 features, such as 'RNA0'"):
        assert np.mean(model.predict(query) == model.predict(data)) > 0.97
    with pytest.raises(InputError, match="lacks 300"):
        model.predict(annotated("rna")[:, :100])


@pytest.mark.slow
@pytest.mark.parametrize("method", [dmvc.GraphClustering(4), dmvc.TCGL(4, n_anchors=100)])
def test_results_go_to_the_cells_by_their_names(method):
    adata, order = annotated("rna"), np.random.default_rng(0).permutation(300)
    method.fit(adata).save("model")
    model, shuffled = dmvc.load_model("model"), adata[order].copy()
    dmvc.write_obs(adata, model)
    dmvc.write_obs(shuffled, model)
    expected = adata[order]
    for key in expected.obs:
        assert_array_equal(shuffled.obs[key], expected.obs[key])
    for key in expected.obsm:
        assert_array_equal(shuffled.obsm[key], expected.obsm[key])
    graphs = (each.obsp["dmvc_connectivities"].toarray() for each in (shuffled, expected))
    assert_allclose(*graphs, atol=1e-5)
    shuffled.obs_names = ["stranger", *shuffled.obs_names[1:]]
    with pytest.raises(InputError, match="not fitted on 1 of these cells, such as 'stranger'"):
        dmvc.write_obs(shuffled, model, overwrite=True)
    adata.obs_names = "day1_" + adata.obs_names
    with pytest.warns(DataWarning, match="none of the fit's ids, so it is matched by position"):
        dmvc.write_obs(adata, model, overwrite=True)


def test_a_series_of_types_is_matched_by_its_index():
    model = dmvc.GraphClustering(4).fit(adata := annotated("rna"))
    expected = model.predict(adata, types=adata.obs["type"].to_numpy())
    assert_array_equal(model.predict(adata, types=adata.obs["type"].sort_values()), expected)
    assert np.mean(model.predict(adata, types=adata.obs["type"][:99:-1]) == expected) > 0.95
    with pytest.raises(InputError, match="'c0' more than once"):
        model.predict(adata, types=adata.obs["type"].iloc[[0, 0, 1]])


def test_an_antibody_that_a_query_lacks_counts_the_same_however_it_is_stored():
    model, dense = dmvc.TCGL(4, max_iter=0).fit({"adt": annotated("adt")}), annotated("adt")[:, 2:]
    stored = anndata.AnnData(sparse.csr_matrix(dense.X), dense.obs, dense.var)
    with pytest.warns(DataWarning, match="lacks 2 .* count as empty cells"):
        found = [model.transform({"adt": query}) for query in (dense, stored)]
    assert_allclose(*found, atol=1e-4)


def test_a_query_whose_rare_genes_were_filtered_out_is_matched_by_its_genes():
    rna = annotated("rna")
    model = dmvc.TCGL(4, max_iter=0).fit({"rna": rna, "adt": annotated("adt")})
    common = rna[:, np.argsort(np.ravel(rna.X.sum(axis=0)))[-180:]]
    with pytest.warns(DataWarning, match="view 'rna' lacks 220 .* count as 0"):
        assert np.mean(model.predict(common) == model.predict({"rna": rna})) > 0.9


def test_the_zeros_of_an_outer_concatenation_are_questioned():
    (adt := annotated("adt")).X[:50] = 0
    both = mudata.MuData({"rna": annotated("rna"), "adt": adt})
    with pytest.warns(DataWarning, match="50 cells have only zeros in view 'adt'"):
        assert dmvc.from_anndata(both).mask.all()
    mask = dmvc.from_anndata(both, zero_rows_missing=True).mask
    assert_array_equal(mask, np.column_stack([np.ones(300), np.arange(300) >= 50]))


@pytest.fixture(scope="module")
def fit_with_a_gap():
    """A fit in which the first cell has no view."""
    data = dmvc.from_anndata(annotated("rna")).replace(mask=np.arange(300)[:, None] > 0)
    with pytest.warns(DataWarning):
        return dmvc.GraphClustering(4).fit(data)


def assert_scanpy_can_use(adata):
    clusters = adata.obs["dmvc"]
    assert clusters.notna().all() and clusters.value_counts().min() > 0
    distances = adata.obsp["dmvc_distances"]
    assert set(np.diff(distances.indptr)) == {adata.uns["dmvc"]["params"]["n_neighbors"] - 1}
    assert distances.data.min() > 0 and np.isfinite(distances.data).all()
    assert not distances.diagonal().any()


def test_a_cell_without_a_view_has_a_category_and_no_connections(fit_with_a_gap):
    dmvc.write_obs(adata := annotated("rna"), fit_with_a_gap)
    assert_scanpy_can_use(adata)
    assert adata.obs["dmvc"].cat.categories.tolist() == ["0", "1", "2", "3", "-1"]
    assert_array_equal(adata.obs["dmvc"].astype(int), fit_with_a_gap.labels_)
    assert adata.obsp["dmvc_connectivities"][0].nnz == 0


def test_each_level_is_a_column_and_those_of_an_earlier_fit_go(fit_with_a_gap):
    whole = mudata.MuData({"rna": annotated("rna")})
    whole.obs["dmvc_level_9"] = whole["rna"].obs["dmvc_level_9"] = "old"
    dmvc.write_obs(whole, fit_with_a_gap, overwrite=True)
    for table in (whole.obs, whole["rna"].obs):
        assert_array_equal(table.filter(regex="^dmvc_level").astype(int), fit_with_a_gap.levels_)


def test_some_cells_of_a_fit_get_their_own_clusters_and_no_empty_one(fit_with_a_gap):
    kept = np.isin(fit_with_a_gap.labels_, [0, 2])
    dmvc.write_obs(some := annotated("rna")[kept].copy(), fit_with_a_gap)
    assert_scanpy_can_use(some)
    assert_array_equal(some.obs["dmvc"].astype(int), fit_with_a_gap.labels_[kept])


@pytest.mark.parametrize("n_anchors", ["all", 100])
def test_a_fit_of_some_cells_goes_into_the_whole(n_anchors):
    whole = mudata.MuData({"rna": annotated("rna"), "adt": annotated("adt")[::-2].copy()})
    model = dmvc.TCGL(4, n_anchors=n_anchors, max_iter=0).fit(annotated("rna")[:49:-1])
    with pytest.warns(DataWarning, match="not fitted on 50 of these cells"):
        dmvc.write_obs(whole, model)
    whole.write("whole.h5mu")
    for each in (whole, mudata.read_h5mu("whole.h5mu")):
        assert_scanpy_can_use(each)
        expected = pd.Series([*[-1] * 50, *model.labels_[::-1]], annotated("rna").obs_names)
        for table in (each.obs, each["rna"].obs, each["adt"].obs):
            assert_array_equal(table["dmvc"].astype(int), expected[table.index])
        assert each.uns["dmvc_muon"]["params"]["use_rep"] == {"adt": "X"}


def test_a_mudata_that_cannot_be_imported_is_named(monkeypatch):
    def broken(name):
        raise TypeError("non-default argument 'dim' follows default argument")

    monkeypatch.setattr(importlib, "import_module", broken)
    with pytest.raises(InputError, match="cannot be imported with anndata"):
        check_h5mu_target("out.h5mu", overwrite=False)


@pytest.mark.slow
def test_scanpy_runs_on_what_is_written(fit_with_a_gap):
    # The ingest of scanpy 1.11 fails inside pynndescent 0.8.
    sc = pytest.importorskip("scanpy", "1.13")
    pytest.importorskip("igraph")
    dmvc.write_obs(adata := annotated("rna"), fit_with_a_gap)
    sc.tl.paga(adata, "dmvc", neighbors_key="dmvc")
    assert adata.uns["paga"]["connectivities"].shape == (5, 5)
    sc.tl.umap(adata, neighbors_key="dmvc")
    assert np.isfinite(adata.obsm["X_umap"][1:]).all()

    query = annotated("rna")[1::5].copy()
    query.obsm["X_dmvc"] = fit_with_a_gap.transform(query)
    sc.tl.ingest(query, adata, obs="dmvc", embedding_method=(), neighbors_key="dmvc")
    assert np.mean(query.obs["dmvc"].astype(int) == fit_with_a_gap.labels_[1::5]) > 0.9

    some = annotated("rna")[np.isin(fit_with_a_gap.labels_, [0, 2])].copy()
    dmvc.write_obs(some, fit_with_a_gap)
    sc.pp.log1p(some)
    sc.tl.rank_genes_groups(some, "dmvc")
    assert some.uns["rank_genes_groups"]["names"].dtype.names == ("0", "2")


@pytest.mark.slow
def test_muon_and_scanpy_run_on_an_annotated_file(command):
    muon = pytest.importorskip("muon")
    sc = pytest.importorskip("scanpy")
    parts = {"rna": annotated("rna")[50:].copy(), "adt": annotated("adt")[:270].copy()}
    mudata.MuData(parts).write("in.h5mu")
    command("cluster", "in.h5mu", "-k", 4, "--method", "graph", "--no-explanation", "-o", "run")
    command("annotate", "run", "in.h5mu", "-o", "out.h5mu")
    out = mudata.read_h5mu("out.h5mu")
    for draw, key in ((muon.tl.umap, "dmvc_muon"), (sc.tl.umap, "dmvc")):
        draw(out, neighbors_key=key)
        assert silhouette_score(out.obsm.pop("X_umap"), out.obs["dmvc"]) > 0.3
    sc.pp.log1p(out["rna"])
    sc.tl.rank_genes_groups(out["rna"], "dmvc")
    assert out["rna"].uns["rank_genes_groups"]["names"].dtype.names == tuple("0123")
