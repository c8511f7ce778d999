"""The first pass over the input: check every value, and learn which rows exist and are equal."""

import hashlib
import warnings
from dataclasses import dataclass, replace

import numpy as np

from dmvc.data.checks import observed_rows
from dmvc.data.dataset import Dataset
from dmvc.data.matrices import Matrix
from dmvc.data.views import View, is_sparse
from dmvc.errors import DataWarning
from dmvc.preprocessing.hashing import hash_rows, seeded_priority
from dmvc.runtime.engine import Engine, PartialSums
from dmvc.runtime.sources import ArraySource, Source, ViewSource
from dmvc.runtime.staging import stage_views


@dataclass(frozen=True)
class InputScan:
    """The input's views, and the few bytes per row that the driver keeps about them."""

    names: list[str]
    views: list[View]
    #: Whether workers can read `views` themselves.
    shared: bool
    mask: np.ndarray
    #: A hash per row and view, 0 where the view is missing.
    view_hashes: np.ndarray
    #: Each row's batch as a number, or -1.
    batch: np.ndarray

    def only(self, used: list[int]) -> "InputScan":
        """Return the census of some of the views."""
        if len(used) == len(self.views):
            return self
        names, views = ([items[v] for v in used] for items in (self.names, self.views))
        mask, hashes = (np.take(each, used, axis=1) for each in (self.mask, self.view_hashes))
        return replace(self, names=names, views=views, mask=mask, view_hashes=hashes)

    def hashes(self) -> np.ndarray:
        """Return a hash per row, equal for rows that no solver could tell apart."""
        return self.view_hashes.sum(axis=1) + seeded_priority(self.batch.astype(np.uint64), 0)

    def digest(self) -> str:
        """Return a fingerprint of every value that a result can depend on, in row order."""
        return hashlib.sha256(self.hashes().data).hexdigest()

    def sources(self, rows: np.ndarray, wanted: np.ndarray | None = None) -> dict[str, Source]:
        """Return what a task needs to prepare these ascending rows: views, mask and batch."""
        return {
            "views": ViewSource(self.views, rows, self.shared, wanted),
            "mask": ArraySource(self.mask[rows]),
            "batch": ArraySource(self.batch[rows]),
        }


def scan_input(engine: Engine, data: Dataset, batch: np.ndarray) -> InputScan:
    """Read the whole input once, in blocks. Values that cannot be used are refused here."""
    views, shared = stage_views(engine, data.views)
    n = data.n_samples
    reads: dict[str, Source] = {
        "views": ViewSource(views, np.arange(n), shared),
        "ids": ArraySource(data.ids),
    }
    if data.declared_mask is not None:
        reads["declared"] = ArraySource(data.declared_mask)
    tally = engine.run("checking values", _scan, data.view_names, range(n), reads)
    for name, count in zip(data.view_names, tally["empty_cells"], strict=True):
        if count:
            message = f"view {name!r} has {count} empty cells; each counts as its column's mean"
            warnings.warn(message, DataWarning, stacklevel=2)
    mask, hashes = np.concatenate(tally["mask"]), np.concatenate(tally["hashes"])
    return InputScan(data.view_names, views, shared, mask, hashes, batch)


def _scan(
    names: list[str], views: list[Matrix], ids: np.ndarray, declared: np.ndarray | None = None
) -> tuple[dict, PartialSums]:
    mask = np.empty((len(ids), len(views)), bool)
    hashes = np.zeros(mask.shape, np.uint64)
    empty_cells = np.zeros(len(views), np.int64)
    for v, (name, rows) in enumerate(zip(names, views, strict=True)):
        mask[:, v] = observed_rows(rows, None if declared is None else declared[:, v], name, ids)
        observed = rows[mask[:, v]]
        hashes[mask[:, v], v] = hash_rows(observed, v)
        empty_cells[v] = np.isnan(observed.data if is_sparse(observed) else observed).sum()
    return {}, {"mask": [mask], "hashes": [hashes], "empty_cells": empty_cells}
