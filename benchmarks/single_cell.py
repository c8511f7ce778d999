"""Single cells: python benchmarks/single_cell.py [PART ...].

The parts are accuracy, peers, speed, batches, mosaic, queries, imputation and scale. `peers` and
`speed` need scanpy, igraph and muon, and `batches` and `queries` harmonypy; scanpy 1.11 needs
`pynndescent<0.7`. `scale` needs 4 GB in the temporary folder. Times are CPU seconds on one thread.
"""

import logging
import sys
import tempfile
import time
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from common import best_f1, data_folder, meets, print_table, run_python
from scipy import sparse
from sklearn.metrics import adjusted_rand_score
from threadpoolctl import threadpool_limits

import dmvc
from dmvc.data.views import LazyView, to_dense
from dmvc.trials.masks import random_mask

#: The least ARI of graph clustering on each set.
LEAST_ARI = {
    "cite_inhouse": 0.89,
    "cite_mosaic": 0.77,
    "snare_cortex": 0.40,
    "scicar_kidney": 0.48,
    "multiome_pbmc": 0.56,
}
SEEDS = range(3)
LOCAL = {"executor": "local", "n_threads": 1}


@cache
def load(name):
    return dmvc.load(data_folder() / "singlecell" / f"{name}.h5mu", labels="celltype")


def shuffled(name, seed):
    """Return a set in a random order without its types, the types, and their number."""
    data = load(name).take(np.random.default_rng(seed).permutation(load(name).n_samples))
    types, names = pd.factorize(data.labels)
    return data.replace(labels=None, obs=None), types, len(names)


def rare_found(types, labels):
    """Count the types under 2% that some cluster matches with an F1 of 0.5."""
    is_rare = np.bincount(types)[np.unique(types)] < 0.02 * len(types)
    return int(np.sum(best_f1(types, labels)[is_rare] >= 0.5))


@cache
def graph_scores(name):
    """Return the mean ARI and the mean number of rare types found."""
    scores = []
    for seed in SEEDS:
        data, types, c = shuffled(name, seed)
        labels = dmvc.GraphClustering(c, random_state=seed, **LOCAL).fit_predict(data)
        scores.append((adjusted_rand_score(types, labels), rare_found(types, labels)))
    return np.mean(scores, axis=0)


def accuracy():
    rows = []
    for name in LEAST_ARI:
        scores = []
        for seed in SEEDS:
            data, types, c = shuffled(name, seed)
            options = LOCAL | {"random_state": seed}
            third = np.nan
            if data.mask.all():
                mask = random_mask(len(types), 2, 1 / 3, seed)
                labels = dmvc.GraphClustering(c, **options).fit_predict(data, mask=mask)
                third = adjusted_rand_score(types, labels)
            tcgl = adjusted_rand_score(types, dmvc.TCGL(c, **options).fit_predict(data))
            auto = dmvc.GraphClustering(**options).fit(data)
            scores.append((third, tcgl, adjusted_rand_score(types, auto.labels_), auto.n_clusters_))
        rows.append([graph_scores(name)[0], *np.mean(scores, axis=0), c])
    header = ["Set", "Graph", "Graph, rate 1/3", "TCGL", "Graph, auto", "Its clusters", "Types"]
    print_table(header, [[n, *np.round(row, 2)] for n, row in zip(LEAST_ARI, rows, strict=True)])
    graph, third, tcgl, auto, _, _ = np.transpose(rows)
    return [
        meets("graph, mean ARI", graph.mean(), least=0.72),
        meets("least margin of a set over its bound", min(graph - [*LEAST_ARI.values()]), least=0),
        meets("graph at rate 1/3", np.nanmean(third), least=0.56),
        meets("TCGL, mean ARI", tcgl.mean(), least=0.64),
        meets("graph with auto, mean ARI", auto.mean(), least=0.6),
    ]


