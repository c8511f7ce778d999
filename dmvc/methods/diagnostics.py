"""Warnings about results that would otherwise mislead in silence."""

import warnings
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.special import bdtr

from dmvc.data.encoding import listed
from dmvc.data.views import membership
from dmvc.errors import DataWarning
from dmvc.graph.sample import FitSample
from dmvc.methods.contract import Method
from dmvc.parameters import plain
from dmvc.partition.assignment import neighbour_agreement
from dmvc.preprocessing.empty_cells import count_empty
from dmvc.preprocessing.prepared import RawRows
from dmvc.preprocessing.sizing import Shape
from dmvc.runtime.engine import PartialSums

#: Good runs stay under 0.08 and failed ones exceed 0.12, in adjusted mutual information.
MOST_PATTERN_INFORMATION = 0.1
#: A cluster is confined to a trait if it has under this part of its due of the samples without it,
#: those are at least this share of all, and chance would give any cluster so few this seldom.
_SCARCE = 0.1
_LEAST_WITHOUT = 0.2
_FALSE_ALARM = 1e-3

#: The anchors on which a view is tested for information about the clusters.
_FEWEST_TESTED_ROWS = 50
_MOST_TESTED_ROWS = 600
#: A view with this share of the top weight is borne out by the others, and is not tested. Of two
#: views each is weighed by the other's neighbours alone, so there a high weight proves nothing.
_TRUSTED_WEIGHT = 0.5
#: Chance gives up to a few hundredths, and a weak view that helps 0.1 or more.
_LEAST_AGREEMENT = 0.06


def warn_about_parameters(method: Method, shape: Shape) -> None:
    """Warn about each parameter that was set, and that the other settings leave without effect."""
    preset = getattr(method, "PAPER", {})
    for name, reason in method.ignored_parameters(shape).items():
        default = getattr(type(method), name)
        if plain(getattr(method, name)) not in (default, preset.get(name, default)):
            _warn(f"{name} has no effect {reason}")


def warn_about_rows(sample: FitSample) -> None:
    """Warn about unlinked or unrelated views, few distinct rows, and rows left out."""
    mask = sample.scan.mask
    shape = sample.shape
    linked = np.array([mask[present].any(axis=0) for present in mask.T])
    count, group = connected_components(linked)
    if count > 1:
        names = np.array(sample.scan.names)
        groups = " and ".join(str(names[group == each].tolist()) for each in range(count))
        _warn(
            f"the samples fall into {count} unlinked groups that share no view, with the views "
            f"{groups}; nothing can match clusters across them"
        )
    if sample.preprocessing.unrelated:
        which = " and ".join(repr(sample.scan.names[v]) for v in sample.preprocessing.unrelated)
        _warn(
            f"samples that are alike in {which} are alike in no other view, as if the rows were "
            "wrongly paired; check that every view has the same samples in the same order, or "
            "give them ids"
        )
    if sample.n_distinct < shape.n_clusters:
        _warn(
            f"there are only {sample.n_distinct} distinct samples, "
            f"fewer than the {shape.n_clusters} clusters asked for"
        )
    if shape.n < sample.n_distinct:
        _warn(
            f"the solver works on {shape.n} of {sample.n_distinct} samples "
            "(max_fit_rows), and the rest are labelled by predict"
        )


def warn_of_empty_rows(count: int, example: Any) -> None:
    """Warn about so many samples that have no view."""
    _warn(f"{count} samples, such as {example}, have no view: their label is -1")


def check_labels(method: Method, sample: FitSample, labels: np.ndarray) -> dict[str, float]:
    """Measure how far the clusters follow what is missing and the batches, and warn.

    `labels` are those of the scan, by their final numbers.
    """
    found = len(np.unique(labels[labels >= 0]))
    if found < min(sample.n_clusters, sample.n_distinct):
        _warn(f"only {found} distinct clusters were found, of the {sample.n_clusters} asked for")
    rows = np.sort(sample.rows[sample.subsample])
    labels = labels[rows]
    scan = sample.scan

    advice = ""
    has_anchors = "min_anchor_views" not in method.ignored_parameters(sample.shape)
    if has_anchors and method.min_anchor_views < 2:
        advice = "; min_anchor_views=2 can help"
    traits = [f"{verb} view {name!r}" for verb in ("have", "lack") for name in scan.names]
    groups = _by_pattern(scan.mask[rows], traits)
    information = _check("the pattern of missing views", labels, groups, advice)

    if scan.has_empty_cells:
        reads = {"raw": scan.source(rows)}
        sums = sample.engine.run("checking labels", _empty_cells, None, range(len(rows)), reads)
        n_empty = np.concatenate(sums["n_empty"])
        usual = n_empty.sum(axis=0) / scan.mask[rows].sum(axis=0).clip(1)
        traits = [f"have {how} in {name!r}" for how in ("many", "few") for name in scan.names]
        groups = _by_pattern(n_empty > usual, traits)
        advice = "; see whether they stay without the columns that have those cells"
        information = max(information, _check("the pattern of empty cells", labels, groups, advice))

    checks = {"pattern_information": information}
    if scan.batch.max() >= 0:
        batch = scan.batch[rows] + 1
        traits = ["are of no batch"] + ["are of one batch"] * batch.max()
        groups = _Groups(batch, membership(batch, len(traits)), traits)
        advice = ", although the batches were corrected for"
        checks["batch_information"] = _check("the batches", labels, groups, advice)
    return checks


