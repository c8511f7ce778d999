"""Bring a view of new samples into the columns of the fit, without loading it."""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from dmvc.data.categories import listed
from dmvc.data.checks import observed_rows
from dmvc.data.composed import LazyView, rows_of
from dmvc.data.matrices import Matrix
from dmvc.data.views import View, is_dask, is_sparse, iter_pieces, stack_rows
from dmvc.errors import DataWarning, InputError
from dmvc.preprocessing.preparation import Preparation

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
            (rows := sparse.csr_array(rows).sorted_indices()).eliminate_zeros()
        return rows


class _Aligned(LazyView):
    def __init__(self, view: View, alignment: _Alignment) -> None:
        self.wrapped, self._alignment = view, alignment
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
    position = {feature: at for at, feature in enumerate(given)}
    if len(position) < len(given) or len(set(known)) < len(known):
        raise InputError(f"view {name!r} repeats feature names, so they must keep their order")
    given_levels, known_levels = _levels(given), _levels(known)
    columns = np.array([position.get(feature, -1) for feature in known])
    factors = np.where(columns < 0, np.nan, 1).astype(np.float32)
    fitted, unseen = set(known), []
    for column in given_levels.keys() & known_levels.keys():
        # A category that no new sample falls into is 0, or empty where its siblings are.
        lacking = [at for at in known_levels[column] if columns[at] < 0]
        columns[lacking], factors[lacking] = given_levels[column][0], 0
        if new := [at for at in given_levels[column] if given[at] not in fitted]:
            unseen.append((new, known_levels[column]))
    if (absent := columns < 0).any():
        problem = (
            f"view {name!r} lacks {absent.sum()} of the model's {len(known)} features, "
            f"such as {known[int(absent.argmax())]!r}"
        )
        if _lost_share(absent, prepared) > 0.5:
            raise InputError(f"{problem}, which is over half of what the model uses")
        factors[absent] = (stand_in := _stand_in(view, prepared))
        fate = "0" if stand_in == 0 else "their means in the fit"
        warnings.warn(f"{problem}; they count as {fate}", DataWarning, stacklevel=2)
    alignment = _Alignment(np.maximum(columns, 0), factors, sorted(unseen))
    observed, counts = observed.copy(), np.zeros(len(unseen), int)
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
