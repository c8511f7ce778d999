"""What a fit leaves for new samples, and the passes over those."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from dmvc.data.dataset import Dataset
from dmvc.data.views import is_dask
from dmvc.errors import InputError
from dmvc.graph.anchors import Anchors
from dmvc.methods import new_batches, query_check
from dmvc.methods.contract import Method, Model
from dmvc.methods.donors import Donors
from dmvc.methods.labelling import (
    BASIC_FIELDS,
    LEAF_FIELDS,
    Labelled,
    Labeller,
    fields_of,
    label_input,
)
from dmvc.methods.novelty import Reference, member_rows
from dmvc.parameters import whole
from dmvc.partition.tree import ClusterTree
from dmvc.preprocessing.blocks import InputBlocks
from dmvc.preprocessing.prepared import Preprocessing
from dmvc.preprocessing.scan import BottomK, InputScan, scan_input
from dmvc.preprocessing.schema import Schema
from dmvc.preprocessing.sizing import Shape
from dmvc.runtime.columns import Columns
from dmvc.runtime.engine import Engine, Progress
from dmvc.runtime.resources import Resources, open_engine, open_resources
from dmvc.runtime.stores import Field

#: The new rows that are compared with the fit, with room for views that only some of them have.
_CHECKED_ROWS = BottomK(4 * query_check.PROBED_ROWS, seed=0, distinct=True)


@dataclass(frozen=True)
class Predictor:
    """A fit's views and sizes, its preprocessing, and its method's `Model`."""

    schema: Schema
    shape: Shape
    preprocessing: Preprocessing
    model: Any
    #: The model's cluster k is called ``cluster_numbers[k]``. The last entry is -1.
    cluster_numbers: np.ndarray
    #: A fingerprint of the data that was fitted.
    data_digest: str
    #: The fitted samples that new batches are corrected against.
    anchors: Anchors
    #: By the model's own cluster numbers. Models of formats 1 and 2 have none.
    tree: ClusterTree | None
    #: See `reference`. Those models have none either.
    fitted_reference: Reference | None
    #: What `dmvc.impute` needs for new samples. Those models, and fits of one view, have none.
    donors: Donors | None

    @cached_property
    def numbered_tree(self) -> ClusterTree:
        """The tree by the clusters' final numbers."""
        if self.tree is None:
            raise InputError(
                "this model was saved before dmvc kept a cluster tree, so it has only one level; "
                "fit it again, with match= or --match to keep its numbers"
            )
        return self.tree.renumbered(self.cluster_numbers)

    @cached_property
    def reference(self) -> Reference:
        """What novelty is measured against."""
        reference = self.fitted_reference
        if reference is None:
            index = member_rows(self.anchors.present.T > 0)
            members = self.anchors.as_samples(index, self.preprocessing)
            reference = Reference.of(members, np.zeros(len(index), int))
        return replace(reference, clusters=None)

    def match(self, X: Any, mask: Any) -> tuple[Dataset, list[int] | None]:
        """Return new samples with the fit's features, and which of the fit's views they have.

        None stands for all of them, in the fit's order.
        """
        if isinstance(X, Dataset) and mask is None and self.schema.has_same_features(X):
            return X, self.schema.places(X)
        learned = self.preprocessing
        preparations = dict(zip(learned.views, learned.preparations, strict=True))
        return self.schema.match(X, mask, preparations), None

    def fields(self, names: Sequence[str]) -> dict[str, Field]:
        """Return how some arrays of the model's `Labelling` are stored."""
        known = BASIC_FIELDS | LEAF_FIELDS
        if not known.keys() >= set(names):
            one = self.anchors.as_samples(np.arange(1), self.preprocessing)
            known = fields_of(self.model.label(one))
        for name in names:
            if name not in known:
                raise InputError(f"this method gives samples no {name}")
        return {name: known[name] for name in names}


class FittedMethod(Method, Protocol):
    """An estimator that has been fitted or loaded."""

    predictor: Predictor
    silent_views_: list[str]
    level_: int
    levels_: np.ndarray


class Passes(NamedTuple):
    """Some samples, and the engine for a fitted method's passes over them."""

    resources: Resources
    engine: Engine
    blocks: InputBlocks


@contextmanager
def open_passes(
    method: FittedMethod,
    data: Dataset,
    places: list[int] | None = None,
    progress: Progress | None = None,
    store: str | None = None,
    row_bytes: int = 0,
    schema: Schema | None = None,
) -> Iterator[Passes]:
    """Make some samples ready for passes, which store `row_bytes` of results for each.

    `store` is for this work alone. It keeps what another try can use. A `schema` other than the
    fit's numbers more batches.
    """
    predictor = method.predictor
    state = data.n_samples * (row_bytes + len(predictor.schema.names)) + computed_bytes(data)
    needs = replace(method.needs(predictor.shape), n_rows=data.n_samples, driver=0, state=state)
    identity = method.result_parameters() | {"the model": predictor.data_digest}
    with (
        open_resources(method.executor, method.memory, method.n_threads) as resources,
        open_engine(resources, needs, store, identity, store is not None, progress) as engine,
    ):
        blocks = InputBlocks.of(engine, data, schema or predictor.schema, places)
        yield Passes(resources, engine, blocks)


