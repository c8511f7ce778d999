"""The fitted samples that a model keeps with their measured values, to impute others from."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from dmvc.data.views import Matrix, row_bytes, stack_rows
from dmvc.graph.anchors import Anchors
from dmvc.graph.sample import FitSample
from dmvc.preprocessing.prepared import PreparedViews, RawRows
from dmvc.preprocessing.sizing import MOST_EXACT_ROWS
from dmvc.runtime.serialization import stored_as

#: The donors' prepared rows take at most this, unless they are the anchors, and so do their values.
_MOST_BYTES = 2**24
_PIECE_BYTES = 2**22
_ROWS_FOR_MEANS = 100


@stored_as("samples batch values")
@dataclass(frozen=True)
class Donors:
    """Shuffled samples, with as many views as can be."""

    samples: Anchors
    #: Each one's batch as a number, or -1.
    batch: np.ndarray
    #: Per view in use, the input's rows of the first donors that have it: all, unless it is wide.
    values: list[Matrix]


def draw_donors(sample: FitSample) -> Donors | None:
    """Return up to 5,000 donors, or None for a single view, which no other can tell of."""
    anchors = sample.anchors
    scan = sample.scan
    if len(scan.views) < 2:
        return None
    rows = sample.rows[sample.subsample]
    # A sample with one view is like no sample that lacks it, but a few give that view's means.
    is_useful = scan.mask[rows].sum(axis=1) > 1
    for has in scan.mask[rows].T:
        is_useful[np.flatnonzero(has)[:_ROWS_FOR_MEANS]] = True
    rows = rows[np.argsort(~is_useful, kind="stable")]
    rows = rows[: min(MOST_EXACT_ROWS, _MOST_BYTES // sample.shape.prepared_bytes)]
    are_anchors = len(rows) <= len(anchors) <= MOST_EXACT_ROWS
    if are_anchors:
        rows = anchors.rows

    room = np.array([_MOST_BYTES // (len(scan.views) * row_bytes(view)) for view in scan.views])
    room = room.clip(1)
    values: list[list[Matrix]] = [[] for _ in scan.views]
    prepared = []
    done = 0
    for raw in _pieces(sample, rows):
        if are_anchors:
            mask = anchors.present.T[done : done + len(raw.mask)] > 0
        else:
            prepared.append(sample.preprocessing.apply(raw))
            mask = prepared[-1].mask
        for v, has in enumerate(mask.T):
            values[v].append(raw.views[v][np.flatnonzero(has)[: max(room[v], 0)]])
        room -= mask.sum(axis=0)
        done += len(mask)
        if are_anchors and room.max() <= 0:
            break
    samples = anchors if are_anchors else Anchors.of(_stacked(prepared), rows)
    return Donors(samples, scan.batch[rows], list(map(stack_rows, values)))


def read_prepared(sample: FitSample, rows: np.ndarray) -> PreparedViews:
    """Return some rows of the scan, prepared, while holding few of them as they are read."""
    return _stacked([sample.preprocessing.apply(raw) for raw in _pieces(sample, rows)])


def _pieces(sample: FitSample, rows: np.ndarray) -> Iterator[RawRows]:
    step = max(_PIECE_BYTES // sample.shape.raw_bytes, 16)
    for start in range(0, len(rows), step):
        yield sample.scan.read(sample.engine, rows[start : start + step])


def _stacked(parts: list[PreparedViews]) -> PreparedViews:
    return replace(
        parts[0],
        views=[stack_rows(list(each)) for each in zip(*(x.views for x in parts), strict=True)],
        mask=np.concatenate([part.mask for part in parts]),
        hashes=np.concatenate([part.hashes for part in parts]),
    )
