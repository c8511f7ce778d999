"""The sections of a run's report that help to judge its clusters without known classes."""

from typing import Any

import numpy as np
import pandas as pd

from dmvc.analysis.explain import LEAST_JACCARD
from dmvc.analysis.refits import RESAMPLED_SHARE
from dmvc.report import explanation_figures as figures
from dmvc.report.page import Chart, Parts, count
from dmvc.report.run import Run
from dmvc.trials.tables import Strong, Table

_CANDIDATES_LISTED = 8
#: Past these counts the page shows the first ones, and the CSV files hold all.
_CLUSTERS_DRAWN, _CLUSTERS_LISTED, _COLUMNS_SHOWN, _LEVELS_SHOWN, _TESTS_LISTED = 12, 50, 8, 20, 40
_MARKERS_DRAWN, _MARKERS_LISTED, _VIEWS_LISTED = 10, 3, 8
_LEAST_LISTED_AUC = 0.6
_VIEW_COLUMNS = {
    "weight": ("Weight", ""),
    "agreement": (
        "Agreement",
        "Agreement is how often a sample's nearest neighbours in that view alone are in its "
        "cluster: 0 by chance, 1 always.",
    ),
    "ari_without": (
        "Without it",
        "The last two columns are the ARI of the clusters with a refit that lacks the view, and "
        "with one on it alone. A low value without it shows that the clusters rest on that view.",
    ),
    "ari_alone": ("Alone", ""),
}


def candidates(run: Run) -> Parts:
    """Yield the evidence for each number of clusters, if the fit chose one."""
    if not run.model.candidates_:
        return
    table, chosen = pd.DataFrame(run.model.candidates_), run.model.n_clusters_
    caption = (
        f"The dashed line is the choice, {chosen}. The score is the separation times the "
        "modularity, scaled so that the best is 1. A wide eigengap there confirms it. Some "
        "candidate always wins, also in data without clusters: see Stability."
    )
    yield Chart("candidates", figures.candidate_evidence(table, chosen), caption)
    keys = ["n_clusters", "score", "separation", "modularity", "eigengap"]
    best = table.nlargest(_CANDIDATES_LISTED, "score")[keys]
    rows = [
        [Strong(k) if k == chosen else str(k), f"{score:.2f}", f"{s:.2f}", f"{q:.2f}", f"{gap:.3f}"]
        for k, score, s, q, gap in best.itertuples(index=False)
    ]
    header = ["Clusters", "Score", "Separation", "Modularity", "Eigengap"]
    yield Table(f"The best of {count(len(table), 'candidate')}", header, rows)


def stability(run: Run) -> Parts:
    """Yield what refits on resamples kept of the clusters."""
    found = run.explanation
    if found is None or not found.resample_ari:
        yield "Stability was not measured; dmvc explain does so, from this folder and the input."
        return
    ari = found.resample_ari
    yield (
        f"{count(len(ari), 'refit')}, each on a random {RESAMPLED_SHARE:.0%} of the samples, agree "
        f"with the clusters at a mean adjusted Rand index (ARI) of {np.mean(ari):.2f}, and at "
        f"least {min(ari):.2f}. Artefacts are stable too, so check the missing views and batches."
    )
    caption = (
        "Left: each cluster's overlap with the most similar cluster of a refit. Under "
        f"{LEAST_JACCARD}, the dashed line, it does not come back; over 0.75 it mostly does."
    )
    yield Chart("stability", figures.stability(found.clusters, ari), caption)


def markers(run: Run) -> Parts:
    """Yield the features that set the clusters apart."""
    if run.explanation is None or (table := run.explanation.markers).empty:
        return
    unnamed = table["feature"].str.fullmatch(r"\d+")
    table = table.assign(feature=table["feature"].where(~unnamed, "#" + table["feature"]))
    drawn = table[table["cluster"] < _CLUSTERS_DRAWN].groupby("cluster").head(_MARKERS_DRAWN)
    if len(drawn):
        caption = (
            "The AUC is the chance that a sample of the cluster has a higher value than one "
            "outside it. These features made the clusters, so no p-value would be valid."
        )
        caption += " Only the largest clusters are drawn." * (
            run.model.n_clusters_ > _CLUSTERS_DRAWN
        )
        yield Chart("markers", figures.marker_bars(drawn), caption)
    views = [view for view in run.model.view_names_ if view in set(table["view"])][:_VIEWS_LISTED]
    clear = (table["auc"] - 0.5).abs() >= _LEAST_LISTED_AUC - 0.5
    listed = table[clear & (table["cluster"] < _CLUSTERS_LISTED)].groupby(["cluster", "view"])
    cells = {
        key: ", ".join(map(_marker, rows.head(_MARKERS_LISTED).itertuples()))
        for key, rows in listed
    }
    rows = [
        [str(cluster), *(cells.get((cluster, view), "") for view in views)]
        for cluster in sorted({cluster for cluster, _ in cells})
    ]
    notes = ["With the AUC, where it is not near 0.5. explanation/markers.csv has more, and means."]
    yield Table("The strongest of each view", ["Cluster", *views], rows, notes, len(views) + 1)


