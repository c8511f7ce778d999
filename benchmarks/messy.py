"""Measure outliers, wrong pairs and near-duplicates: ``python benchmarks/messy.py``."""

import sys
import warnings

import numpy as np
from common import data_folder, meets, print_table
from sklearn.metrics import roc_auc_score

import dmvc
from dmvc.data.views import to_dense
from dmvc.trials.metrics import score


def outliers() -> list[bool]:
    """Fit 3,600 of clinc's queries, and score the other 900 and the 500 that are out of scope."""
    files = [np.load(data_folder() / f"embeddings/{name}.npz") for name in ("clinc", "clinc_oos")]
    order = np.random.default_rng(0).permutation(4500)
    views = [np.r_[files[0][key][order], files[1][key]].astype("f4") for key in ("X0", "X1")]
    model = dmvc.GraphClustering(150).fit([view[:3600] for view in views])
    is_flagged = model.novelty([view[3600:] for view in views]) > 1
    mixed = roc_auc_score(np.arange(5000) >= 4500, model.fit(views).outlier_scores_)
    return [
        meets("clinc, held out, % flagged", 100 * is_flagged[:900].mean(), most=5),
        meets("clinc, out of scope, % flagged", 100 * is_flagged[900:].mean(), least=60),
        meets("clinc, mixed into the fit, AUC in %", 100 * mixed, least=95),
    ]


def wrong_pairs() -> list[bool]:
    """Give 5% of hdigit's rows the second view of a digit of another class."""
    random = np.random.default_rng(0)
    data = dmvc.load(data_folder() / "larger/hdigit.mat")
    views = [to_dense(view[:]) for view in data.views]
    classes = np.asarray(data.labels)
    is_wrong = random.random(len(classes)) < 0.05
    others = [random.choice(np.flatnonzero(classes != own)) for own in classes[is_wrong]]
    views[1][is_wrong] = views[1][others]
    scores = dmvc.GraphClustering(10).fit(views).mismatch_scores_
    return [meets("hdigit, wrong pairs, AUC", roc_auc_score(is_wrong, scores), least=0.95)]


def many_wrong_pairs() -> list[bool]:
    """Permute a fifth of the rows of the second of two views of uci6."""
    whole = dmvc.load(data_folder() / "bench/uci6.mat")
    by_width = {view.shape[1]: view for view in whole.views}
    results = []
    for method in (dmvc.TCGL, dmvc.GraphClustering):
        found = []
        for seed in range(3):
            random = np.random.default_rng(seed)
            order = random.permutation(2000)
            views = [to_dense(by_width[width][:])[order] for width in (64, 76)]
            views[1][:400] = views[1][random.permutation(400)]
            labels = method(10, random_state=seed).fit_predict(views)
            found.append(100 * score(whole.labels[order], labels)["acc"])
        results.append(meets(f"uci6, wrong pairs, {method.__name__}", np.mean(found), least=78))
    return results


def near_duplicates() -> list[bool]:
    """Add groups of near copies to hdigit and to ten Gaussians, up to a third of all rows."""
    random = np.random.default_rng(0)
    digits = dmvc.load(data_folder() / "larger/hdigit.mat")
    y = random.integers(10, size=8000)
    centres = random.normal(0, 0.35, (3, 10, 32))
    sets = {
        "hdigit": ([to_dense(view[:]) for view in digits.views], np.asarray(digits.labels)),
        "Gaussians": ([view[y] + random.normal(size=(8000, 32)) for view in centres], y),
    }
    rows = []
    for name, (views, classes) in sets.items():
        n = len(classes)
        clean = score(classes, dmvc.GraphClustering(10).fit_predict(views))["ari"]
        for n_groups, size in ((800, 5), (10, 30), (40, 50), (8, 500)):
            copied = random.choice(n, n_groups, replace=False).repeat(size)
            noisy = [random.normal(view[copied], 0.05 * view.std(axis=0)) for view in views]
            model = dmvc.GraphClustering(10).fit(
                list(map(np.vstack, zip(views, noisy, strict=True)))
            )
            group = np.r_[:n, copied]
            found = np.flatnonzero(model.duplicate_of_ >= 0)
            n_right = np.sum(group[found] == group[model.duplicate_of_[found]])
            lost = clean - score(classes, model.labels_[:n])["ari"]
            figures = lost, n_right / max(len(found), 1), n_right / len(copied)
            rows.append([name, f"{n_groups} of {size}", *np.round(figures, 3)])
    print_table(["", "groups", "ARI lost", "precision", "recall"], rows)
    return [
        meets("near-duplicates, most ARI lost", max(row[2] for row in rows), most=0.02),
        meets("their least precision or recall", min(min(row[3:]) for row in rows), least=0.95),
    ]


if __name__ == "__main__":
    warnings.simplefilter("ignore", dmvc.DataWarning)
    sys.exit(not all([*outliers(), *wrong_pairs(), *many_wrong_pairs(), *near_duplicates()]))
