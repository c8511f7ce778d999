"""Decide whether samples are better compared once their missing views are estimated.

Poor estimates, as of texts or of more clusters than there are donors, blur what the shared views
show. They help only if many pairs could not be compared at all.
"""

import numpy as np
from scipy.sparse.csgraph import connected_components

from dmvc.data.views import Matrix, iter_pieces
from dmvc.graph.anchors import Anchors
from dmvc.graph.completion import COMPARED_DONORS, Completion
from dmvc.graph.donor_scores import DONOR_COUNTS, donor_weights
from dmvc.graph.neighbours import ABSENT, largest
from dmvc.preprocessing.prepared import PreparedViews, Preprocessing

#: Completing pays if over this share of the pairs have no view in common, or if the estimates of
#: some view explain this share of its variance.
_MANY_PAIRS = 0.15
_LEAST_EXPLAINED = 0.25
_HELD_OUT_ROWS = 128
_MOST_PATTERNS = 1024
#: A sample's kind lacks a view if this many times as many samples without it as by chance are
#: nearer than its third donor. Completing does harm if that holds for over this share of them.
_LACKING = 3
_MANY_LACKING = 0.03
#: So many samples that have two views tie those together, if they are this share of the rarer one.
_TYING_ROWS = 80_000
_TYING_SHARE = 0.1


def pays(completion: Completion, sample: Anchors, learned: Preprocessing, mask: np.ndarray) -> bool:
    """Tell whether to complete the samples that have this mask, given a fair sample of them."""
    if completion.has_doubts or sample.present.all() or are_tied(mask):
        return completion.has_doubts
    explained = (_explained(completion, v, learned) for v in range(mask.shape[1]))
    if _share_unlinked(sample.present.T > 0) <= _MANY_PAIRS and max(explained) <= _LEAST_EXPLAINED:
        return False
    index = np.argsort(sample.hashes, kind="stable")[:COMPARED_DONORS]
    return _share_without_donors(sample.as_samples(index, learned)) <= _MANY_LACKING


def are_tied(mask: np.ndarray) -> bool:
    """Tell whether so many samples have several views that their links hold all patterns together.

    Estimates would then do harm. Hundreds of samples would have the same few donors, link to each
    other for that, and come loose from their cluster.
    """
    if len(mask) < _TYING_ROWS:
        return False
    both = np.zeros((mask.shape[1],) * 2)
    for _, piece in iter_pieces(mask):
        both += piece.T @ piece.astype(float)
    rarer = np.minimum.outer(both.diagonal(), both.diagonal())
    return connected_components(both >= np.maximum(_TYING_ROWS, _TYING_SHARE * rarer))[0] == 1


def _share_unlinked(mask: np.ndarray) -> float:
    """Return the share of the pairs of samples that have no view in common."""
    patterns, counts = np.unique(mask, axis=0, return_counts=True)
    common = np.argsort(-counts, kind="stable")[:_MOST_PATTERNS]
    shares = counts[common] / counts[common].sum()
    return shares @ ~(patterns[common] @ patterns[common].T) @ shares


def _explained(completion: Completion, v: int, learned: Preprocessing) -> float:
    """Return the squared correlation of some donors' view v with its estimates by the rest."""
    index = completion.with_several_views()
    index = index[completion.donors.present[v, index] > 0][:_HELD_OUT_ROWS]
    if len(index) <= DONOR_COUNTS[1]:
        return 0
    some = completion.donors.as_samples(index, learned)
    X = some.views[v]
    E = completion.estimates(donor_weights(completion.scores(some, v)), v)

    def covariance(A: Matrix, B: Matrix) -> float:
        return (A * B).sum() - A.sum(axis=0) @ B.sum(axis=0) / len(index)

    return max(covariance(X, E), 0) ** 2 / max(covariance(X, X) * covariance(E, E), 1e-12)


def _share_without_donors(samples: PreparedViews) -> float:
    """Return the share of some samples' missing views that their whole kind lacks.

    Those would be estimated from another kind, and the two would run together.
    """
    own = np.arange(len(samples), dtype=np.int32)
    compared = Completion.of(samples, doubts=False).compare(samples, own)
    is_lacking = []
    for v, present in enumerate(compared.present):
        rows = np.flatnonzero(present == 0)
        having = compared.scores(v, rows)
        others = compared.scores(v, rows, wanted=1 - present)
        odds = (others > ABSENT).sum(axis=1) / (having > ABSENT).sum(axis=1).clip(1)
        n_nearer = (others > largest(having, 3)[0][:, -1:]).sum(axis=1)
        is_lacking.extend(n_nearer > 3 * _LACKING * (1 + odds))
    return sum(is_lacking) / max(len(is_lacking), 1)
