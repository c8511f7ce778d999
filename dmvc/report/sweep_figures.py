"""Figures of a sweep. Each takes `TrialResults` and returns a Matplotlib figure.

``dataset``, ``mechanism`` and ``order`` choose what to draw; each defaults to the first there is.
"""

import itertools
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from dmvc.errors import InputError
from dmvc.report.style import COLORS, GREY, look, panels, short, styled
from dmvc.trials.results import TrialResults, value_rank
from dmvc.trials.sweep import value_text
from dmvc.trials.tables import METRIC_NAMES, TUNED, condition_title

_ANNOTATED_CELLS = 64
_LEGEND_COLUMNS = 5


@styled
def score_curves(
    results: TrialResults,
    dataset: str | None = None,
    mechanism: str | None = None,
    order: str | None = None,
) -> Figure:
    """Draw each score against the missing rate, with a band of one deviation over the seeds."""
    whole = results.summary[~results.summary["method"].isin(results.ablations)]
    table = _chosen(whole, dataset=dataset, mechanism=mechanism, order=order)
    methods = dict(list(table.groupby("method", sort=False)))
    rates = sorted(set(table["rate"]))
    figure, axes = panels(4, 4, 2.5, 2.5, margin=0.45 + 0.2 * -(-len(methods) // _LEGEND_COLUMNS))
    everyone = [name for name in results.methods if name not in results.ablations]
    for ax, (metric, name) in zip(axes, METRIC_NAMES.items(), strict=True):
        handles = []
        for at, (method, rows) in enumerate(methods.items()):
            mean, spread = 100 * rows[f"{metric}_mean"], 100 * rows[f"{metric}_std"].fillna(0)
            style = look(everyone.index(str(method)))
            x = rows["rate"] if len(rates) > 1 else [at]
            handles += ax.plot(x, mean, markersize=4, **style)
            if len(rows) > 1:
                ax.fill_between(x, mean - spread, mean + spread, fc=style["color"], alpha=0.15)
            else:
                ax.errorbar(x, mean, spread, fmt="none", ecolor=style["color"], capsize=2)
        ax.set(title=f"{name} (%)", ylim=(None, min(ax.get_ylim()[1], 102)))
        ax.set_xlabel("missing rate" if len(rates) > 1 else f"at missing rate {rates[0]:g}")
        if len(rates) == 1:
            ax.set(xticks=[], xlim=(-0.7, len(methods) - 0.3))
        elif len(rates) <= 6:
            ax.set_xticks(rates, [f"{rate:g}" for rate in rates])
        ax.grid(axis="y")
    labels = [_label(rows.iloc[0]) for rows in methods.values()]
    figure.legend(handles, labels, loc="outside lower center", ncols=_LEGEND_COLUMNS)
    figure.suptitle(_title(table))
    return figure


@styled
def parameter_maps(
    results: TrialResults,
    method: str | None = None,
    dataset: str | None = None,
    mechanism: str | None = None,
    order: str | None = None,
) -> Figure:
    """Draw mean ACC over a method's grid: a heat map per pair of parameters, or one's curve.

    With three or more parameters, a cell is the best over the others.
    """
    tuned = results.grid.merge(
        results.summary.loc[results.summary["label_tuned"], ["dataset", "method"]].drop_duplicates()
    )
    table = _chosen(tuned, method=method, dataset=dataset, mechanism=mechanism, order=order)
    points = pd.DataFrame([results.points[s] for s in table["setting"]], table.index, dtype=object)
    points = points.where(points.notna(), "default")
    varied = [name for name in points if points[name].nunique() > 1] or list(points)
    if len(varied) == 1:
        figure, (ax,) = panels(1, 1, 6, 2.7)
        _parameter_curve(ax, table, points[varied[0]])
    else:
        cases = list(itertools.product(table.groupby("rate"), itertools.combinations(varied, 2)))
        figure, axes = panels(len(cases), 3, 4.6 if len(cases) == 1 else 3.6, 3.0)
        limits = 100 * table["acc_mean"].min(), 100 * table["acc_mean"].max()
        for ax, ((rate, rows), (y, x)) in zip(axes, cases, strict=True):
            image = _heat_map(ax, 100 * rows["acc_mean"], points[y], points[x], limits)
            ax.set_title(f"missing rate {rate:g}")
        figure.colorbar(image, ax=axes, label="ACC (%)", shrink=0.85, aspect=25)
    figure.suptitle(f"{short(table['method'].iloc[0])}\n{_title(table)}")
    return figure


@styled
def ablation_bars(
    results: TrialResults,
    method: str | None = None,
    dataset: str | None = None,
    mechanism: str | None = None,
    order: str | None = None,
) -> Figure:
    """Draw the mean ACC of a method and of its ablations, with one deviation, at each rate."""
    summary = results.summary
    family = summary.assign(whole=summary["method"].map(lambda m: results.ablations.get(m, m)))
    family = family[family["whole"].isin(results.ablations.values())]
    table = _chosen(family, whole=method, dataset=dataset, mechanism=mechanism, order=order)
    whole, names = table["whole"].iloc[0], list(dict.fromkeys(table["method"]))
    by_rate = [case for case in table.groupby("rate") if (case[1]["method"] != whole).any()]
    width = 6.5 if len(by_rate) == 1 else 4.2
    figure, axes = panels(len(by_rate), 3, width, 0.7 + 0.26 * len(names), sharey=True)
    for ax, (rate, rows) in zip(axes, by_rate, strict=True):
        bars = ax.barh(
            [names.index(name) for name in rows["method"]],
            100 * rows["acc_mean"],
            xerr=100 * rows["acc_std"].fillna(0),
            color=[COLORS[0] if name == whole else GREY for name in rows["method"]],
            error_kw={"elinewidth": 1, "capsize": 2},
        )
        ax.bar_label(bars, fmt="%.1f", padding=3, fontsize=8)
        ax.set(title=f"missing rate {rate:g}", xlabel="ACC (%)", xlim=(0, 118))
        ax.set_xticks(range(0, 101, 25))
    tuned = set(table.loc[table["label_tuned"], "method"])
    labels = [short(name.removeprefix(f"{whole}: ")) + TUNED * (name in tuned) for name in names]
    axes[0].set_yticks(range(len(names)), labels)
    axes[0].invert_yaxis()
    figure.suptitle(_title(table))
    return figure


@styled
def run_times(results: TrialResults) -> Figure:
    """Draw the median seconds of a fit, and its quartiles, for each method and data set."""
    done = results.trials.dropna(subset="seconds")
    done = _chosen(done[~done["method"].isin(results.ablations)])
    names = list(dict.fromkeys(done["method"]))
    by_set = list(done.groupby("dataset", sort=False))
    width = 6.5 if len(by_set) == 1 else 4.2
    figure, axes = panels(len(by_set), 3, width, 0.7 + 0.24 * len(names), 0.3, sharey=True)
    everyone = [name for name in results.methods if name not in results.ablations]
    for ax, (dataset, rows) in zip(axes, by_set, strict=True):
        seconds = rows["seconds"].clip(lower=1e-4).groupby(rows["method"], sort=False)
        quartiles = {name: part.quantile([0.25, 0.5, 0.75]) for name, part in seconds}
        for method, (low, middle, high) in quartiles.items():
            y, style = names.index(method), look(everyone.index(str(method)))
            ax.errorbar(middle, y, xerr=[[middle - low], [high - middle]], markersize=5, **style)
            ax.annotate(
                f"{middle:.3g}", (high, y), (6, 0), textcoords="offset points", va="center", size=8
            )
        low, high = np.min(list(quartiles.values())), np.max(list(quartiles.values()))
        ax.set(title=short(dataset), xscale="log", xlim=(low / 2, high * 4))
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 3) if high < 30 * low else (1,)))
        ax.xaxis.set_major_formatter(FuncFormatter(lambda x, _: f"{x:g}"))
        ax.xaxis.set_minor_formatter(NullFormatter())
        ax.grid(axis="x")
    axes[0].set_yticks(range(len(names)), map(short, names))
    axes[0].set_ylim(len(names) - 0.5, -0.5)
    figure.supxlabel("seconds per fit")
    return figure


