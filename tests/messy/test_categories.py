"""Answers to a few questions, where how common a combination is must count."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

import dmvc
from dmvc.analysis.summary import treatments

METHODS = [dmvc.TCGL, dmvc.GraphClustering]


def survey(n_answers=3, n=1500, seed=3):
    """Return codes of six answers from three classes, their indicators, and the classes."""
    random = np.random.default_rng(seed)
    y = random.integers(3, size=n)
    chances = random.dirichlet(np.full(n_answers, 0.4), (3, 6))
    codes = (random.random((n, 6, 1)) > chances[y].cumsum(axis=2)[:, :, :-1]).sum(axis=2)
    return codes, np.eye(n_answers)[codes].reshape(n, -1), y


def kmeans_score(indicators, y):
    return adjusted_rand_score(y, KMeans(3, n_init=5, random_state=0).fit_predict(indicators))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("form", ["codes", "one-hot", "sparse", "words", "two views"])
def test_answers_in_any_form_cluster_as_well_as_by_kmeans(method, form):
    codes, indicators, y = survey()
    views = {
        "codes": [codes],
        "one-hot": [indicators],
        "sparse": [sparse.csr_array(indicators)],
        "words": [pd.DataFrame(np.array(["yes", "no", "maybe"])[codes]).add_prefix("q")],
        "two views": [codes[:, :3], indicators[:, 9:]],
    }[form]
    model = method(3).fit(views)
    assert adjusted_rand_score(y, model.labels_) > kmeans_score(indicators, y) - 0.03
    assert_array_equal(model.predict(views), model.labels_)


@pytest.mark.parametrize("method", METHODS)
def test_a_saved_model_labels_new_answers_with_gaps_and_unknown_codes(method, tmp_path):
    codes, _, y = survey(n=2000)
    method(3).fit([codes[:1000, :3], codes[:1000, 3:]]).save(tmp_path / "model")
    new = codes[1000:].astype(float)
    new[::2, 0] = np.nan
    new[::3, 4] = 7
    with pytest.warns(dmvc.DataWarning, match="500 empty cells"):
        labels = dmvc.load_model(tmp_path / "model").predict([new[:, :3], new[:, 3:]])
    assert adjusted_rand_score(y[1000:], labels) > 0.75


def test_a_view_of_random_answers_does_no_harm():
    codes, indicators, y = survey()
    noise = np.random.default_rng(0).integers(2, size=(1500, 3))
    labels = dmvc.TCGL(3).fit_predict([codes, noise])
    assert adjusted_rand_score(y, labels) > kmeans_score(indicators, y) - 0.03


def test_a_huge_input_keeps_its_counts(monkeypatch):
    codes = survey(n=3000)[0]
    model = dmvc.GraphClustering(3, max_fit_rows=1000)
    labels = model.fit_predict([codes])
    monkeypatch.setattr("dmvc.methods.fitting.is_huge", lambda n: True)
    assert_array_equal(model.fit_predict([codes]), labels)
    assert model.sieved_rows_ is not None


def test_the_order_of_the_rows_changes_nothing():
    codes = survey()[0]
    model = dmvc.TCGL(3)
    assert_array_equal(model.fit_predict([codes[::-1]])[::-1], model.fit_predict([codes]))


def test_auto_needs_repeats_and_classes_and_inspect_agrees():
    codes = survey(n=600)[0]
    random = np.random.default_rng(0)
    measured = random.normal(size=(600, 4))
    for views, kind in [
        ([codes], "categories"),
        ([codes, measured], "categories"),
        ([random.integers(2, size=(600, 5))], "continuous"),
        ([measured[:100].repeat(6, axis=0)], "continuous"),
    ]:
        assert dmvc.preprocess(views).preprocessing.preparations[0].kind == kind
        assert treatments(dmvc.Dataset(views))[0].startswith(kind)


def test_measurements_are_refused_as_categories():
    with pytest.raises(dmvc.InputError, match="too many different values"):
        dmvc.preprocess([np.random.default_rng(0).normal(size=(600, 4))], "categories")
