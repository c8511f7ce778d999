"""Rows of all views, as they are read and once they are prepared."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from dmvc.data.views import Matrix, View, iter_pieces, rows_at, spread_rows
from dmvc.preprocessing.empty_cells import EmptyCells
from dmvc.preprocessing.hashing import first_places, hash_rows
from dmvc.preprocessing.preparation import Preparation
from dmvc.runtime.serialization import stored_as

#: A placeholder is this many times as common as the commonest ordinary row.
_PLACEHOLDER_EXCESS = 10
_MOST_PLACEHOLDERS = 5
#: A view with fewer other rows than this is a list of categories.
_FEWEST_OTHER_ROWS = 12


def _no_hashes() -> np.ndarray:
    return np.zeros(0, np.uint64)


class RawRows(NamedTuple):
    """Some rows of the input: each view's values, the mask, the batches and the hashes."""

    views: list[Matrix]
    mask: np.ndarray
    batch: np.ndarray
    hashes: np.ndarray

    def take(self, rows: np.ndarray) -> "RawRows":
        """Return some of the rows."""
        views = [rows_at(view, rows) for view in self.views]
        return RawRows(views, self.mask[rows], self.batch[rows], self.hashes[rows])

    def observed(self, v: int) -> View:
        """Return the rows that have a view, in that view."""
        return rows_at(self.views[v], np.flatnonzero(self.mask[:, v]))


@stored_as("views preparations view_weights unrelated duplicates stand_ins empty_cells")
@dataclass(frozen=True)
class Preprocessing:
    """What has been learned about the views: enough to prepare any sample alone."""

    #: The input's views that are in use. The other fields follow this one.
    views: list[int]
    preparations: list[Preparation]
    view_weights: np.ndarray
    #: Those that have structure, and yet agree with no other view.
    unrelated: list[int] = field(default_factory=list)
    #: The ascending hashes of the fit's near-duplicates, and of the samples that stand for them.
    duplicates: np.ndarray = field(default_factory=_no_hashes)
    stand_ins: np.ndarray = field(default_factory=_no_hashes)
    #: Estimates them in the columns where the fit had any. Elsewhere `Preparation.fill` stands in.
    empty_cells: EmptyCells | None = None

    def merged_hashes(self, hashes: np.ndarray) -> np.ndarray:
        """Return the hashes with each near-duplicate as a repeat of its stand-in."""
        if not len(self.duplicates):
            return hashes
        places = np.searchsorted(self.duplicates, hashes) % len(self.duplicates)
        return np.where(self.duplicates[places] == hashes, self.stand_ins[places], hashes)

    def apply(self, rows: RawRows) -> "PreparedViews":
        """Prepare rows of the views that are in use."""
        mask = without_placeholders(rows, [each.placeholders for each in self.preparations])
        if self.empty_cells:
            rows = rows._replace(views=self.empty_cells.filled(rows.views, mask))
        evidence = self._class_evidence(rows)
        views = []
        for preparation, view, has in zip(self.preparations, rows.views, mask.T, strict=True):
            observed = rows_at(view, np.flatnonzero(has))
            views.append(
                spread_rows(preparation.apply(observed, rows.batch[has], evidence[has]), has)
            )
        return PreparedViews(views, mask, self.merged_hashes(rows.hashes), self)

    def _class_evidence(self, rows: RawRows) -> np.ndarray:
        """Return rows x latent classes: the log-likelihood of the answers in all views."""
        parts = [
            each.questions.evidence(view[:]) * has[:, None]
            for each, view, has in zip(self.preparations, rows.views, rows.mask.T, strict=True)
            if each.questions
        ]
        return sum(parts, np.zeros((len(rows.mask), 1)))


def find_placeholders(rows: RawRows) -> list[np.ndarray]:
    """Return, per view, the hashes of rows that far more samples share than share any other.

    Such a row is what a pipeline writes where it has nothing: zeros, a mean, or the embedding of an
    empty text. Its samples are not alike for that. Categories tie too, but their frequencies fall
    by degrees, or they are few.
    """
    has_several = rows.mask.sum(axis=1) > 1
    found = []
    for view, has in zip(rows.views, rows.mask.T, strict=True):
        hashes, counts = np.unique(_hashes(view, has & has_several), return_counts=True)
        order = np.argsort(-counts, kind="stable")
        counts = counts[order]
        last = min(max(len(counts) - _FEWEST_OTHER_ROWS, 0), _MOST_PLACEHOLDERS)
        cliffs = np.flatnonzero(counts[:last] >= _PLACEHOLDER_EXCESS * counts[1 : last + 1])
        found.append(hashes[order[: cliffs.max(initial=-1) + 1]])
    return found


def without_placeholders(rows: RawRows, placeholders: list[np.ndarray]) -> np.ndarray:
    """Return the mask with placeholders as missing views. A row with nothing else keeps them."""
    if not any(map(len, placeholders)):
        return rows.mask
    mask = rows.mask.copy()
    for v, known in enumerate(placeholders):
        if len(known):
            has = rows.mask[:, v]
            mask[has, v] = ~np.isin(_hashes(rows.views[v], has), known)
    return np.where(mask.any(axis=1, keepdims=True), mask, rows.mask)


def _hashes(view: Matrix, chosen: np.ndarray) -> np.ndarray:
    # In float32, so that a query of either precision has the fit's placeholders.
    with np.errstate(over="ignore"):
        pieces = [hash_rows(piece.astype(np.float32), 0) for _, piece in iter_pieces(view)]
    return np.concatenate([np.zeros(0, np.uint64), *pieces])[chosen]


@dataclass(frozen=True, repr=False)
class PreparedViews:
    """Samples as unit vectors, whose cosines measure their similarity in each view.

    Indexing takes some of the samples.

    Attributes
    ----------
    views : list of matrices of shape (n_samples, n_features)
        NumPy or SciPy sparse arrays, with a zero row where a sample lacks the view.
    mask : bool array of shape (n_samples, n_views)
        True where a sample has a view, and that is no placeholder.
    hashes : uint64 array of shape (n_samples,)
        Equal for samples with the same values, and for a group of near-duplicates.
    preprocessing : Preprocessing
        Its ``views`` lists the input's views that these are, since one that does not vary is
        left out, and ``preparations[v].kind`` says how each was prepared.
    is_completed : bool
        Whether `dmvc.complete_views` has put estimates where the mask is False.
    """

    views: list[Matrix]
    mask: np.ndarray
    hashes: np.ndarray
    preprocessing: Preprocessing
    is_completed: bool = False

    @property
    def view_weights(self) -> np.ndarray:
        """Each view's weight, of which the largest is 1. See `dmvc.weigh_views`."""
        return self.preprocessing.view_weights

    def __len__(self) -> int:
        return len(self.mask)

    def __getitem__(self, rows: slice | np.ndarray) -> "PreparedViews":
        views = [view[rows] for view in self.views]
        return replace(self, views=views, mask=self.mask[rows], hashes=self.hashes[rows])

    def shuffled_rows(self, seed: int, distinct: bool = False) -> np.ndarray:
        """Return the rows that have a view, shuffled by their values and not by their places.

        Unlike hashes, prepared values ignore units and idle columns. If `distinct`, a row stands
        for its later repeats.
        """
        random = np.random.default_rng(seed)
        rows = np.flatnonzero(self.mask.any(axis=1))
        if distinct:
            rows = np.sort(rows[first_places(self.hashes[rows])])
        position = sum(view @ random.standard_normal(view.shape[1]) for view in self.views)
        return random.permutation(rows[np.argsort(np.round(position, 9)[rows], kind="stable")])
