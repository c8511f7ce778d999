import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

import dmvc
from dmvc.preprocessing import sizing
from dmvc.preprocessing.learning import learn_preparation
from dmvc.preprocessing.reduction import principal_axes, shrinkage
from tests.cells.planted import cells, neighbours, purity

VIEWS, TYPES = cells()
NO_BATCH = np.full(len(TYPES), -1)


def kinds(views, **options):
    return [each.kind for each in dmvc.preprocess(views, **options).preprocessing.preparations]


def logged(counts):
    return sparse.csr_array(np.log1p(1e4 * counts.toarray() / counts.sum(axis=1)[:, None]))


def test_auto_knows_cells_by_their_names_or_by_their_rna():
    assert kinds(VIEWS) == kinds(list(VIEWS.values())) == ["rna", "adt", "atac"]
    assert kinds([logged(VIEWS["rna"]), VIEWS["atac"]]) == ["rna", "atac"]
    assert kinds({"scATAC_peaks": VIEWS["atac"][:100]}) == ["atac"]
    scaled = logged(VIEWS["rna"]).toarray()
    assert kinds({"rna": scaled - scaled.mean(axis=0), "adt": VIEWS["adt"]}) == ["pca", "adt"]


def test_auto_leaves_text_and_bulk_assays_alone():
    random = np.random.default_rng(0)
    words = random.poisson(20 / np.arange(30, 1030), (600, 1000))
    assert kinds([words, VIEWS["atac"]]) == ["tfidf", "tfidf"]
    bulk = random.poisson(random.lognormal(3, 2, 300) * random.lognormal(0, 0.8, (80, 300)))
    assert kinds({"rna": bulk, "protein": bulk[:, :150] + 1}) == ["counts", "counts"]


def test_principal_axes_are_those_of_the_dense_matrix():
    X = VIEWS["atac"].astype(np.float32)
    mean = X.mean(axis=0)
    w = mean / np.linalg.norm(mean)
    A = X.toarray() - mean
    _, values, right = np.linalg.svd(A - np.outer(A @ w, w), full_matrices=False)
    axes, variances = principal_axes(X, mean, 20, w)
    assert_allclose(variances[:3], values[:3] ** 2 / len(A), rtol=1e-3)
    assert_allclose(abs(right[:3] @ axes[:, :3]), np.eye(3), atol=0.02)


def test_shrinkage_takes_the_noise_from_each_variance():
    variances = np.r_[9.0, 4.0, np.ones(49)]
    assert_allclose(variances * shrinkage(variances) ** 2, variances - 1)
    assert_array_equal(shrinkage(variances[:10]), 1)


def test_the_features_follow_their_formulas():
    def features(kind):
        rows = sparse.csr_array(VIEWS[kind]).toarray().astype(float)
        rows = rows[:, np.ptp(rows, axis=0) > 0]
        normalise = learn_preparation(rows, kind, NO_BATCH).reduction.normalisation
        return rows, normalise(rows.copy()).toarray()

    x, found = features("adt")
    assert_allclose(found, np.log1p(x / np.exp(np.log1p(x).mean(axis=1, keepdims=True))))
    x, found = features("rna")
    x = np.log1p(x / x.sum(axis=1, keepdims=True) * np.median(x.sum(axis=1)))
    x, variance = np.minimum(x, x.mean(axis=0) + 10 * x.std(axis=0)), x.var(axis=0)
    assert_allclose(found, x / np.sqrt(variance + variance.mean() / 4))
    x, found = features("atac")
    x = (x > 0) / np.sqrt((x > 0).sum(axis=0) + (x > 0).sum(axis=0).mean() / 4)
    assert_allclose(found, x / np.linalg.norm(x, axis=1, keepdims=True))


def test_peaks_show_the_types_and_not_the_depth():
    rows = dmvc.preprocess([VIEWS["atac"]], "atac").views[0]
    raw = dmvc.preprocess([VIEWS["atac"]], "tfidf").views[0].toarray()
    assert purity(rows, TYPES) > purity(raw, TYPES) > 0.9
    depth = np.log(VIEWS["atac"].sum(axis=1))
    assert abs(np.corrcoef(rows[:, :-1].T, depth)[-1, :-1]).max() < 0.3


def test_counts_do_not_collapse_on_shallow_data():
    shallow = np.random.default_rng(0).binomial(VIEWS["rna"].toarray(), 0.15)
    depth = np.maximum(shallow.sum(axis=1, keepdims=True), 1)
    z_scores = dmvc.preprocess([np.log1p(shallow / depth * depth.mean())], "continuous").views[0]
    assert purity(dmvc.preprocess([shallow], "counts").views[0], TYPES) > 0.9
    assert purity(z_scores, TYPES) < 0.8


