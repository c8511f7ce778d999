"""Whether the data hold clusters at all: a test against one Gaussian of the same covariance.

SigClust draws its null from an estimated covariance, which is far off when features outnumber
samples. Here nothing is estimated. If the rows of X are independent draws from one Gaussian, then
X and QX are equally likely for every rotation Q of the samples that keeps their mean, and QX has
exactly the covariance of X. So random rotations give an exact test, and data with no clusters.
Samples are mixed only with others that have the same views.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np
import pandas as pd
from scipy import linalg, sparse
from scipy.cluster.vq import kmeans2

from dmvc.analysis.markers import AMOUNT_KINDS, measured_bands
from dmvc.analysis.significance import permuted_p
from dmvc.analysis.subset import Subset, scratch_for, used_views
from dmvc.data.dataset import Dataset
from dmvc.data.views import Matrix, to_dense, unit_rows
from dmvc.methods.base import MultiViewClustering

N_ROTATIONS = 99
_MOST_ROWS = 1000
_FEWEST_ROWS = 10
#: More clusters than this have too few of those rows each for the test to see them.
MOST_SEEN_CLUSTERS = 200
#: A wider view is replaced by this many of its principal components.
_MOST_COLUMNS = 256
_CUT_COMPONENTS = 20
_NEIGHBOUR_COMPONENTS = 50
#: What lies outside this many components of a view counts as noise.
_SIGNAL_COMPONENTS = 10
#: A single view is cut into this many clusters, in as many components.
_VIEW_COMPONENTS = 3
_MOST_SINGLE_VIEWS = 8
#: A rotation mixes little in small groups, so views are left out until they are this large.
_ROWS_PER_PATTERN = 8
#: The data are cut into few and into many clusters, whatever number the fit has.
_CUTS = (2, 5, 15)
#: No real cloud is exactly Gaussian, so a measure counts only as far as it is lower by this share.
#: Counts and unit vectors with no clusters fall short by a little less, and weak clusters by more.
_TOLERANCE = 0.01
_SPARSE_COLUMNS_AT_ONCE = 2**14
#: Preparations that would change the covariance if z-scores took their place.
_UNSCALED_KINDS = ("embedding", "components", "none")
#: Distances between Gaussian samples are not Gaussian.
_UNTESTED_KINDS = ("distances", "similarities")


@dataclass(frozen=True)
class Gaussian:
    """A sample of the data in centred, linear coordinates, which rotations make Gaussian."""

    #: The views in use, by falling weight, and of each samples x columns, with zeros if missing.
    views: list[int]
    coordinates: list[np.ndarray]
    mask: np.ndarray
    #: Samples are mixed only within these groups, which have the same views and like empty cells.
    groups: np.ndarray


def fit_gaussian(
    model: MultiViewClustering, subset: Subset, random: np.random.Generator
) -> Gaussian | None:
    """Return coordinates of a fair sample of the subset, or None if there is too little."""
    weights = 1 / subset.chance[subset.order]
    size = min(len(weights), _MOST_ROWS)
    rows = random.choice(subset.order, size, replace=False, p=weights / weights.sum())
    mask = subset.data.mask

    views: list[int] = []
    for v in sorted(used_views(model), key=lambda v: -round(model.view_weights_[v], 6)):
        is_testable = model.preprocess_[v] not in _UNTESTED_KINDS and mask[rows, v].sum() > 2
        n_patterns = len(np.unique(mask[rows][:, [*views, v]], axis=0))
        if is_testable and (not views or n_patterns * _ROWS_PER_PATTERN <= size):
            views.append(v)
    rows = rows[mask[rows][:, views].any(axis=1)]
    if len(rows) < _FEWEST_ROWS:
        return None

    coordinates = []
    patterns = mask[rows][:, views].astype(int)
    for at, v in enumerate(views):
        present = mask[rows, v]
        found, n_empty = _coordinates(subset, v, model.preprocess_[v], rows[present], random)
        patterns[present, at] += n_empty > max(n_empty.mean(), 0.05 * subset.data.views[v].shape[1])
        coordinates.append(np.zeros((len(rows), found.shape[1])))
        coordinates[-1][present] = found
    groups = np.unique(patterns, axis=0, return_inverse=True)[1].ravel()
    return Gaussian(views, coordinates, patterns > 0, groups)


def structure_p(gaussian: Gaussian, n_clusters: int, random: np.random.Generator) -> float:
    """Return the chance that one Gaussian looks as clustered as the data do.

    The measure is SigClust's: the share of the variance that k-means leaves. It is taken in the
    leading components of all views, and in those of each alone, which other views' noise cannot
    hide. If the fit has many clusters, the distance to the nearest neighbour is a measure too.
    Each data set counts by the measure in which it stands out most.
    """
    has_many = n_clusters > 2 * max(_CUTS)
    # Dividing by its leading singular value gives no view the first component by its width alone.
    views = [x / (linalg.norm(x, 2) or 1) for x in gaussian.coordinates]
    blocks = [_leading(np.hstack(views), _NEIGHBOUR_COMPONENTS if has_many else _CUT_COMPONENTS)]
    blocks += [_leading(x, _VIEW_COMPONENTS) for x in views[:_MOST_SINGLE_VIEWS]]
    scores = np.hstack(blocks)
    edges = np.cumsum([block.shape[1] for block in blocks])[:-1]
    cuts = [k for k in _CUTS if k == 2 or 5 * k <= len(scores)]

    def measures(values: np.ndarray) -> list[float]:
        joint, *singles = np.hsplit(values, edges)
        found = _variance_left(_directions(joint[:, :_CUT_COMPONENTS]), cuts, random)
        for single, present in zip(singles, gaussian.mask.T, strict=False):
            found += _variance_left(_directions(single[present]), [_VIEW_COMPONENTS], random)
        if has_many:
            found.append(_neighbour_distance(_directions(joint)))
        return found

    rotated = islice(_rotations(scores, gaussian.groups, random), N_ROTATIONS)
    found = np.array([measures(x) for x in chain([scores], rotated)])
    found[0] *= 1 + _TOLERANCE
    standing = ((found.mean(axis=0) - found) / (found.std(axis=0) + 1e-12)).max(axis=1)
    return permuted_p(standing[0], standing[1:])


@contextmanager
def open_null_data(
    model: MultiViewClustering, gaussian: Gaussian, n_samples: int, random: np.random.Generator
) -> Iterator[tuple[Dataset, list[str]]]:
    """Yield `n_samples` rows with no clusters, and the preparation that each view needs."""
    joint = np.hstack(gaussian.coordinates)
    edges = np.cumsum([0, *(x.shape[1] for x in gaussian.coordinates)])
    counts = np.diff([*range(0, n_samples, len(joint)), n_samples])
    seed = int(random.integers(2**32))

    def pieces(at: int) -> Iterator[np.ndarray]:
        # One seed gives every view the same rotations, without holding all views at once.
        rotations = _rotations(joint, gaussian.groups, np.random.default_rng(seed))
        for count, rotated in zip(counts, rotations, strict=False):
            yield rotated[:count, edges[at] : edges[at + 1]].astype(np.float32)

    kinds = [model.preprocess_[v] for v in gaussian.views]
    with scratch_for(model, 4 * n_samples * joint.shape[1]) as scratch:
        views = [scratch.collect(pieces(at), "the null data") for at in range(len(kinds))]
        mask = np.concatenate([gaussian.mask[:count] for count in counts])
        yield (
            Dataset(views, mask=mask),
            [kind if kind in _UNSCALED_KINDS else "continuous" for kind in kinds],
        )


def _coordinates(
    subset: Subset, v: int, kind: str, rows: np.ndarray, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return rows of a view in at most `_MOST_COLUMNS` columns, and how many cells each lacks.

    The fit's own preparation will not do: it scales rows to length 1, which splits a long
    Gaussian cloud into two lumps.
    """
    is_wide = subset.data.views[v].shape[1] > _MOST_COLUMNS
    n_empty, n_filled = np.zeros((2, len(rows)))
    gram = np.zeros((len(rows), len(rows)))
    bands = []
    for _, values in measured_bands(subset, v, kind, rows, _SPARSE_COLUMNS_AT_ONCE):
        n_filled += (abs(values) > 0).sum(axis=1)
        if not sparse.issparse(values):
            n_empty += np.isnan(values).sum(axis=1)
        band = _linear(values, kind)
        if is_wide:
            gram += to_dense(band @ band.T)
        else:
            bands.append(to_dense(band))

    nuisance = pd.get_dummies(subset.batch[rows]).to_numpy(float)
    if is_wide and kind in AMOUNT_KINDS:
        # A deep cell or a long text differs from a shallow one in every feature, and not in kind.
        depth = np.log1p(n_filled)
        nuisance = np.column_stack([nuisance, np.vander(depth - depth.mean(), 4)])
    basis = linalg.orth(nuisance)

    def cleaned(values: np.ndarray) -> np.ndarray:
        return values - basis @ (basis.T @ values)

    if is_wide:
        if kind in ("tfidf", "lsi"):
            lengths = np.sqrt(gram.diagonal()).clip(1e-30)
            gram = gram / lengths / lengths[:, None]
        scores = _components(cleaned(cleaned(gram).T), _MOST_COLUMNS)
        # Turned at random, the columns are about equally spread, so z-scores keep their covariance.
        scores = scores @ linalg.qr(random.standard_normal((scores.shape[1],) * 2))[0]
    else:
        scores = cleaned(np.hstack(bands))
    if kind == "embedding" or (is_wide and kind in AMOUNT_KINDS):
        scores = cleaned(_with_equal_noise(scores))
    return scores, n_empty


