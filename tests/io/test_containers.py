"""Files of arrays: which way they run, what is in them, and what can be wrong with them."""

import gzip
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import zarr
from numpy.testing import assert_array_equal
from scipy import io, sparse

import dmvc
from dmvc import InputError
from dmvc.data import limits

pytestmark = pytest.mark.filterwarnings("error::dmvc.DataWarning")

RANDOM = np.random.default_rng(0)
NARROW, WIDE, SQUARE = (RANDOM.normal(size=(12, width)) for width in (3, 20, 12))
CLASSES = np.arange(12) % 3


def cell(*matrices):
    return np.fromiter(matrices, object)


def load_mat(variables, **options):
    io.savemat("d.mat", variables)
    return dmvc.load("d.mat", **options)


@pytest.mark.parametrize("turn", [np.asarray, np.transpose])
def test_a_square_view_runs_as_the_others_do(turn):
    data = load_mat({"X": cell(turn(NARROW), turn(SQUARE))})
    assert_array_equal(np.hstack(data.views), np.hstack([NARROW, SQUARE]))
    assert data.labels is None


@pytest.mark.parametrize(
    "variables",
    [{"X": cell(SQUARE, SQUARE + 1), "y": CLASSES}, {"X": cell(WIDE, WIDE + 1)}, {"fea": WIDE}],
)
def test_an_orientation_that_nothing_settles_names_the_option(variables):
    with pytest.raises(InputError, match="--samples-in"):
        load_mat(variables)
    first = variables["X"][0] if "X" in variables else WIDE
    assert_array_equal(load_mat(variables, samples_in="rows").views[0], first)
    assert_array_equal(load_mat(variables, samples_in="columns").views[0], first.T)


def test_variables_that_could_be_either_name_the_option():
    variables = {"train": cell(NARROW, WIDE), "other": cell(WIDE, NARROW), "y": CLASSES}
    with pytest.raises(InputError, match="--views"):
        load_mat(variables)
    assert_array_equal(load_mat(variables, views="other").views[0], WIDE)
    variables = {"X": cell(NARROW, WIDE), "gt": CLASSES, "y": np.arange(12) % 2}
    with pytest.raises(InputError, match="--labels"):
        load_mat(variables)
    assert_array_equal(load_mat(variables, labels="gt").labels, CLASSES)


def test_numbered_views_keep_their_numbers_order():
    np.savez("d.npz", **{f"X{v}": NARROW + v for v in range(12)})
    assert [round(view[0, 0] - NARROW[0, 0]) for view in dmvc.load("d.npz").views] == [*range(12)]


def test_labels_as_one_hot_rows_or_as_words():
    assert_array_equal(load_mat({"X": NARROW, "Y": np.eye(3)[CLASSES]}).labels, CLASSES)
    words = np.array(["cat", "dog", "ox"], object)[CLASSES]
    assert_array_equal(load_mat({"X": NARROW, "labels": words}).labels, words)


def test_views_that_hold_only_their_own_samples():
    rows = [np.arange(8), np.arange(5, 12)]
    views = cell(NARROW[rows[0]], WIDE[rows[1]])
    data = load_mat({"X": views, "index": cell(rows[0] + 1, rows[1] + 1), "y": CLASSES})
    assert [np.flatnonzero(seen).tolist() for seen in data.mask.T] == [r.tolist() for r in rows]
    assert_array_equal(data.views[1][5:], WIDE[5:])


