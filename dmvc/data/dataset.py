"""Several views of the same samples."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from dmvc.data.checks import as_view, observed_rows
from dmvc.data.limits import is_huge
from dmvc.data.views import View, iter_pieces, take_rows
from dmvc.errors import InputError


class LazyColumn:
    """An array with one entry or row per sample, read by a slice or by ascending indices."""

    shape: tuple[int, ...]
    dtype: np.dtype

    def __getitem__(self, rows: Any) -> np.ndarray:
        raise NotImplementedError

    def __len__(self) -> int:
        return self.shape[0]


class RowNumbers(LazyColumn):
    """The ids of samples that have none."""

    def __init__(self, n_samples: int) -> None:
        self.shape = (n_samples,)
        self.dtype = np.dtype(np.int64)

    def __getitem__(self, rows: Any) -> np.ndarray:
        return np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else np.array(rows)


class StoredColumn(LazyColumn):
    """A zarr array, whose text comes as objects.

    Parameters
    ----------
    array : zarr.Array
    empty_is_unknown : bool
        Read empty text as None.
    kept : list of int, optional
        The columns to take, of an array that has some.
    """

    def __init__(
        self, array: Any, empty_is_unknown: bool = False, kept: list[int] | None = None
    ) -> None:
        self.array = array
        self._empty_is_unknown = empty_is_unknown
        self._kept = kept
        self.shape = array.shape if kept is None else (array.shape[0], len(kept))
        self.dtype = array.dtype if array.dtype.kind in "biuf" else np.dtype(object)

    def only(self, kept: list[int]) -> "StoredColumn":
        """Return some of the array's columns."""
        return StoredColumn(self.array, self._empty_is_unknown, kept)

    def __getitem__(self, rows: Any) -> np.ndarray:
        if not isinstance(rows, slice):
            parts = np.split(rows, np.flatnonzero(np.diff(rows // self.array.chunks[0])) + 1)
            found = [self[part[0] : part[-1] + 1][part - part[0]] for part in parts if len(part)]
            return np.concatenate(found) if found else self[:0]
        values = np.asarray(self.array[rows]).astype(self.dtype, copy=False)
        if self._empty_is_unknown and self.dtype.kind == "O":
            values[values == ""] = None
        return values if self._kept is None else values[:, self._kept]


def stored_column(array: Any, empty_is_unknown: bool = False) -> Any:
    """Return the values of a zarr array or, if they are very many, a `StoredColumn`."""
    column = StoredColumn(array, empty_is_unknown)
    return column if is_huge(len(column)) else column[:]


class Dataset:
    """Several views of the same samples, some of which may lack views.

    Parameters
    ----------
    views : list or dict of matrices
        NumPy, SciPy sparse, zarr or Dask arrays with samples in rows. The keys of a dict name
        the views. An all-NaN row is a missing view; an all-zero row is data, unless a fit
        finds it far commoner than any other row.
    mask : array of shape (n_samples, n_views), optional
        True where a sample has a view. Rows that it hides are never used.
    ids : array of shape (n_samples,), optional
        One id per sample. The default is the row number, from 0.
    labels : array of shape (n_samples,), optional
        Known classes, for scoring only. None or NaN marks a sample whose class is unknown.
    batches : array of shape (n_samples,), optional
        Each sample's batch. Components are then corrected, and z-scores centred, by batch.
    view_names : list of str, optional
        The default is ``view0``, ``view1`` and so on.
    feature_names : list, optional
        For each view its column names, or None.
    kinds : list, optional
        For each view ``"embedding"`` if its source declares vectors, such as a Parquet column of
        lists of floats; ``"distances"`` or ``"similarities"`` for a graph in ``obsp``; or None.
    notes : list of str, optional
        What a reader decided or noticed, for people to check.
    obs : DataFrame, optional
        What a file of cells says about them, a row per sample. It is never clustered.

    Attributes
    ----------
    views : list of matrices
    ids, labels, batches, view_names, feature_names, kinds, notes, obs
        As above.
    declared_mask : ndarray of bool or None
        The `mask` that was passed.
    """

    def __init__(
        self,
        views: Sequence[Any] | Mapping[str, Any],
        *,
        mask: Any = None,
        ids: Any = None,
        labels: Any = None,
        batches: Any = None,
        view_names: Sequence[str] | None = None,
        feature_names: Sequence[Sequence[str] | None] | None = None,
        kinds: Sequence[str | None] | None = None,
        notes: Sequence[str] = (),
        obs: Any = None,
    ) -> None:
        if isinstance(views, Mapping):
            view_names = view_names or list(views)
            views = list(views.values())
        if len(views) == 0:
            raise InputError("there are no views")
        self.view_names = [str(name) for name in view_names or default_names(len(views))]
        if len(set(self.view_names)) != len(views):
            raise InputError(f"{len(views)} views need as many distinct names: {self.view_names}")
        self.views: list[View] = [
            as_view(view, name) for view, name in zip(views, self.view_names, strict=True)
        ]
        if len({view.shape[0] for view in self.views}) > 1:
            lengths = ", ".join(
                f"{name!r} has {view.shape[0]}"
                for name, view in zip(self.view_names, self.views, strict=True)
            )
            raise InputError(f"views need one row per sample, but their lengths differ: {lengths}")
        self._columns = {
            "declared_mask": None if mask is None else self._checked_mask(mask),
            "ids": RowNumbers(self.n_samples) if ids is None else self._per_sample(ids, "ids"),
            "labels": None if labels is None else self._per_sample(labels, "labels"),
        }
        self.batches = None if batches is None else self._per_sample(batches, "batches")
        self.feature_names = list(feature_names or [None] * len(views))
        self.kinds = list(kinds or [None] * len(views))
        if len(self.kinds) != len(views):
            raise InputError(f"{len(views)} views need as many kinds, not {len(self.kinds)}")
        self.notes = list(notes)
        self.obs = obs

    @property
    def n_samples(self) -> int:
        """The number of samples."""
        return self.views[0].shape[0]

    @property
    def n_views(self) -> int:
        """The number of views."""
        return len(self.views)

    @cached_property
    def ids(self) -> np.ndarray:
        """One id per sample."""
        return self._loaded("ids")

    @cached_property
    def labels(self) -> np.ndarray | None:
        """The known classes, if there are any."""
        return self._loaded("labels")

    @cached_property
    def declared_mask(self) -> np.ndarray | None:
        """The mask that was passed."""
        return self._loaded("declared_mask")

    def per_sample(self, name: str) -> Any:
        """Return "ids", "labels" or "declared_mask" for slicing, without loading it."""
        return self.__dict__[name] if name in self.__dict__ else self._columns[name]

    @cached_property
    def mask(self) -> np.ndarray:
        """Which views each sample has, as (n_samples, n_views) booleans.

        The first use streams through the views and checks their values.
        """
        mask = np.empty((self.n_samples, self.n_views), bool)
        for v, (name, view) in enumerate(zip(self.view_names, self.views, strict=True)):
            for start, rows in iter_pieces(view):
                span = slice(start, start + rows.shape[0])
                declared = None if self.declared_mask is None else self.declared_mask[span, v]
                mask[span, v] = observed_rows(rows, declared, name, self.ids[span])
        return mask

    def replace(self, **changes: Any) -> "Dataset":
        """Return a data set with some constructor arguments changed. No view is copied."""
        current: dict[str, Any] = {
            "views": self.views,
            "mask": self.per_sample("declared_mask"),
            "ids": self.per_sample("ids"),
            "labels": self.per_sample("labels"),
            "batches": self.batches,
            "view_names": self.view_names,
            "feature_names": self.feature_names,
            "notes": self.notes,
            "obs": self.obs,
        }
        # A view keeps its kind under its name, also where others are left out.
        names = changes.get("view_names") or self.view_names
        kind_of = dict(zip(self.view_names, self.kinds, strict=True))
        is_renamed = len(names) == self.n_views and set(names) != set(kind_of)
        current["kinds"] = self.kinds if is_renamed else [kind_of.get(name) for name in names]
        return Dataset(**(current | changes))

    def take(self, rows: Any) -> "Dataset":
        """Return the samples at the given row indices, in that order, in memory."""
        rows = np.arange(self.n_samples)[rows]
        ascending, back = np.unique(rows, return_inverse=True)
        return self.replace(
            views=[take_rows(view, ascending)[back] for view in self.views],
            mask=None if self.declared_mask is None else self.declared_mask[rows],
            ids=self.ids[rows],
            labels=None if self.labels is None else self.labels[rows],
            batches=None if self.batches is None else self.batches[rows],
            obs=None if self.obs is None else self.obs.iloc[rows],
        )

    def __repr__(self) -> str:
        widths = {n: view.shape[1] for n, view in zip(self.view_names, self.views, strict=True)}
        return f"Dataset(n_samples={self.n_samples}, n_features={widths})"

    def _loaded(self, name: str) -> Any:
        column = self._columns[name]
        return column[:] if isinstance(column, LazyColumn) else column

    def _per_sample(self, values: Any, what: str) -> Any:
        array = values if isinstance(values, LazyColumn) else np.asarray(values)
        if array.shape != (self.n_samples,):
            raise InputError(f"{what} has shape {array.shape} for {self.n_samples} samples")
        return array

    def _checked_mask(self, mask: Any) -> Any:
        array: Any = mask if isinstance(mask, LazyColumn) else np.asarray(mask)
        expected = (self.n_samples, self.n_views)
        if array.shape != expected:
            raise InputError(f"mask has shape {array.shape}; samples x views is {expected}")
        if array.dtype != bool and not np.isin(array, (0, 1)).all():
            raise InputError("mask must hold only True (or 1, observed) and False (or 0, missing)")
        return array if isinstance(array, LazyColumn) else array.astype(bool)


def default_names(n_views: int) -> list[str]:
    """Return the names of views that the user did not name."""
    return [f"view{v}" for v in range(n_views)]
