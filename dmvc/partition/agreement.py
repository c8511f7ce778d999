"""How far the neighbours in one view bear a partition out."""

import numpy as np

from dmvc.data.matrices import Matrix, to_dense

_NEIGHBOURS = 10
_ROWS_AT_ONCE = 256


def neighbour_agreement(unit: Matrix, labels: np.ndarray) -> float:
    """Return how often unit rows share a cluster with their nearest: 0 by chance, 1 at best."""
    n, mates = len(labels), np.bincount(labels)[labels] - 1
    # A sample of a small cluster is asked for no more neighbours than it has mates.
    wanted = np.minimum(mates, _NEIGHBOURS)
    if not wanted.any() or (mates == n - 1).all():
        return np.nan
    shares = []
    for rows in np.array_split(np.flatnonzero(wanted), -(-n // _ROWS_AT_ONCE)):
        cosine = to_dense(unit[rows] @ unit.T).round(9)
        cosine[np.arange(len(rows)), rows] = -np.inf
        floor = np.sort(cosine, axis=1)[np.arange(len(rows)), -wanted[rows], None]
        # Rows that tie for the last places share them, so that their order cannot matter.
        nearer, tied = cosine > floor, cosine == floor
        same = labels[rows, None] == labels
        from_ties = (wanted[rows] - nearer.sum(axis=1)) / tied.sum(axis=1)
        hits = (nearer & same).sum(axis=1) + from_ties * (tied & same).sum(axis=1)
        shares.append(hits / wanted[rows])
    chance = mates[wanted > 0].mean() / (n - 1)
    return float((np.concatenate(shares).mean() - chance) / (1 - chance))
