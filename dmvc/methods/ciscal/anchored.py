"""The default solver with anchors, whose time and state are linear in the number of samples.

The graph term is beta sum_ia B_ia |z_i - u_a|^2, over the links B of samples to hubs. Given the
hubs' coefficients U, each sample has a small problem of its own; given the samples', U is a
weighted mean. The solver alternates the two, with momentum on U, and keeps no state per sample.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, sparse

from dmvc.data.matrices import Matrix, unit_rows
from dmvc.graph.anchors import Anchors
from dmvc.graph.neighbours import Graphs
from dmvc.graph.sample import FitSample
from dmvc.methods.ciscal.dictionary import Dictionary, FeatureWeights, anchor_atoms, filled_hubs
from dmvc.methods.ciscal.fista import FistaState
from dmvc.methods.ciscal.graph_term import adjacency, flat, link, link_hubs, spread, walk_of
from dmvc.methods.ciscal.link_sums import scatter
from dmvc.methods.ciscal.model import (
    CISCALModel,
    Guide,
    RowProblem,
    Rows,
    account,
    as_sparse,
    products,
)
from dmvc.methods.ciscal.settings import LEG_STEPS, GraphSettings, Settings
from dmvc.methods.labelling import Solution
from dmvc.partition.kmeans import find_centres
from dmvc.partition.spectral import Embedding
from dmvc.runtime.engine import Engine, PartialSums
from dmvc.runtime.loop import last_iterate
from dmvc.runtime.sources import ArraySource, Source
from dmvc.runtime.stores import ArrayGroup, Field

#: A hub's link to itself. It is too weak to matter, unless no sample lists that hub.
_OWN_LINK = 1e-6


@dataclass(frozen=True)
class Leg:
    """What the driver keeps at a checkpoint."""

    #: Holds the samples' links, and their products "K" and "squares" in this metric.
    inputs: ArrayGroup
    metric: FeatureWeights | None
    #: The hubs' coefficients, and the look-ahead point that the samples see.
    U: np.ndarray
    ahead: np.ndarray
    pace: FistaState
    history: list[dict]
    guide: Guide | None = None
    #: Coefficients times this are the embedding.
    projector: np.ndarray | None = None
    #: Inputs that may go once this leg is committed.
    spent: ArrayGroup | None = None
    converged: bool = False

    @property
    def group(self) -> ArrayGroup:
        """No arrays: a leg writes nothing that the next one replaces."""
        return replace(self.inputs, fields={})


@dataclass(frozen=True)
class Anchored:
    """What stays the same from one leg to the next."""

    engine: Engine
    survey: FitSample
    settings: Settings
    hub_links: Graphs
    walk: sparse.csr_array
    atoms: Dictionary

    def write_inputs(self, name: str, metric: FeatureWeights | None) -> ArrayGroup:
        """Read the views, and store all that the passes need of them."""
        shape, slots = self.survey.shape, list(self.hub_links.columns.shape[1:])
        fields = {
            "columns": Field(slots, "int32"),
            "weights": Field(slots),
            "K": Field([shape.n_views, len(self.atoms.hubs)]),
            "squares": Field([shape.n_views]),
        }
        group = self.engine.new_group(name, shape.n, fields)
        atoms = self.atoms.under(metric)
        shared = (self.survey.columns, self.settings.graph, self.hub_links, atoms)
        self.engine.run("comparing samples", _inputs, shared, range(shape.n), self._views(), group)
        return group

    def leg(self, last: Leg, t: int) -> Leg:
        """Take some steps, and if the round has settled, set up what follows it."""
        if last.spent:
            self.engine.drop(last.spent)
        leg, grams = replace(last, spent=None), self.atoms.under(last.metric).grams()
        for _ in range(LEG_STEPS):
            leg, tally = self._step(leg, grams)
            if leg.pace.settled:
                break
        else:
            return leg
        projector, directions = _embed(tally["gram"], tally["sums"], self.survey.shape.n_clusters)
        leg = replace(leg, ahead=leg.U, projector=projector)
        if leg.pace.may_reweigh(self.settings):
            metric = self._feature_weights(leg)
            if not metric.is_near(leg.metric):
                inputs, pace = self.write_inputs(f"inputs-{t}", metric), leg.pace.resumed()
                return replace(leg, inputs=inputs, metric=metric, pace=pace, spent=leg.inputs)
        if leg.pace.round == self.settings.rounds:
            return replace(leg, converged=True)
        guide = Guide(unit_rows(leg.U @ projector), directions)
        return replace(leg, guide=guide, pace=leg.pace.next_round())

    def model(self, leg: Leg) -> CISCALModel:
        """Return the model at the end of a round."""
        assert leg.projector is not None
        terms, graph, atoms = self.settings.terms, self.settings.graph, self.atoms.under(leg.metric)
        places = unit_rows(leg.U @ leg.projector)
        embedding = Embedding(places[atoms.hubs], leg.projector)
        hubs = as_sparse(leg.U)
        return CISCALModel(
            terms, self.settings.tol, graph, atoms, self.walk, hubs, leg.guide, embedding, places
        )

    def write_rows(self, leg: Leg) -> "_Result":
        """Store every sample's account, and find the centres of the watched ones."""
        survey, model = self.survey, self.model(leg)
        shape = survey.shape
        group = self.engine.new_group("rows", shape.n, Rows.fields(len(model.order), shape.n_views))
        reads = self._stored(leg) | {"watch": ArraySource(survey.watch)}
        shared = (model.problem, model.embedding, model.places)
        tally = self.engine.run("labelling", _rows, shared, range(shape.n), reads, group)
        F = np.concatenate(tally["watched"])[np.argsort(survey.watch[survey.watch >= 0])]
        return _Result(group, find_centres(F, shape.n_clusters, self.settings.seed))

    def _step(self, leg: Leg, grams: np.ndarray) -> tuple[Leg, PartialSums]:
        terms, hops = self.settings.terms, self.settings.graph.hops
        problem = RowProblem.of(
            terms, self.settings.tol, grams, leg.ahead, leg.guide, self.walk, hops
        )
        label, rows = f"round {leg.pace.round}", range(self.survey.shape.n)
        tally = self.engine.run(label, _pass, problem, rows, self._stored(leg))
        totals, degrees = (spread(self.walk.T, hops, tally[key]) for key in ("totals", "degrees"))
        # Rounding to float32 hides the order in which the blocks were added up.
        U = (totals / degrees[:, None]).astype(np.float32)
        degrees = degrees.astype(np.float32)
        step, change = leg.ahead - U, U - leg.U
        squares, uphill, size = (
            float(degrees @ np.einsum("ij,ij->i", a, b))
            for a, b in ((step, step), (step, change), (U, U))
        )
        pace = leg.pace.after(squares**0.5, uphill > 0, self.settings)
        ahead = U if uphill > 0 else U + np.float32(leg.pace.momentum) * change
        objective = (
            tally["objective"] - terms.beta * size + (leg.metric.offset if leg.metric else 0)
        )
        history = [*leg.history, pace.record(objective)]
        return replace(leg, U=U, ahead=ahead, pace=pace, history=history), tally

    def _feature_weights(self, leg: Leg) -> FeatureWeights:
        shared, rows = (self.survey.columns, self.model(leg)), range(self.survey.shape.n)
        tally = self.engine.run("weighing features", _residuals, shared, rows, self._views())
        return FeatureWeights.at(list(tally.values()), self.settings.terms.sigma)

    def _views(self) -> dict[str, Source]:
        return self.survey.census.sources(self.survey.rows) | {"own": ArraySource(self.survey.own)}

    def _stored(self, leg: Leg) -> dict[str, Source]:
        survey = self.survey
        reads: dict[str, Source] = {f: self.engine.field(leg.inputs, f) for f in leg.inputs.fields}
        mask = survey.census.mask[survey.rows]
        return reads | {"mask": ArraySource(mask), "own": ArraySource(survey.own)}


