"""Figures of one run. Each takes a fitted estimator and returns a Matplotlib figure.

Those that draw samples take a seeded random `max_samples` of them when there are more.
"""

from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, PowerNorm
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.patheffects import withStroke
from matplotlib.ticker import MaxNLocator
from scipy import sparse
from sklearn.manifold import TSNE

from dmvc.errors import InputError
from dmvc.report.style import COLORS, GREY, panels, short, styled
from dmvc.runtime.memmap import take_mapped

MAX_SAMPLES = 2000
_PIXELS = 300
_NAMED_CLUSTERS = 25
_PATTERNS_SHOWN = 8
_MISSING = "#e9ecf0"
_HISTORY_TITLES = {"labels_changed": "share of labels changed"}


@styled
def missing_pattern(model: Any, max_samples: int = MAX_SAMPLES) -> Figure:
    """Draw which views each sample has, by cluster, and the commonest sets of views."""
    mask, names = np.asarray(model.mask_), model.view_names_
    rows = sample_rows(model, max_samples)
    rows = rows[np.lexsort((*~mask[rows].T[::-1], model.labels_[rows]))]
    figure, (left, right) = panels(
        2, 2, 5, 0.9 + 0.26 * len(names), 0.9, sharey=True, width_ratios=(3, 2)
    )
    colors = ListedColormap([_MISSING, COLORS[0]])
    left.imshow(mask[rows].T, cmap=colors, vmin=0, vmax=1, aspect="auto", interpolation="nearest")
    left.hlines(np.arange(1, len(names)) - 0.5, -0.5, len(rows) - 0.5, color="white", linewidth=3)
    _mark_clusters(left, "x", model.labels_[rows], len(rows), "black")
    shares = mask.mean(axis=0)
    labels = [f"{short(name, 24)} ({share:.0%})" for name, share in zip(names, shares, strict=True)]
    left.set_yticks(range(len(names)), labels)
    left.set(xlabel="samples, by cluster", title="Views that each sample has")

    packed = np.ascontiguousarray(np.packbits(mask, axis=1))
    _, first, counts = np.unique(packed.view(f"V{packed.shape[1]}"), True, return_counts=True)
    common = np.argsort(-counts, kind="stable")[:_PATTERNS_SHOWN]
    for x, has in enumerate(mask[first[common]]):
        right.plot([x] * has.sum(), np.flatnonzero(has), color=COLORS[0])
        right.scatter([x] * len(has), range(len(has)), 70, colors(has.astype(int)), zorder=3)
    right.set_xticks(range(len(common)), [f"{count:,}" for count in counts[common]])
    right.tick_params("x", labelrotation=45 * (counts.max() > 9999))
    which = "Sets" if len(common) == len(counts) else f"Commonest of {len(counts)} sets"
    right.set(xlabel="samples", title=f"{which} of views", xlim=(-0.6, len(common) - 0.4))
    left.set_ylim(len(names) - 0.5, -0.5)
    keys = [Patch(color=COLORS[0], label="observed"), Patch(color=_MISSING, label="missing")]
    figure.legend(handles=keys, loc="outside lower center", ncols=2)
    return figure


@styled
def consensus_graph(model: Any, max_samples: int = MAX_SAMPLES) -> Figure:
    """Draw the learned graph with its rows and columns sorted by cluster."""
    figure, (ax,) = panels(1, 1, 6.2, 4.9)
    _draw_graph(ax, model, sample_rows(model, max_samples))
    return figure


