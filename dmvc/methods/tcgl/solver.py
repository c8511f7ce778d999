"""TCGL's augmented Lagrangian loop, as the driver sees it."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from dmvc.data.matrices import Matrix
from dmvc.graph.neighbours import Graphs
from dmvc.graph.sample import FitSample
from dmvc.methods.labelling import InputEmbedding, Solution
from dmvc.methods.tcgl import updates as terms
from dmvc.methods.tcgl.assign_labels import final_centres
from dmvc.methods.tcgl.model import Problem, Rows, Step, TCGLModel, advance, placed
from dmvc.methods.tcgl.settings import Settings
from dmvc.methods.tcgl.start import Start, graph_sources, make_start
from dmvc.methods.tcgl.tsvd import complete_gram, shrinkage_gap, slice_shrinkage
from dmvc.partition.assignment import assign
from dmvc.partition.kmeans import find_centres, follow_labels
from dmvc.partition.stored_graph import Embedded, embed, graph_tally
from dmvc.runtime.engine import Engine, PartialSums
from dmvc.runtime.loop import iterate
from dmvc.runtime.sources import ArraySource
from dmvc.runtime.stores import ArrayGroup, Field

#: The shrinkage of iteration 1 reaches Z in iteration 2, and S in iteration 3.
_FEWEST_ITERATIONS = 3


@dataclass(frozen=True)
class Iterate:
    """What the driver keeps of an iteration."""

    group: ArrayGroup
    embedded: Embedded
    #: The labels of the watched rows.
    labels: np.ndarray
    alpha: np.ndarray
    #: The penalty of the next iteration, and the filters that finish this one.
    rho: float
    filters: np.ndarray | None
    record: dict
    #: The objective's tensor term.
    low_rank: float = 0.0
    converged: bool = False

    def next_step(self, final: bool) -> Step:
        """What the next iteration is handed."""
        return Step(
            self.alpha, self.rho, self.embedded.embedding, None if final else self.filters, final
        )


@dataclass(frozen=True)
class Loop:
    """What stays the same from one iteration to the next."""

    engine: Engine
    survey: FitSample
    settings: Settings
    start: Start

    def first(self) -> Iterate:
        """Return iteration 0."""
        start, trust = self.start, self.start.problem.trust.astype(np.float64)
        embedded = start.embedded.reordered(start.problem.order)
        return Iterate(
            start.group, embedded, start.labels, trust / trust.sum(), self.settings.rho, None, {}
        )

    def step(self, last: Iterate, t: int) -> Iterate:
        """Run iteration t: one pass over the rows, then the small updates of J, F and alpha."""
        settings, survey, problem = self.settings, self.survey, self.start.problem
        group, tally = self.run_pass(last, t)
        sums, length = tally["sums"], problem.length

        filters, low_rank, residual = None, last.low_rank, last.record.get("residual", 0.0)
        if t < settings.max_iter:
            gram, beta = complete_gram(tally["gram"]), settings.beta * self.start.scale
            J = slice_shrinkage(gram, length, beta / last.rho, settings.singular_weights)
            filters, low_rank = J.filters, beta * J.norm / length
            squares = sums[terms.COMPLETED_SQUARES].sum()
            residual = shrinkage_gap(gram, tally["cross"], filters, squares, length)
        own, rough = (
            placed(survey.own, problem.order),
            t < min(_FEWEST_ITERATIONS, settings.max_iter),
        )
        embedded = embed(self.engine, survey, group, own, tally, last.embedded.eigenvectors, rough)
        mean_gaps = sums[terms.OBSERVED_DISAGREEMENT] / tally["observed"]
        alpha = problem.trust / np.maximum(mean_gaps, 1e-12)
        alpha /= alpha.sum()

        labels = follow_labels(embedded.watched, last.labels)[0]
        changed = float(np.mean(labels != last.labels))
        objective = (
            last.alpha @ sums[terms.DISAGREEMENT]
            + problem.kappa * sums[terms.INFIDELITY].sum()
            + problem.lambda1 * sums[terms.CONSENSUS_SQUARES, 0]
            + problem.lambda2 * sums[terms.SPREAD, 0]
            + low_rank
        )
        record = {
            "iteration": t,
            "objective": float(objective),
            "residual": residual,
            "labels_changed": changed,
            "penalty": last.rho,
        }
        converged = t >= _FEWEST_ITERATIONS and changed < settings.tol
        rho = min(settings.mu * last.rho, 1e6)
        return Iterate(group, embedded, labels, alpha, rho, filters, record, low_rank, converged)

    def run_pass(self, last: Iterate, t: int) -> tuple[ArrayGroup, PartialSums]:
        """Run the row updates of iteration t, and return their group and sums."""
        engine, survey, problem = self.engine, self.survey, self.start.problem
        n, m, V = survey.shape.n, survey.shape.m, survey.shape.n_views
        fields = {"S": Field([m], sparse=True)}
        if t < self.settings.max_iter:
            fields["Z"] = Field([V, problem.length])
        if t < self.settings.max_iter - 1:
            fields["T"] = Field([V, problem.length // 2 * 2 + 2])
        group = engine.new_group(f"iteration-{t}", n, fields)
        reads = graph_sources(engine, self.start.group)
        if t > 1:
            reads |= {name: engine.field(last.group, name) for name in last.group.fields}
        reads |= {"own": ArraySource(survey.own), "watch": ArraySource(survey.watch)}
        shared = (problem, last.next_step(t == self.settings.max_iter), m == n)
        return group, engine.run(f"iteration {t}", _pass, shared, range(n), reads, group)


def prepare_loop(engine: Engine, survey: FitSample, settings: Settings) -> Loop:
    """Make, or resume, everything that comes before the first iteration."""
    start = engine.checkpoint("graphs", Start, lambda: make_start(engine, survey, settings))
    return Loop(engine, survey, settings, start)


def solve(engine: Engine, survey: FitSample, settings: Settings) -> Solution:
    """Fit TCGL to the survey's rows."""
    loop = prepare_loop(engine, survey, settings)
    start = loop.start
    *earlier, last = iterates = iterate(engine, loop.first(), loop.step, settings.max_iter)
    history = [each.record for each in iterates[1:]]
    problem = start.problem
    if earlier:
        engine.drop(last.group, "Z", "T")
    else:
        last = replace(last, embedded=start.embedded)
        problem = replace(problem, order=np.arange(survey.shape.m))
    F, steps = last.embedded.watched, [each.next_step(each is earlier[-1]) for each in earlier]
    if settings.safeguards:
        centres = final_centres(engine, survey, start.group, F, last.labels, settings.seed)
    else:
        centres = find_centres(F, survey.shape.n_clusters, settings.seed)
    model = TCGLModel(start.recipe, problem, steps, last.embedded.embedding)
    solution = Solution(model, last.group, centres, last.alpha, history)
    if not earlier:
        return solution
    unsharpened = InputEmbedding.of(start.embedded, assign(F, centres)[0], len(centres))
    return replace(solution, unsharpened=unsharpened, first_stage=start.group)


def _pass(
    shared: tuple[Problem, Step, bool],
    columns: np.ndarray,
    weights: np.ndarray,
    own: np.ndarray,
    watch: np.ndarray,
    S: sparse.csr_array | None = None,
    Z: np.ndarray | None = None,
    T: np.ndarray | None = None,
) -> tuple[dict[str, Matrix], PartialSums]:
    problem, step, square = shared
    rank = np.argsort(problem.order)
    G = Graphs(columns, weights).renumbered(rank)
    last = Rows(G.mean(len(rank), problem.trust) if S is None else S, Z, T)
    new, sums = advance(problem, step, G, placed(own, problem.order), last)
    observed = {"observed": (weights[:, :, 0] > 0).sum(axis=0)}
    return vars(new), sums | observed | graph_tally(new.S, watch, square)
