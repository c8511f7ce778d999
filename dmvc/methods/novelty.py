"""Score each sample: whether it is of the fitted kind, and whether its views belong together.

Confidence only compares the clusters with each other, so it is high for a sample far from them all.
Novelty compares a sample with the anchors, view by view, in two ways: by the distance to the
nearest, and by its length before it became a unit vector, which shows other units. Each is divided
by a limit that the anchors keep when each is held out, so that a value over 1 is unusual. The same
nearest anchors vote for a cluster in each view, and the mismatch is how far those votes differ.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import bdtr, bdtrc

from dmvc.data.views import Matrix, to_dense
from dmvc.errors import DataWarning
from dmvc.graph.anchors import Anchors, cosines
from dmvc.graph.neighbours import ABSENT, largest
from dmvc.preprocessing.hashing import place_of
from dmvc.preprocessing.kinds import CENTRED
from dmvc.preprocessing.prepared import PreparedViews, Preprocessing, RawRows
from dmvc.preprocessing.scan import InputScan
from dmvc.runtime.engine import Engine, PartialSums

#: The new samples that `predict` checks in each view.
PROBED_ROWS = 512

#: Samples are compared with ten anchors for each cluster, within these bounds.
_MEMBERS = (1024, 4096)
#: The nearest anchors whose mean distance counts, and those that vote.
_NEAREST = 3
_VOTERS = 10
#: Rounded to so many steps, unit rows have exact float32 products, the same in any block.
_STEPS = 2048
#: Products with sparse rows that are this full are quicker in BLAS.
_DENSE_SHARE = 0.1
_TILE_CELLS = 2**18
#: With fewer anchors than this, a view's usual distances are unknown.
_FEWEST_ANCHORS = 10
#: In 19 fits of 20, no larger share of ordinary samples gets a novelty over 1.
_FLAGGED_SHARE = 0.045
#: The share of ordinary samples that may be beyond the distance that `predict` warns of.
_USUAL_SHARE = 0.02
#: The chance of a needless warning.
_FALSE_ALARM = 1e-3
#: However close the anchors are to each other, this share of a typical distance is near.
_NEAR = 0.25
#: Samples that differ by this share of the distance between neighbours have lost their scale.
_COLLAPSED = 0.1
#: A `Reference.shift` is under 0.03 for held-out samples, and 0.1 to 1 for another batch.
_SHIFTED = 0.08
_FEWEST_SHIFTED = 20
#: Of the members, this share scores under `Reference.rare_novelty`.
_COMMON_SHARE = 0.993
#: Lengths may pass those of the anchors by this factor.
_LENGTH_MARGIN = 1.5


class Limits(NamedTuple):
    """What is usual among the anchors in one view. Infinite limits are never passed."""

    #: The distance that has novelty 1, and a wider one that hardly any anchor passes.
    distance: float = np.inf
    extreme_distance: float = np.inf
    median_distance: float = 0.0
    #: Nine anchors in ten have their nearest within this distance.
    common_distance: float = np.inf
    shortest: float = 0.0
    longest: float = np.inf


class Nearest(NamedTuple):
    """Some samples' nearest members of a `Reference`."""

    #: Rows x views: the mean distance to the nearest few, and the row's length. 0 without the view.
    distance: np.ndarray
    length: np.ndarray
    #: Rows x views x voters, nearest first, or -1.
    members: np.ndarray