@styled
def embedding_map(model: Any, max_samples: int = MAX_SAMPLES) -> Figure:
    """Draw a t-SNE map of the embedding, coloured by cluster and by confidence."""
    rows = sample_rows(model, max_samples)
    points, labels = _plane(np.asarray(take_mapped(model.embedding_, rows))), model.labels_[rows]
    figure, (left, right) = panels(2, 2, 5, 3.9)
    dots: dict[str, Any] = {"s": np.clip(9000 / len(rows), 5, 30), "linewidths": 0}
    palette = np.array(mpl.colormaps["tab20"](np.r_[0:20:2, 1:20:2]))
    left.scatter(points[:, 0], points[:, 1], c=palette[labels % len(palette)], **dots)
    halo = [withStroke(linewidth=2.5, foreground="white")]
    for cluster in np.unique(labels) if labels.max() < _NAMED_CLUSTERS else ():
        own = points[labels == cluster]
        x, y = own[np.linalg.norm(own - np.median(own, axis=0), axis=1).argmin()]
        left.text(x, y, str(cluster), ha="center", va="center", weight="bold", path_effects=halo)
    sure = right.scatter(
        points[:, 0], points[:, 1], c=model.confidence_[rows], vmin=0, vmax=1, **dots
    )
    figure.colorbar(sure, ax=right, label="confidence", shrink=0.8)
    for ax, title in ((left, "By cluster"), (right, "By confidence")):
        ax.set(title=title, xticks=[], yticks=[])
        ax.spines[:].set(visible=True, color=GREY)
    return figure


@styled
def convergence(model: Any) -> Figure:
    """Draw each number in the solver's history against the iteration."""
    history = model.history_
    if not history:
        raise InputError("the solver ran no iteration, so there is no history to draw")
    keys = [k for k, v in history[-1].items() if k != "iteration" and isinstance(v, int | float)]
    figure, axes = panels(len(keys), 4, 2.5 if len(keys) > 2 else 3.5, 2.1, 0.2)
    for ax, key in zip(axes, keys, strict=True):
        values = np.array([step.get(key) for step in history], float)
        marker = "o" if len(history) <= 30 else ""
        ax.plot(np.arange(len(history)) + 1, values, marker=marker, ms=3.5, color=COLORS[0])
        ax.set(title=_HISTORY_TITLES.get(key, key.replace("_", " ")), xlabel="iteration")
        ax.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
        if np.nanmin(values) > 0 and np.nanmax(values) > 100 * np.nanmin(values):
            ax.set_yscale("log")
            ax.yaxis.set_major_formatter("{x:g}")
        ax.grid(axis="y")
    return figure


@styled
def view_weights(model: Any) -> Figure:
    """Draw the weight that the solver gave each view."""
    names = model.view_names_
    figure, (ax,) = panels(1, 1, 6, 0.28 * len(names), 0.8)
    bars = ax.barh(range(len(names)), model.view_weights_, color=COLORS[0])
    ax.bar_label(bars, fmt="%.3f", padding=3, size=8, bbox={"fc": "white", "lw": 0, "pad": 0})
    ax.axvline(1 / len(names), color=GREY, linestyle="--", linewidth=1, zorder=0)
    ax.set_yticks(range(len(names)), map(short, names))
    ax.set(xlabel="weight", xlim=(0, 1.15 * max(model.view_weights_)))
    ax.invert_yaxis()
    return figure


@styled
def shared_and_specific(model: Any, max_samples: int = MAX_SAMPLES) -> Figure:
    """Draw CISCAL's shared coefficients and, row by row beside them, each view's corrections."""
    rows, names = sample_rows(model, max_samples), model.view_names_
    figure, (shared, specific, spread) = panels(3, 3, 3.4, 4.2, width_ratios=(4, 1.8, 1.8))
    rows = _draw_graph(shared, model, rows)
    shared.set_title("Shared by all views")
    sizes = np.where(model.mask_[rows], np.asarray(model.corrections_)[rows], np.nan)
    colors = mpl.colormaps["Oranges"].with_extremes(bad=GREY)
    top = max(np.nanmax(sizes), 0) or 1
    image = specific.imshow(sizes, colors, vmin=0, vmax=top, aspect="auto", interpolation="nearest")
    specific.set_xticks(range(len(names)), [short(name, 14) for name in names], rotation=90)
    specific.set_title("Each view's correction")
    figure.colorbar(image, ax=specific, shrink=0.8, aspect=30)
    spread.scatter(model.disagreement_[rows], range(len(rows)), 4, COLORS[1], linewidths=0)
    spread.set(title="Disagreement of the views", ylim=(len(rows) - 0.5, -0.5))
    for ax in (specific, spread):
        _mark_clusters(ax, "y", model.labels_[rows], len(rows), GREY)
    return figure


