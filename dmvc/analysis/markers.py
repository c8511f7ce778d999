"""The features that set each cluster apart from the others, all measured on one scale."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.stats import rankdata

from dmvc.analysis.subset import Subset, column_bands, feature_names
from dmvc.data.encoding import distinct_names
from dmvc.data.views import Matrix, membership, scale_rows, to_dense

COLUMNS = [
    *("cluster", "view", "feature", "direction", "auc", "mean_in", "mean_out", "n_observed"),
    *("log2_fold_change", "share_in", "share_out"),
]
#: Preparations of counts that depend on a sample's depth.
DEPTH_KINDS = ("counts", "rna", "adt", "atac")
#: Preparations of amounts: 0 means absent, so that ratios and shares have a meaning.
AMOUNT_KINDS = (*DEPTH_KINDS, "tfidf", "lsi", "binary")
#: Preparations of views whose single columns mean nothing to a reader.
_WITHOUT_MARKERS = ("embedding", "bits", "components", "distances", "similarities")
#: The fit corrects batches feature by feature only in these; in the others, in components.
_BATCHED_KINDS = ("continuous", "counts")

_CELLS_AT_ONCE = 2**19
#: One sample cannot show what a cluster has in common.
_FEWEST_SAMPLES = 2
#: Cells and texts are named by what they have, so what they lack counts this much as a marker.
_WEIGHT_OF_ABSENCE = 0.25
#: A clear marker's AUC is at least this far from one half, and in tiny clusters at most this far.
_CLEAR_DISTANCES = (0.1, 0.45)
#: No logarithm of a count passes this.
_LARGEST_LOGARITHM = 20
#: The dot plot and the heatmap show about this many clusters, features and samples.
_DRAWN_CLUSTERS = 30
_DRAWN_FEATURES = 60
_DRAWN_SAMPLES = 500


class _Contrast(NamedTuple):
    """Clusters against all other samples. Each field is clusters x features."""

    strength: np.ndarray
    column: np.ndarray
    auc: np.ndarray
    mean_in: np.ndarray
    mean_out: np.ndarray
    n_observed: np.ndarray
    log2_fold_change: np.ndarray
    share_in: np.ndarray
    share_out: np.ndarray


def find_markers(subset: Subset, kinds: list[str | None], count: int) -> pd.DataFrame:
    """Return the `count` strongest features per level, cluster and view, the strongest first.

    The AUC is the chance that a sample of the cluster has a higher value than a sample outside it.
    A measurement's strength is ``|2 AUC - 1|``. An amount's is that times its log fold change, or
    a gene that only this cluster has, in a quarter of its cells, would lose to hundreds that all
    cells have and this cluster a little more.
    """
    tables = [
        _of_view(subset, v, kind, count)
        for v, kind in enumerate(kinds)
        if kind and kind not in _WITHOUT_MARKERS and subset.data.mask[:, v].any()
    ]
    tables = [table for table in tables if len(table)]
    if not tables:
        return pd.DataFrame(columns=["level", *COLUMNS, "column"])
    table = pd.concat(tables, ignore_index=True)
    # Strengths of different views do not compare. Each view keeps its order, and a row stands
    # as high among the other views' as the best AUC at or below it.
    distance = (table["auc"] - 0.5).abs().round(9)
    height = distance[::-1].groupby([table["level"], table["cluster"], table["view"]]).cummax()
    order = np.lexsort((-height.sort_index(), table["cluster"], table["level"]))
    return table.iloc[order][["level", *COLUMNS, "column"]].reset_index(drop=True)


def is_clear(markers: pd.DataFrame) -> pd.Series:
    """Mark the markers whose AUC is well away from one half, and from what noise would give."""
    deviation = 1 / np.sqrt(12 * markers["n_observed"].astype(float))
    return (markers["auc"] - 0.5).abs() >= (3 * deviation).clip(*_CLEAR_DISTANCES)


def in_turns(markers: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """Order each cluster's markers for a reader: views take turns, weak ones and absences last."""
    is_absence = (markers["direction"] == "lower") & markers["share_in"].notna()
    rank = 2 * ~is_clear(markers) + is_absence
    turn = markers.assign(rank=rank).groupby([*keys, "view", "rank"]).cumcount()
    return markers.iloc[np.lexsort((turn, rank))]