def scan_new(
    predictor: Predictor, engine: Engine, blocks: InputBlocks, schema: Schema
) -> tuple[InputScan, Preprocessing]:
    """Check new samples, and return how to prepare them, with any new batches corrected."""
    learned = predictor.preprocessing
    n_fitted = len(predictor.schema.batches)
    n_new = len(schema.batches) - n_fitted
    scan = scan_input(engine, blocks, new_batches.rows_to_scan(n_new) if n_new else _CHECKED_ROWS)
    scan = scan.only(learned.views)
    if n_new:
        room = predictor.shape.sample_rows
        anchors = predictor.anchors
        learned = new_batches.with_new_batches(engine, scan, learned, anchors, n_fitted, room)
    return scan, learned


@contextmanager
def label_new(
    method: FittedMethod,
    X: Any,
    mask: Any,
    names: Sequence[str],
    progress: Progress | None,
    store: str | None,
    model: Model | None = None,
    level: int | None = None,
) -> Iterator[Labelled]:
    """Yield the named results of new samples: "novelty", and arrays of a `Labelling`.

    Another `model` than the fit's keeps its own numbers for its labels. With a `level`, the
    labels are those of that level.
    """
    predictor = method.predictor
    used = predictor.preprocessing.views
    table = _level_table(method, level)
    fields = predictor.fields([name for name in names if name != "novelty"])
    if table is not None:
        fields |= LEAF_FIELDS
    reference = predictor.reference if "novelty" in names else None
    tree = None if table is None else predictor.tree
    row_bytes = 12 + 8 * len(predictor.schema.names)
    row_bytes += sum(4 * int(np.prod(each.row_shape)) for each in fields.values())
    data, places = predictor.match(X, mask)
    schema = predictor.schema.with_batches_of(data)
    passes = open_passes(method, data, places, progress, store, row_bytes, schema)
    with passes as (_, engine, blocks):
        # One pass checks and labels the rows, unless new batches must be learned from them first.
        is_one_pass = len(schema.batches) == len(predictor.schema.batches)
        learned = predictor.preprocessing
        identity = f"{blocks.n_rows} rows"
        if not is_one_pass:
            scan, learned = scan_new(predictor, engine, blocks, schema)
            identity = scan.digest
        if engine.checkpoints:
            engine.checkpoints.bind_data(f"{identity} {sorted(names)} {sorted(fields)}")
        labeller = Labeller(
            learned,
            model or predictor.model,
            fields,
            reference=reference,
            tree=tree,
            is_first_pass=is_one_pass,
        )
        with engine.checkpoints.checking_input() if engine.checkpoints else nullcontext():
            found = label_input(engine, blocks, labeller)
        if is_one_pass:
            scan = found.scan(_CHECKED_ROWS).only(used)
        if fields:
            found.warn_of_empty_rows()
            query_check.warn_if_unlike(engine, scan, blocks.id_of, predictor.reference, learned)
        if "confidence" in fields:
            found = found.without_confidence_in(method.silent_views_, used)
        if table is not None:
            found = found.with_level("labels", table)
        elif "labels" in fields and not model:
            found = found.numbered(predictor.cluster_numbers)
        yield found


@contextmanager
def predicted_columns(
    method: FittedMethod,
    data: Dataset,
    progress: Progress | None = None,
    scored: bool = False,
    store: str | None = None,
    level: int | None = None,
) -> Iterator[Columns]:
    """Yield each sample's "cluster" and "confidence" and, if `scored`, its "novelty"."""
    columns = {"cluster": "labels", "confidence": "confidence"}
    if scored:
        columns["novelty"] = "novelty"
    names = list(columns.values())
    with label_new(method, data, None, names, progress, store, level=level) as found:
        yield found.columns(**columns)


def _level_table(method: FittedMethod, level: int | None) -> np.ndarray | None:
    """Return each leaf's cluster at a level, or None if that is the recommended one."""
    if level is None or checked_level(method, level) == method.level_:
        return None
    return method.predictor.numbered_tree.level_table()[:, level]


def checked_level(method: FittedMethod, level: Any) -> int:
    """Return a level's column in ``levels_``. A negative one counts from the finest."""
    count = method.levels_.shape[1]
    if whole("level", level, -count) >= count:
        raise InputError(f"level is {level}, and the model has the levels 0 to {count - 1}")
    return int(level) % count


def computed_bytes(data: Dataset) -> int:
    """Return the bytes of the Dask arrays, which are computed once, into the store."""
    return sum(view.nbytes for view in data.views if is_dask(view))
