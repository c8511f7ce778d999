"""Stored views stay as narrow as their values, and give any rows as they were written."""

from pathlib import Path

import dask.array as da
import numpy as np
import pyarrow as pa
import pytest
import zarr
from numpy.testing import assert_array_equal
from pyarrow import parquet

import dmvc
from dmvc.data.stored import store_at, write_view
from dmvc.io.names import spellings
from dmvc.runtime.checkpoints import Checkpoints
from dmvc.runtime.engine import local_engine
from dmvc.runtime.visibility import stage_views

NARROW = ["float16", "int8", "uint8"]


def extremes(dtype, n=300, width=21):
    """Return three clusters, whose whole numbers reach both ends of their type."""
    random = np.random.default_rng(0)
    values = random.normal(0, 60, (3, width))[np.arange(n) % 3] + random.normal(0, 20, (n, width))
    if dtype == "float16":
        return values.astype(dtype)
    return values.clip(np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)


def stored_bytes(store):
    return sum(path.stat().st_size for path in Path(store).glob("views/*/c/*/0"))


@pytest.mark.usefixtures("both_joins")
@pytest.mark.parametrize("dtype", NARROW)
def test_narrow_lists_are_stored_narrow_and_read_as_their_float32_copies(dtype):
    values = extremes(dtype)
    is_null = np.zeros(values.shape, bool)
    is_null[5, 20] = True
    orders = {"a": np.arange(200), "b": np.random.default_rng(0).permutation(300)[:250]}
    data = {}
    for kind in (dtype, "float32"):
        Path(kind).mkdir()
        for name, ids in orders.items():
            cells = pa.array(values[ids].astype(kind).ravel(), mask=is_null[ids].ravel())
            lists = pa.FixedSizeListArray.from_arrays(cells, 21)
            parquet.write_table(pa.table({"id": ids, "v": lists}), f"{kind}/{name}.parquet")
        inputs = [f"{kind}/{name}.parquet" for name in orders]
        data[kind] = dmvc.convert(inputs, f"{kind}.zarr")
    assert zarr.open(f"{dtype}.zarr", mode="r")["views/1"].dtype == dtype
    assert stored_bytes(f"{dtype}.zarr") <= 2 * 1.15 * values.nbytes
    assert np.isnan(data[dtype].views[0][5]).tolist() == [False] * 20 + [True]
    for narrow, wide in zip(data[dtype].views, data["float32"].views, strict=True):
        assert narrow[:].dtype == np.float32
        assert_array_equal(narrow[:], wide[:])
    assert_array_equal(data[dtype].mask, data["float32"].mask)


@pytest.mark.parametrize("dtype", NARROW)
def test_narrow_arrays_are_converted_narrow_and_get_the_labels_of_float32(dtype):
    values = extremes(dtype)
    mask = np.column_stack([np.arange(300) % 5 != gap for gap in (0, 1)])
    data = dmvc.convert(dmvc.Dataset([values, values[:, :8]], mask=mask), "d.zarr")
    assert zarr.open("d.zarr", mode="r")["views/0"].dtype == dtype
    assert_array_equal(data.views[0][:], np.where(mask[:, :1], values, np.nan))
    wide = dmvc.Dataset([values.astype("f4"), values[:, :8].astype("f4")], mask=mask)
    found, expected = (dmvc.GraphClustering(3).fit(each) for each in (data, wide))
    assert_array_equal(found.labels_, expected.labels_)
    assert_array_equal(found.confidence_, expected.confidence_)
    dmvc.convert(wide, "d.zarr", overwrite=True)


def test_one_late_value_that_needs_float32_is_kept(monkeypatch):
    monkeypatch.setattr("dmvc.data.views.PIECE_BYTES", 2**10)
    values = extremes("int8").astype(np.float32)
    values[-1, -1] = 0.1
    assert_array_equal(dmvc.convert(dmvc.Dataset([values]), "d.zarr").views[0][:], values)


@pytest.mark.parametrize("dtype", NARROW)
def test_narrow_dask_arrays_are_staged_narrow(dtype, tmp_path):
    values = extremes(dtype)
    engine = local_engine()
    engine.checkpoints = Checkpoints(str(tmp_path), {}, resume=False)
    [view], _ = stage_views(engine, dmvc.Dataset([da.from_array(values, (70, 5))]).views)
    [path] = tmp_path.glob("run-*/views@*/0")
    assert zarr.open_array(path, mode="r").dtype == dtype
    assert view[:].dtype == np.float32
    assert_array_equal(view[:], values)


@pytest.mark.parametrize("is_local", [True, False])
@pytest.mark.parametrize("dtype", ["float64", "int8"])
def test_any_rows_are_read_as_written(monkeypatch, tmp_path, is_local, dtype):
    for module in ("stored", "chunks"):
        monkeypatch.setattr(f"dmvc.data.{module}.PIECE_BYTES", 2**12)
    monkeypatch.setattr("dmvc.data.chunks.least_read_bytes", lambda _: 400)
    values = extremes("int8").astype("f4" if dtype == "int8" else dtype)
    values[40:130:3] = np.nan
    place = "d.zarr" if is_local else f"memory://{tmp_path.name}/d.zarr"
    view = write_view(zarr.open_group(store_at(place, writable=True), mode="w"), "x", values)
    random = np.random.default_rng(0)
    for count in (0, 1, 2, 10, 100, 299, 300):
        rows = np.sort(random.choice(300, count, replace=False))
        assert_array_equal(view.take(rows), values[rows])
        assert_array_equal(view[count // 2 : count], values[count // 2 : count])


def test_a_chunk_that_is_cut_after_opening_is_refused():
    data = dmvc.convert(dmvc.Dataset([extremes("float16")]), "d.zarr")
    Path("d.zarr/views/0/c/0/0").write_bytes(b"short")
    with pytest.raises(dmvc.InputError, match="its chunk 0 is cut short"):
        data.views[0][:]


def test_a_store_keeps_the_ensembl_ids_of_a_10x_folder():
    from scipy import io, sparse

    Path("cells").mkdir()
    io.mmwrite("cells/matrix.mtx", sparse.coo_array(np.arange(12).reshape(3, 4)))
    Path("cells/barcodes.tsv").write_text("AAAC-1\nAAAG-1\nAAAT-1\nAACA-1\n")
    genes = {"ENSG00000010610": "CD4", "ENSG00000153563": "CD8A", "ENSG00000177455": "CD19"}
    lines = (f"{key}\t{symbol}\tGene Expression\n" for key, symbol in genes.items())
    Path("cells/features.tsv").write_text("".join(lines))
    for overwrite in (False, True):
        [names] = dmvc.convert("cells", "d.zarr", overwrite=overwrite).feature_names
        assert names == list(genes.values())
        assert list(genes) in spellings(names)