def scanpy_components(data, v, seed):
    """Prepare a view's observed cells as scanpy's and muon's tutorials do."""
    import anndata
    import muon
    import scanpy as sc

    rows = np.flatnonzero(data.mask[:, v])
    X = data.views[v][rows]
    name = data.view_names[v]
    cells = anndata.AnnData(sparse.csr_matrix(X, dtype=np.float32))
    if X.min() < 0:
        cells.obsm["Z"] = X[:, :30] if name == "rna" else X[:, 1:31]
    elif name == "atac":
        sc.pp.filter_genes(cells, min_cells=1)
        muon.atac.pp.tfidf(cells)
        muon.atac.tl.lsi(cells, n_comps=31)
        cells.obsm["Z"] = cells.obsm["X_lsi"][:, 1:]
    else:
        if name == "adt":
            muon.prot.pp.clr(cells, axis=1)
        elif not (cells.X.data % 1).any():
            sc.pp.normalize_total(cells)
            sc.pp.log1p(cells)
        if cells.n_vars > 2000:
            sc.pp.highly_variable_genes(cells, n_top_genes=2000, subset=True)
        sc.pp.scale(cells, max_value=10)
        sc.pp.pca(cells, min(30, cells.n_vars - 1), random_state=seed)
        cells.obsm["Z"] = cells.obsm["X_pca"]
    return cells


def leiden(cells, seed, n_clusters=None, **options):
    """Run Leiden once, or until its resolution gives the number of clusters."""
    import scanpy as sc

    options |= {"flavor": "igraph", "n_iterations": 2, "random_state": seed}
    resolution = 1.0
    found = []
    for _ in range(8 if n_clusters else 1):
        sc.tl.leiden(cells, resolution, **options)
        found.append(cells.obs["leiden"].cat.codes.to_numpy())
        count = found[-1].max() + 1
        if count == n_clusters:
            break
        resolution *= ((n_clusters or count) / count) ** 1.5
    return min(found, key=lambda labels: abs(labels.max() + 1 - (n_clusters or 0)))


def joined_leiden(data, seed, n_clusters=None, views=(0, 1)):
    """Cluster the views' components side by side. A missing view counts as its mean."""
    import anndata
    import scanpy as sc

    parts = []
    for v in views:
        Z = scanpy_components(data, v, seed).obsm["Z"]
        parts.append(np.zeros((data.n_samples, Z.shape[1]), np.float32))
        parts[-1][data.mask[:, v]] = Z / np.linalg.norm(Z.std(axis=0))
    cells = anndata.AnnData(np.hstack(parts))
    sc.pp.neighbors(cells, use_rep="X", random_state=seed)
    return leiden(cells, seed, n_clusters)


def wnn(data, seed):
    import muon
    import scanpy as sc

    modalities = {name: scanpy_components(data, v, seed) for v, name in enumerate(data.view_names)}
    for name, cells in modalities.items():
        cells.var_names = name + cells.var_names
        sc.pp.neighbors(cells, use_rep="Z", random_state=seed)
    both = muon.MuData(modalities)
    muon.pp.neighbors(both, random_state=seed)
    return leiden(both, seed, adjacency=both.obsp["connectivities"])


def peers():
    rows = []
    for name in LEAST_ARI:
        scores = []
        for seed in SEEDS:
            data, types, c = shuffled(name, seed)
            joined = adjusted_rand_score(types, joined_leiden(data, seed, c))
            has = np.flatnonzero(data.mask[:, 0])
            alone = joined_leiden(data.take(has), seed, c, views=[0])
            scores.append(
                (joined, adjusted_rand_score(types[has], alone), rare_found(types[has], alone))
            )
        rows.append([*graph_scores(name), *np.mean(scores, axis=0)])
    header = ["Set", "Graph", "Rare types", "Joined, Leiden", "RNA, Leiden", "Its rare types"]
    print_table(header, [[n, *np.round(row, 2)] for n, row in zip(LEAST_ARI, rows, strict=True)])
    print("mean ARI:", np.mean(rows, axis=0)[[0, 2, 3]].round(2))
    totals = np.sum(rows, axis=0)
    return [meets("rare types found", totals[1], least=round(totals[4], 2))]


def speed():
    data, _, c = shuffled("snare_cortex", 0)
    works = {
        "dmvc": lambda: dmvc.GraphClustering(c, **LOCAL).fit(data),
        "scanpy": lambda: joined_leiden(data, 0),
        "muon": lambda: wnn(data, 0),
    }
    seconds = {name: [] for name in works}
    for _ in range(3):  # the first round warms up
        for name, work in works.items():
            start = time.process_time()
            work()
            seconds[name].append(time.process_time() - start)
    own, scanpy, muon = (min(each[1:]) for each in seconds.values())
    print(f"CPU seconds: dmvc {own:.1f}, scanpy {scanpy:.1f}, muon {muon:.1f}")
    return [
        meets("dmvc / scanpy", own / scanpy, most=0.5),
        meets("dmvc / muon", own / muon, most=0.2),
    ]