@styled
def order_gaps(
    results: TrialResults, dataset: str | None = None, mechanism: str | None = None
) -> Figure:
    """Draw each method's mean ACC on class-sorted and on shuffled rows."""
    table = _chosen(results.audit, dataset=dataset, mechanism=mechanism)
    figure, (ax,) = panels(1, 1, 7.5, 0.24 * len(table), margin=1.3)
    y, left, right = range(len(table)), 100 * table["acc_shuffled"], 100 * table["acc_sorted"]
    flagged = table["verdict"] == "flagged"
    ax.hlines(y, left, right, colors=[COLORS[1] if flag else GREY for flag in flagged])
    ax.plot(left, y, "o", color=COLORS[0], markersize=5, label="shuffled")
    ax.plot(right, y, "D", color=COLORS[1], fillstyle="none", label="sorted by class")
    ax.set_yticks(y, [f"{_label(row)}, rate {row['rate']:g}" for _, row in table.iterrows()])
    ax.set(xlim=(0, 103), ylim=(len(table) - 0.5, -0.5), xlabel="ACC (%)")
    ax.set_title(f"{short(table['dataset'].iloc[0])}: {short(table['mechanism'].iloc[0])} masks")
    ax.grid(axis="x")
    figure.legend(loc="outside lower center", ncols=2)
    return figure


