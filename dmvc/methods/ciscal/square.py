"""What the two forms without anchors share: n x n state in the hubs' shuffled order.

Blocks are whole tiles and BLAS sees one tile at a time, so no bit of a result depends on the
block size. Sums over rows are left to the driver for the same reason.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from dmvc.data.matrices import Matrix, to_dense, unit_rows
from dmvc.graph.neighbours import Graphs
from dmvc.graph.sample import FitSample
from dmvc.graph.search import TILE_ROWS
from dmvc.methods.ciscal import settings as limits
from dmvc.methods.ciscal.dictionary import Dictionary, filled_hubs
from dmvc.methods.ciscal.graph_term import adjacency, laplacian, link_hubs, walk_of
from dmvc.methods.ciscal.model import CISCALModel, Guide, Rows, account
from dmvc.methods.ciscal.settings import Settings
from dmvc.methods.labelling import Solution
from dmvc.partition.eigen import leading_eigenpairs
from dmvc.partition.kmeans import find_centres
from dmvc.partition.spectral import Embedding
from dmvc.runtime.engine import Engine, PartialSums, Task
from dmvc.runtime.sources import ArraySource, FieldSource, Source
from dmvc.runtime.stores import ArrayGroup, Field


@dataclass(frozen=True)
class Whole:
    """The same rows of a field for every block: all of them, unless `rows` says which."""

    source: FieldSource
    rows: tuple[int, int] | None = None

    @property
    def shared(self) -> bool:
        """Whether workers see the store."""
        return self.source.shared

    def cut(self, start: int, stop: int) -> Callable[[], Matrix]:
        """Return a function that reads those rows."""
        return self.source.cut(*(self.rows or (0, self.source.group.n_rows)))


@dataclass(frozen=True)
class Square:
    """A problem in which every sample is rebuilt from all the others."""

    engine: Engine
    survey: FitSample
    settings: Settings
    links: Graphs
    atoms: Dictionary
    L: sparse.csr_array

    @classmethod
    def of(cls, engine: Engine, survey: FitSample, settings: Settings) -> "Square":
        """Make, or resume, the graphs and the atoms."""
        n, graph = survey.shape.m, settings.graph
        block_rows = max(engine.block_rows // TILE_ROWS, 1) * TILE_ROWS
        engine = replace(engine, block_rows=n if n <= limits.ONE_BLOCK_ROWS else block_rows)
        links = engine.checkpoint("links", Graphs, lambda: link_hubs(engine, survey.columns, graph))
        near = adjacency(links, graph, 1)
        A = adjacency(links, graph, graph.hops) if graph.hops > 1 else near
        return cls(engine, survey, settings, links, filled_hubs(survey.columns, near), laplacian(A))

    @property
    def n(self) -> int:
        """The number of samples."""
        return self.survey.shape.m

    def rows_of(self, group: ArrayGroup, *names: str) -> dict[str, Source]:
        """Return the sources that give a block its own rows of these fields."""
        return {name: self.engine.field(group, name) for name in names}

    def whole(self, group: ArrayGroup, name: str, rows: tuple[int, int] | None = None) -> Whole:
        """Return the source that gives each block all of a field."""
        return Whole(self.engine.field(group, name), rows)

    def run(
        self,
        label: str,
        task: Task,
        shared: Any,
        reads: dict[str, Source],
        writes: ArrayGroup | None,
    ) -> PartialSums:
        """Run a pass whose task also gets the numbers of its rows, as `own`."""
        reads = reads | {"own": ArraySource(np.arange(self.n))}
        return self.engine.run(label, task, shared, range(self.n), reads, writes)

    def write(
        self,
        label: str,
        name: str,
        fields: dict[str, Field],
        task: Task,
        shared: Any,
        reads: dict[str, Source],
    ) -> tuple[ArrayGroup, PartialSums]:
        """Run a pass that writes a new group."""
        group = self.engine.new_group(name, self.n, fields)
        return group, self.run(label, task, shared, reads, group)

    def apply(
        self, label: str, function: Callable, group: ArrayGroup, name: str, *arguments: Any
    ) -> Any:
        """Return ``function(field, *arguments)``, computed in one task."""
        reads = {"matrix": self.whole(group, name)}
        return self.engine.run(label, _apply, (function, arguments), range(1), reads)["result"]

    def solution(
        self,
        group: ArrayGroup,
        F: np.ndarray,
        history: list[dict],
        guide: Guide | None,
        metric: Any,
        corrections: np.ndarray,
        tensor: list[sparse.csr_array] | None = None,
    ) -> Solution:
        """Return the solution whose shared coefficients are the field "C" of a group."""
        engine, survey, settings = self.engine, self.survey, self.settings
        shape, C = survey.shape, np.concatenate(list(engine.blocks(group, "C")))
        rows = account(C, corrections, self.links, F)
        model = CISCALModel(
            settings.terms,
            settings.tol,
            settings.graph,
            self.atoms.under(metric),
            walk_of(self.links),
            rows.S,
            guide,
            Embedding(F, None),
            F,
            rows.corrections,
            tensor,
        )
        fields, reads = Rows.fields(self.n, shape.n_views), {"own": ArraySource(survey.own)}

        def in_input_order() -> ArrayGroup:
            group = engine.new_group("rows", self.n, fields)
            engine.run("labelling", _take, rows, range(self.n), reads, group)
            return group

        group = engine.checkpoint("rows", ArrayGroup, in_input_order)
        centres = find_centres(F, shape.n_clusters, settings.seed)
        return Solution(model, group, centres, np.full(shape.n_views, 1 / shape.n_views), history)


def tiles(own: np.ndarray) -> Iterator[tuple[slice, slice]]:
    """Yield each tile of a block: its rows within the block, and within the whole."""
    for start in range(0, len(own), TILE_ROWS):
        stop = min(start + TILE_ROWS, len(own))
        yield slice(start, stop), slice(own[0] + start, own[0] + stop)


def tiled_product(A: np.ndarray, B: np.ndarray) -> np.ndarray:
    """Return A B for a block's rows A."""
    product = np.empty((len(A), B.shape[1]), A.dtype)
    for start in range(0, len(A), TILE_ROWS):
        np.matmul(A[start : start + TILE_ROWS], B, out=product[start : start + TILE_ROWS])
    return product


def residual_squares(
    atoms: Dictionary, v: int, coefficients: np.ndarray, own: np.ndarray, counted: np.ndarray
) -> list[np.ndarray]:
    """Return, per tile, the squared column norms of X - coefficients X over the counted rows."""
    return [
        counted[part]
        @ np.square(to_dense(atoms.rows(v, rows)) - atoms.rebuild(v, coefficients[part]))
        for part, rows in tiles(own)
    ]


def embed(C: np.ndarray, k: int, start: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the unit rows of k leading eigenvectors of D^-1/2 C D^-1/2, and a warm start."""
    root = 1 / np.sqrt(C.sum(axis=1, dtype=float) + 1e-12)
    normalised = C * root
    normalised *= root[:, None]
    multiply = partial(np.matmul, normalised)
    _, vectors = leading_eigenpairs(multiply, len(C), k, -1.0, start)
    return unit_rows(vectors[:, :k].copy()).astype(np.float32), vectors


def _apply(shared: tuple[Callable, tuple], matrix: np.ndarray) -> tuple[dict, PartialSums]:
    function, arguments = shared
    return {}, {"result": function(matrix, *arguments)}


def _take(rows: Rows, own: np.ndarray) -> tuple[dict[str, Matrix], PartialSums]:
    return {name: values[own] for name, values in vars(rows).items()}, {}