def batch_cases():
    """Yield a name, a view's counts, its kind, the batches and the types."""
    mosaic = load("cite_mosaic")
    random = np.random.default_rng(1)
    for v, kind in enumerate(mosaic.view_names):
        has = np.flatnonzero(mosaic.mask[:, v])
        X = mosaic.views[v][has]
        types = mosaic.labels[has]
        batch = pd.factorize(mosaic.obs["batch"].iloc[has], sort=True)[0]
        yield f"cite_mosaic {kind}", X, kind, batch, types
        kept = np.flatnonzero(types != np.array(["Mono", "CD4 T", ""])[batch])
        yield "the same, two batches lack a type", X[kept], kind, batch[kept], types[kept]
    cortex = load("snare_cortex").take(np.arange(5000, 10000))
    types = pd.factorize(cortex.labels)[0]
    largest = np.argsort(-np.bincount(types))
    for name, owned in (("snare_cortex rna, thinned by batch", 0), ("three types in one each", 3)):
        batch = random.integers(3, size=5000)
        for b in range(owned):
            batch[types == largest[2 * b + 1]] = b
        shape = (3, types.max() + 1, cortex.views[0].shape[1])
        loss = 1.2 * random.normal(size=(3, 1, shape[2])) + 0.6 * random.normal(size=shape)
        X = random.binomial(cortex.views[0].toarray().astype(int), np.exp(-abs(loss))[batch, types])
        yield name, X, "rna", batch, types


def purity_and_mixing(Z, batch, types):
    """Of 15 neighbours: the share of the same type, and of those, other batches over their due."""
    from sklearn.neighbors import NearestNeighbors

    near = NearestNeighbors(n_neighbors=15, metric="cosine").fit(Z).kneighbors()[1]
    types = pd.factorize(types)[0]
    table = pd.crosstab(types, batch).to_numpy()
    same = types[near] == types[:, None]
    due = 1 - table[types, batch] / table.sum(axis=1)[types]
    return same.mean(), np.sum(same & (batch[near] != batch[:, None])) / (same.sum(axis=1) @ due)


def components(X, kind, batch):
    """Return a view's prepared components, before its rows were scaled to length 1."""
    rows = dmvc.preprocess(dmvc.Dataset([X], batches=batch), kind).views[0]
    return rows[:, :-1] / rows[:, -1:]


def with_harmony(Z, batch):
    import harmonypy

    logging.disable(logging.INFO)
    table = pd.DataFrame({"batch": batch.astype(str)})
    corrected = np.asarray(harmonypy.run_harmony(Z, table, "batch", verbose=False).Z_corr)
    return corrected if corrected.shape == Z.shape else corrected.T


def batches():
    names = []
    scores = []
    for name, X, kind, batch, types in batch_cases():
        raw = components(X, kind, None)
        own = components(X, kind, batch)
        centred = raw - pd.DataFrame(raw).groupby(batch).transform("mean").to_numpy()
        harmony = with_harmony(raw, batch)
        scores.append([purity_and_mixing(Z, batch, types) for Z in (raw, centred, harmony, own)])
        names.append(name)
    mean = np.mean(scores, axis=0)
    scores.append(mean)
    cells = [[f"{purity:.3f} / {mixing:.2f}" for purity, mixing in row] for row in scores]
    rows = [[name, *row] for name, row in zip([*names, "mean"], cells, strict=True)]
    print_table(["Purity / mixing", "Uncorrected", "Centred", "harmonypy", "dmvc"], rows)
    gains = mean[3] - mean[2]
    return [
        meets("purity less harmonypy's", gains[0], least=-0.01),
        meets("mixing less harmonypy's", gains[1], least=-0.02),
    ]


