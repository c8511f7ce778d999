"""The views that a model was fitted on, and how the views of new samples are matched to them."""

import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from dmvc.data.checks import observed_rows
from dmvc.data.dataset import Dataset, default_names
from dmvc.data.encoding import listed
from dmvc.data.views import (
    LazyView,
    Matrix,
    View,
    is_dask,
    is_sparse,
    iter_pieces,
    rows_of,
    stack_rows,
)
from dmvc.errors import DataWarning, InputError
from dmvc.io.coerce import as_dataset
from dmvc.io.names import spelled_as
from dmvc.preprocessing.kinds import ASSAYS
from dmvc.preprocessing.preparation import Preparation
from dmvc.runtime.serialization import stored_as

#: Users drop the genes and peaks that hardly any of their cells have.
_FILTERED = ("rna", "atac")


@dataclass(frozen=True)
class _Alignment:
    """Makes the fit's column j from column ``columns[j]`` times ``factors[j]``."""

    columns: np.ndarray
    factors: np.ndarray
    #: Per column of categories: the features of its new values, and those of the fit.
    unseen: list[tuple[list[int], list[int]]]

    def __call__(self, given: Matrix) -> Matrix:
        rows = given[:, self.columns] * self.factors
        for new, known in self.unseen:
            has = np.flatnonzero(given[:, new].sum(axis=1) > 0)
            cells = np.repeat(has, len(known)), np.tile(known, len(has))
            rows = rows + sparse.csr_array((np.full(len(cells[0]), np.nan), cells), rows.shape)
        if is_sparse(rows):
            rows = sparse.csr_array(rows).sorted_indices()
            rows.eliminate_zeros()
        return rows