def _with_equal_noise(rows: np.ndarray) -> np.ndarray:
    """Scale centred rows so that they are equally long outside the leading components.

    A row that was scaled by its length or depth has lost its own size. That shortens the ends of a
    long cloud, which then look like two lumps, and it magnifies the noise of shallow samples.
    """
    if min(rows.shape) < 3 * _SIGNAL_COMPONENTS:
        return rows
    squares = (rows**2).sum(axis=1) - (_leading(rows, _SIGNAL_COMPONENTS) ** 2).sum(axis=1)
    relative = squares / (np.median(squares) or 1)
    # A row that the leading components explain whole must not become an outlier.
    return rows / np.sqrt(relative.clip(0.25))[:, None]


def _linear(values: Matrix, kind: str) -> Matrix:
    """Return the logarithms of amounts and the z-scores of measurements, with no empty cells."""
    if kind == "bits":
        values = np.unpackbits(to_dense(values).astype(int).astype(np.uint8), axis=1).astype(float)
    if kind in AMOUNT_KINDS:
        values = np.log1p(abs(values))
    if sparse.issparse(values):
        deviation = np.sqrt(((values**2).mean(axis=0) - values.mean(axis=0) ** 2).clip(0))
    else:
        frame = pd.DataFrame(values)
        if kind == "continuous":
            # A long upper tail of positive values would pass for a cluster.
            is_skewed = (frame.min() >= 0) & (frame.skew() > 1)
            skewed = frame.loc[:, is_skewed]
            frame = pd.concat(
                [frame.loc[:, ~is_skewed], np.log(skewed + skewed.mean() / 20)], axis=1
            )
        values = (frame - frame.mean()).fillna(0).to_numpy()
        deviation = values.std(axis=0) * (np.ptp(values, axis=0) > 0)
    if kind in ("continuous", "counts", "pca"):
        values = values * np.divide(1, deviation, out=np.zeros_like(deviation), where=deviation > 0)
    return values


