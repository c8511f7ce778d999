"""Turn a view's raw rows into unit vectors whose cosines measure similarity."""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy import sparse

from dmvc.data.matrices import Matrix, scale_rows, to_dense, unit_rows
from dmvc.runtime.serialization import stored_as

PREPARATIONS = ("auto", "continuous", "components", "counts", "tfidf", "binary", "none")
#: The preparations that centre a view, which makes it dense.
CENTRED = ("continuous", "components", "counts")

#: A view with a larger share of zeros than this counts as sparse, however it is stored.
SPARSE_SHARE = 0.7
#: Past this width a sparse view is never centred unless the user asks, since that makes it dense.
WIDEST_CENTRED = 2000
#: An extra column of this value keeps distances meaningful in narrow views once rows are scaled.
_CONSTANT = dict.fromkeys(CENTRED, 3.0) | {"binary": 1.0}


def _nothing() -> np.ndarray:
    return np.zeros(0)


@stored_as("kind varying fill selected keeps_sparse depth low high centres factors nuisance")
@dataclass(frozen=True)
class Preparation:
    """What was learned about one view. Arrays after `fill` cover the `selected` columns only."""

    kind: str
    #: The view's columns that vary.
    varying: np.ndarray
    #: Their means, which stand in for empty cells.
    fill: np.ndarray
    #: The varying columns that are used.
    selected: np.ndarray
    keeps_sparse: bool
    #: The row total that counts are scaled to.
    depth: float = 0.0
    low: np.ndarray = field(default_factory=_nothing)
    high: np.ndarray = field(default_factory=_nothing)
    #: One row per batch, and a last one for samples of no known batch.
    centres: np.ndarray = field(default_factory=_nothing)
    factors: np.ndarray = field(default_factory=_nothing)
    #: The directions to `damp`, which are learned later.
    nuisance: np.ndarray = field(default_factory=_nothing)

    def apply(self, rows: Matrix, batch: np.ndarray) -> Matrix:
        """Return observed rows as float64 unit vectors. `batch` is -1 where unknown."""
        values = self._transformed(rows)
        if len(self.centres):
            np.clip(values, self.low, self.high, out=values)
            values -= self.centres[batch] if len(self.centres) > 1 else self.centres
            values *= self.factors
        elif len(self.factors):
            values.data *= self.factors[values.indices]
        if self.kind in _CONSTANT:
            constant = np.full((values.shape[0], 1), _CONSTANT[self.kind])
            if self.keeps_sparse:
                values = sparse.hstack([values, sparse.csr_array(constant)], format="csr")
            else:
                values = np.hstack([values, constant])
        return damp(unit_rows(values), self.nuisance)

    def _transformed(self, rows: Matrix) -> Matrix:
        values = _filled(_columns(rows, self.varying), self.fill)
        if self.kind == "counts":
            total = abs(values).sum(axis=1)
            scale_rows(values, self.depth / np.where(total > 0, total, 1))
        values = _columns(values, self.selected)
        values = sparse.csr_array(values) if self.keeps_sparse else to_dense(values)
        cells: Matrix = values.data if self.keeps_sparse else values
        if self.kind in ("counts", "tfidf"):
            np.copysign(np.log1p(np.abs(cells)), cells, out=cells)
        elif self.kind == "binary":
            cells[:] = cells != 0
        return values


def damp(rows: Matrix, directions: np.ndarray) -> Matrix:
    """Take ``B'B x`` from each unit row x, and scale it to length 1 again."""
    if not len(directions):
        return rows
    damped = (rows @ directions.T) @ directions
    return unit_rows(np.subtract(rows, damped, out=damped))


def varying_columns(rows: Matrix) -> np.ndarray:
    """Return the columns that hold more than one value, empty cells aside."""
    if rows.shape[0] == 0:
        return np.zeros(0, np.int64)
    if isinstance(rows, np.ndarray):
        return np.flatnonzero(np.fmax.reduce(rows) > np.fmin.reduce(rows))
    rows = rows.astype(np.float64)
    return np.flatnonzero(rows.nanmax(axis=0).toarray() > rows.nanmin(axis=0).toarray())


def learn_preparation(
    rows: Matrix,
    kind: str,
    batch: np.ndarray,
    n_batches: int = 0,
    max_features: int | None = None,
    clip: bool = True,
) -> Preparation:
    """Learn a view's preparation from a sample of its observed rows.

    Parameters
    ----------
    rows : ndarray or csr_array
        The sample. At least one of its columns must vary.
    kind : str
        One of `PREPARATIONS`.
    batch : ndarray of int
        Each row's batch, below `n_batches`, or -1.
    n_batches : int
        The number of batches to centre apart.
    max_features : int, optional
        Keep only this many columns, those that vary most after any logarithm.
    clip : bool
        Whether to limit outlying cells before taking z-scores.
    """
    varying = varying_columns(rows)
    values = _columns(rows, varying)
    fill = _column_means(values)
    values = _filled(values, fill)
    mostly_zero = (values != 0).sum() < (1 - SPARSE_SHARE) * np.prod(values.shape, dtype=float)
    if kind == "auto":
        kind = "continuous"
        if mostly_zero and values.min() >= 0:
            kind = "tfidf"
        elif mostly_zero and len(varying) > WIDEST_CENTRED:
            kind = "none"
        elif not mostly_zero and _are_components(values):
            kind = "components"
        elif not mostly_zero and _are_skewed_counts(values):
            kind = "counts"
    keeps_sparse = kind in ("tfidf", "binary") or (kind == "none" and bool(mostly_zero))
    depth = float(np.mean(abs(values).sum(axis=1))) if kind == "counts" else 0.0
    learned = Preparation(kind, varying, fill, np.arange(len(varying)), keeps_sparse, depth)
    if max_features is not None and max_features < len(varying):
        learned = replace(learned, selected=_most_variable(learned, rows, max_features))
    values = learned._transformed(rows)
    if kind == "tfidf":
        documents = (values != 0).sum(axis=0)
        return replace(learned, factors=np.log((1 + values.shape[0]) / (1 + documents)) + 1)
    if kind in CENTRED:
        learned = replace(learned, **_standardisation(values, batch, n_batches, clip))
    if kind == "components" and (scaled := learned.factors > 0).any():
        relative = learned.factors[scaled].min() / learned.factors[scaled]
        common = learned.factors[scaled].min() / np.sqrt(np.mean(relative**2))
        return replace(learned, factors=common * scaled)
    return learned


