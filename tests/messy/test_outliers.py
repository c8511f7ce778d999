"""Samples that are of no fitted kind."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dmvc
from dmvc.data.views import unit_rows
from dmvc.methods.novelty import Prototypes

CENTRES = np.random.default_rng(0).normal(size=(2, 5, 30))
MODELS = [dmvc.TCGL(4), dmvc.GraphClustering(4), dmvc.GraphClustering(4, search="index")]


def draw(classes, seed):
    return CENTRES[:, classes] + np.random.default_rng(seed).normal(size=(2, len(classes), 30))


def test_novelty_flags_few_ordinary_samples_and_those_a_little_off():
    model = dmvc.GraphClustering(4).fit(list(draw(np.arange(1200) % 4, 1)))
    new = draw(np.arange(2000) % 4, 2)
    assert 0.015 < np.mean(model.novelty(list(new)) > 1) < 0.05
    wider = new + 1.3 * np.random.default_rng(3).normal(size=new.shape)
    assert np.mean(model.novelty(list(wider)) > 1) > 0.8


def test_novelty_is_as_rare_with_one_view_and_adds_up_over_several():
    centres = np.random.default_rng(0).normal(size=(5, 4, 30))
    noise = np.random.default_rng(1).normal(size=(5, 3000, 30))
    views = centres[:, np.arange(3000) % 4] + noise
    model = dmvc.GraphClustering(4).fit(list(views[:, :1000]))
    assert 0.01 < np.mean(model.novelty({"view2": views[2, 1000:]}) > 1) < 0.06
    # A quarter more noise is usual in any one view.
    assert np.mean(model.novelty(list(views[:, 1000:] + 0.25 * noise[:, 1000:])) > 1) > 0.6


def test_a_fitted_sample_is_left_out_of_its_own_prototype():
    rows = unit_rows(np.random.default_rng(0).normal(size=(7, 5)))
    part = np.array([[0, 0, 0, 1, 1, 1, 2], [3, 3, 3, 3, 3, 3, -1]]).T
    found = Prototypes.of(rows, part).cosines(rows, part)
    without = Prototypes.of(rows[1:], part[1:]).cosines(rows[:1], np.full((1, 2), -1))
    assert_allclose(found[:1], without, rtol=1e-5)
    assert found[6, 2] == -1


@pytest.mark.parametrize("model", MODELS)
def test_fitted_samples_get_their_novelty_among_the_others(model, tmp_path):
    views = draw(np.arange(300) % 4, 1)
    views[:, :5] = 2 * np.random.default_rng(2).normal(size=(2, 5, 30))
    views[:, 5] = np.nan
    with pytest.warns(dmvc.DataWarning, match="have no view"):
        scores = model.fit(list(views)).outlier_scores_
    assert set(np.argsort(-scores)[:5]) == set(range(5))
    assert scores[:5].min() > 1
    assert np.isnan(scores[5])
    model.save(tmp_path / "model")
    loaded = dmvc.load_model(tmp_path / "model")
    assert_array_equal(loaded.outlier_scores_, scores)
    assert_array_equal(loaded.novelty(list(views)), scores)


@pytest.mark.parametrize("model", MODELS)
def test_a_type_that_the_fit_lacks_stays_unassigned(model):
    known = np.arange(400) % 4
    truth = np.arange(250) % 5
    model.fit(list(draw(known, 1)))
    with pytest.warns(dmvc.DataWarning, match="unlike any fitted sample"):
        found, confidence = model.predict(list(draw(truth, 2)), types=known, return_confidence=True)
    assert set(found[truth == 4]) == {None}
    assert confidence[truth == 4].max() == 0
    assert np.mean((found == truth)[truth < 4]) > 0.94
