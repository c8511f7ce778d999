import json
import shutil
from pathlib import Path

import anndata
import h5py
import mudata
import numpy as np
import pandas as pd
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.io import mmwrite

import dmvc
from dmvc import DataWarning, InputError
from dmvc.data.views import is_in_memory, to_dense
from dmvc.io import on_disk
from dmvc.io.containers import arrays
from tests.cells.files import barcodes, features, write_folder, write_h5
from tests.cells.planted import cells

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:.*zarr.*")

VIEWS, TYPES = cells(40)
VIEWS = {name: to_dense(view) for name, view in VIEWS.items()}
RNA, ADT, ATAC = VIEWS.values()
OBS = pd.DataFrame({"donor": pd.Categorical(["a", "b"] * 20), "type": TYPES}, barcodes(40))


def assert_views(data, **expected):
    assert data.view_names == list(expected)
    for view, values in zip(data.views, expected.values(), strict=True):
        assert_array_equal(to_dense(view[:]), values)


def annotated(name, **slots):
    var = pd.DataFrame(index=features(name, VIEWS[name]))
    return anndata.AnnData(sparse.csr_matrix(VIEWS[name]), OBS.copy(), var, **slots)


@pytest.fixture
def small_is_large(monkeypatch):
    monkeypatch.setattr(on_disk, "SMALL_BYTES", 0)
    monkeypatch.setattr(arrays, "SMALL_BYTES", 0)
    monkeypatch.setattr(arrays, "_LINES_AT_A_TIME", 1000)


@pytest.mark.parametrize("path", ["run.h5", "run", "run/matrix.mtx.gz", "geo/GSM1_matrix.mtx"])
@pytest.mark.parametrize("memory", [None, "1MB"])
def test_cell_ranger_is_split_by_feature_type(path, memory, small_is_large):
    write_h5("run.h5", views := VIEWS | {"hashtags": ADT[:, :2]})
    write_folder("run", views)
    write_folder("geo", views, "GSM1_", "")
    data = dmvc.load(path, memory=memory)
    assert_views(data, **VIEWS)
    assert is_in_memory(data.views[0]) == (memory is None)
    assert (data.ids.tolist(), data.feature_names[1]) == (barcodes(40), features("adt", ADT))
    assert "did not use 'hashtags'" in data.notes[1]
    assert_views(dmvc.load(path, views="hashtags,rna"), hashtags=ADT[:, :2], rna=RNA)


def test_older_cell_ranger_and_its_atac_pipeline():
    write_h5("v2.h5", {"rna": RNA})
    with h5py.File("v2.h5", "r+") as file:
        file.move("matrix/features/name", "matrix/gene_names")
        del file["matrix/features"]
        file.move("matrix", "GRCh38")
    assert_views(dmvc.load("v2.h5"), rna=RNA)
    write_folder("peaks", {"atac": ATAC}, ending="")
    Path("peaks/features.tsv").unlink()
    Path("peaks/peaks.bed").write_text("".join(f"chr1\t{j}\t{j + 1}\n" for j in range(1500)))
    data = dmvc.load("v2.h5", "peaks")
    assert_views(data, rna=RNA, atac=ATAC)
    assert data.feature_names[1][2] == "chr1:2-3"


@pytest.mark.parametrize("memory", [None, "1MB"])
def test_a_broken_folder_is_refused(memory, small_is_large):
    write_folder("run", VIEWS, ending="")
    for name, keep, message in (
        ("matrix.mtx", -5, "cut off"),
        ("barcodes.tsv", -1, "barcodes.tsv 39 cells"),
        ("features.tsv", None, "no features.tsv"),
    ):
        file = Path(shutil.copytree("run", name[:4])) / name
        lines = file.read_text().splitlines(keepends=True)
        file.write_text("".join(lines[:keep])) if keep else file.unlink()
        with pytest.raises(InputError, match=message):
            dmvc.load(file.parent, memory=memory)


