"""The published model and its augmented Lagrangian method, in float64.

J is a copy of C, and S and F are copies of E; Y, Y1 and Y2 are their multipliers. Tensors are
stored as (rows, views, columns). Both linear systems are solved in their eigenvector bases.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, sparse

from dmvc.data.matrices import Matrix
from dmvc.graph.sample import FitSample
from dmvc.methods.ciscal.dictionary import Dictionary, FeatureWeights
from dmvc.methods.ciscal.settings import Settings, Terms
from dmvc.methods.ciscal.square import Square, embed, residual_squares, tiled_product
from dmvc.methods.ciscal.terms import shrink
from dmvc.methods.labelling import Solution
from dmvc.runtime.engine import Engine, PartialSums
from dmvc.runtime.loop import last_iterate
from dmvc.runtime.sources import ArraySource
from dmvc.runtime.stores import ArrayGroup, Field

_MOST_PENALTY = 1e8
_TENSORS = ("S", "E", "F", "Y1", "Y2")


@dataclass(frozen=True)
class Iterate:
    """What the driver keeps of an iteration."""

    #: Holds C, Y and the tensors.
    group: ArrayGroup
    #: The penalty and the features' weights of the next iteration.
    mu: float
    metric: FeatureWeights | None
    #: W = P P'.
    P: np.ndarray
    history: list[dict]
    converged: bool = False


@dataclass(frozen=True)
class Loop:
    """What stays the same from one iteration to the next."""

    square: Square
    #: The eigenvectors and eigenvalues of L.
    graph: ArrayGroup
    #: The same of each K_v and of their total, unless the loss changes them.
    kernels: ArrayGroup | None

    def step(self, last: Iterate, t: int) -> Iterate:
        """Run iteration t."""
        square, settings, engine = self.square, self.square.settings, self.square.engine
        label, mu, terms = f"iteration {t}", last.mu, settings.terms
        kernels = self.kernels or factorise(square, last.metric, f"kernels-{t}", label)
        J = self._solve_sylvester(last, kernels, t)

        old = square.rows_of(last.group, *last.group.fields)
        reads = old | square.rows_of(J, "J") | {"J_all": square.whole(J, "J")}
        reads["Y_all"] = square.whole(last.group, "Y")
        if terms.corrections:
            views = (0, square.survey.shape.n_views)
            reads |= {name: square.whole(kernels, name, views) for name in kernels.fields}
        shared = (terms, mu, last.P, square.atoms if terms.loss == "feature" else None)
        fields = last.group.fields
        group, tally = square.write(label, f"iteration-{t}", fields, _update, shared, reads)
        engine.drop(J)
        if not self.kernels:
            engine.drop(kernels)

        P, k = last.P, square.survey.shape.n_clusters
        if terms.gamma:
            P = square.apply(label, lowest_eigenvectors, group, "C", k)
        size, change, gap = np.sqrt(np.concatenate(tally["squares"]).sum(axis=0))
        change, gap = (float(each / size) if size else 1.0 for each in (change, gap))
        record = {"iteration": t, "residual": gap, "change": change, "penalty": mu}
        mu, converged = min(settings.kappa * mu, _MOST_PENALTY), max(change, gap) < settings.tol
        return Iterate(group, mu, _metric(square, tally), P, [*last.history, record], converged)

    def _solve_sylvester(self, last: Iterate, kernels: ArrayGroup, t: int) -> ArrayGroup:
        """Solve 2 beta L J + J (2 sum_v K_v + mu I) = M, as J = U [(U' M Q) / sums] Q'."""
        square, label = self.square, f"iteration {t}"
        V, matrix = square.survey.shape.n_views, Field([square.n], "float64")
        Q, values = (square.whole(kernels, name, (V, V + 1)) for name in ("vectors", "values"))
        U, g = (square.whole(self.graph, name) for name in ("vectors", "values"))

        reads = square.rows_of(last.group, *{"C", "Y", "S"} & set(last.group.fields))
        reads |= {"K": square.whole(kernels, "K"), "Q": Q}
        right, _ = square.write(label, f"right-{t}", {"MQ": matrix}, _right_side, last.mu, reads)
        reads = {"MQ": square.whole(right, "MQ"), "U": U, "g": g, "Q": Q, "values": values}
        shared = (square.settings.terms.beta, last.mu)
        middle, _ = square.write(label, f"middle-{t}", {"T": matrix}, _divide, shared, reads)
        reads = {"T": square.whole(middle, "T"), "U": U}
        J, _ = square.write(label, f"copy-{t}", {"J": matrix}, _rotate_back, None, reads)
        square.engine.drop(right)
        square.engine.drop(middle)
        return J


def solve(engine: Engine, survey: FitSample, settings: Settings) -> Solution:
    """Fit the survey's rows."""
    square = Square.of(engine, survey, settings)
    loop, first = prepare_loop(square)
    last = last_iterate(engine, first, loop.step, settings.max_iter)
    engine.drop(first.group)
    F, _ = square.apply("embedding", embed, last.group, "C", survey.shape.n_clusters, None)
    tensor, lengths = None, np.zeros((square.n, survey.shape.n_views))
    if settings.terms.corrections:
        blocks = [
            [sparse.csr_array(E[:, v].astype(np.float32)) for v in range(E.shape[1])]
            for E in engine.blocks(last.group, "E")
        ]
        tensor = [sparse.vstack(view, format="csr") for view in zip(*blocks, strict=True)]
        lengths = np.sqrt([(E * E).sum(axis=1) for E in tensor]).T
    return square.solution(last.group, F, last.history, None, last.metric, lengths, tensor)


def prepare_loop(square: Square) -> tuple[Loop, Iterate]:
    """Make, or resume, the factors that never change and iteration 0."""
    engine, settings, n = square.engine, square.settings, square.n
    graph = engine.checkpoint("graph", ArrayGroup, lambda: _factorise_graph(square))
    kernels = None
    if settings.terms.loss != "feature":
        kernels = engine.checkpoint(
            "kernels", ArrayGroup, lambda: factorise(square, None, "kernels")
        )

    def zeros() -> Iterate:
        fields = {name: Field([n], "float64") for name in "CY"}
        if settings.terms.corrections:
            fields |= dict.fromkeys(_TENSORS, Field([square.survey.shape.n_views, n], "float64"))
        shared = (fields, square.atoms if kernels is None else None)
        group, tally = square.write("starting", "start", fields, _zeros, shared, {})
        return Iterate(group, settings.mu, _metric(square, tally), np.zeros((n, 1)), [])

    return Loop(square, graph, kernels), engine.checkpoint("start", Iterate, zeros)


def factorise(
    square: Square, metric: FeatureWeights | None, name: str, label: str = "factorising"
) -> ArrayGroup:
    """Store each K_v = X_v Diag(w) X_v' and their total, with eigenpairs, one task for each."""
    count, n = square.survey.shape.n_views + 1, square.n
    engine = replace(square.engine, block_rows=1)
    group = engine.new_group(name, count, _factor_fields(n) | {"K": Field([n, n], "float64")})
    shared = (square.atoms.under(metric), square.settings.terms.corrections)
    reads = {"which": ArraySource(np.arange(count))}
    engine.run(label, _kernel_factors, shared, range(count), reads, group)
    return group


def lowest_eigenvectors(C: np.ndarray, k: int) -> np.ndarray:
    """Return the eigenvectors of the k smallest eigenvalues of C's Laplacian."""
    return linalg.eigh(np.diag(C.sum(axis=1)) - C, subset_by_index=[0, min(k, len(C)) - 1])[1]


def _factor_fields(n: int) -> dict[str, Field]:
    return {"vectors": Field([n, n], "float64"), "values": Field([n], "float64")}


def _factors(matrix: np.ndarray) -> dict[str, np.ndarray]:
    values, vectors = np.linalg.eigh(matrix)
    return {"vectors": np.ascontiguousarray(vectors)[None], "values": np.maximum(values, 0)[None]}


def _factorise_graph(square: Square) -> ArrayGroup:
    group = square.engine.new_group("graph", 1, _factor_fields(square.n))
    square.engine.run("factorising", _graph_factors, square.L, range(1), {}, group)
    return group


def _graph_factors(L: sparse.csr_array) -> tuple[dict[str, Matrix], PartialSums]:
    return _factors(L.toarray()), {}


def _kernel_factors(shared: tuple[Dictionary, bool], which: np.ndarray) -> tuple[dict, PartialSums]:
    atoms, corrections = shared
    V = len(atoms.features_t)
    K: Matrix = sum(atoms.products(v, atoms.rows(v)) for v in (which if which < V else range(V)))
    # Without corrections only the total is ever solved with.
    return _factors(K if corrections or which == V else 0 * K) | {"K": K[None]}, {}


def _metric(square: Square, tally: PartialSums) -> FeatureWeights | None:
    if square.settings.terms.loss != "feature":
        return None
    squares = [np.sum(tally[str(v)], axis=0) for v in range(square.survey.shape.n_views)]
    return FeatureWeights.at(squares, square.settings.terms.sigma)


def _residuals(
    atoms: Dictionary | None, J: np.ndarray, S: np.ndarray | None, own: np.ndarray
) -> PartialSums:
    if atoms is None:
        return {}
    return {
        str(v): residual_squares(atoms, v, J if S is None else J + S[:, v], own, np.ones(len(J)))
        for v in range(len(atoms.features_t))
    }


def _zeros(
    shared: tuple[dict[str, Field], Dictionary | None], own: np.ndarray
) -> tuple[dict, PartialSums]:
    fields, atoms = shared
    arrays = {name: np.zeros((len(own), *field.row_shape)) for name, field in fields.items()}
    return arrays, _residuals(atoms, arrays["C"], None, own)


def _right_side(
    mu: float,
    C: np.ndarray,
    Y: np.ndarray,
    K: np.ndarray,
    Q: np.ndarray,
    own: np.ndarray,
    S: np.ndarray | None = None,
) -> tuple[dict, PartialSums]:
    """Return rows of M Q, with M = 2 sum_v (I - S_v) K_v + mu C - Y."""
    M = 2 * K[-1, own] + mu * C - Y
    if S is not None:
        for v in range(S.shape[1]):
            M -= 2 * tiled_product(S[:, v], K[v])
    return {"MQ": tiled_product(M, Q[0])}, {}


def _divide(
    shared: tuple[float, float],
    MQ: np.ndarray,
    U: np.ndarray,
    g: np.ndarray,
    Q: np.ndarray,
    values: np.ndarray,
    own: np.ndarray,
) -> tuple[dict, PartialSums]:
    beta, mu = shared
    rotated = tiled_product(np.ascontiguousarray(U[0].T[own]), MQ)
    return {
        "T": tiled_product(rotated / (2 * beta * g[0, own, None] + 2 * values + mu), Q[0].T)
    }, {}


def _rotate_back(
    _: None, T: np.ndarray, U: np.ndarray, own: np.ndarray
) -> tuple[dict, PartialSums]:
    return {"J": tiled_product(U[0, own], T)}, {}


def _update(
    shared: tuple[Terms, float, np.ndarray, Dictionary | None],
    J: np.ndarray,
    J_all: np.ndarray,
    Y_all: np.ndarray,
    C: np.ndarray,
    Y: np.ndarray,
    own: np.ndarray,
    **tensors: np.ndarray,
) -> tuple[dict, PartialSums]:
    """Update C, then S, E and F, then the multipliers."""
    terms, mu, P, atoms = shared
    diagonal = np.square(P).sum(axis=1)
    cuts = (diagonal[own, None] + diagonal) / 2 - tiled_product(P[own], P.T)
    B = (J + J_all[:, own].T) / 2 + ((Y + Y_all[:, own].T) / 2 - terms.gamma * cuts) / mu
    new = np.maximum(B, 0, order="C")
    new[np.arange(len(own)), own] = 0
    arrays = {"C": new, "Y": Y + mu * (J - new)}
    if tensors:
        arrays |= _update_tensors(terms, mu, J, own, **tensors)
    squares = np.column_stack([np.square(each).sum(axis=1) for each in (new, new - C, J - new)])
    return arrays, {"squares": [squares]} | _residuals(atoms, J, arrays.get("S"), own)


def _update_tensors(
    terms: Terms,
    mu: float,
    J: np.ndarray,
    own: np.ndarray,
    *,
    S: np.ndarray,
    E: np.ndarray,
    F: np.ndarray,
    Y1: np.ndarray,
    Y2: np.ndarray,
    K: np.ndarray,
    vectors: np.ndarray,
    values: np.ndarray,
) -> dict[str, np.ndarray]:
    S = np.empty_like(S)
    for v, Q in enumerate(vectors):
        right = mu * E[:, v] - Y1[:, v] + 2 * (K[v, own] - tiled_product(J, K[v]))
        S[:, v] = tiled_product(tiled_product(right, Q) / (2 * values[v] + mu), Q.T)
    E = shrink((S + F + (Y1 + Y2) / mu) / 2, terms.alpha_entries / (2 * mu), axis=1)
    F = shrink(E - Y2 / mu, terms.alpha_rows / mu, axis=2)
    return {"S": S, "E": E, "F": F, "Y1": Y1 + mu * (S - E), "Y2": Y2 + mu * (F - E)}
