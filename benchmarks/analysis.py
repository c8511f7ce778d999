"""How good the explanation of a fit is, and what it costs.

python benchmarks/analysis.py [--parts names,tests,null,structure,stability,confidence,impute,page]

names       the share of clinc's 150 names that have a word stem of their cluster's main intent
tests       how often the sample sheet's tests reject at 0.05 where nothing differs
null        the same for structure_p, on single clouds: Gaussians, unit vectors and counts
structure   the public sets in which structure_p finds clusters
stability   the stability that debian's 10,000 samples are given, beside separate refits on 80%
confidence  the errors of the more confident half of the samples, at missing rate 0.3
impute      the errors of imputed views, at missing rate 0.3
page        the report on a million samples: its size, its time and its memory. It needs Chromium
"""

import argparse
import json
import re
import shutil
import sys
import tempfile
import time
import warnings
from collections import defaultdict
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from common import ROOT, data_folder, meets, planted, print_table, run_python
from scipy import stats
from scipy.optimize import linear_sum_assignment
from sklearn.metrics.cluster import adjusted_rand_score, contingency_matrix

sys.path.insert(0, str(ROOT))

import dmvc
from dmvc.analysis import refits, significance
from dmvc.analysis.neighbour_imputation import Scale
from dmvc.data.views import to_dense
from dmvc.methods.registry import make_estimator
from dmvc.trials.masks import random_mask

RATE = 0.3
ASSAYS = ["RNASeq2GeneNorm", "miRNASeqGene", "RPPAArray", "gistict", "Mutations"]


def explained(model, data, **options):
    return dmvc.explain(model.fit(data), data, n_resamples=0, with_map=False, **options)


def stems(text):
    """Return the words without the commonest English endings."""
    words = re.findall(r"[a-z0-9]+", text.lower())
    return {re.sub(r"(?<=\w{3})(ations?|ions?|ing|ed|es|s|e)$", "", word) for word in words}


def names(options):
    folder = data_folder() / "embeddings"
    data = dmvc.load(folder / "clinc.npz").replace(labels=None)
    sheet = pd.read_csv(folder / "clinc.csv")
    model = dmvc.GraphClustering(150)
    found = explained(model, data, sample_sheet=sheet[["text"]], text_column="text")
    intents = sheet["label"].groupby(model.labels_).agg(lambda own: own.mode()[0])
    pairs = zip(found.clusters["name"], intents, strict=True)
    share = np.mean([bool(stems(name) & stems(intent)) for name, intent in pairs])
    return meets("names that share a stem with their intent", share, least=0.7)


def tests(options):
    def table(random, clusters, n_values):
        weights = 1 / np.arange(1, n_values + 1) ** 2
        values = random.choice(n_values, len(clusters), p=weights / weights.sum())
        return significance.independence(stats.contingency.crosstab(values, clusters).count).p_value

    def ranks(random, clusters, filled):
        values = random.exponential(size=len(clusters)) * (random.random(len(clusters)) < filled)
        return significance.kruskal_wallis(values, clusters).p_value

    def survival(random, clusters, follow_up):
        death = random.exponential(size=len(clusters))
        leaving = follow_up * random.random(len(clusters))
        return significance.log_rank(np.minimum(death, leaving), death < leaving, clusters)[
            "p_value"
        ]

    sizes = {
        "3 of 100": [100] * 3,
        "60 and 8 of 3": [60] + [3] * 8,
        "200 and 60 of 2": [200] + [2] * 60,
    }
    cases = {
        "chi-squared, 3 values": (table, 3),
        "chi-squared, 60 values": (table, 60),
        "Kruskal-Wallis": (ranks, 1),
        "Kruskal-Wallis, 80% zeros": (ranks, 0.2),
        "log-rank": (survival, 2),
        "log-rank, clusters followed unequally": (survival, None),
    }
    # The level of a permutation test does not depend on the number of permutations.
    significance._MOST_PERMUTATIONS = 199
    random = np.random.default_rng(0)
    rates = np.zeros((len(cases), len(sizes)))
    for row, (draw, setting) in enumerate(cases.values()):
        for column, counts in enumerate(sizes.values()):
            clusters = np.repeat(np.arange(len(counts)), counts)
            given = setting or 1 + 2 * (clusters % 2)
            p = np.array([draw(random, clusters, given) for _ in range(1000)])
            rates[row, column] = np.mean(p <= 0.05)
    rows = [[name, *(f"{r:.1%}" for r in own)] for name, own in zip(cases, rates, strict=True)]
    print_table(["test", *sizes], rows)
    lowest = meets("lowest rate, %", 100 * rates.min(), least=2)
    return meets("highest rate, %", 100 * rates.max(), most=7) and lowest


