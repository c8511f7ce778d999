"""Graph clustering's accuracy and speed, beside TCGL and other libraries.

python benchmarks/graph.py [protocol] [larger] [search] [rare] [many] [fashion] [collapses] [views]

Times are CPU seconds on one thread, after a warm-up. `many` needs faiss-cpu, and `fashion` needs
pynndescent, igraph and Fashion-MNIST; see peers.py.
"""

import sys
import warnings
from functools import partial

import numpy as np
from accuracy import BASELINES, larger_sets, mean_acc, show, twelve_sets
from common import best_f1, cpu_timed, data_folder, meets, planted, print_table
from peers import fashion_views, incomplete, scaled
from sklearn.decomposition import PCA
from threadpoolctl import threadpool_limits

import dmvc
from dmvc.trials.metrics import score

SEEDS = range(3)
BOTH = {"graph": dmvc.GraphClustering, "tcgl": dmvc.TCGL}


def acc(data, labels):
    return 100 * score(data.labels, labels)["acc"]


def simulated(sizes, seed):
    random = np.random.default_rng(seed)
    return planted(random.permutation(np.repeat(np.arange(len(sizes)), sizes)), 1, random, seed)


def fit(data, n_clusters, seed=0, method="graph"):
    return BOTH[method](n_clusters, random_state=seed, n_threads=1).fit_predict(data)


def protocol():
    show(table := mean_acc(twelve_sets(), ["method", "dataset"], list(BOTH), [0, 0.3, 0.45]))
    show(means := table.groupby("method").mean())
    least = {("graph", 0): 87.3, ("graph", 0.3): 83.7, ("graph", 0.45): 79}
    least |= {("tcgl", 0): 88.3, ("tcgl", 0.3): 84.5, ("tcgl", 0.45): 79}
    return [meets(f"{m} at rate {r}", means.loc[m, r], least=x) for (m, r), x in least.items()]


def larger():
    show(table := mean_acc(larger_sets(), ["dataset", "method"], list(BOTH)))
    return [
        meets("hdigit at rate 0.3", table.loc["hdigit", "graph"][0.3], least=95),
        meets("scene15 at rate 0", table.loc["scene15", "graph"][0], least=48),
    ]


def search():
    data = incomplete(dmvc.load(data_folder() / "larger/hdigit.mat"))
    prepared = dmvc.weigh_views(dmvc.preprocess(data), 10)
    (slow, exact), (fast, found) = (
        cpu_timed(partial(dmvc.neighbor_graph, prepared, search=how)) for how in ("exact", "index")
    )
    print(f"hdigit: exact {slow:.1f} s, index {fast:.1f} s")
    share = 100 * exact.multiply(found > 0).sum() / exact.sum()
    return [meets("per cent of the exact graph's weight", share, least=95)]


def rare():
    rows = []
    for method, seed in [*(("graph", seed) for seed in SEEDS), ("tcgl", 0)]:
        data = simulated([9950] * 10 + [100] * 5, seed)
        seconds, labels = cpu_timed(partial(fit, data, 15, seed, method))
        f1 = best_f1(data.labels, labels)[10:]
        rows.append([method, seed, round(seconds, 1), np.sum(f1 >= 0.9), f1.min().round(2)])
    print_table(["", "seed", "seconds", "groups found", "lowest F1"], rows)
    return [meets("lowest F1 of a rare group", min(row[-1] for row in rows[:-1]), least=0.9)]


def many():
    import faiss

    faiss.omp_set_num_threads(1)

    def k_means(X, seed):
        (model := faiss.Kmeans(X.shape[1], 1000, niter=25, seed=seed)).train(X)
        return model.assign(X)[1]

    runs = []
    for seed in SEEDS:
        data = simulated([100] * 1000, seed)
        filled = np.hstack(scaled(data, 0.0)).astype(np.float32)
        both = cpu_timed(partial(fit, data, 1000, seed)), cpu_timed(partial(k_means, filled, seed))
        runs.append([(seconds, acc(data, labels)) for seconds, labels in both])
    return _against(runs, "faiss k-means", 96, 3)