def test_other_hdf5_and_raw_droplets_are_named():
    with h5py.File("molecule_info.h5", "w") as file:
        file["umi"] = [1, 2]
    with pytest.raises(InputError, match=r"neither a Cell Ranger matrix.*'umi'"):
        dmvc.load("molecule_info.h5")
    write_h5("outs/filtered_feature_bc_matrix.h5", {"rna": np.vstack([RNA, 0 * RNA])})
    with pytest.raises(InputError, match=r"name outs/filtered_feature_bc_matrix\.h5"):
        dmvc.load("outs")
    with pytest.warns(DataWarning, match="40 of the 80 barcodes.*empty droplets"):
        dmvc.load("outs/filtered_feature_bc_matrix.h5")


@pytest.mark.parametrize("layout", [sparse.csr_array, sparse.csc_array, np.asarray])
def test_a_plain_matrix_market_file(layout, small_is_large):
    mmwrite("m.mtx", layout(RNA.T / 2))
    assert_views(dmvc.load("m.mtx", samples_in="columns", memory="1MB"), m=RNA / 2)


def test_runs_stack_on_their_shared_features_although_their_barcodes_recur():
    write_h5("a/outs/m.h5", {"rna": RNA[:25], "adt": ADT[:25]})
    write_h5("b/outs/m.h5", {"rna": RNA[25:, :4:-1]}, rna=features("rna", RNA)[:4:-1])
    data = dmvc.load("a/outs/m.h5", "b/outs/m.h5", batch="run")
    assert_array_equal(data.views[0].toarray(), RNA[:, 5:])
    assert_array_equal(data.views[1].toarray()[:25], ADT[:25])
    assert_array_equal(data.mask[:, 1], np.arange(40) < 25)
    assert data.ids[[0, 25]].tolist() == ["a_AAAC0000-1", "b_AAAC0000-1"]
    assert data.batches.tolist() == ["a"] * 25 + ["b"] * 15
    write_h5("c.h5", {"rna": RNA}, rna=features("other", RNA))
    with pytest.raises(InputError, match="share no feature of view 'rna'"):
        dmvc.load("a/outs/m.h5", "c.h5")


def test_named_runs_are_not_taken_for_views_of_the_same_cells():
    for run, rows in (("1", slice(20)), ("2", slice(20, 40))):
        write_h5(f"gex{run}.h5", {"rna": RNA[rows]})
        write_h5(f"peaks{run}.h5", {"atac": ATAC[rows]})
    data = dmvc.load("control=gex1.h5", "treated=gex2.h5")
    assert_views(data, rna=RNA)
    assert data.obs["run"].tolist() == ["control"] * 20 + ["treated"] * 20
    data = dmvc.load({"g": ["gex1.h5", "gex2.h5"], "p": ["peaks1.h5", "peaks2.h5"]})
    assert_views(data, g=RNA, p=ATAC)
    with pytest.raises(InputError, match="unknown which are of one run"):
        dmvc.load({"g": ["gex1.h5", "gex2.h5"], "p": "peaks1.h5"})
    with pytest.raises(InputError, match="unknown which are of one run"):
        dmvc.load("gex1.h5", "peaks1.h5", "gex2.h5", "peaks2.h5")


def test_h5ad_files_of_one_name_stack_and_others_join():
    rna = annotated("rna")
    rna[:24].copy().write_h5ad("first.h5ad")
    rna[24:, 3:].copy().write_h5ad("second.h5ad")
    rna[20:].copy().write_h5ad("third.h5ad")
    annotated("adt")[::-1].copy().write_h5ad("adt.h5ad")
    data = dmvc.load("rna=first.h5ad", "rna=second.h5ad", "adt.h5ad", labels="type")
    assert_views(data, rna=RNA[:, 3:], adt=ADT)
    assert_array_equal(data.labels, TYPES)
    with pytest.warns(DataWarning, match="same features and other cells"):
        dmvc.load("first.h5ad", "third.h5ad")
    pd.DataFrame(ADT, barcodes(40)).add_prefix("p").to_csv("table.csv", index_label="id")
    assert dmvc.load("first.h5ad", "table.csv", labels="type").mask.sum(0).tolist() == [24, 40]


