"""The confidence tells doubtful labels from safe ones."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dmvc
from tests.analysis.planted import planted


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"n_anchors": 100, "max_fit_rows": 200}])
def test_wrong_labels_have_low_confidence_also_from_a_saved_model(options, tmp_path, recwarn):
    data = planted(300, 5, spread=0.6)
    model = dmvc.TCGL(5, **options).fit(data)
    commonest = np.array([np.bincount(data.labels[model.labels_ == k]).argmax() for k in range(5)])
    wrong = (commonest[model.labels_] != data.labels)[np.argsort(model.confidence_)]
    assert wrong.sum() >= 10 and wrong[150:].sum() <= wrong[:150].sum() / 4
    model.save(tmp_path / "model")
    again = dmvc.load_model(tmp_path / "model").predict(data, return_confidence=True)[1]
    assert_allclose(again, model.confidence_, atol=1e-3)
