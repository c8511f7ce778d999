"""Cut a graph's dendrogram into clusters: at a given number, or at the one with most evidence.

Merging is greedy, so a cut has borders that early merges fixed. k-means in the graph's leading
eigenvectors, started from the cut, frees them. The same eigenvectors show how well the clusters of
a cut are separated.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import sparse

from dmvc.data.views import unit_rows
from dmvc.partition.communities import contract, leiden, move_nodes
from dmvc.partition.dendrogram import (
    AGREEMENT_POWER,
    POWERS,
    RARE_COHESION,
    Dendrogram,
    Measures,
    agglomerate,
    find_pieces,
    smallest_volume,
)
from dmvc.partition.k_means import best_means, extended, finer_means
from dmvc.partition.smoothing import smoothed_eigenpairs
from dmvc.partition.spectral import eigenvector_weights
from dmvc.preprocessing.sizing import USUAL_CLUSTERS

#: Past this many clusters, eigenvectors would take longer than all the rest, and gain little.
MOST_SPECTRAL_CLUSTERS = 300

#: Eigenvectors are first found among functions that are constant on at least this many pieces.
_FEWEST_BASIS_PIECES = 768
#: Those that follow the clusters' own have little weight from here on.
_SPARE_VECTORS = 24
_LLOYD_STEPS = 30
#: Among few nodes k-means has many poor optima, and more starts cost little.
_FEW_NODES = 2000
_RESTARTS = 8
#: Clusters of uneven sizes are merged from this many times as many even ones.
_SURPLUS = 1.75
_TRIAL_LLOYD_STEPS = 4
_TRIAL_NODES_PER_CLUSTER = 12
#: Past this many clusters, a trial starts from the last one, which takes a quarter of the time.
_FRESH_UP_TO = 40
_WARM_LLOYD_STEPS = 2
#: Every number up to this one is a candidate. Past it, one is taken from each band of 15%.
_EVERY_UP_TO = 20
_BAND = 1.15
_CLOSE_SCORE = 0.97
#: A cut into nearly all the pieces is well separated by construction.
_PIECES_PER_CANDIDATE = 1.2
_MOSTLY = 0.7
#: The samples that one is linked to, and the factor by which a score must fall to have peaked.
_NEIGHBOURHOOD = 15
_DIP = 1.2
#: Candidates reach this many times the number that the dendrogram's own score prefers. The best
#: has hardly ever been past the second.
_REACH = 2
_PEAK_REACH = 1.6
#: Where no separation is measured, a clear jump in the linkage decides between close scores.
_JUMP_POWER = 0.02
#: What Gaussian noise in four or more dimensions stays under. Its separation when it is cut in
#: 2, 3, 4 and more; that from eight on, between two agreements; how far that rises with more cuts;
#: and its first eigengaps.
_SEPARATION_OF_NOISE = (0.78, 0.58, 0.52, 0.49)
_SEPARATION_BY_AGREEMENT = ((0.3, 0.75), (0.29, 0.49))
_RISE_OF_NOISE = 0.14
_EIGENGAP_OF_NOISE = 0.035
#: In n samples, chance adds up to this over the root of n to separations and eigengaps.
_CHANCE = 0.7
#: Cut in this many or more, it keeps under this share of the agreement that it has in four, or
#: lacks over this many times as much. Many real clusters cost nothing more to part.
_MANY = 32
_KEPT_BY_NOISE = 0.92
_LOST_BY_NOISE = 1.15
#: Even in noise, tiny groups of neighbours reach about this agreement.
_AGREEMENT_OF_NOISE = 0.33
#: k-means may lower a cut's score to this share, since it follows more than the links.
_KEPT_SCORE = 0.95
#: A split parts a rare group if that is under this share of the rest.
_RARE_SHARE = 0.1


@dataclass(frozen=True)
class Goal:
    """What to partition a graph into."""

    #: The numbers of clusters to choose from, ascending. None stands for any.
    counts: Sequence[int] | None = None
    #: Leiden's resolution, which decides in place of the tree.
    resolution: float | None = None
    cluster_sizes: str = "even"
    seed: int = 0
    #: The most clusters to choose, if any number will do.
    most: int | None = None


@dataclass(frozen=True)
class Clusters:
    """Each node's cluster, and the evidence for each candidate if their number was chosen."""

    labels: np.ndarray
    candidates: list[dict] = field(default_factory=list)


