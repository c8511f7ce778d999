"""Turn a view's raw rows into unit vectors whose cosines measure similarity."""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy import sparse

from dmvc.data.composed import rows_at
from dmvc.data.matrices import Matrix, scale_rows, to_dense, unit_rows
from dmvc.data.views import View, from_pieces, is_sparse, piece_rows
from dmvc.preprocessing.columns import column_means, moments, pieces_of, varying_columns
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

    def apply(self, rows: View, batch: np.ndarray) -> Matrix:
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

    def _transformed(self, rows: View) -> Matrix:
        if rows.shape[0] <= piece_rows(rows):
            return self._transformed_piece(rows[:])
        # Only the selected columns of many rows are ever held in float64.
        shape = (rows.shape[0], len(self.selected))
        return from_pieces(pieces_of(rows, self._transformed_piece), shape)

    def _transformed_piece(self, rows: Matrix) -> Matrix:
        if self.kind == "counts":
            values = _filled(_columns(rows, self.varying), self.fill)
            total = abs(values).sum(axis=1)
            scale_rows(values, self.depth / np.where(total > 0, total, 1))
            values = _columns(values, self.selected)
        else:
            values = _filled(_columns(rows, self.varying[self.selected]), self.fill[self.selected])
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


def learn_preparation(
    rows: View,
    kind: str,
    batch: np.ndarray,
    n_batches: int = 0,
    max_features: int | None = None,
    clip: bool = True,
) -> Preparation:
    """Learn a view's preparation from a sample of its observed rows.

    Parameters
    ----------
    rows : view
        The sample, which is read a piece at a time. At least one of its columns must vary.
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
    fill = column_means(rows)[varying]

    def filled(piece: Matrix) -> Matrix:
        return _filled(_columns(piece, varying), fill)

    by_piece = [((x != 0).sum(), x.min(), abs(x).sum(axis=1)) for x in pieces_of(rows, filled)]
    nonzero, least, totals = zip(*by_piece, strict=True)
    mostly_zero = sum(nonzero) < (1 - SPARSE_SHARE) * (rows.shape[0] * len(varying))
    if kind == "auto":
        kind = "continuous"
        if mostly_zero and min(least) >= 0:
            kind = "tfidf"
        elif mostly_zero and len(varying) > WIDEST_CENTRED:
            kind = "none"
        elif not mostly_zero and _are_components(rows, varying, fill):
            kind = "components"
        elif not mostly_zero and _are_skewed_counts(rows, varying, fill):
            kind = "counts"
    keeps_sparse = kind in ("tfidf", "binary") or (kind == "none" and bool(mostly_zero))
    depth = float(np.mean(np.concatenate(totals))) if kind == "counts" else 0.0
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


def looks_like_raw_counts(rows: View, fill: np.ndarray | None = None) -> bool:
    """Tell whether a dense view looks like unlogged abundances, which a few cells dominate.

    Empty cells count as their column's `fill`, or as 0.
    """
    rows = rows_at(rows, np.arange(min(rows.shape[0], 1000)))
    varying = varying_columns(rows)
    fill = np.zeros(len(varying)) if fill is None else fill[varying]

    def filled(piece: Matrix) -> np.ndarray:
        return to_dense(_filled(_columns(piece, varying), fill))

    if len(varying) < 20 or any(x.min() < 0 for x in pieces_of(rows, filled)):
        return False
    whole = all(np.array_equal(x, np.round(x)) for x in pieces_of(rows, filled))
    if not whole and len(varying) < 100:
        return False
    means, variances = moments(rows, filled)
    low, high = np.quantile(means, [0.1, 0.9])
    uneven = high > (5 if whole else 30) * low and means.max() > 5 * np.median(means)
    return bool(uneven and np.median(np.sqrt(variances) / means) > 0.4)


def _are_skewed_counts(rows: View, varying: np.ndarray, fill: np.ndarray) -> bool:
    """Tell raw counts from measurements in mixed units, which lack their long upper tails."""
    means = np.zeros(rows.shape[1])
    means[varying] = fill
    if not looks_like_raw_counts(rows, means):
        return False
    return bool(np.median((_probe(rows, varying, fill) ** 3).mean(0)) > 1)


def _are_components(rows: View, varying: np.ndarray, fill: np.ndarray) -> bool:
    """Tell whether columns are principal components: uncorrelated, and ever less spread.

    Z-scores would raise the last of them, which are noise, to the size of the first.
    """
    if min(rows.shape[0], len(varying)) < 10:
        return False
    pieces = pieces_of(rows, lambda piece: to_dense(_filled(_columns(piece, varying), fill)))
    spread = sum((np.abs(piece - fill).sum(axis=0) for piece in pieces), np.zeros(len(fill)))
    ranks = np.argsort(np.argsort(spread))
    if np.corrcoef(ranks, np.arange(len(ranks)))[0, 1] > -0.8 or spread[0] < 2 * spread[-1]:
        return False
    Z = _probe(rows, varying, fill)
    (n, d), correlation = Z.shape, Z.T @ Z / len(Z)
    # By chance alone a squared correlation is 1 / n.
    return bool(n * (np.sum(correlation**2) - d) < 2 * d * (d - 1))


def _probe(rows: View, varying: np.ndarray, fill: np.ndarray) -> np.ndarray:
    """Return z-scores of a part of a view that is large enough to show what kind it is."""
    rows, step = rows_at(rows, np.arange(min(rows.shape[0], 2000))), -(-len(varying) // 200)
    pieces = pieces_of(rows, lambda piece: to_dense(_columns(piece, varying[::step])))
    part = _filled(np.concatenate(list(pieces)), fill[::step])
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


def _most_variable(learned: Preparation, rows: View, count: int) -> np.ndarray:
    variance = moments(rows, replace(learned, keeps_sparse=is_sparse(rows))._transformed_piece)[1]
    return np.sort(np.argsort(-variance, kind="stable")[:count])


def _columns(rows: Matrix, columns: np.ndarray) -> Matrix:
    if len(columns) == rows.shape[1]:
        return rows
    return rows.take(columns, axis=1) if isinstance(rows, np.ndarray) else rows[:, columns]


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
