"""What graph clustering keeps of a fit, and how that labels any one sample.

A view's guess is a softmax over the clusters' means in that view,

    p_v(k | x) = exp(-s_v |x - mean_vk|^2) / sum_l exp(-s_v |x - mean_vl|^2),

whose sharpness s_v is fitted by maximum likelihood. Sample i of cluster k gives view v a weight in
proportion to w_v p_v(k | x_iv), with w_v the view's overall weight.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from dmvc.data.views import Matrix, membership, scale_rows, spread_rows, to_dense, unit_rows
from dmvc.graph.index import IndexedSamples
from dmvc.graph.sample_graph import padded, unpadded
from dmvc.graph.search import NeighbourSearch
from dmvc.methods.graph.prototypes import Prototypes
from dmvc.partition.assignment import Labelling, Links, vote
from dmvc.preprocessing.prepared import PreparedViews
from dmvc.runtime.serialization import stored_as

#: A sample's cluster is compared with at most this many others, the largest.
_RIVALS = 64
_CALIBRATION_ROWS = 512
#: As good as -inf in a softmax, and far quicker.
_NO_CHANCE = -60
_SHARPNESSES = np.r_[0, 2 ** np.arange(0, 10, 0.75)]


@stored_as("means counts rivals sharpness view_weights")
@dataclass(frozen=True)
class ClusterMeans:
    """The clusters' mean unit rows in each view."""

    #: Per view, clusters x features.
    means: list[Matrix]
    #: Views x clusters: the samples that each mean is of.
    counts: np.ndarray
    rivals: np.ndarray
    sharpness: np.ndarray
    view_weights: np.ndarray

    @classmethod
    def learn(
        cls, views: list[Matrix], mask: np.ndarray, labels: np.ndarray, view_weights: np.ndarray
    ) -> "ClusterMeans":
        """Learn from shuffled unit rows, which are zeros where `mask` (n, views) is False."""
        members = membership(labels, labels.max() + 1)
        counts = (members @ mask.astype(float)).T
        means = [
            scale_rows(members @ view, 1 / np.maximum(count, 1))
            for view, count in zip(views, counts, strict=True)
        ]
        rivals = np.argsort(-np.bincount(labels), kind="stable")[:_RIVALS]
        learned = cls(means, counts, rivals, np.zeros(0), view_weights)
        sharpness = []
        for v, view in enumerate(views):
            # A sample with one view was placed by it, so it cannot test it.
            rows = np.argsort(mask.sum(axis=1) < 2, kind="stable")
            rows = rows[mask[rows, v]][:_CALIBRATION_ROWS]
            gaps = learned._gaps(v, view[rows], labels[rows], np.ones(len(rows), bool))
            # No single stray sample may decide it.
            fits = [np.maximum(_log_chance(gaps, s), -7).sum() for s in _SHARPNESSES]
            sharpness.append(_SHARPNESSES[np.argmax(np.round(fits, 6))])
        return replace(learned, sharpness=np.array(sharpness))

    def weights(
        self, views: list[Matrix], mask: np.ndarray, labels: np.ndarray, is_member: np.ndarray
    ) -> np.ndarray:
        """Return weights (n, views) that sum to 1 over each sample's views.

        `is_member` marks the samples that the means are of, which are left out of their own.
        """
        logs = np.full(mask.shape, -np.inf)
        for v, view in enumerate(views):
            rows = np.flatnonzero(mask[:, v] & (mask.sum(axis=1) > 1))
            gaps = self._gaps(v, view[rows], labels[rows], is_member[rows])
            logs[mask[:, v], v] = np.log(self.view_weights[v])
            logs[rows, v] += _log_chance(gaps, self.sharpness[v])
        weights = np.exp(logs - logs.max(axis=1, keepdims=True))
        return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)

    @cached_property
    def _squares(self) -> list[np.ndarray]:
        return [(each * each).sum(axis=1) for each in self.means]

    def _gaps(self, v: int, X: Matrix, labels: np.ndarray, is_member: np.ndarray) -> np.ndarray:
        """Return (n, rivals): how much farther each rival's mean is than the sample's own.

        These are squared distances, and NaN where there is nothing to compare.
        """
        means = self.means[v]
        count = self.counts[v, labels]
        squares = self._squares[v]
        if len(self.rivals) == means.shape[0]:
            products = to_dense(X @ means.T)
            to_own = products[np.arange(len(labels)), labels]
            products = products.take(self.rivals, axis=1)
        else:
            to_own = (X * means[labels]).sum(axis=1)
            products = to_dense(X @ means[self.rivals].T)
        # Leaving a member out moves the mean away from it by n / (n - 1).
        factor = (count / np.maximum(count - is_member, 1)) ** 2
        to_own = (1 - 2 * to_own + squares[labels]) * factor
        gaps = (1 + squares[self.rivals] - 2 * products - to_own[:, None]).astype(np.float32)
        gaps[count <= is_member] = 0
        gaps[(labels[:, None] == self.rivals) | (self.counts[v, self.rivals] == 0)] = np.nan
        return gaps


