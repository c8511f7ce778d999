"""Compare with release 2: python benchmarks/earlier.py FOLDER [PART ...].

FOLDER holds that release's source. The parts are missing, times, million and held_out, of which the
last needs Fashion-MNIST; see peers.py. Times are CPU seconds on one thread, after a warm-up.
"""

import sys
from functools import partial

import numpy as np
import pandas as pd
from accuracy import larger_sets, mean_acc, twelve_sets
from common import ROOT, cpu_timed, embedding_set, in_version, meets, planted, print_table, shuffled
from peers import fashion_views

import dmvc
from dmvc.trials.metrics import score

METHODS = {"tcgl": dmvc.TCGL, "graph": dmvc.GraphClustering}


def both(earlier, function):
    """Return what a function gives, as {column: {row: figure}}, here and in the earlier version."""
    now, before = (pd.DataFrame(in_version(source, function)) for source in (ROOT, earlier))
    table = pd.concat([now, before.add_suffix(", before")], axis=1)
    print_table(["", *table], [[name, *row.round(2)] for name, row in table.iterrows()])
    return now, before


def accuracies():
    table = mean_acc(twelve_sets(), ["dataset", "method"], list(METHODS), [0.45])
    return table[0.45].unstack().to_dict()


def missing(earlier):
    """Compare each of the twelve sets at rate 0.45 with the better of the earlier methods."""
    now, before = both(earlier, accuracies)
    print("means before:", before.mean().round(1).to_dict())
    losses = now.rsub(before.max(axis=1), axis=0).max()
    return [meets(f"{name}, most points lost", loss, most=5.5) for name, loss in losses.items()]


def fit_seconds(method, data, n_clusters):
    return cpu_timed(partial(METHODS[method](n_clusters, n_threads=1).fit, data))[0]


def simulated(n_samples, rate=0.3):
    random = np.random.default_rng(0)
    data = planted(random.integers(10, size=n_samples), 0.8, random, 0)
    return dmvc.Dataset(data.views, mask=data.mask if rate else None)


def warm_up():
    for method in METHODS:
        for n in (500, 25_000):
            fit_seconds(method, simulated(n), 10)
        for data in (shuffled(twelve_sets()["3sources"], rate, 0)[0] for rate in (0, 0.3)):
            fit_seconds(method, data, 6)


def public_seconds():
    warm_up()
    seconds = {}
    for rate in (0, 0.3):
        seconds[rate] = {}
        for name, sets in (("twelve", twelve_sets()), ("two larger", larger_sets())):
            inputs = [(shuffled(each, rate, 0)[0], len(set(each.labels))) for each in sets.values()]
            for method in METHODS:
                total = sum(fit_seconds(method, *each) for each in inputs)
                seconds[rate][f"{method}, {name} sets"] = total
    return seconds


def times(earlier):
    now, before = both(earlier, public_seconds)
    ratios = now.sum() / before.sum()
    return [
        meets("time at rate 0 over the earlier", ratios["0"], most=1.45),
        meets("time at rate 0.3 over the earlier", ratios["0.3"], most=1.6),
    ]


def million_seconds():
    fit_seconds("graph", simulated(25_000), 10)
    return {rate: {"graph": fit_seconds("graph", simulated(10**6, rate), 10)} for rate in (0, 0.3)}


def million(earlier):
    now, before = both(earlier, million_seconds)
    ratios = (now / before).squeeze()
    return [
        meets("time at rate 0 over the earlier", ratios["0"], most=1.3),
        meets("time at rate 0.3 over the earlier", ratios["0.3"], most=1.3),
    ]


def held_out_accuracies():
    """Return the ACC of a fifth of the rows, in a fit of the others and by its `predict`."""
    found = {"fitted": {}, "held out": {}}
    clinc = embedding_set("clinc")
    clinc = clinc.replace(views=[view[:].astype(np.float32) for view in clinc.views])
    sets = {"hdigit": larger_sets()["hdigit"], "clinc": clinc}
    for name, whole in (sets | {"Fashion-MNIST": fashion_views()}).items():
        data, order = shuffled(whole, 0, 0)
        classes = whole.labels[order]
        n = len(classes) // 5
        model = dmvc.GraphClustering(len(set(classes)), n_threads=1).fit(data.take(slice(n, None)))
        found["fitted"][name] = 100 * score(classes[n:], model.labels_)["acc"]
        found["held out"][name] = (
            100 * score(classes[:n], model.predict(data.take(slice(n))))["acc"]
        )
    return found


def held_out(earlier):
    now, before = both(earlier, held_out_accuracies)
    # The two fits differ too, so each `predict` is held against its own fit.
    gains = now - before
    return [meets("most points lost", (gains["fitted"] - gains["held out"]).max(), most=0.5)]


if __name__ == "__main__":
    parts = {part.__name__: part for part in (missing, times, million, held_out)}
    verdicts = [met for name in sys.argv[2:] or parts for met in parts[name](sys.argv[1])]
    sys.exit(not all(verdicts))