def mosaic():
    """Cluster a run that has RNA and antibodies with one that has RNA alone."""
    files = [data_folder() / f"batches/{name}.h5mu" for name in ("pbmc10k", "pbmc5k")]
    whole = dmvc.load(files, batch="run")
    rows = []
    for seed in SEEDS:
        data = whole.take(np.random.default_rng(seed).permutation(whole.n_samples))
        types = data.obs["celltype"]
        has_both = data.mask.all(axis=1)
        for k in (28, "auto"):
            model = dmvc.GraphClustering(k, random_state=seed, **LOCAL).fit(data.replace(obs=None))
            labels = model.labels_
            sizes = np.bincount(labels)
            shares = np.bincount(labels, has_both) / sizes
            to_both = model.affinity_ @ has_both
            row = {
                "k": k,
                "Clusters": len(sizes),
                "Links to RNA alone": (1 - to_both[has_both].mean()) / (1 - has_both.mean()),
                "Links from it": to_both[~has_both].mean() / has_both.mean(),
                "In clusters of one run": sizes[abs(shares - 0.5) > 0.45].sum() / len(labels),
                "ARI": adjusted_rand_score(types.dropna(), labels[types.notna()]),
            }
            rows.append(row)
    table = pd.DataFrame(rows).groupby("k", sort=False).mean()
    print_table(["k", *table], [[k, *row.round(3)] for k, row in table.iterrows()])
    return [
        meets("links across the runs over their due", table.iloc[:, 1:3].min(axis=None), least=0.6),
        meets("% in clusters of one run", 100 * table["In clusters of one run"].max(), most=3),
    ]


def transferred(model, known, query):
    """Return a query's types without and with its batch named."""
    return [model.predict(each, types=known) for each in (query.replace(batches=None), query)]


def queries():
    """Transfer types from one batch to others. A cell that gets none counts as wrong."""
    from sklearn.neighbors import KNeighborsClassifier

    data = dmvc.load(data_folder() / "batches/asap_adt.h5ad", batch="batch")
    types = data.obs["coarse_cluster"].to_numpy(str)
    batch = np.asarray(data.batches, str)

    def fitted(rows):
        reference = data.take(rows).replace(batches=None)
        return dmvc.GraphClustering(8, **LOCAL).fit(reference), types[rows]

    first = np.flatnonzero(batch == "b1")
    reference = fitted(first)
    rows = []
    for name in ("b2", "b3", "b4"):
        own = np.flatnonzero(batch == name)
        plain, named = transferred(*reference, data.take(own))
        both = np.r_[first, own]
        Z = with_harmony(components(data.take(both).views[0], "adt", None), batch[both])
        voter = KNeighborsClassifier(15).fit(Z[: len(first)], types[first])
        shares = [np.mean(each == types[own]) for each in (plain, named)]
        rows.append([*shares, pd.isna(named).mean(), voter.score(Z[len(first) :], types[own])])
    header = ["b1 to", "No batch named", "Named", "Unassigned", "harmonypy on both"]
    print_table(header, [[f"b{b + 2}", *np.round(row, 3)] for b, row in enumerate(rows)])

    last = np.flatnonzero(batch == "b4")
    without, known = fitted(first[types[first] != "Bcell"])
    found = without.predict(data.take(last), types=known)
    for name in np.unique(types):
        alone = transferred(*reference, data.take(last[types[last] == name]))
        print(f"b4's {name} alone, right:", *(np.mean(each == name).round(2) for each in alone))
    return [
        meets("b4, % right", 100 * rows[2][1], least=88),
        meets("b2 and b3, % right", 100 * min(rows[0][1], rows[1][1]), least=93.5),
        meets(
            "b4's B cells where b1 lacks them, % unassigned",
            100 * pd.isna(found[types[last] == "Bcell"]).mean(),
            least=80,
        ),
        stimulated_monocytes(),
    ]


def stimulated_monocytes():
    """The file has no types, so the clusters of both batches, fitted together, stand for them."""
    data = dmvc.load(data_folder() / "batches/kang_ifnb.h5ad", batch="batch")
    types = dmvc.GraphClustering(9, **LOCAL).fit_predict(data)
    marker = data.views[0][:][:, [list(data.feature_names[0]).index("CD14")]].toarray()[:, 0]
    monocytes = np.bincount(types, marker > 0).argmax()
    is_control = np.asarray(data.batches, str) == "ctrl"
    model = dmvc.GraphClustering(8, **LOCAL).fit(data.take(is_control).replace(batches=None))
    found = transferred(model, types[is_control], data.take(~is_control))
    plain, named = (np.mean(each[types[~is_control] == monocytes] == monocytes) for each in found)
    print(f"kang_ifnb with no batch named: {100 * plain:.0f}%")
    return meets("kang_ifnb, % of stimulated CD14 monocytes right", 100 * named, least=80)


