"""Learn to correct a query's new batches, from a seeded sample of each."""

import warnings
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from dmvc.data.views import rows_at
from dmvc.errors import DataWarning
from dmvc.graph.anchors import Anchors
from dmvc.preprocessing.batches import FEWEST_IN_BATCH
from dmvc.preprocessing.hashing import seeded_priority
from dmvc.preprocessing.kinds import CENTRED, EMBEDDINGS
from dmvc.preprocessing.mapping import NewBatches, ReferenceGroups, learn_mapping
from dmvc.preprocessing.preparation import Preparation
from dmvc.preprocessing.prepared import Preprocessing, without_placeholders
from dmvc.preprocessing.scan import BottomK, InputScan
from dmvc.runtime.engine import Engine

#: A mapping is learned from this many samples of each side at most: enough for 100 groups.
_MOST_ROWS = 3000
#: However small the fit was, the driver has room for so many rows of a new batch.
_LEAST_ROOM = 512


def rows_to_scan(n_batches: int) -> BottomK:
    """Return the rows that a scan must keep, so that a small one of these batches has some."""
    return BottomK(max(2**17, 1000 * n_batches), seed=0, distinct=True)


def with_new_batches(
    engine: Engine,
    scan: InputScan,
    learned: Preprocessing,
    anchors: Anchors,
    n_fitted: int,
    room: int,
) -> Preprocessing:
    """Return the preprocessing that also corrects the scan's batches from number `n_fitted` on.

    The scan has the `rows_to_scan`, in the views that are in use. The driver reads about `room` of
    them at a time. A batch's mapping depends on its own rows alone, and not on their order.
    """
    parts = [_without_mappings(each, n_fitted) for each in learned.preparations]
    groups = {}
    is_new = scan.batch >= n_fitted
    for v in np.flatnonzero(scan.mask[is_new].any(axis=0)).tolist():
        preparation = learned.preparations[v]
        if preparation.kind in (*CENTRED, *EMBEDDINGS):
            rows = anchors.view_rows(v, np.flatnonzero(anchors.present[v])[:_MOST_ROWS])
            groups[v] = ReferenceGroups.of(preparation.standardised(rows), rows)
        else:
            _warn(f"view {scan.names[v]!r} is prepared as {preparation.kind!r}, so new batches")

    n_tiny = dict.fromkeys(groups, 0)
    placeholders = [each.placeholders for each in learned.preparations]
    for rows in _samples(scan, is_new, max(room, _LEAST_ROOM)) if groups else ():
        raw = scan.read(engine, rows)
        measured = without_placeholders(raw, placeholders)
        for v, reference in groups.items():
            preparation = learned.preparations[v]
            for b in np.unique(raw.batch[measured[:, v]]).tolist():
                own = np.flatnonzero(measured[:, v] & (raw.batch == b))
                if len(own) < FEWEST_IN_BATCH:
                    n_tiny[v] += 1
                    continue
                Z = parts[v].standardised(preparation.transformed(rows_at(raw.views[v], own)))
                parts[v].mappings[b] = learn_mapping(reference, Z, preparation.kind not in CENTRED)
    for v, count in n_tiny.items():
        if count:
            few = f"fewer than {FEWEST_IN_BATCH} samples of view {scan.names[v]!r} to learn from"
            _warn(f"{count:,} new batches have {few}, so they")
    pairs = zip(learned.preparations, parts, strict=True)
    return replace(learned, preparations=[replace(each, new_batches=part) for each, part in pairs])


def _without_mappings(preparation: Preparation, n_fitted: int) -> NewBatches:
    if len(preparation.centres):
        return NewBatches(n_fitted, preparation.centres[-1], preparation.factors, {})
    return NewBatches(n_fitted, np.zeros(1), np.ones(1), {})


def _samples(scan: InputScan, is_new: np.ndarray, room: int) -> Iterator[np.ndarray]:
    """Yield the samples of whole batches, about `room` rows at a time, shuffled by their values."""
    rows = np.flatnonzero(is_new)
    priority = seeded_priority(scan.view_hashes[rows].sum(axis=1), 0)
    rows = rows[np.lexsort((priority, scan.batch[rows]))]
    ranks = pd.DataFrame(scan.mask[rows]).groupby(scan.batch[rows]).cumsum().to_numpy()
    rows = rows[(scan.mask[rows] & (ranks <= min(_MOST_ROWS, room))).any(axis=1)]
    batch = scan.batch[rows]
    turn = np.searchsorted(batch, batch) // room
    yield from np.split(rows, np.flatnonzero(np.diff(turn)) + 1)


def _warn(subject: str) -> None:
    warnings.warn(f"{subject} stay uncorrected", DataWarning, stacklevel=5)
