"""Draw a seeded sample of the rows, and learn from it how to prepare each view.

Every choice here follows the rows' content and the seed, never their position.
"""

import shlex
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dmvc.data.dataset import Dataset
from dmvc.data.views import Matrix, View, rows_at, stack_rows
from dmvc.errors import DataWarning, InputError
from dmvc.io.coerce import as_dataset
from dmvc.parameters import choice, seed_of, whole
from dmvc.preprocessing.assays import resolve_assays
from dmvc.preprocessing.batches import FEWEST_IN_BATCH, without_tiny_batches
from dmvc.preprocessing.blocks import InputBlocks
from dmvc.preprocessing.categories import (
    COUNTED_ROWS,
    Questions,
    learn_questions,
    may_be_categories,
)
from dmvc.preprocessing.columns import varying_columns
from dmvc.preprocessing.duplicates import is_large, near_duplicates, sign_sketch
from dmvc.preprocessing.empty_cells import learn_empty_cells
from dmvc.preprocessing.hashing import first_places, place_of, seeded_priority, stable_order
from dmvc.preprocessing.kinds import (
    NARROWEST_EMBEDDING,
    PAIRWISE,
    PREPARATIONS,
    are_packed_bits,
    looks_like_raw_counts,
)
from dmvc.preprocessing.learning import learn_preparation
from dmvc.preprocessing.pairwise import kind_by_ids
from dmvc.preprocessing.preparation import Preparation
from dmvc.preprocessing.prepared import (
    PreparedViews,
    Preprocessing,
    RawRows,
    find_placeholders,
    without_placeholders,
)
from dmvc.preprocessing.scan import ROWS_OF_EVERY_VIEW, InputScan, scan_input
from dmvc.preprocessing.schema import Schema
from dmvc.preprocessing.sizing import MOST_EXACT_ROWS, Sampling, Shape, is_graph, shape_of
from dmvc.runtime.engine import Engine, PartialSums, local_engine
from dmvc.runtime.sources import ViewSource

#: More rows than this hardly change the leading components.
_MOST_REDUCED_ROWS = 30_000
_FEW_COPIES = 0.02


class PreparedSample(NamedTuple):
    """The prepared sample, its rows in the input, the run's sizes, and what to warn of."""

    prepared: PreparedViews
    rows: np.ndarray
    shape: Shape
    warnings: list[str]


class _Drawn(NamedTuple):
    """The first rows of a ranking, in the views that are used, and why others are not."""

    raw: RawRows
    used: list[int]
    ranking: np.ndarray
    shape: Shape
    messages: list[str]


