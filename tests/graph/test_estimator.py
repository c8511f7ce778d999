"""GraphClustering, as users meet it."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import dmvc
from dmvc.methods.graph import results
from tests.tcgl.planted import acc, blobs

pytestmark = pytest.mark.filterwarnings("ignore::dmvc.DataWarning")
both = pytest.mark.parametrize("search", ["exact", "index"])


@both
def test_a_fit_has_every_sample_in_its_graph(search):
    views, y = blobs((150, 100, 50), rate=0.3)
    views = [np.vstack([view, view[:2], np.full_like(view[:1], np.nan)]) for view in views]
    model = dmvc.GraphClustering(3, search=search).fit(views)
    assert acc(y, model.labels_[:300]) > 0.98 and model.n_clusters_ == 3
    assert_array_equal(model.labels_[300:], [*model.labels_[:2], -1])
    assert (np.diff(np.bincount(model.labels_[:-1])) < 0).all()
    assert model.affinity_.shape == (303, 303) and not model.affinity_.diagonal().any()
    assert_allclose(model.affinity_.sum(axis=1), np.arange(303) < 302, atol=1e-5)
    assert_allclose(np.linalg.norm(model.embedding_[:-1], axis=1), 1, atol=1e-5)
    shares = np.sort((model.affinity_ @ np.eye(3)[model.labels_])[:-1], axis=1)
    sure = model.confidence_[:-1] > 0
    assert_allclose(model.confidence_[:-1][sure], (shares[:, 2] - shares[:, 1])[sure], atol=1e-5)


@pytest.mark.slow
@both
def test_a_saved_model_predicts_and_transforms(search, tmp_path):
    views, y = blobs((200,) * 3, apart=1.2, rate=0.3)
    fitted, new = [view[:450] for view in views], [view[450:] for view in views]
    model = dmvc.GraphClustering(3, search=search).fit(fitted)
    model.save(tmp_path / "model")
    loaded = dmvc.load_model(tmp_path / "model")
    assert (
        loaded.get_params() == model.get_params() and (loaded.affinity_ != model.affinity_).nnz == 0
    )
    labels, confidence = loaded.predict(fitted, return_confidence=True)
    assert_array_equal(labels, model.labels_)
    assert_array_equal(confidence, model.confidence_)
    assert_array_equal(loaded.transform(fitted), model.embedding_)
    assert_array_equal(labels := loaded.predict(new), model.predict(new))
    assert acc(y, np.r_[model.labels_, labels]) > 0.93
    assert loaded.predict([view[:1] for view in new]) == labels[0]
    nearest = (loaded.transform(new) @ model.embedding_.T).argmax(axis=1)
    assert np.mean(model.labels_[nearest] == labels) > 0.95


@pytest.mark.parametrize("kind", [dmvc.TCGL, dmvc.CISCAL])
def test_the_other_estimators_transform_too(kind):
    views = [np.insert(view, 3, np.nan, axis=0) for view in blobs(rate=0.2)[0]]
    model = kind(3)
    assert_allclose(model.fit_transform(views), model.transform(views), atol=1e-3)
    assert not model.embedding_[3].any()


@pytest.mark.slow
def test_a_coarsened_graph_keeps_a_rare_group_and_so_does_a_small_model(small_shards, monkeypatch):
    monkeypatch.setattr(results, "reference_rows", lambda *_: 400)
    views, y = blobs((1000,) * 4 + (50,), (16, 16, 16), apart=1.5, rate=0.3)
    model = dmvc.GraphClustering(5, search="index").fit(fitted := [view[:3600] for view in views])
    assert len(model.predictor.model.rows) < 500
    assert_array_equal(model.predict(fitted), model.labels_)
    labels = np.r_[model.labels_, model.predict([view[3600:] for view in views])]
    assert acc(y, labels) > 0.995 and np.mean((labels == 4)[y == 4]) > 0.95


@pytest.mark.slow
@pytest.mark.parametrize("n_clusters", [150, "auto"])
def test_many_clusters_have_an_embedding_of_bounded_width(small_shards, n_clusters):
    views, y = blobs((24,) * 150, (24, 24), apart=1.5)
    model = dmvc.GraphClustering(n_clusters, search="index").fit(views)
    assert acc(y, model.labels_) > 0.99 and model.embedding_.shape == (3600, 32)


@pytest.mark.parametrize("n_clusters", ["auto", 3, 500])
def test_coarsening_keeps_any_number_of_small_detached_groups(small_shards, n_clusters):
    random, y = np.random.default_rng(0), np.arange(2800) // 7
    view = random.normal(size=(400, 16))[y] + 0.02 * random.normal(size=(2800, 16))
    labels = dmvc.GraphClustering(n_clusters, n_neighbors=6, search="index").fit_predict([view])
    assert len(set(labels)) == (400 if n_clusters == "auto" else n_clusters)
    # Groups are only joined, or only cut.
    assert len(set(zip(y, labels, strict=True))) == max(len(set(labels)), 400)


def test_the_number_can_be_left_to_the_graph_a_resolution_or_a_list():
    views, y = blobs((60,) * 6, apart=3)
    model = dmvc.GraphClustering().fit(views)
    assert acc(y, model.labels_) == 1
    assert model.n_clusters_ == 6 and model.resolution_ is None
    finer = clone(model).set_params(resolution=12).fit(views)
    assert finer.n_clusters_ == finer.labels_.max() + 1 > 6 and finer.resolution_ == 12
    assert dmvc.GraphClustering(range(4, 9)).fit(views).n_clusters_ == 6


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"n_clusters": 3, "resolution": 1}, "not both"),
        ({"resolution": -1}, "resolution"),
        ({"search": "fast"}, "search"),
        ({"n_neighbors": 0}, "n_neighbors"),
        ({"n_clusters": 100_001}, "limit, 100000"),
    ],
)
def test_bad_parameters_are_refused_before_any_work(parameters, message):
    with pytest.raises(ValueError, match=message):
        dmvc.GraphClustering(**parameters).plan([np.zeros((200_000, 2))])


@both
@pytest.mark.parametrize("n", [2, 3, 8, 70])
def test_tiny_inputs(n, search):
    views = list(np.random.default_rng(n).normal(size=(2, n, 2)))
    for k in (1, 2, n - 1, n, "auto"):
        model = dmvc.GraphClustering(k, search=search).fit(views)
        assert (
            len(set(model.labels_))
            == model.n_clusters_
            == (model.n_clusters_ if k == "auto" else k)
        )
        assert np.isfinite(model.embedding_).all()


@both
@pytest.mark.parametrize("observed", [0, 1, 2, 4])
def test_a_view_with_hardly_any_samples(observed, search):
    views, y = blobs(apart=3)
    views[2][observed:] = np.nan
    assert acc(y, dmvc.GraphClustering(3, search=search).fit_predict(views)) == 1


@pytest.mark.slow
def test_the_command_explains_reports_imputes_and_predicts(tmp_path, command):
    views, y = blobs((50,) * 3, rate=0.2)
    np.savez(data := tmp_path / "data.npz", y=y, **{f"X{v}": X for v, X in enumerate(views)})
    out, options = tmp_path / "out", ["--report", "--resamples", 2]
    command("cluster", data, "--method", "graph", "--resolution", 0.5, "-o", out, *options)
    record = json.loads((out / "run.json").read_text())
    assert (record["method"], record["resolution"], record["n_clusters"]) == ("graph", 0.5, 3)
    assert "Stability" in (out / "report.html").read_text()
    command("predict", out, data, "-o", tmp_path / "new.csv")
    assert pd.read_csv(tmp_path / "new.csv").equals(pd.read_csv(out / "labels.csv"))
    quality = dmvc.impute(dmvc.load_model(out), views).quality
    assert (quality["relative_error"] < 0.7).all()
    trials = dmvc.run_trials(dmvc.load(data), methods=["graph"], rates=[0.1], repeats=1).trials
    assert trials["acc"].item() > 0.95
    with pytest.raises(ValueError, match="-k"):
        command("cluster", data, "-o", tmp_path / "other")


def test_tcgl_names_the_graph_method_when_it_is_large_or_refused(monkeypatch):
    large = [np.zeros((100_000, 2))]
    for model in (dmvc.TCGL(5000), dmvc.TCGL(2000, memory="1GB")):
        with pytest.raises(ValueError, match="--method graph"):
            model.plan(large)
    assert dmvc.GraphClustering(5000, memory="1GB").plan(large).memory_bytes < 10**9
    monkeypatch.setattr("dmvc.methods.tcgl.estimator._LARGE_ROWS", 80)
    with pytest.warns(dmvc.DataWarning, match="--method graph"):
        dmvc.TCGL(3, n_anchors=30).fit(blobs()[0])
