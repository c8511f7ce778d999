"""Views that are not in memory give the result of those that are, wherever the work runs."""

import dask.array as da
import numpy as np
import pytest
import zarr
from scipy import sparse

from dmvc.data.stored import write_view


@pytest.mark.slow
@pytest.mark.parametrize("where", ["memory", "store", "dask"])
def test_dask_zarr_and_sparse_views(small_run, tmp_path, request, where):
    data, log = small_run.data, tmp_path / "computed"

    def note(block):
        with log.open("a") as file:
            print(len(block), file=file)
        return block

    a, b, c = data.views
    group = zarr.open_group(tmp_path / "in.zarr", mode="w")
    lazy = [
        da.from_array(a, chunks=(150, 2)).map_blocks(note, meta=a[:0]),
        zarr.create_array({}, data=b, chunks=(70, 3)),
        write_view(group, "c", sparse.csr_array(c)),
    ]
    held = data.replace(views=[a, b, sparse.csr_array(c)])
    expected = small_run.estimator(executor="local").fit(held)
    model = small_run.estimator(
        executor=request.getfixturevalue("two_workers") if where == "dask" else "local",
        memory=small_run.memory if where == "store" else None,
    ).fit(lazy, mask=data.mask)
    assert np.array_equal(model.labels_, expected.labels_)
    assert model.confidence_ == pytest.approx(expected.confidence_, abs=2e-3)
    assert sum(map(int, log.read_text().split())) == 2 * len(a)  # each chunk once
    assert np.array_equal(model.predict(lazy, mask=data.mask), model.labels_)
