"""The report on one run, in the order of a reader's questions. `SECTIONS` lists its parts."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from dmvc.analysis.explanation import SIGNIFICANCE
from dmvc.analysis.refits import LEAST_JACCARD, RESAMPLED_SHARE
from dmvc.analysis.significance import p_text
from dmvc.analysis.structure import MOST_SEEN_CLUSTERS, N_ROTATIONS
from dmvc.methods.diagnostics import MOST_PATTERN_INFORMATION
from dmvc.report import run_figures
from dmvc.report.explorer import explorer
from dmvc.report.page import Caution, Chart, Parts, Section, count
from dmvc.report.run import Run
from dmvc.trials.markup import METRIC_NAMES, Table, percent

#: Past these counts the page shows the first ones, and the CSV files hold all.
_CURVES_DRAWN = 12
_CLUSTERS_LISTED = 30
_TESTS_LISTED = 40
_COLUMNS_SHOWN = 8
_VALUES_SHOWN = 20
_TRACKS_DRAWN = 5
_SAMPLES_LISTED = 30
#: Over this, a sample's views share next to none of their votes.
_CLEAR_MISMATCH = 0.9
_VIEW_COLUMNS = {
    "weight": "Weight",
    "agreement": "Agreement",
    "ari_without": "Without it",
    "ari_alone": "Alone",
}
_VIEW_NOTES = {
    "agreement": "Agreement is how often a sample's nearest neighbours in that view alone are in "
    "its cluster: 0 by chance, 1 always.",
    "ari_without": "The last two columns are the ARI of the clusters with a refit that lacks the "
    "view, and with one on it alone. A low value without it shows that the clusters rest on it.",
}


def _opening(run: Run) -> Parts:
    model = run.model
    n_samples = len(model.labels_)
    n_incomplete = int((~model.mask_.all(axis=1)).sum())
    lacking = f", of which {n_incomplete:,} lack a view," if n_incomplete else ""
    yield (
        f"{type(model).__name__} put {count(n_samples, 'sample')}{lacking} into "
        f"{count(len(run.clusters), 'cluster')}. {_verdict(run)}"
    )
    for warning in dict.fromkeys([*run.record.get("warnings", ()), *run.explanation.warnings]):
        yield Caution(f"Warning: {warning}")
    yield explorer(run)
    if run.coordinates is None:
        yield "The run kept no embedding to draw. dmvc explain makes a map from the input."
    elif len(run.points) < run.clusters["n_samples"].sum():
        yield (
            f"The map and the search have {len(run.points):,} of the samples, and more than their "
            "share of the small clusters."
        )


def _verdict(run: Run) -> str:
    """Say in a sentence or two whether the clusters are real."""
    found = run.explanation
    if found.structure_p is None:
        return "Whether the data have clusters at all was not tested."
    if found.structure_p < SIGNIFICANCE:
        verdict = "The data are more clustered than a Gaussian cloud of the same covariance"
    elif len(run.clusters) == 1:
        verdict = "The data look no more clustered than a Gaussian cloud of the same covariance"
    elif len(run.clusters) > MOST_SEEN_CLUSTERS:
        verdict = "No large groups stand out from a Gaussian cloud, and the test misses small ones"
    else:
        verdict = "The clusters may not be real: a single Gaussian cloud looks as clustered"
    verdict += f" ({p_text(found.structure_p)})."
    if found.null_stability is not None and len(run.clusters) > 1:
        verdict += (
            f" The clusters' mean stability is {run.clusters['stability'].mean():.2f}, against "
            f"{found.null_stability:.2f} in such a cloud."
        )
    return verdict


def _stability(run: Run) -> Parts:
    found = run.explanation
    if found.structure_p is not None:
        yield (
            f"Any method finds clusters in any data. So these data were compared with "
            f"{N_ROTATIONS} sets that have the same covariance and no clusters: "
            f"{p_text(found.structure_p)}, where {1 / (N_ROTATIONS + 1):g} is the least possible. "
            "A small p says that the data are not one Gaussian cloud. It does not vouch for every "
            "cluster, and batches or a curved continuum give one too."
        )
    ari = found.resample_ari
    if not ari or found.samples is None:
        yield "Stability was not measured; dmvc explain does so, from this folder and the input."
        return
    share = f"a random {RESAMPLED_SHARE:.0%} of {count(len(found.samples), 'sample')}"
    index = f"adjusted Rand index (ARI) of {np.mean(ari):.2f}"
    if len(ari) == 1:
        agreement = f"1 refit, on {share}, agrees with the clusters at an {index}"
    else:
        agreement = (
            f"{count(len(ari), 'refit')}, each on {share}, agree with the clusters at a mean "
            f"{index}, and at least {min(ari):.2f}"
        )
    yield (
        f"{agreement}. Cuts through one long cloud are stable too, and so are artefacts of "
        "missing views and batches."
    )
    caption = (
        "Left: each cluster's overlap with the most similar cluster of a refit. Under "
        f"{LEAST_JACCARD}, the dashed line, it does not come back."
    )
    figure = run_figures.stability(run.clusters["stability"], ari, found.null_stability)
    yield Chart("stability", figure, caption)


def _known_classes(run: Run) -> Parts:
    scores = run.record.get("scores")
    if scores:
        row = [percent(scores[metric]) for metric in METRIC_NAMES]
        yield Table("", list(METRIC_NAMES.values()), [row], ["Per cent."], 0)


def _markers(run: Run) -> Parts:
    found = run.explanation
    if found.profiles is None or found.heatmap is None or run.markers.empty:
        return
    caption = (
        "Each cluster's first markers. The colour is the mean, from the lowest cluster's to the "
        "highest's. These features made the clusters, so no p-value would be valid."
    )
    if found.profiles["cluster"].nunique() < len(run.clusters):
        caption += " Only the largest clusters are drawn."
    yield Chart("markers", run_figures.dot_plot(found.profiles, run.clusters), caption)

    columns = [] if found.associations is None else found.associations["column"][:_TRACKS_DRAWN]
    tracks = run.point_values[list(columns)].set_axis(run.points["row"])
    figure = run_figures.heatmap(found.heatmap, tracks, run.clusters)
    caption = f"The same markers in {count(len(found.heatmap), 'sample')}. Grey was not measured."
    yield Chart("heatmap", figure, caption)


def _sample_sheet(run: Run) -> Parts:
    if "batch_information" in run.model.checks_:
        yield (
            "Each batch was centred by itself. The adjusted mutual information of the clusters "
            f"and the batches is {run.model.checks_['batch_information']:.2f}; 0 is chance."
        )
    tests = run.explanation.associations
    if tests is None or tests.empty:
        return
    rows = []
    for test in tests.head(_TESTS_LISTED).itertuples():
        p_values = [_p_cell(test.p_value), _p_cell(test.p_adjusted)]
        if np.isnan(test.p_adjusted):
            p_values = ["clustered", ""]
        rows.append([test.column, test.test, f"{test.n_known:,}", f"{test.effect:.2f}", *p_values])
    notes = [
        "The effect runs from 0 to 1: Cramér's V for categories, the root of epsilon squared for "
        "numbers. p is adjusted for the number of columns (Benjamini-Hochberg). A permuted p is "
        "never under one in the number of permutations."
    ]
    if tests["p_adjusted"].isna().any():
        notes.append("A column that was clustered too made the clusters, so it cannot test them.")
    yield Table("", ["Column", "Test", "Known for", "Effect", "p", "Adjusted p"], rows, notes, 2)


def _p_cell(p: float) -> str:
    return p_text(p).removeprefix("p ").removeprefix("= ")


def _cross_tables(run: Run) -> Parts:
    found = run.explanation
    if found.associations is None or found.cross_tables is None or found.medians is None:
        return
    for name in found.associations["column"].head(_COLUMNS_SHOWN):
        counts = found.cross_tables[found.cross_tables["column"] == name]
        if len(counts):
            table = counts.pivot_table("count", "cluster", "value", "sum", sort=False)
            is_common = table.columns.isin(table.sum().nlargest(_VALUES_SHOWN).index)
            cells = table.loc[:, is_common].map("{:,}".format)
            file = "cross_tables.csv"
        else:
            table = found.medians[found.medians["column"] == name].set_index("cluster")
            table = table.drop(columns="column")
            cells = table.map("{:.4g}".format).assign(n_known=table["n_known"].map("{:,}".format))
            cells.columns = ["Known for", "Lower quartile", "Median", "Upper quartile"]
            file = "medians.csv"
        cells = cells.head(_CLUSTERS_LISTED)
        rows = [[run.clusters["label"][k], *own] for k, own in cells.iterrows()]
        notes = [f"explanation/{file} has the rest."] if cells.size < table.size else []
        yield Table(name, ["Cluster", *cells.columns], rows, notes)


def _survival(run: Run) -> Parts:
    test = run.explanation.log_rank
    curves = run.explanation.survival
    if test is None or curves is None or curves.empty:
        return
    sizes = f"{count(test['n_samples'], 'sample')} with {count(test['n_events'], 'event')}"
    if test["p_value"] is None:
        yield f"There are {sizes}, too few for a log-rank test."
    else:
        is_permuted = test.get("test", "").endswith("permuted")
        how = ", by permutations, since some clusters expect few events" if is_permuted else ""
        yield (
            f"Log-rank test of equal survival in all clusters, on {sizes}: chi-squared "
            f"{test['statistic']:.1f} with {count(test['degrees_of_freedom'], 'degree')} of "
            f"freedom, {p_text(test['p_value'])}{how}."
        )
    drawn = curves[curves["cluster"].isin(curves["cluster"].unique()[:_CURVES_DRAWN])]
    caption = "Kaplan-Meier curves. Ticks mark censored samples; any bands are 95% intervals."
    if len(drawn) < len(curves):
        caption += " Only the largest clusters are drawn."
    unit = " or ".join(test["time_columns"])
    yield Chart("survival", run_figures.survival_curves(drawn, unit, run.clusters), caption)
    medians = run.explanation.clusters.set_index("cluster")["median_survival"]
    rows = []
    for k, own in curves.groupby("cluster"):
        counts = [f"{own['at_risk'].iloc[0]:,}", f"{own['events'].sum():,}"]
        rows.append([run.clusters["label"][k], *counts, _number(medians[k], "g", "not reached")])
    yield Table("", ["Cluster", "Samples", "Events", "Median survival"], rows[:_CLUSTERS_LISTED])


def _number(value: float, form: str, otherwise: str = "") -> str:
    return otherwise if np.isnan(value) else format(value, form)


def _views(run: Run) -> Parts:
    views = run.explanation.views
    keys = [key for key in _VIEW_COLUMNS if key in views]
    rows = []
    for v, name in enumerate(run.model.view_names_):
        figures = [_number(value, "z.2f") for value in views[keys].to_numpy(float)[v]]
        kind = run.model.preprocess_[v] or "ignored"
        rows.append([name, kind, f"{views['n_observed'][v]:,}", *figures])
    header = ["View", "Preparation", "Samples", *(_VIEW_COLUMNS[key] for key in keys)]
    yield Table("", header, rows, [_VIEW_NOTES[key] for key in keys if key in _VIEW_NOTES], 2)


def _duplicates(run: Run) -> Parts:
    copy_of = run.model.duplicate_of_
    if copy_of is None or copy_of.max() < 0:
        return
    originals, counts = np.unique(copy_of[copy_of >= 0], return_counts=True)
    yield (
        f"There are {count(counts.sum(), 'duplicate')} of {count(len(originals), 'sample')}. "
        "The annotations name each one's original."
    )
    most = np.argsort(-counts, kind="stable")[:_SAMPLES_LISTED]
    yield _sample_table(run, originals[most], "Copies", [f"{n:,}" for n in counts[most]])


def _outliers(run: Run) -> Parts:
    yield from _highest(
        run,
        run.model.outlier_scores_,
        1,
        "They are far from all others in some view. In any data a few per cent are, by a little.",
    )


def _wrong_pairs(run: Run) -> Parts:
    yield from _highest(
        run,
        run.model.mismatch_scores_,
        _CLEAR_MISMATCH,
        "Their views point to different clusters, as those of swapped samples do.",
    )


def _highest(run: Run, scores: np.ndarray | None, limit: float, meaning: str) -> Parts:
    """Count the samples whose score is over a limit, and list the highest."""
    rows = np.zeros(0, int) if scores is None else np.flatnonzero(scores > limit)
    if scores is None or not len(rows):
        return
    yield f"{len(rows):,} of {len(scores):,} samples score over {limit:g}. {meaning}"
    rows = rows[np.argsort(-scores[rows], kind="stable")[:_SAMPLES_LISTED]]
    yield _sample_table(run, rows, "Score", [f"{score:.2f}" for score in scores[rows]])


def _sample_table(run: Run, rows: np.ndarray, title: str, cells: list[str]) -> Table:
    clusters = map(str, run.model.labels_[rows])
    lines = [list(line) for line in zip(run.ids_of(rows), clusters, cells, strict=True)]
    return Table("", ["Sample", "Cluster", title], lines, [], 1)


def _missing(run: Run) -> Parts:
    if run.model.mask_.all():
        return
    yield (
        "The adjusted mutual information of the clusters and the sets of views that samples have "
        f"is {run.model.checks_['pattern_information']:.2f}. Chance is 0; over "
        f"{MOST_PATTERN_INFORMATION} is suspect."
    )
    caption = (
        "Clusters that differ mainly in which views they have may be an artefact of that. "
        "The counts on the right are of all samples."
    )
    yield Chart("missing-pattern", run_figures.missing_pattern(run.model), caption + _sampled(run))


def _sampled(run: Run) -> str:
    """Return a sentence for the captions of figures that draw only some samples, or nothing."""
    n_placed = run.clusters["n_samples"].sum()
    if n_placed <= run_figures.MAX_SAMPLES:
        return ""
    return f" Drawn from a random {run_figures.MAX_SAMPLES:,} of the {n_placed:,} samples."


def _candidates(run: Run) -> Parts:
    if run.model.candidates_:
        table = pd.DataFrame(run.model.candidates_)
        chosen = run.model.n_clusters_
        caption = (
            f"The evidence for each number of clusters. The dashed line is the choice, {chosen}. "
            "A high score is no proof that the clusters are real."
        )
        yield Chart("candidates", run_figures.candidate_evidence(table, chosen), caption)


def _for_print(run: Run) -> Parts:
    model = run.model
    if run.coordinates is not None:
        rows = run.points["row"].to_numpy()
        places = np.asarray(run.coordinates[rows])
        figure = run_figures.sample_map(places, model.labels_[rows], run.clusters)
        caption = (
            "The map draws neighbours together and widens gaps, so islands are no proof of "
            "clusters, and the distances between them mean little."
        )
        yield Chart("map", figure, caption)
    caption = "Each view's weight. The dashed line is an equal share."
    yield Chart("view-weights", run_figures.view_weights(model), caption)
    if model.affinity_ is not None and hasattr(model, "corrections_"):
        caption = (
            "Left: the coefficients that rebuild each sample in all views, which are the consensus "
            "graph; clear clusters are blocks on its diagonal. Middle: how much each view adds to "
            "them for the same samples, grey where it is missing. Right: how far a sample's views "
            "disagree."
        )
        figure = run_figures.shared_and_specific(model)
        yield Chart("shared-and-specific", figure, caption + _sampled(run))
    elif model.affinity_ is not None:
        caption = "The graph. Clear clusters are blocks on the diagonal, with little between them."
        yield Chart("consensus-graph", run_figures.consensus_graph(model), caption + _sampled(run))
    if model.history_:
        caption = (
            f"The solver ran {count(len(model.history_), 'iteration')}. The objective need not "
            "fall at each, since its terms are reweighted as the clusters form."
        )
        yield Chart("convergence", run_figures.convergence(model), caption)


def _provenance(run: Run) -> Parts:
    record = run.record
    rows = [["Input", path] for path in record.get("inputs", ())]
    rows += [["Note", note] for note in (*record.get("notes", ()), *run.explanation.notes)]
    for title, key, joint in (
        ("Parameters", "parameters", "="),
        ("Choices", "choices", "="),
        ("Seconds", "timings", " "),
        ("Versions", "versions", " "),
    ):
        pairs = (record.get(key) or {}).items()
        if pairs:
            rows.append([title, ", ".join(f"{name}{joint}{value}" for name, value in pairs)])
    yield Table("", [], rows, n_labels=2)


#: The page, from top to bottom. A section that yields nothing is left out.
SECTIONS: list[tuple[str, Callable[[Run], Parts]]] = [
    ("", _opening),
    ("Stability", _stability),
    ("Known classes", _known_classes),
    ("Markers", _markers),
    ("Sample sheet", _sample_sheet),
    ("Survival", _survival),
    ("Views", _views),
    ("The sample sheet by cluster", _cross_tables),
    ("Duplicates", _duplicates),
    ("Outliers", _outliers),
    ("Wrong pairs", _wrong_pairs),
    ("Missing views", _missing),
    ("Number of clusters", _candidates),
    ("More figures for print", _for_print),
    ("What was run", _provenance),
]
#: These are closed until the reader opens them.
_FOLDED = (
    _cross_tables,
    _duplicates,
    _outliers,
    _wrong_pairs,
    _missing,
    _candidates,
    _for_print,
    _provenance,
)


def run_sections(run: Run) -> list[Section]:
    """Return the sections of the page, in order."""
    return [Section(title, parts(run), parts in _FOLDED) for title, parts in SECTIONS]
