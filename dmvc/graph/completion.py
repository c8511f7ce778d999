"""Estimate the views that a sample lacks, so that all pairs of samples can be compared alike.

A sample's donors for view v are the anchors that have v and are nearest in its other views. The
estimate is their weighted mean. Where the other views say little about v, the donors disagree and
their mean is short, so the estimate counts for as much as it can predict.

A measured view that the donors contradict is set aside, and estimated too.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse

from dmvc.data.views import Matrix, spread_rows, stack_rows
from dmvc.errors import InputError
from dmvc.graph.anchors import Anchors, anchor_moments, similarities
from dmvc.graph.donor_scores import Comparison, donor_weights
from dmvc.graph.neighbours import ABSENT, TILE_ROWS
from dmvc.graph.oddness import nearest_cosines, oddness_of, usual_nearness
from dmvc.graph.wrong_pairs import FEWEST_TESTS, TESTED_ROWS, learn_floors, uncontradicted
from dmvc.parameters import seed_of
from dmvc.preprocessing.prepared import PreparedViews, Preprocessing
from dmvc.preprocessing.sizing import INDEX_ANCHORS, MOST_EXACT_ROWS, SUBSAMPLE_ROWS
from dmvc.runtime.serialization import stored_as

#: More donors give better estimates, so there are as many as make this many comparisons.
_MOST_PAIRS = 40_000_000
#: A sample is of a rare kind if it is farther from this many donors than usual by so many spreads.
COMPARED_DONORS = 512
_RARE_GAP = 1.3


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
        index = self.with_several_views()[:TESTED_ROWS]
        if len(index) < FEWEST_TESTS:
            return self
        step = TESTED_ROWS // 4
        parts = np.split(index, range(step, len(index), step))
        tiles = (self.compare(self.donors.as_samples(own, preprocessing), own) for own in parts)
        found = learn_floors(tiles, len(self.moments))
        return replace(self, floors=found[0], order=found[1]) if found else self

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
        compare = [partial(each.cosines, v=0) for each in self._first_donors]
        return nearest_cosines(compare, samples, rank=2)

    @cached_property
    def _first_donors(self) -> list[Anchors]:
        return [self.donors.first_of(v, COMPARED_DONORS)[0] for v in range(len(self.moments))]

    def with_several_views(self) -> np.ndarray:
        """Return the donors that can test one view by another, in the order of their hashes."""
        order = np.argsort(self.donors.hashes, kind="stable").astype(np.int32)
        return order[self.donors.present.sum(axis=0)[order] > 1]

    @property
    def has_doubts(self) -> bool:
        """Whether any view that was measured can be set aside."""
        return bool((self.floors > ABSENT).any())

    def complete(self, samples: PreparedViews) -> PreparedViews:
        """Return the samples with an estimate wherever their mask is False."""
        if samples.is_completed:
            return samples
        mask, weights = self.find_donors(samples)
        views = []
        for v, view in enumerate(samples.views):
            if not mask[:, v].all():
                lacking = ~mask[:, v]
                view = _with_rows(view, lacking, self.estimates(weights[v][lacking], v))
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
            some = samples[rows]
            tile = self.compare(some, own[rows])
            mask[rows] = uncontradicted(tile, self.floors, self.order)
            tile = replace(tile, mask=mask[rows])
            asks = ~tile.mask & self._is_common(some)[:, None]
            for v, part in enumerate(parts):
                weights = donor_weights(tile.scores(v, np.flatnonzero(asks[:, v])))
                part.append(spread_rows(weights, asks[:, v]))
        return mask, [spread_rows(stack_rows(part), is_asked) for part in parts]

    def scores(self, samples: PreparedViews, v: int, by_own_view: bool = False) -> np.ndarray:
        """Return a tile of samples' scores of the donors for view v, which may count in them."""
        tile = self.compare(samples, self.donors.index_of(samples.hashes))
        return tile.scores(v, np.arange(len(samples)), by_own_view)

    def compare(self, samples: PreparedViews, own: np.ndarray) -> Comparison:
        """Compare a tile of samples with the donors. `own` is the donor that each is, or -1."""
        K = similarities(self.donors, self.moments, samples, own)
        return Comparison(K, samples.mask, own, self.donors.present, self.view_weights)

    def estimates(self, weights: sparse.csr_array, v: int) -> Matrix:
        """Return the means of the donors' view v, by weights of shape (samples, donors)."""
        return weights @ self._rows[v]

    @cached_property
    def _rows(self) -> list[Matrix]:
        everyone = np.arange(len(self.donors))
        return [self.donors.view_rows(v, everyone) for v in range(len(self.moments))]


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
        count = min(count, TESTED_ROWS)
    return np.flatnonzero(has_several | (has_several.sum() < 2))[:count]


def _with_rows(view: Matrix, chosen: np.ndarray, rows: Matrix) -> Matrix:
    if sparse.issparse(view):
        return spread_rows(view[~chosen], ~chosen) + spread_rows(rows.sorted_indices(), chosen)
    view = view.copy()
    view[chosen] = rows
    return view
