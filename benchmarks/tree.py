"""The cluster tree: python benchmarks/tree.py [bench] [embeddings] [models] [gaussians].

`embeddings` needs evoc.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from accuracy import twelve_sets
from common import (
    data_folder,
    embedding_set,
    meets,
    print_table,
    shuffled,
    side_by_side,
)
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_mutual_info_score as ami
from sklearn.metrics import adjusted_rand_score as ari
from threadpoolctl import threadpool_limits

import dmvc

SEEDS = range(3)


def fit(data, seed, n_clusters="auto", method=dmvc.GraphClustering):
    return method(n_clusters, random_state=seed, n_threads=1).fit(data)


def best_level(classes, model):
    return max(ami(classes, level) for level in model.levels_.T)


def show(rows):
    """Print the mean of each set's rows, and return those with the mean of the sets."""
    table = pd.DataFrame(rows).groupby("set", sort=False).mean()
    table.loc["mean"] = table.mean()
    print_table(["", *table], [[name, *row.round(3)] for name, row in table.iterrows()])
    return table


def bench():
    rows = []
    for name, whole in twelve_sets().items():
        for seed in SEEDS:
            data, order = shuffled(whole, 0.3, seed)
            classes = whole.labels[order]
            row = {"set": name, "classes": len(set(classes))}
            for label, method in (("graph", dmvc.GraphClustering), ("tcgl", dmvc.TCGL)):
                model = fit(data, seed, method=method)
                row[label] = ami(classes, model.labels_)
                row[f"{label}'s clusters"] = model.n_clusters_
                row[f"{label}'s best level"] = best_level(classes, model)
            rows.append(row)
    mean = show(rows).loc["mean"]
    return [
        meets("graph, AMI", mean["graph"], least=0.715),
        meets("TCGL, AMI", mean["tcgl"], least=0.72),
        meets("graph's best level", mean["graph's best level"], least=0.725),
    ]


def embeddings():
    from evoc import EVoC

    domains = pd.read_csv(data_folder() / "embeddings/clinc.csv")["domain"].to_numpy()
    rows = []
    for name, rate in (("banking", 0), ("clinc", 0), ("debian", 0), ("clinc", 0.25)):
        whole = embedding_set(name)
        for seed in SEEDS:
            data, order = shuffled(whole, rate, seed)
            classes = whole.labels[order]
            c = len(set(classes))
            auto = fit(data, seed)
            given = fit(data, seed, c).labels_
            X = side_by_side(data)
            row = {
                "set": f"{name}, rate {rate}" if rate else name,
                "auto": ami(classes, auto.labels_),
                "its clusters": auto.n_clusters_,
                "EVoC": ami(classes, EVoC(random_state=seed).fit_predict(X)),
                "k given": ami(classes, given),
                "k-means": ami(classes, KMeans(c, random_state=seed).fit_predict(X)),
                "ARI, k given": ari(classes, given),
                "best level": best_level(classes, auto),
                "with domains": best_level(domains[order], auto) if name == "clinc" else np.nan,
            }
            rows.append(row)
    table = show(rows)
    mean = table.loc["mean"]
    return [
        meets("auto's lead over EVoC", mean["auto"] - mean["EVoC"], least=0),
        meets("k given", mean["k given"], least=0.765),
        meets("debian's ARI", table.loc["debian", "ARI, k given"], least=0.38),
        meets("clinc's intents", table.loc["clinc", "best level"], least=0.83),
        meets("clinc's domains", table.loc["clinc", "with domains"], least=0.55),
    ]


def models():
    """Compare both of a set's models with each alone."""
    rows = []
    for name in ("banking", "clinc"):
        whole = embedding_set(name)
        for seed in SEEDS:
            data, order = shuffled(whole, 0, seed)
            classes = whole.labels[order]
            inputs = {"MiniLM": data.views[:1], "WordLlama": data.views[1:], "both": data.views}
            labels = {key: fit(X, seed, len(set(classes))).labels_ for key, X in inputs.items()}
            rows.append({"set": name} | {key: ami(classes, each) for key, each in labels.items()})
    table = show(rows)
    return [meets("both less the better", (table["both"] - table["MiniLM"]).min(), least=-0.02)]


def gaussians():
    rows = []
    counts = []
    for seed in SEEDS:
        random = np.random.default_rng(seed)
        classes = random.integers(10, size=8000)
        centres = random.normal(0, 0.35, (3, 10, 32))
        views = [view[classes] + random.normal(size=(8000, 32)) for view in centres]
        model = fit(views, seed)
        k_means = KMeans(10, n_init=10, random_state=seed).fit_predict(np.hstack(views))
        scores = {"auto": ari(classes, model.labels_), "k-means, k given": ari(classes, k_means)}
        rows.append({"set": "ten Gaussians", "clusters": model.n_clusters_} | scores)
        for n, n_views in ((600, 2), (2000, 1), (8000, 3)):
            for width in (4, 32):
                noise = list(random.normal(size=(n_views, n, width)))
                counts.append(fit(noise, seed).n_clusters_)
    return [
        meets("ARI", show(rows).loc["mean", "auto"], least=0.84),
        meets("the most clusters in noise", max(counts), most=1),
    ]


if __name__ == "__main__":
    warnings.simplefilter("ignore", dmvc.DataWarning)
    parts = {part.__name__: part for part in (bench, embeddings, models, gaussians)}
    with threadpool_limits(1):
        verdicts = [met for name in sys.argv[1:] or parts for met in parts[name]()]
    sys.exit(not all(verdicts))