def partition(W: sparse.csr_array, goal: Goal) -> Clusters:
    """Return the clusters of a symmetric graph W, (n, n), whose degrees are in samples."""
    if W.shape[0] < 2 or not W.nnz:
        return Clusters(np.arange(W.shape[0]) % (goal.counts[0] if goal.counts else 1))
    if goal.resolution:
        return Clusters(leiden(W, goal.resolution, goal.seed))
    most = goal.counts[-1] if goal.counts else USUAL_CLUSTERS
    smallest = smallest_volume(W.sum(), most)

    def cuts_for(n_clusters: int) -> _Cuts:
        pieces = find_pieces(W, n_clusters)
        dendrogram = agglomerate(contract(W, pieces), POWERS["even"], smallest)
        return _Cuts(W, pieces, dendrogram, smallest, goal.cluster_sizes == "even")

    cuts = cuts_for(most if goal.counts else 1)
    if not goal.counts:
        # If the best cut is into most of the pieces, they were too coarse, and may mix clusters.
        favourite = int(cuts.dendrogram.measures().score.argmax()) + 1
        if favourite > max(_EVERY_UP_TO, _MOSTLY * len(cuts.dendrogram)):
            cuts = cuts_for(2 * favourite)
    if goal.counts and len(goal.counts) == 1:
        return Clusters(cuts.refined(most))
    count, candidates = cuts.choose(goal.counts, goal.most)
    return Clusters(cuts.refined(count), candidates)


