"""A fit, as the chain of its stages."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from functools import partial, reduce
from typing import Any

import numpy as np
from scipy import sparse

from dmvc.data.dataset import Dataset
from dmvc.data.limits import is_huge
from dmvc.data.views import spread_rows
from dmvc.graph.sample import FitSample, draw_fit_sample
from dmvc.io.id_hashes import hash_ids
from dmvc.methods import choosing, diagnostics, matching
from dmvc.methods.contract import Method, Solution, label_only
from dmvc.methods.donors import draw_donors, read_prepared
from dmvc.methods.labelling import (
    LARGE_FIELDS,
    LEAF_FIELDS,
    Labelled,
    Labeller,
    Originals,
    Solved,
    checked_arrays,
    fields_of,
    label_input,
)
from dmvc.methods.novelty import Reference, member_rows
from dmvc.methods.odd_rows import with_odd_rows
from dmvc.methods.predicting import Predictor, computed_bytes
from dmvc.parameters import choice
from dmvc.partition.cutting import Clusters
from dmvc.partition.tree import ClusterTree
from dmvc.preprocessing.blocks import InputBlocks
from dmvc.preprocessing.hashing import first_places
from dmvc.preprocessing.scan import BottomK, InputScan, scan_input
from dmvc.preprocessing.schema import Schema
from dmvc.preprocessing.sizing import MOST_EXACT_ROWS, Sampling, shape_of
from dmvc.runtime.columns import Columns
from dmvc.runtime.engine import Engine, Progress
from dmvc.runtime.memmap import released_pieces
from dmvc.runtime.planning import Needs
from dmvc.runtime.resources import Resources, open_engine, open_resources, replan
from dmvc.runtime.stores import Field


@dataclass(frozen=True)
class Job:
    """A fit that has been planned, and can be resumed for as long as it is open."""

    data: Dataset
    schema: Schema
    sampling: Sampling
    resources: Resources
    engine: Engine
    #: The rows that the driver follows, or None for all.
    followed: BottomK | None
    #: Whether each sample needs its embedding and its row of the graph.
    keeps_samples: bool
    #: An estimator whose cluster numbers are to be kept, or None.
    earlier: Any
    #: Whether the driver gets every sample's results, and not only its label.
    collects: bool = True


@dataclass(frozen=True)
class Fit:
    """The result of a fit. The fields that end in "_" are the attributes of `dmvc.TCGL`."""

    predictor: Predictor
    #: The labels and their confidence, for workers to write while the job is open.
    columns: Columns
    #: The same for every level, as "level_0" and so on, and what was found out about each sample.
    annotations: Columns
    #: The attributes that only some methods have.
    more: dict[str, Any]
    labels_: np.ndarray
    confidence_: np.ndarray
    duplicate_of_: np.ndarray
    outlier_scores_: np.ndarray
    mismatch_scores_: np.ndarray
    levels_: np.ndarray
    level_: int
    level_evidence_: list[dict]
    #: Each sample's leaf in the predictor's tree.
    leaves_: np.ndarray
    embedding_: np.ndarray | None
    affinity_: sparse.csr_array | None
    mask_: np.ndarray
    n_clusters_: int
    candidates_: list[dict]
    choices_: dict[str, Any]
    anchor_indices_: np.ndarray
    view_names_: list[str]
    view_weights_: np.ndarray
    preprocess_: list[str | None]
    silent_views_: list[str]
    checks_: dict[str, float]
    matching_: dict[str, Any] | None
    history_: list[dict]
    n_iter_: int
    converged_: bool
    #: The input rows that the predictor counts its rows among, or None for all.
    sieved_rows_: np.ndarray | None
    id_hashes_: np.ndarray | None

    def attributes(self) -> dict[str, Any]:
        """Return the estimator's fitted attributes by name."""
        names = [each.name for each in fields(self) if each.name.endswith("_")]
        return {name: getattr(self, name) for name in names} | self.more


def fit(method: Method, job: Job) -> Fit:
    """Cluster a job's data."""
    engine = job.engine

    # Check and hash every row.
    blocks = InputBlocks.of(engine, job.data, job.schema)
    scan = scan_input(engine, blocks, job.followed)
    if engine.checkpoints:
        engine.checkpoints.bind_data(scan.digest)

    # On a seeded sample: choose the number of clusters, preprocess, and weigh the views.
    sampling, candidates = _choose_n_clusters(method, job, scan)
    sample = draw_fit_sample(engine, scan, sampling)
    replan(engine, job.resources, method.needs(sample.shape))
    scan, sample = with_odd_rows(blocks, scan, sample, sampling.most_odd_rows)
    diagnostics.warn_about_parameters(method, sample.shape)
    diagnostics.warn_about_rows(sample)

    # Build the neighbour graph, refine it, and partition it. The tree gives the other levels.
    solution = method.solve(sample)
    if solution.n_clusters:
        sample = sample.with_n_clusters(solution.n_clusters)
    tree = engine.checkpoint("tree", ClusterTree, partial(choosing.whole_tree, sample, solution))
    solution = replace(solution, tree=replace(tree, candidates=candidates or tree.candidates))

    # Label every row, and number the clusters.
    reference = _reference(sample, solution)
    labelled = _label_all_rows(job, blocks, scan, sample, solution, reference)
    numbers, report = _cluster_numbers(job, scan, sample, labelled)
    return _result(method, job, scan, sample, solution, reference, labelled, numbers, report)


