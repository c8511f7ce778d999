"""Polish labels by what each view can predict of them.

A graph sees only a sample's nearest, which is noisy where round clusters overlap. A linear model
sees a whole cluster. In each view, ridge regression on the leading components predicts the soft
labels Y of every sample from those of the others,

    R_v = (H Y - h Y) / (1 - h),    H = X (X'X + lambda I)^-1 X',    h = diag(H).

The views' predictions are averaged by their weights, mixed with the neighbours' vote, and sharpened
into the next Y. Where clusters are not convex this would do harm, so the graph has the last word:
a cluster that comes to hold together much worse is left as it was.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

from dmvc.data.views import Matrix, membership, spread_rows
from dmvc.partition.spectral import sparse_product
from dmvc.preprocessing.axes import leading_axes

#: The soft labels are dense, which bounds the number of clusters.
MOST_POLISHED_CLUSTERS = 300

_COMPONENTS = 128
_MOST_ROUNDS = 8
#: The rounds end once one moves under this share of the samples.
_SETTLED = 0.001
#: The regression's share in the mix. Without the vote, small clusters die where there are many.
_REGRESSION_SHARE = 0.6
#: How far a large cluster is preferred, as a share of its prior chance.
_PRIOR = 0.3
#: A small cluster's scores vary little, so each cluster's are divided by their deviation to this.
_SPREAD_POWER = 0.6
_SHARPNESS = 4.0
#: With this many samples per cluster and component, a regression starts to be trusted, and is.
_SAMPLES_PER_COMPONENT = (1, 5)
#: That is worth it only where the vote is noisy: from these shares of links between clusters on.
_NOISY_CUT = (0.2, 0.3)
#: A cluster is left as it was if the share of its links that leave it grows past this line.
_LEAK_FACTOR = 1.5
_LEAK_MARGIN = 0.02
#: With fewer of all links between clusters than this, there is nothing to mend.
_CLEAN = 0.015


@dataclass(frozen=True)
class LinearScores:
    """What the polish has learned. It labels the samples that it was not learned from."""

    #: Per view: the mean row, and the map (features, clusters) from centred rows to scores.
    means: list[np.ndarray]
    maps: list[np.ndarray]
    view_weights: np.ndarray
    #: Per cluster: its share of the samples, what its scores are divided by, and whether it is
    #: left as it was.
    shares: np.ndarray
    spreads: np.ndarray
    is_held: np.ndarray

    def label(
        self, views: Sequence[Matrix], mask: np.ndarray, votes: np.ndarray, labels: np.ndarray
    ) -> np.ndarray:
        """Return new labels for rows, from their `labels` and their neighbours' `votes`."""
        weights = _shares_of_views(mask, self.view_weights)
        predicted = np.zeros(votes.shape, np.float32)
        for v, view in enumerate(views):
            predicted += weights[:, [v]] * (view @ self.maps[v] - self.means[v] @ self.maps[v])
        best = (_mixed(predicted, votes, self.shares) / self.spreads).argmax(axis=1)
        return np.where(self.is_held[labels] | self.is_held[best], labels, best)


def pays(S: sparse.csr_array, rows: np.ndarray, labels: np.ndarray) -> bool:
    """Tell whether labels may gain from the polish, by the links S of some `rows`."""
    is_cut = np.repeat(labels[rows], np.diff(S.indptr)) != labels[S.indices]
    return 0 < labels.max() < MOST_POLISHED_CLUSTERS and S.data @ is_cut > _CLEAN * S.sum()


def polish_rows(
    views: Sequence[Matrix],
    mask: np.ndarray,
    view_weights: np.ndarray,
    S: sparse.csr_array,
    rows: np.ndarray,
    labels: np.ndarray,
) -> tuple[np.ndarray, LinearScores]:
    """Polish the labels of some samples, while the others keep theirs.

    Parameters
    ----------
    views : list of matrices of shape (m, features)
        The prepared views of the m samples.
    mask : bool array of shape (m, views)
    view_weights : array of shape (views,)
    S : sparse matrix of shape (m, n)
        Their links to all n samples.
    rows : int array of shape (m,)
        Their places among those.
    labels : int array of shape (n,)

    Returns
    -------
    labels : int array of shape (n,)
    scores : LinearScores
    """
    c = labels.max() + 1
    S = sparse.csr_array(S / np.maximum(S.sum(axis=1), 1e-30)[:, None], dtype=np.float32)
    multiply = partial(sparse_product, S[:, rows], order=np.argsort(labels[rows], kind="stable"))
    Y = np.eye(c, dtype=np.float32)[labels[rows]]
    votes_among = multiply(Y)
    votes_of_others = (S @ membership(labels, c).T).toarray().astype(np.float32) - votes_among
    ridges = [_Ridge.of(view, has) for view, has in zip(views, mask.T, strict=True)]
    weights = _shares_of_views(mask, view_weights)
    per_component = len(rows) / c / max(max(ridge.Q.shape[1] for ridge in ridges), 1)
    certainty = float(np.interp(per_component, _SAMPLES_PER_COMPONENT, [0, 1]))
    cut = 1 - np.vdot(votes_of_others + votes_among, Y) / len(rows)
    certainty *= float(np.interp(cut, _NOISY_CUT, [0, 1]))
    for _ in range(_MOST_ROUNDS):
        targets = Y
        predicted = _left_out(ridges, mask, weights, targets)
        shares = targets.mean(axis=0)
        gain = _gain(predicted, targets - shares) ** (2 * certainty)
        scores = _mixed(gain * predicted, votes_of_others + votes_among, shares)
        spreads = np.maximum(scores.std(axis=0), 1e-6) ** _SPREAD_POWER
        Y = _softmax(scores / spreads)
        if np.mean(Y.argmax(axis=1) != targets.argmax(axis=1)) < _SETTLED:
            break
        votes_among = multiply(Y)

    polished = labels.copy()
    polished[rows] = Y.argmax(axis=1)
    # Squaring the weights leaves the judgement to the nearest neighbours.
    before, after = (_leaks(S.power(2), rows, each, c) for each in (labels, polished))
    is_held = after > _LEAK_FACTOR * before + _LEAK_MARGIN
    while True:
        polished = np.where(is_held[labels] | is_held[polished], labels, polished)
        is_lost = np.bincount(polished[rows], minlength=c) == 0
        if not (is_lost & ~is_held).any():
            break
        is_held |= is_lost
    maps = [gain * ridge.map(targets) for ridge in ridges]
    means = [ridge.mean for ridge in ridges]
    return polished, LinearScores(means, maps, view_weights, shares, spreads, is_held)