def preprocess(
    X: Any,
    preprocess: Any = "auto",
    *,
    mask: Any = None,
    max_features: Any = None,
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
    data = as_dataset(X, mask)
    engine = local_engine()
    schema = Schema.of(data)
    sampling = Sampling(
        preparations=preparations_for(preprocess, data),
        max_features=feature_limits(max_features, data.view_names),
        n_batches=len(schema.batches),
        seed=seed_of(random_state),
        all_up_to=MOST_EXACT_ROWS,
    )
    scan = scan_input(engine, InputBlocks.of(engine, data, schema))
    sample = prepare_sample(engine, scan, sampling)
    for message in sample.warnings:
        warnings.warn(message, DataWarning, stacklevel=2)
    learned = sample.prepared.preprocessing
    raw = scan.only(learned.views).read(engine, np.arange(data.n_samples))
    prepared = learned.apply(raw)
    # A near-duplicate becomes a repeat of the sample that stands for it.
    return prepared[place_of(prepared.hashes, raw.hashes)] if len(learned.duplicates) else prepared


def preparations_for(preprocess: Any, data: Dataset) -> list[str]:
    """Return one preparation per view, from one name, a list, or a dict by view name.

    In a dict, "*" stands for all other views. "auto" gives way to a kind that the input declares,
    and to those that change the memory to plan for: packed bits, and tables of samples x samples.
    """
    asked = _per_view("preprocess", preprocess, data.view_names, "auto")
    kinds = [choice("preprocess", kind, PREPARATIONS) for kind in asked]
    for v, declared in enumerate(data.kinds):
        if kinds[v] == "auto" and declared and data.views[v].shape[1] >= NARROWEST_EMBEDDING:
            kinds[v] = declared
        if kinds[v] == "auto" and are_packed_bits(data.views[v]):
            kinds[v] = "bits"
        if kinds[v] == "auto":
            kinds[v] = kind_by_ids(data, v) or "auto"
    return kinds


def feature_limits(max_features: Any, names: list[str]) -> list[int | None]:
    """Return each view's most features, from one number, a list, or a dict by view name."""
    limits = _per_view("max_features", max_features, names, None)
    return [whole("max_features", limit, 1, (None,)) for limit in limits]


def _per_view(parameter: str, value: Any, names: list[str], default: Any) -> list:
    if isinstance(value, Mapping):
        unknown = [name for name in value if name not in (*names, "*")]
        if unknown:
            raise InputError(f"{parameter} names the view {unknown[0]!r}; the views are {names}")
        return [value.get(name, value.get("*", default)) for name in names]
    if not isinstance(value, list | tuple):
        return [value] * len(names)
    if len(value) != len(names):
        raise InputError(f"{parameter} has {len(value)} entries for the views {names}")
    return list(value)


def rank_rows(
    scan: InputScan, sampling: Sampling, used: list[int], duplicates: np.ndarray | None = None
) -> tuple[np.ndarray, Shape]:
    """Return the usable input rows in a seeded order, whose every prefix is a fair sample.

    The rows with the hashes in `duplicates` are left out, and no others are fitted in their place.
    """
    scan = scan.only(used)
    rows = np.flatnonzero(scan.mask.any(axis=1))
    priority = seeded_priority(scan.hashes(rows), sampling.seed)
    ranking = rows[first_places(priority) if sampling.safeguards else stable_order(priority)]
    kinds = [sampling.preparations[v] for v in used]
    limits = [sampling.max_features[v] for v in used]
    sampling = replace(sampling, preparations=kinds, max_features=limits)
    shape = shape_of(scan.views, sampling, len(ranking))
    quota = min(ROWS_OF_EVERY_VIEW, shape.sample_rows // len(used))
    early = np.zeros(len(ranking), bool)
    for present in scan.mask.T:
        early[np.flatnonzero(present[ranking])[:quota]] = True
    ranking = np.concatenate([ranking[early], ranking[~early]])
    if duplicates is not None and len(duplicates):
        is_kept = place_of(scan.hashes(ranking), duplicates) < 0
        ranking = ranking[is_kept]
        shape = shape_of(scan.views, sampling, int(is_kept[: shape.n].sum()))
    return ranking, replace(shape, n_input=len(scan.mask))


def prepare_sample(engine: Engine, scan: InputScan, sampling: Sampling) -> PreparedSample:
    """Learn to prepare the views, and if there are near-duplicates, learn again without them."""
    drawn = _draw(engine, scan, sampling, list(range(len(scan.views))), [])
    learned, messages = _learn(engine, scan, sampling, drawn)
    if sampling.safeguards:
        duplicates, stand_ins = _find_duplicates(engine, scan.only(drawn.used), drawn, learned)
        if len(duplicates):
            used = drawn.used
            ignored = drawn.messages
            # A few copies can change the kind or the scales of features, but no embedding's axes.
            is_settled = len(duplicates) <= _FEW_COPIES * drawn.shape.n and all(
                each.kind == "embedding" for each in learned.preparations
            )
            del drawn
            drawn = _draw(engine, scan, sampling, used, ignored, duplicates)
            if not is_settled or drawn.used != used:
                learned, messages = _learn(engine, scan, sampling, _without(drawn, stand_ins))
            learned = replace(learned, duplicates=duplicates, stand_ins=stand_ins)
            size = 1 + np.unique(stand_ins, return_counts=True)[1].max()
            if is_large(size, drawn.shape.n):
                messages.append(
                    f"{size} samples are nearly identical, so they were fitted as one; see "
                    "duplicate_of, and if they are a cluster of their own, set safeguards=False"
                )
    rows = drawn.ranking[: drawn.shape.sample_rows]
    return PreparedSample(learned.apply(drawn.raw), rows, drawn.shape, messages)


def _without(drawn: _Drawn, stand_ins: np.ndarray) -> _Drawn:
    """Leave out the stand-ins if the views can spare them: their noise could change a kind."""
    kept = np.flatnonzero(~np.isin(drawn.raw.hashes, stand_ins))
    raw = drawn.raw.take(kept)
    if all(len(varying_columns(raw.observed(v))) for v in range(len(raw.views))):
        return drawn._replace(raw=raw._replace(views=[view[:] for view in raw.views]))
    return drawn


def _find_duplicates(
    engine: Engine, scan: InputScan, drawn: _Drawn, learned: Preprocessing
) -> tuple[np.ndarray, np.ndarray]:
    """Return the ascending hashes of the near-duplicates among the fit's rows, and stand-ins."""
    raw = drawn.raw
    plain = [each.for_duplicates(raw.observed(v)) for v, each in enumerate(learned.preparations)]
    # The scatter that empty cells are given would hide the copies among their rows.
    learned = replace(learned, preparations=plain, empty_cells=None)
    n_read = len(raw.mask)
    sketches = [sign_sketch(learned.apply(raw).views)]
    rest = np.sort(drawn.ranking[n_read : drawn.shape.n])
    if len(rest):
        sketches.append(sketch_rows(engine, scan, learned, rest))
    rows = np.concatenate([drawn.ranking[:n_read], rest])
    stand_in = near_duplicates(np.concatenate(sketches))
    duplicates = scan.hashes(rows[stand_in >= 0])
    order = np.argsort(duplicates)
    return duplicates[order], scan.hashes(rows[stand_in[stand_in >= 0]])[order]


def sketch_rows(
    engine: Engine, scan: InputScan, learned: Preprocessing, rows: np.ndarray
) -> np.ndarray:
    """Return the `sign_sketch` of some ascending rows of a scan."""
    reads = {"raw": scan.source(rows)}
    sums = engine.run("finding duplicates", _sketch, learned, range(len(rows)), reads)
    return np.concatenate(sums["sketches"])


def _sketch(learned: Preprocessing, raw: RawRows) -> tuple[dict, PartialSums]:
    return {}, {"sketches": [sign_sketch(learned.apply(raw).views)]}


def _draw(
    engine: Engine,
    scan: InputScan,
    sampling: Sampling,
    used: list[int],
    messages: list[str],
    duplicates: np.ndarray | None = None,
) -> _Drawn:
    """Read the sample, and leave out the views that do not vary in it."""
    while True:
        ranking, shape = rank_rows(scan, sampling, used, duplicates)
        rows = ranking[: shape.sample_rows]
        if not len(rows):
            raise InputError("no sample has any view")
        raw = scan.only(used).read(engine, rows)
        flat = [v for at, v in enumerate(used) if not len(varying_columns(raw.observed(at)))]
        if not flat:
            break
        for v in flat:
            why = "its samples do not differ" if scan.mask[:, v].any() else "no sample has it"
            messages.append(f"view {scan.names[v]!r} is ignored: {why}")
        used = [v for v in used if v not in flat]
        if not used:
            raise InputError(f"there is nothing to cluster by: {'; '.join(messages)}")
    return _Drawn(raw, used, ranking, shape, messages)


def _more_rows(
    engine: Engine,
    scan: InputScan,
    v: int,
    ranking: np.ndarray,
    shape: Shape,
    features: Callable[[Matrix], Matrix],
    per_row: float,
) -> tuple[Matrix, np.ndarray] | None:
    """Read the features of as many rows of a view as the room for the prepared sample holds."""
    # An entry takes 8 bytes, and is held twice while the rows are put in order.
    count = min(int(shape.prepared_sample_bytes / (16 * per_row + 1)), _MOST_REDUCED_ROWS)
    rows = ranking[scan.mask[ranking, v]][:count]
    if len(rows) <= scan.mask[ranking[: shape.sample_rows], v].sum():
        return None
    order = np.argsort(rows)
    reads = {"views": ViewSource([scan.views[v]], scan.input_rows(rows[order]), scan.shared)}
    X = stack_rows(
        engine.run("reading a sample", _features, features, range(len(rows)), reads)["X"]
    )
    return X[np.argsort(order)], scan.batch[rows]


def _features(
    features: Callable[[Matrix], Matrix], views: list[Matrix]
) -> tuple[dict, PartialSums]:
    return {}, {"X": [features(views[0])]}


def _questions(
    engine: Engine, scan: InputScan, kinds: dict[int, str], seed: int
) -> dict[int, Questions | None]:
    """Learn the questions of some views from a sample in which repeats count."""
    if not kinds:
        return {}
    rows = np.flatnonzero(scan.mask[:, list(kinds)].any(axis=1))
    scan = scan.only(list(kinds))
    priority = seeded_priority(scan.hashes(rows), seed)
    _, firsts, pattern = np.unique(priority, return_index=True, return_inverse=True)
    repeats = 1 - len(firsts) / scan.counts[rows].sum()
    running = np.cumsum(np.bincount(pattern, scan.counts[rows]))
    times = np.diff(np.floor(running * min(COUNTED_ROWS / running[-1], 1)), prepend=0).astype(int)
    raw = scan.read(engine, rows[firsts[times > 0]])
    repeated = np.repeat(np.arange(len(raw.mask)), times[times > 0])
    views = [view[repeated] for view in raw.views]
    found = learn_questions(views, raw.mask[repeated], list(kinds.values()), repeats)
    return dict(zip(kinds, found, strict=True))


def _learn(
    engine: Engine, scan: InputScan, sampling: Sampling, drawn: _Drawn
) -> tuple[Preprocessing, list[str]]:
    """Return how to prepare the views, and what to warn of."""
    raw = drawn.raw
    used = drawn.used
    names = [scan.names[v] for v in used]
    observed = [raw.observed(at) for at in range(len(used))]
    asked = [sampling.preparations[v] for v in used]
    kinds = resolve_assays(observed, scan.mask.sum(axis=0)[used], names, asked)

    # Rows that many samples share are placeholders, or else they may be common answers.
    placeholders = find_placeholders(raw) if sampling.safeguards else [np.zeros(0)] * len(used)
    candidates = {}
    for at, (v, kind) in enumerate(zip(used, kinds, strict=True)):
        if kind in ("categories", *PAIRWISE):
            placeholders[at] = np.zeros(0)
        is_plain = not len(placeholders[at])
        if is_plain and may_be_categories(observed[at], kind, sampling.max_features[v]):
            candidates[v] = kind
    questions = _questions(engine, scan, candidates, sampling.seed)
    measured = without_placeholders(raw, placeholders)

    # Latent classes deal with their own empty cells.
    empty_cells = learn_empty_cells(raw.views, measured, [not questions.get(v) for v in used])
    if empty_cells:
        raw = raw._replace(views=empty_cells.filled(raw.views, measured))

    preparations = []
    messages = list(drawn.messages)
    for at, (v, name, kind) in enumerate(zip(used, names, kinds, strict=True)):
        rows, batch = _rows_to_learn_from(raw, at, measured[:, at])
        more_rows = None
        if is_graph(scan.views[v], kind):
            everyone = scan.only([v]).read(engine, drawn.ranking[scan.mask[drawn.ranking, v]])
            rows = everyone.views[0]
            batch = everyone.batch
        # More rows of one view alone would come without the estimates.
        elif not (empty_cells and len(empty_cells.targets[at].columns)):
            more_rows = partial(_more_rows, engine, scan, v, drawn.ranking, drawn.shape)
        options = (sampling.n_batches, sampling.max_features[v], sampling.safeguards, more_rows)
        try:
            learned = learn_preparation(rows, kind, batch, *options, questions.get(v))
        except InputError as error:
            raise InputError(f"view {name!r} cannot be prepared: {error}") from error
        preparations.append(replace(learned, placeholders=placeholders[at]))

        tied = np.mean(~measured[raw.mask[:, at], at])
        if tied:
            messages.append(
                f"{tied:.1%} of the samples of view {name!r} share the very same values, such as "
                "zeros or a placeholder, so they are clustered by their other views; if the values "
                "are real, set safeguards=False"
            )
        if kind == "auto" and learned.kind == "continuous" and looks_like_raw_counts(rows):
            messages.append(
                f"view {name!r} looks like raw counts: prepare it as 'counts' to correct for "
                f"depth and take logarithms (--preprocess {shlex.quote(name)}=counts), or as "
                "'continuous' to leave it so"
            )
        if sampling.n_batches:
            messages += _batch_warnings(name, learned, batch)
    weights = np.ones(len(used), np.float32)
    return Preprocessing(used, preparations, weights, empty_cells=empty_cells), messages


def _rows_to_learn_from(raw: RawRows, v: int, is_measured: np.ndarray) -> tuple[View, np.ndarray]:
    """Return a view's observed rows, and their batches.

    Zeros are part of what tells a view's kind. Other placeholders would only bend its scales.
    """
    has = raw.mask[:, v]
    if abs(raw.views[v][np.flatnonzero(has & ~is_measured)[:64]]).sum():
        has = is_measured
    return rows_at(raw.views[v], np.flatnonzero(has)), raw.batch[has]


def _batch_warnings(name: str, learned: Preparation, batch: np.ndarray) -> list[str]:
    if not len(learned.centres):
        return [
            f"view {name!r} is prepared as {learned.kind!r}: batches stay uncentred; as 'lsi' "
            "they would be corrected"
        ]
    is_tiny = without_tiny_batches(batch) != batch
    if not is_tiny.any():
        return []
    return [
        f"{len(np.unique(batch[is_tiny])):,} batches have fewer than {FEWEST_IN_BATCH} samples of "
        f"view {name!r} to learn from, so those {is_tiny.sum():,} samples are centred on all "
        "batches"
    ]