def sample_sheet(run: Run) -> Parts:
    """Yield the tests of the sheet's columns, and the strongest of them by cluster."""
    if "batch_information" in run.model.checks_:
        yield (
            "Each batch was centred by itself. The adjusted mutual information of the clusters "
            f"and the batches is {run.model.checks_['batch_information']:.2f}; 0 is chance."
        )
    found = run.explanation
    if found is None or found.associations is None or found.associations.empty:
        return
    rows = [
        [row.column, row.test, f"{row.n_known:,}", f"{row.effect:.2f}"]
        + [f"{p:.2g}" for p in (row.p_value, row.p_adjusted)]
        for row in found.associations.head(_TESTS_LISTED).itertuples()
    ]
    header = ["Column", "Test", "Known for", "Effect", "p", "Adjusted p"]
    notes = [
        "The effect runs from 0 to 1: Cramér's V for categories, the root of epsilon squared for "
        "numbers. p is adjusted for the number of columns (Benjamini-Hochberg). A permuted p is "
        "never under 0.0001."
    ]
    yield Table("", header, rows, notes, 2)
    assert found.cross_tables is not None and found.medians is not None
    for name in found.associations["column"].head(_COLUMNS_SHOWN):
        if len(counts := found.cross_tables[found.cross_tables["column"] == name]):
            yield _cross_table(name, counts)
        else:
            yield _quartiles(name, found.medians[found.medians["column"] == name])


def survival(run: Run) -> Parts:
    """Yield the Kaplan-Meier curves and the log-rank test."""
    found = run.explanation
    if found is None or found.survival is None or found.log_rank is None or found.survival.empty:
        return
    test, curves = found.log_rank, found.survival
    sizes = f"{count(test['n_samples'], 'sample')} with {count(test['n_events'], 'event')}"
    if test["p_value"] is None:
        yield f"There are {sizes}, too few for a log-rank test."
    else:
        yield (
            f"Log-rank test of equal survival in all clusters, on {sizes}: chi-squared "
            f"{test['statistic']:.1f} with {count(test['degrees_of_freedom'], 'degree')} of "
            f"freedom, p = {test['p_value']:.2g}. It is rough where clusters have few events."
        )
    drawn = curves[curves["cluster"].isin(curves["cluster"].unique()[:_CLUSTERS_DRAWN])]
    caption = "Kaplan-Meier curves. Ticks mark censored samples; any bands are 95% intervals."
    caption += " Only the largest clusters are drawn." * (len(drawn) < len(curves))
    yield Chart(
        "survival", figures.survival_curves(drawn, " or ".join(test["time_columns"])), caption
    )
    medians = found.clusters.set_index("cluster")["median_survival"]
    rows = []
    for k, own in curves.groupby("cluster"):
        median = _number(medians[k], "g", "not reached")
        rows.append([str(k), f"{own['at_risk'].iloc[0]:,}", f"{own['events'].sum():,}", median])
    yield Table("", ["Cluster", "Samples", "Events", "Median survival"], rows[:_CLUSTERS_LISTED])


def view_table(run: Run) -> Table:
    """Return what is known of each view: more with an explanation, and more with refits."""
    views = run.explanation.views if run.explanation else pd.DataFrame(run.record["views"])
    keys = [key for key in _VIEW_COLUMNS if key in views]
    rows = [
        [name, kind or "ignored", f"{n:,}", *(_number(value, ".2f") for value in values)]
        for name, kind, n, values in zip(
            run.model.view_names_,
            run.model.preprocess_,
            views["n_observed"],
            views[keys].to_numpy(float),
            strict=True,
        )
    ]
    header = ["View", "Preparation", "Samples", *(_VIEW_COLUMNS[key][0] for key in keys)]
    return Table("", header, rows, [note for key in keys if (note := _VIEW_COLUMNS[key][1])], 2)


def _marker(row: Any) -> str:
    return "\N{NO-BREAK SPACE}".join([row.feature, "↑" if row.auc > 0.5 else "↓", f"{row.auc:.2f}"])


def _cross_table(name: str, counts: pd.DataFrame) -> Table:
    table = counts.pivot_table("count", "cluster", "value", "sum", sort=False)
    common = table.columns[table.columns.isin(table.sum().nlargest(_LEVELS_SHOWN).index)]
    shown = table[common].head(_CLUSTERS_LISTED)
    rows = [[str(k), *(f"{n:,}" for n in cells)] for k, cells in shown.iterrows()]
    notes = ["explanation/cross_tables.csv has the rest."] * (shown.size < table.size)
    return Table(name, ["Cluster", *common], rows, notes)


def _quartiles(name: str, medians: pd.DataFrame) -> Table:
    rows = [
        [str(row.cluster), f"{row.n_known:,}"]
        + [f"{value:.4g}" for value in (row.lower_quartile, row.median, row.upper_quartile)]
        for row in medians.head(_CLUSTERS_LISTED).itertuples()
    ]
    return Table(name, ["Cluster", "Known for", "Lower quartile", "Median", "Upper quartile"], rows)


def _number(value: float, form: str, otherwise: str = "") -> str:
    return otherwise if np.isnan(value) else format(value, form)