@dataclass(frozen=True)
class _Ridge:
    """A view's hat matrix, as H = Q Q'.

    With its centred rows as U diag(s) V', Q is U diag(s / sqrt(s^2 + lambda)). It has zeros for the
    samples that lack the view.
    """

    mean: np.ndarray
    Q: np.ndarray
    #: Takes centred rows to Q.
    projection: np.ndarray

    @classmethod
    def of(cls, view: Matrix, has: np.ndarray) -> "_Ridge":
        X = view[has].astype(np.float32)
        mean = X.sum(axis=0) / np.float32(max(X.shape[0], 1))
        axes = leading_axes(X, _COMPONENTS, mean)
        scores = X @ axes - mean @ axes
        squares = np.einsum("ij,ij->j", scores, scores)
        is_real = squares > 1e-6 * max(squares.max(), 1e-6)
        squares = squares[is_real]
        # lambda is the mean of s^2.
        factors = (squares + squares.sum() / max(len(squares), 1)) ** -0.5
        return cls(mean, spread_rows(scores[:, is_real] * factors, has), axes[:, is_real] * factors)

    def map(self, Y: np.ndarray) -> np.ndarray:
        """Return the coefficients (features, clusters) that predict Y from centred rows."""
        return self.projection @ (self.Q.T @ Y)


def _left_out(
    ridges: list[_Ridge], mask: np.ndarray, weights: np.ndarray, Y: np.ndarray
) -> np.ndarray:
    """Predict each row of Y, less the mean, from the other rows: sum_v w_v R_v."""
    leverages = np.column_stack([np.vecdot(ridge.Q, ridge.Q) for ridge in ridges])
    factors = weights / (1 - leverages)
    own = factors * leverages
    means = (mask / mask.sum(axis=0).clip(1)).astype(np.float32).T @ Y
    predicted = own @ means - own.sum(axis=1, keepdims=True) * Y
    for ridge, factor in zip(ridges, factors.T, strict=True):
        predicted += (factor[:, None] * ridge.Q) @ (ridge.Q.T @ Y)
    return predicted


def _shares_of_views(mask: np.ndarray, view_weights: np.ndarray) -> np.ndarray:
    weights = (mask * view_weights).astype(np.float32)
    return weights / weights.sum(axis=1, keepdims=True)


def _gain(predicted: np.ndarray, targets: np.ndarray) -> float:
    """Return the factor, 1 or more, by which the predictions fit the targets best.

    The evidence of weak and independent views adds up, so their mean understates it.
    """
    return max(float(np.vdot(predicted, targets) / max(np.vdot(predicted, predicted), 1e-30)), 1.0)


def _mixed(predicted: np.ndarray, votes: np.ndarray, shares: np.ndarray) -> np.ndarray:
    mix = _REGRESSION_SHARE * predicted + (1 - _REGRESSION_SHARE) * (votes - shares)
    return mix + _PRIOR * shares


def _softmax(scores: np.ndarray) -> np.ndarray:
    scores *= _SHARPNESS / max(scores.std(), 1e-6)
    scores -= scores.max(axis=1, keepdims=True)
    # Subnormal numbers would slow every later product.
    Y = np.exp(np.maximum(scores, -27, out=scores), out=scores)
    Y /= Y.sum(axis=1, keepdims=True)
    return Y


def _leaks(S: sparse.csr_array, rows: np.ndarray, labels: np.ndarray, c: int) -> np.ndarray:
    """Return the share of each cluster's links that leave it, among those of some rows."""
    own = np.repeat(labels[rows], np.diff(S.indptr))
    leaving = np.bincount(own, S.data * (own != labels[S.indices]), c)
    return leaving / np.maximum(np.bincount(own, S.data, c), 1e-30)
