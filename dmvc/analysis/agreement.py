"""How far each view, by itself, bears the clusters out."""

import numpy as np
import pandas as pd

from dmvc.analysis.subset import Subset
from dmvc.data.composed import rows_at
from dmvc.data.matrices import Matrix, to_dense
from dmvc.methods.base import MultiViewClustering
from dmvc.preprocessing.columns import varying_columns
from dmvc.preprocessing.preparation import learn_preparation
from dmvc.preprocessing.sample import feature_limits

_NEIGHBOURS = 10
_ROWS_AT_ONCE = 256


def view_table(model: MultiViewClustering, subset: Subset) -> pd.DataFrame:
    """Return each view's samples, preparation, weight and agreement with the clusters."""
    return pd.DataFrame(
        {
            "view": model.view_names_,
            "n_observed": model.mask_.sum(axis=0),
            "preprocess": [kind or "ignored" for kind in model.preprocess_],
            "weight": model.view_weights_,
            "agreement": [_agreement(model, subset, v) for v in range(subset.data.n_views)],
        }
    )


def neighbour_agreement(unit: Matrix, labels: np.ndarray) -> float:
    """Return how often unit rows share a cluster with their nearest: 0 by chance, 1 at best."""
    n, mates = len(labels), np.bincount(labels)[labels] - 1
    # A sample of a small cluster is asked for no more neighbours than it has mates.
    wanted = np.minimum(mates, _NEIGHBOURS)
    if not wanted.any() or (mates == n - 1).all():
        return np.nan
    shares = []
    for rows in np.array_split(np.flatnonzero(wanted), -(-n // _ROWS_AT_ONCE)):
        cosine = to_dense(unit[rows] @ unit.T).round(9)
        cosine[np.arange(len(rows)), rows] = -np.inf
        floor = np.sort(cosine, axis=1)[np.arange(len(rows)), -wanted[rows], None]
        # Rows that tie for the last places share them, so that their order cannot matter.
        nearer, tied = cosine > floor, cosine == floor
        same = labels[rows, None] == labels
        from_ties = (wanted[rows] - nearer.sum(axis=1)) / tied.sum(axis=1)
        hits = (nearer & same).sum(axis=1) + from_ties * (tied & same).sum(axis=1)
        shares.append(hits / wanted[rows])
    chance = mates[wanted > 0].mean() / (n - 1)
    return float((np.concatenate(shares).mean() - chance) / (1 - chance))


def _agreement(model: MultiViewClustering, subset: Subset, v: int) -> float:
    present, kind = subset.data.mask[:, v], model.preprocess_[v]
    rows, batch = rows_at(subset.data.views[v], np.flatnonzero(present)), subset.batch[present]
    if kind is None or not len(varying_columns(rows)):
        return np.nan
    n_batches = len(model.predictor.schema.batches)
    limit = feature_limits(model.max_features, model.view_names_)[v]
    learned = learn_preparation(rows, kind, batch, n_batches, limit, model.safeguards)
    return neighbour_agreement(learned.apply(rows, batch), subset.labels[present])
