"""Wide embeddings: python benchmarks/wide.py [fit] [real] [text] [predict] [rare].

Times are CPU seconds on one thread, after a warm-up. The first three parts need evoc, and `rare`
10 GB in the temporary folder. `text` needs the file that wordnet.py writes, which WORDNET names.
"""

import os
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numba
import numpy as np
from common import (
    best_f1,
    cpu_timed,
    embedding_set,
    meets,
    planted,
    print_table,
    run_python,
    shuffled,
    side_by_side,
    topics,
)
from pyarrow import parquet
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_mutual_info_score as ami
from threadpoolctl import threadpool_limits

import dmvc
from dmvc.trials.masks import random_mask


def beside_evoc(data, classes, seeds):
    """Return the mean seconds and AMI of graph clustering with `auto`, and then of EVoC."""
    from evoc import EVoC

    X = side_by_side(data)
    runs = []
    for seed in seeds:
        own = partial(dmvc.GraphClustering(random_state=seed, n_threads=1).fit_predict, data)
        peer = partial(EVoC(random_state=seed).fit_predict, X)
        found = map(cpu_timed, (own, peer))
        runs.append([(seconds, ami(classes, labels)) for seconds, labels in found])
    return np.mean(runs, axis=0)


def warm_up():
    for n in (3000, 25_000):
        views, classes = topics(n)
        beside_evoc(dmvc.Dataset(views), classes, [0])


def show(results):
    rows = [[name, *each.round(3).ravel()] for name, each in results.items()]
    print_table(["", "seconds", "AMI", "EVoC's seconds", "its AMI"], rows)


def fit():
    warm_up()
    views, classes = topics(100_000)
    own, peer = both = beside_evoc(dmvc.Dataset(views), classes, [0])
    show({"topics": both})
    return [
        meets("time over EVoC's", own[0] / peer[0], most=0.4),
        meets("points of AMI over EVoC's", 100 * (own[1] - peer[1]), least=0),
    ]


def real():
    warm_up()
    results = {}
    for name in ("banking", "clinc", "debian"):
        whole = embedding_set(name)
        data, order = shuffled(whole, 0, 0)
        results[name] = beside_evoc(data, whole.labels[order], range(3))
    show(results)
    return [
        meets(f"{name}, time over EVoC's", own[0] / peer[0], most=3.3)
        for name, (own, peer) in results.items()
    ]


def text():
    """All senses of WordNet: their definitions alone, and with their words and examples."""
    warm_up()
    with np.load(os.environ.get("WORDNET", "wordnet.npz")) as file:
        whole = dmvc.Dataset([file[f"X{v}"] for v in range(3)], labels=file["y"])
    data, order = shuffled(whole, 0, 0)
    classes = whole.labels[order]
    c = len(set(classes))
    inputs = {"definitions": dmvc.Dataset(data.views[:1]), "three views": data}
    results = {name: beside_evoc(each, classes, [0]) for name, each in inputs.items()}
    show(results)
    rows = []
    for name, each in inputs.items():
        model = dmvc.GraphClustering(n_threads=1).fit(each)
        best = max(ami(classes, level) for level in model.levels_.T)
        given = dmvc.GraphClustering(c, n_threads=1).fit_predict(each)
        k_means = KMeans(c, random_state=0).fit_predict(side_by_side(each))
        scores = best, ami(classes, given), ami(classes, k_means)
        rows.append([name, model.n_clusters_, *np.round(scores, 3)])
    print_table(["", "clusters by auto", "AMI of its best level", "k given", "k-means"], rows)
    return [
        meets(f"{name}, time over EVoC's", own[0] / peer[0], most=0.6)
        for name, (own, peer) in results.items()
    ]


def predict():
    """Label 100,000 new rows, beside their product with 200 centroids."""
    n = 100_000
    fitted = topics(n)[0]
    views, classes = topics(n, part=1)
    X = np.hstack(views)
    centroids = np.array([X[classes == k].mean(axis=0) for k in range(200)])
    rows = []
    verdicts = []
    for rate, most in ((0, 8), (0.3, 12)):
        model = dmvc.GraphClustering(200, n_threads=1).fit(fitted, mask=random_mask(n, 2, rate, 0))
        works = (
            partial(model.predict, views, mask=random_mask(n, 2, rate, 1)),
            lambda: (X @ centroids.T).argmax(axis=1),
        )
        own, bare = np.median([[cpu_timed(work)[0] for work in works] for _ in range(3)], axis=0)
        figures = 1e6 * own / n, 1e6 * bare / n, ami(classes, works[0]())
        rows.append([rate, *np.round(figures, 3)])
        verdicts.append(meets(f"rate {rate}, time over the product's", own / bare, most=most))
    print_table(["rate", "microseconds a row", "the product's", "AMI"], rows)
    return verdicts


def rare():
    """Ten million narrow rows in ten large clusters and five groups of 200, by the command."""
    random = np.random.default_rng(0)
    classes = random.permutation(np.repeat(np.arange(15), [999_900] * 10 + [200] * 5))
    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder) / "data.zarr"
        out = Path(folder) / "out"
        dmvc.convert(planted(classes, 1, random, 0).replace(labels=None), store)
        flags = ["-k", "auto", "-o", out, "--labels-format", "parquet"]
        used = run_python("-m", "dmvc", "cluster", store, *flags)
        labels = parquet.read_table(out / "labels.parquet")["cluster"].to_numpy()
    f1 = best_f1(classes, labels)
    print(f"{used.cpu_seconds:.0f} CPU seconds, {labels.max() + 1} clusters, F1: {f1.round(2)}")
    return [meets("the lowest F1", f1.min(), least=0.9)]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    numba.set_num_threads(1)
    parts = {part.__name__: part for part in (fit, real, text, predict, rare)}
    with threadpool_limits(1):
        verdicts = [met for name in sys.argv[1:] or parts for met in parts[name]()]
    sys.exit(not all(verdicts))
