"""The default solver without anchors: accelerated projected gradient, with E_v = Diag(e_v)."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import eigsh

from dmvc.data.matrices import Matrix
from dmvc.graph.sample import FitSample
from dmvc.methods.ciscal.dictionary import Dictionary, FeatureWeights
from dmvc.methods.ciscal.fista import FistaState
from dmvc.methods.ciscal.model import Guide
from dmvc.methods.ciscal.settings import LEG_STEPS, Settings
from dmvc.methods.ciscal.square import Square, embed, residual_squares, tiles
from dmvc.methods.ciscal.updates import correct_rows, descend_rows, project_rows
from dmvc.methods.labelling import Solution
from dmvc.runtime.engine import Engine, PartialSums
from dmvc.runtime.loop import last_iterate
from dmvc.runtime.sources import ArraySource, Source
from dmvc.runtime.stores import ArrayGroup, Field


@dataclass(frozen=True)
class Quadratic:
    """The Gram matrices in some metric, whose total includes beta L, and the step they allow."""

    group: ArrayGroup
    step: float
    metric: FeatureWeights | None


@dataclass(frozen=True)
class Leg:
    """What the driver keeps at a checkpoint."""

    #: Holds the iterate "C", the look-ahead point "Z" with its corrections "e", and
    #: "B" = Z - step x gradient.
    group: ArrayGroup
    quadratic: Quadratic
    pace: FistaState
    history: list[dict]
    #: The embedding of the block term, the latest one, and where the next solve starts.
    guide: np.ndarray | None = None
    embedding: np.ndarray | None = None
    vectors: np.ndarray | None = None
    #: Whether the objective has changed since B was computed.
    stale: bool = True
    #: Gram matrices that may go once this leg is committed.
    spent: ArrayGroup | None = None
    converged: bool = False


@dataclass(frozen=True)
class Descent:
    """A round's objective, as tasks see it."""

    settings: Settings
    mask: np.ndarray
    step: float
    guide: np.ndarray | None

    def descend(self, Z: np.ndarray, grams: np.ndarray, own: np.ndarray) -> tuple[dict, np.ndarray]:
        """Return "B" and "e" for rows of the symmetric Z, and their shares of the objective."""
        terms, n_views = self.settings.terms, self.mask.shape[1]
        B, e, values = np.empty_like(Z), np.empty((len(Z), n_views), np.float32), np.empty(len(Z))
        gamma = 0.0 if self.guide is None else terms.gamma * n_views
        for part, rows in tiles(own):
            z, has = Z[part], self.mask[rows]
            # Z L stands in for L Z, since the projection makes the step symmetric.
            product, rebuilt = z @ grams[:, -1], np.zeros(has.shape)
            per_view = [z @ grams[:, v] for v in range(n_views)] if terms.loss == "sample" else []
            for v, each in enumerate(per_view):
                rebuilt[:, v] = np.einsum("ij,ij->i", each, z)
            e[part], w, values[part] = correct_rows(z, grams, rows.start, rebuilt, has, terms.costs)
            for v in range(n_views):
                if per_view:
                    product += (w[:, v, None] - 1).astype(np.float32) * per_view[v]
                elif not has[:, v].all():
                    product[~has[:, v]] -= z[~has[:, v]] @ grams[:, v]
            closeness = z if self.guide is None else self.guide[rows] @ self.guide.T
            pulls = w * (1 - e[part])
            values[part] += descend_rows(
                z, product, grams[rows], pulls, closeness, gamma, self.step, B[part]
            )
        return {"B": B, "e": e}, values

    def advance(
        self, pace: FistaState, state: dict[str, np.ndarray], grams: np.ndarray, own: np.ndarray
    ) -> tuple[dict, np.ndarray]:
        """Finish a step on some rows, given all of B, and start the next. Returns sums per row."""
        C, Z, sums = project_rows(state["B"], own[0], state["C"], state["Z"], pace.momentum)
        arrays, values = self.descend(Z, grams, own)
        return arrays | {"C": C, "Z": Z}, np.column_stack([sums, values])

    def judge(self, pace: FistaState, sums: np.ndarray) -> tuple[FistaState, float]:
        """Return the pace and the objective after a step with these sums for all rows."""
        squares, uphill, objective = sums.sum(axis=0)
        return pace.after(float(np.sqrt(squares)), bool(uphill > 0), self.settings), objective


def solve(engine: Engine, survey: FitSample, settings: Settings) -> Solution:
    """Fit the survey's rows."""
    square = Square.of(engine, survey, settings)
    quadratic = engine.checkpoint("grams", Quadratic, lambda: _quadratic(square, None, "grams"))
    first = Leg(ArrayGroup("start", square.n, square.n, {}), quadratic, FistaState(), [])
    last = last_iterate(engine, first, lambda leg, t: _leg(square, leg, t), settings.most_legs)
    assert last.embedding is not None
    guide = None if last.guide is None else Guide(last.guide, last.guide)
    e = np.concatenate(list(engine.blocks(last.group, "e")))
    return square.solution(
        last.group, last.embedding, last.history, guide, last.quadratic.metric, e
    )


def _leg(square: Square, last: Leg, t: int) -> Leg:
    """Take some steps, and if the round has settled, set up what follows it."""
    settings = square.settings
    if last.spent:
        square.engine.drop(last.spent)
    leg = _steps(square, last, t)
    if leg.pace.may_reweigh(settings):
        metric = _feature_weights(square, leg.group)
        if not metric.is_near(leg.quadratic.metric):
            quadratic, spent = _quadratic(square, metric, f"grams-{t}"), leg.quadratic.group
            pace = leg.pace.resumed()
            return replace(leg, quadratic=quadratic, pace=pace, stale=True, spent=spent)
    if not leg.pace.settled:
        return leg
    k = square.survey.shape.n_clusters
    F, vectors = square.apply("embedding", embed, leg.group, "C", k, leg.vectors)
    leg = replace(leg, embedding=F, vectors=vectors)
    if leg.pace.round == settings.rounds:
        return replace(leg, converged=True)
    return replace(leg, guide=F, pace=leg.pace.next_round(), stale=True)