@dataclass(frozen=True)
class _ViewMembers:
    """The members that have one view, and their rows in it as columns."""

    members: np.ndarray
    #: Dense rows are rounded, and followed by minus half of their squared length.
    features_t: Matrix

    @classmethod
    def of(cls, samples: PreparedViews, v: int) -> "_ViewMembers":
        members = np.flatnonzero(samples.mask[:, v])
        rows = samples.views[v][members]
        if sparse.issparse(rows) and rows.nnz < _DENSE_SHARE * np.prod(rows.shape):
            return cls(members, sparse.csr_array(rows.T))
        rows = _rounded(rows)
        return cls(members, np.vstack([rows.T, -np.vecdot(rows, rows) / 2]))

    def mean_of(self, members: np.ndarray) -> np.ndarray:
        """Return the mean prepared row of some members, which may repeat."""
        shares = np.bincount(members, minlength=self.members[-1] + 1)[self.members] / len(members)
        mean = self.features_t @ shares
        return mean if sparse.issparse(self.features_t) else mean[:-1] / _STEPS

    def nearest(self, rows: Matrix, own: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean distance to the nearest, and the voters. A row is not its `own` one."""
        is_sparse = sparse.issparse(self.features_t)
        if is_sparse:
            scores = cosines(rows, self.features_t).astype(np.float32)
        else:
            rows = _rounded(rows)
            scores = np.column_stack([rows, np.ones(len(rows), np.float32)]) @ self.features_t
        is_member = np.flatnonzero(own >= 0)
        scores[is_member, np.searchsorted(self.members, own[is_member])] = ABSENT
        best, where = largest(scores, _VOTERS)
        closest = best[:, :_NEAREST].astype(np.float64)
        if is_sparse:
            squares = 2 - 2 * closest
        else:
            squares = (np.vecdot(rows, rows)[:, None] - 2 * closest) / _STEPS**2
        distance = np.sqrt(squares.clip(0, 4)).mean(axis=1)
        return distance, np.where(best > ABSENT, self.members[where], -1)


@dataclass(frozen=True)
class Reference:
    """What samples are scored against: some of the anchors, its members, and their limits."""

    preprocessing: Preprocessing
    #: The anchor that each member is, and its hash.
    anchor_index: np.ndarray
    hashes: np.ndarray
    views: list[_ViewMembers]
    limits: list[Limits]
    #: What each member has found among the others.
    held_out: Nearest | None = None
    #: The members' clusters, from 0, which `mismatch` needs.
    clusters: np.ndarray | None = None

    @classmethod
    def of(cls, anchors: Anchors, preprocessing: Preprocessing, n_clusters: int) -> "Reference":
        """Take the first anchors, and enough of each view, and measure each against the others."""
        chosen = np.arange(len(anchors)) < np.clip(10 * n_clusters, *_MEMBERS)
        for present in anchors.present:
            chosen[np.flatnonzero(present)[:PROBED_ROWS]] = True
        index = np.flatnonzero(chosen)
        samples = anchors.as_samples(index, preprocessing)
        views = [_ViewMembers.of(samples, v) for v in range(len(samples.views))]
        reference = cls(preprocessing, index, samples.hashes, views, [])
        held_out = reference.nearest(samples)
        return replace(reference, limits=_limits(samples, held_out), held_out=held_out)

    def nearest(self, samples: PreparedViews) -> Nearest:
        """Find each sample's nearest members in each view. A member is held out."""
        shape = samples.mask.shape
        found = Nearest(np.zeros(shape), np.zeros(shape), np.full((*shape, _VOTERS), -1, np.int32))
        own = place_of(samples.hashes, self.hashes)
        wanted = samples.mask
        if self.held_out:
            wanted = wanted & (own < 0)[:, None]
            for array, known in zip(found, self.held_out, strict=True):
                array[own >= 0] = known[own[own >= 0]]
        for v, members in enumerate(self.views):
            places = np.flatnonzero(wanted[:, v])
            step = min(_TILE_CELLS // max(len(members.members), 1), 512)
            for start in range(0, len(places), step):
                tile = places[start : start + step]
                rows = samples.views[v][tile]
                found.distance[tile, v], found.members[tile, v] = members.nearest(rows, own[tile])
                found.length[tile, v] = _lengths(rows, self.preprocessing, v)
        return found

    def scores(self, samples: PreparedViews) -> dict[str, np.ndarray]:
        """Return each sample's "novelty" and, if the clusters are known, its "mismatch"."""
        found = self.nearest(samples)
        scores = {"novelty": self.excess(found, "distance").max(axis=1)}
        if self.clusters is not None:
            cells = samples.mask.size * int(max(self.clusters.max() + 1, _VOTERS))
            tiles = np.array_split(found.members, -(-cells // (_TILE_CELLS // 4)))
            weights = samples.view_weights
            scores["mismatch"] = np.concatenate(
                [_mismatch(x, self.clusters, weights) for x in tiles]
            )
        return scores

    @property
    def rare_novelty(self) -> float:
        """A novelty of 1 or more that hardly any ordinary sample passes."""
        assert self.held_out
        novelty = self.excess(self.held_out, "distance").max(axis=1)
        return max(float(np.quantile(novelty, _COMMON_SHARE)), 1.0)

    def shift(self, v: int, mean: np.ndarray, voters: np.ndarray) -> float:
        """Return how far some samples lie to one side of their `voters`, whichever types they are.

        That is the squared gap between their `mean` in a view and their voters', in usual distances
        between neighbours. Any sample's nearest lie towards the dense parts, so the same gap of the
        voters themselves is taken off.
        """
        assert self.held_out
        view = self.views[v]
        if not self.limits[v].median_distance:
            return 0.0
        voters = voters[voters >= 0]
        theirs = self.held_out.members[voters, v]
        gap = mean - 2 * view.mean_of(voters) + view.mean_of(theirs[theirs >= 0])
        return float(gap @ gap / self.limits[v].median_distance ** 2)

    def excess(self, found: Nearest, limit: str) -> np.ndarray:
        """Return, as rows x views, distances over the named limit, or lengths over theirs."""
        excess = np.zeros(found.distance.shape, np.float32)
        for v, limits in enumerate(self.limits):
            has = found.length[:, v] > 0
            length = found.length[has, v]
            scale = np.maximum(length / limits.longest, limits.shortest / length)
            # A usual length must not hide how the distances rank.
            scale[scale <= 1] = 0
            excess[has, v] = np.maximum(found.distance[has, v] / getattr(limits, limit), scale)
        return excess


def warn_if_unlike(
    engine: Engine,
    scan: InputScan,
    id_of: Callable[[int], Any],
    reference: Reference,
    preprocessing: Preprocessing,
) -> None:
    """Warn about each view in which a sample of the new rows is unlike the fit beyond chance."""
    distinct = np.unique(scan.hashes(), return_index=True)[1]
    rows = np.unique(np.concatenate([distinct[has[distinct]][:PROBED_ROWS] for has in scan.mask.T]))
    if not len(rows):
        return
    reads = {"raw": scan.source(rows)}
    shared = (reference, preprocessing)
    sums = engine.run("comparing with the fit", _compare, shared, range(len(rows)), reads)
    voters = np.concatenate(sums["voters"])
    for v, novelty in enumerate(np.concatenate(sums["novelty"]).T):
        n = sums["n"][v]
        n_unlike = np.sum(novelty > 1)
        n_far = sums["n_far"][v]
        among = f"{n} samples" if n == scan.mask[:, v].sum() else f"{n} samples that were checked"
        # The mean square of the distances between unit rows follows from their mean.
        mean = sums[f"total {v}"] / max(n, 1)
        spread = abs(2 - 2 * mean @ mean)
        least_spread = (_COLLAPSED * reference.limits[v].median_distance) ** 2
        if 2 * n_unlike > n or _is_beyond_chance(n_unlike, n, _USUAL_SHARE):
            example = id_of(int(scan.input_rows(rows)[novelty.argmax()]))
            found = f"{n_unlike} of {among}, such as {example}, are unlike any fitted sample"
        elif _is_beyond_chance(n_far, n, 0.5):
            # In many noisy features no single sample stands out, but a whole input can.
            found = f"{n_far} of {among} are farther from the fit than 9 in 10 of its own samples"
        elif n >= _FEWEST_ANCHORS and spread < least_spread:
            found = f"the {among} differ far less from each other than fitted samples do"
        elif n >= _FEWEST_SHIFTED and reference.shift(v, mean, voters[:, v]) > _SHIFTED + 2 / n:
            found = f"the {among} are shifted as a whole"
        else:
            continue
        warnings.warn(
            f"in view {scan.names[v]!r}, {found}, so their labels and confidence may mean nothing. "
            "To correct a new batch, name it: --batch COLUMN, --batch run if the input is one, or "
            "the Dataset's batches. Else check that the view has the fit's units, logarithm and "
            "features; --novelty, or the model's novelty method, scores each sample",
            DataWarning,
            stacklevel=4,
        )


def _limits(members: PreparedViews, held_out: Nearest) -> list[Limits]:
    """Set each view's limit equally far into its tail, so that few members pass any of them."""
    tested = np.flatnonzero(members.mask.sum(axis=0) >= _FEWEST_ANCHORS).tolist()
    quantiles = {}
    tail = np.zeros(len(members))
    for v in tested:
        has = members.mask[:, v]
        distance = held_out.distance[has, v]
        median, common, rare = np.quantile(distance, [0.5, 0.9, 0.99])
        # The mean square of the distances between unit rows follows from their mean.
        mean = members.views[v].sum(axis=0) / has.sum()
        near = max(_NEAR * np.sqrt(abs(2 - 2 * mean @ mean)), 1e-6)
        spread = max(common - median, 1e-3 * near)
        tail[has] = np.maximum(tail[has], (distance - median) / spread * (distance > near))
        quantiles[v] = (median, common, rare, near, spread)
    n = len(members)
    n_flagged = np.sum(bdtr(np.arange(n), n, _FLAGGED_SHARE) < 0.05)
    reach = np.sort(tail)[-max(n_flagged, 1)]

    limits = [Limits()] * len(members.views)
    for v, (median, common, rare, near, spread) in quantiles.items():
        has = members.mask[:, v]
        # The tail of few anchors says little about the tail of their kind.
        margin = (0.5 + 30 / has.sum()) * (rare - median)
        short, long = np.quantile(held_out.length[has, v], [0.01, 0.99])
        limits[v] = Limits(
            distance=max(median + reach * spread, near) * (1 + 1e-6),
            extreme_distance=max(rare + margin, near),
            median_distance=median,
            common_distance=max(common, near),
            shortest=short / _LENGTH_MARGIN,
            longest=long * _LENGTH_MARGIN,
        )
    return limits


def _mismatch(voters: np.ndarray, clusters: np.ndarray, view_weights: np.ndarray) -> np.ndarray:
    """Return max_v w_v (1 - sum_k sqrt(p_vk q_vk)) per row, or -1 for a row with one view.

    `voters` is (rows, views, voters). p_v holds the clusters' shares of view v's votes, which fall
    with the rank, and q_v the weighted mean of the other views' shares. w_v is the view's weight,
    as a share of the largest among the row's views.
    """
    n_rows, n_views, count = voters.shape
    width = clusters.max() + 1
    cells = np.arange(n_rows * n_views).reshape(n_rows, n_views, 1) * width + clusters[voters]
    votes = (voters >= 0) / np.arange(2, count + 2)
    votes /= np.maximum(votes.sum(axis=2, keepdims=True), 1e-9)
    shares = np.bincount(cells.ravel(), votes.ravel(), n_rows * n_views * width)
    shares = shares.reshape(n_rows, n_views, width)
    weights = (voters[:, :, 0] >= 0) * view_weights.astype(np.float64)
    weighted = shares * weights[:, :, None]
    others = weighted.sum(axis=1, keepdims=True) - weighted
    rest = np.maximum(weights.sum(axis=1, keepdims=True) - weights, 1e-9)
    overlap = np.sqrt(np.abs(shares * others)).sum(axis=2) / np.sqrt(rest)
    worst = (weights * (1 - overlap)).max(axis=1) / np.maximum(weights.max(axis=1), 1e-9)
    return np.where((weights > 0).sum(axis=1) > 1, worst.clip(0, 1), -1).astype(np.float32)


def _is_beyond_chance(count: int, n: int, share: float) -> bool:
    return count > 0 and bdtrc(count - 1, n, share) < _FALSE_ALARM


def _compare(shared: tuple[Reference, Preprocessing], raw: RawRows) -> tuple[dict, PartialSums]:
    reference, preprocessing = shared
    samples = preprocessing.apply(raw)
    found = reference.nearest(samples)
    # A fitted sample is no reason for a warning, however odd.
    is_new = (place_of(samples.hashes, reference.hashes) < 0)[:, None]
    is_far = found.distance > [limits.common_distance for limits in reference.limits]
    totals = {f"total {v}": view.sum(axis=0) for v, view in enumerate(samples.views)}
    return {}, totals | {
        "voters": [found.members],
        "novelty": [reference.excess(found, "extreme_distance") * is_new],
        "n_far": (is_far & is_new).sum(axis=0),
        "n": samples.mask.sum(axis=0),
    }


def _rounded(rows: Matrix) -> np.ndarray:
    return np.rint(to_dense(rows) * _STEPS).astype(np.float32)


def _lengths(rows: Matrix, preprocessing: Preprocessing, v: int) -> np.ndarray:
    """Return how long z-scores were, up to a factor: their last column was a constant."""
    if preprocessing.preparations[v].kind not in CENTRED:
        return np.ones(rows.shape[0])
    return 1 / np.maximum(rows[:, -1], 1e-6)
