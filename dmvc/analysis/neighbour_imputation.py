"""Estimate one view's values from the donors that `dmvc.complete_views` would choose.

On the prepared scale, which for counts is ln(1 + x), the estimate of sample i in batch b is

    level_b + sum_t a_t W_t[i] Z + a_0 (x_i - W_1[i] X) B.

Z holds the donors' values less their batches' levels. W_t weighs the nearest 10, 40 or 160 of them
by the other views. The last term allows for how the sample's own prepared rows x in those views
differ from its donors', by a ridge regression B. Few donors are best where the views are closely
tied, and the mean where a feature is noise, so the mix a is fitted by holding out each donor.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.optimize import nnls

from dmvc.data.views import Matrix, is_sparse, membership, stack_rows, to_dense
from dmvc.graph.completion import Completion
from dmvc.graph.donor_scores import DONOR_COUNTS, donor_weights
from dmvc.graph.neighbours import TILE_ROWS
from dmvc.preprocessing.batches import without_tiny_batches
from dmvc.preprocessing.preparation import Preparation
from dmvc.preprocessing.prepared import PreparedViews

#: The counts of donors, from those that complete a view for the graph.
_COUNTS = [(factor * DONOR_COUNTS[0], factor * DONOR_COUNTS[1]) for factor in (1, 4, 16)]
#: With fewer donors to hold out than this, a view gets its means.
FEWEST_TRIED = 5
#: The regression takes the dense views of up to so many prepared columns, and so many coefficients.
_WIDEST_PREDICTOR = 512
_MOST_COEFFICIENTS = 2**22
#: Keeps the levels of batches that share no neighbours from drifting apart.
_LEVEL_RIDGE = 0.1
_CELLS_AT_ONCE = 2**18


@dataclass(frozen=True)
class Scale:
    """The logarithm that a view's preparation takes, in its `unit`, or None for no logarithm."""

    unit: float | None

    @classmethod
    def of(cls, preparation: Preparation) -> "Scale":
        """Return the scale of a view that is so prepared."""
        if preparation.reduction:
            normalisation = preparation.reduction.normalisation
            return cls(None if normalisation.recipe in ("given", "peaks") else normalisation.unit)
        return cls(preparation.unit if preparation.kind in ("counts", "tfidf") else None)

    def forward(self, rows: Matrix) -> Matrix:
        """Return a float64 copy of the input's rows on this scale."""
        rows = rows.astype(np.float64)
        if self.unit:
            cells = rows.data if is_sparse(rows) else rows
            np.copysign(np.log1p(np.abs(cells) / self.unit), cells, out=cells)
        return rows

    def backward(self, values: np.ndarray) -> np.ndarray:
        """Return dense values on this scale in the units of the input."""
        return np.copysign(self.unit * np.expm1(np.abs(values)), values) if self.unit else values


@dataclass(frozen=True)
class ViewDonors:
    """The donors of one view, and how a sample finds its own among them."""

    completion: Completion
    #: The view among those in use, and the completion's donors whose values in it are known.
    v: int
    index: np.ndarray
    #: Per view that the regression takes: those donors' prepared rows, and which of them have it.
    predictors: dict[int, tuple[np.ndarray, np.ndarray]]

    @classmethod
    def of(cls, completion: Completion, v: int, index: np.ndarray, width: int) -> "ViewDonors":
        """Choose the views that the regression of a view with `width` features takes."""
        donors = completion.donors
        room = _MOST_COEFFICIENTS // width
        predictors = {}
        for u in np.argsort(-completion.view_weights, kind="stable").tolist():
            features = donors.features_t[u]
            if u != v and not is_sparse(features) and len(features) <= min(room, _WIDEST_PREDICTOR):
                predictors[u] = (donors.view_rows(u, index), donors.present[u, index])
                room -= len(features)
        return cls(completion, v, index, predictors)

    def weights(self, samples: PreparedViews, by_own_view: bool = False) -> list[sparse.csr_array]:
        """Return each W_t (samples, donors). A row sums to 1, or is empty without a shared view."""
        parts = []
        for start in range(0, len(samples), TILE_ROWS):
            tile = samples[start : start + TILE_ROWS]
            scores = self.completion.scores(tile, self.v, by_own_view)
            scores = np.ascontiguousarray(scores[:, self.index])
            parts.append([donor_weights(scores, counts) for counts in _COUNTS])
        return [stack_rows(list(each)).astype(np.float64) for each in zip(*parts, strict=True)]

    def gaps(self, samples: PreparedViews, W: sparse.csr_array) -> np.ndarray:
        """Return x - W X as (samples, columns), with 0 in a view that either side lacks."""
        parts = [np.zeros((len(samples), 0))]
        for u, (rows, present) in self.predictors.items():
            share = W @ present
            is_known = samples.mask[:, u] & (share > 0)
            gaps = samples.views[u] - W @ rows / np.where(is_known, share, 1)[:, None]
            parts.append(gaps * is_known[:, None])
        return np.hstack(parts)


