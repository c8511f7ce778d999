"""Correct a new batch against a reference that stays as it was fitted.

As in Symphony (Kang et al. 2021), the batch's samples are softly assigned to small groups of the
reference, and their offset is measured within each group. That is repeated, since a large shift
spoils the first assignment. Three guards keep types apart that one side lacks. Only a group's
nearest samples count in its offset. That offset fades if it is large and the group is crowded, as
when a type that the reference lacks lands on it. And nothing is moved along a direction in which
the batch lacks the reference's spread, since there its mean only shows which types it has.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from dmvc.data.views import membership
from dmvc.preprocessing.batches import PRIOR_SAMPLES, group_count, spread_centroids

#: A batch is left alone unless its squared gap is this many times what chance gives on average.
_BEYOND_CHANCE = 3
_ROUNDS = 7
#: In the first rounds, pooled groups are taken to have the reference's mix. That frees a type that
#: the shift has sent to a related one. Later they have the batch's own, which may lack some.
_ROUNDS_OF_FITTED_MIX = 3
#: A sample's weight in a group's offset falls with this power of its squared distance from there.
_TRIMMING = 5
#: A group's share of a sample falls by e over this part of the groups' mean squared radius.
_SOFTNESS = 0.04
#: Half of a group's own offset counts if its square, times the crowding, is this much of the
#: squared radius, plus this much of the group's squared distance from the centre.
_LARGE_OFFSET = (1.5, 0.15)
#: The reference's leading directions, in which the batch's spread is compared with its own.
_DIRECTIONS = 50
#: With these shares of the reference's variance, a direction is left alone, and corrected fully.
#: Another instrument can halve a variance, but hardly divides it by ten.
_LACKING_VARIANCE = (0.1, 0.3)
#: A direction is corrected after all if the shift in the others is about twice its deviation.
_SHIFT_WEIGHT = 0.3


@dataclass(frozen=True)
class ReferenceGroups:
    """What a new batch is compared with, in d standardised columns."""

    #: Groups x d, and the samples that each mean is of.
    means: np.ndarray
    sizes: np.ndarray
    #: The samples' mean squared distance from their group's mean.
    radius: float
    #: The leading principal directions as columns, and the covariance along them.
    directions: np.ndarray
    covariance: np.ndarray
    #: How far each column may lie from its median, and the sum of the columns' variances.
    reach: np.ndarray
    variance: float

    @classmethod
    def of(cls, Z: np.ndarray, prepared: np.ndarray) -> "ReferenceGroups":
        """Group shuffled samples, given standardised (n, d) and as prepared unit rows."""
        from sklearn.utils.extmath import randomized_svd  # Workers need not wait for it.

        centroids = spread_centroids(prepared, group_count(len(Z)))
        group = np.unique((prepared @ centroids.T).argmax(axis=1), return_inverse=True)[1]
        sizes = np.bincount(group)
        means = membership(group, len(sizes)) @ Z / sizes[:, None]
        centred = Z - Z.mean(axis=0)
        variance = float(np.vdot(centred, centred) / len(Z))
        radius = max(np.sum((Z - means[group]) ** 2) / len(Z), 1e-6 * variance, 1e-12)
        directions = randomized_svd(centred, min(_DIRECTIONS, *Z.shape), random_state=0)[2].T
        covariance = _covariance(Z @ directions)
        return cls(means, sizes, radius, directions, covariance, np.ptp(Z, axis=0), variance)

    @property
    def centre(self) -> np.ndarray:
        """The mean of all samples."""
        return self.sizes @ self.means / self.sizes.sum()


@dataclass(frozen=True)
class BatchMapping:
    """Corrects z to ``x - sum_k r_k offsets[k]``, with ``x = scale z``.

    The shares r_k are proportional to ``counts[k] exp(-|x - means[k] - offsets[k]|^2 / s)``, where
    s is 0.04 of the groups' mean squared radius.
    """

    groups: ReferenceGroups
    scale: float
    #: Groups x d, and the batch's samples in each group.
    offsets: np.ndarray
    counts: np.ndarray

    def corrected(self, Z: np.ndarray) -> np.ndarray:
        """Return rows (n, d) of the batch, corrected."""
        X = self.scale * Z
        return X - self.shares(self.distances(X)) @ self.offsets

    def distances(self, X: np.ndarray) -> np.ndarray:
        """Return (n, groups): scaled rows' squared distances from the moved groups, in radii."""
        return _squared_distances(X, self.groups.means + self.offsets) / self.groups.radius

    def shares(self, distances: np.ndarray) -> np.ndarray:
        """Return r (n, groups)."""
        return softmax(np.log(self.counts) - distances / _SOFTNESS, axis=1)


