"""The report on one run. To add a section, write a function like these and list it in SECTIONS."""

from collections.abc import Callable

import numpy as np

from dmvc.methods.diagnostics import MOST_PATTERN_INFORMATION
from dmvc.report import explanation_sections as explained
from dmvc.report import run_figures as figures
from dmvc.report.page import Caution, Chart, Parts, Section, count
from dmvc.report.run import Run
from dmvc.trials.tables import METRIC_NAMES, Table, percent

_CLUSTERS_LISTED = 50


def _overview(run: Run) -> Parts:
    model, record = run.model, run.record
    n, incomplete = len(model.labels_), int((~model.mask_.all(axis=1)).sum())
    yield (
        f"{type(model).__name__} put {count(n, 'sample')} with "
        f"{count(len(model.view_names_), 'view')} into "
        f"{count(len(np.unique(model.labels_[model.labels_ >= 0])), 'cluster')}. "
        + (f"Samples that lack a view: {incomplete:,}." if incomplete else "No view is missing.")
    )
    later = run.explanation.warnings if run.explanation else []
    for warning in dict.fromkeys([*record.get("warnings", ()), *later]):
        yield Caution(f"Warning: {warning}")
    if scores := record.get("scores"):
        row = [percent(scores[metric]) for metric in METRIC_NAMES]
        notes = ["Per cent."]
        yield Table("Against the known classes", list(METRIC_NAMES.values()), [row], notes, 0)
    placed = model.labels_ >= 0
    labels = model.labels_[placed]
    sizes = np.bincount(labels)
    confidence, complete = (
        np.bincount(labels, values[placed]) / np.maximum(sizes, 1)
        for values in (model.confidence_, model.mask_.all(axis=1))
    )
    rows = [
        [str(k), f"{size:,}", f"{size / n:.1%}", f"{confidence[k]:.2f}", f"{complete[k]:.0%}"]
        for k, size in enumerate(sizes[:_CLUSTERS_LISTED])
    ]
    header = ["Cluster", "Samples", "Share", "Mean confidence", "With every view"]
    surest = "where all neighbours agree" if _is_voted(run) else "at a cluster's centre"
    notes = [f"Confidence is 1 {surest}, and 0 where another cluster is as near."]
    notes += [f"These are the largest of {len(sizes)} clusters."] * (len(sizes) > len(rows))
    yield Table("Clusters", header, rows, notes)


def _missing(run: Run) -> Parts:
    if not run.model.mask_.all():
        caption = (
            "Clusters that differ mainly in which views they have may be an artefact of that. "
            "The counts on the right are of all samples."
        )
        information = run.model.checks_["pattern_information"]
        yield (
            f"The adjusted mutual information of the clusters and the sets of views that samples "
            f"have is {information:.2f}. Chance is 0; over {MOST_PATTERN_INFORMATION} is suspect."
        )
        figure = figures.missing_pattern(run.model)
        yield Chart("missing-pattern", figure, caption + run.sampling_note)


def _is_voted(run: Run) -> bool:
    return run.record.get("method") == "graph"


def _graph(run: Run) -> Parts:
    if run.model.affinity_ is not None and not hasattr(run.model, "corrections_"):
        caption = "Clear clusters are blocks on the diagonal, with little weight between them."
        figure = figures.consensus_graph(run.model)
        yield Chart("consensus-graph", figure, caption + run.sampling_note)


def _parts(run: Run) -> Parts:
    if hasattr(run.model, "corrections_"):
        caption = (
            "Left: the coefficients that rebuild each sample in all views, which are the consensus "
            "graph; clear clusters are blocks on its diagonal. Middle: how much each view adds to "
            "them for the same samples, grey where it is missing. Right: how far a sample's views "
            "disagree."
        )
        figure = figures.shared_and_specific(run.model)
        yield Chart("shared-and-specific", figure, caption + run.sampling_note)


def _map(run: Run) -> Parts:
    if run.model.embedding_ is None:
        return
    caption = (
        "A t-SNE map of the fit's embedding. That embedding draws neighbours together, and "
        "t-SNE widens gaps, so islands here are no proof that the data have clusters."
    )
    yield Chart("map", figures.embedding_map(run.model), caption + run.sampling_note)


def _weights(run: Run) -> Parts:
    caption = "The dashed line is an equal share."
    yield Chart("view-weights", figures.view_weights(run.model), caption)
    yield explained.view_table(run)


def _convergence(run: Run) -> Parts:
    if run.model.history_:
        caption = (
            f"The solver ran {count(len(run.model.history_), 'iteration')}. The objective need not "
            "fall at each, since its terms are reweighted as the clusters form."
        )
        yield Chart("convergence", figures.convergence(run.model), caption)


def _provenance(run: Run) -> Parts:
    record = run.record
    rows = [["Input", path] for path in record.get("inputs", ())]
    rows += [["Note", note] for note in record.get("notes", ())]
    rows += [["Note", note] for note in (run.explanation.notes if run.explanation else ())]
    for title, key, joint in (
        ("Parameters", "parameters", "="),
        ("Seconds", "timings", " "),
        ("Versions", "versions", " "),
    ):
        pairs = record.get(key, {}).items()
        rows.append([title, ", ".join(f"{name}{joint}{value}" for name, value in pairs)])
    yield Table("", [], rows, n_labels=2)


#: The page, from top to bottom. A section that yields nothing is left out.
SECTIONS: list[tuple[str, Callable[[Run], Parts]]] = [
    ("Overview", _overview),
    ("Number of clusters", explained.candidates),
    ("Stability", explained.stability),
    ("Marker features", explained.markers),
    ("Sample sheet", explained.sample_sheet),
    ("Survival", explained.survival),
    ("View weights", _weights),
    ("Missing views", _missing),
    ("Consensus graph", _graph),
    ("Shared and per-view parts", _parts),
    ("Map", _map),
    ("Convergence", _convergence),
    ("What was run", _provenance),
]


def run_sections(run: Run) -> list[Section]:
    """Return the sections of the page, in order."""
    return [Section(title, parts(run)) for title, parts in SECTIONS]