def fashion():
    import igraph
    from pynndescent import NNDescent

    def link(data, seed):
        views = scaled(data, 0.0)
        X = np.hstack([PCA(30, random_state=seed).fit_transform(view) for view in views])
        near = NNDescent(X, n_neighbors=16, n_jobs=1, random_state=seed).neighbor_graph[0][:, 1:]
        edges = np.column_stack([np.arange(len(X)).repeat(15), near.ravel()])
        return igraph.Graph(len(X), edges.tolist())

    def leiden(graph, resolution):
        return np.array(graph.community_leiden("modularity", resolution=resolution).membership)

    whole, runs, resolution = fashion_views(), [], 0.05
    link(incomplete(whole).take(slice(5000)), 0)
    for seed in SEEDS:
        data = incomplete(whole, seed)
        ours, labels = cpu_timed(partial(fit, data, 10, seed))
        linking, graph = cpu_timed(partial(link, data, seed))
        # The peer is charged for one run of Leiden, and not for finding its resolution.
        for _ in range(5):
            cutting, found = cpu_timed(partial(leiden, graph, resolution))
            if (count := np.sum(np.bincount(found) >= 5)) == 10:
                break
            resolution *= (10 / count) ** 2.5
        runs.append([(ours, acc(data, labels)), (linking + cutting, acc(data, found))])
        print(f"seed {seed}: the peer has {count} communities")
    return _against(runs, "PCA, pynndescent and Leiden", 62, 2.3)


def _against(runs, peer, least_acc, most_time):
    ours, theirs = np.mean(runs, axis=0)
    print_table(["", "seconds", "ACC"], [["graph", *ours.round(1)], [peer, *theirs.round(1)]])
    return [
        meets("ACC", ours[1], least=least_acc),
        meets("time over the peer's", ours[0] / theirs[0], most=most_time),
    ]


def collapses():
    sets = {name: dmvc.load(data_folder() / f"networks/{name}.mat") for name in ("acm", "cora")}
    words, links = (sets["cora"].views[v] for v in (1, 0))
    sets["cora, one view of links"] = dmvc.Dataset([words, links], labels=sets["cora"].labels)
    show(table := mean_acc(sets, ["dataset", "method"], [*BOTH, BASELINES[0]], rates=[0]))
    met = []
    for method in BOTH:
        for name, least in zip(sets, (75, 65, 65), strict=True):
            met.append(meets(f"{method} on {name}", table.loc[name, method][0], least=least))
        worst = min(
            _on_a_line(method, *size, seed) for size in ((200, 30), (1000, 40)) for seed in SEEDS
        )
        met.append(meets(f"{method}'s lowest ARI on a line", worst, least=0.95))
    return met


def _on_a_line(method, width, gap, seed):
    random = np.random.default_rng(seed)
    y, directions = random.integers(4, size=400), random.normal(size=(2, width)) / np.sqrt(width)
    views = [np.outer(gap * y, u) + random.normal(size=(400, width)) for u in directions]
    return score(y, fit(views, 4, seed, method))["ari"]


def views():
    random, counts = np.random.default_rng(0), (20, 60, 200)
    y = np.arange(150) % 3
    data = [random.normal(size=(3, 10))[y] + random.normal(size=(150, 10)) for _ in range(200)]
    seconds = {m: [cpu_timed(partial(fit, data[:n], 3, 0, m))[0] for n in counts] for m in BOTH}
    print_table(["views", *counts], [[m, *np.round(row, 2)] for m, row in seconds.items()])
    return [meets("graph: 200 views over 20", seconds["graph"][2] / seconds["graph"][0], most=12)]


if __name__ == "__main__":
    warnings.simplefilter("ignore", dmvc.DataWarning)
    parts = (protocol, larger, search, rare, many, fashion, collapses, views)
    chosen = [part for part in parts if part.__name__ in sys.argv[1:]] or parts
    with threadpool_limits(1):
        for warm, method in ((6000, "graph"), (300, "graph"), (3500, "tcgl"), (300, "tcgl")):
            fit(simulated([warm // 3] * 3, 0), 3, method=method)
        verdicts = [met for part in chosen for met in part()]
    sys.exit(not all(verdicts))
