"""What CISCAL has learned, and how that treats any one sample."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from dmvc.data.matrices import Matrix, csr_from_counts, positive_entries, to_dense
from dmvc.graph.anchors import Anchors
from dmvc.graph.neighbours import Graphs
from dmvc.methods.ciscal.dictionary import Dictionary
from dmvc.methods.ciscal.graph_term import flat, link, spread
from dmvc.methods.ciscal.link_sums import disagreement
from dmvc.methods.ciscal.settings import GraphSettings, Terms
from dmvc.methods.ciscal.updates import solve_rows
from dmvc.partition.spectral import Embedding
from dmvc.runtime.stores import Field

#: Rows are solved in float32, whose rounding would keep a finer tolerance from being met.
_FINEST_TOLERANCE = 1e-6


@dataclass(frozen=True)
class Guide:
    """The embedding that the block term follows, of the hubs and of the atoms."""

    hubs: np.ndarray
    atoms: np.ndarray


@dataclass(frozen=True)
class RowProblem:
    """All that a sample needs of the others to find its own coefficients."""

    terms: Terms
    tol: float
    grams: np.ndarray
    hubs: np.ndarray
    guide: Guide | None

    @classmethod
    def of(
        cls,
        terms: Terms,
        tol: float,
        grams: np.ndarray,
        hubs: np.ndarray,
        guide: Guide | None,
        walk: sparse.csr_array,
        hops: int,
    ) -> "RowProblem":
        """Return the problem in which a link to a hub reaches `hops` links far."""
        if guide is not None:
            guide = Guide(spread(walk, hops, guide.hubs), guide.atoms)
        return cls(terms, tol, grams, spread(walk, hops, hubs), guide)

    def solve(
        self, K: np.ndarray, squares: np.ndarray, mask: np.ndarray, links: Graphs
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the coefficients, corrections and objective values of some samples."""
        n_hubs, m = self.hubs.shape
        guide = self.guide or Guide(np.zeros((n_hubs, 1)), np.zeros((m, 1)))
        gamma = self.terms.gamma * mask.shape[1] if self.guide else 0.0
        hubs, places, atoms_t = (
            np.ascontiguousarray(each, np.float32)
            for each in (self.hubs, guide.hubs, guide.atoms.T)
        )
        return solve_rows(
            K,
            squares,
            np.ascontiguousarray(mask),
            *flat(links),
            self.grams,
            hubs,
            places,
            atoms_t,
            self.terms.beta,
            gamma,
            self.terms.costs,
            max(self.tol, _FINEST_TOLERANCE),
        )


@dataclass(frozen=True)
class Rows:
    """The model's account of some samples."""

    S: sparse.csr_array
    corrections: np.ndarray
    disagreement: np.ndarray

    @staticmethod
    def fields(n_atoms: int, n_views: int) -> dict[str, Field]:
        """Return how these are stored."""
        S = Field([n_atoms], sparse=True)
        return {"S": S, "corrections": Field([n_views]), "disagreement": Field([])}


@dataclass(frozen=True)
class CISCALModel:
    """The atoms, the hubs' coefficients and the embedding. A fitted row gets its fitted result."""

    terms: Terms
    tol: float
    graph: GraphSettings
    atoms: Dictionary
    walk: sparse.csr_array
    #: Hubs x atoms. Without anchors this is the shared matrix C.
    hubs: sparse.csr_array
    guide: Guide | None
    embedding: Embedding
    #: The final embedding of the hubs.
    places: np.ndarray
    #: Without anchors, the hubs' fitted corrections: e, or the lengths of the rows of E.
    corrections: np.ndarray | None = None
    #: The published model's E, one matrix per view.
    tensor: list[sparse.csr_array] | None = None

    @property
    def order(self) -> np.ndarray:
        """The hubs that the atoms stand for."""
        return self.atoms.hubs

    @cached_property
    def problem(self) -> RowProblem:
        """What a sample that is no atom solves."""
        hubs, grams = self.hubs.toarray(), self.atoms.grams()
        return RowProblem.of(
            self.terms, self.tol, grams, hubs, self.guide, self.walk, self.graph.hops
        )

    def rows(
        self, columns: Anchors, prepared: list[Matrix], mask: np.ndarray, own: np.ndarray
    ) -> Rows:
        """Return the account of prepared samples, each treated by itself."""
        links = link(self.graph, columns, prepared, mask, own)
        Z = np.empty((len(own), len(self.order)), np.float32)
        e, new = np.empty(mask.shape), np.ones(len(own), bool)
        if self.corrections is not None:
            new = own < 0
            Z[~new], e[~new] = self.hubs[own[~new]].toarray(), self.corrections[own[~new]]
            prepared = [rows[new[has]] for rows, has in zip(prepared, mask.T, strict=True)]
        if new.any():
            K, squares = products(self.atoms, prepared, mask[new])
            Z[new], e[new], _ = self.problem.solve(K, squares, mask[new], links[new])
        return account(Z, e, links, self.places)

    def affinity(
        self, columns: Anchors, prepared: list[Matrix], mask: np.ndarray, own: np.ndarray
    ) -> sparse.csr_array:
        """Return the shared coefficients of prepared samples."""
        return self.rows(columns, prepared, mask, own).S

    def embed(self, S: sparse.csr_array, own: np.ndarray) -> np.ndarray:
        """Return the final embedding of rows of coefficients."""
        return self.embedding.of_rows(S, own)

    def parts(
        self, v: int, rows: Rows, observed: Matrix, has: np.ndarray, own: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Split one view of some samples into its shared and specific parts and the residual.

        `observed` holds the rows of the samples that have the view. The others have only a
        shared part.
        """
        shared = self.atoms.rebuild(v, rows.S)
        specific, residual = np.zeros((2, *shared.shape))
        x = to_dense(observed)
        specific[has] = rows.corrections[has, v, None] * x
        if self.tensor is not None:
            fitted = has & (own >= 0)
            specific[fitted] = self.atoms.rebuild(v, self.tensor[v][own[fitted]])
        residual[has] = x - shared[has] - specific[has]
        return {"shared": shared, "specific": specific, "residual": residual}


def products(
    atoms: Dictionary, prepared: list[Matrix], mask: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return prepared samples' inner products with the atoms and with themselves, per view."""
    K = np.zeros((*mask.shape, len(atoms.hubs)), np.float32)
    squares = np.zeros(mask.shape, np.float32)
    for v, (rows, has) in enumerate(zip(prepared, mask.T, strict=True)):
        K[has, v] = atoms.products(v, rows)
        squares[has, v] = (atoms.weighted(v, rows) * rows).sum(axis=1)
    return K, squares


def account(Z: np.ndarray, e: np.ndarray, links: Graphs, places: np.ndarray) -> Rows:
    """Return the account of samples with these coefficients, corrections and neighbours."""
    scores = disagreement(links.columns, links.weights, places)
    return Rows(as_sparse(Z), e.astype(np.float32), scores)


def as_sparse(Z: np.ndarray) -> sparse.csr_array:
    """Return non-negative coefficients as a sparse matrix."""
    return csr_from_counts(*positive_entries(np.ascontiguousarray(Z, np.float32)), Z.shape[1])
