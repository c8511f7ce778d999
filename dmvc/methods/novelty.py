"""Score each sample: whether it is of the fitted kind, and whether its views belong together.

Confidence only compares the clusters with each other, so it is high for a sample far from them all.
Novelty compares a sample with prototypes: in each view, the means of small parts of the clusters.
They have less noise than single samples, and are far fewer. A sample's distances from the nearest
are summed over its views, and divided by a limit that fitted samples keep when each is held out,
so that a value over 1 is unusual. A length that differs before rows become unit vectors shows other
units. The nearest prototypes also vote for a cluster in each view, and the mismatch is how far
those votes differ.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import bdtr

from dmvc.compiled import kernel
from dmvc.data.views import Matrix, membership, to_dense, transposed, unit_rows
from dmvc.graph.anchors import cosines_with
from dmvc.preprocessing.hashing import place_of
from dmvc.preprocessing.kinds import CENTRED
from dmvc.preprocessing.prepared import PreparedViews
from dmvc.runtime.serialization import stored_as

#: Prototypes are made of at most so many samples, with this many more of a rare view.
_MOST_MEMBERS = 5000
_MEMBERS_OF_EVERY_VIEW = 512
#: With fewer members than this, a view's usual distances are unknown.
FEWEST_MEMBERS = 10
_PROTOTYPE_SIZE = 16
#: A cluster of so few parts is likely to be of one kind, and its own mean has least noise.
_FEW_PARTS = 4
#: No seed is from this outer share of a cluster, where it would gather the outliers.
_OUTER_SHARE = 0.3
#: The second nearest counts too, so that a prototype of strays cannot hide a new type. It counts as
#: at most this many times as far as the nearest, since it may be of another cluster.
_SECOND_NEAREST = 1.25
#: A vote falls by e over this part of the usual gap between the nearest prototype and the fourth.
_VOTE_SOFTNESS = 0.2
_TILE_CELLS = 2**17
#: In 19 fits of 20, no larger share of the members gets a novelty over 1. New samples get a little
#: more, since they had no part in forming the clusters.
_FLAGGED_SHARE = 0.038
#: The share of the members that pass `Reference.rare_novelty`.
_RARE_SHARE = 0.005
#: However close the members are to the prototypes, this share of a typical distance is near.
_NEAR = 0.25
#: Lengths may pass those of the members by this factor.
_LENGTH_MARGIN = 1.5


@stored_as("features_t lengths sizes softness")
@dataclass(frozen=True)
class Prototypes:
    """One view's prototypes."""

    #: Features x prototypes, of length 1.
    features_t: Matrix
    #: The length of the sum of each one's members, and their number.
    lengths: np.ndarray
    sizes: np.ndarray
    softness: float = 1.0

    @classmethod
    def of(cls, rows: Matrix, part: np.ndarray) -> "Prototypes":
        """Average unit rows. `part` (rows, 2) has the prototypes that each is in, or -1."""
        count = part.max(initial=0) + 1
        members = sum(membership(each + 1, count + 1)[1:] for each in part.T)
        sums = members @ rows
        lengths = np.sqrt((sums * sums).sum(axis=1))
        return cls(transposed(unit_rows(sums)), lengths, np.bincount(part[part >= 0], minlength=1))

    def cosines(self, rows: Matrix, own: np.ndarray) -> np.ndarray:
        """Return rows x prototypes in float32, with a row left out of its `own` ones."""
        cosine = self._cosines(rows)
        at = (np.nonzero(own >= 0)[0], own[own >= 0])
        length = self.lengths[at[1]]
        rest = np.sqrt(np.maximum(length**2 - 2 * length * cosine[at] + 1, 1e-12))
        left_out = np.where(self.sizes[at[1]] > 1, (length * cosine[at] - 1) / rest, -1)
        cosine[at] = left_out.clip(-1, 1)
        return cosine.astype(np.float32, copy=False)

    @cached_property
    def _cosines(self) -> Callable[[Matrix], np.ndarray]:
        return cosines_with(self.features_t)

    def mean_of(self, chosen: np.ndarray) -> np.ndarray:
        """Return the mean of the members' means of some prototypes, which may repeat."""
        shares = np.bincount(chosen, minlength=len(self.sizes)) / len(chosen)
        return self.features_t @ (shares * self.lengths / np.maximum(self.sizes, 1))


@stored_as("median spread extreme shortest longest")
@dataclass(frozen=True)
class Limits:
    """What is usual among the members, as one array each with a value per view."""

    #: The median distance, and how much farther the 90th percentile lies. 0 if they are unknown.
    median: np.ndarray
    spread: np.ndarray
    #: The distance that hardly any member passes, and the range of their lengths.
    extreme: np.ndarray
    shortest: np.ndarray
    longest: np.ndarray