def sample_rows(model: Any, max_samples: int = MAX_SAMPLES) -> np.ndarray:
    """Return the ascending rows that the figures draw: all that have a cluster, or a sample."""
    rows = np.flatnonzero(model.labels_ >= 0)
    if len(rows) > max_samples:
        rows = np.sort(np.random.default_rng(0).choice(rows, max_samples, replace=False))
    return rows


def _draw_graph(ax: Axes, model: Any, rows: np.ndarray) -> np.ndarray:
    """Draw the graph's rows, and return them in the order drawn."""
    labels, anchors = model.labels_, np.asarray(model.anchor_indices_)
    down, across = (np.argsort(labels[some], kind="stable") for some in (rows, anchors))
    graph = abs(sparse.csr_array(take_mapped(model.affinity_, rows)))
    # A screen has fewer pixels than the graph has rows, and resampling would drop single edges.
    pixels = (_binning(down) @ graph @ _binning(across).T).toarray()
    top = np.quantile(pixels[pixels > 0], 0.98) if pixels.any() else 1
    image = ax.imshow(
        pixels, "Blues", PowerNorm(0.5, 0, top), aspect="auto", interpolation="nearest"
    )
    _mark_clusters(ax, "y", labels[rows[down]], pixels.shape[0], GREY)
    _mark_clusters(ax, "x", labels[anchors[across]], pixels.shape[1], GREY)
    columns = "samples" if len(anchors) == len(labels) else f"{len(anchors):,} anchors"
    ax.set(ylabel="samples, by cluster", xlabel=f"{columns}, by cluster")
    ax.spines[:].set(visible=True, color=GREY)
    ax.figure.colorbar(image, ax=ax, label="mean weight", shrink=0.8, aspect=30, extend="max")
    return rows[down]


def _binning(order: np.ndarray) -> sparse.csr_array:
    """Return the matrix that averages items, taken in this order, into equal runs."""
    bins = np.arange(len(order)) * min(len(order), _PIXELS) // len(order)
    return sparse.csr_array((1 / np.bincount(bins)[bins], (bins, order)))


def _mark_clusters(ax: Axes, along: str, labels: np.ndarray, length: int, color: str) -> None:
    """Name sorted clusters along an axis of `length` cells, with lines between them."""
    clusters, counts = np.unique(labels, return_counts=True)
    edges = np.r_[0, counts.cumsum()] * length / len(labels) - 0.5
    middles, named = (edges[1:] + edges[:-1]) / 2, [0]
    for at, middle in enumerate(middles):
        if middle - middles[named[-1]] > length / _NAMED_CLUSTERS:
            named.append(at)
    (ax.xaxis if along == "x" else ax.yaxis).set_ticks(middles[named], map(str, clusters[named]))
    for edge in edges[1:-1] if len(clusters) <= _NAMED_CLUSTERS else ():
        (ax.axvline if along == "x" else ax.axhline)(edge, color=color, linewidth=0.5)


def _plane(embedding: np.ndarray) -> np.ndarray:
    n, width = embedding.shape
    if n < 10 or width < 2 or not np.ptp(embedding, axis=0).any():
        return np.pad(embedding, ((0, 0), (0, 1)))[:, :2]  # too little for t-SNE to work on
    return TSNE(perplexity=min(30, (n - 1) / 3), max_iter=500, random_state=0).fit_transform(
        embedding
    )