def miniacc():
    paths = [data_folder() / "miniacc" / f"{name}.csv" for name in ASSAYS]
    return dmvc.load(*paths, id_prefix=12)


@mock.patch("dmvc.analysis.structure.N_ROTATIONS", 19)  # the level does not depend on it
def null(options):
    real = miniacc()
    logged = np.log1p(np.hstack(real.views[:2])[real.mask[:, :2].all(axis=1)])
    logged -= logged.mean(axis=0)

    def expression(random):
        joint = random.normal(size=(92, len(logged))) @ logged / np.sqrt(len(logged))
        return np.hsplit(joint, [real.views[0].shape[1]])

    def long_cloud(random):
        axis = 4 * random.normal(size=(120, 1))
        return [axis + random.normal(size=(120, 5)) for _ in range(3)]

    def sphere(random):
        return [random.normal(size=(60, 30)) for _ in range(2)]

    def unit_vectors(random):
        cloud = 0.1 + random.normal(size=(300, 128)) / np.arange(1, 129) ** 0.6
        return [cloud / np.linalg.norm(cloud, axis=1, keepdims=True)]

    def counts(random):
        programmes = random.normal(size=(300, 3)) @ random.normal(size=(3, 800))
        logs = random.normal(-1.5, 1.5, 800) + random.uniform(0.1, 0.2) * programmes
        depth = random.lognormal(0, 0.5, (300, 1))
        return [random.poisson(depth * np.exp(logs))]

    kinds = {unit_vectors: "embedding", counts: "rna"}
    rates = {}
    for draw in (expression, long_cloud, sphere, unit_vectors, counts):
        p = []
        for seed in range(options.draws):
            views = draw(np.random.default_rng(seed))
            rate = RATE * (seed % 2) if len(views) > 1 else 0
            mask = random_mask(len(views[0]), len(views), rate, seed)
            model = dmvc.GraphClustering(3, preprocess=kinds.get(draw, "auto"), random_state=seed)
            p.append(explained(model, dmvc.Dataset(views, mask=mask)).structure_p)
        rates[draw.__name__] = np.mean(np.array(p) <= 0.05)
    print_table(["cloud", "rejected"], [[name, f"{rate:.0%}"] for name, rate in rates.items()])
    return meets("highest rate, %", round(100 * max(rates.values()), 6), most=7)


def bench(rate, seed=0):
    """Yield each public set's name, its shuffled rows without their classes, and the classes."""
    for path in sorted((data_folder() / "bench").glob("*.mat")):
        data = dmvc.load(path)
        data = data.take(np.random.default_rng(seed).permutation(data.n_samples))
        if rate:
            data = data.replace(mask=random_mask(data.n_samples, data.n_views, rate, seed))
        yield path.stem, data.replace(labels=None), data.labels


def structure(options):
    p = {
        name: explained(dmvc.GraphClustering(len(np.unique(classes))), data).structure_p
        for name, data, classes in bench(0)
    }
    print_table(["set", "structure_p"], list(p.items()))
    n_found = sum(value < 0.05 for value in p.values())
    patients = explained(dmvc.TCGL("auto"), miniacc()).structure_p
    return meets("sets with clusters", n_found, least=10) & meets("miniacc", patients, most=0.049)


