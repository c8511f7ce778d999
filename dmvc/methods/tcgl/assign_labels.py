"""Choose the final clusters among several that k-means offers."""

import numpy as np
from scipy import sparse

from dmvc.graph.sample import FitSample
from dmvc.partition.assignment import assign, cohesion
from dmvc.partition.kmeans import find_centres, follow_labels, pivot_centres
from dmvc.runtime.engine import Engine, PartialSums
from dmvc.runtime.sources import ArraySource, Source
from dmvc.runtime.stores import ArrayGroup

#: Cohesion counts clusters, so clusterings that differ by less than this hold the same ones.
_COHESION_MARGIN = 0.25
_RANDOM_STARTS = 4


def final_centres(
    engine: Engine,
    survey: FitSample,
    graphs: ArrayGroup,
    F: np.ndarray,
    labels: np.ndarray,
    seed: int,
) -> np.ndarray:
    """Return the tightest centres among those that hold together on the input graphs.

    Tightness alone would merge a very small cluster into another to split a large one, since
    k-means counts samples. `F` and `labels` belong to the watched rows.
    """
    c = survey.shape.n_clusters
    offers = [
        find_centres(F, c, seed, _RANDOM_STARTS),
        pivot_centres(F, c),
        follow_labels(F, labels)[1],
    ]
    offered = np.full((survey.shape.n, len(offers)), -1, np.int32)
    offered[survey.watched] = np.column_stack([assign(F, centres)[0] for centres in offers])
    reads: dict[str, Source] = {"S": engine.field(graphs, "S"), "labels": ArraySource(offered)}
    tally = engine.run("choosing clusters", _by_cluster, c, range(survey.shape.n), reads)
    held = np.array([cohesion(weights) for weights in tally["weights"]])
    spreads = [
        np.sum((F - centres[own]) ** 2)
        for centres, own in zip(offers, offered[survey.watched].T, strict=True)
    ]
    sound = held >= held.max() - _COHESION_MARGIN
    return offers[np.where(sound, np.round(spreads, 3), np.inf).argmin()]


def _by_cluster(c: int, S: sparse.csr_array, labels: np.ndarray) -> tuple[dict, PartialSums]:
    rows = np.flatnonzero(labels[:, 0] >= 0)
    members = [
        sparse.csr_array((np.ones(len(rows)), (each, rows)), shape=(c, len(labels)))
        for each in labels[rows].T
    ]
    return {}, {"weights": np.stack([(Y @ S).toarray() for Y in members])}