@pytest.mark.parametrize("form", ["h5ad", pytest.param("zarr", marks=pytest.mark.slow), "object"])
def test_an_anndata_gives_x_and_not_its_umap_or_what_is_asked_for(form):
    protein = pd.DataFrame(ADT, barcodes(40), features("adt", ADT))
    slots = {"X_umap": RNA[:, :2] / 3, "protein_counts": protein}
    adata = annotated("rna", layers={"twice": sparse.csc_matrix(2 * RNA)}, obsm=slots)

    if form != "object":
        getattr(adata, f"write_{form}")(f"d.{form}")

    def read(views=(), **options):
        if form == "object":
            return dmvc.from_anndata(adata, views, **options)
        return dmvc.load(f"d.{form}", views=views, **options)

    data = read(batch="donor", labels="type")
    assert_views(data, rna=RNA, protein_counts=ADT)
    assert "did not use 'layers/twice', 'obsm/X_umap'" in data.notes[1]
    assert (data.batches.tolist(), data.labels.tolist()) == (["a", "b"] * 20, TYPES.tolist())
    assert_views(read("layers/twice,map=X_umap"), rna=2 * RNA, map=RNA[:, :2] / 3)
    with pytest.raises(InputError, match=r"no modality or matrix 'raw'.*'layers/twice'"):
        read("raw")
    with pytest.raises(InputError, match="two views named 'rna'"):
        read("X,twice")


def test_feature_types_split_an_h5ad_and_biotypes_do_not():
    both = anndata.concat([annotated("rna"), annotated("adt")], axis=1)
    both.var["feature_type"] = ["protein_coding", "lncRNA"] * 206
    both.write_h5ad("d.h5ad")
    assert dmvc.load("d.h5ad").view_names == ["d"]
    both.var["feature_types"] = ["GEX"] * 400 + ["ADT"] * 12
    both.write_h5ad("d.h5ad")
    assert_views(dmvc.load("d.h5ad"), rna=RNA, adt=ADT)
    with pytest.raises(InputError, match="holds several views"):
        dmvc.TCGL(2).fit([both, ATAC])


@pytest.mark.slow
@pytest.mark.parametrize("form", ["h5mu", "zarr"])
def test_a_mudata_with_components_and_a_modality_s_own_obs(form):
    rna = annotated("rna", obsm={"X_pca": RNA[:, :5] / 2})
    getattr(mudata.MuData({"rna": rna, "adt": annotated("adt")}), f"write_{form}")(f"d.{form}")
    assert_views(dmvc.load(f"d.{form}"), rna=RNA, adt=ADT)
    data = dmvc.load(f"d.{form}", views="adt,rna/obsm/X_pca", batch="donor")
    assert_views(data, adt=ADT, X_pca=RNA[:, :5] / 2)
    assert data.batches.tolist() == ["a", "b"] * 20


def test_a_store_with_a_lost_chunk_or_a_pickle_is_refused():
    import numcodecs

    annotated("rna").write_zarr("d.zarr")
    chunks = Path("d.zarr/X/data").rglob("0")
    next(filter(Path.is_file, chunks)).unlink()
    with pytest.raises(InputError, match="missing 1 of the 1"):
        dmvc.load("d.zarr")
    group = zarr.open_group("p.zarr", mode="w", zarr_format=2)
    group.create_array("X", shape=(3, 3), dtype="f4", filters=[numcodecs.Pickle()])
    with pytest.raises(InputError, match="pickle"):
        dmvc.load("p.zarr")


def test_fit_takes_anndata_objects_and_joins_them_on_their_names():
    objects = {"rna": annotated("rna"), "adt": annotated("adt")[:4:-1]}
    mask = np.column_stack([np.ones(40), np.arange(40) > 4])
    expected = dmvc.TCGL(4, max_iter=0).fit({"rna": RNA, "adt": ADT}, mask=mask)
    assert_array_equal(dmvc.TCGL(4, max_iter=0).fit(objects).labels_, expected.labels_)


def test_inspect_previews_a_preparation(command):
    write_h5("run.h5", VIEWS)

    def treatments(*options):
        views = json.loads(command("inspect", "run.h5", "--json", *options).out)["views"]
        return [view["treatment"] for view in views]

    assert [text.split()[0] for text in treatments()] == ["rna", "adt", "atac"]
    rna, _, atac = treatments("--preprocess", "atac=binary", "--max-features", "rna=50")
    assert rna.endswith("; 50 features") and atac.startswith("binary")