def looks_like_raw_counts(rows: Matrix) -> bool:
    """Tell whether a dense view looks like unlogged abundances, which a few cells dominate."""
    values = np.nan_to_num(to_dense(_columns(rows[:1000], varying_columns(rows[:1000]))))
    whole = np.array_equal(values, np.round(values))
    if values.shape[1] < (20 if whole else 100) or values.min() < 0:
        return False
    means, deviations = values.mean(axis=0), values.std(axis=0)
    low, high = np.quantile(means, [0.1, 0.9])
    uneven = high > (5 if whole else 30) * low and means.max() > 5 * np.median(means)
    return bool(uneven and np.median(deviations / means) > 0.4)


def _are_skewed_counts(values: Matrix) -> bool:
    """Tell raw counts from measurements in mixed units, which lack their long upper tails."""
    return looks_like_raw_counts(values) and bool(np.median((_probe(values) ** 3).mean(0)) > 1)


def _are_components(values: Matrix) -> bool:
    """Tell whether columns are principal components: uncorrelated, and ever less spread.

    Z-scores would raise the last of them, which are noise, to the size of the first.
    """
    if min(values.shape) < 10:
        return False
    values = to_dense(values)
    spread = np.abs(values - values.mean(axis=0)).mean(axis=0)
    ranks = np.argsort(np.argsort(spread))
    if np.corrcoef(ranks, np.arange(len(ranks)))[0, 1] > -0.8 or spread[0] < 2 * spread[-1]:
        return False
    Z = _probe(values)
    (n, d), correlation = Z.shape, Z.T @ Z / len(Z)
    # By chance alone a squared correlation is 1 / n.
    return bool(n * (np.sum(correlation**2) - d) < 2 * d * (d - 1))


def _probe(values: Matrix) -> np.ndarray:
    """Return z-scores of a part of a view that is large enough to show what kind it is."""
    part = to_dense(values[:2000, :: -(-values.shape[1] // 200)])
    part = part[:, np.ptp(part, axis=0) > 0]
    part = (part - part.mean(axis=0)) / np.ptp(part, axis=0)
    return part / part.std(axis=0)


def _standardisation(values: np.ndarray, batch: np.ndarray, n_batches: int, clip: bool) -> dict:
    low, high = np.full((2, values.shape[1]), [[-np.inf], [np.inf]])
    if clip:
        lower, upper = np.quantile(np.sort(values.T, axis=1), [0.02, 0.98], axis=1)
        apart = upper > lower
        low[apart] = (lower - (upper - lower) / 2)[apart]
        high[apart] = (upper + (upper - lower) / 2)[apart]
        np.clip(values, low, high, out=values)
    centres = np.tile(values.mean(axis=0), (n_batches + 1, 1))
    for code in np.unique(batch[batch >= 0]):
        centres[code] = values[batch == code].mean(axis=0)
    span = np.ptp(values, axis=0)
    # Dividing by the span first keeps the squares of very large or small units finite.
    relative = ((values - centres[batch]) / np.where(span > 0, span, 1)).std(axis=0)
    factors = np.divide(
        1, relative * span, out=np.zeros_like(span), where=relative * (span > 0) > 1e-9
    )
    return {"low": low, "high": high, "centres": centres, "factors": factors}


def _most_variable(learned: Preparation, rows: Matrix, count: int) -> np.ndarray:
    values = replace(learned, keeps_sparse=not isinstance(rows, np.ndarray))._transformed(rows)
    if isinstance(values, np.ndarray):
        variance = values.var(axis=0)
    else:
        variance = (values * values).mean(axis=0) - values.mean(axis=0) ** 2
    return np.sort(np.argsort(-variance, kind="stable")[:count])


def _columns(rows: Matrix, columns: np.ndarray) -> Matrix:
    if len(columns) == rows.shape[1]:
        return rows
    return rows.take(columns, axis=1) if isinstance(rows, np.ndarray) else rows[:, columns]


def _column_means(rows: Matrix) -> np.ndarray:
    if isinstance(rows, np.ndarray):
        return np.asarray(np.nanmean(rows, axis=0, dtype=np.float64))
    empty = np.isnan(rows.data)
    totals = np.bincount(rows.indices, np.where(empty, 0, rows.data), rows.shape[1])
    return totals / (rows.shape[0] - np.bincount(rows.indices[empty], minlength=rows.shape[1]))


def _filled(rows: Matrix, fill: np.ndarray) -> Matrix:
    """Return a float64 copy with `fill` in the empty cells."""
    if isinstance(rows, np.ndarray):
        values = rows.astype(np.float64, order="C")
        np.copyto(values, fill, where=np.isnan(values))
        return values
    values = rows.astype(np.float64)
    empty = np.isnan(values.data)
    values.data[empty] = fill[values.indices[empty]]
    return values