@dataclass
class _Cuts:
    """A graph W, each node's piece, and the dendrogram of the pieces."""

    W: sparse.csr_array
    pieces: np.ndarray
    dendrogram: Dendrogram
    #: A group with less volume is not worth a cluster.
    smallest: float
    #: k-means and modularity even out the clusters' sizes, so they are used only if that is right.
    is_even: bool
    #: The most eigenpairs that have been found so far.
    _spectrum: tuple[np.ndarray, np.ndarray] | None = None

    @cached_property
    def degrees(self) -> np.ndarray:
        return self.W.sum(axis=1)

    def plain(self, count: int) -> np.ndarray:
        """Return each node's cluster in a cut of the dendrogram.

        For uneven sizes the last merges are made again at the lower power. Made so from the start,
        they would let one cluster grow piece by piece until it had most of the samples.
        """
        if self.is_even:
            return self.dendrogram.cut(count)[self.pieces]
        parts = move_nodes(self.W, self.dendrogram.cut(int(_SURPLUS * count))[self.pieces], 1)
        return agglomerate(contract(self.W, parts), POWERS["uneven"], self.smallest).cut(count)[
            parts
        ]

    def refined(self, count: int) -> np.ndarray:
        """Return a cut whose borders have been set free."""
        start = self.plain(count)
        voted = move_nodes(self.W, start, 1 if self.is_even else 0)
        if not self.is_even or not 1 < count <= min(MOST_SPECTRAL_CLUSTERS, len(start) // 2):
            return voted
        values, vectors = self.eigenpairs(2 * count + 2, least=count + _SPARE_VECTORS)
        weights = eigenvector_weights(values, count).astype(np.float32)
        F = unit_rows(vectors[:, : len(weights)] * weights)
        n_restarts = _RESTARTS if len(F) <= _FEW_NODES else 0
        labels = best_means(F, self.degrees, start, _LLOYD_STEPS, n_restarts).labels
        labels = move_nodes(self.W, labels, 1, sweeps=1)
        if labels.max() < voted.max():
            return voted
        # k-means cuts across curved clusters, and gives a rare group's place to half a large one.
        # Squaring the weights leaves the judgement to the nearest neighbours.
        before, after = (Measures.of(self.W.power(2), each).score for each in (voted, labels))
        return labels if after >= _KEPT_SCORE * before else voted

    def choose(self, counts: Sequence[int] | None, most: int | None) -> tuple[int, list[dict]]:
        """Return the best of some numbers of clusters, or of all, and the evidence for each."""
        measures = self.dendrogram.measures()
        n_pieces = len(self.dendrogram)
        most = min(most or n_pieces, n_pieces)
        tried = [k for k in counts or _candidates(self.dendrogram) if k <= most]
        if not tried:
            return n_pieces if counts else 1, []
        if tried[-1] > MOST_SPECTRAL_CLUSTERS:
            scores = measures.score * self.dendrogram.jumps() ** _JUMP_POWER
            rows = [_evidence(k, scores[k - 1], measures.modularity[k - 1]) for k in tried]
            trials = self._separations([k for k in tried if k <= 2 * _EVERY_UP_TO])
        else:
            rows = trials = self._separations(tried)
        if not counts:
            rows = _without_rising_tail(rows, self.W.sum(), int(measures.score.argmax()) + 1)
        best = max(rows, key=lambda row: row["score"])
        rows = [row | {"score": row["score"] / (best["score"] or 1)} for row in rows]
        if counts:
            return best["n_clusters"], rows
        count = best["n_clusters"] if _has_structure(trials, n_pieces, self.W.sum()) else 1
        return min(self._with_rare_groups(count), most), rows

    def eigenpairs(self, count: int, least: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the `smoothed_eigenpairs`, or as few as `least` if those are known already."""
        if self._spectrum is None or len(self._spectrum[0]) < least:
            n_groups = max(_FEWEST_BASIS_PIECES, 2 * count)
            groups = np.arange(len(self.pieces))
            if len(groups) > n_groups:
                groups = self.dendrogram.cut(n_groups)[self.pieces]
            self._spectrum = smoothed_eigenpairs(self.W, groups, count, self.smallest)
        values, vectors = self._spectrum
        return values[:count], vectors[:, :count]

    def _separations(self, counts: list[int]) -> list[dict]:
        values, vectors = self.eigenpairs(counts[-1] + 1, least=counts[-1] + 1)
        gaps = np.append(-np.diff(values), 0)
        rows = []
        labels = None
        for k in counts:
            F = unit_rows(vectors[:, :k].copy())
            step = max(len(F) // max(_FEW_NODES, _TRIAL_NODES_PER_CLUSTER * k), 1)
            some = (np.ascontiguousarray(F[::step]), self.degrees[::step])
            if labels is None or k <= _FRESH_UP_TO:
                means = best_means(*some, self.plain(k)[::step], _TRIAL_LLOYD_STEPS)
            else:
                means = finer_means(*some, labels[::step], _WARM_LLOYD_STEPS)
            labels, _, separation = extended(means, some, F, self.degrees)
            found = Measures.of(self.W, labels if self.is_even else self.plain(k))
            score = found.score * separation**AGREEMENT_POWER
            rows.append(_evidence(k, score, found.modularity, separation, float(gaps[k - 1])))
        return rows

    def _with_rare_groups(self, count: int) -> int:
        """Go on down the tree while it parts a rare group, which no score of all samples sees."""
        tree = self.dendrogram
        volumes = tree.sides(tree.volumes)
        inside = tree.sides(tree.inside, gains=2 * tree.links)
        for sizes, kept in list(zip(volumes, inside, strict=True))[::-1][count - 1 :]:
            small = sizes.argmin()
            is_small = self.smallest <= sizes[small] <= _RARE_SHARE * sizes.max()
            if not is_small or kept[small] < RARE_COHESION * sizes[small]:
                break
            count += 1
        return count


def _candidates(dendrogram: Dendrogram) -> list[int]:
    """Return the numbers of clusters that are worth a trial."""
    measures = dendrogram.measures()
    scores = measures.score
    jumps = dendrogram.jumps()
    favourite = int(scores.argmax()) + 1
    most = max(int(len(scores) / _PIECES_PER_CANDIDATE), min(len(scores), 3), favourite)
    most = min(most, max(_REACH * favourite, 2 * _EVERY_UP_TO))
    if (
        favourite <= MOST_SPECTRAL_CLUSTERS
        or measures.agreement[favourite - 1] < _AGREEMENT_OF_NOISE
    ):
        most = min(most, MOST_SPECTRAL_CLUSTERS)
    bands: dict[int, list[int]] = {}
    for k in range(2, most + 1):
        band = -k if k <= _EVERY_UP_TO else int(np.log(k / _EVERY_UP_TO) / np.log(_BAND))
        bands.setdefault(band, []).append(k)
    chosen = []
    for counts in map(np.array, bands.values()):
        # Among many clusters, one more hardly changes the score. The linkage shows the last one.
        close = counts[scores[counts - 1] >= _CLOSE_SCORE * scores[counts - 1].max()]
        chosen.append(int(close[jumps[close - 1].argmax()]))
    return chosen


def _without_rising_tail(rows: list[dict], n_samples: float, favourite: int) -> list[dict]:
    """Leave out the finest cuts, if their score rises to the end and they are too fine.

    Groups of about one neighbourhood are well separated in any graph. In a network of citations
    they would win over the fields. Real small clusters give the score a peak instead, not far past
    the `favourite` of the dendrogram's own score.
    """
    scores = np.array([row["score"] for row in rows])
    is_too_fine = rows[-1]["n_clusters"] > min(n_samples / _NEIGHBOURHOOD, _PEAK_REACH * favourite)
    if len(rows) <= _EVERY_UP_TO or not is_too_fine or scores.argmax() < len(rows) - 1:
        return rows
    lowest = _EVERY_UP_TO + int(scores[_EVERY_UP_TO:].argmin())
    # Unless the score fell before it rose, nothing speaks for fewer clusters.
    return rows[: lowest + 1] if scores[:lowest].max() > _DIP * scores[lowest] else rows


def _evidence(
    count: int,
    score: np.ndarray,
    modularity: np.ndarray,
    separation: float | None = None,
    eigengap: float | None = None,
) -> dict:
    return {
        "n_clusters": int(count),
        "score": float(score),
        "separation": separation,
        "modularity": float(modularity),
        "eigengap": eigengap,
    }


def _has_structure(evidence: list[dict], n_pieces: int, n_samples: float) -> bool:
    """Tell whether any cut is better than one through a cloud with no clusters."""
    # About the modularity over its maximum.
    chance = _CHANCE / np.sqrt(n_samples)
    counts = np.array([row["n_clusters"] for row in evidence])
    agreement = np.array([row["modularity"] for row in evidence]) / (1 - 1 / counts)
    in_four = agreement[counts == 4].sum()
    in_many = agreement[counts >= _MANY].max(initial=0)
    if in_many >= _KEPT_BY_NOISE * in_four > 0 and 1 - in_many <= _LOST_BY_NOISE * (1.01 - in_four):
        return True
    # Any cloud is well separated in two or three eigenvectors, so there the eigengap must tell.
    if max(row["eigengap"] for row in evidence[:2]) > _EIGENGAP_OF_NOISE + chance:
        return True
    # Cuts into nearly as many clusters as pieces are separated in noise too.
    is_fair = counts <= max(n_pieces / 8, USUAL_CLUSTERS)
    separations = np.array([row["separation"] for row in evidence])[is_fair]
    limits = np.take(_SEPARATION_OF_NOISE, counts[is_fair] - 2, mode="clip")
    # Noise of many dimensions has a low agreement, and past the first cuts a lower separation too.
    by_agreement = np.interp(agreement[is_fair], *_SEPARATION_BY_AGREEMENT)
    limits = np.where(counts[is_fair] >= USUAL_CLUSTERS, by_agreement, limits)
    rises = separations - np.minimum.accumulate(separations)
    return bool((separations > limits + chance).any() or rises.max() > _RISE_OF_NOISE)
