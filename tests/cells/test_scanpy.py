from pathlib import Path

import anndata
import mudata
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

import dmvc
from dmvc import DataWarning, InputError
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
    del adata.obs["dmvc"], adata.obs["dmvc_confidence"]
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
    for key in expected.obsp:
        assert_array_equal(shuffled.obsp[key].toarray(), expected.obsp[key].toarray())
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
    with pytest.warns(DataWarning, match="lacks 2 .* count as their means"):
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
