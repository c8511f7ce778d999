"""The kinds of view, and telling a view's kind from its values, for ``preprocess="auto"``."""

import numpy as np

from dmvc.data.views import (
    Matrix,
    View,
    piece_rows,
    read_rows,
    row_lengths,
    rows_at,
    to_dense,
)
from dmvc.preprocessing.columns import (
    columns_at,
    moments,
    nonzero_sizes,
    pieces_of,
    step_of,
    varying_columns,
    with_fill,
)
from dmvc.preprocessing.pairwise import kind_by_values
from dmvc.preprocessing.reduction import (
    are_uncorrelated,
    falls,
    whitened_relevance,
)

#: The preparations of single cells' counts.
ASSAYS = ("rna", "adt", "atac")
#: Views of samples x samples.
PAIRWISE = ("distances", "similarities")
#: All that end in principal components.
REDUCED = (*ASSAYS, "lsi", "pca", *PAIRWISE)
#: A model's own vectors, as floats or as packed bits. Z-scores and a learned metric harm them.
EMBEDDINGS = ("embedding", "bits")
PREPARATIONS = (
    *("auto", "continuous", "components", "counts", "tfidf", "binary", "none"),
    "categories",
    *EMBEDDINGS,
    *REDUCED,
)
#: The preparations that centre a view, which makes it dense.
CENTRED = ("continuous", "components", "counts", *REDUCED)

#: In fewer columns than this, a row's direction alone loses too much of it.
NARROWEST_EMBEDDING = 8
#: Rows count as unit vectors to this tolerance, which allows for half precision.
_UNIT_TOLERANCE = 0.01
_SCALED_TOLERANCE = 0.001
#: So few rows, such as noisy copies that were not recognised, do not decide a view's kind.
_STRAY_SHARE = 0.005
#: The rows, and the columns, in which all pairs are compared to tell packed bits.
_PAIRED_ROWS = 256
#: A view with a larger share of zeros than this counts as sparse, however it is stored.
SPARSE_SHARE = 0.7
#: Past this width a sparse view is never centred unless the user asks, since that makes it dense.
WIDEST_CENTRED = 2000


def kind_of(
    rows: View, varying: np.ndarray, fill: np.ndarray, mostly_zero: bool, signed: bool, reduce: bool
) -> str:
    """Return the kind that the values alone suggest. With `reduce`, measurements get "pca"."""
    pairwise = None if mostly_zero else kind_by_values(rows)
    if pairwise:
        return pairwise
    if mostly_zero and not signed:
        return "tfidf"
    if mostly_zero and len(varying) > WIDEST_CENTRED:
        return "none"
    if signed and len(varying) >= NARROWEST_EMBEDDING and are_unit(to_dense(rows[:256])):
        return "embedding"
    if not mostly_zero and _are_components(rows, varying, fill):
        return "components"
    if not mostly_zero and _are_skewed_counts(rows, varying, fill):
        return "counts"
    return "pca" if reduce else "continuous"


def are_often_negative(rows: View) -> bool:
    """Tell whether more than a few stray rows have negative values."""
    count = sum(pieces_of(rows, lambda piece: np.count_nonzero((piece < 0).sum(axis=1))))
    return bool(count > _STRAY_SHARE * rows.shape[0])


def are_unit(values: np.ndarray) -> bool:
    """Tell whether rows are unit vectors, or those times one number."""
    lengths = row_lengths(values.astype(np.float64, copy=False))
    typical = np.median(np.nan_to_num(lengths))
    # Many columns of noise have nearly equal lengths too, so any other length must be kept closely.
    are_scaled = np.abs(lengths - typical) < _SCALED_TOLERANCE * typical
    return bool(max(np.mean(np.abs(lengths - 1) < _UNIT_TOLERANCE), np.mean(are_scaled)) > 0.9)


def are_bytes(rows: View) -> bool:
    """Tell whether all values fit a signed or an unsigned byte."""
    pieces = pieces_of(rows, to_dense)
    return all(np.isin(piece[~np.isnan(piece)], np.arange(-128, 256)).all() for piece in pieces)


