"""Principal components: the features that they are taken of, taking them, and recognising them.

Every step maps 0 to 0, so that sparse rows stay sparse.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from dmvc.data.views import Matrix, View, scale_rows, unit_rows
from dmvc.preprocessing.columns import moments, pieces_of
from dmvc.runtime.serialization import stored_as

#: The genes that are kept unless ``max_features`` says otherwise.
_VARIABLE_GENES = 2000
#: No logarithm of a count passes this, and some raw count nearly always does.
_LARGEST_LOGARITHM = 20
_FEWEST_CELLS = 3
_MOST_DEVIATIONS = 10
_GENES_PER_BIN = 500
#: This share of the mean variance is added to each feature's before dividing by it. Without it,
#: a feature that few cells have weighs as much as any other, although it is nearly all noise.
_VARIANCE_FLOOR = 0.25


@stored_as("recipe depth selected ceiling scale unit")
@dataclass(frozen=True)
class Normalisation:
    """A row's features ``min(f(x), ceiling) * scale`` in the `selected` columns.

    ============ =================================================================
    recipe       f(x)
    ============ =================================================================
    "counts"     ln(1 + depth x / sum(x))
    "clr"        ln(1 + x / g), with g the geometric mean of 1 + x: the centred log ratio
    "peaks"      1 where x is not 0. The features then get length 1
    "words"      ln(1 + x). The features then get length 1
    "logarithms" ln(1 + x)
    "squares"    x^2
    "given"      x
    ============ =================================================================
    """

    recipe: str
    depth: float
    selected: np.ndarray
    ceiling: np.ndarray
    scale: np.ndarray
    #: x is measured in this.
    unit: float = 1.0

    def __call__(self, rows: Matrix) -> sparse.csr_array:
        """Return the features of float64 rows without empty cells, which may be overwritten."""
        rows = sparse.csr_array(rows)
        rows.eliminate_zeros()
        if self.recipe == "counts":
            total = abs(rows).sum(axis=1)
            scale_rows(rows, self.depth / np.where(total > 0, total, 1))
        elif self.recipe == "clr":
            scale_rows(rows, np.exp(-abs(rows).log1p().sum(axis=1) / rows.shape[1]))
        if len(self.selected) < rows.shape[1]:
            rows = rows[:, self.selected]
        if self.recipe == "peaks":
            rows.data[:] = 1
        elif self.recipe == "squares":
            rows.data = np.square(rows.data / self.unit)
        elif self.recipe != "given":
            np.copysign(np.log1p(np.abs(rows.data) / self.unit), rows.data, out=rows.data)
        if len(self.ceiling):
            np.minimum(rows.data, self.ceiling[rows.indices], out=rows.data)
        if len(self.scale):
            rows.data *= self.scale[rows.indices]
            if self.recipe in ("peaks", "words"):
                unit_rows(rows)
        return rows


def learn_normalisation(
    rows: View, filled: Callable[[Matrix], Matrix], kind: str, max_features: int | None, unit: float
) -> Normalisation:
    """Choose and scale the features of a view.

    Parameters
    ----------
    rows : view of shape (n, d)
        A sample of observed rows, which is read a piece at a time.
    filled : callable
        Returns a float64 copy of a piece's varying columns, without empty cells.
    kind : {"rna", "counts", "adt", "atac", "lsi", "pca"}
    max_features : int, optional
    unit : float
        The value that counts as 1.
    """
    pieces = (sparse.csr_array(piece) for piece in pieces_of(rows, filled))
    facts = [
        ((x != 0).sum(axis=0), x.sum(axis=1), x.max(), (x.data % 1 == 0).all()) for x in pieces
    ]
    counts, totals, largest, whole = zip(*facts, strict=True)
    cells = np.sum(counts, axis=0)
    depths = np.concatenate(totals)
    n = rows.shape[0]
    recipe = {"adt": "clr", "atac": "peaks", "lsi": "words", "pca": "given"}.get(kind, "counts")
    if kind == "rna" and not all(whole) and max(largest) < _LARGEST_LOGARITHM:
        recipe = "given"
    depth = float(np.median(depths[depths > 0])) if (depths > 0).any() else 1.0
    learned = Normalisation(recipe, depth, np.arange(len(cells)), np.zeros(0), np.zeros(0), unit)
    if recipe in ("peaks", "words"):
        selected = _best(cells, max_features)
        cells = cells[selected]
        if recipe == "peaks":
            scale = (cells + _VARIANCE_FLOOR * cells.mean()) ** -0.5
        else:
            scale = np.log((1 + n) / (1 + cells)) + 1
        return replace(learned, selected=selected, scale=scale)
    is_rna = kind in ("rna", "counts")
    if is_rna:
        max_features = max_features or _VARIABLE_GENES
    if max_features is not None and max_features < len(cells):
        if is_rna:
            score = _dispersion(*moments(rows, lambda x: learned(filled(x)).expm1()), cells)
        else:
            score = moments(rows, lambda x: learned(filled(x)))[1]
        learned = replace(learned, selected=_best(score, max_features))
    if kind == "adt":
        # Antibodies that bind nothing vary least, and z-scores would raise them to the others.
        return learned
    mean, variance = moments(rows, lambda x: learned(filled(x)))
    variance = np.maximum(variance, 0)
    floored = variance + is_rna * _VARIANCE_FLOOR * variance.mean()
    scale = np.divide(1, np.sqrt(floored), out=np.zeros_like(floored), where=floored > 0)
    ceiling = np.maximum(mean + _MOST_DEVIATIONS * np.sqrt(variance), 0)
    return replace(learned, ceiling=ceiling, scale=scale)


def _dispersion(mean: np.ndarray, variance: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Return ln(variance / mean) of each gene, as a robust z-score among genes of like mean."""
    usable = np.flatnonzero((cells >= _FEWEST_CELLS) & (variance > 0) & (mean > 0))
    score = np.full(len(mean), -np.inf)
    by_mean = usable[np.argsort(mean[usable], kind="stable")]
    n_bins = int(np.clip(len(usable) // _GENES_PER_BIN, 4, 20))
    for genes in filter(len, np.array_split(by_mean, n_bins)):
        excess = np.log(variance[genes] / mean[genes])
        excess -= np.median(excess)
        score[genes] = excess / (np.median(np.abs(excess)) + 1e-9)
    return score


def _best(score: np.ndarray, count: int | None) -> np.ndarray:
    """Return the columns with the highest scores, ascending. Rounding may not decide a tie."""
    return np.sort(np.argsort(-np.round(score, 9), kind="stable")[:count])


N_COMPONENTS = 50
_OVERSAMPLING = 9
_ITERATIONS = 5
#: A component of peaks that correlates this well with the log depth is taken to be the depth.
_DEPTH_CORRELATION = 0.75
#: Products with rows that are this full are quicker in BLAS.
_DENSE_SHARE = 0.2


@stored_as("normalisation loadings offset")
@dataclass(frozen=True)
class Reduction:
    """A row's components, ``normalisation(x) @ loadings - offset``."""

    normalisation: Normalisation
    #: Selected features x components, in float32.
    loadings: np.ndarray
    offset: np.ndarray

    def project(self, features: sparse.csr_array) -> np.ndarray:
        """Return the float64 components of float32 features, with the same bits in any block."""
        return features @ self.loadings - self.offset

    def restore(self, components: np.ndarray) -> np.ndarray:
        """Return the shortest centred features that have these components."""
        lengths = np.square(self.loadings).sum(axis=0)
        return components / np.where(lengths > 0, lengths, 1) @ self.loadings.T


def learn_reduction(normalisation: Normalisation, X: sparse.csr_array) -> Reduction:
    """Find the leading components of float32 features X (n, d), without making them dense.

    Each is multiplied by its `shrinkage`. The mean of unit rows of peaks is the direction along
    which they move as a cell gets more reads. It is the depth component, and is taken out.
    """
    mean = X.sum(axis=0, dtype=np.float64) / X.shape[0]
    is_peaks = normalisation.recipe == "peaks" and mean.any()
    without = mean / np.linalg.norm(mean) if is_peaks else np.zeros_like(mean)
    axes, variances = principal_axes(X, mean, N_COMPONENTS + 1, without)
    loadings = (axes * shrinkage(variances).astype(np.float32))[:, :N_COMPONENTS]
    if is_peaks:
        scores = X @ loadings
        depth = np.log1p(np.diff(X.indptr))
        scores = scores - scores.mean(axis=0)
        depth = depth - depth.mean()
        limit = _DEPTH_CORRELATION * np.linalg.norm(depth) * np.linalg.norm(scores, axis=0)
        loadings[:, np.abs(depth @ scores) > limit] = 0
    return Reduction(normalisation, np.ascontiguousarray(loadings), mean @ loadings)


def shrinkage(variances: np.ndarray) -> np.ndarray:
    """Return sqrt(1 - noise / variance) per component, which leaves it its variance beyond noise.

    The last of 50 or more components is taken to be noise. So weak components fade, and their
    number needs no tuning.
    """
    real = variances > 1e-9 * variances.max()
    # Where all components are alike, none is known to be noise.
    has_noise = len(variances) >= N_COMPONENTS and variances[-1] < 0.999 * variances.max()
    shares = 1 - has_noise * variances[-1] / np.where(real, variances, np.inf)
    return np.sqrt(shares.clip(0)) * real


def principal_axes(
    X: Matrix, mean: np.ndarray, count: int, without: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the leading axes (d, k) and variances (k,) of A = (X - mean)(I - w w').

    X is (n, d) in float32, and `without` is w, a unit vector or zeros. This is subspace iteration
    from a fixed start (Halko, Martinsson and Tropp 2011), with A applied but never formed.
    """
    n, d = X.shape
    if sparse.issparse(X) and X.nnz > _DENSE_SHARE * n * d:
        X = X.toarray()
    mean = mean.astype(np.float32)
    w = without.astype(np.float32)
    V = np.random.default_rng(0).standard_normal((d, min(count + _OVERSAMPLING, d)), np.float32)
    V -= np.outer(w, w @ V)
    for _ in range(_ITERATIONS):
        U = _orthonormal(X @ V - mean @ V)[0]
        V = X.T @ U
        V -= np.outer(mean, U.sum(axis=0))
        V -= np.outer(w, w @ V)
    axes, squares = _orthonormal(V)
    return axes[:, :count], squares[:count] / n


def _orthonormal(A: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the left singular vectors of tall A, and the squared values. Null ones are zeros."""
    gram = np.zeros((A.shape[1], A.shape[1]))
    for start in range(0, len(A), 4096):
        band = A[start : start + 4096].astype(np.float64)
        gram += band.T @ band
    squares, rotation = (each[..., ::-1] for each in np.linalg.eigh(gram))
    kept = squares > 1e-12 * squares[0]
    rotation = rotation * kept / np.sqrt(np.where(kept, squares, 1))
    # An eigenvector's sign is LAPACK's choice, which rounding could change.
    rotation *= np.sign(rotation[np.abs(rotation).argmax(axis=0), np.arange(len(kept))])
    return A @ rotation.astype(np.float32), squares * kept


#: The rows whose neighbours show which whitened components hold structure.
PROBED_ROWS = 2000
_FEWEST_ROWS = 500
_FEWEST_COLUMNS = 20
_MOST_COLUMNS = 200
_NEIGHBOURS = 10
#: Chance gives the mean of several columns a few hundredths.
_CLEAR_CORRELATION = 0.15


def falls(values: np.ndarray) -> bool:
    """Tell whether values fall from the first to the last, by rank and to half or less."""
    ranks = np.argsort(np.argsort(values, kind="stable"))
    ordered = np.corrcoef(ranks, np.arange(len(ranks)))[0, 1] <= -0.8
    return bool(ordered and values[:3].max() >= 2 * values[-1])


def are_uncorrelated(Z: np.ndarray) -> bool:
    """Tell whether the mean squared correlation of z-scores (n, d) is under 2 / n + 0.005.

    By chance alone it is 1 / n. Heavy tails and corrections of batches add a little.
    """
    (n, d) = Z.shape
    correlation = Z.T @ Z / len(Z)
    return bool(np.sum(correlation**2) - d < (2 / n + 0.005) * d * (d - 1))


def whitened_relevance(Z: np.ndarray) -> np.ndarray | None:
    """Return a weight per column of z-scores Z (n, d), or None unless they are whitened components.

    LSI is usually stored with every component scaled to variance 1, so that the last ones, which
    are noise, count as much as the first. Components are uncorrelated but not independent: a
    sample's neighbours by the odd ones predict the even ones that hold structure, and the reverse.
    The correlation with that prediction, which must fall along the columns, becomes the column's
    variance.
    """
    n, d = Z.shape
    if n < _FEWEST_ROWS or not _FEWEST_COLUMNS <= d <= _MOST_COLUMNS:
        return None
    if not are_uncorrelated(Z):
        return None
    weights = np.zeros(d)
    for half in (0, 1):
        U = unit_rows(Z[:, half::2].copy())
        others = Z[:, 1 - half :: 2]
        predicted = np.empty_like(others)
        for start in range(0, n, 256):
            cosines = U[start : start + 256] @ U.T
            np.fill_diagonal(cosines[:, start:], -np.inf)
            nearest = np.argpartition(-cosines, _NEIGHBOURS, axis=1)[:, :_NEIGHBOURS]
            predicted[start : start + 256] = others[nearest].mean(axis=1)
        weights[1 - half :: 2] = (others * predicted).mean(axis=0) / (predicted.std(axis=0) + 1e-12)
    first = weights[: d // 4].mean()
    last = weights[-(d // 4) :].mean()
    return np.sqrt(weights.clip(0)) if first > max(2 * last, _CLEAR_CORRELATION) else None