class _Groups(NamedTuple):
    """Each sample's group, and traits x samples with 1 for those that have each of the `traits`."""

    group: np.ndarray
    has_trait: sparse.csr_array
    traits: list[str]


def _by_pattern(flags: np.ndarray, traits: list[str]) -> _Groups:
    """Group samples by their flags. The traits are to have each flag, and then to lack each."""
    pattern = np.unique(np.packbits(flags, axis=1), axis=0, return_inverse=True)[1].ravel()
    return _Groups(pattern, sparse.csr_array(np.vstack([flags.T, ~flags.T]), dtype=float), traits)


def _check(what: str, labels: np.ndarray, groups: _Groups, advice: str) -> float:
    """Warn if the clusters follow the groups, or if some have hardly a sample without a trait."""
    information = _information(labels, groups.group)
    if information > MOST_PATTERN_INFORMATION:
        _warn(
            f"the clusters follow {what} (adjusted mutual information {information:.2f}), so they "
            f"may be an artefact{advice}"
        )
        return information
    sizes = np.bincount(labels)
    counts = (membership(labels, len(sizes)) @ groups.has_trait.T).tocoo()
    size = sizes[counts.row]
    n_without = size - counts.data.astype(int)
    share_without = 1 - groups.has_trait.sum(axis=1)[counts.col] / len(labels)
    is_confined = (share_without >= _LEAST_WITHOUT) & (n_without < _SCARCE * share_without * size)
    is_confined &= bdtr(n_without, size, share_without) < _FALSE_ALARM / counts.nnz
    if is_confined.any():
        at = np.flatnonzero(is_confined)[0]
        clusters = np.unique(counts.row[is_confined])
        _warn(
            f"some clusters ({listed(clusters)}) follow {what}: in cluster {counts.row[at]}, "
            f"{counts.data[at] / size[at]:.0%} of the samples {groups.traits[counts.col[at]]}, "
            f"against {1 - share_without[at]:.0%} of all. So they may be an artefact{advice}"
        )
    return information


def _empty_cells(_: None, raw: RawRows) -> tuple[dict, PartialSums]:
    return {}, {"n_empty": [np.column_stack(list(map(count_empty, raw.views))) * raw.mask]}


def warn_of_copies(count: int, cluster: Any, sizes: np.ndarray, numbers: np.ndarray) -> None:
    """Warn if so many copies of one sample are enough for a cluster, and are in a larger one."""
    enough = max(sizes.sum() / (2 * len(sizes)), 10)
    if cluster >= 0 and enough <= count < 0.8 * sizes[cluster]:
        _warn(
            f"{count} identical samples were fitted as one, and joined cluster {numbers[cluster]}; "
            "if they are a group of their own, set safeguards=False"
        )


def uninformative_views(sample: FitSample, labels: np.ndarray) -> list[str]:
    """Return the views in use in which a sample's nearest share its cluster only by chance.

    A sample with no other view still finds neighbours, and would be sure of a label that is a
    guess. The test is on anchors that other views have placed. `labels` are those of the scan.
    """
    anchors = sample.anchors
    present = anchors.present > 0
    has_several = present.sum(axis=0) > 1
    is_tested = (sample.preprocessing.view_weights < _TRUSTED_WEIGHT) | (len(present) == 2)
    found = []
    for v in np.flatnonzero(is_tested).tolist():
        rows = np.flatnonzero(present[v] & has_several)[:_MOST_TESTED_ROWS]
        if len(rows) < _FEWEST_TESTED_ROWS:
            continue
        agreement = neighbour_agreement(anchors.view_rows(v, rows), labels[anchors.rows[rows]])
        if agreement < _LEAST_AGREEMENT:
            found.append(sample.scan.names[v])
    return found if len(found) < len(present) else []


def warn_of_guesses(count: int, example: Any, uninformative: list[str]) -> None:
    """Warn of so many samples that have only uninformative views."""
    which = " or ".join(map(repr, uninformative))
    _warn(
        f"{count:,} samples, such as {example}, have only {which}, which says nothing about the "
        "clusters: their labels are guesses, with confidence 0"
    )


def _information(labels: np.ndarray, groups: np.ndarray) -> float:
    # Workers load this module with their tasks, and never need scikit-learn's second of imports.
    from sklearn.metrics import adjusted_mutual_info_score

    if min(len(np.unique(labels)), len(np.unique(groups))) < 2:
        return 0.0
    return float(adjusted_mutual_info_score(labels, groups))


def _warn(message: str) -> None:
    warnings.warn(message, DataWarning, stacklevel=3)
