"""Figures of an explanation. Each takes its tables and returns a Matplotlib figure."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullFormatter, ScalarFormatter

from dmvc.analysis.explain import LEAST_JACCARD
from dmvc.report.style import COLORS, GREY, look, panels, short, styled

_MOST_BANDS = 4
_LINES = ("-", "--", ":")


@styled
def candidate_evidence(candidates: pd.DataFrame, chosen: int) -> Figure:
    """Draw the score, its factors and the eigengap, against the number of clusters."""
    figure, axes = panels(4, 4, 2.5, 2.1, 0.2)
    k = candidates["n_clusters"]
    for ax, key in zip(axes, ("score", "separation", "modularity", "eigengap"), strict=True):
        color = COLORS[1] if key == "score" else COLORS[0]
        ax.plot(k, candidates[key], marker="o", ms=3, linewidth=1, color=color)
        ax.axvline(chosen, color=GREY, linestyle="--", linewidth=1, zorder=0)
        ax.set(title=key, xlabel="clusters")
        ax.set_ylim(bottom=min(candidates[key].min(), 0))
        ax.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        if k.max() > 10 * k.min():
            ax.set_xscale("log")
            ax.set_xticks([tick for tick in (2, 5, 10, 20, 50, 100, 200) if tick <= k.max()])
            ax.xaxis.set(major_formatter=ScalarFormatter(), minor_formatter=NullFormatter())
        ax.grid(axis="y")
    return figure


@styled
def stability(clusters: pd.DataFrame, ari: Sequence[float]) -> Figure:
    """Draw how well each cluster comes back in the refits, and each refit's agreement."""
    figure, (left, right) = panels(2, 2, 4, 2.2, width_ratios=(3, 1))
    colors = np.where(clusters["stability"] < LEAST_JACCARD, COLORS[1], COLORS[0])
    left.bar(clusters["cluster"], clusters["stability"], color=colors)
    left.axhline(LEAST_JACCARD, color=GREY, linestyle="--", linewidth=1)
    left.xaxis.set_major_locator(MaxNLocator(20, integer=True, min_n_ticks=1))
    left.set(xlabel="cluster", ylabel="mean Jaccard index", title="Each cluster", ylim=(0, 1.04))
    left.set_xlim(-0.7, len(clusters) - 0.3)
    right.scatter(range(len(ari)), sorted(ari), 14, COLORS[0])
    right.set(xticks=[], xlabel="refits, sorted", ylabel="ARI", title="All clusters")
    right.set_ylim(min(*ari, 0), 1.04)
    right.grid(axis="y")
    return figure


@styled
def marker_bars(markers: pd.DataFrame) -> Figure:
    """Draw, for each cluster in the table, its features' AUC as bars from one half."""
    groups, views = markers.groupby("cluster"), sorted(set(markers["view"]))
    height = 0.55 + 0.19 * groups.size().max()
    figure, axes = panels(len(groups), 3, 3.35, height, 0.3 + 0.2 * -(-len(views) // 5))
    bars = {}
    for ax, (cluster, rows) in zip(axes, groups, strict=True):
        for at, row in enumerate(rows.itertuples()):
            index = views.index(row.view)
            style = {"color": look(index)["color"], "hatch": "///" * (index // len(COLORS) % 2)}
            bars[row.view] = ax.barh(at, row.auc - 0.5, left=0.5, **style)[0]
        ax.set_yticks(range(len(rows)), [short(name, 22) for name in rows["feature"]], size=8)
        ax.axvline(0.5, color=GREY, linewidth=1)
        ax.set(title=f"Cluster {cluster}", xlim=(0, 1), ylim=(groups.size().max() - 0.4, -0.6))
        ax.set_xticks([0, 0.5, 1], ["0\nlower", "0.5\nAUC", "1\nhigher"], size=8)
    keys, names = [bars[view] for view in views], [short(view, 24) for view in views]
    figure.legend(keys, names, loc="outside lower center", ncols=min(len(views), 5))
    return figure


@styled
def survival_curves(curves: pd.DataFrame, unit: str) -> Figure:
    """Draw each cluster's Kaplan-Meier curve, with a tick where a sample is censored."""
    figure, (ax,) = panels(1, 1, 7.5, 3.4)
    groups = curves.groupby("cluster")
    for at, (cluster, rows) in enumerate(groups):
        color, line = look(at)["color"], _LINES[at // len(COLORS) % len(_LINES)]
        time = np.r_[0, rows["time"]]
        label = f"cluster {cluster} ({rows['at_risk'].iloc[0]:,})"
        ax.step(time, np.r_[1, rows["survival"]], line, where="post", color=color, label=label)
        censored = rows[rows["censored"] > 0]
        ax.plot(censored["time"], censored["survival"], "|", color=color, ms=6)
        if len(groups) <= _MOST_BANDS:
            lower, upper = (np.r_[1, rows[edge]] for edge in ("lower", "upper"))
            ax.fill_between(time, lower, upper, step="post", color=color, alpha=0.1, linewidth=0)
    ax.set(xlabel=short(unit, 70), ylabel="share without the event", ylim=(0, 1.04))
    ax.set_xlim(left=0)
    ax.grid(axis="y")
    figure.legend(loc="outside right upper")
    return figure