@dataclass(frozen=True)
class ViewEstimator:
    """What has been learned about one view, all on its `scale`."""

    donors: ViewDonors
    scale: Scale
    #: Donors x features, with the column's mean in an empty cell.
    values: Matrix
    #: Donors x batches, and batches x features. The last batch stands for all others.
    of_batch: sparse.csr_array
    levels: np.ndarray
    #: a_0 B, and the other a_t.
    coefficients: np.ndarray
    mix: np.ndarray
    #: Each feature's lowest and highest value.
    bounds: np.ndarray
    #: The donors that were held out, and their squared error over that of the levels.
    n_tried: int
    relative_error: float

    def rows(self, samples: PreparedViews, batch: np.ndarray) -> np.ndarray:
        """Estimate the view from the samples' other views, in the units of the input."""
        weights = self.donors.weights(samples)
        W = sum(a * each for a, each in zip(self.mix, weights, strict=True))
        linear = self.donors.gaps(samples, weights[1]) @ self.coefficients
        return self._in_units(self._deviations(W) + linear, batch)

    def cells(self, samples: PreparedViews, batch: np.ndarray) -> np.ndarray:
        """Estimate the view for samples that have a part of it, which chooses the donors too."""
        W = self.donors.weights(samples, by_own_view=True)[1]
        return self._in_units(self._deviations(W), batch)

    def _deviations(self, W: sparse.csr_array) -> np.ndarray:
        return to_dense(W @ self.values) - (W @ self.of_batch) @ self.levels

    def _in_units(self, deviations: np.ndarray, batch: np.ndarray) -> np.ndarray:
        levels = self.levels[np.where(batch < len(self.levels), batch, -1)]
        return self.scale.backward(np.clip(levels + deviations, *self.bounds))


def learn_estimator(
    donors: ViewDonors, samples: PreparedViews, batch: np.ndarray, values: Matrix, scale: Scale
) -> ViewEstimator:
    """Learn from the donors themselves: their prepared rows, batches, and values on the scale.

    Empty cells of `values` are filled in place.
    """
    weights = donors.weights(samples)
    is_tried = weights[0].sum(axis=1) > 0
    # What the donors' neighbours leave of their values is ``unexplained @ values``.
    unexplained = sparse.diags_array(is_tried.astype(float)) - weights[1]

    n_batches = batch.max() + 2
    of_batch = membership(without_tiny_batches(batch) % n_batches, n_batches).T.tocsr()
    to_offsets = _ridge((unexplained @ of_batch).toarray(), _LEVEL_RIDGE) @ unexplained
    has_own_level = (of_batch.sum(axis=0) > 0) & (np.arange(n_batches) < n_batches - 1)
    gaps = donors.gaps(samples, weights[1])
    to_coefficients = _ridge(gaps, np.vdot(gaps, gaps) / max(gaps.shape[1], 1) + 1e-12)
    leverage = np.vecdot(gaps, to_coefficients.T)[:, None]

    preparation = samples.preprocessing.preparations[donors.v]
    products = np.zeros((len(_COUNTS) + 2,) * 2)
    learned = []
    for band, is_empty in _filled_bands(values):
        offsets = to_offsets @ band
        common = np.mean(band - of_batch @ offsets, axis=0)
        levels = np.where(has_own_level[:, None], common + offsets, band.mean(axis=0))
        Z = band - of_batch @ levels
        residuals = unexplained @ Z
        B = to_coefficients @ residuals
        held_out = (gaps @ B - leverage * residuals) / (1 - leverage)
        terms = np.stack([*(W @ Z for W in weights), held_out, Z * is_tried[:, None]])
        terms[:, is_empty] = 0
        if preparation.kind in ("continuous", "counts"):
            terms /= np.where(np.ptp(band, axis=0) > 0, band.std(axis=0), np.inf)
        products += np.tensordot(terms, terms, ([1, 2], [1, 2]))
        learned.append((levels, B, np.stack([band.min(axis=0), band.max(axis=0)])))

    levels, B, bounds = map(np.hstack, zip(*learned, strict=True))
    n_tried = int(is_tried.sum())
    mix, error = _best_mix(products, n_tried)
    found = (mix[-1] * B, mix[:-1], bounds, n_tried, error)
    return ViewEstimator(donors, scale, values, of_batch, levels, *found)


def _ridge(X: np.ndarray, penalty: float) -> np.ndarray:
    """Return (X'X + penalty I)^-1 X'."""
    return np.linalg.solve(X.T @ X + penalty * np.eye(X.shape[1]), X.T)


def _filled_bands(values: Matrix) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Put the columns' means in the empty cells, and yield dense bands with where those were."""
    step = max(_CELLS_AT_ONCE // values.shape[0], 1)
    columns = values.tocsc() if is_sparse(values) else values
    means = np.zeros(values.shape[1])
    for start in range(0, values.shape[1], step):
        band = to_dense(columns[:, start : start + step])
        is_empty = np.isnan(band)
        # A column that no donor has keeps its NaN.
        with np.errstate(invalid="ignore"):
            means[start : start + step] = np.nansum(band, axis=0) / np.sum(~is_empty, axis=0)
        np.copyto(band, means[start : start + step], where=is_empty)
        yield band, is_empty
    if is_sparse(values):
        is_empty = np.isnan(values.data)
        values.data[is_empty] = means[values.indices[is_empty]]


def _best_mix(products: np.ndarray, n_tried: int) -> tuple[np.ndarray, float]:
    """Return the non-negative mix with the least squared error, and that over the levels'.

    `products` are the inner products of the terms and, last, of the true deviations.
    """
    if n_tried < FEWEST_TRIED or not products[-1, -1] > 0:
        return np.zeros(len(products) - 1), np.nan
    values, vectors = np.linalg.eigh(products / products[-1, -1])
    root = (vectors * np.sqrt(values.clip(0))).T
    mix, residual = nnls(root[:, :-1], root[:, -1])
    return mix, residual**2
