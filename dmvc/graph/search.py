"""The neighbour graph: link any sample to its nearest anchors, in each view that it has."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dmvc.data.views import stack_rows
from dmvc.graph.anchors import (
    Anchors,
    anchor_moments,
    cosines,
    row_moments,
    similarities,
    standardise,
)
from dmvc.graph.completion import Completion
from dmvc.graph.neighbours import (
    TILE_ROWS,
    NeighbourLists,
    fused_neighbours,
    heat_neighbours,
    kth_cosine,
)
from dmvc.graph.worth_completing import pays
from dmvc.preprocessing.prepared import PreparedViews, Preprocessing
from dmvc.runtime.engine import Engine, PartialSums
from dmvc.runtime.serialization import stored_as
from dmvc.runtime.sources import ArraySource

#: A symmetric graph gives a row more than k links. It keeps up to this many times k.
_HEAT_SLOTS = 3


@stored_as("anchors kind k wide fusion binary statistics numbers completion")
@dataclass(frozen=True)
class NeighbourSearch:
    """Finds a prepared row's neighbours among the anchors, with no need for any other row.

    Attributes
    ----------
    kind : {"fused", "cosine", "heat"}
        "fused" compares log distances, standardised by both samples, and "cosine" cosines that
        the row alone standardises; see `fused_neighbours`. For "heat" see `heat_neighbours`.
    k, wide : int
        The numbers of near neighbours, and of all.
    statistics : float32 array (views, 2, m)
        Of each anchor's own row: its `row_moments` for "fused", its `kth_cosine` for "heat".
    numbers : int32 array (m,), optional
        What each anchor is called in the results. Ties go by the anchors' own shuffled order.
    completion : Completion, optional
        It gives rows the estimates that the anchors have. An estimate counts in every comparison,
        and has no list of neighbours of its own.
    """

    anchors: Anchors
    kind: str
    k: int
    wide: int
    fusion: float
    binary: bool = False
    statistics: Any = None
    numbers: Any = None
    completion: Completion | None = None

    @property
    def slots(self) -> int:
        """The most neighbours that a row has in one view."""
        return min(self.k * _HEAT_SLOTS if self.kind == "heat" else self.wide, len(self.anchors))

    @property
    def near(self) -> int:
        """The first slots, which hold the near neighbours."""
        return self.slots if self.kind == "heat" else min(self.k, self.slots)

    def calibrated(self, engine: Engine) -> "NeighbourSearch":
        """Return the search with its `statistics`, from one m x m pass."""
        m = len(self.anchors)
        reads = {"anchor_index": ArraySource(np.arange(m, dtype=np.int32))}
        sums = engine.run("comparing anchors", _statistics, self, range(m), reads)
        return replace(self, statistics=np.concatenate(sums["statistics"], axis=2))

    def completed(
        self, engine: Engine, preprocessing: Preprocessing, doubts: bool
    ) -> "NeighbourSearch":
        """Return a calibrated search with its anchors completed, if that pays.

        With `doubts`, a view that the others contradict may be estimated too.
        """
        # Without fusion no view looks at another.
        if self.kind != "fused" or not self.fusion or self.anchors.is_completed:
            return self
        completion = Completion.learn(self.anchors, self.statistics, preprocessing, doubts)
        if not pays(completion, self.anchors, preprocessing, self.anchors.present.T > 0):
            return self
        everyone = range(len(self.anchors))
        reads = {"index": ArraySource(np.arange(len(everyone), dtype=np.int32))}
        shared = (completion, preprocessing)
        sums = engine.run("completing views", _complete, shared, everyone, reads)
        views = [stack_rows(sums.pop(f"view {v}")) for v in range(len(self.statistics))]
        mask = np.concatenate(sums["mask"])
        samples = PreparedViews(views, mask, self.anchors.hashes, preprocessing, is_completed=True)
        anchors = Anchors.of(samples, self.anchors.rows)
        sums = engine.run("completing views", _of_estimates, anchors, everyone, reads)
        of_estimates = np.concatenate(sums["moments"], axis=2)
        moments = np.where(anchors.present[:, None] > 0, self.statistics, of_estimates)
        return replace(self, anchors=anchors, statistics=moments, completion=completion)

    def _completed_rows(self, samples: PreparedViews, anchor_index: np.ndarray) -> PreparedViews:
        if self.completion is None:
            return samples
        if anchor_index.min(initial=0) < 0:
            return self.completion.complete(samples)
        return self.anchors.as_samples(anchor_index, samples.preprocessing)

    def renumbered(self, anchor_index: np.ndarray) -> np.ndarray:
        """Return what these anchors are called in the results; -1 stays."""
        if self.numbers is None:
            return anchor_index
        return np.append(self.numbers, np.int32(-1))[anchor_index]

    def find(
        self, prepared: PreparedViews, anchor_index: np.ndarray, tile_rows: int = TILE_ROWS
    ) -> NeighbourLists:
        """Return the neighbours of rows, given the anchor that each is, or -1."""
        lists = NeighbourLists.empty(len(prepared), len(prepared.views), self.slots)
        prepared = self._completed_rows(prepared, anchor_index)
        fill = self._heat if self.kind == "heat" else self._fused
        for start in range(0, len(prepared), tile_rows):
            tile = slice(start, start + tile_rows)
            fill(prepared, tile, anchor_index[tile], lists[tile])
        return lists if self.numbers is None else lists.renumbered(self.numbers)

    def find_new(
        self, prepared: PreparedViews, tile_rows: int = TILE_ROWS
    ) -> tuple[NeighbourLists, np.ndarray]:
        """Return the neighbours of any rows, and the anchor that each is a copy of, or -1."""
        anchor_index = self.anchors.index_of(prepared.hashes)
        return self.find(prepared, anchor_index, tile_rows), self.renumbered(anchor_index)

    def _fused(
        self, prepared: PreparedViews, tile: slice, anchor_index: np.ndarray, out: NeighbourLists
    ) -> None:
        samples = prepared[tile]
        mask = samples.mask
        if self.kind == "cosine":
            K = self._standardised_cosines(samples, anchor_index)
        else:
            K = similarities(self.anchors, self.statistics, samples, anchor_index)
        weights = np.ascontiguousarray((mask | self.anchors.is_completed) * prepared.view_weights)
        rule = (self.fusion, (self.near, self.slots), self.binary, mask)
        found = fused_neighbours(K, weights, self.anchors.filled, anchor_index, *rule)
        out.indices[:] = found.indices
        out.weights[:] = found.weights

    def _standardised_cosines(self, samples: PreparedViews, own: np.ndarray) -> np.ndarray:
        K = np.empty((len(samples.views), len(samples), len(self.anchors)), np.float32)
        for v, present in enumerate(self.anchors.present):
            places = np.flatnonzero(samples.mask[:, v])
            distance = -cosines(samples.views[v][places], self.anchors.features_t[v]).astype("f4")
            by_row = row_moments(distance, present, own[places])
            by_row[1] = 2 * by_row[1]
            by_anchor = np.zeros((2, len(present)), np.float32)
            standardise(distance, by_row, by_anchor, present, places, K[v])
        return K

    def _heat(
        self, prepared: PreparedViews, tile: slice, anchor_index: np.ndarray, out: NeighbourLists
    ) -> None:
        for v, present in enumerate(self.anchors.present):
            has = np.flatnonzero(prepared.mask[tile, v])
            cosine = cosines(prepared.views[v][tile.start + has], self.anchors.features_t[v])
            out.indices[has, v], out.weights[has, v] = heat_neighbours(
                cosine, present, anchor_index[has], self.statistics[v, 0], (self.k, self.slots)
            )


def _statistics(search: NeighbourSearch, anchor_index: np.ndarray) -> tuple[dict, PartialSums]:
    anchors = search.anchors
    has = anchors.filled[:, anchor_index] > 0
    if search.kind != "heat":
        return {}, {"statistics": [anchor_moments(anchors, anchor_index, has)]}
    statistics = np.zeros((len(has), 2, len(anchor_index)), np.float32)
    for v, present in enumerate(anchors.present):
        having = np.flatnonzero(has[v])
        for start in range(0, len(having), TILE_ROWS):
            places = having[start : start + TILE_ROWS]
            index = anchor_index[places]
            cosine = cosines(anchors.view_rows(v, index), anchors.features_t[v])
            statistics[v][:, places] = kth_cosine(cosine, present, index, search.k)
    return {}, {"statistics": [statistics]}


def _complete(
    shared: tuple[Completion, Preprocessing], index: np.ndarray
) -> tuple[dict, PartialSums]:
    completion, preprocessing = shared
    samples = completion.complete(completion.donors.as_samples(index, preprocessing))
    views = {f"view {v}": [view] for v, view in enumerate(samples.views)}
    return {}, views | {"mask": [samples.mask]}


def _of_estimates(anchors: Anchors, index: np.ndarray) -> tuple[dict, PartialSums]:
    return {}, {"moments": [anchor_moments(anchors, index, anchors.present[:, index] == 0)]}