def imputation():
    """Hide the antibodies of a third of the cells, in the fit or as new cells."""
    from sklearn.neighbors import KNeighborsRegressor

    rows = []
    for name in ("batches/pbmc10k", "singlecell/cite_inhouse", "singlecell/cite_mosaic"):
        data = dmvc.load(data_folder() / f"{name}.h5mu")
        data = data.take(np.random.default_rng(0).permutation(np.flatnonzero(data.mask.all(1))))
        is_hidden = np.arange(data.n_samples) % 3 == 0
        data = data.replace(mask=np.column_stack([np.ones_like(is_hidden), ~is_hidden]))
        logs = np.log1p(to_dense(data.views[1]))
        row = []
        for fitted in (data, data.take(~is_hidden)):
            model = dmvc.GraphClustering(8, **LOCAL).fit(fitted)
            found = dmvc.impute(model, data, views="adt").data.views[1][:][is_hidden]
            # The baseline gets the same components, but not the learned metric.
            preparation = dmvc.preprocess(fitted).preprocessing.preparations[0]
            rna = preparation.apply(data.views[0], np.full(data.n_samples, -1))
            near = KNeighborsRegressor(20).fit(rna[~is_hidden], logs[~is_hidden])
            for each in (np.log1p(found), near.predict(rna[is_hidden])):
                row.append(np.mean((each - logs[is_hidden]) ** 2) / logs[is_hidden].var(0).mean())
        rows.append([name.partition("/")[2], *np.round(row, 3)])
    print_table(["Set", "In the fit", "20 neighbours", "New cells", "20 neighbours"], rows)
    worst = max(max(row[1] / row[2], row[3] / row[4]) for row in rows)
    return [meets("largest error over that of 20 neighbours", worst, most=1)]


class Counts(LazyView):
    """Simulated counts, drawn as they are read. A type has eight times the rate in 5% of them."""

    def __init__(self, types, present, width, depth, spread):
        random = np.random.default_rng(width)
        rates = random.lognormal(0, spread, width) * np.where(
            random.random((20, width)) < 0.05, 8, 1
        )
        self.urns = np.array([random.choice(width, 2**19, p=p / p.sum()) for p in rates], np.int32)
        self.types = types
        self.depths = present * depth * random.lognormal(0, 0.4, len(types))
        self.shape = (len(types), width)
        self.dtype = np.dtype(np.float32)
        self.nnz = int(self.depths.sum())

    def read(self, start, stop):
        counts = self.depths[start:stop].astype(int)
        random = np.random.default_rng(start)
        reads = random.integers(2**19, size=counts.sum())
        parts = (
            np.ones(len(reads), np.float32),
            self.urns[self.types[start:stop].repeat(counts), reads],
        )
        rows = sparse.csr_array((*parts, np.r_[0, counts.cumsum()]), (len(counts), self.shape[1]))
        rows.sum_duplicates()
        return rows


def scale():
    rows = []
    for n in (50_000, 500_000):
        shares = np.geomspace(1, 0.02, 20)
        types = np.random.default_rng(0).choice(20, n, p=shares / shares.sum())
        mask = random_mask(n, 2, 1 / 3, 0)
        views = {
            "rna": Counts(types, mask[:, 0], 20_000, 600, 2.0),
            "atac": Counts(types, mask[:, 1], 100_000, 600, 0.7),
        }
        with tempfile.TemporaryDirectory() as folder:
            store = Path(folder) / "cells.zarr"
            out = Path(folder) / "out"
            stored = dmvc.convert(dmvc.Dataset(views, mask=mask), store)
            entries = sum(view.nnz for view in stored.views)
            options = ["--method", "graph", "--memory", "2GB", "--threads", 1]
            usage = run_python("-m", "dmvc", "cluster", store, "-k", 20, "-o", out, *options)
            ari = adjusted_rand_score(types, pd.read_csv(out / "labels.csv")["cluster"])
        rows.append([n, entries, round(usage.cpu_seconds), round(usage.peak_bytes / 1e9, 2), ari])
        print(rows[-1], flush=True)
    print_table(["Cells", "Stored counts", "CPU seconds", "Peak GB", "ARI"], rows)
    return [
        meets("time of ten times the cells", rows[1][2] / rows[0][2], most=12),
        meets("peak GB", rows[1][3], most=2),
    ]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    parts = {
        part.__name__: part
        for part in (accuracy, peers, speed, batches, mosaic, queries, imputation, scale)
    }
    with threadpool_limits(1):
        results = [met for name in sys.argv[1:] or parts for met in parts[name]()]
    sys.exit(not all(results))
