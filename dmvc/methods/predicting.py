"""Label new samples for writing: by the workers alone, if there are very many."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from dmvc.data.dataset import Dataset
from dmvc.data.limits import is_huge
from dmvc.methods import diagnostics, novelty
from dmvc.methods.fitting import computed_bytes
from dmvc.methods.streaming import BASIC_FIELDS, Labeller, label_stream
from dmvc.preprocessing.stream import InputStream
from dmvc.runtime.columns import Columns
from dmvc.runtime.engine import Progress, local_engine
from dmvc.runtime.resources import open_engine, open_resources
from dmvc.runtime.stores import Field

if TYPE_CHECKING:
    from dmvc.methods.base import MultiViewClustering


def can_stream(method: "MultiViewClustering", data: Any) -> bool:
    """Tell whether some samples are very many, and have their features as the model has them."""
    is_many = isinstance(data, Dataset) and is_huge(data.n_samples)
    return is_many and method.predictor.schema.has_same_features(data)


@contextmanager
def open_stream(
    method: "MultiViewClustering",
    data: Dataset,
    progress: Progress | None,
    store: str | None,
    places: list[int] | None = None,
) -> Iterator[tuple[InputStream, Any]]:
    """Yield the stream of some samples, and its engine, which goes on from what `store` holds."""
    predictor, n = method.predictor, data.n_samples
    sizes: dict = {"n_rows": n, "driver": 0, "state": 12 * n + computed_bytes(data)}
    identity = method.result_parameters() | {"the model": predictor.data_digest}
    with (
        open_resources(method.executor, method.memory, method.n_threads) as resources,
        open_engine(
            resources,
            replace(method.needs(predictor.shape), **sizes),
            store,
            identity,
            store is not None,
            progress,
        ) as engine,
    ):
        yield InputStream.of(engine, data, predictor.schema, places), engine


@contextmanager
def predicted_columns(
    method: "MultiViewClustering",
    data: Dataset,
    progress: Progress | None = None,
    scored: bool = False,
    store: str | None = None,
) -> Iterator[Columns]:
    """Yield each sample's "cluster" and "confidence" and, if `scored`, its "novelty".

    `store` is for this work alone. Of very many samples, it keeps what another try can use.
    """
    if not can_stream(method, data):
        method = copy(method).set_params(store=store)
        labels, confidence = method.predict(data, return_confidence=True, progress=progress)
        more = {"novelty": method.novelty(data, progress=progress)} if scored else {}
        yield Columns.of(local_engine(), cluster=labels, confidence=confidence, **more)
        return
    predictor, places = method.predictor, method.predictor.schema.places(data)
    with open_stream(method, data, progress, store, places) as (stream, engine):
        sieved = stream.sieve(4 * novelty.PROBED_ROWS, 0, True)
        if engine.checkpoints:
            engine.checkpoints.bind_data(f"{sieved.digest} {scored}")
        scan = sieved.scan.only(predictor.preprocessing.views)
        ids = diagnostics.IdsAt(data, sieved.scan)
        novelty.warn_if_unlike(engine, scan, ids, predictor.reference)
        labeller = Labeller(
            predictor.preprocessing,
            predictor.model,
            len(predictor.cluster_numbers) - 1,
            BASIC_FIELDS | ({"novelty": Field([])} if scored else {}),
            engine.block_rows,
            watched=np.zeros(0, int),
            silent=getattr(method, "silent_views_", []),
            reference=predictor.reference if scored else None,
        )
        labelled = label_stream(stream, labeller, engine)
        yield labelled.columns(predictor.cluster_numbers)
