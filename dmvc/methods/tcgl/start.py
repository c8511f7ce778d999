"""TCGL's work before the loop: the view graphs, the first S and F, and the column order."""

from dataclasses import dataclass

import numpy as np
from scipy.fft import next_fast_len

from dmvc.data.matrices import Matrix
from dmvc.graph.anchors import Anchors
from dmvc.graph.neighbours import Graphs
from dmvc.graph.sample import FitSample
from dmvc.graph.search import GraphRecipe, learn_recipe
from dmvc.methods.tcgl.model import Problem
from dmvc.methods.tcgl.ordering import ward_order
from dmvc.methods.tcgl.settings import Settings
from dmvc.methods.tcgl.tsvd import lag_correlation, typical_singular_value
from dmvc.methods.tcgl.updates import CoNeighbours
from dmvc.partition.assignment import assign
from dmvc.partition.kmeans import pivot_centres
from dmvc.partition.stored_graph import Embedded, embed, graph_tally
from dmvc.runtime.engine import Engine, PartialSums
from dmvc.runtime.sources import ArraySource, Source
from dmvc.runtime.stores import ArrayGroup, Field

#: The watched rows that the scale is estimated from.
_SCALING_ROWS = 256


@dataclass(frozen=True)
class Start:
    """The view graphs and their mean S, with the columns still in the survey's order."""

    recipe: GraphRecipe
    #: Holds "columns" and "weights", the parts of `Graphs`, and "S".
    group: ArrayGroup
    embedded: Embedded
    #: The first labels of the watched rows.
    labels: np.ndarray
    problem: Problem
    #: The typical top singular value of G's slices, the unit that beta is given in.
    scale: float


def graph_sources(engine: Engine, group: ArrayGroup) -> dict[str, Source]:
    """Return the sources of the view graphs."""
    return {name: engine.field(group, name) for name in ("columns", "weights")}


def make_start(engine: Engine, survey: FitSample, settings: Settings) -> Start:
    """Build and embed the graphs, and order their columns."""
    shape, columns = survey.shape, survey.columns
    k, wide = (min(count, shape.m - 1) for count in settings.neighbours(shape))
    recipe = learn_recipe(engine, columns, settings.graph, k, wide, settings.theta)
    per_row = [shape.n_views, recipe.slots]
    fields = {
        "columns": Field(per_row, "int32"),
        "weights": Field(per_row),
        "S": Field([shape.m], sparse=True),
    }
    group = engine.new_group("graphs", shape.n, fields)
    reads = survey.census.sources(survey.rows)
    reads |= {"own": ArraySource(survey.own), "watch": ArraySource(survey.watch)}
    shared = (columns, recipe, shape.m == shape.n)
    tally = engine.run("building graphs", _graphs, shared, range(shape.n), reads, group)
    embedded = embed(engine, survey, group, survey.own, tally, rough=settings.max_iter > 0)

    learned = settings.order == "learned"
    order = ward_order(embedded.embedding.columns) if learned else np.argsort(columns.rows)
    rank = np.argsort(order)
    own_graphs, some_graphs = (
        Graphs(*map(np.concatenate, zip(*tally[name], strict=True))).renumbered(rank)
        for name in ("own_graphs", "some_graphs")
    )
    in_order = np.argsort(rank[survey.own[survey.own >= 0]])
    problem = Problem(
        order=order,
        # An FFT of prime length takes several times as long. A given order may be a true cycle.
        length=next_fast_len(shape.m, real=True) if learned else shape.m,
        present=np.take(columns.present, order, axis=1),
        trust=columns.trust,
        co_neighbours=CoNeighbours.of(own_graphs[in_order], recipe.near),
        lambda1=settings.lambda1,
        lambda2=settings.lambda2 * shape.n_clusters / shape.m,
        kappa=settings.kappa,
        mu=settings.mu,
    )
    labels = assign(embedded.watched, pivot_centres(embedded.watched, shape.n_clusters))[0]
    correlation = lag_correlation(some_graphs.columns, some_graphs.weights, problem.length)
    scale = typical_singular_value(correlation * shape.n / len(some_graphs.columns))
    return Start(recipe, group, embedded, labels, problem, scale)


def _graphs(
    shared: tuple[Anchors, GraphRecipe, bool],
    views: list[Matrix],
    mask: np.ndarray,
    batch: np.ndarray,
    own: np.ndarray,
    watch: np.ndarray,
) -> tuple[dict[str, Matrix], PartialSums]:
    columns, recipe, square = shared
    G = recipe.build(columns, columns.prepare(views, mask, batch), mask, own)
    S = G.mean(len(columns.rows), columns.trust)
    kept = {"own_graphs": own >= 0, "some_graphs": (watch >= 0) & (watch < _SCALING_ROWS)}
    graphs = {name: [(G.columns[rows], G.weights[rows])] for name, rows in kept.items()}
    arrays = {"columns": G.columns, "weights": G.weights, "S": S}
    return arrays, graph_tally(S, watch, square) | graphs
