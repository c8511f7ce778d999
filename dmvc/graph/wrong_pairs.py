"""Test a measured view by the donors of a sample's other views.

If it is as unlike them as a stranger's would be, and the data has such wrong pairs, it is set
aside.
"""

from collections.abc import Iterable

import numpy as np

from dmvc.graph.donor_scores import DONOR_COUNTS, Comparison, best_donors
from dmvc.graph.neighbours import ABSENT

#: The most donors on which the views are tested, and the fewest that can show any wrong pairs.
TESTED_ROWS = 1024
FEWEST_TESTS = 100
#: Setting views aside must mend this share of the rows more than it harms. Real data has
#: some samples whose views disagree, and loses more by setting those aside than a few swaps cost.
_LEAST_GAIN = 0.11


def learn_floors(tiles: Iterable[Comparison], n_views: int) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the `floors` and `order` of a `Completion`, or None once no view seems wrong."""
    agreements = [np.zeros((2, 2, 0))] * n_views
    for tile in tiles:
        for v, so_far in enumerate(agreements):
            agreements[v] = np.dstack([so_far, np.stack(_test(tile, v)[1:])])
        floors, gains = np.array([_floor(*each.sum(axis=1)) for each in agreements]).T
        if gains.max() < _LEAST_GAIN / 2:
            return None
    foreseen = [own[0].sum() / max(own.shape[1], 1) for own, _ in agreements]
    order = np.argsort(np.negative(foreseen), kind="stable")
    gains[[each.shape[2] < FEWEST_TESTS for each in agreements]] = 0
    return np.where(gains < _LEAST_GAIN, ABSENT, floors), order


def uncontradicted(tile: Comparison, floors: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Return the tile's mask without each row's first view that is under its floor."""
    kept = tile.mask.copy()
    for v in order[floors[order] > ABSENT].tolist():
        rows, agreement, _ = _test(tile, v)
        is_whole = (kept[rows] == tile.mask[rows]).all(axis=1)
        kept[rows[is_whole & (agreement.sum(axis=0) < floors[v])], v] = False
    return kept


def _test(tile: Comparison, v: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the rows that can test view v, their agreement, and that with a stranger's view.

    An agreement is (2, rows): the view's mean K with the nearest by the other views, and
    theirs with the nearest by this one. A view that only blurs two clusters fails just one.
    """
    rows = np.flatnonzero(tile.mask[:, v] & (tile.mask.sum(axis=1) > 1))
    others = tile.scores(v, rows)
    is_tested = (others > ABSENT).sum(axis=1) > 2 * DONOR_COUNTS[1]
    rows = rows[is_tested]
    others = others[is_tested]
    alone = np.where(others > ABSENT, tile.K[v, rows], ABSENT)
    by_others = best_donors(others)
    by_view = best_donors(alone)
    found = []
    for whose in (np.arange(len(rows)), np.roll(np.arange(len(rows)), 1)):
        foreseen = _mean_at(alone, whose, by_others)
        found.append(np.stack([foreseen, _mean_at(others, np.argsort(whose), by_view)[whose]]))
    return rows, found[0], found[1]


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
    if len(own) < FEWEST_TESTS // 4:
        return 0, 0
    middle, high = np.quantile(strangers, [0.5, 0.85])
    share = 2 * np.mean(own < middle)
    levels = np.sort(own)
    caught = share * np.searchsorted(np.sort(strangers), levels) / len(own)
    gains = 2 * caught - np.arange(len(own)) / len(own)
    # Between weakly related views, a right pair often looks like a wrong one.
    are_apart = np.median(own) - middle > 2 * (high - middle)
    return round(float(levels[gains.argmax()]), 4), gains.max() if are_apart else 0