def are_packed_bits(view: View) -> bool:
    """Tell bytes of packed bits from pixels and quantised vectors, by a view's first rows.

    They take all values about equally often. And rows that agree in their high bits agree in their
    low bits too, which in a number are noise.
    """
    if view.dtype not in (np.uint8, np.int8) or view.shape[1] < NARROWEST_EMBEDDING:
        return False
    first = read_rows(view, 0, min(view.shape[0], piece_rows(view)))
    values = to_dense(first[:: first.shape[0] // _PAIRED_ROWS + 1][:, :_PAIRED_ROWS])
    values = np.unique(values.astype(np.uint8), axis=0)
    if len(values) < _PAIRED_ROWS / 4 or np.bincount(values.ravel()).max() > 0.03 * values.size:
        return False
    bits = np.unpackbits(values[:, :, None], axis=2).astype(float)
    bits -= bits.mean(axis=0)
    pairs = np.triu_indices(len(values), 1)
    # How alike each pair of rows is in the two highest bits, in the next two, and in the lowest.
    parts = [bits[:, :, at : at + 2].reshape(len(bits), -1) for at in (0, 2, 6)]
    high, middle, low = ((part @ part.T)[pairs] for part in parts)
    signs = np.sign(high - np.median(high))
    with_middle, with_low = (np.mean(signs * np.sign(x - np.median(x))) for x in (middle, low))
    # Chance gives such a mean a deviation of 1 / sqrt(pairs).
    return bool(with_low > max(with_middle / 2, 5 / np.sqrt(len(signs))))


def looks_like_raw_counts(rows: View, fill: np.ndarray | None = None) -> bool:
    """Tell whether a dense view looks like unlogged abundances, which a few cells dominate.

    Empty cells count as their column's `fill`, or as 0.
    """
    rows = rows_at(rows, np.arange(min(rows.shape[0], 1000)))
    varying = varying_columns(rows)
    fill = np.zeros(len(varying)) if fill is None else fill[varying]

    def filled(piece: Matrix) -> np.ndarray:
        return to_dense(with_fill(columns_at(piece, varying), fill))

    if len(varying) < 20 or any(x.min() < 0 for x in pieces_of(rows, filled)):
        return False
    sizes = nonzero_sizes(rows, varying)
    if sizes.min() == sizes.max():  # Present or absent.
        return False
    whole = step_of(sizes) is not None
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

    Z-scores would raise the last of them, which are noise, to the size of the first. Where that has
    been done to them, they hold ever less structure.
    """
    if min(rows.shape[0], len(varying)) < 10:
        return False

    def gaps(piece: Matrix) -> np.ndarray:
        return np.abs(to_dense(with_fill(columns_at(piece, varying), fill)) - fill)

    spread = sum((piece.sum(axis=0) for piece in pieces_of(rows, gaps)), np.zeros(len(fill)))
    # A component that marks a rare group is small in most rows, so only its deviation is in order.
    squares = sum(np.square(piece / spread).sum(axis=0) for piece in pieces_of(rows, gaps))
    if falls(spread) or falls(np.sqrt(squares) * spread):
        return are_uncorrelated(_probe(rows, varying, fill))
    whole = len(varying) <= 200 and rows.shape[0] >= 500
    return whole and whitened_relevance(_probe(rows, varying, fill)) is not None


def _probe(rows: View, varying: np.ndarray, fill: np.ndarray) -> np.ndarray:
    """Return z-scores of a part of a view that is large enough to show what kind it is."""
    rows = rows_at(rows, np.arange(min(rows.shape[0], 2000)))
    step = -(-len(varying) // 200)
    pieces = pieces_of(rows, lambda piece: to_dense(columns_at(piece, varying[::step])))
    part = with_fill(np.concatenate(list(pieces)), fill[::step])
    part = part[:, np.ptp(part, axis=0) > 0]
    part = (part - part.mean(axis=0)) / np.ptp(part, axis=0)
    return part / part.std(axis=0)
