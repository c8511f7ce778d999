"""Measure categories, tables of pairs and empty cells: ``python benchmarks/values.py``."""

import sys
import warnings

import numpy as np
import pandas as pd
from common import data_folder, meets
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import scale

import dmvc
from dmvc.data.views import to_dense

METHODS = (dmvc.TCGL, dmvc.GraphClustering)


def scores(views: list, classes: np.ndarray, **parameters: str) -> list[float]:
    """Return each method's ARI."""
    k = len(np.unique(classes))
    return [adjusted_rand_score(classes, m(k, **parameters).fit_predict(views)) for m in METHODS]


def compared(name: str, found: list, baseline: np.ndarray, margin: float) -> list[bool]:
    """Hold each method's mean score to that of a baseline."""
    means = zip(METHODS, np.mean(found, axis=0), baseline, strict=True)
    return [
        meets(f"{name}, {method.__name__} (baseline {other:.2f})", own, least=other - margin)
        for method, own, other in means
    ]


def categories() -> list[bool]:
    """Draw 3,000 answers to six questions, in twelve designs, as one view of codes or two."""
    found = []
    by_kmeans = []
    for seed in range(12):
        random = np.random.default_rng(seed)
        n_answers = 2 + seed % 4
        k = 2 + seed % 3
        classes = random.choice(k, 3000, p=random.dirichlet(np.full(k, 10)))
        chances = random.dirichlet(np.full(n_answers, 0.4), (k, 6)).cumsum(axis=2)
        codes = (random.random((3000, 6, 1)) > chances[classes, :, :-1]).sum(axis=2)
        indicators = np.eye(n_answers)[codes].reshape(3000, -1)
        labels = KMeans(k, n_init=10, random_state=0).fit_predict(indicators)
        by_kmeans.append(adjusted_rand_score(classes, labels))
        found.append(scores([codes] if seed < 6 else np.hsplit(indicators, 2), classes))
    return compared("categories, against k-means", found, np.full(2, np.mean(by_kmeans)), 0.05)


def pairs() -> list[bool]:
    """Replace each view of four sets by its distances, a Gaussian kernel, or 15 neighbours."""
    found: dict[str, list] = {"features": [], "distances": [], "kernel": [], "graph": []}
    for name in ("msrcv1", "orl", "yale", "100leaves"):
        data = dmvc.load(data_folder() / f"bench/{name}.mat")
        features = [scale(to_dense(view[:]).astype(float)) for view in data.views]
        distances = [cdist(view, view) for view in features]
        kernels = [np.exp(-3 * (D / np.median(D)) ** 2) for D in distances]
        near = [np.argsort(np.argsort(D)) <= 15 for D in distances]
        graphs = [sparse.csr_array(K * (A | A.T)) for K, A in zip(kernels, near, strict=True)]
        found["features"].append(scores(data.views, data.labels))
        found["distances"].append(scores(distances, data.labels))
        found["kernel"].append(scores(kernels, data.labels))
        found["graph"].append(scores(graphs, data.labels, preprocess="similarities"))
    baseline = np.mean(found.pop("features"), axis=0)
    return [
        met
        for form, each in found.items()
        for met in compared(
            f"{form}, against features", each, baseline, 0.1 if form == "graph" else 0.05
        )
    ]


def empty_cells() -> list[bool]:
    """Divide the leukaemia patients in two, and noise that has a block of empty cells."""
    folder = data_folder() / "patients/cll"
    data = dmvc.load(folder / "drugs.csv", folder / "mutations.csv")
    ighv = pd.read_csv(folder / "metadata.txt", sep="\t", index_col=0)["IGHV"][data.ids]
    random = np.random.default_rng(0)
    noise = random.normal(size=(1000, 40))
    in_block = random.random(1000) < 0.4
    noise[in_block, :24] = np.nan
    results = []
    for method, with_block in zip(METHODS, scores([noise], in_block), strict=True):
        with_ighv = adjusted_rand_score(ighv.dropna(), method(2).fit_predict(data)[ighv.notna()])
        results.append(meets(f"cll, {method.__name__}, ARI with IGHV", with_ighv, least=0.35))
        results.append(
            meets(f"noise, {method.__name__}, ARI with the block", with_block, most=0.05)
        )
    return results


if __name__ == "__main__":
    warnings.simplefilter("ignore", dmvc.DataWarning)
    sys.exit(not all([*categories(), *pairs(), *empty_cells()]))