def _log_chance(gaps: np.ndarray, sharpness: float) -> np.ndarray:
    """Return ln p of each sample's own cluster."""
    scores = gaps * np.float32(-sharpness)
    top = np.fmax.reduce(scores, axis=1, initial=0)
    scores -= top[:, None]
    others = np.exp(np.fmax(scores, _NO_CHANCE, out=scores), out=scores).sum(axis=1, dtype=float)
    return -top - np.log(np.exp(-top, dtype=float) + others)


@stored_as("hashes labels confidence rows")
@dataclass(frozen=True)
class FittedLabels:
    """The label and confidence of every fitted sample, by the ascending hash of its values."""

    hashes: np.ndarray
    labels: np.ndarray
    confidence: np.ndarray
    #: Their rows in the input. Models of format 2 lack them.
    rows: np.ndarray | None = None

    def find(self, hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return which of these samples were fitted, and their places here."""
        places = np.searchsorted(self.hashes, hashes) % len(self.hashes)
        known = self.hashes[places] == hashes
        return known, places[known]


@stored_as("exact indexed rows n_input labels embedding fitted means prototypes")
@dataclass(frozen=True)
class GraphModel:
    """Reference samples that vote for a new sample's cluster: all of a small fit, or a part."""

    #: One of these two finds a sample's neighbours among them.
    exact: NeighbourSearch | None
    indexed: IndexedSamples | None
    #: Their rows in the input, of `n_input`, their labels and their embedding.
    rows: np.ndarray
    n_input: int
    labels: np.ndarray
    embedding: np.ndarray
    fitted: FittedLabels
    means: ClusterMeans
    #: With an index, they spare most samples the search.
    prototypes: Prototypes | None = None

    def label(self, samples: PreparedViews) -> Labelling:
        """Label samples, and give each its links and its place in the embedding."""
        return self.label_only(samples, ("affinity", "sample_view_weights"))

    def label_only(self, samples: PreparedViews, names: Collection[str]) -> Labelling:
        """Return at least the named arrays of `label`, which may be far quicker.

        A fitted sample keeps the result of its fit. Another takes that of a prototype if that is
        sure, and else its neighbours vote.
        """
        n = len(samples)
        views = samples.views
        labels = np.full(n, -1, np.int32)
        confidence = np.zeros(n, np.float32)
        # The fitted sample whose leaf each takes, if not that of its neighbours.
        rows = np.full(n, -1)
        known, places = self.fitted.find(samples.hashes)
        labels[known] = self.fitted.labels[places]
        confidence[known] = self.fitted.confidence[places]
        if self.fitted.rows is not None:
            rows[known] = self.fitted.rows[places]
        if self.indexed:
            space = self.indexed.index.cells.space
            views = space.coder.project(samples).views
            if self.prototypes:
                new = np.flatnonzero(~known)
                guess = self.prototypes.guess(space.measured_points(views, samples.mask)[new])
                sure = new[guess.is_sure]
                labels[sure] = guess.labels
                confidence[sure] = guess.confidence
                rows[sure] = guess.rows

        needs_links = "affinity" in names or "embedding" in names
        is_open = labels < 0
        S, own = self._links(samples, is_open | needs_links)
        votes = S[is_open]
        votes.data *= self._vote_weights[self.labels[votes.indices]]
        labels[is_open], confidence[is_open] = vote(votes, self.labels)
        labels = labels.clip(0)
        more = {}
        if "sample_view_weights" in names:
            is_member = known & (self.indexed is None)
            more["sample_view_weights"] = self.means.weights(views, samples.mask, labels, is_member)
        links = Links(renumbered(S, self.rows, self.n_input), rows)
        if not needs_links:
            return Labelling(labels, confidence, more=more, links=links)
        F = unit_rows(S @ self.embedding)
        F[own >= 0] = self.embedding[own[own >= 0]]
        return Labelling(labels, confidence, F, links.graph, more, links)

    @cached_property
    def _vote_weights(self) -> np.ndarray:
        """Per cluster, the root of the number of fitted samples that a reference sample stands for.

        A small cluster has more than its share here, and would win the fringe of the large ones.
        The number itself would go too far, as neighbours among all samples are nearer and purer.
        """
        kept = np.bincount(self.labels)
        return np.sqrt(np.bincount(self.fitted.labels)[: len(kept)] / kept.clip(1))

    def _links(
        self, samples: PreparedViews, asks: np.ndarray
    ) -> tuple[sparse.csr_array, np.ndarray]:
        """Return the links of those that ask, and the reference sample that each is, or -1."""
        search = self.exact or self.indexed
        assert search is not None
        m = len(self.rows)
        own = np.full(len(samples), -1)
        if not asks.any():
            return sparse.csr_array((len(samples), m), dtype=np.float32), own
        lists, own[asks] = search.find_new(samples if asks.all() else samples[np.flatnonzero(asks)])
        return spread_rows(unpadded(**padded(lists, samples.view_weights, m), width=m), asks), own


def renumbered(S: sparse.csr_array, rows: np.ndarray, n_input: int) -> sparse.csr_array:
    """Return links to positions as links to the input's rows."""
    parts = (S.data, rows[S.indices].astype(np.int32), S.indptr)
    return sparse.csr_array(parts, (S.shape[0], n_input)).sorted_indices()