@contextmanager
def open_job(
    method: Method,
    data: Dataset,
    progress: Progress | None,
    match: Any = None,
    samples: bool = True,
) -> Iterator[Job]:
    """Check the parameters, plan the memory, and open the engine.

    If `samples` is False, results that do not live in the driver may lack the large ones.
    """
    sampling = method.sampling(data)
    earlier = None if match is None else matching.earlier_model(match, data)
    followed = _followed_rows(data.n_samples, sampling)
    keeps_samples = samples or not followed
    needs = data_needs(method, data, samples)
    resume = choice("resume", method.resume, (True, False))
    store = method.store if isinstance(method.store, str | None) else str(method.store)
    identity = method.result_parameters() | {
        "method": type(method).__name__,
        "random_state": sampling.seed,
        "preprocess": sampling.preparations,
        "keeping samples": keeps_samples,
    }
    with (
        open_resources(method.executor, method.memory, method.n_threads) as resources,
        open_engine(resources, needs, store, identity, resume, progress) as engine,
    ):
        schema = Schema.of(data)
        yield Job(data, schema, sampling, resources, engine, followed, keeps_samples, earlier)


def data_needs(method: Method, data: Dataset, samples: bool = True) -> Needs:
    """Check every parameter against the data's shape, and predict the bytes of a fit."""
    sampling = method.sampling(data)
    shape = shape_of(data.views, sampling)
    needs = method.needs(shape)
    followed = _followed_rows(data.n_samples, sampling)
    if followed:
        of_sample = method.needs(replace(shape, n_input=followed.k))
        results = data.n_samples * (28 + 5 * data.n_views)
        needs = replace(of_sample, state=results + (needs if samples else of_sample).state)
    return replace(needs, state=needs.state + computed_bytes(data))


def _followed_rows(n_samples: int, sampling: Sampling) -> BottomK | None:
    """Return the rows that the driver keeps facts about, if that would take too much for all."""
    most = sampling.max_fit_rows or n_samples
    if is_huge(n_samples) and most < n_samples:
        return BottomK(max(most, choosing.SAMPLE_ROWS), sampling.seed, sampling.safeguards)
    return None


def _choose_n_clusters(method: Method, job: Job, scan: InputScan) -> tuple[Sampling, list[dict]]:
    """Return the sampling for the number of clusters, and the evidence if that was chosen."""
    if method.finds_n_clusters or not choosing.is_chosen(method.n_clusters):
        return job.sampling, []
    choose = partial(
        choosing.choose_n_clusters, method, job.resources, job.engine, scan, job.sampling
    )
    found = job.engine.checkpoint("number of clusters", Clusters, choose)
    sampling = method.sampling(job.data, int(found.labels.max()) + 1)
    return replace(sampling, seed=job.sampling.seed), found.candidates


def _label_all_rows(
    job: Job,
    blocks: InputBlocks,
    scan: InputScan,
    sample: FitSample,
    solution: Solution,
    reference: Reference,
) -> Labelled:
    """Label the input. The driver gets the labels of the scan's rows, and of the most repeated."""
    stored = solution.stored
    if stored:
        first = stored.label(**{name: each.cut(0, 1)() for name, each in stored.reads.items()})
    else:
        first = solution.model.label(sample.anchors.as_samples(np.arange(1), sample.preprocessing))
    wanted = {
        name: kind
        for name, kind in fields_of(first).items()
        if job.keeps_samples or name not in LARGE_FIELDS
    }
    wanted |= LEAF_FIELDS
    columns = None
    if "affinity" in wanted and solution.anchor_rows is not None:
        anchors = _anchor_indices(scan, solution, job)
        columns = np.searchsorted(anchors, scan.input_rows(solution.anchor_rows)).astype(np.int32)
        wanted["affinity"] = Field([len(anchors)], sparse=True)
    # The rows of a bottom-k sample lie so far apart that looking them up would save nothing.
    solved = None
    if stored and scan.origin is None:
        solved = Solved(stored, sample.rows)
    labeller = Labeller(
        sample.preprocessing,
        solution.model,
        wanted,
        columns,
        reference,
        solution.tree,
        _originals(sample),
    )
    labelled = label_input(job.engine, blocks, labeller, sample.n_clusters, solved, _watched(scan))
    labelled.warn_of_empty_rows()
    return labelled