def _leading(values: np.ndarray, count: int) -> np.ndarray:
    """Return the leading principal components of centred rows."""
    left, spread, _ = linalg.svd(values, full_matrices=False)
    return _signed(left[:, :count]) * spread[:count]


def _components(gram: np.ndarray, count: int) -> np.ndarray:
    """Return the leading principal components of centred rows, from their inner products."""
    values, vectors = linalg.eigh(gram, subset_by_index=(max(len(gram) - count, 0), len(gram) - 1))
    kept = values >= 1e-10 * max(values[-1], 0)
    return (_signed(vectors) * np.sqrt(values.clip(0)))[:, kept][:, ::-1]


def _signed(vectors: np.ndarray) -> np.ndarray:
    """Fix each column's arbitrary sign, which rounding would choose otherwise."""
    return vectors * np.where((vectors**3).sum(axis=0) < 0, -1, 1)


def _rotations(
    values: np.ndarray, groups: np.ndarray, random: np.random.Generator
) -> Iterator[np.ndarray]:
    """Yield QX for ever, with Q a random rotation within each group of rows.

    With the centred rows of a group written as UR, U orthonormal, that is a random U times R.
    """
    members = [np.flatnonzero(groups == each) for each in np.unique(groups)]
    centred = values.copy()
    factors = []
    for rows in members:
        centred[rows] -= values[rows].mean(axis=0)
        _, spread, directions = linalg.svd(centred[rows], full_matrices=False)
        factors.append((spread[:, None] * directions)[: len(rows) - 1])
    while True:
        rotated = values - centred
        for rows, factor in zip(members, factors, strict=True):
            noise = random.standard_normal((len(rows), len(factor)))
            basis, triangle = np.linalg.qr(noise - noise.mean(axis=0))
            rotated[rows] += (basis * np.sign(triangle.diagonal())) @ factor
        yield rotated


def _directions(scores: np.ndarray) -> np.ndarray:
    """Return rows of length 1, so that outliers make no clusters.

    A constant column keeps their distances from the middle apart where there are few components.
    """
    constant = np.full((len(scores), 1), np.sqrt(np.mean(scores**2)) or 1)
    return unit_rows(np.hstack([scores, constant]))


def _neighbour_distance(rows: np.ndarray) -> float:
    """Return the median distance to the nearest other row, which a few duplicates do not move."""
    rows = rows.astype(np.float32)
    cosines = rows @ rows.T
    np.fill_diagonal(cosines, -1)
    return 1 - float(np.median(cosines.max(axis=1)))


def _variance_left(rows: np.ndarray, cuts: list[int], random: np.random.Generator) -> list[float]:
    """Return, for each number of clusters, the share of unit rows' variance that is within them."""
    # One k-means++ start serves every cut: a sample is drawn by its distance to those before it.
    starts = [rows[0]]
    distances = np.full(len(rows), np.inf)
    for draw in random.random(max(cuts) - 1):
        distances = np.minimum(distances, (2 - 2 * rows @ starts[-1]).clip(0))
        running = distances.cumsum()
        starts.append(rows[np.searchsorted(running, draw * running[-1])])
    total = rows.var(axis=0).sum() or 1
    shares = []
    for k in cuts:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # an empty cluster
            centres, labels = kmeans2(rows, np.array(starts[:k]), minit="matrix")
        shares.append(((rows - centres[labels]) ** 2).sum(axis=1).mean() / total)
    return shares
