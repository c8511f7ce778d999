"""Measure outlier and mismatch scores on public data: ``python benchmarks/messy.py``."""

import sys

import numpy as np
from common import data_folder, meets
from sklearn.metrics import roc_auc_score

import dmvc
from dmvc.data.views import to_dense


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


if __name__ == "__main__":
    sys.exit(not all([*outliers(), *wrong_pairs()]))
