"""Find groups of near-duplicates, such as reprints of one text, in time n log n.

Such samples would be each other's only neighbours, and each group would take a cluster. A group
differs from a rare cluster in where it lies: its samples are far closer to each other than
neighbours are, and yet no farther from the other samples than any sample is.

Each sample is reduced to the signs of 256 random projections of all its views. The number of signs
in which two samples differ is proportional to the angle between them, and sorting by some of the
signs brings near-duplicates together.
"""

from functools import lru_cache

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from dmvc.data.views import Matrix, to_dense
from dmvc.preprocessing.hashing import seeded_priority, stable_order

#: Fewer near-duplicates than this cannot detach themselves from the graph.
SMALLEST_GROUP = 4

_BITS = 256
#: Wider views are folded to this many columns first.
_WIDEST = 1024
_TILE_ROWS = 1024
#: With fewer samples, the usual distance between neighbours is unknown.
_FEWEST_ROWS = 50
_PROBED_ROWS = 128
#: Near-duplicates lie within a share of the usual distance to the nearest sample. Where that is
#: nearly a right angle, as between texts, a few changed words move a copy far, so the share rises.
_USUAL_BITS = (80, 100)
_SHARES = (0.35, 0.8)
#: Under this many bits the signs are too coarse to tell, as in views of two or three columns.
_LEAST_RADIUS = 4
#: A group lies within this many times that share of its distance from the other samples.
_SLACK = 1.15
#: A group of more than this share of the samples is a cluster, however tight.
_LARGEST_SHARE = 1 / 8
#: A group of this size may be a tight cluster, so it must lie within this share of the radius.
_LARGE_ROWS = 50
_LARGE_SHARE = 0.02
_TIGHTER = 0.6
#: The samples that show how far a group is from the others.
_COMPARED_ROWS = 8192


def sign_sketch(views: list[Matrix]) -> np.ndarray:
    """Return (n, 4) uint64: the signs of random projections of prepared rows, as bits."""
    n = views[0].shape[0]
    signs = np.empty((n, _BITS // 8), np.uint8)
    for start in range(0, n, _TILE_ROWS):
        tile = slice(start, start + _TILE_ROWS)
        total = sum(_projected(view[tile], v) for v, view in enumerate(views))
        signs[tile] = np.packbits(total > 0, axis=1)
    return signs.view(np.uint64)


def near_duplicates(sketch: np.ndarray) -> np.ndarray:
    """Return for each row of a `sign_sketch` the row that stands for it, or -1."""
    n = len(sketch)
    stand_in = np.full(n, -1)
    if n < _FEWEST_ROWS:
        return stand_in
    # In this order, which follows the values alone, the first rows are a fair sample.
    order = stable_order(seeded_priority(sketch.sum(axis=1), 0))
    words = np.ascontiguousarray(sketch[order].T)
    probed = range(min(n, _PROBED_ROWS))
    nearest = [_least_distance(words, row) for row in probed]
    among_some = _distances(words[:, None, :_COMPARED_ROWS], words[:, probed, None])
    np.fill_diagonal(among_some, _BITS)
    share = np.interp(np.median(nearest), _USUAL_BITS, _SHARES)
    radius = share * np.median(nearest)
    if radius < _LEAST_RADIUS:
        return stand_in
    farthest = 1.1 * np.partition(among_some, 2)[:, 2].max()

    group = _linked_groups(words, radius)
    sizes = np.bincount(group)
    by_group = np.argsort(group, kind="stable")
    ends = np.cumsum(sizes)
    for each in np.flatnonzero((sizes >= SMALLEST_GROUP) & (sizes <= _LARGEST_SHARE * n)):
        members = by_group[ends[each] - sizes[each] : ends[each]]
        first = words[:, members[0], None]
        inside = np.median(_distances(words[:, members[1:]], first))
        others = _distances(words[:, :_COMPARED_ROWS], first)[group[:_COMPARED_ROWS] != each]
        # The third nearest, since the sorting may have missed a member or two.
        outside = np.partition(others, 2)[2]
        limit = min(radius, _SLACK * share * outside)
        if is_large(len(members), n):
            limit *= _TIGHTER
        if inside <= limit and outside <= farthest:
            stand_in[order[members[1:]]] = order[members[0]]
    return stand_in


def is_large(n_members: int, n_samples: int) -> bool:
    """Tell whether a group of near-duplicates has as many members as a cluster might."""
    return n_members >= max(_LARGE_ROWS, _LARGE_SHARE * n_samples)


def _linked_groups(words: np.ndarray, radius: float) -> np.ndarray:
    """Return a group per row, from links between near rows that follow each other when sorted."""
    n = words.shape[1]
    rows = np.arange(n, dtype=np.uint64)
    links = []
    for word in words:
        for half in (word >> np.uint64(32), word):
            # With its row in the lower half, a key needs no slow stable argsort.
            order = np.sort(half << np.uint64(32) | rows).astype(np.uint32)
            in_order = words.take(order, axis=1)
            near = np.flatnonzero(_distances(in_order[:, 1:], in_order[:, :-1]) <= radius)
            links.append(np.stack([order[near], order[near + 1]]))
    starts, ends = np.hstack(links)
    graph = sparse.coo_array((np.ones(len(starts), bool), (starts, ends)), (n, n))
    return connected_components(graph, directed=False)[1]


def _distances(words: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Count the bits in which the columns of two (4, n) arrays differ."""
    return np.bitwise_count(words ^ others).sum(axis=0, dtype=np.int16)


def _least_distance(words: np.ndarray, row: int) -> int:
    """Return the least of one column's `_distances` from the others."""
    distances = _distances(words, words[:, row, None])
    distances[row] = _BITS
    return distances.min()


def _projected(rows: Matrix, v: int) -> np.ndarray:
    width = rows.shape[1]
    if width > _WIDEST:
        columns = np.arange(width)
        keys = seeded_priority(columns.astype(np.uint64), v).astype(np.uint32).astype(np.int64)
        fold = (keys % 2 * 2.0 - 1, keys // 2 % _WIDEST, np.arange(width + 1))
        rows = rows @ sparse.csr_array(fold, (width, _WIDEST))
    # Whole numbers have exact float32 products, so that no sign depends on the blocks.
    whole = np.rint(to_dense(rows) * 2048).astype(np.float32)
    return whole @ _directions(whole.shape[1], v)


@lru_cache(maxsize=8)
def _directions(width: int, v: int) -> np.ndarray:
    return np.rint(16 * np.random.default_rng(v).standard_normal((width, _BITS), np.float32))
