import numpy as np
import pytest
from scipy import sparse

from dmvc.trials.baselines import AveragedGraph, Concatenation, as_dense, concatenated
from dmvc.trials.masks import random_mask
from dmvc.trials.metrics import score
from tests.trials.toys import blobs

pytestmark = pytest.mark.filterwarnings("ignore:Graph is not fully connected")
MODELS = [Concatenation(3), Concatenation(3, algorithm="spectral"), AveragedGraph(3)]


def words(seed):
    rng, labels = np.random.default_rng(seed), np.arange(90) // 30
    return sparse.csr_array(rng.poisson(0.4 * (labels[:, None] == np.arange(300) // 60) + 0.005))


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("views", [blobs(90, noise=0.3).views, [words(0), words(1), words(2)]])
def test_planted_clusters_are_found_with_views_missing(model, views):
    labels = model.set_params(random_state=0).fit(views, mask=random_mask(90, 3, 0.05, 0)).labels_
    assert score(np.arange(90) // 30, labels)["acc"] > 0.95


def test_missing_rows_get_the_mean_of_the_observed_ones_whatever_they_held():
    dense, mask = blobs(90).views[0], random_mask(90, 2, 0.3, 0)
    dense[~mask[:, 0]] = 1e9
    joined = as_dense(concatenated([dense, words(0)], mask))
    assert joined[mask[:, 0], :4].std(axis=0) == pytest.approx(1)
    assert np.linalg.norm(joined[mask[:, 1], 4:], axis=1) == pytest.approx(1)
    for part, observed in zip(np.hsplit(joined, [4]), mask.T, strict=True):
        assert np.allclose(part[~observed], part[observed].mean(axis=0))