@pytest.mark.parametrize("case", ["tenx-h5", "tenx-mtx"])
def test_the_public_examples(case, public_data):
    if not (folder := public_data.parent / "cases" / case).is_dir():
        pytest.skip("the examples are not here")
    data = dmvc.load(next(folder.glob("filtered*")))
    assert [view.shape for view in data.views] == [(36, 9), (36, 3)]


def test_every_layout_of_r_s_matrix_package():
    data = dmvc.load(Path(__file__).with_name("matrices.rds"), samples_in="rows", mask="none")
    m = np.array([[0, 1, 4], [2, 0, 0], [0, 3, 5]])
    same = dict.fromkeys(("columns", "triplets", "rows", "dense"), m)
    others = {"symmetric": np.triu(m) + np.triu(m, 1).T, "unit": [[1, 7, 0], [0, 1, 0], [0, 0, 1]]}
    assert_views(data, **same, logical=m > 0, pattern=m > 0, **others)


@pytest.mark.parametrize("prefix", ["", "counts_"])
@pytest.mark.parametrize("genes_in_rows", [True, False])
def test_lists_of_names_show_which_way_any_matrix_market_file_runs(prefix, genes_in_rows):
    mmwrite("counts.mtx", sparse.csr_array(RNA.T if genes_in_rows else RNA))
    if genes_in_rows:
        with pytest.warns(DataWarning, match="400 rows of counts.mtx are taken as samples"):
            dmvc.load("counts.mtx")
    Path(f"{prefix}genes.tsv").write_text("\n".join(features("rna", RNA)))
    Path(f"{prefix}barcodes.tsv").write_text("\n".join(barcodes(40)))
    assert_views(data := dmvc.load("counts.mtx"), rna=RNA)
    assert data.ids.tolist() == barcodes(40)


def test_a_short_list_of_bare_features_takes_the_name_that_it_is_given():
    write_folder("gex", {"rna": RNA})
    write_folder("tags", {"adt": ADT}, ending="")
    Path("tags/features.tsv").write_text("\n".join(features("adt", ADT)))
    assert_views(dmvc.load("rna=gex", "adt=tags"), rna=RNA, adt=ADT)


def test_runs_that_are_read_as_views_or_differ_in_scale_are_questioned():
    annotated("rna").write("a.h5ad")
    logged = annotated("rna")
    logged.X = logged.X.log1p()
    logged.write("b.h5ad")
    with pytest.warns(DataWarning, match="two views of the same cells; if they are runs"):
        dmvc.load("a.h5ad", "b.h5ad")
    with pytest.warns(DataWarning, match="'rna' is counts in a.h5ad but not in b.h5ad"):
        dmvc.load("rna=a.h5ad", "rna=b.h5ad")


def test_one_assay_under_two_names_is_one_view():
    mudata.MuData({"rna": annotated("rna"), "prot": annotated("adt")}).write("a.h5mu")
    write_h5("b.h5", {"rna": RNA, "adt": ADT})
    assert_views(dmvc.load("a.h5mu", "b.h5"), rna=np.vstack([RNA, RNA]), prot=np.vstack([ADT, ADT]))


def write_lists(folder, matrix, barcode_lines, feature_lines, ending="tsv"):
    Path(folder).mkdir()
    mmwrite(f"{folder}/matrix.mtx", sparse.coo_array(matrix.T))
    Path(f"{folder}/barcodes.{ending}").write_text("\n".join(barcode_lines) + "\n")
    Path(f"{folder}/features.{ending}").write_text("\n".join(feature_lines) + "\n")


@pytest.mark.parametrize(
    ("header", "line", "ending"),
    [
        ([], '"{name}"', "tsv"),
        ([], "{at}\t{name}", "tsv"),
        (['"x"'], '"{at}" "{name}"', "tsv"),
        (["V1"], "{at} {name}", "txt"),
        (['"","x"'], '"{at}","{name}"', "csv"),
        (["barcode"], "{name}\r", "csv"),
    ],
)
def test_lists_of_names_as_r_writes_them(header, line, ending):
    lists = barcodes(40), features("rna", RNA)
    lines = ([line.format(at=at, name=name) for at, name in enumerate(x, 1)] for x in lists)
    write_lists("run", RNA, *(header + each for each in lines), ending)
    assert_views(data := dmvc.load("run"), rna=RNA)
    assert (data.ids.tolist(), data.feature_names[0]) == lists