def stability(options):
    data = dmvc.load(data_folder() / "embeddings" / "debian.npz").replace(labels=None)
    model = dmvc.GraphClustering(41).fit(data)
    reported = np.mean(refits.resample(model, data, 3, lambda *_: None, "").ari)
    separate = []
    for seed in range(1, 4):
        rows = np.random.default_rng(seed).permutation(data.n_samples)[:8000]
        again = dmvc.GraphClustering(41, random_state=seed).fit(data.take(rows))
        separate.append(adjusted_rand_score(model.labels_[rows], again.labels_))
    print_table(
        ["ARI, reported", "separate refits"], [[f"{reported:.2f}", f"{np.mean(separate):.2f}"]]
    )
    return meets("their difference", abs(reported - np.mean(separate)), most=0.05)


def by_set(options, measure):
    """Return each public set's mean of ``measure(model, data, classes)`` over the seeds."""
    found = defaultdict(list)
    for seed in range(options.seeds):
        for name, data, classes in bench(RATE, seed):
            n_classes = len(np.unique(classes))
            model = make_estimator(options.method, n_clusters=n_classes, random_state=seed)
            found[name].append(measure(model.fit(data), data, classes))
    return {name: np.mean(values, axis=0) for name, values in found.items()}


def errors_by_confidence(model, data, classes):
    """Return the error rates of the more confident half and of the other."""
    table = contingency_matrix(model.labels_, classes)
    matched = np.full(len(table), -1)
    clusters, matches = linear_sum_assignment(table, maximize=True)
    matched[clusters] = matches
    wrong = matched[model.labels_] != np.unique(classes, return_inverse=True)[1]
    halves = np.array_split(wrong[np.argsort(-model.confidence_, kind="stable")], 2)
    return [half.mean() for half in halves]


def confidence(options):
    errors = by_set(options, errors_by_confidence)
    rows = [[name, f"{sure:.1%}", f"{unsure:.1%}"] for name, (sure, unsure) in errors.items()]
    print_table(["set", "error, confident half", "other half"], rows)
    halved = sum(sure <= unsure / 2 for sure, unsure in errors.values())
    return meets("sets where the confident half has half the errors", halved, least=9)


def imputation_errors(model, data, classes):
    """Return the squared error of `impute` and of plain neighbour averages, over the means'."""
    completed = dmvc.impute(model, data).data.views
    ratios = []
    scales = map(Scale.of, model.predictor.preprocessing.preparations)
    for view, filled, seen, scale in zip(data.views, completed, data.mask.T, scales, strict=True):
        truth = scale.forward(to_dense(view[:]))
        estimate = scale.forward(filled[:])
        donors = seen[model.anchor_indices_]
        mean = truth[seen].mean(axis=0)
        weights = abs(model.affinity_[~seen][:, donors])
        total = np.maximum(weights.sum(axis=1), 1e-30)[:, None]
        plain = mean + weights @ (truth[model.anchor_indices_[donors]] - mean) / total
        errors = [((each - truth[~seen]) ** 2).sum() for each in (estimate[~seen], plain, mean)]
        ratios.append(np.array(errors[:2]) / errors[2])
    return np.mean(ratios, axis=0)


def impute(options):
    errors = by_set(options, imputation_errors)
    rows = [[name, f"{ours:.3f}", f"{plain:.3f}"] for name, (ours, plain) in errors.items()]
    print_table(["set", "impute / means", "neighbours / means"], rows)
    better = sum(ours < 1 for ours, _ in errors.values())
    return meets("sets where impute beats the means", better, least=11)


#: Explains the run, and prints the CPU seconds of each stage.
_EXPLAIN = """
import collections, json, sys, time, pandas, dmvc
folder, memory = sys.argv[1:]
model = dmvc.load_model(f"{folder}/run", samples=False, memory=memory)
data = dmvc.load(f"{folder}/data.zarr")
sheet = pandas.read_parquet(f"{folder}/texts.parquet", dtype_backend="pyarrow")
seconds, last = collections.Counter(), ["checking the input", time.process_time()]
def enter(stage, *_):
    seconds[last[0]] += time.process_time() - last[1]
    last[:] = stage, time.process_time()
found = dmvc.explain(model, data, sample_sheet=sheet, text_column="text", progress=enter,
                     n_resamples=0)
enter("saving")
found.save(f"{folder}/run/explanation")
enter("")
print(json.dumps(seconds))
"""


