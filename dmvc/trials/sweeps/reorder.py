"""Put a view's rows in another order, also when the view does not fit in memory."""

from collections.abc import Iterable

import numpy as np
import zarr

from dmvc.data.stored import write_pieces
from dmvc.data.views import Matrix, View, is_in_memory, is_sparse, read_rows, row_bytes, take_rows

SLAB_BYTES = 64 * 2**20


def reordered(view: View, rows: np.ndarray, scratch: str | None) -> View:
    """Return ``view[rows]`` for a permutation: in memory if the view is, or else at `scratch`."""
    if is_in_memory(view):
        return view[rows]
    if (np.diff(rows) == 1).all():
        return view
    group = zarr.open_group(scratch, mode="w")
    step = max(1, SLAB_BYTES // row_bytes(view))
    slabs = [slice(start, start + step) for start in range(0, len(rows), step)]

    def write(name: str, pieces: Iterable[Matrix]) -> View:
        return write_pieces(group, name, pieces, view.shape[1], view.dtype, is_sparse(view))

    # An external sort. Gathering each slab's rows at once would read the whole view every time;
    # with every slab first sorted by destination, they lie in one short run per slab.
    destination = np.argsort(rows)
    orders = [np.argsort(destination[slab]) for slab in slabs]
    runs = write(
        "runs", (read_rows(view, s.start, s.stop)[o] for s, o in zip(slabs, orders, strict=True))
    )
    held = np.concatenate([destination[s][o] for s, o in zip(slabs, orders, strict=True)])
    place = np.argsort(held)
    wanted = (np.unique(place[slab], return_inverse=True) for slab in slabs)
    result = write("rows", (take_rows(runs, ascending)[back] for ascending, back in wanted))
    del group["runs"]
    return result
