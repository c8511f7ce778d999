"""CISCAL's reconstructed views."""

import numpy as np

from dmvc.methods.ciscal.model import CISCALModel
from dmvc.preprocessing.prepared import Preprocessing, RawRows
from dmvc.preprocessing.scan import InputScan
from dmvc.runtime.engine import Engine, PartialSums

PARTS = ("all", "shared", "specific", "residual")


def reconstruct(
    engine: Engine, scan: InputScan, preprocessing: Preprocessing, model: CISCALModel, part: str
) -> list[np.ndarray]:
    """Return one of the `PARTS` of each view in use, in the shape of the input."""
    views = [np.full(view.shape, np.nan, np.float32) for view in scan.views]
    # Sparse views come back dense, so blocks are sized for that.
    engine.block_rows = min(engine.block_rows, max(2**20 // sum(v.shape[1] for v in views), 1))
    rows, step = np.flatnonzero(scan.mask.any(axis=1)), engine.block_rows * engine.executor.slots()
    for start in range(0, len(rows), step):
        some, shared = rows[start : start + step], (preprocessing, model, part)
        reads = {"raw": scan.source(some)}
        found = engine.run("rebuilding samples", _parts, shared, range(len(some)), reads)
        for view, blocks, used in zip(
            views, found.values(), preprocessing.preparations, strict=True
        ):
            features = used.varying[used.selected]
            view[some] = 0
            view[np.ix_(some, features)] = used.in_features(np.concatenate(blocks))
    return views


def _parts(
    shared: tuple[Preprocessing, CISCALModel, str], raw: RawRows
) -> tuple[dict, PartialSums]:
    preprocessing, model, part = shared
    found = model.label(samples := preprocessing.apply(raw))
    parts = (model.parts(samples, found, v)[part] for v in range(len(samples.views)))
    return {}, {str(v): [rows.astype(np.float32)] for v, rows in enumerate(parts)}
