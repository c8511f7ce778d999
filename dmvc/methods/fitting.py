"""A fit, as the chain of its stages."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from dmvc.data.dataset import Dataset
from dmvc.data.views import is_dask
from dmvc.graph.sample import FitSample, draw_fit_sample
from dmvc.methods import choosing, diagnostics, silent_views
from dmvc.methods.contract import Solution
from dmvc.methods.labelling import label_input
from dmvc.methods.predictor import Predictor
from dmvc.parameters import choice
from dmvc.preprocessing.scan import InputScan, scan_input
from dmvc.preprocessing.schema import Schema
from dmvc.preprocessing.sizing import Sampling, shape_of
from dmvc.runtime.columns import Columns
from dmvc.runtime.engine import Engine, Progress
from dmvc.runtime.memmap import join_dense, join_sparse
from dmvc.runtime.planning import Needs
from dmvc.runtime.resources import Resources, open_engine, open_resources, passing_store, replan

if TYPE_CHECKING:
    from dmvc.methods.base import MultiViewClustering

#: Fitted attributes that grow with n x something, and are memory-mapped if they do not fit.
LARGE_ATTRIBUTES = ("embedding_", "affinity_")


@contextmanager
def run_fit(
    method: "MultiViewClustering", data: Dataset, progress: Progress | None
) -> Iterator[dict]:
    """Yield the fitted attributes. The run can be resumed until the block ends."""
    schema, sampling = Schema.of(data), method.sampling(data)
    with _open_run(method, data, sampling, progress) as (resources, engine):
        scan = scan_input(engine, data, schema.batch_codes(data))
        digest = scan.digest()
        if engine.checkpoints:
            engine.checkpoints.bind_data(digest)
        candidates: list[dict] = []
        if choosing.is_chosen(method.n_clusters) and not method.finds_n_clusters:
            gather = partial(choosing.gather_evidence, method, resources, engine, scan, sampling)
            candidates = engine.checkpoint("candidates", list, gather)
            best = choosing.best_candidate(candidates, method.n_clusters)
            sampling = replace(method.sampling(data, best), seed=sampling.seed)
        sample = draw_fit_sample(engine, scan, sampling)  # preprocess, weigh views, choose anchors
        replan(engine, resources, method.needs(sample.shape))
        diagnostics.warn_about_parameters(method, sample.shape)
        diagnostics.warn_about_rows(sample, data.ids)
        solution = method.solve(sample)  # build the graph, refine it, partition it
        if solution.n_clusters:
            sample = replace(sample, shape=replace(sample.shape, n_clusters=solution.n_clusters))
        fitted = _per_sample(sample, solution) | _of_the_fit(sample, solution, scan)
        numbers = _numbers_by_size(fitted["labels_"], sample)
        fitted["labels_"] = numbers[fitted["labels_"]]
        fitted["checks_"] = diagnostics.check_labels(sample, fitted["labels_"])
        _note_what_views_say(fitted, sample, data)
        learned = (sample.shape, sample.preprocessing, solution.model, numbers)
        predictor = Predictor(schema, *learned, digest, sample.anchors)
        columns = Columns.of(engine, cluster=fitted["labels_"], confidence=fitted["confidence_"])
        yield fitted | {"candidates_": candidates, "predictor": predictor, "columns": columns}


def data_needs(method: "MultiViewClustering", data: Dataset) -> Needs:
    """Check every parameter against the data's shape, and predict the bytes of a fit."""
    needs = method.needs(shape_of(data.views, method.sampling(data)))
    return replace(needs, state=needs.state + _computed_bytes(data))


@contextmanager
def scanned(
    method: "MultiViewClustering", data: Dataset, schema: Schema, progress: Progress | None = None
) -> Iterator[tuple[Resources, Engine, InputScan]]:
    """Open an engine for passes of a fitted method over some samples, and check their values."""
    shape = replace(method.predictor.shape, n_input=data.n_samples)
    sizes: dict = {
        "n_rows": data.n_samples,
        "driver": shape.scan_bytes,
        "state": _computed_bytes(data),
    }
    with (
        open_resources(method.executor, method.memory, method.n_threads) as resources,
        passing_store(method.store) as store,
        open_engine(
            resources, replace(method.needs(shape), **sizes), store, {}, False, progress
        ) as engine,
    ):
        yield resources, engine, scan_input(engine, data, schema.batch_codes(data))


