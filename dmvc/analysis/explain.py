"""Explain a fitted model's clusters, without any known classes."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from dmvc.analysis import associations, descriptions, layout, refits, structure, survival
from dmvc.analysis.explanation import SIGNIFICANCE, Explanation
from dmvc.analysis.markers import find_markers, marker_profiles
from dmvc.analysis.significance import p_text
from dmvc.analysis.subset import Subset, fitted_data, open_subset, spread_sample, used_views
from dmvc.data.dataset import Dataset
from dmvc.data.encoding import as_text, listed
from dmvc.errors import DataWarning, InputError
from dmvc.io.names import names_ids
from dmvc.methods.base import MultiViewClustering
from dmvc.parameters import seed_of, whole
from dmvc.runtime.engine import Progress

#: The report draws about this many samples, and shows this much of each one's text.
MOST_POINTS = 100_000
_SHOWN_CHARACTERS = 400
_NULL_RESAMPLES = 3


@dataclass(frozen=True)
class Sheet:
    """A sample sheet with one row per sample, divided by what each column is used for."""

    #: The columns that are compared by cluster, as floats or categories.
    columns: pd.DataFrame
    #: Times that may be censored, and the events that end them. They are drawn, but not tested.
    censored: list[str]
    follow_up: survival.FollowUp | None
    texts: pd.Series | None
    #: Its own ids, where the samples have only row numbers. They are shown in place of those.
    ids: pd.Series | None
    notes: list[str]


def explain(
    model: MultiViewClustering,
    X: Any,
    *,
    mask: Any = None,
    sample_sheet: pd.DataFrame | None = None,
    text_column: str | None = None,
    survival_time: str | Sequence[str] | None = None,
    survival_event: str | None = None,
    n_resamples: int | str = "auto",
    n_markers: int = 10,
    with_map: bool = True,
    progress: Progress | None = None,
) -> Explanation:
    """Find what each of a model's clusters is, and how far to trust it.

    Parameters
    ----------
    model : MultiViewClustering
        A fitted estimator.
    X, mask
        What it was fitted on.
    sample_sheet : DataFrame, optional
        What else is known of the samples, indexed by their ids. See `read_sample_sheet`.
    text_column : str, optional
        The sheet's column of texts, whose most telling words name the clusters. Without a sheet,
        it is a column of the data's ``obs``.
    survival_time : str or list of str, optional
        The sheet's column of times. Of several, each sample's first filled one counts.
    survival_event : str, optional
        Its column of events (1 and 0, dead and alive and the like), or ``"COLUMN=VALUE"``. Without
        these two, columns with well-known names, such as ``OS.time`` and ``OS``, are used.
    n_resamples : int or "auto"
        Refits on 80% of the samples. With any, two more per view leave it out and take it alone,
        and up to four are on data with no clusters. "auto" is 10, fewer past 50,000 samples, and 0
        past 500,000.
    n_markers : int
        Features to list per cluster and view.
    with_map : bool
        Whether to give every sample two ``coordinates``, which takes one more pass over the data.
    progress : callable, optional
        Called as ``progress(stage, done, total)``.

    Returns
    -------
    Explanation
    """
    n_resamples = whole("n_resamples", n_resamples, 0, ("auto",))
    n_markers = whole("n_markers", n_markers, 1)
    data = fitted_data(model, X, mask)
    if sample_sheet is None and text_column and data.obs is not None and text_column in data.obs:
        sample_sheet = data.obs[[text_column]].set_axis(data.ids)
    sheet = checked_sheet(sample_sheet, data.ids, survival_time, survival_event, text_column)
    return explain_fit(model, data, sheet, n_resamples, n_markers, progress, with_map)


def checked_sheet(
    table: Any,
    ids: np.ndarray,
    times: str | Sequence[str] | None,
    event: str | None,
    text_column: str | None = None,
) -> Sheet | None:
    """Return the sheet in the samples' order, and refuse named columns that cannot be used."""
    if bool(times) != bool(event) or (event and table is None):
        raise InputError("survival needs a sample sheet, its time column and its event column")
    if text_column and table is None:
        raise InputError(f"the text column {text_column!r} needs a sample sheet that has it")
    if table is None:
        return None
    table = associations.align_sheet(table, ids)
    texts = None
    if text_column:
        name = associations.find_column(table, text_column, "the texts")
        texts = table[name]
        table = table.drop(columns=name)

    own_ids = None
    if np.array_equal(ids, np.arange(len(ids))):
        named = (table[name] for name in table if names_ids(name) and table[name].is_unique)
        own_ids = next(named, None)
    if own_ids is not None:
        table = table.drop(columns=own_ids.name)

    notes: list[str] = []
    follow_up: survival.FollowUp | None
    if times and event:
        follow_up = survival.read_follow_up(table, ids, times, event)
    else:
        follow_up = _usual_follow_up(table, ids, notes)
    used = [*follow_up.time_columns, follow_up.event_column] if follow_up else []
    unpaired = [name for name in survival.censored_columns(table) if name not in used]
    if unpaired:
        notes.append(
            f"not tested, since they look like censored survival: {listed(unpaired)}; name a time "
            "and its event with --survival-time and --survival-event"
        )
    columns = associations.typed_columns(table)
    unusable = [name for name in table if name not in columns and name not in used]
    if unusable:
        notes.append(
            f"not tested, since they do not divide the samples into groups: {listed(unusable)}"
        )
    return Sheet(columns, used + unpaired, follow_up, texts, own_ids, notes)