def _originals(sample: FitSample) -> Originals:
    """Return the fitted samples that have repeats or near-duplicates, or may have."""
    scan = sample.scan
    hashes = scan.hashes(sample.rows)
    first = first_places(hashes)
    hashes = hashes[first]
    rows = scan.input_rows(sample.rows[first])
    if scan.origin is not None:  # A bottom-k sample does not show which of its rows repeat.
        return Originals(hashes, rows)
    others = np.delete(np.arange(len(scan.mask)), sample.rows[first])
    has_copies = np.isin(hashes, sample.preprocessing.merged_hashes(scan.hashes(others)))
    return Originals(hashes[has_copies], rows[has_copies])


def _reference(sample: FitSample, solution: Solution) -> Reference:
    """Return what every row is scored against: prototypes of the clusters."""
    stored = solution.stored
    step = sample.engine.block_rows
    n = len(sample.rows)
    labels = []
    # A few stored results are quick to read, so then far more rows than the anchors can serve.
    if stored and n <= MOST_EXACT_ROWS:
        for start in range(0, n, step):
            stop = min(start + step, n)
            reads = {name: each.cut(start, stop)() for name, each in stored.reads.items()}
            labels.append(stored.label(**reads).labels)
        index = sample.subsample[: sample.shape.sample_rows]
        if (sample.anchor_index[index] >= 0).all():
            members = sample.anchors.as_samples(sample.anchor_index[index], sample.preprocessing)
        else:
            members = read_prepared(sample, sample.rows[index])
        return Reference.of(members, np.concatenate(labels)[index])
    index = member_rows(sample.anchors.present.T > 0)
    members = sample.anchors.as_samples(index, sample.preprocessing)
    for start in range(0, len(index), step):
        some = members[start : start + step]
        labels.append(checked_arrays(label_only(solution.model, some, ()), len(some))["labels"])
    return Reference.of(members, np.concatenate(labels))


def _anchor_indices(scan: InputScan, solution: Solution, job: Job) -> np.ndarray:
    """Return the ascending input rows that the columns of the affinity stand for."""
    if solution.anchor_rows is None:
        return np.zeros(0, np.int64)
    if len(solution.anchor_rows) == len(scan.mask):  # A graph between all samples stays square.
        return np.arange(job.data.n_samples if job.keeps_samples else 0, dtype=np.int32)
    return np.sort(scan.input_rows(solution.anchor_rows))


def _watched(scan: InputScan) -> np.ndarray:
    if scan.origin is None:
        return np.arange(len(scan.mask), dtype=np.int32)
    return np.insert(scan.origin, scan.origin.searchsorted(scan.repeats.row), scan.repeats.row)


def _labels_at(scan: InputScan, labelled: Labelled, rows: Any) -> np.ndarray:
    """Return the labels of some input rows that are `_watched`, by the model's own numbers."""
    return labelled.watched[np.searchsorted(_watched(scan), rows)]


def _scan_labels(scan: InputScan, labelled: Labelled) -> np.ndarray:
    return _labels_at(scan, labelled, scan.input_rows(np.arange(len(scan.mask))))


def _cluster_numbers(
    job: Job, scan: InputScan, sample: FitSample, labelled: Labelled
) -> tuple[np.ndarray, dict[str, Any] | None]:
    """Number the clusters by falling size, or as an earlier fit did, and report on that match.

    The numbers end in -1, which keeps label -1 as it is.
    """
    labels = _scan_labels(scan, labelled)
    sizes = labelled.sizes
    # Rounding can renumber k-means' clusters, so equal sizes go by their first subsample row.
    first = np.full(len(sizes) + 1, len(labels))
    found, places = np.unique(labels[sample.rows[sample.subsample]], return_index=True)
    first[found] = places
    by_size = np.lexsort((first[:-1], -sizes))
    numbers = np.append(np.argsort(by_size), -1).astype(np.int32)
    if job.earlier is None:
        return numbers, None
    matched, report = matching.matched_numbers(
        job.earlier, job.data, job.engine, scan, numbers[labels], sizes[by_size]
    )
    numbers[:-1] = matched[numbers[:-1]]
    return numbers, report


