"""Draw a seeded sample of the rows, and learn from it how to prepare each view.

Every choice here follows the rows' content and the seed, never their position.
"""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dmvc.data.coerce import as_dataset
from dmvc.data.composed import rows_at
from dmvc.errors import DataWarning, InputError
from dmvc.parameters import choice, seed_of, whole
from dmvc.preprocessing.columns import varying_columns
from dmvc.preprocessing.hashing import seeded_priority
from dmvc.preprocessing.preparation import (
    PREPARATIONS,
    learn_preparation,
    looks_like_raw_counts,
)
from dmvc.preprocessing.prepared import PreparedViews, Preprocessing, RawRows
from dmvc.preprocessing.scan import InputScan, scan_input
from dmvc.preprocessing.schema import Schema
from dmvc.preprocessing.sizing import Sampling, Shape, shape_of
from dmvc.runtime.engine import Engine, local_engine

#: However rare a view is, this many of its rows are among those that the driver reads.
_ROWS_OF_EVERY_VIEW = 256


class PreparedSample(NamedTuple):
    """The prepared sample, its rows in the input, the run's sizes, and what to warn of."""

    prepared: PreparedViews
    rows: np.ndarray
    shape: Shape
    doubts: list[str]


def preprocess(
    X: Any,
    preprocess: Any = "auto",
    *,
    mask: Any = None,
    max_features: int | None = None,
    random_state: Any = 0,
) -> PreparedViews:
    """Turn each view's rows into unit vectors, as a fit does. The result is in memory.

    Parameters
    ----------
    X, mask
        As in ``fit``.
    preprocess, max_features, random_state
        As in `dmvc.TCGL`.

    Returns
    -------
    PreparedViews
    """
    data, engine = as_dataset(X, mask), local_engine()
    schema = Schema.of(data)
    sampling = Sampling(
        preparations=preparations_of(preprocess, data.view_names),
        max_features=whole("max_features", max_features, 1, (None,)),
        n_batches=len(schema.batches),
        seed=seed_of(random_state),
    )
    scan = scan_input(engine, data, schema.batch_codes(data))
    sample = prepare_sample(engine, scan, sampling)
    for doubt in sample.doubts:
        warnings.warn(doubt, DataWarning, stacklevel=2)
    learned = sample.prepared.preprocessing
    return learned.apply(scan.only(learned.views).read(engine, np.arange(data.n_samples)))


def preparations_of(preprocess: Any, names: list[str]) -> list[str]:
    """Return one preparation per view, from one name, a list, or a dict by view name.

    In a dict, "*" stands for all other views.
    """
    if isinstance(preprocess, Mapping):
        if unknown := [name for name in preprocess if name not in (*names, "*")]:
            raise InputError(f"preprocess names the view {unknown[0]!r}; the views are {names}")
        preprocess = [preprocess.get(name, preprocess.get("*", "auto")) for name in names]
    elif not isinstance(preprocess, list | tuple):
        preprocess = [preprocess] * len(names)
    if len(preprocess) != len(names):
        raise InputError(f"preprocess has {len(preprocess)} entries for the views {names}")
    return [choice("preprocess", kind, PREPARATIONS) for kind in preprocess]


def rank_rows(scan: InputScan, sampling: Sampling, used: list[int]) -> tuple[np.ndarray, Shape]:
    """Return the usable input rows in a seeded order, whose every prefix is a fair sample."""
    scan = scan.only(used)
    rows = np.flatnonzero(scan.mask.any(axis=1))
    priority = seeded_priority(scan.hashes(rows), sampling.seed)
    if sampling.safeguards:
        ranking = rows[np.unique(priority, return_index=True)[1]]
    else:
        ranking = rows[np.argsort(priority, kind="stable")]
    kinds = [sampling.preparations[v] for v in used]
    shape = shape_of(scan.views, replace(sampling, preparations=kinds), len(ranking))
    quota = min(_ROWS_OF_EVERY_VIEW, shape.sample_rows // len(used))
    early = np.zeros(len(ranking), bool)
    for present in scan.mask.T:
        early[np.flatnonzero(present[ranking])[:quota]] = True
    return np.concatenate([ranking[early], ranking[~early]]), shape


def prepare_sample(engine: Engine, scan: InputScan, sampling: Sampling) -> PreparedSample:
    """Read the sample, leave out the views that do not vary in it, and prepare the others."""
    used, doubts = list(range(len(scan.views))), []
    while True:
        ranking, shape = rank_rows(scan, sampling, used)
        if not len(rows := ranking[: shape.sample_rows]):
            raise InputError("no sample has any view")
        raw = scan.only(used).read(engine, rows)
        flat = [
            v
            for v, view, has in zip(used, raw.views, raw.mask.T, strict=True)
            if not len(varying_columns(rows_at(view, np.flatnonzero(has))))
        ]
        if not flat:
            break
        for v in flat:
            why = "its samples do not differ" if scan.mask[:, v].any() else "no sample has it"
            doubts.append(f"view {scan.names[v]!r} is ignored: {why}")
        if not (used := [v for v in used if v not in flat]):
            raise InputError(f"there is nothing to cluster by: {'; '.join(doubts)}")
    learned = _learn(raw, used, scan.names, sampling, doubts)
    return PreparedSample(learned.apply(raw), rows, shape, doubts)


def _learn(
    raw: RawRows, used: list[int], names: list[str], sampling: Sampling, doubts: list[str]
) -> Preprocessing:
    preparations = []
    for v, view, has in zip(used, raw.views, raw.mask.T, strict=True):
        name, kind, rows = names[v], sampling.preparations[v], rows_at(view, np.flatnonzero(has))
        options = (sampling.n_batches, sampling.max_features, sampling.safeguards)
        preparations.append(learned := learn_preparation(rows, kind, raw.batch[has], *options))
        if kind == "auto" and learned.kind == "continuous" and looks_like_raw_counts(rows):
            doubts.append(
                f"view {name!r} looks like raw counts: prepare it as 'counts' to correct for "
                f"depth and take logarithms (--preprocess {name}=counts), or as 'continuous' to "
                "leave it so"
            )
        if sampling.n_batches and not len(learned.centres):
            doubts.append(f"view {name!r} is prepared as {learned.kind!r}: batches stay uncentred")
    return Preprocessing(used, preparations, np.ones(len(used), np.float32))