@pytest.mark.parametrize("turned", [False, True])
@pytest.mark.parametrize("form", ["7.3", "5", "npz", "zarr"])
def test_a_very_wide_sparse_view_is_never_made_dense(save_v73, form, turned):
    wide = sparse.random_array((300, 100_000), density=2e-4, rng=0, format="csr")
    views = [view.T if turned else view for view in (wide, RANDOM.normal(size=(300, 4)))]
    paths, options = ["d.mat"], {}
    if form == "npz":
        sparse.save_npz("wide.npz", views[0])
        paths, options = ["wide.npz"], {"samples_in": "columns" if turned else "rows"}
    elif form == "5":
        io.savemat("d.mat", {"X": cell(*views)})
    else:
        save_v73(Path("d.mat"), {"X": views})
    tracemalloc.start()
    data = dmvc.convert(paths, "d.zarr") if form == "zarr" else dmvc.load(paths, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (data.views[0][:] != wide).nnz == 0
    assert peak < 300 * 100_000


def whole_files():
    frame = pd.DataFrame(WIDE, [f"s{row}" for row in range(12)]).add_prefix("f")
    return {
        "d.mat": lambda path: io.savemat(path, {"X": cell(NARROW, WIDE), "y": CLASSES}),
        "d.npz": lambda path: np.savez(path, X0=NARROW, X1=WIDE),
        "d.npy": lambda path: np.save(path, WIDE),
        "d.csv.gz": frame.to_csv,
        "d.xlsx": frame.to_excel,
        "d.parquet": frame.to_parquet,
        "d.rds": lambda path: pytest.importorskip("rdata").write_rds(path, {"a": WIDE}),
    }


@pytest.mark.parametrize("name", whole_files())
@pytest.mark.parametrize("kept", [0.1, 0.6, 0.95])
def test_a_cut_off_file_says_so_and_nothing_is_created(command, name, kept):
    whole_files()[name](name)
    content = Path(name).read_bytes()
    Path(name).write_bytes(content[: int(kept * len(content))])
    for arguments in (
        ("cluster", name, "-k", 2, "-o", "new/out"),
        ("convert", name, "-o", "o.zarr"),
    ):
        with pytest.raises(InputError, match=f"{name}.*cut off"):
            command(*arguments)
    assert [path.name for path in Path().iterdir()] == [name]


def test_a_cut_off_hdf5_file_says_so(save_v73):
    save_v73(Path("d.mat"), {"X": [NARROW, WIDE]})
    for name in ("d.mat", "d.h5mu"):
        Path(name).write_bytes(Path("d.mat").read_bytes()[:-300])
        with pytest.raises(InputError, match=f"{name}.*cut off"):
            dmvc.load(name)


@pytest.mark.parametrize("name", ["d.mat", "d.csv", "d.npz", "d.h5mu", "d.xlsx"])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 9\n", "Git LFS pointer"),
        (b"\n<!DOCTYPE html>\n<html>", "web page"),
    ],
)
def test_what_is_no_data_is_named(name, content, cause):
    Path(name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        dmvc.load(name)


def test_a_mistyped_path_gets_a_hint_and_creates_nothing(command):
    np.save("views.npy", WIDE)
    with pytest.raises(InputError, match=r"veiws.npy does not exist; did you mean views.npy"):
        command("cluster", "veiws.npy", "-k", 2, "-o", "out")
    with pytest.raises(InputError, match=r"gone.zarr does not exist"):
        command("inspect", "gone.zarr")
    assert [path.name for path in Path().iterdir()] == ["views.npy"]


@pytest.mark.parametrize("own", [True, False])
def test_a_store_with_a_chunk_gone(own):
    if own:
        dmvc.convert(dmvc.Dataset([NARROW, WIDE]), "d.zarr")
    else:
        zarr.open_group("d.zarr").create_array("X0", data=WIDE, chunks=(4, 20))
    next(Path("d.zarr").glob("**/c/0/0")).unlink()
    with pytest.raises(InputError, match=r"d.zarr.*(missing.*chunks|chunks.*missing)"):
        dmvc.load("d.zarr")


def test_pickles_are_refused():
    np.savez("d.npz", X=cell(NARROW, WIDE))
    np.save("d.npy", cell(NARROW, WIDE))
    pd.DataFrame(WIDE).to_pickle("d.pkl")
    for name in ("d.npz", "d.npy", "d.pkl"):
        with pytest.raises(InputError, match="can run code"):
            dmvc.load(name)


def test_infinity_in_an_array_is_named_by_view_row_and_column():
    spoiled = WIDE.copy()
    spoiled[7, 4] = np.inf
    np.savez("d.npz", X0=NARROW, X1=spoiled)
    with pytest.raises(InputError, match=r"'X1'.*infinite.*row 7, column 4"):
        dmvc.TCGL(2).fit(dmvc.load("d.npz"))


@pytest.mark.slow
def test_input_past_a_limit_is_refused_before_it_is_read():
    zarr.create_array(
        "wide.zarr", shape=(9, limits.MAX_FEATURES + 1), chunks=(9, 2**24), dtype="f4"
    )
    with pytest.raises(InputError, match="features; the limit is 20,000,000"):
        dmvc.load("wide.zarr", allow_absent_chunks=True)
    Path("line.csv.gz").write_bytes(gzip.compress(b"1" * (limits.MAX_LINE + 9), 1))
    with pytest.raises(InputError, match="line over the limit"):
        dmvc.load("line.csv.gz")
    Path("wide.csv").write_text("1," * limits.MAX_TABLE_COLUMNS + "1\n")
    with pytest.raises(InputError, match="columns; the limit is 2,000,000"):
        dmvc.load("wide.csv")


@pytest.mark.parametrize(("width", "noted"), [(1, False), (2, True)])
def test_zeros_are_noted_as_rows_only_in_a_view_of_several_columns(tmp_path, width, noted):
    flags = np.tile(np.arange(12)[:, None] % 2, width)
    np.savez(tmp_path / "data.npz", X0=np.arange(36.0).reshape(12, 3), X1=flags)
    data = dmvc.load(tmp_path / "data.npz")
    assert data.n_views == 2
    assert any("all-zero rows" in note for note in data.notes) == noted
    assert dmvc.load(tmp_path / "data.npz", zero_rows_missing=True).mask[:, 1].sum() == 6


def test_a_sharded_array_that_lost_shards():
    values = np.random.default_rng(0).normal(size=(1000, 30))
    zarr.create_array("d.zarr", data=values, chunks=(100, 10), shards=(200, 20))
    assert_array_equal(dmvc.load("d.zarr").views[0][:], values)
    for shard in ("1/0", "3/1"):
        Path("d.zarr/c", shard).unlink()
    with pytest.raises(InputError, match="missing 2 of the 10 shards"):
        dmvc.load("d.zarr")


def test_chunks_are_counted_without_zarrs_quadratic_search(monkeypatch):
    zarr.create_array("d.zarr", data=WIDE, chunks=(1, 10), zarr_format=2)
    Path("d.zarr/0.1").rename("d.zarr/99.1")
    monkeypatch.delattr(zarr.Array, "nchunks_initialized")
    with pytest.raises(InputError, match="missing 1 of the 24 chunks"):
        dmvc.load("d.zarr")


@pytest.mark.parametrize(
    ("names", "expected"), [("aa", ["a", "a.1"]), (["", ""], ["view0", "view1"])]
)
def test_an_r_list_keeps_members_of_one_name(names, expected):
    rdata = pytest.importorskip("rdata")
    data = rdata.conversion.convert_python_to_r_data({"p": NARROW, "q": WIDE})
    for cell, name in zip(data.object.attributes.value[0].value, names, strict=True):
        cell.value = name.encode()
    rdata.unparser.unparse_file("d.rds", data)
    found = dmvc.load("d.rds")
    assert found.view_names == expected
    assert_array_equal(np.hstack(found.views), np.hstack([NARROW, WIDE]))


def test_an_h5ad_from_before_anndata_0_7():
    import h5py

    with h5py.File("old.h5ad", "w") as file:
        file["X"] = NARROW
        file["obs"] = np.array([(f"c{n}", n % 3) for n in range(12)], [("index", "S3"), ("y", "i")])
        file["var"] = np.array([("a",), ("b",), ("c",)], [("index", "S1")])
    data = dmvc.load("old.h5ad", labels="y")
    assert (data.ids[11], data.feature_names) == ("c11", [["a", "b", "c"]])
    assert_array_equal(np.column_stack([data.views[0], data.labels]), np.c_[NARROW, CLASSES])


def test_an_h5ad_without_x():
    import anndata

    anndata.AnnData(shape=NARROW.shape, layers={"raw": NARROW}).write_h5ad("one.h5ad")
    assert_array_equal(dmvc.load("one.h5ad").views[0], NARROW)
    with h5py.File("one.h5ad", "r+") as file:  # as anndata 0.12.0 writes it
        file.pop("X", None)
        file.create_dataset("X", data=h5py.Empty("f")).attrs["encoding-type"] = "null"
    assert_array_equal(dmvc.load("one.h5ad").views[0], NARROW)
    anndata.AnnData(shape=NARROW.shape, layers={"a": NARROW, "b": NARROW}).write_h5ad("two.h5ad")
    with pytest.raises(InputError, match="one of 'layers/a', 'layers/b' with --views"):
        dmvc.load("two.h5ad")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        *((f"d.{end}", b"id,x\na,1\n" * 30) for end in ("mat", "xlsx", "npz", "h5ad", "csv.gz")),
        ("d.feather", b"ARROW1\0\0\xff\xff"),
        ("d.mtx", b"id,x\na,1\n"),
        ("d.csv", b"id,x,y\na,1,2\nlater\nb,3,4\nc,5,6\n"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damage_is_not_blamed_for_another_format(name, content):
    Path(name).write_bytes(content)
    with pytest.raises(InputError, match=name) as refusal:
        dmvc.load(name)
    assert not any(word in str(refusal.value) for word in ("cut off", "damaged"))


def test_nor_for_missing_credentials():
    import fsspec
    from fsspec.implementations.memory import MemoryFileSystem

    class Locked(MemoryFileSystem):
        protocol = "locked"

        def cat_file(self, *_, **__):
            raise RuntimeError("Unable to locate credentials")

        exists = cat_file

    fsspec.register_implementation("locked", Locked, clobber=True)
    with pytest.raises(InputError, match=r"as a zarr store \(Unable to locate credentials\)"):
        dmvc.load("locked://bucket/d.zarr")


@pytest.mark.parametrize("height", [2_000_000_000, 900_000_000])
@pytest.mark.parametrize("name", ["d.mtx", "d.npz", "d.mat"])
def test_a_few_entries_in_a_vast_matrix_are_refused_before_it_is_allocated(name, height):
    matrix = sparse.coo_array(([1.0], ([0], [0])), shape=(height, 3))
    write = {"d.mtx": io.mmwrite, "d.npz": sparse.save_npz}.get(name)
    write(name, matrix) if write else io.savemat(name, {"X": matrix})
    tracemalloc.start()
    with pytest.raises(InputError, match=f"{name} .*{height:,} rows"):
        dmvc.load(name)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10**8


def frame(rows, columns, start=0):
    index = pd.Index([f"P{start + at}" for at in range(len(rows))], dtype=object)
    return pd.DataFrame(rows, index, pd.Index(columns, dtype=object))


GENES = [f"g{at}" for at in range(20)]


def gene_notes(column):
    # rdata writes text only from objects.
    notes = frame([["kinase"], ["ligase"]] * 10, [column]).astype(object)
    return notes.set_axis(pd.Index(GENES, object))


@pytest.mark.parametrize(
    ("name", "column"), [("gene.name", "what"), ("fData", "what"), ("extra", "accession")]
)
def test_a_table_about_the_genes_does_not_turn_an_r_study(name, column):
    notes = gene_notes(column)
    pytest.importorskip("rdata").write_rds("d.rds", {"gene": frame(WIDE, GENES), name: notes})
    data = dmvc.load("d.rds")
    assert_array_equal(np.hstack(data.views), WIDE)
    assert f"did not use {name!r}" in data.notes[-1]


def test_a_table_of_text_that_may_be_about_the_genes_is_questioned():
    notes = gene_notes("what")
    pytest.importorskip("rdata").write_rds("d.rds", {"rna": frame(WIDE, GENES), "extra": notes})
    with pytest.warns(dmvc.DataWarning, match="if that is about features.*--views rna"):
        dmvc.load("d.rds")
    assert dmvc.load("d.rds", views="rna").n_samples == 12


def test_an_r_study_in_a_training_and_a_test_set():
    train = {"rna": frame(WIDE[:8], GENES), "protein": frame(NARROW[:8], list("abc"))}
    study = {"data.train": train, "data.test": {"rna": frame(WIDE[8:], GENES, start=8)}}
    pytest.importorskip("rdata").write_rds("d.rds", study)
    with pytest.raises(InputError, match=r"sets of matrices, 'data.train', 'data.test'"):
        dmvc.load("d.rds")
    data = dmvc.load("d.rds", views="data.train")
    assert data.mask.sum(axis=0).tolist() == [8, 8]
    assert "did not use 'data.test'" in data.notes[-1]
    for views in ("rna,protein", "data.train,data.test"):
        data = dmvc.load("d.rds", views=views)
        assert (data.view_names, data.mask.sum(axis=0).tolist()) == (["rna", "protein"], [12, 8])
        assert_array_equal(data.views[0], WIDE)
        assert "view 'rna': 2 parts are stacked top to bottom" in data.notes


@pytest.mark.parametrize("name", ["ids.txt", "x_barcodes.csv", "x.ids.npy"])
def test_a_list_of_ids_beside_a_matrix_is_not_passed_over(name):
    np.save("x.npy", NARROW)
    Path("labels.txt").write_text("a\n" * 12)
    dmvc.load("x.npy")
    ids = [f"s{at}" for at in range(12)]
    np.save(name, ids) if name.endswith(".npy") else Path(name).write_text("\n".join(ids))
    with pytest.warns(dmvc.DataWarning, match=f"say --ids x={name}"):
        dmvc.load("x.npy")
    assert dmvc.load("x.npy", ids={"x": name}).ids.tolist() == ids
