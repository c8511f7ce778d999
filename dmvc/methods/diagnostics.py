"""Warnings about results that would otherwise mislead in silence."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse.csgraph import connected_components
from sklearn.metrics import adjusted_mutual_info_score

from dmvc.data.dataset import Dataset
from dmvc.errors import DataWarning
from dmvc.graph.sample import FitSample
from dmvc.parameters import plain
from dmvc.preprocessing.scan import InputScan
from dmvc.preprocessing.sizing import Shape

#: Good runs stay under 0.08 and failed ones exceed 0.12, in adjusted mutual information.
MOST_PATTERN_INFORMATION = 0.1


@dataclass(frozen=True)
class IdsAt:
    """The ids of a scan's rows, each of which is read only if a message needs it."""

    data: Dataset
    scan: InputScan

    def __getitem__(self, row: int) -> Any:
        return self.data.per_sample("ids")[self.scan.input_rows(np.array([row]))][0]


def warn_about_parameters(method: Any, shape: Shape) -> None:
    """Warn about each parameter that was set, and that the other settings leave without effect."""
    preset = getattr(method, "PAPER", {})
    for name, reason in method.ignored_parameters(shape).items():
        default = getattr(type(method), name)
        if plain(getattr(method, name)) not in (default, preset.get(name, default)):
            _warn(f"{name} has no effect {reason}")


def warn_about_rows(sample: FitSample, ids: np.ndarray | None) -> None:
    """Warn about samples without views, unlinked views, few distinct rows and streamed rows."""
    mask, shape = sample.scan.mask, sample.shape
    if ids is not None:
        warn_about_empty_rows(mask, ids)
    linked = np.array([mask[present].any(axis=0) for present in mask.T])
    count, group = connected_components(linked)
    if count > 1:
        names = np.array(sample.scan.names)
        groups = " and ".join(str(names[group == each].tolist()) for each in range(count))
        _warn(
            f"the samples fall into {count} unlinked groups that share no view, with the views "
            f"{groups}; nothing can match clusters across them"
        )
    if sample.n_distinct < shape.n_clusters:
        _warn(
            f"there are only {sample.n_distinct} distinct samples, "
            f"fewer than the {shape.n_clusters} clusters asked for"
        )
    if shape.n < sample.n_distinct:
        _warn(
            f"the solver works on a random {shape.n} of {sample.n_distinct} samples "
            "(max_fit_rows), and the rest are labelled by predict"
        )


def warn_about_empty_rows(mask: np.ndarray, ids: np.ndarray) -> None:
    """Warn about samples that have no view."""
    if len(empty := np.flatnonzero(~mask.any(axis=1))):
        warn_about_empty_count(len(empty), ids[empty[0]])


def warn_about_empty_count(count: int, example: Any) -> None:
    """Warn about so many samples that have no view."""
    _warn(f"{count} samples, such as {example}, have no view: their label is -1")


def check_labels(sample: FitSample, labels: np.ndarray) -> dict[str, float]:
    """Measure how far the clusters follow the missing pattern and the batches, and warn."""
    found, shape = len(np.unique(labels[labels >= 0])), sample.shape
    if found < min(shape.n_clusters, sample.n_distinct):
        _warn(f"only {found} distinct clusters were found, of the {shape.n_clusters} asked for")
    _warn_about_repeats(sample, labels)
    rows, scan = sample.rows[sample.subsample], sample.scan
    pattern = np.unique(np.packbits(scan.mask[rows], axis=1), axis=0, return_inverse=True)[1]
    checks = {"pattern_information": _information(labels[rows], pattern.ravel())}
    if checks["pattern_information"] > MOST_PATTERN_INFORMATION:
        _warn(
            "the clusters follow the pattern of missing views (adjusted mutual information "
            f"{checks['pattern_information']:.2f}), so they may be an artefact of it; "
            "with TCGL or CISCAL, min_anchor_views=2 can help"
        )
    if scan.batch.max() >= 0:
        checks["batch_information"] = _information(labels[rows], scan.batch[rows])
        if checks["batch_information"] > MOST_PATTERN_INFORMATION:
            _warn(
                "the clusters follow the batches (adjusted mutual information "
                f"{checks['batch_information']:.2f}), even after centring each"
            )
    return checks


def _warn_about_repeats(sample: FitSample, labels: np.ndarray) -> None:
    """Warn if enough identical rows for a cluster were fitted as one, and joined a larger group."""
    labelled = np.flatnonzero(labels >= 0)
    if len(labelled) - sample.n_distinct + 1 < _enough(len(labelled), sample.n_clusters):
        return
    _, first, counts = np.unique(sample.scan.hashes()[labelled], True, return_counts=True)
    cluster = labels[labelled[first[counts.argmax()]]]
    warn_about_copies(counts.max(), cluster, np.bincount(labels[labelled]), sample.n_clusters)


def warn_about_copies(count: int, cluster: int, sizes: np.ndarray, n_clusters: int) -> None:
    """Warn if so many copies of one sample are enough for a cluster, and are in a larger one."""
    if _enough(sizes.sum(), n_clusters) <= count < 0.8 * sizes[cluster]:
        _warn(
            f"{count} identical samples were fitted as one, and joined cluster {cluster}; "
            "if they are a group of their own, set safeguards=False"
        )


def _enough(n_samples: int, n_clusters: int) -> float:
    return max(n_samples / (2 * n_clusters), 10)


def _information(labels: np.ndarray, groups: np.ndarray) -> float:
    if min(len(np.unique(labels)), len(np.unique(groups))) < 2:
        return 0.0
    return float(adjusted_mutual_info_score(labels, groups))


def _warn(message: str) -> None:
    warnings.warn(message, DataWarning, stacklevel=3)