def _parameter_curve(ax: Axes, table: pd.DataFrame, values: pd.Series) -> None:
    ticks = sorted(set(values), key=value_rank)
    words = any(isinstance(tick, str) for tick in ticks)
    for at, (rate, rows) in enumerate(table.groupby("rate")):
        x = [ticks.index(value) for value in values[rows.index]]
        mean, spread = 100 * rows["acc_mean"], 100 * rows["acc_std"].fillna(0)
        style = look(at)
        style.update(linestyle="none" if words else "-", markersize=4, capsize=2)
        ax.errorbar(x, mean, spread, label=f"rate {rate:g}", elinewidth=0.8, **style)
    ax.set_xticks(range(len(ticks)), [short(value_text(tick), 14) for tick in ticks])
    ax.set(xlabel=short(values.name), ylabel="ACC (%)", xlim=(-0.5, len(ticks) - 0.5))
    ax.grid(axis="y")
    ax.legend(loc="center left", bbox_to_anchor=(1, 0.5))


def _heat_map(ax: Axes, acc: pd.Series, y: pd.Series, x: pd.Series, limits: tuple) -> Any:
    y_ticks, x_ticks = (sorted(set(values), key=value_rank) for values in (y, x))
    cells = np.full((len(y_ticks), len(x_ticks)), np.nan)
    for value, up, across in zip(acc, y[acc.index], x[acc.index], strict=True):
        cell = y_ticks.index(up), x_ticks.index(across)
        cells[cell] = np.fmax(cells[cell], value)
    image = ax.imshow(cells, vmin=limits[0], vmax=limits[1], origin="lower", aspect="auto")
    for row, column in np.argwhere(~np.isnan(cells) & (cells.size <= _ANNOTATED_CELLS)):
        value = cells[row, column]
        ink = "black" if value > 0.4 * limits[0] + 0.6 * limits[1] else "white"
        ax.text(column, row, f"{value:.1f}", ha="center", va="center", size=7.5, color=ink)
    ax.set_xticks(range(len(x_ticks)), [short(value_text(tick), 10) for tick in x_ticks])
    ax.set_yticks(range(len(y_ticks)), [short(value_text(tick), 10) for tick in y_ticks])
    ax.tick_params("x", labelrotation=45 * (len(x_ticks) > 5))
    ax.set(xlabel=short(x.name), ylabel=short(y.name))
    return image


def _chosen(table: pd.DataFrame, **wanted: str | None) -> pd.DataFrame:
    table = table.dropna(subset="acc_mean") if "acc_mean" in table else table
    if table.empty:
        raise InputError("the sweep has no results for this figure")
    for column, value in wanted.items():
        present = list(dict.fromkeys(table[column]))
        if value is not None and value not in present:
            raise InputError(f"this figure has no results for {value!r}, only for {present}")
        table = table[table[column] == (present[0] if value is None else value)]
    return table


def _label(row: pd.Series) -> str:
    return short(row["method"], 28) + TUNED * bool(row["label_tuned"])


def _title(table: pd.DataFrame) -> str:
    first = table.iloc[0]
    return (
        f"{short(first['dataset'])}: {condition_title(short(first['mechanism']), first['order'])}"
    )