def _steps(square: Square, last: Leg, t: int) -> Leg:
    """Take up to `LEG_STEPS` steps: in one task if there is one block, else a pass each."""
    n, engine, quadratic = square.n, square.engine, last.quadratic
    mask = np.ascontiguousarray(square.survey.columns.present.T > 0)
    descent = Descent(square.settings, mask, quadratic.step, last.guide)
    fields = {name: Field([n]) for name in "BCZ"} | {"e": Field([mask.shape[1]])}
    grams = {"grams": square.whole(quadratic.group, "grams")}
    group, pace, history = last.group, last.pace, list(last.history)
    label, offset = f"round {pace.round}", quadratic.metric.offset if quadratic.metric else 0.0
    if last.stale:
        reads = grams | square.rows_of(group, *{"C"} & set(group.fields))
        group, _ = square.write(label, f"leg-{t}", fields, _restart, descent, reads)
    while not pace.settled and (done := pace.all_steps - last.pace.all_steps) < LEG_STEPS:
        reads = grams | square.rows_of(group, "C", "Z") | {"B": square.whole(group, "B")}
        task = _many_steps if engine.block_rows >= n else _one_step
        new, tally = square.write(label, f"leg-{t}-{done}", fields, task, (descent, pace), reads)
        if group is not last.group:
            engine.drop(group)
        steps = tally.get("steps") or [descent.judge(pace, np.concatenate(tally["sums"]))]
        history += [each.record(objective + offset) for each, objective in steps]
        group, pace = new, steps[-1][0]
    return replace(last, group=group, pace=pace, history=history, stale=False, spent=None)


def _restart(
    descent: Descent, grams: np.ndarray, own: np.ndarray, C: np.ndarray | None = None
) -> tuple[dict[str, Matrix], PartialSums]:
    C = np.zeros((len(own), len(grams)), np.float32) if C is None else C
    return descent.descend(C, grams, own)[0] | {"C": C, "Z": C}, {}


def _one_step(
    shared: tuple[Descent, FistaState], grams: np.ndarray, own: np.ndarray, **state: np.ndarray
) -> tuple[dict[str, Matrix], PartialSums]:
    descent, pace = shared
    state, sums = descent.advance(pace, state, grams, own)
    return state, {"sums": [sums]}


def _many_steps(
    shared: tuple[Descent, FistaState], grams: np.ndarray, own: np.ndarray, **state: np.ndarray
) -> tuple[dict[str, Matrix], PartialSums]:
    descent, pace = shared
    steps: list[tuple[FistaState, float]] = []
    while not pace.settled and len(steps) < LEG_STEPS:
        state, sums = descent.advance(pace, state, grams, own)
        steps.append(descent.judge(pace, sums))
        pace = steps[-1][0]
    return state, {"steps": steps}


def _quadratic(square: Square, metric: FeatureWeights | None, name: str) -> Quadratic:
    terms, n_views = square.settings.terms, square.survey.shape.n_views
    fields = {"grams": Field([n_views + 1, square.n])}
    shared = (square.atoms.under(metric), terms.beta * square.L)
    group, _ = square.write("comparing samples", name, fields, _grams, shared, {})
    most_weight = (1 + terms.sigma) / terms.sigma if terms.loss == "sample" else 1.0
    curvature = square.apply("comparing samples", _curvature, group, "grams", most_weight)
    return Quadratic(group, 1 / (2.02 * curvature), metric)


def _grams(
    shared: tuple[Dictionary, sparse.csr_array], own: np.ndarray
) -> tuple[dict, PartialSums]:
    atoms, graph_term = shared
    grams = np.concatenate([atoms.grams(rows) for _, rows in tiles(own)])
    grams[:, -1] += graph_term[own].toarray()
    return {"grams": grams}, {}


def _curvature(grams: np.ndarray, most_weight: float) -> float:
    """Return the largest eigenvalue of beta L + most_weight sum_v G_v."""
    H = grams[:, -1]
    if most_weight != 1:
        H = H + (most_weight - 1) * grams[:, :-1].sum(axis=1)
    start = np.random.default_rng(0).random(len(H), np.float32)
    return float(eigsh(H, 1, which="LA", v0=start, tol=1e-3, return_eigenvectors=False)[0])


def _feature_weights(square: Square, group: ArrayGroup) -> FeatureWeights:
    reads: dict[str, Source] = square.rows_of(group, "C", "e")
    reads["present"] = ArraySource(square.survey.columns.present.T)
    tally = square.run("weighing features", _residuals, square.atoms, reads, None)
    squares = [np.sum(tally[str(v)], axis=0) for v in range(len(tally))]
    return FeatureWeights.at(squares, square.settings.terms.sigma)


def _residuals(
    atoms: Dictionary, C: np.ndarray, e: np.ndarray, present: np.ndarray, own: np.ndarray
) -> tuple[dict, PartialSums]:
    coefficients, tally = C.astype(float), {}
    for v in range(e.shape[1]):
        coefficients[np.arange(len(own)), own] = e[:, v]
        tally[str(v)] = residual_squares(atoms, v, coefficients, own, present[:, v])
    return {}, tally
