"""A sweep's tables as a paper prints them. `markup` and the HTML report render them."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from dmvc.trials.metrics import METRICS
from dmvc.trials.results import TrialResults
from dmvc.trials.statistics import ACROSS, ALPHA, AUDIT_LEVEL

METRIC_NAMES = {"acc": "ACC", "nmi": "NMI", "ari": "ARI", "purity": "Purity"}
TUNED, BELOW, ABOVE, FAILED = "†", "▼", "▲", "‡"
_ORDERS = {
    "shuffled": "shuffled rows",
    "sorted": "rows sorted by class",
    "given": "rows in the file's order",
}
_ORDER_NOTES = {
    "sorted": "The labels chose the order of the rows: these figures are not label-free.",
    "given": "The rows were not shuffled: if the file is sorted by class, so were they.",
}


class Strong(str):
    """A cell to print in bold."""


@dataclass
class Table:
    """Cells of plain text. The first `n_labels` columns are names, and the rest figures."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = field(default_factory=list)
    n_labels: int = 1

    @cached_property
    def group_starts(self) -> set[int]:
        """The rows with a rule above them: where a first column that repeats itself changes."""
        firsts = [row[0] for row in self.rows]
        changes = {at for at in range(1, len(firsts)) if firsts[at] != firsts[at - 1]}
        return changes if len(changes) < len(firsts) - 1 else set()


def condition_title(mechanism: Hashable, order: Hashable) -> str:
    """Say in words how the views went missing and how the rows were ordered."""
    return f"{mechanism} masks, {_ORDERS[str(order)]}"


def all_tables(results: TrialResults) -> Iterator[Table]:
    """Yield every table of a sweep."""
    yield from score_tables(results)
    yield from overall_tables(results)
    yield from tuning_tables(results)
    yield from audit_tables(results)


def score_tables(results: TrialResults, metrics: Sequence[str] = METRICS) -> Iterator[Table]:
    """Yield a table per data set, mechanism and order, with a row for each rate and method."""
    tests = _significant(results)
    for (dataset, mechanism, order), part in results.summary.groupby(
        ["dataset", "mechanism", "order"], sort=False
    ):
        rows = []
        for rate, group in part.groupby("rate"):
            for row in group.to_dict("records"):
                cells = [f"{rate:g}", _method_label(row), str(row["n"])]
                for metric in metrics:
                    mark = tests.get((dataset, mechanism, order, rate, row["method"], metric), "")
                    cells.append(_score_cell(row, metric, group, mark))
                rows.append(cells)
        header = ["Rate", "Method", "Seeds", *(METRIC_NAMES[m] for m in metrics)]
        notes = ["Per cent, as mean ± deviation over seeds; the highest at each rate is bold."]
        notes += _notes(results, part, dataset)
        yield Table(f"{dataset}: {condition_title(mechanism, order)}", header, rows, notes, 2)


def overall_tables(results: TrialResults) -> Iterator[Table]:
    """Yield the means over data sets, for methods that have a score on all of those at a rate."""
    tests = _significant(results)
    for (mechanism, order), part in results.summary.groupby(["mechanism", "order"], sort=False):
        rows, shown = [], []
        for rate, group in part.dropna(subset="acc_mean").groupby("rate"):
            n_sets = group["dataset"].nunique()
            group = group[group.groupby("method")["dataset"].transform("size") == n_sets]
            if n_sets < 2 or group.empty:
                continue
            shown.append(group)
            how = {f"{m}_mean": "mean" for m in METRICS} | {"label_tuned": "any", "failed": "sum"}
            means = group.groupby("method", sort=False).agg(how).reset_index()
            for row in means.to_dict("records"):
                key = (ACROSS, mechanism, order, rate, row["method"])
                cells = [_score_cell(row, m, means, tests.get((*key, m), "")) for m in METRICS]
                rows.append([f"{rate:g}", _method_label(row), str(n_sets), *cells])
        if rows:
            header = ["Rate", "Method", "Sets", *METRIC_NAMES.values()]
            notes = ["Per cent. A method is listed where it has a score on every set."]
            notes += _notes(results, pd.concat(shown), ACROSS)
            title = f"Mean over data sets: {condition_title(mechanism, order)}"
            yield Table(title, header, rows, notes, 2)


