"""What users get of CISCAL beside labels: corrections, disagreement and reconstructed views."""

import numpy as np

from dmvc.data.matrices import Matrix
from dmvc.graph.anchors import Anchors
from dmvc.graph.sample import FitSample
from dmvc.methods.ciscal.model import CISCALModel
from dmvc.preprocessing.scan import InputScan
from dmvc.runtime.engine import Engine, PartialSums, Task
from dmvc.runtime.sources import ArraySource
from dmvc.runtime.stores import ArrayGroup

PARTS = ("all", "shared", "specific", "residual")


def sample_scores(
    engine: Engine, survey: FitSample, model: CISCALModel, group: ArrayGroup
) -> tuple[np.ndarray, np.ndarray]:
    """Return every input row's corrections and disagreement. `group` has the fitted rows'."""
    census, others = survey.census, survey.census.mask.sum(axis=1) > 0
    others[survey.rows] = False
    scores = {
        "corrections": np.zeros(census.mask.shape, np.float32),
        "disagreement": np.zeros(len(others), np.float32),
    }
    rows, own = np.flatnonzero(others), survey.columns.find(census.hashes()[others])
    found = _over(engine, census, rows, own, _scores, (survey.columns, model))
    for name, values in scores.items():
        values[survey.rows] = np.concatenate(list(engine.blocks(group, name)))
        if found:
            values[others] = np.concatenate(found[name])
    return scores["corrections"], scores["disagreement"]


def reconstruct(
    engine: Engine, census: InputScan, columns: Anchors, model: CISCALModel, part: str, out: list
) -> None:
    """Write one of the `PARTS` of each view in use to its array in `out`, in pieces."""
    rows, own = np.flatnonzero(census.mask.any(axis=1)), columns.find(census.hashes())
    step = engine.block_rows * engine.executor.slots()
    for start in range(0, len(rows), step):
        some = rows[start : start + step]
        found = _over(engine, census, some, own[some], _parts, (columns, model, part))
        for target, blocks, prepared in zip(out, found.values(), columns.preparations, strict=True):
            features = prepared.varying[prepared.selected]
            target[some] = 0
            target[np.ix_(some, features)] = np.concatenate(blocks)[:, : len(features)]


def _over(
    engine: Engine, census: InputScan, rows: np.ndarray, own: np.ndarray, task: Task, shared: tuple
) -> PartialSums:
    if not len(rows):
        return {}
    reads = census.sources(rows) | {"own": ArraySource(own)}
    return engine.run("rebuilding samples", task, shared, range(len(rows)), reads)


def _scores(
    shared: tuple[Anchors, CISCALModel],
    views: list[Matrix],
    mask: np.ndarray,
    batch: np.ndarray,
    own: np.ndarray,
) -> tuple[dict, PartialSums]:
    columns, model = shared
    rows = model.rows(columns, columns.prepare(views, mask, batch), mask, own)
    return {}, {"corrections": [rows.corrections], "disagreement": [rows.disagreement]}


def _parts(
    shared: tuple[Anchors, CISCALModel, str],
    views: list[Matrix],
    mask: np.ndarray,
    batch: np.ndarray,
    own: np.ndarray,
) -> tuple[dict, PartialSums]:
    columns, model, part = shared
    prepared = columns.prepare(views, mask, batch)
    rows, tally = model.rows(columns, prepared, mask, own), {}
    for v, (observed, has) in enumerate(zip(prepared, mask.T, strict=True)):
        parts = model.parts(v, rows, observed, has, own)
        chosen = parts["shared"] + parts["specific"] if part == "all" else parts[part]
        tally[str(v)] = [chosen.astype(np.float32)]
    return {}, tally