@dataclass(frozen=True)
class NewBatches:
    """The mappings of one view by batch, which work on ``(values - centre) * factors``."""

    #: The batches from this number on are new.
    n_fitted: int
    centre: np.ndarray
    factors: np.ndarray
    mappings: dict[int, BatchMapping]

    def standardised(self, values: np.ndarray) -> np.ndarray:
        """Return transformed values (n, d) in the columns that the mappings work on."""
        return (values - self.centre) * self.factors

    def apply(self, values: np.ndarray, batch: np.ndarray) -> np.ndarray:
        """Correct transformed values in place, and return their batches with -1 for new ones."""
        for b in self.mappings.keys() & set(np.unique(batch).tolist()):
            Z = self.mappings[b].corrected(self.standardised(values[batch == b]))
            values[batch == b] = self.centre + Z / np.where(self.factors > 0, self.factors, np.inf)
        return np.where(batch < self.n_fitted, batch, -1)


def learn_mapping(groups: ReferenceGroups, Z: np.ndarray, rescale: bool) -> BatchMapping:
    """Learn a batch's mapping from a sample Z (n, d) of it.

    With `rescale` it also gets the reference's variance, for views of which only directions count.
    """
    variance = Z.var(axis=0).sum()
    scale = float(np.sqrt(groups.variance / variance)) if rescale and variance > 0 else 1.0
    median = np.median(scale * Z, axis=0)
    X = np.clip(scale * Z, median - groups.reach, median + groups.reach)
    unmoved = BatchMapping(groups, scale, np.zeros_like(groups.means), groups.sizes)
    if _fits_as_it_is(unmoved, X):
        return unmoved
    shift = X.mean(axis=0) - groups.centre
    lacking = _lacking_directions(groups, X, shift)

    offsets = np.tile(shift - shift @ lacking @ lacking.T, (len(groups.sizes), 1))
    mapping = replace(unmoved, offsets=offsets)
    for done in range(_ROUNDS):
        distances = mapping.distances(X)
        R = mapping.shares(distances)
        counts = R.sum(axis=0) + 1e-12
        trimmed = R / (1 + distances) ** _TRIMMING + 1e-200
        mix = groups.sizes if done < _ROUNDS_OF_FITTED_MIX else trimmed.sum(axis=0)
        offsets = _offsets(groups, X, trimmed, counts, mix)
        mapping = replace(mapping, offsets=offsets - offsets @ lacking @ lacking.T, counts=counts)
    return mapping


def _fits_as_it_is(unmoved: BatchMapping, X: np.ndarray) -> bool:
    """Tell whether the rows' mean gap from their groups is no more than sampling would give."""
    groups = unmoved.groups
    shares = unmoved.shares(unmoved.distances(X)).mean(axis=0)
    gap = X.mean(axis=0) - shares @ groups.means
    by_chance = groups.radius * (1 / len(X) + np.sum(shares**2 / groups.sizes))
    return bool(gap @ gap < _BEYOND_CHANCE * by_chance)


def _offsets(
    groups: ReferenceGroups, X: np.ndarray, trimmed: np.ndarray, counts: np.ndarray, mix: np.ndarray
) -> np.ndarray:
    """Return the gaps (groups, d) between the two sides' means, shrunk towards their common one.

    `trimmed` (n, groups) weighs the rows X in each group, and `counts` are its samples.
    `mix` weighs the reference's groups.
    """
    # Related types move together, since a shift can send one to the groups of another.
    pools = np.exp(-_squared_distances(groups.means, groups.means) / groups.radius)
    given = pools @ counts
    fitted = pools @ groups.sizes
    members = trimmed @ pools
    gaps = (members / members.sum(axis=0)).T @ X
    gaps -= (pools * mix) @ groups.means / (pools @ mix)[:, None]

    pairs = given * fitted / (given + fitted)
    weights = pairs / (pairs + PRIOR_SAMPLES)
    own = gaps - np.average(gaps, axis=0, weights=weights)
    crowding = (given / counts.sum()) / (fitted / groups.sizes.sum())
    outward = np.sum((groups.means - groups.centre) ** 2, axis=1)
    large = _LARGE_OFFSET[0] * groups.radius + _LARGE_OFFSET[1] * outward
    weights /= 1 + (weights * np.vecdot(own, own) * crowding / large) ** 2
    common = np.average(gaps, axis=0, weights=weights)
    return common + weights[:, None] * (gaps - common)


def _lacking_directions(groups: ReferenceGroups, X: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """Return L (d, directions), such that L L' x is the part of an offset x not to be corrected."""
    covariance = _covariance(X @ groups.directions)
    rotation = np.linalg.eigh(groups.covariance - covariance)[1]
    fitted = np.diag(rotation.T @ groups.covariance @ rotation) + 1e-9 * groups.radius
    own = np.diag(rotation.T @ covariance @ rotation)
    lack = np.interp(own / fitted, _LACKING_VARIANCE, (1, 0))
    directions = groups.directions @ rotation
    elsewhere = (1 - lack) @ (shift @ directions) ** 2 / max(np.sum(1 - lack), 1e-9)
    return directions * np.sqrt(lack * fitted / (fitted + _SHIFT_WEIGHT * elsewhere))


def _squared_distances(X: np.ndarray, Y: np.ndarray) -> np.ndarray:
    return np.maximum(np.vecdot(X, X)[:, None] - 2 * X @ Y.T + np.vecdot(Y, Y), 0)


def _covariance(X: np.ndarray) -> np.ndarray:
    return np.atleast_2d(np.cov(X.T))