def _result(
    method: Method,
    job: Job,
    scan: InputScan,
    sample: FitSample,
    solution: Solution,
    reference: Reference,
    labelled: Labelled,
    numbers: np.ndarray,
    report: dict[str, Any] | None,
) -> Fit:
    """Check the labels, and bring every sample's results to the driver."""
    learned = sample.preprocessing
    labels = _scan_labels(scan, labelled)
    assert solution.tree is not None
    tree = replace(solution.tree, leaf_sizes=labelled.leaf_sizes)
    if tree.candidates:
        choosing.warn_about_choice(method.n_clusters, sample.n_clusters, tree.candidates)
    checks = diagnostics.check_labels(method, sample, numbers[labels])
    if job.sampling.safeguards:
        cluster = _labels_at(scan, labelled, scan.repeats.row)
        diagnostics.warn_of_copies(scan.repeats.n_copies, cluster, labelled.sizes, numbers)
    uninformative = diagnostics.uninformative_views(sample, labels)
    results = labelled.numbered(numbers).without_confidence_in(uninformative, learned.views)

    is_used = np.isin(np.arange(len(scan.names)), learned.views)
    if "sample_view_weights" in results.sources:
        spread = partial(_with_ignored_views, is_used)
        results = results.with_source("sample_view_weights", spread, "sample_view_weights")
    numbered_tree = tree.renumbered(numbers)
    table = numbered_tree.level_table()
    results = results.with_level("levels", table)
    levels = [f"level_{level}" for level in range(table.shape[1])]
    for name, column in zip(levels, table.T, strict=True):
        results = results.with_level(name, column)
    job.engine.report("collecting labels", 0, 1)
    collect = results.collect if job.collects else results.uncollected
    arrays = {name: collect(name) for name in labelled.group.fields if name != "labels"}
    results = _with_original_ids(results, arrays["duplicate_of"], job.data)
    weights = learned.view_weights if solution.view_weights is None else solution.view_weights
    weights = spread_rows(np.asarray(weights, np.float64), is_used)
    kinds = {v: each.kind for v, each in zip(learned.views, learned.preparations, strict=True)}
    preprocess = [kinds.get(v) for v in range(len(scan.names))]
    choices = {
        "preprocess": dict(zip(scan.names, preprocess, strict=True)),
        "n_clusters": sample.n_clusters,
        "n_fitted_rows": sample.shape.n,
    }
    return Fit(
        predictor=Predictor(
            job.schema,
            sample.shape,
            learned,
            solution.model,
            numbers,
            scan.digest,
            sample.anchors,
            tree,
            reference,
            draw_donors(sample),
        ),
        columns=results.columns(cluster="labels", confidence="confidence"),
        annotations=results.columns(
            **{name: name for name in levels},
            duplicate_of="original_id",
            outlier_score="novelty",
            mismatch_score="mismatch",
        ),
        levels_=collect("levels"),
        level_=numbered_tree.level,
        level_evidence_=numbered_tree.evidence,
        leaves_=arrays.pop("leaves"),
        labels_=results.collect("labels"),
        confidence_=arrays.pop("confidence"),
        duplicate_of_=arrays.pop("duplicate_of"),
        outlier_scores_=arrays.pop("novelty"),
        mismatch_scores_=arrays.pop("mismatch"),
        embedding_=arrays.pop("embedding", None),
        affinity_=arrays.pop("affinity", None),
        mask_=arrays.pop("mask"),
        more={f"{name}_": rows for name, rows in arrays.items()} | solution.attributes,
        n_clusters_=sample.n_clusters,
        candidates_=tree.candidates,
        choices_=choices | solution.choices,
        anchor_indices_=_anchor_indices(scan, solution, job),
        view_names_=list(scan.names),
        view_weights_=weights / weights.sum(),
        preprocess_=preprocess,
        silent_views_=uninformative,
        checks_=checks,
        matching_=report,
        history_=solution.history,
        n_iter_=len(solution.history),
        converged_=bool(solution.converged),
        sieved_rows_=scan.origin,
        id_hashes_=None if job.followed else hash_ids(job.data.per_sample("ids")),
    )


def _with_original_ids(results: Labelled, duplicate_of: np.ndarray, data: Dataset) -> Labelled:
    """Add "original_id": as text, the id of the sample that stands for each, or ""."""
    pieces = released_pieces(duplicate_of)
    rows = reduce(np.union1d, (piece[piece >= 0] for piece in pieces), np.array([-1]))
    ids = data.per_sample("ids")[rows[1:]] if len(rows) > 1 else []
    texts = np.array(["", *map(str, ids)], object)
    return results.with_source("original_id", partial(_look_up, rows, texts), "duplicate_of")


def _look_up(keys: np.ndarray, values: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    return values[np.searchsorted(keys, wanted)]


def _with_ignored_views(is_used: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Give each sample the weight 0 for the views that the fit ignored."""
    return spread_rows(weights.T, is_used).T
