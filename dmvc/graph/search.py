"""Each view's neighbour graph over the columns, built one row block at a time."""

from dataclasses import dataclass

import numpy as np

from dmvc.data.matrices import Matrix
from dmvc.graph.anchors import Anchors
from dmvc.graph.neighbours import Graphs, fused_neighbours, heat_neighbours, neighbour_floor
from dmvc.graph.similarity import cosines, log_distances, row_moments, standardise
from dmvc.runtime.engine import Engine, PartialSums
from dmvc.runtime.sources import ArraySource

GRAPH_KINDS = ("fused", "heat")
#: Rows compared with the columns at once: enough for BLAS, few enough for the cache.
TILE_ROWS = 128
#: A symmetric graph gives a row more than k links. It keeps up to this many times k.
_HEAT_SLOTS = 3


@dataclass(frozen=True)
class GraphRecipe:
    """Turns prepared rows into their graphs, with no need for any other row."""

    kind: str
    #: The numbers of near neighbours, and of all.
    k: int
    wide: int
    fusion: float
    #: Views x 2 x m: what each column's own row says. For "fused" its `row_moments`, for "heat"
    #: its `neighbour_floor` twice.
    statistics: np.ndarray

    @property
    def slots(self) -> int:
        """The most neighbours that a row has in one view."""
        slots = self.k * _HEAT_SLOTS if self.kind == "heat" else self.wide
        return min(slots, self.statistics.shape[2])

    @property
    def near(self) -> int:
        """The first slots, which hold the neighbours that confidence is counted by."""
        return self.slots if self.kind == "heat" else self.k

    def build(
        self, columns: Anchors, prepared: list[Matrix], mask: np.ndarray, own: np.ndarray
    ) -> Graphs:
        """Return the graphs of rows that `Anchors.prepare` has prepared."""
        graphs = Graphs.empty(len(mask), mask.shape[1], self.slots)
        before = np.vstack([np.zeros(mask.shape[1], int), np.cumsum(mask, axis=0)])
        fill = self._fused if self.kind == "fused" else self._heat
        for start in range(0, len(mask), TILE_ROWS):
            tile = slice(start, min(start + TILE_ROWS, len(mask)))
            rows = [
                view[before[start, v] : before[tile.stop, v]] for v, view in enumerate(prepared)
            ]
            fill(columns, rows, mask[tile], own[tile], graphs[tile])
        return graphs

    def _fused(
        self, columns: Anchors, rows: list[Matrix], mask: np.ndarray, own: np.ndarray, out: Graphs
    ) -> None:
        K = np.empty((len(rows), len(mask), len(columns.rows)), np.float32)
        for v, present in enumerate(columns.present):
            places = np.flatnonzero(mask[:, v])
            distance = log_distances(cosines(rows[v], columns.features_t[v]))
            moments = row_moments(distance, present, own[places])
            standardise(distance, moments, self.statistics[v], present, places, K[v])
        rule = (columns.trust, self.fusion, self.k)
        fused_neighbours(K, mask, columns.present, own, *rule, out.columns, out.weights)

    def _heat(
        self, columns: Anchors, rows: list[Matrix], mask: np.ndarray, own: np.ndarray, out: Graphs
    ) -> None:
        for v, present in enumerate(columns.present):
            has, cosine = mask[:, v], cosines(rows[v], columns.features_t[v])
            out.columns[has, v], out.weights[has, v] = heat_neighbours(
                cosine, present, own[has], self.statistics[v, 0], self.k, self.slots
            )


def learn_recipe(
    engine: Engine, columns: Anchors, kind: str, k: int, wide: int, fusion: float
) -> GraphRecipe:
    """Compare the columns with each other, in one m x m pass."""
    m = len(columns.rows)
    reads = {"own": ArraySource(np.arange(m, dtype=np.int32))}
    tally = engine.run("comparing anchors", _column_statistics, (columns, kind, k), range(m), reads)
    return GraphRecipe(kind, k, wide, fusion, np.concatenate(tally["statistics"], axis=2))


def _column_statistics(
    shared: tuple[Anchors, str, int], own: np.ndarray
) -> tuple[dict, PartialSums]:
    columns, kind, k = shared
    statistics = np.zeros((len(columns.present), 2, len(own)), np.float32)
    for v, present in enumerate(columns.present):
        having = np.flatnonzero(present[own])
        for start in range(0, len(having), TILE_ROWS):
            places = having[start : start + TILE_ROWS]
            cosine = cosines(columns.own_rows(v, own[places]), columns.features_t[v])
            if kind == "fused":
                statistics[v][:, places] = row_moments(log_distances(cosine), present, own[places])
            else:
                statistics[v][:, places] = neighbour_floor(cosine, present, own[places], k)
    return {}, {"statistics": [statistics]}
