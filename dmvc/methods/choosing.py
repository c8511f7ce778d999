"""``n_clusters="auto"``: choose the number of clusters before a method's own work starts."""

import warnings
from typing import Any

import numpy as np
from scipy import sparse

from dmvc.data.dataset import Dataset
from dmvc.errors import DataWarning, InputError, ResourceError
from dmvc.methods.parameters import whole
from dmvc.methods.registry import make_estimator
from dmvc.partition.cluster_count import weigh_candidates
from dmvc.preprocessing.hashing import seeded_priority
from dmvc.preprocessing.scan import InputScan
from dmvc.preprocessing.sizing import Sampling
from dmvc.runtime.engine import Engine

#: The evidence comes from at most this many samples, and "auto" tries a tenth as many clusters.
SAMPLE_ROWS = 2000
MOST_CANDIDATE = 200
_FEWEST_PER_CLUSTER = 5
#: The near and wide neighbours of two graphs. The first keeps small clusters apart, and the
#: second holds large ones together.
_SCALES = ((6, 0), (10, 60))


def is_chosen(n_clusters: Any) -> bool:
    """Tell whether the parameter leaves the number of clusters to the fit."""
    listed = isinstance(n_clusters, list | tuple | range) or np.ndim(n_clusters) == 1
    return listed or (isinstance(n_clusters, str) and n_clusters == "auto")


def fewest_clusters(n_clusters: Any, n_samples: int) -> int:
    """Check the parameter, and return the smallest number of clusters that it allows."""
    if not is_chosen(n_clusters):
        return whole("n_clusters", n_clusters, 1, ("auto",))
    return min(2, n_samples) if isinstance(n_clusters, str) else _listed(n_clusters)[0]


def gather_evidence(
    model: Any, engine: Engine, data: Dataset, census: InputScan, sampling: Sampling
) -> list[dict]:
    """Return the evidence for each candidate, from the fused neighbour graphs of a sample."""
    rows = np.flatnonzero(census.mask.any(axis=1))
    priority = seeded_priority(census.hashes()[rows], sampling.seed)
    rows = rows[np.unique(priority, return_index=True)[1][:SAMPLE_ROWS]]
    if not len(rows):
        raise InputError("no sample has any view")
    sample = data.replace(views=census.views).take(rows).replace(mask=census.mask[rows])
    if engine.progress:
        engine.progress("choosing the number of clusters", 0, 1)
    graphs = [_graph(model, sample, sampling, *scale) for scale in _SCALES if len(rows) > 2]
    n = graphs[0].shape[0] if graphs else len(rows)
    limits = [n - 1, model.n_anchors, model.max_fit_rows]
    most = min(limit for limit in limits if isinstance(limit, int | np.integer))
    if automatic := isinstance(model.n_clusters, str):
        most = min(most, MOST_CANDIDATE, max(n // _FEWEST_PER_CLUSTER, min(n // 2, 5), 2))
    asked = range(2, most + 1) if automatic else _listed(model.n_clusters)
    if not (candidates := [k for k in asked if k <= most]):
        raise InputError(
            f"{n} distinct samples are too few to choose n_clusters from {model.n_clusters!r}"
        )
    return weigh_candidates(graphs, candidates, thin=automatic)


def best_candidate(evidence: list[dict], n_clusters: Any) -> int:
    """Return the candidate with the highest score, and warn if more might have done better."""
    best = max(evidence, key=lambda row: row["score"])
    if isinstance(n_clusters, str) and len(evidence) > 1 and best is evidence[-1]:
        warnings.warn(
            f"{best['n_clusters']} clusters are the most that were tried, so there may be more",
            DataWarning,
            stacklevel=2,
        )
    return best["n_clusters"]


def _listed(candidates: Any) -> list[int]:
    if not 0 < len(candidates) <= MOST_CANDIDATE:
        raise InputError(f"n_clusters must list from 1 to {MOST_CANDIDATE} candidates")
    found = sorted({whole("each candidate in n_clusters", k, 2) for k in candidates})
    if found[-1] > MOST_CANDIDATE:
        raise InputError(
            f"n_clusters lists {found[-1]}; the limit on candidates is {MOST_CANDIDATE}"
        )
    return found


def _graph(
    model: Any, sample: Dataset, sampling: Sampling, near: int, wide: int
) -> sparse.csr_array:
    """Return the input graph among the sample's distinct rows. It is the same for any method."""
    pilot = make_estimator(
        "tcgl",
        n_clusters=2,
        n_neighbors=min(near, max(sample.n_samples // 6, 2)),
        n_wide_neighbors=min(wide, sample.n_samples // 3),
        n_anchors="all",
        max_iter=0,
        preprocess=sampling.preparations,
        max_features=sampling.max_features,
        random_state=sampling.seed,
        executor="local",
        memory=model.memory,
        n_threads=model.n_threads,
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DataWarning)  # the fit itself says it all
        try:
            pilot.fit(sample)
        except ResourceError as error:
            message = (
                "choosing the number of clusters needs more memory; raise it, or give a number"
            )
            raise ResourceError(f"{message} ({error})") from error
    return sparse.csr_array(pilot.affinity_[pilot.anchor_indices_])