class Nearest(NamedTuple):
    """Some samples' comparison with the prototypes, as views x rows. All is 0 without the view."""

    distance: np.ndarray
    length: np.ndarray
    prototype: np.ndarray
    #: Views x rows x clusters: the shares of the votes, of the rows with several views alone.
    votes: np.ndarray


@stored_as("prototypes hashes parts limits correlation reach rare_novelty clusters")
@dataclass(frozen=True)
class Reference:
    """What samples are scored against: the prototypes of some fitted samples, its members."""

    prototypes: list[Prototypes]
    #: The members' hashes, and as views x members x 2 the prototypes that each is in, or -1.
    hashes: np.ndarray
    parts: np.ndarray
    limits: Limits
    #: Views x views: how the members' distances in them go together.
    correlation: np.ndarray
    #: In one view, novelty 1 is this many spreads past the median.
    reach: float = 1.0
    #: A novelty of 1 or more that hardly any ordinary sample passes.
    rare_novelty: float = 1.0
    #: Per view, each prototype's cluster from 0, which the mismatch needs.
    clusters: list[np.ndarray] | None = None

    @classmethod
    def of(cls, members: PreparedViews, labels: np.ndarray) -> "Reference":
        """Split the clusters of shuffled samples into prototypes, and hold out each sample."""
        labels = np.unique(labels, return_inverse=True)[1]
        parts = np.full((*members.mask.T.shape, 2), -1, np.int32)
        prototypes = []
        clusters = []
        distance = np.zeros(members.mask.T.shape, np.float32)
        for v, has in enumerate(members.mask.T):
            rows = members.views[v][np.flatnonzero(has)]
            parts[v, has] = part = _split(rows, labels[has])
            found = Prototypes.of(rows, part)
            nearest = _four_nearest(found, rows, part)
            distance[v, has] = _distance(nearest[0], nearest[1])
            gap = np.median(nearest[3] - nearest[0]) if has.any() else 0
            prototypes.append(replace(found, softness=max(_VOTE_SOFTNESS * float(gap), 1e-6)))
            clusters.append(np.zeros(len(found.sizes), int))
            clusters[v][part[part >= 0]] = labels[has][np.nonzero(part >= 0)[0]]

        held_out = Nearest(distance, _lengths(members), parts[:, :, 0], np.zeros(0))
        limits = _limits(members, held_out)
        is_tested = members.mask.T & (limits.spread > 0)[:, None]
        z = is_tested * (distance - limits.median[:, None]) / limits.spread.clip(1e-12)[:, None]
        reference = cls(prototypes, members.hashes, parts, limits, _correlation(z, is_tested))

        weights = is_tested * members.view_weights[:, None]
        tail = (weights * z).sum(axis=0) / reference._deviation(weights)
        n_flagged = np.sum(bdtr(np.arange(len(tail)), len(tail), _FLAGGED_SHARE) < 0.05)
        reach = max(float(np.sort(tail)[-max(n_flagged, 1)]), 1.0) * (1 + 1e-4)
        reference = replace(reference, reach=reach, clusters=clusters)
        rare = np.quantile(reference.novelty(held_out, members.view_weights), 1 - _RARE_SHARE)
        return replace(reference, rare_novelty=max(float(rare), 1.0))

    def scores(self, samples: PreparedViews) -> dict[str, np.ndarray]:
        """Return each sample's "novelty" and, if the clusters are known, its "mismatch"."""
        own = place_of(samples.hashes, self.hashes)
        widest = max(len(each.sizes) for each in self.prototypes)
        step = max(_TILE_CELLS // widest, 128)
        novelty = np.zeros(len(samples), np.float32)
        mismatch = np.zeros(len(samples), np.float32)
        for start in range(0, len(samples), step):
            tile = slice(start, start + step)
            found = self.nearest(samples[tile], own[tile])
            novelty[tile] = self.novelty(found, samples.view_weights)
            if self.clusters:
                mismatch[tile] = _mismatch(found, samples.view_weights)
        return {"novelty": novelty} | ({"mismatch": mismatch} if self.clusters else {})

    def nearest(self, samples: PreparedViews, own: np.ndarray) -> Nearest:
        """Compare samples with the prototypes. `own` is the member that each is, or -1."""
        shape = samples.mask.T.shape
        has_several = samples.mask.sum(axis=1) > 1
        votes = np.zeros((shape[0], has_several.sum(), self._n_clusters), np.float32)
        found = Nearest(np.zeros(shape, np.float32), _lengths(samples), np.zeros(shape, int), votes)
        for v, prototypes in enumerate(self.prototypes):
            rows = np.flatnonzero(samples.mask[:, v])
            part = np.where(own[rows, None] >= 0, self.parts[v, own[rows]], -1)
            view = samples.views[v]
            cosine = prototypes.cosines(view if len(rows) == len(own) else view[rows], part)
            found.prototype[v, rows] = best = cosine.argmax(axis=1)
            first = cosine[np.arange(len(rows)), best]
            if self.clusters:
                closeness = cosine[has_several[rows]]
                closeness -= first[has_several[rows], None]
                closeness *= np.float32(2 / prototypes.softness)
                np.exp(np.maximum(closeness, -30, out=closeness), out=closeness)
                voters = np.flatnonzero(samples.mask[has_several, v])
                _tally(closeness, self.clusters[v], voters, votes[v])
            cosine[np.arange(len(rows)), best] = -1
            found.distance[v, rows] = _distance(_squares(first), _squares(cosine.max(axis=1)))
        return found

    def novelty(self, found: Nearest, view_weights: np.ndarray) -> np.ndarray:
        """Return sum_v a_v d_v / (sum_v a_v median_v + reach sqrt(w' C w)), over a row's views.

        d_v is the distance, w_v the view's weight, a_v = w_v / spread_v, and C the `correlation`.
        So novelty 1 is as rare whichever views a sample has. One view's `excess` can raise it.
        """
        limits = self.limits
        weights = (found.length > 0) * (view_weights.astype(float) * (limits.spread > 0))[:, None]
        scaled = weights / limits.spread.clip(1e-12)[:, None]
        limit = limits.median @ scaled + self.reach * self._deviation(weights)
        excess = self.excess(found).max(axis=0)
        # What is usual in one view must not hide how the sums rank.
        total = (scaled * found.distance).sum(axis=0)
        return np.maximum(total / limit, np.where(excess > 1, excess, 0))

    def excess(self, found: Nearest) -> np.ndarray:
        """Return views x rows: the distance or the length, over its extreme limit."""
        limits = self.limits
        length = np.maximum(found.length, 1e-12)
        scale = np.maximum(length / limits.longest[:, None], limits.shortest[:, None] / length)
        return np.maximum(found.distance / limits.extreme[:, None], scale) * (found.length > 0)

    @cached_property
    def _n_clusters(self) -> int:
        return max((each.max() + 1 for each in self.clusters or ()), default=0)

    def _deviation(self, weights: np.ndarray) -> np.ndarray:
        """Return the deviation of each row's weighted sum of standardised distances."""
        return np.sqrt(np.maximum((weights * (self.correlation @ weights)).sum(axis=0), 1e-12))


def member_rows(mask: np.ndarray) -> np.ndarray:
    """Return which of some shuffled samples to make prototypes of, given the views they have."""
    chosen = np.arange(len(mask)) < _MOST_MEMBERS
    for has in mask.T:
        chosen[np.flatnonzero(has)[:_MEMBERS_OF_EVERY_VIEW]] = True
    return np.flatnonzero(chosen)


def _split(rows: Matrix, labels: np.ndarray) -> np.ndarray:
    """Return (rows, 2): the prototype of each shuffled unit row's part, and of its whole cluster.

    A row's part is that of the nearest seed in its cluster. Steps of k-means would fit the parts to
    their members, which then could not be held out. Only a small cluster counts as a whole too.
    """
    parts = np.full((len(labels), 2), -1, np.int32)
    n_parts = 0
    for cluster in np.unique(labels):
        places = np.flatnonzero(labels == cluster)
        count = round(len(places) / _PROTOTYPE_SIZE)
        part = np.zeros(len(places), int)
        if count > 1:
            own = rows[places]
            centrality = (own @ own.sum(axis=0)).round(6)
            inner = np.flatnonzero(centrality >= np.quantile(centrality, _OUTER_SHARE))
            nearest = to_dense(own @ own[inner[:count]].T).round(6).argmax(axis=1)
            part = np.unique(nearest, return_inverse=True)[1]
        parts[places, 0] = n_parts + part
        n_parts += part.max() + 1
        if 1 < count <= _FEW_PARTS:
            parts[places, 1] = n_parts
            n_parts += 1
    return parts


def _four_nearest(prototypes: Prototypes, rows: Matrix, part: np.ndarray) -> np.ndarray:
    """Return 4 x rows: members' least squared distances. The last repeats if there are fewer."""
    ranks = np.maximum(len(prototypes.sizes) - 1 - np.arange(4), 0)
    tiles = (slice(start, start + 256) for start in range(0, max(len(part), 1), 256))
    highest = [np.sort(prototypes.cosines(rows[t], part[t]), axis=1)[:, ranks] for t in tiles]
    return _squares(np.vstack(highest).T)


def _squares(cosine: np.ndarray) -> np.ndarray:
    """Return the squared distances between unit rows."""
    return np.clip(2 * (1 - cosine), 0, 4)


@kernel
def _tally(
    closeness: np.ndarray, clusters: np.ndarray, rows: np.ndarray, votes: np.ndarray
) -> None:
    """Add each cluster's share of row i of `closeness` to ``votes[rows[i]]``."""
    for i in range(len(rows)):
        tally = votes[rows[i]]
        for j in range(len(clusters)):
            tally[np.uint32(clusters[j])] += closeness[i, j]
        total = np.float32(0)
        for k in range(len(tally)):
            total += tally[k]
        for k in range(len(tally)):
            tally[k] /= total


def _distance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the mean distance from the two nearest prototypes, given the squares."""
    nearest = np.sqrt(first)
    return (nearest + np.minimum(np.sqrt(second), _SECOND_NEAREST * nearest)) / 2


def _limits(members: PreparedViews, held_out: Nearest) -> Limits:
    n_views = len(members.views)
    median, spread, shortest = np.zeros((3, n_views))
    extreme, longest = np.full((2, n_views), np.inf)
    for v in np.flatnonzero(members.mask.sum(axis=0) >= FEWEST_MEMBERS):
        has = members.mask[:, v]
        median[v], common, rare = np.quantile(held_out.distance[v, has], [0.5, 0.9, 0.99])
        # The mean square of the distances between unit rows follows from their mean.
        mean = members.views[v].sum(axis=0) / has.sum()
        near = max(_NEAR * np.sqrt(abs(2 - 2 * mean @ mean)), 1e-6)
        spread[v] = max(max(common, near) - median[v], 1e-3 * near)
        # The tail of few members says little about the tail of their kind.
        extreme[v] = max(rare + (0.5 + 30 / has.sum()) * (rare - median[v]), near)
        short, long = np.quantile(held_out.length[v, has], [0.01, 0.99])
        shortest[v] = short / _LENGTH_MARGIN
        longest[v] = long * _LENGTH_MARGIN
    return Limits(median, spread, extreme, shortest, longest)


def _correlation(z: np.ndarray, has: np.ndarray) -> np.ndarray:
    """Return the correlations of standardised distances z (views, members), from 0 to 1.

    Views that few members have together count as one, which flags fewest samples.
    """
    z = z.clip(-2, 2)
    squares = z**2 @ has.T
    correlation = z @ z.T / np.sqrt(np.maximum(squares * squares.T, 1e-12))
    correlation[has.astype(float) @ has.T < FEWEST_MEMBERS] = 1
    np.fill_diagonal(correlation, 1)
    return correlation.clip(0, 1)


def _mismatch(found: Nearest, view_weights: np.ndarray) -> np.ndarray:
    """Return max_v w_v (1 - sum_k sqrt(p_vk q_vk)) per row, or NaN for a row with one view.

    p_v holds the clusters' shares of view v's votes, and q_v the weighted mean of the other views'
    shares. w_v is the view's weight, as a share of the largest among the row's views.
    """
    has_several = (found.length > 0).sum(axis=0) > 1
    weights = (found.length[:, has_several] > 0) * view_weights[:, None].astype(np.float32)
    weighted = found.votes * weights[:, :, None]
    others = np.maximum(weighted.sum(axis=0) - weighted, 0)
    rest = np.maximum(weights.sum(axis=0) - weights, 1e-9)
    overlap = np.sqrt(found.votes * others).sum(axis=2) / np.sqrt(rest)
    worst = (weights * (1 - overlap)).max(axis=0) / np.maximum(weights.max(axis=0), 1e-9)
    mismatch = np.full(len(has_several), np.nan, np.float32)
    mismatch[has_several] = worst.clip(0, 1)
    return mismatch


def _lengths(samples: PreparedViews) -> np.ndarray:
    """Return views x rows: how long z-scores or coordinates were, by their constant column."""
    lengths = samples.mask.T.astype(float)
    for v, preparation in enumerate(samples.preprocessing.preparations):
        if preparation.kind in CENTRED or preparation.projection:
            lengths[v] /= np.maximum(samples.views[v][:, -1], 1e-6)
    return lengths
