"""Estimate the views that a sample lacks, so that all pairs of samples can be compared alike.

A sample's donors for view v are the anchors that have v and are nearest in its other views,

    score_ij = sum_u w_u K_u(i, j) / sqrt(sum_u w_u),

over the views u that both have, with the standardised similarity K of the neighbour graph. The
estimate is the donors' weighted mean. Where the other views say little about v, the donors
disagree and their mean is short, so the estimate counts for as much as it can predict.

The same donors test a view that was measured. If it is as unlike them as a stranger's would be, and
the data has such wrong pairs, it is set aside and estimated too.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from dmvc.compiled import kernel
from dmvc.data.views import (
    Matrix,
    csr_from_counts,
    spread_rows,
    stack_rows,
)
from dmvc.errors import InputError
from dmvc.graph.anchors import Anchors, anchor_moments, similarities
from dmvc.graph.neighbours import ABSENT, TILE_ROWS, largest, weighted_lists
from dmvc.graph.oddness import oddness_of, usual_nearness
from dmvc.parameters import seed_of
from dmvc.preprocessing.prepared import PreparedViews, Preprocessing
from dmvc.preprocessing.sizing import INDEX_ANCHORS, MOST_EXACT_ROWS, SUBSAMPLE_ROWS
from dmvc.runtime.serialization import stored_as

#: The numbers of near donors, and of all. Each set has half of the weight.
DONOR_COUNTS = (5, 10)
#: More donors give better estimates, so there are as many as make this many comparisons.
_MOST_PAIRS = 40_000_000
#: The most donors on which the views are tested for wrong pairs, and the fewest that can show any.
_TESTED_ROWS = 1024
_FEWEST_TESTS = 100
#: Setting views aside must mend this share of the rows more than it harms. Real data has
#: some samples whose views disagree, and loses more by setting those aside than a few swaps cost.
_LEAST_GAIN = 0.11
#: Completing pays if over this share of the pairs have no view in common, or if the estimates of
#: some view explain this share of its variance.
_MANY_PAIRS = 0.15
_LEAST_EXPLAINED = 0.25
_HELD_OUT_ROWS = 128
_MOST_PATTERNS = 1024
#: A sample is of a rare kind if it is farther from this many donors than usual by so many spreads.
_COMPARED_DONORS = 512
_RARE_GAP = 1.3
#: Its kind lacks a view if this many times as many samples without it as by chance are nearer than
#: its third donor. Completing does harm if that holds for over this share of the missing views.
_LACKING = 3
_MANY_LACKING = 0.03


@stored_as("donors moments view_weights floors order usual")
@dataclass(frozen=True)
class Completion:
    """Completes any sample by itself, from some fixed samples, the donors."""

    donors: Anchors
    #: Their `anchor_moments`.
    moments: np.ndarray
    view_weights: np.ndarray
    #: Per view, the agreement under which it is contradicted, or `ABSENT`.
    floors: np.ndarray
    #: The views, from the one that the others predict best. The first contradicted one gives way.
    order: np.ndarray
    #: If the donors are few of many, the `usual_nearness` of their `_nearest_cosines`.
    usual: np.ndarray | None = None

    @classmethod
    def learn(
        cls, donors: Anchors, moments: np.ndarray, preprocessing: Preprocessing, doubts: bool
    ) -> "Completion":
        """Return the completion by some donors. Only with `doubts` are views ever set aside."""
        views = np.arange(len(moments))
        never = np.full(len(views), float(ABSENT))
        found = cls(donors, moments, preprocessing.view_weights, never, views)
        return found._with_floors(preprocessing) if doubts else found

    @classmethod
    def of(cls, donors: PreparedViews, doubts: bool) -> "Completion":
        """`learn` from some shuffled samples, in this process."""
        index = np.arange(len(donors), dtype=np.int32)
        anchors = Anchors.of(donors, index)
        moments = anchor_moments(anchors, index, donors.mask.T)
        return cls.learn(anchors, moments, donors.preprocessing, doubts)

    def _with_floors(self, preprocessing: Preprocessing) -> "Completion":
        """Test the views of some donors, tile by tile, while any seems to have wrong pairs."""
        index = self._with_several_views()[:_TESTED_ROWS]
        if len(index) < _FEWEST_TESTS:
            return self
        agreements = [np.zeros((2, 2, 0)) for _ in self.moments]
        for start in range(0, len(index), _TESTED_ROWS // 4):
            tile = index[start : start + _TESTED_ROWS // 4]
            some = self.donors.as_samples(tile, preprocessing)
            K = similarities(self.donors, self.moments, some, tile)
            for v, so_far in enumerate(agreements):
                agreements[v] = np.dstack([so_far, np.stack(self._test(K, some.mask, tile, v)[1:])])
            floors, gains = np.array([_floor(*each.sum(axis=1)) for each in agreements]).T
            if gains.max() < _LEAST_GAIN / 2:
                return self
        foreseen = [own[0].sum() / max(own.shape[1], 1) for own, _ in agreements]
        order = np.argsort(np.negative(foreseen), kind="stable")
        gains[[each.shape[2] < _FEWEST_TESTS for each in agreements]] = 0
        return replace(self, floors=np.where(gains < _LEAST_GAIN, ABSENT, floors), order=order)

    def sparing_rare_kinds(self, donors: PreparedViews) -> "Completion":
        """Return the completion that gives no estimate to a sample that is far from all donors.

        It may be of a rare group that has no donors, and would be taken for another kind.
        """
        return replace(self, usual=usual_nearness(self._nearest_cosines(donors), donors.mask))

    def _is_common(self, samples: PreparedViews) -> np.ndarray:
        if self.usual is None:
            return np.ones(len(samples), bool)
        nearest = self._nearest_cosines(samples)
        return oddness_of(nearest, samples.mask, self.view_weights, self.usual) <= _RARE_GAP

    def _nearest_cosines(self, samples: PreparedViews) -> np.ndarray:
        """Return rows x views: the second highest cosine with some donors, as it may be one."""
        nearest = np.zeros(samples.mask.shape)
        for v, has in enumerate(samples.mask.T):
            cosine = self._first_donors[v].cosines(samples.views[v][has], 0).astype(np.float32)
            if cosine.shape[1] > 1:
                cosine[np.arange(len(cosine)), cosine.argmax(axis=1)] = -1
                nearest[has, v] = cosine.max(axis=1)
        return nearest

    @cached_property
    def _first_donors(self) -> list[Anchors]:
        return [self.donors.first_of(v, _COMPARED_DONORS)[0] for v in range(len(self.moments))]

    def _with_several_views(self) -> np.ndarray:
        """Return the donors that can test one view by another, in the order of their hashes."""
        order = np.argsort(self.donors.hashes, kind="stable").astype(np.int32)
        return order[self.donors.present.sum(axis=0)[order] > 1]

    @property
    def has_doubts(self) -> bool:
        """Whether any view that was measured can be set aside."""
        return bool((self.floors > ABSENT).any())

    def pays(self, sample: PreparedViews) -> bool:
        """Tell whether the data that this is a fair sample of is better compared once completed.

        Poor estimates, as of texts or of more clusters than there are donors, blur what the shared
        views show. They help only if many pairs could not be compared at all.
        """
        if self.has_doubts or sample.mask.all():
            return self.has_doubts
        explained = (self._explained(v, sample.preprocessing) for v in range(len(self.moments)))
        if _share_unlinked(sample.mask) <= _MANY_PAIRS and max(explained) <= _LEAST_EXPLAINED:
            return False
        some = sample[np.argsort(sample.hashes, kind="stable")[:_COMPARED_DONORS]]
        return Completion.of(some, doubts=False)._share_without_donors(some) <= _MANY_LACKING

    def _share_without_donors(self, donors: PreparedViews) -> float:
        """Return the share of the donors' missing views that their whole kind lacks.

        Those would be estimated from another kind, and the two would run together.
        """
        own = np.arange(len(donors), dtype=np.int32)
        K = similarities(self.donors, self.moments, donors, own)
        is_lacking = []
        for v, present in enumerate(self.donors.present):
            rows = np.flatnonzero(present == 0)
            having, others = (
                self._by_other_views(K, donors.mask, own, v, rows, wanted=wanted)
                for wanted in (present, 1 - present)
            )
            odds = (others > ABSENT).sum(axis=1) / (having > ABSENT).sum(axis=1).clip(1)
            n_nearer = (others > largest(having, 3)[0][:, -1:]).sum(axis=1)
            is_lacking.extend(n_nearer > 3 * _LACKING * (1 + odds))
        return sum(is_lacking) / max(len(is_lacking), 1)

    def _explained(self, v: int, preprocessing: Preprocessing) -> float:
        """Return the squared correlation of some donors' view v with its estimates by the rest."""
        index = self._with_several_views()
        index = index[self.donors.present[v, index] > 0][:_HELD_OUT_ROWS]
        if len(index) <= DONOR_COUNTS[1]:
            return 0
        some = self.donors.as_samples(index, preprocessing)
        X = some.views[v]
        E = donor_weights(self.scores(some, v)) @ self._rows[v]

        def covariance(A: Matrix, B: Matrix) -> float:
            return (A * B).sum() - A.sum(axis=0) @ B.sum(axis=0) / len(index)

        return max(covariance(X, E), 0) ** 2 / max(covariance(X, X) * covariance(E, E), 1e-12)

    def complete(self, samples: PreparedViews) -> PreparedViews:
        """Return the samples with an estimate wherever their mask is False."""
        if samples.is_completed:
            return samples
        mask, weights = self.find_donors(samples)
        views = []
        for v, view in enumerate(samples.views):
            if not mask[:, v].all():
                lacking = ~mask[:, v]
                estimates = weights[v][lacking] @ self._rows[v]
                view = _with_rows(view, lacking, estimates)
            views.append(view)
        return replace(samples, views=views, mask=mask, is_completed=True)

    def find_donors(self, samples: PreparedViews) -> tuple[np.ndarray, list[sparse.csr_array]]:
        """Return the mask without contradicted views, and per view the donors of those lacking it.

        The weights are (samples, donors). A row sums to 1, or is empty if the sample has the view,
        or is far from every donor.
        """
        mask = samples.mask.copy()
        is_asked: Any = ~mask.all(axis=1) | self.has_doubts
        asked = np.flatnonzero(is_asked)
        own = self.donors.index_of(samples.hashes)
        parts: list[list] = [[sparse.csr_array((0, len(self.donors)))] for _ in samples.views]
        for start in range(0, len(asked), TILE_ROWS):
            rows = asked[start : start + TILE_ROWS]
            K = similarities(self.donors, self.moments, samples[rows], own[rows])
            mask[rows] = has = self._uncontradicted(K, mask[rows], own[rows])
            is_common = self._is_common(samples[rows])
            for v, part in enumerate(parts):
                part.append(self._donors(K, has, own[rows], v, ~has[:, v] & is_common))
        return mask, [spread_rows(stack_rows(part), is_asked) for part in parts]

    def scores(self, samples: PreparedViews, v: int, by_own_view: bool = False) -> np.ndarray:
        """Return a tile of samples' scores of the donors for view v, which may count in them."""
        own = self.donors.index_of(samples.hashes)
        K = similarities(self.donors, self.moments, samples, own)
        return self._by_other_views(K, samples.mask, own, v, np.arange(len(own)), by_own_view)

    @cached_property
    def _rows(self) -> list[Matrix]:
        everyone = np.arange(len(self.donors))
        return [self.donors.view_rows(v, everyone) for v in range(len(self.moments))]

    def _by_other_views(
        self,
        K: np.ndarray,
        mask: np.ndarray,
        own: np.ndarray,
        v: int,
        rows: np.ndarray,
        and_v: bool = False,
        wanted: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return some rows' scores of the donors that have view v, or of those `wanted`."""
        weights = mask[rows] * self.view_weights.astype(np.float32)
        weights[:, v] *= and_v
        scores = np.empty((len(rows), len(self.donors)), np.float32)
        present = self.donors.present
        can_give = present[v] if wanted is None else wanted
        _fuse(K, rows, weights, present, can_give, own[rows], scores)
        return scores

    def _donors(
        self, K: np.ndarray, mask: np.ndarray, own: np.ndarray, v: int, asks: np.ndarray
    ) -> sparse.csr_array:
        scores = self._by_other_views(K, mask, own, v, np.flatnonzero(asks))
        return spread_rows(donor_weights(scores), asks)

    def _test(
        self, K: np.ndarray, mask: np.ndarray, own: np.ndarray, v: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the rows that can test view v, their agreement, and that with a stranger's view.

        An agreement is (2, rows): the view's mean K with the nearest by the other views, and
        theirs with the nearest by this one. A view that only blurs two clusters fails just one.
        """
        rows = np.flatnonzero(mask[:, v] & (mask.sum(axis=1) > 1))
        others = self._by_other_views(K, mask, own, v, rows)
        is_tested = (others > ABSENT).sum(axis=1) > 2 * DONOR_COUNTS[1]
        rows = rows[is_tested]
        others = others[is_tested]
        alone = np.where(others > ABSENT, K[v, rows], ABSENT)
        by_others = _nearest(others)
        by_view = _nearest(alone)
        found = []
        for whose in (np.arange(len(rows)), np.roll(np.arange(len(rows)), 1)):
            foreseen = _mean_at(alone, whose, by_others)
            found.append(np.stack([foreseen, _mean_at(others, np.argsort(whose), by_view)[whose]]))
        return rows, found[0], found[1]

    def _uncontradicted(self, K: np.ndarray, mask: np.ndarray, own: np.ndarray) -> np.ndarray:
        kept = mask.copy()
        for v in self.order[self.floors[self.order] > ABSENT].tolist():
            rows, agreement, _ = self._test(K, mask, own, v)
            is_whole = (kept[rows] == mask[rows]).all(axis=1)
            kept[rows[is_whole & (agreement.sum(axis=0) < self.floors[v])], v] = False
        return kept


def complete_views(prepared: PreparedViews, *, random_state: Any = 0) -> PreparedViews:
    """Estimate each missing view from the samples that are nearest in the other views.

    Parameters
    ----------
    prepared : PreparedViews
        From `dmvc.weigh_views`, or from `dmvc.preprocess`.
    random_state : int or None
        Past 5,000 samples, it draws the 1,024 to 4,096 that the estimates are means of.

    Returns
    -------
    PreparedViews
        The same samples, with an estimate of length up to 1 wherever ``mask`` is False. If some
        of the rows are wrongly paired, that is also so for a view that the others contradict.
    """
    if not isinstance(prepared, PreparedViews):
        raise InputError("complete_views takes what dmvc.weigh_views returns")
    if prepared.is_completed:
        return prepared
    rows = prepared.shuffled_rows(seed_of(random_state), distinct=True)
    if len(rows) > MOST_EXACT_ROWS:
        rows = rows[donor_rows(prepared.mask[rows[:SUBSAMPLE_ROWS]], donor_count(len(rows)))]
    completion = Completion.of(prepared[rows], doubts=True)
    is_needed = completion.has_doubts or not prepared.mask.all()
    return completion.complete(prepared) if is_needed else prepared


def donor_count(n_samples: int) -> int:
    """Return how many donors complete more samples than can all be compared."""
    return int(np.clip(_MOST_PAIRS // n_samples, INDEX_ANCHORS, 4 * INDEX_ANCHORS))


def donor_rows(mask: np.ndarray, count: int) -> np.ndarray:
    """Return up to `count` of some shuffled rows. Only one with several views can give any."""
    has_several = mask.sum(axis=1) > 1
    if mask.all():  # They only test for wrong pairs.
        count = min(count, _TESTED_ROWS)
    return np.flatnonzero(has_several | (has_several.sum() < 2))[:count]


def donor_weights(scores: np.ndarray, counts: tuple[int, int] = DONOR_COUNTS) -> sparse.csr_array:
    """Return the weights of each row's best donors, in the shape of their scores."""
    indices, weights = _nearest(scores, counts)
    used = weights > 0
    return csr_from_counts(used.sum(axis=1), indices[used], weights[used], scores.shape[1])


def _nearest(
    scores: np.ndarray, counts: tuple[int, int] = DONOR_COUNTS
) -> tuple[np.ndarray, np.ndarray]:
    """Return the columns of each row's highest scores, and their weights."""
    lists = weighted_lists(*largest(scores, counts[1] + 1), 1, counts)
    return lists.indices[:, 0], lists.weights[:, 0]


def _share_unlinked(mask: np.ndarray) -> float:
    """Return the share of the pairs of samples that have no view in common."""
    patterns, counts = np.unique(mask, axis=0, return_counts=True)
    common = np.argsort(-counts, kind="stable")[:_MOST_PATTERNS]
    shares = counts[common] / counts[common].sum()
    return shares @ ~(patterns[common] @ patterns[common].T) @ shares


def _mean_at(scores: np.ndarray, rows: np.ndarray, nearest: tuple) -> np.ndarray:
    indices, weights = nearest
    values = scores[rows[:, None], indices]
    return (weights * np.where(values > ABSENT, values, 0)).sum(axis=1)


def _floor(own: np.ndarray, strangers: np.ndarray) -> tuple[float, float]:
    """Return the agreement t that parts wrong pairs from right ones best, and what that gains.

    Hardly any right pair is under the strangers' median, which gives the share p of wrong ones.
    With the distributions F of all and F0 of strangers, p F0(t) wrong pairs are caught, and
    F(t) - p F0(t) right ones are lost.
    """
    if len(own) < _FEWEST_TESTS // 4:
        return 0, 0
    middle, high = np.quantile(strangers, [0.5, 0.85])
    share = 2 * np.mean(own < middle)
    levels = np.sort(own)
    caught = share * np.searchsorted(np.sort(strangers), levels) / len(own)
    gains = 2 * caught - np.arange(len(own)) / len(own)
    # Between weakly related views, a right pair often looks like a wrong one.
    are_apart = np.median(own) - middle > 2 * (high - middle)
    return round(float(levels[gains.argmax()]), 4), gains.max() if are_apart else 0


def _with_rows(view: Matrix, chosen: np.ndarray, rows: Matrix) -> Matrix:
    if sparse.issparse(view):
        return spread_rows(view[~chosen], ~chosen) + spread_rows(rows.sorted_indices(), chosen)
    view = view.copy()
    view[chosen] = rows
    return view


@kernel
def _fuse(
    K: np.ndarray,
    rows: np.ndarray,
    weights: np.ndarray,
    present: np.ndarray,
    wanted: np.ndarray,
    own: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Write the score of every `wanted` donor that shares a view."""
    m = scores.shape[1]
    shared = np.empty(m, np.float32)
    for i in range(len(rows)):
        at = rows[i]
        for j in range(m):
            scores[i, j] = shared[j] = 0
        for v in range(len(K)):
            weight = weights[i, v]
            for j in range(m if weight > 0 else 0):
                scores[i, j] += weight * present[v, j] * K[v, at, j]
                shared[j] += weight * present[v, j]
        for j in range(m):
            can_give = shared[j] * wanted[j] > 0
            scores[i, j] = scores[i, j] / np.sqrt(shared[j]) if can_give else ABSENT
        if own[i] >= 0:
            scores[i, own[i]] = ABSENT