@dataclass(frozen=True)
class _Result:
    group: ArrayGroup
    centres: np.ndarray


def solve(engine: Engine, survey: FitSample, settings: Settings) -> Solution:
    """Fit the survey's rows."""
    columns, graph, shape = survey.columns, settings.graph, survey.shape
    links = engine.checkpoint("links", Graphs, lambda: link_hubs(engine, columns, graph))
    hubs = filled_hubs(columns, adjacency(links, graph, 1))
    atoms = anchor_atoms(hubs, settings.anchors or shape.m)
    problem = Anchored(engine, survey, settings, links, walk_of(links), atoms)
    inputs = engine.checkpoint("inputs", ArrayGroup, lambda: problem.write_inputs("inputs", None))
    U = np.zeros((shape.m, len(atoms.hubs)), np.float32)
    first = Leg(inputs, None, U, U, FistaState(), [])
    last = last_iterate(engine, first, problem.leg, settings.most_legs)
    result = engine.checkpoint("rows", _Result, lambda: problem.write_rows(last))
    engine.drop(last.inputs)
    equal = np.full(shape.n_views, 1 / shape.n_views)
    return Solution(problem.model(last), result.group, result.centres, equal, last.history)


def _embed(gram: np.ndarray, sums: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the projector and the atoms' embedding, from the SVD of Z with normalised sums."""
    root = 1 / np.sqrt(sums + 1e-12)
    normalised = (gram * root * root[:, None]).astype(np.float32).astype(float)
    m = len(gram)
    values, vectors = linalg.eigh(normalised, subset_by_index=[max(m - k, 0), m - 1])
    vectors = vectors[:, ::-1] * (values[::-1] > 1e-6)
    projector = vectors * (root * (sums > 0))[:, None] / np.sqrt(np.maximum(values[::-1], 1e-6))
    return projector.astype(np.float32), unit_rows(vectors).astype(np.float32)


def _inputs(
    shared: tuple[Anchors, GraphSettings, Graphs, Dictionary],
    views: list[Matrix],
    mask: np.ndarray,
    batch: np.ndarray,
    own: np.ndarray,
) -> tuple[dict[str, Matrix], PartialSums]:
    columns, graph, hub_links, atoms = shared
    prepared, links = columns.prepare(views, mask, batch), hub_links[own]
    K, squares = products(atoms, prepared, mask)
    if (new := own < 0).any():
        others = [rows[new[has]] for rows, has in zip(prepared, mask.T, strict=True)]
        found = link(graph, columns, others, mask[new], own[new])
        links.columns[new], links.weights[new] = found.columns, found.weights
    return {"columns": links.columns, "weights": links.weights, "K": K, "squares": squares}, {}


def _pass(
    problem: RowProblem,
    columns: np.ndarray,
    weights: np.ndarray,
    K: np.ndarray,
    squares: np.ndarray,
    mask: np.ndarray,
    own: np.ndarray,
) -> tuple[dict, PartialSums]:
    links = Graphs(columns, weights)
    Z, _, values = problem.solve(K, squares, mask, links)
    totals, hubs = np.zeros(problem.hubs.shape), own[own >= 0]
    scatter(*flat(links), Z, totals)
    degrees = np.bincount(columns.ravel(), weights.ravel(), len(totals))
    totals[hubs] += _OWN_LINK * Z[own >= 0]
    degrees[hubs] += _OWN_LINK
    exact = Z.astype(float)
    sums = exact.sum(axis=0)
    exact /= np.sqrt(exact.sum(axis=1, keepdims=True) + 1e-12)
    tally = {"totals": totals, "degrees": degrees, "objective": values.sum()}
    return {}, tally | {"gram": exact.T @ exact, "sums": sums}


def _rows(
    shared: tuple[RowProblem, Embedding, np.ndarray],
    columns: np.ndarray,
    weights: np.ndarray,
    K: np.ndarray,
    squares: np.ndarray,
    mask: np.ndarray,
    own: np.ndarray,
    watch: np.ndarray,
) -> tuple[dict[str, Matrix], PartialSums]:
    problem, embedding, places = shared
    links = Graphs(columns, weights)
    Z, e, _ = problem.solve(K, squares, mask, links)
    rows = account(Z, e, links, places)
    return vars(rows), {"watched": [embedding.of_rows(rows.S[watch >= 0], own[watch >= 0])]}


def _residuals(
    shared: tuple[Anchors, CISCALModel],
    views: list[Matrix],
    mask: np.ndarray,
    batch: np.ndarray,
    own: np.ndarray,
) -> tuple[dict, PartialSums]:
    columns, model = shared
    prepared = columns.prepare(views, mask, batch)
    rows = model.rows(columns, prepared, mask, own)
    tally = {}
    for v, (x, has) in enumerate(zip(prepared, mask.T, strict=True)):
        # Expanding the square keeps sparse views sparse.
        kept = sparse.diags_array(1.0 - rows.corrections[has, v]) @ x
        Z, A = rows.S[has].toarray().astype(float), model.atoms.rows(v)
        cross = (A * ((Z.T @ Z) @ A - 2 * (Z.T @ kept))).sum(axis=0)
        tally[str(v)] = np.maximum((kept * kept).sum(axis=0) + cross, 0)
    return {}, tally
