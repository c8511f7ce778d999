"""The report on a sweep."""

import pandas as pd

from dmvc.report import sweep_figures as figures
from dmvc.report.page import Caution, Chart, Parts, Section, count
from dmvc.trials import tables
from dmvc.trials.results import TrialResults
from dmvc.trials.tables import TUNED, Table

_CASE = ["dataset", "mechanism", "order"]
_PROBLEMS_SHOWN = 20


def sweep_sections(results: TrialResults) -> list[Section]:
    """Return the sections of the page, in order."""
    return [
        Section("Overview", _overview(results)),
        Section("Scores", _scores(results)),
        Section("Order audit", _audit(results)),
        Section("Ablations", _ablations(results)),
        Section("Parameters", _parameters(results)),
        Section("Run times", _times(results)),
        Section("Failures and warnings", _problems(results)),
        Section("What was run", _definitions(results)),
    ]


def _overview(results: TrialResults) -> Parts:
    trials, audit = results.trials, results.audit
    yield (
        f"{count(len(trials), 'trial')}: {count(trials['method'].nunique(), 'method')} on "
        f"{count(trials['dataset'].nunique(), 'data set')}, at "
        f"{count(trials['rate'].nunique(), 'missing rate')}, with "
        f"{count(trials['seed'].nunique(), 'seed')}. For one seed, all methods had the same mask "
        "and the same order of rows."
    )
    if not results.complete:
        yield Caution("The sweep has not finished. These are the trials that were saved so far.")
    if failed := int((trials["error"] != "").sum()):
        yield Caution(f"{count(failed, 'trial')} failed; the means leave them out.")
    if flagged := list(dict.fromkeys(audit.loc[audit["verdict"] == "flagged", "method"])):
        yield Caution(f"Scores depend on the order of the rows for: {'; '.join(flagged)}.")
    if results.summary["label_tuned"].any():
        yield Caution(f"Figures marked {TUNED} were chosen with the labels, and so are optimistic.")
    yield from tables.overall_tables(results)


def _scores(results: TrialResults) -> Parts:
    scored = _scored(results)
    drawable = set(_cases(scored[~scored["method"].isin(results.ablations)], _CASE))
    cases = _cases(results.summary, _CASE)
    for case, table in zip(cases, tables.score_tables(results), strict=True):
        if case in drawable:
            caption = "Means over seeds. Bands and bars reach one deviation to either side."
            yield Chart(_name("scores", case), figures.score_curves(results, *case), caption)
        yield table


def _audit(results: TrialResults) -> Parts:
    if len(results.audit):
        yield (
            "Most benchmark files are sorted by class. A method that scores higher in that order "
            "is reading the labels from it, and will not do so well on unlabelled data."
        )
    for case in _cases(results.audit, ["dataset", "mechanism"]):
        caption = "The same samples and masks in two orders. An orange line is a flagged gap."
        yield Chart(_name("audit", case), figures.order_gaps(results, *case), caption)
    yield from tables.audit_tables(results)


def _ablations(results: TrialResults) -> Parts:
    scored = _scored(results)
    scored = scored.assign(whole=scored["method"].map(results.ablations)).dropna(subset="whole")
    for case in _cases(scored, ["whole", *_CASE]):
        caption = "The whole method in blue, and each change to it in grey, on the same masks."
        yield Chart(_name("ablation", case), figures.ablation_bars(results, *case), caption)


def _parameters(results: TrialResults) -> Parts:
    yield from tables.tuning_tables(results)
    scored = _scored(results)
    tuned = scored[scored["label_tuned"] & ~scored["method"].isin(results.ablations)]
    for case in _cases(tuned, ["method", *_CASE]):
        settings = results.grid.loc[results.grid["method"] == case[0], "setting"]
        more = max(len(results.points[setting]) for setting in settings) > 2
        caption = "Mean ACC over seeds." + more * " A cell is the best over the other parameters."
        yield Chart(_name("parameters", case), figures.parameter_maps(results, *case), caption)


def _times(results: TrialResults) -> Parts:
    if not _scored(results)["method"].isin(results.ablations).all():
        caption = (
            "Median and quartiles of the fit alone, over all rates and settings. Trials that ran "
            "side by side shared the machine."
        )
        yield Chart("run-times", figures.run_times(results), caption)


def _problems(results: TrialResults) -> Parts:
    for column, title in (("error", "Failures"), ("warnings", "Warnings")):
        troubled = results.trials[results.trials[column] != ""]
        counts = troubled[["dataset", "method", column]].value_counts(sort=False)
        counts = counts.sort_values(ascending=False, kind="stable")
        rows = [[*case, str(n)] for case, n in zip(counts.index, counts, strict=True)]
        notes = ["These are the most common; trials.csv has all."] * (len(rows) > _PROBLEMS_SHOWN)
        if rows:
            header = ["Data set", "Method", "Message", "Trials"]
            yield Table(title, header, rows[:_PROBLEMS_SHOWN], notes, 3)


def _definitions(results: TrialResults) -> Parts:
    rows = [
        [
            name,
            ", ".join(f"{view} ({width})" for view, width in data["views"].items()),
            *(f"{data['n_samples']:,}", str(data["n_clusters"]), data["digest"]),
        ]
        for name, data in results.datasets.items()
    ]
    header = ["Name", "Views (features)", "Samples", "Clusters", "Digest"]
    yield Table("Data sets", header, rows, n_labels=2)
    rows = [
        [
            name,
            method["estimator"] + (f", on {method['feed']} input" if method["feed"] else ""),
            ", ".join(f"{key}={value}" for key, value in method["set"].items()) or "defaults",
        ]
        for name, method in results.methods.items()
    ]
    notes = [f"Run by dmvc {', '.join(results.versions)}."]
    yield Table("Methods", ["Name", "Estimator", "Parameters"], rows, notes, 3)


def _scored(results: TrialResults) -> pd.DataFrame:
    return results.summary.dropna(subset="acc_mean")


def _cases(table: pd.DataFrame, columns: list[str]) -> list[tuple[str, ...]]:
    return list(table[columns].drop_duplicates().itertuples(index=False, name=None))


def _name(kind: str, case: tuple[str, ...]) -> str:
    return "-".join((kind, *case))
