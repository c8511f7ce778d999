"""Accuracy on real data that comes with scikit-learn, and so is in every fresh clone."""

import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer

import dmvc
from dmvc.io.demo import digit_views

BASELINES = ["concat-kmeans", "concat-spectral", "averaged-graph"]
#: A few points under the mean ACC that each method has with 30% of each view removed.
LEAST = {
    "digits": {"tcgl": 0.78, "graph": 0.72, "ciscal": 0.70},
    "tumours": {"tcgl": 0.90, "graph": 0.89, "ciscal": 0.88},
}


def tumour_views():
    """Return ten measures of 569 tumours' nuclei: their means, errors and largest values."""
    measures, diagnosis = load_breast_cancer(return_X_y=True)
    return dmvc.Dataset(np.hsplit(measures, 3), labels=diagnosis)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::dmvc.DataWarning")
@pytest.mark.parametrize(("name", "load"), [("digits", digit_views), ("tumours", tumour_views)])
def test_each_method_keeps_its_accuracy_and_beats_the_baselines(name, load):
    methods = [*LEAST[name], *BASELINES]
    results = dmvc.run_trials(load(), methods=methods, rates=[0.3], repeats=3, executor="local")
    acc = results.summary.set_index("method")["acc_mean"]
    assert results.summary["failed"].sum() == 0
    for method, least in LEAST[name].items():
        assert acc[method] >= max(least, acc[BASELINES].max()), acc
