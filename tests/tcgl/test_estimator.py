"""The scikit-learn face, and predict."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import estimator_checks

import dmvc
from tests.tcgl.planted import acc, blobs


@pytest.fixture(scope="module", params=["all", 50])
def fitted(request):
    views, y = blobs((120, 80, 40), apart=1.5, rate=0.3)
    return dmvc.TCGL(3, n_anchors=request.param).fit(views), views, y


@pytest.mark.parametrize(
    "check",
    [
        "check_parameters_default_constructible",
        "check_no_attributes_set_in_init",
        "check_get_params_invariance",
        "check_set_params",
        "check_estimator_repr",
    ],
)
def test_scikit_learn_conventions(check):
    getattr(estimator_checks, check)("TCGL", dmvc.TCGL())


def test_fitted_attributes(fitted):
    model, _, y = fitted
    S, anchors = model.affinity_.toarray(), model.anchor_indices_
    assert acc(y, model.labels_) > 0.95
    assert (np.diff(np.bincount(model.labels_)) <= 0).all()
    assert S.shape == (240, len(anchors)) and S.min() == 0
    assert_allclose(S.sum(axis=1), 1, atol=1e-4)
    assert not S[anchors, np.arange(len(anchors))].any()
    assert_allclose(np.linalg.norm(model.embedding_, axis=1), 1, atol=1e-5)
    assert 0 <= model.confidence_.min() < model.confidence_.max() <= 1
    assert model.view_weights_.sum() == pytest.approx(1)
    assert [each["iteration"] for each in model.history_] == [1, 2, 3]


def test_clone_pickle_and_pipeline_give_the_same_labels_and_leave_the_input(fitted):
    model, views, _ = fitted
    before = [view.copy() for view in views]
    pipeline = make_pipeline(FunctionTransformer(), clone(model))
    assert_array_equal(pipeline.fit_predict(views), model.labels_)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(views), model.labels_)
    for view, copy in zip(views, before, strict=True):
        assert_array_equal(view, copy)


def test_a_fitted_sample_is_predicted_as_it_was_fitted_even_alone(fitted):
    model, views, _ = fitted
    labels, confidence = model.predict(views, return_confidence=True)
    assert_array_equal(labels, model.labels_)
    assert_allclose(confidence, model.confidence_, atol=1e-4)
    assert model.predict([view[17:18] for view in views]) == model.labels_[17]


@pytest.mark.filterwarnings("ignore::dmvc.DataWarning")
@pytest.mark.parametrize("n_anchors", ["all", 50])
def test_new_samples_with_any_of_the_views(n_anchors):
    views, y = blobs((150, 100, 80), apart=2.5)
    named = dict(zip("abc", views, strict=True))
    model = dmvc.TCGL(3, n_anchors=n_anchors).fit({k: X[:240] for k, X in named.items()})
    new = {name: X[240:] for name, X in named.items()}
    for given in (new, {"c": new["c"], "a": new["a"]}, [None, new["b"], None]):
        assert acc(y, np.r_[model.labels_, model.predict(given)]) > 0.98
    with pytest.raises(ValueError, match="no view 'z'"):
        model.predict({"z": new["a"]})
    with pytest.raises(ValueError, match="view 'a' has 9 features; the model has 6"):
        model.predict({"a": new["b"]})
    with pytest.raises(NotFittedError):
        clone(model).predict(new)


def test_rows_past_the_limit_are_streamed_and_it_is_said():
    views, y = blobs((400, 300, 200), rate=0.3)
    with pytest.warns(dmvc.DataWarning, match="works on 200 of 900"):
        model = dmvc.TCGL(3, max_fit_rows=200).fit(views)
    assert acc(y, model.labels_) > 0.97
    assert_array_equal(model.predict(views), model.labels_)


def test_the_loop_stops_once_the_labels_settle():
    views, _ = blobs(apart=5)
    assert dmvc.TCGL(3, max_iter=20).fit(views).n_iter_ == 3
    assert dmvc.TCGL(3, max_iter=20, tol=0).fit(views).n_iter_ == 20


@pytest.mark.parametrize("max_iter", [0, 1, 2, 20])
def test_predict_replays_any_number_of_iterations(max_iter):
    views, _ = blobs((50, 40, 30), apart=1, rate=0.2)
    model = dmvc.TCGL(3, n_anchors=40, max_iter=max_iter).fit(views)
    assert_allclose(model.predict(views, return_confidence=True)[1], model.confidence_, atol=1e-4)


@pytest.mark.parametrize(
    "bad",
    [
        {"n_clusters": 2.5},
        {"n_neighbors": 0},
        {"n_wide_neighbors": -1},
        {"n_anchors": 1},
        {"fusion": 2},
        {"order": "sorted"},
        {"weigh_views": "yes"},
        {"low_rank_weight": np.nan},
        {"singular_value_weights": [3, 2, 1]},
        {"preprocess": ["none"]},
        {"memory": "lots"},
        {"random_state": -1},
    ],
    ids=str,
)
def test_a_bad_parameter_is_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        dmvc.TCGL(**{"n_clusters": 3} | bad).fit(blobs()[0])


def test_bad_views_are_named():
    views, _ = blobs()
    with pytest.raises(ValueError, match="'view0' has 90, 'view1' has 80"):
        dmvc.TCGL(3).fit([views[0], views[1][:80]])
    views[1][4, 2] = np.inf
    with pytest.raises(ValueError, match=r"view1.*inf"):
        dmvc.TCGL(3).fit(views)
