"""Views of samples x samples: recognise them, and turn their rows into coordinates.

Classical scaling centres squared distances both ways, which gives -2 X X' for coordinates X. So if
the centred rows are U S V', the coordinates are U S^(1/2). That needs no knowledge of which column
is which row. It holds for any fair sample of the rows, in any order, and for new rows.

The logarithm of a Gaussian kernel is a squared distance, and that of other positive similarities is
like one. Signed similarities are inner products already. A view that is mostly 0 is a graph, in
which 0 means "not linked". Its coordinates are U S, which are close to its leading eigenvectors.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from dmvc.data.dataset import Dataset
from dmvc.data.views import Matrix, View, rows_of, to_dense
from dmvc.preprocessing.columns import pieces_of
from dmvc.preprocessing.reduction import (
    N_COMPONENTS,
    Normalisation,
    Reduction,
    principal_axes,
    shrinkage,
)

#: A smaller table could be symmetric by chance.
_FEWEST_ROWS = 6
_PROBED_ROWS = 64
#: Ids are not looked for among the features of a view that has this many times as many rows.
_MOST_ROWS_PER_COLUMN = 20
#: Rounding may leave a table this far from symmetric, as a share of the spread of its values.
_ASYMMETRY = 0.05
#: The recipes of `Normalisation` for graphs, by the kind of their values.
_OF_GRAPHS = {"distances": "peaks", "similarities": "words"}


def kind_by_ids(data: Dataset, v: int) -> str | None:
    """Return the kind of a symmetric view whose features are its samples' ids, or None."""
    view = data.views[v]
    features = data.feature_names[v]
    if features is None or data.n_samples > _MOST_ROWS_PER_COLUMN * len(features):
        return None
    column_of = {str(name): at for at, name in enumerate(features)}
    own = np.array([column_of.get(str(each), -1) for each in data.ids])
    if data.declared_mask is not None:
        own[~data.declared_mask[:, v]] = -1
    rows = np.flatnonzero(own >= 0)
    if len(rows) < _FEWEST_ROWS:
        return None
    # A few rows of a graph are hardly linked to each other, so some of their neighbours join them.
    first = rows[: _PROBED_ROWS // 2]
    is_linked = (abs(rows_of(view, first)) > 0).sum(axis=0) > 0
    rows = np.union1d(first, rows[is_linked[own[rows]]][-_PROBED_ROWS // 2 :])
    return _kind_of_square(to_dense(rows_of(view, rows)[:, own[rows]]))


def kind_by_values(rows: View) -> str | None:
    """Return the kind of a full view that is symmetric in its rows' lowest or highest columns."""
    if min(rows.shape) < _FEWEST_ROWS:
        return None
    values = to_dense(rows[:_PROBED_ROWS]).astype(np.float64)
    for sign in (1, -1):
        extremes = np.fmax(sign * values, -np.inf).argmax(axis=1)
        own, first = np.unique(extremes, return_index=True)
        kind = _kind_of_square(values[np.ix_(first, own)])
        if kind and 2 * len(own) > len(values):
            return kind
    return None


def _kind_of_square(table: np.ndarray) -> str | None:
    """Return "distances" or "similarities" for a symmetric table, or else None."""
    table = table.astype(np.float64)
    is_pair = ~np.eye(len(table), dtype=bool) & np.isfinite(table + table.T)
    pairs = table[is_pair]
    if len(pairs) < _FEWEST_ROWS * (_FEWEST_ROWS - 1) or not np.ptp(pairs):
        return None
    centred = np.where(is_pair, table - pairs.mean(), 0) / np.ptp(pairs)
    if np.linalg.norm(centred - centred.T) > _ASYMMETRY * np.linalg.norm(centred):
        return None
    if (table.diagonal() > pairs.mean()).any() or pairs.min() < 0 or np.median(pairs) == 0:
        return "similarities"
    # Similarities too may have 0 on the diagonal. But two samples that are high with a third are
    # then high with each other, and the mean product around triangles is above chance.
    centred -= centred.mean(axis=0)
    centred -= centred.mean(axis=1, keepdims=True)
    triangles = np.vdot(centred @ centred, centred)
    chance = np.sqrt(6 * len(table) ** 3) * centred.std() ** 3
    return "similarities" if triangles > 3 * chance else "distances"


def pairwise_normalisation(
    rows: View, filled: Callable[[Matrix], Matrix], kind: str, unit: float, is_graph: bool
) -> Normalisation:
    """Return what makes features of rows that are `filled`. `unit` is a small one of the values."""
    facts = [(x.min(), abs(x).max(), (x != 0).sum(axis=0)) for x in pieces_of(rows, filled)]
    least, largest, n_links = zip(*facts, strict=True)
    degrees = np.sum(n_links, axis=0)
    columns = np.arange(len(degrees))
    nothing = np.zeros(0)
    # The far pairs of a narrow kernel are so near 0 that dividing by them would overflow.
    unit = max(unit, 1e-30 * max(largest))
    if min(least) < 0 and kind == "similarities":
        return Normalisation("given", 1, columns, nothing, np.full(len(columns), 1 / max(largest)))
    if is_graph:
        # Hubs count less, as in the normalised adjacency matrix.
        return Normalisation(_OF_GRAPHS[kind], 1, columns, nothing, (degrees + 1) ** -0.5, unit)
    if kind == "distances":
        return Normalisation("squares", 1, columns, nothing, nothing, float(max(largest)))
    return Normalisation("logarithms", 1, columns, nothing, nothing, unit)


def learn_coordinates(normalisation: Normalisation, X: sparse.csr_array) -> Reduction:
    """Find the leading coordinates of float32 features X (n, d)."""
    mean = X.sum(axis=0, dtype=np.float64) / X.shape[0]
    is_graph = normalisation.recipe in _OF_GRAPHS.values()
    # Leaving out the direction in which all columns rise together centres each row.
    without = np.full(len(mean), 0 if is_graph else len(mean) ** -0.5)
    axes, variances = principal_axes(X, mean, N_COMPONENTS + 1, without)
    if is_graph:
        weights = shrinkage(variances)
    else:
        spreads = np.sqrt(variances)
        weights = shrinkage(spreads) / np.sqrt(np.maximum(spreads, 1e-30))
    loadings = np.ascontiguousarray((axes * weights.astype(np.float32))[:, :N_COMPONENTS])
    return Reduction(normalisation, loadings, mean @ loadings)