def write_items(folder, n_samples, n_clusters):
    """Write planted samples, each with twelve words of which four are of its cluster."""
    random = np.random.default_rng(0)
    classes = random.integers(n_clusters, size=n_samples)
    data = planted(classes, 1.0, random, 0)
    dmvc.convert(data.replace(labels=None), folder / "data.zarr")
    letters = random.integers(ord("a"), ord("z") + 1, (20_000, 7), np.uint8)
    words = letters.view("S7").ravel().astype(str).astype(object)
    chosen = random.integers(len(words), size=(n_samples, 12))
    chosen[:, :4] = (8 * classes[:, None] + chosen[:, :4] % 8) % len(words)
    texts = [" ".join(words[row]) for row in chosen]
    pd.DataFrame({"text": texts}).to_parquet(folder / "texts.parquet")


def seconds_to_open(path):
    """Return the time until the map is painted: by the clock, and in the browser's processes."""
    from playwright.sync_api import sync_playwright

    flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        tab = browser.new_context(offline=True).new_page()
        session = browser.new_browser_cdp_session()

        def clocks():
            processes = session.send("SystemInfo.getProcessInfo")["processInfo"]
            return np.array([time.perf_counter(), sum(each["cpuTime"] for each in processes)])

        time.sleep(3)  # for the browser's own start
        start = clocks()
        tab.goto(path.as_uri())
        tab.wait_for_selector("#explorer:not([aria-busy])", timeout=120_000)
        tab.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
        return clocks() - start


def page(options):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_items(folder, options.samples, options.clusters)
        budget = ["--memory", f"{options.gigabytes}GB"]
        where = [folder / "data.zarr", "-o", folder / "run", "--no-explanation", *budget]
        fit = run_python(
            "-m", "dmvc", "cluster", "--method", "graph", "-k", options.clusters, *where
        )
        explaining = run_python("-c", _EXPLAIN, folder, budget[1])
        writing = run_python("-m", "dmvc", "report", folder / "run", *budget)
        path = folder / "run" / "report.html"
        megabytes = path.stat().st_size / 1e6
        opening, browser_seconds = seconds_to_open(path)
        if options.keep:
            shutil.copy(path, options.keep)
    stages = json.loads(explaining.output)
    seconds = {"the fit": fit.cpu_seconds, **stages, "the page": writing.cpu_seconds}
    seconds["the browser"] = browser_seconds
    print_table(["stage", "CPU seconds"], [[name, f"{s:.1f}"] for name, s in seconds.items()])
    added = stages["naming the clusters"] + stages["drawing the map"]
    peak = max(explaining.peak_bytes, writing.peak_bytes) / 1e9
    results = [
        meets("names, exemplars and the map, over the fit", added / fit.cpu_seconds, most=0.5),
        meets("peak GB", peak, most=options.gigabytes),
        meets("MB of the page", megabytes, most=25),
        meets("seconds to open it", opening, most=5),
    ]
    return all(results)


PARTS = {
    part.__name__: part
    for part in (names, tests, null, structure, stability, confidence, impute, page)
}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--parts", type=lambda text: text.split(","), default=list(PARTS))
    parser.add_argument("--method", default="tcgl", help="for confidence and impute")
    parser.add_argument("--seeds", type=int, default=1, help="for confidence and impute")
    parser.add_argument("--draws", type=int, default=100, help="clouds of each kind")
    parser.add_argument("--samples", type=int, default=1_000_000, help="for page")
    parser.add_argument("--clusters", type=int, default=100, help="for page")
    parser.add_argument("--gigabytes", type=float, default=1, help="the budget for page")
    parser.add_argument("--keep", type=Path, help="where to copy the page")
    options = parser.parse_args()
    warnings.simplefilter("ignore", dmvc.DataWarning)
    met = [PARTS[name](options) for name in options.parts]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