class _Aligned(LazyView):
    def __init__(self, view: View, alignment: _Alignment) -> None:
        self.wrapped = view
        self._alignment = alignment
        self.shape = (view.shape[0], len(alignment.columns))
        self.dtype = np.result_type(view.dtype, np.float32)
        self.chunks = getattr(view, "chunks", None)
        if is_sparse(view):
            self.nnz = view.nnz

    def read(self, start: int, stop: int) -> Matrix:
        return self.take(np.arange(start, stop))

    def take(self, rows: np.ndarray) -> Matrix:
        # The given view may be far wider than the fit's, which a block's size follows.
        n_pieces = max(self.wrapped.shape[1] // self.shape[1], 1) if len(rows) else 1
        pieces = np.array_split(rows, min(n_pieces, max(len(rows), 1)))
        return stack_rows([self._alignment(rows_of(self.wrapped, piece)) for piece in pieces])


def aligned(
    name: str,
    view: View,
    observed: np.ndarray,
    given: Sequence[str],
    known: Sequence[str],
    prepared: Preparation | None,
) -> tuple[View, np.ndarray]:
    """Return a view with the `known` features in their order, and the rows that it still has.

    A feature that it lacks is empty or 0, as `_stand_in` decides. A category that the fit did not
    see is empty.
    """
    alignment = _alignment(name, view, given, known, prepared)
    observed = observed.copy()
    counts = np.zeros(len(alignment.unseen), int)
    for start, piece in iter_pieces(view):
        has = observed[start : start + piece.shape[0]]
        counts += np.array([(piece[has][:, new] > 0).sum() for new, _ in alignment.unseen], int)
        has[has] = observed_rows(alignment(piece[has]), None, name, start + np.flatnonzero(has))
    for (new, old), count in zip(alignment.unseen, counts, strict=True):
        if count:
            warnings.warn(
                f"{count:,} samples of view {name!r} have a category that the fit did not see "
                f"({listed(given[at] for at in new)}), which counts as an empty cell; the fit had "
                f"{listed(known[at] for at in old)}",
                DataWarning,
                stacklevel=2,
            )
    lazy = _Aligned(view, alignment)
    if is_dask(view):
        whole_rows = view.rechunk({1: -1})
        chunks = (whole_rows.chunks[0], lazy.shape[1:])
        return whole_rows.map_blocks(alignment, chunks=chunks, dtype=lazy.dtype), observed
    return lazy, observed


def _alignment(
    name: str, view: View, given: Sequence[str], known: Sequence[str], prepared: Preparation | None
) -> _Alignment:
    position = {feature: at for at, feature in enumerate(given)}
    if len(position) < len(given) or len(set(known)) < len(known):
        raise InputError(f"view {name!r} repeats feature names, so they must keep their order")
    columns = np.array([position.get(feature, -1) for feature in known])
    factors = np.where(columns < 0, np.nan, 1).astype(np.float32)

    given_levels = _levels(given)
    known_levels = _levels(known)
    fitted = set(known)
    unseen = []
    for column in given_levels.keys() & known_levels.keys():
        # A category that no new sample falls into is 0, or empty where its siblings are.
        lacking = [at for at in known_levels[column] if columns[at] < 0]
        columns[lacking] = given_levels[column][0]
        factors[lacking] = 0
        new = [at for at in given_levels[column] if given[at] not in fitted]
        if new:
            unseen.append((new, known_levels[column]))

    absent = columns < 0
    if absent.any():
        problem = (
            f"view {name!r} lacks {absent.sum()} of the model's {len(known)} features, "
            f"such as {known[int(absent.argmax())]!r}"
        )
        if absent.all():
            raise InputError(f"{problem}; it has {listed(given[:3])}, so name them as in the fit")
        if _lost_share(absent, prepared) > 0.5:
            raise InputError(f"{problem}, which is over half of what the model uses")
        stand_in = _stand_in(view, prepared)
        factors[absent] = stand_in
        fate = "0" if stand_in == 0 else "empty cells"
        warnings.warn(f"{problem}; they count as {fate}", DataWarning, stacklevel=2)
    return _Alignment(np.maximum(columns, 0), factors, sorted(unseen))


def _lost_share(absent: np.ndarray, prepared: Preparation | None) -> float:
    """Return the share of a view that is absent. Of genes and peaks, that of the counts in use."""
    if prepared is None or prepared.kind not in _FILTERED:
        return float(absent.mean())
    used = prepared.selected
    return float(np.average(absent[prepared.varying[used]], weights=prepared.fill[used]))


def _stand_in(view: View, prepared: Preparation | None) -> float:
    """Return 0 or NaN for a feature that a view lacks."""
    kind = prepared.kind if prepared else None
    # Antibodies are stored as sparse too, but are seldom 0. NaN would make other such views dense.
    return 0 if kind in _FILTERED or (is_sparse(view) and kind != "adt") else np.nan


def _levels(features: Sequence[str]) -> dict[str, list[int]]:
    """Return the positions of the encoded categories, ``column=value``, by column."""
    levels = defaultdict(list)
    for at, feature in enumerate(features):
        if "=" in feature:
            levels[feature.partition("=")[0]].append(at)
    return levels


@stored_as("names widths features batches")
@dataclass(frozen=True)
class Schema:
    """Names and widths of the views, names of their features where known, and of the batches."""

    names: list[str]
    widths: list[int]
    features: list[list[str] | None]
    batches: list[str]

    @classmethod
    def of(cls, data: Dataset) -> "Schema":
        """Describe the data of a fit."""
        features = [None if each is None else list(map(str, each)) for each in data.feature_names]
        batches = [] if data.batches is None else sorted(set(_batch_names(data)) - {""})
        if len(batches) > 1 and len(batches) == sum(map(bool, _batch_names(data))):
            raise InputError(
                f"each of the {len(batches):,} batches has one sample, so there is no batch effect "
                "to measure; name a column that groups the samples, or none"
            )
        return cls(data.view_names, [view.shape[1] for view in data.views], features, batches)

    def with_batches_of(self, data: Dataset) -> "Schema":
        """Return the schema with the new batches of some samples after the fit's."""
        names = set() if data.batches is None else set(_batch_names(data))
        return replace(self, batches=self.batches + sorted(names - {"", *self.batches}))

    def batch_codes(self, data: Dataset) -> np.ndarray:
        """Return each sample's batch as a number, or -1 where it is not one of the fit's."""
        if not self.batches:
            return np.full(data.n_samples, -1, np.int32)
        code = {name: at for at, name in enumerate(self.batches)}
        names = [""] * data.n_samples if data.batches is None else _batch_names(data)
        codes = np.array([code.get(name, -1) for name in names], np.int32)
        unknown = int((codes < 0).sum())
        if unknown:
            message = (
                f"{unknown} samples are of no known batch, and are centred on all batches; name "
                "their batch with --batch, or in the Dataset, to have it corrected"
            )
            warnings.warn(message, DataWarning, stacklevel=2)
        return codes

    def match(self, given: Any, mask: Any, prepared: Mapping[int, Preparation]) -> Dataset:
        """Return new samples with the fit's views and features, given the preparations by view."""
        if isinstance(given, list | tuple) and any(view is None for view in given):
            if len(given) != len(self.names):
                raise InputError(f"{len(given)} views were given; the model has {self.names}")
            if mask is not None:
                mask = np.asarray(mask)[:, [view is not None for view in given]]
            given = dict(zip(self.names, given, strict=True))
        if isinstance(given, Mapping):
            given = {name: view for name, view in given.items() if view is not None}
            for name in given:
                if str(name) not in self.names:
                    raise InputError(f"the model has no view {name!r}; it has {self.names}")
        data = as_dataset(given, mask)
        assays = [v for v, each in prepared.items() if each.kind in ASSAYS]
        places = self.places(data, isinstance(given, Mapping), assays)
        views: list[View] = [sparse.csr_array((data.n_samples, width)) for width in self.widths]
        # Views that were not given need a mask, since their empty rows would be data.
        full_mask = np.zeros((data.n_samples, len(views)), bool)
        for at, v in enumerate(places):
            views[v], full_mask[:, v] = self._aligned(v, data, at, prepared.get(v))
        return data.replace(views=views, mask=full_mask, view_names=self.names, feature_names=None)

    def has_same_features(self, data: Dataset) -> bool:
        """Tell whether each view of new samples can be used as it is, without aligning it."""
        with warnings.catch_warnings(action="ignore", category=DataWarning):
            try:
                places = self.places(data)
            except InputError:
                return False
        return all(
            view.shape[1] == self.widths[v]
            and (names is None or self.features[v] in (None, list(map(str, names))))
            for v, view, names in zip(places, data.views, data.feature_names, strict=True)
        )

    def places(self, data: Dataset, named: bool = False, assays: Sequence[int] = ()) -> list[int]:
        """Match each view by its name, else by its features' names, else by position or width.

        Of the `assays`, a view may have far more or far fewer features than the fit had.
        """
        named = named or data.view_names != default_names(data.n_views)
        places: dict[int, int] = {}

        def settle(options: list[list[int]]) -> None:
            """Place each view that has one free option, which no other view has alone."""
            free = {at: set(own) - {*places.values()} for at, own in enumerate(options)}
            only = {at: own.pop() for at, own in free.items() if len(own) == 1 and at not in places}
            places.update({at: v for at, v in only.items() if [*only.values()].count(v) == 1})

        for spelled in (str, str.casefold) if named else ():
            known = list(map(spelled, self.names))
            settle([_positions(known, spelled(name)) for name in data.view_names])
        if len(places) < data.n_views:
            settle([self._sharing_features(names) for names in data.feature_names])
        if len(places) < data.n_views:
            settle([[v for v in assays if self._overlaps(v, own)] for own in data.feature_names])
        widths = [view.shape[1] for view in data.views]
        settle([_positions(self.widths, width) for width in widths])
        left = [at for at in range(data.n_views) if at not in places]
        if left and (widths != self.widths or any(at != v for at, v in places.items())):
            given = dict(zip(data.view_names, widths, strict=True))
            raise InputError(
                "cannot tell which of the model's views, with widths "
                f"{dict(zip(self.names, self.widths, strict=True))}, these are: {given}; "
                "give them the same names and features"
            )
        if left and named:
            pairs = ", ".join(f"{data.view_names[at]!r} as {self.names[at]!r}" for at in left)
            warnings.warn(
                f"views of equal width are matched by their order alone: {pairs}; to be sure, give "
                "them the model's names (NAME=FILE)",
                DataWarning,
                stacklevel=2,
            )
        return [places.get(at, at) for at in range(data.n_views)]

    def _sharing_features(self, names: Any) -> list[int]:
        shares = []
        for known in self.features:
            given = _in_spelling_of(names, known)
            shares.append(len(given.intersection(known)) / len(given.union(known)) if known else 0)
        return [v for v, share in enumerate(shares) if share > 0.5 and share == max(shares)]

    def _overlaps(self, v: int, names: Any) -> bool:
        # anndata numbers the features that have no names.
        known = {name for name in self.features[v] or () if not name.isdecimal()}
        given = _in_spelling_of(names, self.features[v])
        return 2 * len(given & known) > min(len(given), len(known))

    def _aligned(
        self, v: int, data: Dataset, at: int, prepared: Preparation | None
    ) -> tuple[View, np.ndarray]:
        name = self.names[v]
        known = self.features[v]
        view = data.views[at]
        names = data.feature_names[at]
        if known is not None and names is not None and list(map(str, names)) != known:
            return aligned(name, view, data.mask[:, at], spelled_as(names, known), known, prepared)
        if view.shape[1] != self.widths[v]:
            raise InputError(
                f"view {name!r} has {view.shape[1]} features; the model has {self.widths[v]}"
            )
        return view, data.mask[:, at]


def _in_spelling_of(names: Any, known: list[str] | None) -> set[str]:
    return set() if names is None or known is None else set(spelled_as(names, known))


def _positions(items: list, wanted: Any) -> list[int]:
    return [at for at, item in enumerate(items) if item == wanted]


def _batch_names(data: Dataset) -> list[str]:
    return ["" if pd.isna(name) else str(name) for name in np.asarray(data.batches)]