def test_a_list_with_a_barcode_too_many_has_no_header():
    write_lists("run", RNA, barcodes(41), features("rna", RNA))
    with pytest.raises(InputError, match=r"barcodes.tsv 41 cells"):
        dmvc.load("run")


@pytest.mark.filterwarnings("error::dmvc.DataWarning")
def test_kallisto_s_layers_are_views_that_join_on_their_barcodes():
    for stem, rows in (("spliced", slice(None)), ("unspliced", slice(None, None, -1))):
        mmwrite(f"{stem}.mtx", sparse.coo_array(RNA[rows]))
        Path(f"{stem}.barcodes.txt").write_text("\n".join(barcodes(40)[rows]))
        Path(f"{stem}.genes.txt").write_text("\n".join(features("rna", RNA)))
    assert_views(data := dmvc.load("spliced.mtx", "unspliced.mtx"), spliced=RNA, unspliced=RNA)
    assert data.ids.tolist() == barcodes(40)
    named = {"ids": {"spliced": "spliced.barcodes.txt"}, "feature_names": "spliced.genes.txt"}
    assert_views(dmvc.load("spliced.mtx", samples_in="rows", **named), spliced=RNA)


def test_runs_from_geo_may_share_their_list_of_features():
    for run, rows in (("GSM1_", slice(25)), ("GSM2_", slice(25, 40))):
        write_folder(".", {"rna": RNA[rows]}, run, "")
        Path(f"{run}features.tsv").replace("features.tsv")
    assert_views(dmvc.load("GSM1_matrix.mtx", "GSM2_matrix.mtx"), rna=RNA)


def test_starsolo_s_layers_share_their_lists():
    write_folder("run", {"rna": RNA}, ending="")
    shutil.copy("run/matrix.mtx", "run/unspliced.mtx")
    Path("run/matrix.mtx").rename("run/spliced.mtx")
    assert_views(dmvc.load("run/spliced.mtx", "run/unspliced.mtx"), spliced=RNA, unspliced=RNA)


def test_a_square_layer_needs_its_side():
    mmwrite("x.mtx", sparse.coo_array(RNA[:, :40]))
    Path("x.barcodes.txt").write_text("\n".join(barcodes(40)))
    Path("x.genes.txt").write_text("\n".join(features("rna", RNA[:, :40])))
    with pytest.raises(InputError, match=r"square.*--samples-in"):
        dmvc.load("x.mtx")
    assert_views(dmvc.load("x.mtx", samples_in="rows"), x=RNA[:, :40])


@pytest.mark.parametrize(
    ("names", "kind", "view"),
    [
        (["Hashtag1", "Hashtag2"], "Antibody Capture", "hashtags"),
        (["HTO_A", "B0252_anti-human_Hashtag_2"], "Antibody Capture", "hashtags"),
        (["CMO301", "CMO302"], "Custom", "hashtags"),
        (["x1", "x2"], "Negative Control Probe", "negative_control_probe"),
        (["x1", "x2"], "Unassigned Codeword", "unassigned_codeword"),
        (["NegPrb1", "Blank-2"], "Gene Expression", "controls"),
    ],
)
def test_hashtags_and_controls_are_clustered_only_when_named(names, kind, view):
    lines = [f"{name}\t{name}\tGene Expression" for name in features("rna", RNA)]
    lines += [f"{name}\t{name}\tAntibody Capture" for name in features("adt", ADT)]
    lines += [f"{name}\t{name}\t{kind}" for name in names]
    write_lists("run", np.hstack([RNA, ADT, ADT[:, :2]]), barcodes(40), lines)
    assert_views(data := dmvc.load("run"), rna=RNA, adt=ADT)
    assert f"did not use {view!r}" in data.notes[1]
    assert_views(dmvc.load("run", views="X"), rna=RNA, adt=ADT)
    assert_views(dmvc.load("run", views=view), **{view: ADT[:, :2]})
    both = dmvc.load("run", shutil.copytree("run", "other"), views=view)
    assert_views(both, **{view: np.vstack([ADT[:, :2]] * 2)})