def test_variable_genes_are_the_markers_and_each_view_has_its_own_limit():
    random = np.random.default_rng(0)
    rates = np.tile(random.lognormal(-1, 1, 600), (600, 1))
    rates[:300, :20] *= 10
    views = {"rna": random.poisson(rates), "atac": VIEWS["atac"]}
    prepared = dmvc.preprocess(views, max_features={"rna": 40, "*": 900})
    rna, atac = prepared.preprocessing.preparations
    assert (len(rna.selected), len(atac.selected)) == (40, 900)
    assert (rna.varying[rna.selected] < 20).sum() >= 17
    with pytest.raises(dmvc.InputError, match="max_features names the view 'adt'"):
        dmvc.preprocess(views, max_features={"adt": 5})


def test_whitened_components_are_weighed_by_their_structure():
    random = np.random.default_rng(0)
    types = random.integers(24, size=1000)
    X = random.normal(size=(24, 400))[types] * np.geomspace(1, 0.15, 24)[types, None]
    X += random.normal(size=X.shape)
    whitened = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)[0][:, :80]
    assert kinds([whitened]) == ["components"]
    found, equal = (dmvc.preprocess([whitened], k).views[0] for k in ("auto", "continuous"))
    assert purity(found, types) > purity(equal, types) + 0.03
    assert kinds([random.normal(size=(1000, 40))]) == ["continuous"]


def test_scaled_values_are_refused_as_counts():
    with pytest.raises(dmvc.InputError, match=r"view 'x'.*negative values.*'pca'"):
        dmvc.preprocess({"x": VIEWS["adt"] - 50.0}, "rna")


def test_a_reduction_reads_beyond_the_sample_whatever_the_order_of_the_rows(monkeypatch):
    monkeypatch.setattr(sizing, "SUBSAMPLE_ROWS", 400)
    model, order = dmvc.TCGL(4, n_anchors=50, max_iter=0), np.arange(600)[::-1]
    offsets = [
        model.fit({"atac": rows}).predictor.preprocessing.preparations[0].reduction.offset
        for rows in (VIEWS["atac"], VIEWS["atac"][order])
    ]
    assert_array_equal(*offsets)
    learned = model.predictor.preprocessing.preparations[0]
    scores = learned.reduction.project(
        learned.reduction.normalisation(VIEWS["atac"][:, learned.varying].astype(float))
    )
    # Only the rows that it was learned from are centred so exactly.
    assert abs(scores.mean(axis=0)).max() < 1e-4 * scores.std()


@pytest.mark.slow
def test_a_saved_model_prepares_and_corrects_as_the_fit_did(tmp_path):
    batch = np.arange(600) % 2
    views, types = cells(batch=batch)
    data = dmvc.Dataset(views, batches=batch)
    model = dmvc.TCGL(4, max_iter=0).fit(data)
    assert adjusted_rand_score(types, model.labels_) > 0.97
    model.save(tmp_path / "model")
    labels, confidence = dmvc.load_model(tmp_path / "model").predict(
        data.take(np.arange(0, 600, 7)), return_confidence=True
    )
    assert_array_equal(labels, model.labels_[::7])
    assert_allclose(confidence, model.confidence_[::7], atol=1e-4)


@pytest.mark.parametrize("view", ["rna", "atac"])
def test_batches_mix_and_types_stay_apart_where_a_batch_lacks_a_type(view):
    types = np.arange(900) % 4
    batch = np.where(types == 0, 0, np.arange(900) // 4 % 2)
    views = {view: cells(batch=batch, types=types)[0][view]}

    def mixing(rows):
        return np.mean((batch[neighbours(rows)] != batch[:, None])[types > 0]) / 0.5

    rows = dmvc.preprocess(dmvc.Dataset(views, batches=batch)).views[0]
    assert mixing(dmvc.preprocess(views).views[0]) < 0.2
    assert mixing(rows) > 0.7
    assert purity(rows, types) > 0.97


def test_text_is_reduced_so_that_its_batches_can_be_corrected():
    batch = np.arange(600) % 2
    views, types = cells(batch=batch)
    model = dmvc.TCGL(4, max_iter=0).fit(dmvc.Dataset([views["atac"]], batches=batch))
    assert model.preprocess_ == ["lsi"]
    assert adjusted_rand_score(types, model.labels_) > 0.95


def test_components_that_mark_rare_groups_are_recognised():
    Z = np.random.default_rng(0).normal(size=(400, 30))
    for j in range(1, 16):
        Z[4 * j : 4 * j + 4, j] += 50
    assert kinds([Z / Z.std(axis=0) * np.geomspace(4, 1, 30)]) == ["components"]


def test_antibody_counts_are_recognised_beside_scaled_genes():
    views = cells()[0]
    scaled = np.random.default_rng(0).normal(size=(600, 200))
    model = dmvc.TCGL(4, max_iter=0).fit({"X": scaled, "protein_expression": views["adt"]})
    assert model.preprocess_ == ["pca", "adt"]