def _usual_follow_up(
    table: pd.DataFrame, ids: np.ndarray, notes: list[str]
) -> survival.FollowUp | None:
    usual = survival.usual_columns(table)
    if usual is None:
        return None
    try:
        follow_up = survival.read_follow_up(table, ids, *usual)
    except InputError as error:
        warnings.warn(f"survival is left out: {error}", DataWarning, stacklevel=4)
        return None
    notes.append(f"survival is read from {listed(usual[0])}, with the events in {usual[1]!r}")
    return follow_up


def explain_fit(
    model: MultiViewClustering,
    data: Dataset,
    sheet: Sheet | None,
    n_resamples: int | str,
    n_markers: int,
    progress: Progress | None,
    with_map: bool = False,
) -> Explanation:
    """Do what `explain` does, with arguments that are checked already."""
    progress = progress or (lambda *_: None)
    random = np.random.default_rng(seed_of(model.random_state))
    data = data.replace(mask=model.mask_, labels=None)
    progress("finding markers", 0, 1)
    with open_subset(model, data, layout.N_LANDMARKS) as subset:
        found = _described(model, subset, sheet, n_markers, progress)
        progress("testing for clusters", 0, 1)
        gaussian = structure.fit_gaussian(model, subset, random)
        if gaussian is not None:
            _add_structure(found, model, gaussian, random)
        if sheet is not None:
            progress("testing the sample sheet", 0, 1)
            _add_sheet(found, model, subset, sheet)
        if with_map:
            found.coordinates = layout.map_of_data(model, data, subset, progress)
        _add_points(found, model, data, subset.rows, sheet)
    del subset  # before the refits need its memory
    if sheet is not None and sheet.ids is not None:
        for table in (found.exemplars, found.points):
            assert table is not None
            table["id"] = descriptions.texts_at(sheet.ids, table["row"], _SHOWN_CHARACTERS)

    count = refits.usual_resamples(data.n_samples) if n_resamples == "auto" else int(n_resamples)
    if count:
        _add_refits(found, model, data, count, progress)
        if gaussian is not None:
            _add_null_stability(found, model, gaussian, count, random, progress)
    elif n_resamples == "auto":
        found.notes.append(
            f"past {refits.MOST_REFITTED_SAMPLES:,} samples, stability is measured only with "
            "--resamples, since each refit takes about as long as the fit"
        )
    if model.candidates_:
        found.candidates = pd.DataFrame(model.candidates_)
    for message in found.warnings:
        warnings.warn(message, DataWarning, stacklevel=3)
    return found


def _described(
    model: MultiViewClustering,
    subset: Subset,
    sheet: Sheet | None,
    n_markers: int,
    progress: Progress,
) -> Explanation:
    """Return what the clusters are: their markers, names and exemplars, and the views' part."""
    markers = find_markers(subset, model.preprocess_, n_markers)
    views = descriptions.view_table(model, subset.thinned())

    progress("naming the clusters", 0, 1)
    texts = sheet.texts if sheet else None
    columns = sheet.columns.drop(columns=sheet.censored, errors="ignore") if sheet else None
    tree = descriptions.tree_table(model)
    tree["name"] = descriptions.name_clusters(model, tree, markers, texts, columns)

    def of_labels(table: pd.DataFrame) -> pd.DataFrame:
        return table[table["level"] == subset.level].drop(columns="level").reset_index(drop=True)

    own = of_labels(markers)
    found = Explanation(of_labels(tree).drop(columns="parent"), views, own.drop(columns="column"))
    found.tree = tree
    if len(own):
        found.profiles, found.heatmap = marker_profiles(subset, model.preprocess_, own)
    if subset.levels.shape[1] > 1:
        others = markers[markers["level"] != subset.level]
        found.level_markers = others.drop(columns="column").reset_index(drop=True)
    found.support, found.exemplars = descriptions.support_and_exemplars(model, subset, texts)
    n_placed = found.clusters["n_samples"].sum()
    if len(subset.rows) < n_placed:
        share = f"{len(subset.rows):,} of the {n_placed:,} samples"
        found.notes.append(f"markers, exemplars and the views' support use {share}")
    return found