def test_hashtags_among_the_antibodies_of_objects_and_tables():
    names = ["HTO1", "HTO2", *features("adt", ADT)[2:]]
    adt = annotated("adt")
    adt.var_names = names
    data = dmvc.from_anndata(mudata.MuData({"rna": annotated("rna"), "prot": adt}))
    assert_views(data, rna=RNA, prot=ADT[:, 2:])
    table = pd.DataFrame(ADT, barcodes(40), names)
    data = dmvc.from_anndata(annotated("rna", obsm={"protein": table}))
    assert_views(data, rna=RNA, protein=ADT[:, 2:])
    table.to_csv("adt.csv", index_label="id")
    with pytest.warns(DataWarning, match="'HTO1', 'HTO2'; if those are hashtags"):
        dmvc.load("adt.csv")


@pytest.mark.parametrize("path", ["run", "run.h5", "run.h5mu"])
@pytest.mark.parametrize("memory", [None, "1MB"])
def test_features_of_cells_are_dropped_by_name(path, memory, small_is_large):
    write_folder("run", {"rna": RNA, "adt": ADT})
    write_h5("run.h5", {"rna": RNA, "adt": ADT})
    mudata.MuData({"rna": annotated("rna"), "adt": annotated("adt")}).write("run.h5mu")
    data = dmvc.load(path, drop_columns=["adt0", "RNA399"], memory=memory)
    assert_views(data, rna=RNA[:, :-1], adt=ADT[:, 1:])
    assert data.feature_names[1] == features("adt", ADT)[1:]
    data = dmvc.load(path, keep_columns={"adt": "ADT(1.)"}, memory=memory)
    assert_views(data, rna=RNA, adt=ADT[:, 10:])
    assert data.feature_names[1] == ["10", "11"]
    with pytest.raises(InputError, match="no view has the feature 'IgG1'"):
        dmvc.load(path, drop_columns="IgG1")


def test_runs_whose_peaks_differ_only_in_punctuation():
    for run, form in (("a", "chr1:{}-{}"), ("b", "chr1-{}-{}"), ("c", "chr1_{}_{}")):
        peaks = [form.format(start, start + 500) for start in range(1000, 1_501_000, 1000)]
        write_h5(f"{run}.h5", {"atac": ATAC}, atac=peaks)
    assert_views(data := dmvc.load("a.h5", "b.h5", "c.h5"), atac=np.vstack([ATAC] * 3))
    assert data.feature_names[0][0] == "chr1:1000-1500"
    model = dmvc.TCGL(4, max_iter=0).fit(dmvc.load("a.h5"))
    assert_array_equal(model.transform(dmvc.load("b.h5")), model.transform(dmvc.load("a.h5")))


@pytest.mark.parametrize("version", ["", ".7"])
def test_a_reference_with_ensembl_ids_matches_a_query_of_cell_ranger(version):
    ensembl = [f"ENSG{at:011}" for at in range(400)]
    reference = annotated("rna")
    reference.var_names = [name + version for name in ensembl]
    lines = map("{}\t{}\tGene Expression".format, ensembl, features("rna", RNA))
    write_lists("query", RNA[:, ::-1], barcodes(40), list(lines)[::-1])
    model = dmvc.TCGL(4, max_iter=0).fit(reference)
    for query in (dmvc.load("query"), dmvc.convert("query", "query.zarr")):
        assert_allclose(model.transform(query), model.transform(reference), atol=1e-5)
    # The other way round, the symbols are in a column, as CELLxGENE keeps them.
    model = dmvc.TCGL(4, max_iter=0).fit(query := dmvc.load("query"))
    with pytest.raises(InputError, match="such as 'RNA399'; it has 'ENSG"):
        model.predict({"rna": reference})
    reference.var["feature_name"] = features("rna", RNA)
    assert_allclose(model.transform(reference), model.transform(query), atol=1e-5)
