"""Warn where new samples, taken together, are unlike the fitted ones."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import bdtrc

from dmvc.errors import DataWarning
from dmvc.methods.novelty import FEWEST_MEMBERS, Reference
from dmvc.preprocessing.hashing import first_places, place_of
from dmvc.preprocessing.prepared import Preprocessing, RawRows
from dmvc.preprocessing.scan import InputScan
from dmvc.runtime.engine import Engine, PartialSums

#: The new samples that `predict` checks in each view.
PROBED_ROWS = 512

#: The share of ordinary samples that may be beyond a view's extreme limits.
_USUAL_SHARE = 0.02
#: The chance of a needless warning.
_FALSE_ALARM = 1e-3
#: Samples that differ by this share of the usual distance have lost their scale.
_COLLAPSED = 0.1
#: The squared gap between samples' mean and their nearest prototypes', in usual distances. It is
#: under 0.1 for held-out samples, also of one type, and 0.2 to 2 for another batch.
_SHIFTED = 0.15
_FEWEST_SHIFTED = 20


def warn_if_unlike(
    engine: Engine,
    scan: InputScan,
    id_of: Callable[[int], Any],
    reference: Reference,
    preprocessing: Preprocessing,
) -> None:
    """Warn about each view in which a sample of the new rows is unlike the fit beyond chance."""
    distinct = first_places(scan.hashes())
    rows = np.unique(np.concatenate([distinct[has[distinct]][:PROBED_ROWS] for has in scan.mask.T]))
    if not len(rows):
        return
    reads = {"raw": scan.source(rows)}
    shared = (reference, preprocessing)
    sums = engine.run("comparing with the fit", _compare, shared, range(len(rows)), reads)
    for v, excess in enumerate(np.hstack(sums["excess"])):
        nearest = np.concatenate(sums[f"nearest {v}"])
        n = len(nearest)
        if not n:
            continue
        n_unlike = np.sum(excess > 1)
        n_far = sums["n_far"][v]
        among = f"{n} samples" if n == scan.mask[:, v].sum() else f"{n} samples that were checked"
        usual = reference.limits.median[v]
        mean = sums[f"total {v}"] / n
        gap = mean - reference.prototypes[v].mean_of(nearest)
        # The mean square of the distances between unit rows follows from their mean.
        spread = abs(2 - 2 * mean @ mean)
        # Tied samples are all at distance 0, so a gap is measured against a wider one.
        common = max(usual, reference.limits.spread[v])
        if 2 * n_unlike > n or _is_beyond_chance(n_unlike, n, _USUAL_SHARE):
            example = id_of(int(scan.input_rows(rows)[excess.argmax()]))
            found = f"{n_unlike} of {among}, such as {example}, are unlike any fitted sample"
        elif _is_beyond_chance(n_far, n, 0.5):
            # In many noisy features no single sample stands out, but a whole input can.
            found = f"{n_far} of {among} are farther from the fit than 9 in 10 of its own samples"
        elif n >= FEWEST_MEMBERS and spread < (_COLLAPSED * usual) ** 2:
            found = f"the {among} differ far less from each other than fitted samples do"
        elif n >= _FEWEST_SHIFTED and gap @ gap > (_SHIFTED + 4 / n) * common**2 > 0:
            found = f"the {among} are shifted as a whole"
        else:
            continue
        warnings.warn(
            f"in view {scan.names[v]!r}, {found}, so their labels and confidence may mean nothing. "
            "To correct a new batch, name it: --batch COLUMN, --batch run if the input is one, or "
            "the Dataset's batches. Else check that the view has the fit's units, logarithm and "
            "features; --novelty, or the model's novelty method, scores each sample",
            DataWarning,
            stacklevel=4,
        )


def _is_beyond_chance(count: int, n: int, share: float) -> bool:
    return count > 0 and bdtrc(count - 1, n, share) < _FALSE_ALARM


def _compare(shared: tuple[Reference, Preprocessing], raw: RawRows) -> tuple[dict, PartialSums]:
    reference, preprocessing = shared
    samples = preprocessing.apply(raw)
    own = place_of(samples.hashes, reference.hashes)
    found = reference.nearest(samples, own)
    limits = reference.limits
    common = np.where(limits.spread > 0, limits.median + limits.spread, np.inf)
    # A fitted sample is no reason for a warning, however odd.
    is_new = own < 0
    sums = {
        "excess": [reference.excess(found) * is_new],
        "n_far": ((found.distance > common[:, None]) & is_new).sum(axis=1),
    }
    for v, view in enumerate(samples.views):
        sums[f"total {v}"] = view.sum(axis=0)
        sums[f"nearest {v}"] = [found.prototype[v, samples.mask[:, v]]]
    return {}, sums