def marker_profiles(
    subset: Subset, kinds: list[str | None], markers: pd.DataFrame
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the first markers of the largest clusters: by cluster, and as z-scores by sample."""
    sizes = pd.Series(1 / subset.chance).groupby(subset.labels).sum()
    clusters = np.sort(sizes.nlargest(_DRAWN_CLUSTERS).index)
    first = in_turns(markers[markers["cluster"].isin(clusters)], ["cluster"])
    first = first.groupby("cluster").head(min(_DRAWN_FEATURES // len(clusters), 6))
    first = first.sort_values("cluster", kind="stable").drop_duplicates(["view", "column"])

    values = np.full((len(subset.rows), len(first)), np.nan)
    for name in first["view"].unique():
        v = subset.data.view_names.index(name)
        rows = np.flatnonzero(subset.data.mask[:, v])
        for start, band in measured_bands(subset, v, str(kinds[v]), rows, _CELLS_AT_ONCE):
            place = first["column"].to_numpy() - start
            here = (first["view"] == name).to_numpy() & (place >= 0) & (place < band.shape[1])
            values[np.ix_(rows, here)] = to_dense(band[:, place[here]])

    is_amount = first["share_in"].notna().to_numpy()
    cells = pd.DataFrame(values)
    means = cells.groupby(subset.labels).mean().loc[clusters]
    shares = (cells != 0).where(cells.notna() & is_amount).astype(float)
    columns = {
        "cluster": clusters.repeat(len(first)),
        "view": np.tile(first["view"], len(clusters)),
        "feature": np.tile(first["feature"], len(clusters)),
        "mean": means.to_numpy().ravel(),
        "share": shares.groupby(subset.labels).mean().loc[clusters].to_numpy().ravel(),
    }

    cells = cells.mask(np.broadcast_to(is_amount, cells.shape), np.log1p(cells.abs()))
    shown = subset.order[np.isin(subset.labels[subset.order], clusters)]
    shown = shown[np.argsort(subset.labels[shown], kind="stable")]
    shown = shown[:: (len(shown) - 1) // _DRAWN_SAMPLES + 1]
    scores = ((cells - cells.mean()) / cells.std()).iloc[shown].round(2)
    scores.columns = distinct_names(first["view"] + ": " + first["feature"])
    scores.insert(0, "cluster", subset.labels[shown])
    scores.insert(0, "row", subset.rows[shown])
    return pd.DataFrame(columns), scores.reset_index(drop=True)


def measured_bands(
    subset: Subset, v: int, kind: str, rows: np.ndarray, sparse_step: int
) -> Iterator[tuple[int, Matrix]]:
    """Yield some observed rows of a view as ``(first column, values)``, with NaN in empty cells.

    Counts are scaled to the mean depth, logged RNA is counts again, and batches are levelled
    where the fit did so. Bands that stay sparse are `sparse_step` columns wide.
    """
    view = subset.data.views[v]
    batch = subset.batch[rows]
    by_batch = kind in _BATCHED_KINDS and batch.max() >= 0
    stays_sparse = sparse.issparse(view) and not by_batch and not np.isnan(view.data).any()
    step = sparse_step if stays_sparse else max(_CELLS_AT_ONCE // len(rows), 1)

    def bands() -> Iterator[tuple[int, Matrix]]:
        for start, band in column_bands(view, rows, step):
            yield start, (band if stays_sparse else to_dense(band)).astype(np.float64)

    is_logged = False
    factors = np.ones(len(rows))
    if kind in DEPTH_KINDS:
        probe = np.nan_to_num(sparse.csr_array(view[rows[:64]]).data)
        if kind == "counts" or not (probe % 1).any():
            factors = _depth_factors((band for _, band in bands()), kind, view.shape[1])
        else:
            is_logged = kind == "rna" and probe.max() < _LARGEST_LOGARITHM
    for start, values in bands():
        if is_logged:
            values = np.expm1(values)
        scale_rows(values, factors)
        yield start, _levelled(values, batch, kind == "counts") if by_batch else values


def _depth_factors(bands: Iterator[Matrix], kind: str, width: int) -> np.ndarray:
    """Return what scales each row to the mean depth."""
    total = lacking = np.zeros(1)
    for band in bands:
        # One bright antibody can be most of a cell's total, so its depth is a geometric mean.
        sizes = np.log1p(abs(band)) if kind == "adt" else abs(band)
        if not sparse.issparse(sizes):
            is_empty = np.isnan(sizes)
            sizes = np.nan_to_num(sizes)
            lacking = lacking + is_empty @ (sizes.sum(axis=0) / np.sum(~is_empty, axis=0).clip(1))
        total = total + sizes.sum(axis=1)
    # A row is no shallower for its empty cells: they are taken to hold their usual share.
    usual = np.mean(total + lacking)
    depth = total * usual / np.maximum(usual - lacking, 1e-30)
    if kind == "adt":
        depth = np.exp(depth / width)
    return depth.mean() / np.where(depth > 0, depth, 1)


def _levelled(values: np.ndarray, batch: np.ndarray, by_ratio: bool) -> np.ndarray:
    """Give every batch the mean of all, by a shift or, for counts, by a factor."""
    frame = pd.DataFrame(values)
    overall = frame.mean().to_numpy()
    own = frame.groupby(batch).transform("mean").to_numpy()
    if by_ratio:
        levelled = values * np.divide(overall, own, out=np.ones_like(own), where=own != 0)
    else:
        levelled = values - own + overall
    # A mean's rounding would turn a column that is constant in each batch into noise.
    unit = np.nan_to_num(frame.abs().max().to_numpy()) * 1e-12
    return np.where(abs(levelled - overall) <= unit, overall, levelled)


def _of_view(subset: Subset, v: int, kind: str, count: int) -> pd.DataFrame:
    rows = np.flatnonzero(subset.data.mask[:, v])
    widths = subset.levels.max(axis=0) + 1
    level = np.repeat(np.arange(len(widths)), widths)
    cluster = np.concatenate([np.arange(width) for width in widths])
    members = sparse.vstack(list(map(membership, subset.levels[rows].T, widths)), "csr")

    best = np.empty((len(_Contrast._fields), len(cluster), 0))
    step = max(_CELLS_AT_ONCE // (4 * len(cluster)), 1)
    for start, values in measured_bands(subset, v, kind, rows, step):
        found = np.stack(_contrast(members, values, start, kind))
        best = np.concatenate([best, found], axis=2)
        strongest = np.argsort(-best[0].round(9), axis=1, kind="stable")[:, :count]
        best = np.take_along_axis(best, strongest[None], axis=2)

    table = pd.DataFrame(dict(zip(_Contrast._fields, best.reshape(len(best), -1), strict=True)))
    table["level"] = level.repeat(best.shape[2])
    table["cluster"] = cluster.repeat(best.shape[2])
    table = table[table["strength"] > 1e-9]
    return table.assign(
        view=subset.data.view_names[v],
        feature=feature_names(subset.data, v, table["column"].to_numpy(int)),
        direction=np.where(table["auc"] > 0.5, "higher", "lower"),
        n_observed=table["n_observed"].astype(int),
        column=table["column"].astype(int),
    )


@np.errstate(divide="ignore", invalid="ignore")
def _contrast(members: sparse.csr_array, values: Matrix, start: int, kind: str) -> _Contrast:
    """Compare each cluster, a row of `members`, with the rest. Empty cells take no part."""
    shape = (members.shape[0], values.shape[1])
    ranks = _ranks(values)
    if sparse.issparse(values):
        n = values.shape[0]
        n_in = np.broadcast_to(members.sum(axis=1)[:, None], shape)
    else:
        known = ~np.isnan(values)
        values = np.nan_to_num(values)
        n = known.sum(axis=0)
        n_in = members @ known
    n_out = n - n_in

    def means(cells: Matrix) -> tuple[np.ndarray, np.ndarray]:
        inside = to_dense(members @ cells)
        return inside / n_in, (cells.sum(axis=0) - inside) / n_out

    rank_in, rank_out = means(ranks)
    auc = (0.5 + (rank_in - rank_out) / n).clip(0, 1)
    mean_in, mean_out = means(values)
    strength = abs(2 * auc - 1)
    fold = share_in = share_out = np.full(shape, np.nan)
    if kind in AMOUNT_KINDS and values.min() >= 0:
        share_in, share_out = means((values != 0).astype(np.float64))
        mean_out = np.where(share_out > 0, mean_out, 0)
        # One more sample of the usual amount, spread over the smaller side, keeps ratios finite
        # and makes little of a few stray counts.
        usual = values.sum(axis=0) / (values != 0).sum(axis=0)
        pseudo = usual / np.minimum(n_in, n_out)
        fold = np.log2((mean_in + pseudo) / (mean_out + pseudo))
        absence = 1 if kind == "counts" else _WEIGHT_OF_ABSENCE
        strength *= np.maximum(fold, -absence * fold)
    # Where a few extreme values pull the mean one way and the ranks go the other, neither marks.
    usable = ((auc - 0.5) * (mean_in - mean_out) > 0) & (np.minimum(n_in, n_out) >= _FEWEST_SAMPLES)
    column = np.broadcast_to(start + np.arange(shape[1]), shape)
    strength = np.where(usable, strength, 0)
    return _Contrast(strength, column, auc, mean_in, mean_out, n_in, fold, share_in, share_out)


def _ranks(values: Matrix) -> Matrix:
    """Return each column's mean ranks, 0 if empty. Those of a sparse one count from its zeros'."""
    if not sparse.issparse(values):
        empty = np.isnan(values)
        return np.where(empty, 0, rankdata(np.where(empty, np.inf, values), axis=0))
    cells = sparse.csc_array(values)
    cells.eliminate_zeros()
    filled = np.diff(cells.indptr)
    column = np.repeat(np.arange(len(filled)), filled)
    level = np.unique(cells.data, return_inverse=True)[1]
    among_filled = rankdata(column * (cells.nnz + 1) + level) - cells.indptr[column]
    zeros = (cells.shape[0] - filled)[column]
    negatives = np.bincount(column, cells.data < 0, len(filled))[column]
    cells.data = among_filled + zeros * (cells.data > 0) - (negatives + (zeros + 1) / 2)
    return cells
