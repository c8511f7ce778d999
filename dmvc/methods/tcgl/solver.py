"""TCGL's augmented Lagrangian loop, as the driver sees it: the filters, F, alpha and the labels."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from dmvc.data.views import Matrix, membership
from dmvc.graph.neighbours import NeighbourLists
from dmvc.graph.sample import FitSample
from dmvc.methods.choosing import cluster_sizes_for
from dmvc.methods.contract import Solution, StoredRows
from dmvc.methods.tcgl.iteration import (
    InputEmbedding,
    Problem,
    State,
    Step,
    TCGLModel,
    iterate_rows,
)
from dmvc.methods.tcgl.settings import FEWEST_ITERATIONS, Settings
from dmvc.methods.tcgl.start import Start, embed_stored, graph_sums, make_start
from dmvc.methods.tcgl.tsvd import shrinkage_filters, shrinkage_gap
from dmvc.partition import spectral
from dmvc.partition.assignment import assign
from dmvc.partition.dendrogram import POWERS, agglomerate, smallest_volume
from dmvc.partition.spectral import Spectrum
from dmvc.runtime.engine import PartialSums, iterate
from dmvc.runtime.sources import ArraySource, Source
from dmvc.runtime.stores import ArrayGroup, Field

_MOST_PENALTY = 1e6
#: Centres of unit rows that are nearer than this are one.
_TWIN_DISTANCE = 1e-3


@dataclass(frozen=True)
class Iterate:
    """What the driver keeps of an iteration."""

    #: The one group with its `State`; none before the first iteration.
    groups: list[ArrayGroup]
    #: The spectrum of S, and the subsample's embedding and labels in it.
    spectrum: Spectrum
    F: np.ndarray
    labels: np.ndarray
    alpha: np.ndarray
    #: The penalty of the next iteration, and the filters that finish this one.
    rho: float
    filters: np.ndarray | None
    record: dict
    #: The objective's tensor term.
    low_rank: float = 0.0
    finished: bool = False

    def next_step(self, final: bool) -> Step:
        """Return what the next iteration is handed."""
        filters = None if final else self.filters
        growth = self.rho / self.record.get("penalty", self.rho)
        return Step(self.alpha, self.rho, self.spectrum.embedding, filters, final, growth)


class Solver:
    """Fits TCGL to a sample. Making one builds the graphs, or resumes from them."""

    def __init__(self, sample: FitSample, settings: Settings) -> None:
        self.engine = sample.engine
        self.settings = settings
        self.start = self.engine.checkpoint("graphs", Start, lambda: make_start(sample, settings))
        self.sample = replace(
            sample, anchor_index=self.start.search.renumbered(sample.anchor_index)
        )

    def solve(self) -> Solution:
        """Iterate, and cluster the last embedding."""
        start = self.start
        settings = self.settings
        *earlier, last = iterates = list(
            iterate(self.engine, self.first(), self.step, settings.max_iter)
        )
        centres, clusters = self.merge_centres(last) or (self.find_centres(last), None)
        before = None
        reads = self._sources("anchor_index")
        if earlier:
            self.engine.drop(last.groups[0], "Z", "T")
            reads["S"] = self.engine.field(last.groups[0], "S")
            labels = assign(last.F, centres)[0]
            before = InputEmbedding.of(start.spectrum.embedding, start.F, labels, len(centres))
        steps = [each.next_step(each is earlier[-1]) for each in earlier]
        model = TCGLModel(
            start.search, start.problem, steps, last.spectrum.embedding, centres, before, clusters
        )
        return Solution(
            model,
            StoredRows(model.label_rows, reads),
            anchor_rows=self.sample.anchors.rows[np.argsort(start.search.numbers)],
            view_weights=last.alpha,
            history=[each.record for each in iterates[1:]],
            choices={
                "n_anchors": self.sample.shape.m,
                "completed": start.search.completion is not None,
                "n_neighbors": start.search.k,
                "n_wide_neighbors": start.search.wide,
                "cluster_sizes": "even" if clusters is None else "uneven",
            },
            converged=not earlier or last.record["labels_changed"] < settings.tol,
        )

    def first(self) -> Iterate:
        """Return iteration 0."""
        start = self.start
        weights = self.start.problem.view_weights.astype(np.float64)
        alpha = weights / weights.sum()
        rho = self.settings.rho
        return Iterate([], start.spectrum, start.F, start.labels, alpha, rho, None, {})

    def step(self, last: Iterate, t: int) -> Iterate:
        """Run iteration t: a pass over the rows, then the filters of J, then F and alpha."""
        settings = self.settings
        problem = self.start.problem
        group, sums = self.run_pass(last, t)

        filters = None
        low_rank = last.low_rank
        residual = last.record.get("residual", 0.0)
        if t < settings.max_iter:
            gram = sums["gram"]
            m = problem.length
            beta = settings.beta * self.start.scale
            filters, norm = shrinkage_filters(gram, m, beta / last.rho, settings.singular_weights)
            residual = shrinkage_gap(gram, sums["cross"], filters, sums["squares"], m)
            low_rank = beta * norm / m
        rough = t < min(FEWEST_ITERATIONS, settings.max_iter)
        spectrum, F = embed_stored(self.sample, group, sums, last.spectrum.vectors, rough)
        alpha = update_alpha(problem.view_weights, sums["observed_disagreement"] / sums["observed"])
        rho = update_rho(last.rho, settings.mu)

        labels = spectral.follow_labels(F, last.labels)[0]
        changed = float(np.mean(labels != last.labels))
        record = {
            "iteration": t,
            "objective": float(sums["objective"] + low_rank),
            "residual": residual,
            "labels_changed": changed,
            "penalty": last.rho,
        }
        finished = t >= FEWEST_ITERATIONS and changed < settings.tol
        return Iterate(
            [group], spectrum, F, labels, alpha, rho, filters, record, low_rank, finished
        )

    def run_pass(self, last: Iterate, t: int) -> tuple[ArrayGroup, PartialSums]:
        """Run `iterate_rows` on every block, and return the new state's group and the sums."""
        engine = self.engine
        problem = self.start.problem
        shape = self.sample.shape
        fields = {"S": Field([shape.m], sparse=True)}
        if t < self.settings.max_iter:
            fields["Z"] = Field([shape.n_views, problem.length])
        if t < self.settings.max_iter - 1:
            fields["T"] = Field([2, shape.n_views, problem.length // 2 + 1])
        group = engine.new_group(f"iteration-{t}", shape.n, fields)
        reads = self._sources("anchor_index", "subsample_index")
        reads |= {name: engine.field(old, name) for old in last.groups for name in old.fields}
        shared = (problem, last.next_step(t == self.settings.max_iter), shape.m == shape.n)
        return group, engine.run(f"iteration {t}", _pass, shared, range(shape.n), reads, group)

    def find_centres(self, last: Iterate) -> np.ndarray:
        """Run k-means on the subsample from several starts, and let the input graph judge them."""
        F = last.F
        c = self.sample.n_clusters
        seed = self.sample.seed
        if not self.settings.safeguards:
            return spectral.random_centres(F, c, seed)
        offers = [
            *spectral.candidate_centres(F, c, seed),
            spectral.follow_labels(F, last.labels)[1],
        ]
        return self._best_offer(F, offers, c)[0]

    def merge_centres(self, last: Iterate) -> tuple[np.ndarray, np.ndarray] | None:
        """Return 2 c centres and the cluster of each, if the clusters are of uneven sizes.

        The input graph says which belong together, since the solver has cut its own graph into c
        even parts.
        """
        F = last.F
        c = self.sample.n_clusters
        learned = self.sample.preprocessing
        sizes = cluster_sizes_for(self.settings.cluster_sizes, learned, self.sample.scan.names, c)
        if sizes == "even":
            return None
        offers = spectral.candidate_centres(F, 2 * c, self.sample.seed)
        centres, flows = self._best_offer(F, offers, 2 * c)
        # Where samples coincide, so do centres, and rounding decides which gets the samples.
        centres, flows = _without_twins(centres, flows[: len(centres)])
        if len(centres) < c:
            return None
        # Pieces are linked by two-step walks, C D^-1 C', with flows C and their column sums D.
        W = sparse.csr_array((flows / np.maximum(flows.sum(axis=0), 1e-30)) @ flows.T)
        dendrogram = agglomerate(W, POWERS[sizes], smallest_volume(W.sum(), c))
        return centres, dendrogram.cut(c)

    def _best_offer(
        self, F: np.ndarray, offers: list[np.ndarray], c: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the best of some sets of up to c centres, and its flows on the input graph."""
        n = self.sample.shape.n
        labels = np.full((n, len(offers)), -1, np.int32)
        labels[self.sample.subsample] = np.column_stack([assign(F, each)[0] for each in offers])
        reads = self._sources() | {"labels": ArraySource(labels)}
        sums = self.engine.run(
            "choosing clusters", _flows, (self.start.problem, c), range(n), reads
        )
        best = spectral.best_candidate(F, offers, sums["flows"])
        return offers[best], sums["flows"][best]

    def _sources(self, *names: str) -> dict[str, Source]:
        return self.sample.sources(*names) | {"G": self.start.graphs(self.engine)}


def _without_twins(centres: np.ndarray, flows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Join the centres that coincide, add up their flows, and leave out those with none."""
    first = (cdist(centres, centres) < _TWIN_DISTANCE).argmax(axis=1)
    flows = membership(first, len(centres)) @ flows
    has_samples = flows.sum(axis=1) > 0
    return centres[has_samples], flows[has_samples]


def update_rho(rho: float, mu: float) -> float:
    """Return the next penalty, mu rho."""
    return min(mu * rho, _MOST_PENALTY)


def update_alpha(view_weights: np.ndarray, disagreement: np.ndarray) -> np.ndarray:
    """Return alpha_v, proportional to w_v over the mean <W_v, (S - Z_v)^2> of v's rows."""
    alpha = view_weights / np.maximum(disagreement, 1e-12)
    return alpha / alpha.sum()


def _pass(
    shared: tuple[Problem, Step, bool],
    G: NeighbourLists,
    anchor_index: np.ndarray,
    subsample_index: np.ndarray,
    S: sparse.csr_array | None = None,
    **tensors: np.ndarray,
) -> tuple[dict[str, Matrix], PartialSums]:
    problem, step, square = shared
    last = State(problem.first_S(G) if S is None else S, **tensors)
    new, sums = iterate_rows(problem, step, G, anchor_index, last)
    return vars(new), sums | graph_sums(new.S, subsample_index, square)


def _flows(shared: tuple[Problem, int], G: NeighbourLists, labels: np.ndarray) -> tuple[dict, dict]:
    problem, c = shared
    rows = labels[:, 0] >= 0
    return {}, {"flows": spectral.cluster_flows(problem.first_S(G[rows]), labels[rows], c)}
