"""What users get of CISCAL beside labels: corrections, disagreement and reconstructed views."""

import numpy as np

from dmvc.blocks.engine import Engine, Tally, Task
from dmvc.blocks.sources import ArraySource
from dmvc.blocks.stores import Stage
from dmvc.kernels.matrices import Matrix
from dmvc.solvers.census import Census
from dmvc.solvers.ciscal.model import CISCALModel
from dmvc.solvers.columns import Columns
from dmvc.solvers.survey import Survey

PARTS = ("all", "shared", "specific", "residual")


def sample_scores(
    engine: Engine, survey: Survey, model: CISCALModel, stage: Stage
) -> tuple[np.ndarray, np.ndarray]:
    """Return every input row's corrections and disagreement. `stage` has the fitted rows'."""
    census, others = survey.census, survey.census.mask.sum(axis=1) > 0
    others[survey.rows] = False
    scores = {
        "corrections": np.zeros(census.mask.shape, np.float32),
        "disagreement": np.zeros(len(others), np.float32),
    }
    rows, own = np.flatnonzero(others), survey.columns.find(census.hashes()[others])
    found = _over(engine, census, rows, own, _scores, (survey.columns, model))
    for name, values in scores.items():
        values[survey.rows] = np.concatenate(list(engine.blocks(stage, name)))
        if found:
            values[others] = np.concatenate(found[name])
    return scores["corrections"], scores["disagreement"]


def reconstruct(
    engine: Engine, census: Census, columns: Columns, model: CISCALModel, part: str, out: list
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
    engine: Engine, census: Census, rows: np.ndarray, own: np.ndarray, task: Task, shared: tuple
) -> Tally:
    if not len(rows):
        return {}
    reads = census.sources(rows) | {"own": ArraySource(own)}
    return engine.run("rebuilding samples", task, shared, range(len(rows)), reads)


def _scores(
    shared: tuple[Columns, CISCALModel],
    views: list[Matrix],
    mask: np.ndarray,
    batch: np.ndarray,
    own: np.ndarray,
) -> tuple[dict, Tally]:
    columns, model = shared
    rows = model.rows(columns, columns.prepare(views, mask, batch), mask, own)
    return {}, {"corrections": [rows.corrections], "disagreement": [rows.disagreement]}


def _parts(
    shared: tuple[Columns, CISCALModel, str],
    views: list[Matrix],
    mask: np.ndarray,
    batch: np.ndarray,
    own: np.ndarray,
) -> tuple[dict, Tally]:
    columns, model, part = shared
    prepared = columns.prepare(views, mask, batch)
    rows, tally = model.rows(columns, prepared, mask, own), {}
    for v, (observed, has) in enumerate(zip(prepared, mask.T, strict=True)):
        parts = model.parts(v, rows, observed, has, own)
        chosen = parts["shared"] + parts["specific"] if part == "all" else parts[part]
        tally[str(v)] = [chosen.astype(np.float32)]
    return {}, tally