def _add_structure(
    found: Explanation,
    model: MultiViewClustering,
    gaussian: structure.Gaussian,
    random: np.random.Generator,
) -> None:
    found.structure_p = structure.structure_p(gaussian, model.n_clusters_, random)
    if len(gaussian.views) < len(used_views(model)):
        names = listed(model.view_names_[v] for v in gaussian.views)
        found.notes.append(f"the comparison with data that have no clusters uses the views {names}")
    if (
        found.structure_p >= SIGNIFICANCE
        and 1 < len(found.clusters) <= structure.MOST_SEEN_CLUSTERS
    ):
        found.warnings.append(
            "the data look no more clustered than one Gaussian cloud of the same covariance "
            f"({p_text(found.structure_p)}), so the clusters may be arbitrary cuts of it"
        )


def _add_sheet(
    found: Explanation, model: MultiViewClustering, subset: Subset, sheet: Sheet
) -> None:
    labels = np.asarray(model.labels_)
    columns = sheet.columns.drop(columns=sheet.censored, errors="ignore")
    clustered = associations.clustered_columns(columns, subset, used_views(model))
    tables = associations.associate(labels, columns, clustered)
    found.associations, found.cross_tables, found.medians = tables
    found.warnings += associations.batch_warnings(labels, columns)
    found.notes += sheet.notes
    found.notes += [
        f"the sample sheet's column {name!r} is a feature of view {view!r} too, so it helped to "
        "make the clusters, and its p-value is no evidence for them"
        for name, view in clustered.items()
    ]
    if sheet.follow_up:
        curves, found.log_rank = survival.compare_survival(labels, sheet.follow_up)
        halved = curves[curves["survival"] <= 0.5 + 1e-12].groupby("cluster")["time"].first()
        found.clusters["median_survival"] = found.clusters["cluster"].map(halved).astype(float)
        found.survival = curves


def _add_points(
    found: Explanation,
    model: MultiViewClustering,
    data: Dataset,
    described: np.ndarray,
    sheet: Sheet | None,
) -> None:
    """Keep what the report shows of single samples, since it is made without the input."""
    size = MOST_POINTS
    if data.n_samples > size:
        size = max(size - len(described), 1)
    rows = np.union1d(spread_sample(model, size)[0], described)
    found.points = pd.DataFrame(
        {"row": rows, "id": list(map(as_text, data.per_sample("ids")[rows]))}
    )
    if data.batches is not None:
        found.points["batch"] = [as_text(name) or None for name in data.batches[rows]]
    if sheet is not None and sheet.texts is not None:
        found.points["text"] = descriptions.texts_at(sheet.texts, rows, _SHOWN_CHARACTERS)
    if sheet is not None and len(sheet.columns.columns):
        values = sheet.columns.iloc[rows].reset_index(drop=True)
        found.point_values = values.astype(dict.fromkeys(values.select_dtypes("category"), object))


def _add_refits(
    found: Explanation, model: MultiViewClustering, data: Dataset, count: int, progress: Progress
) -> None:
    stability = refits.resample(model, data, count, progress, "resampling")
    found.resample_ari = stability.ari
    found.clusters["stability"] = found.clusters["cluster"].map(stability.clusters)
    samples = pd.DataFrame(
        {"id": data.ids, "cluster": model.labels_.astype(np.int32), "stability": stability.samples}
    )
    found.samples = samples[samples["cluster"] >= 0].reset_index(drop=True)
    found.views = found.views.join(refits.leave_views_out(model, data, progress))
    if len(stability.ari) < count:
        failed = count - len(stability.ari)
        found.notes.append(f"{failed} of {count} resamples held too little to cluster")
    loose = found.clusters["cluster"][found.clusters["stability"] < refits.LEAST_JACCARD].tolist()
    if loose:
        some = ", ".join(map(str, loose[:10])) + (" and more" if len(loose) > 10 else "")
        found.warnings.append(
            f"{len(loose)} of {len(found.clusters)} clusters ({some}) do not come back when the "
            f"samples are resampled: their mean Jaccard index is under {refits.LEAST_JACCARD}"
        )


def _add_null_stability(
    found: Explanation,
    model: MultiViewClustering,
    gaussian: structure.Gaussian,
    count: int,
    random: np.random.Generator,
    progress: Progress,
) -> None:
    """Cluster as many samples that have no clusters in the same way, and resample those."""
    stage = "resampling data with no clusters"
    progress(stage, 0, 1)
    n_samples = int(found.clusters["n_samples"].sum())
    seed = seed_of(model.random_state)
    with structure.open_null_data(model, gaussian, n_samples, random) as (data, kinds):
        null = refits.fit_like(model, data, model.n_clusters_, kinds, None, seed)
        if null is not None:
            stability = refits.resample(null, data, min(count, _NULL_RESAMPLES), progress, stage)
            found.null_stability = float(stability.clusters.mean()) if stability.ari else None