def tuning_tables(results: TrialResults) -> Iterator[Table]:
    """Yield the settings that the labels chose, beside what a typical setting scores."""
    tuned = results.summary[results.summary["label_tuned"]].dropna(subset="acc_mean")
    for (mechanism, order), part in tuned.groupby(["mechanism", "order"], sort=False):
        rows = [
            [
                *(row["dataset"], row["method"] + TUNED, f"{row['rate']:g}", row["setting"]),
                *(str(row["n_settings"]), percent(row["acc_mean"])),
                percent(row["acc_grid_median"]),
            ]
            for row in part.to_dict("records")
        ]
        header = ["Data set", "Method", "Rate", "Best setting", "Tried", "Best ACC", "Median ACC"]
        notes = ["Without labels, expect nearer the median of the settings than the best."]
        title = f"Settings chosen with the labels: {condition_title(mechanism, order)}"
        yield Table(title, header, rows, notes, 4)


def audit_tables(results: TrialResults) -> Iterator[Table]:
    """Yield the order audit, a table per mechanism."""
    for mechanism, part in results.audit.groupby("mechanism", sort=False):
        rows = [
            [
                *(row["dataset"], _method_label(row), f"{row['rate']:g}"),
                *(percent(row["acc_sorted"]), percent(row["acc_shuffled"]), percent(row["gap"])),
                f"{percent(row['gap_low'])} to {percent(row['gap_high'])}"
                if row["n_pairs"] > 1
                else "",
                Strong(row["verdict"]) if row["verdict"] == "flagged" else row["verdict"],
            ]
            for row in part.to_dict("records")
        ]
        interval = f"{AUDIT_LEVEL:.0%} interval"
        header = ["Data set", "Method", "Rate", "Sorted", "Shuffled", "Gap", interval, "Verdict"]
        notes = ["Mean ACC in per cent, on the same masks with the rows in two orders."]
        verdicts = set(part["verdict"])
        if "flagged" in verdicts:
            notes.append("Flagged: the score depends on the row order. Trust the shuffled one.")
        if "inconclusive" in verdicts:
            notes.append("Inconclusive: the scores vary too much to tell. Run more repeats.")
        if part["label_tuned"].any():
            notes.append(f"{TUNED} At the setting that the labels chose on sorted rows.")
        yield Table(f"Order audit: {mechanism} masks", header, rows, notes, 2)


def percent(value: float) -> str:
    """Return a score from 0 to 1 as per cent."""
    return f"{100 * value:z.2f}"


def _method_label(row: dict) -> str:
    return row["method"] + TUNED * row["label_tuned"] + FAILED * bool(row.get("failed"))


def _score_cell(row: dict, metric: str, rivals: pd.DataFrame, mark: str) -> str:
    mean, deviation = row[f"{metric}_mean"], row.get(f"{metric}_std", np.nan)
    if np.isnan(mean):
        return "failed"
    text = percent(mean) + ("" if np.isnan(deviation) else f" ± {percent(deviation)}") + mark
    is_best = len(rivals) > 1 and percent(mean) == percent(rivals[f"{metric}_mean"].max())
    return Strong(text) if is_best else text


def _significant(results: TrialResults) -> dict[tuple, str]:
    found = results.comparisons[results.comparisons["significant"]]
    keys = found[["dataset", "mechanism", "order", "rate", "method", "metric"]].itertuples(False)
    return {
        tuple(key): f" {BELOW if lead > 0 else ABOVE}"
        for key, lead in zip(keys, found["difference"], strict=True)
    }


def _notes(results: TrialResults, part: pd.DataFrame, dataset: Hashable) -> list[str]:
    mechanism, order = part["mechanism"].iloc[0], part["order"].iloc[0]
    notes = [_ORDER_NOTES[order]] if order in _ORDER_NOTES else []
    if part["label_tuned"].any():
        notes.append(f"{TUNED} The best of several settings or views, chosen with the labels.")
    if part["failed"].any():
        notes.append(f"{FAILED} Some trials failed, and are left out of the mean.")
    tests = results.comparisons
    tests = tests[(tests["dataset"] == dataset) & (tests["mechanism"] == mechanism)]
    tests = tests[tests["order"] == order]
    if tests.empty:
        return notes
    pairs = "data sets" if dataset == ACROSS else "seeds"
    if tests["p_floor"].min() < ALPHA:
        notes.append(
            f"{BELOW} {ABOVE} Below or above {results.reference} (Wilcoxon test paired by {pairs}, "
            f"Holm-corrected p under {ALPHA})."
        )
    else:
        needed = int(np.log2(len(tests) / len(METRICS) / ALPHA)) + 2
        notes.append(f"No difference can be significant with so few {pairs}: it takes {needed}.")
    return notes