@contextmanager
def _open_run(
    method: "MultiViewClustering", data: Dataset, sampling: Sampling, progress: Progress | None
) -> Iterator[tuple[Resources, Engine]]:
    needs, resume = data_needs(method, data), choice("resume", method.resume, (True, False))
    identity = method.result_parameters() | {"method": type(method).__name__}
    identity |= {"random_state": sampling.seed, "preprocess": sampling.preparations}
    store = method.store if isinstance(method.store, str | None) else str(method.store)
    with (
        open_resources(method.executor, method.memory, method.n_threads) as resources,
        open_engine(resources, needs, store, identity, resume, progress) as engine,
    ):
        yield resources, engine


def _per_sample(sample: FitSample, solution: Solution) -> dict[str, Any]:
    engine, group = sample.engine, label_input(sample, solution)
    fitted = dict.fromkeys(LARGE_ATTRIBUTES)
    for name, field in group.fields.items():
        join = join_sparse if field.sparse else join_dense
        room = engine.spare_bytes if f"{name}_" in LARGE_ATTRIBUTES else 2**62
        fitted[f"{name}_"] = join(engine.blocks(group, name), room)
    return fitted


def _of_the_fit(sample: FitSample, solution: Solution, scan: InputScan) -> dict[str, Any]:
    learned, weights = sample.preprocessing, np.zeros(len(scan.names))
    weights[learned.views] = (
        learned.view_weights if solution.view_weights is None else solution.view_weights
    )
    kinds = {v: each.kind for v, each in zip(learned.views, learned.preparations, strict=True)}
    return {
        "n_clusters_": sample.n_clusters,
        "anchor_indices_": np.sort(
            sample.rows[:0] if solution.anchor_rows is None else solution.anchor_rows
        ),
        "view_weights_": weights / weights.sum(),
        "view_names_": list(scan.names),
        "preprocess_": [kinds.get(v) for v in range(len(scan.names))],
        "mask_": scan.mask,
        "history_": solution.history,
        "n_iter_": len(solution.history),
        "converged_": bool(solution.converged),
    } | solution.attributes


def _note_what_views_say(fitted: dict[str, Any], sample: FitSample, data: Dataset) -> None:
    """Add the silent views, lower the confidence by them, and give ignored views weight 0."""
    learned, scan, confidence = sample.preprocessing, sample.scan, fitted["confidence_"]
    silent = silent_views.find_silent(sample.anchors, learned, fitted["labels_"], scan.names)
    silent_views.doubt_unplaced(confidence, scan.mask, scan.names, silent, data.ids)
    fitted["silent_views_"] = silent
    if "sample_view_weights_" in fitted and len(learned.views) < data.n_views:
        weights = np.zeros((data.n_samples, data.n_views), np.float32)
        weights[:, learned.views] = fitted["sample_view_weights_"]
        fitted["sample_view_weights_"] = weights


def _numbers_by_size(labels: np.ndarray, sample: FitSample) -> np.ndarray:
    """Return each cluster's number by falling size, and a last -1 that keeps label -1 as it is."""
    sizes = np.bincount(labels + 1, minlength=sample.n_clusters + 1)[1:]
    # Rounding can renumber k-means' clusters, so equal sizes go by their first subsample row.
    first = np.full(len(sizes) + 1, len(labels))
    found, places = np.unique(labels[sample.rows[sample.subsample]], return_index=True)
    first[found] = places
    return np.append(np.argsort(np.lexsort((first[:-1], -sizes))), -1).astype(np.int32)


def _computed_bytes(data: Dataset) -> int:
    return sum(view.nbytes for view in data.views if is_dask(view))
