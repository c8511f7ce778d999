"""Inputs on which a neighbour graph, or its partition, easily collapses."""

import numpy as np
import pytest
from scipy import sparse

import dmvc
from tests.tcgl.planted import acc, blobs

pytestmark = [
    pytest.mark.filterwarnings("ignore::dmvc.DataWarning"),
    pytest.mark.parametrize("kind", [dmvc.TCGL, dmvc.GraphClustering]),
]


@pytest.mark.slow
@pytest.mark.parametrize(("width", "gap"), [(20, 10), (200, 30), (1000, 40)])
def test_clusters_along_a_line(kind, width, gap):
    random, y = np.random.default_rng(0), np.arange(400) % 4
    directions = random.normal(size=(2, width)) / np.sqrt(width)
    views = [np.outer(gap * y, u) + random.normal(size=(400, width)) for u in directions]
    assert acc(y, kind(4).fit_predict(views)) > 0.99


@pytest.mark.slow
def test_copies_of_a_poor_view_do_not_outvote_the_others(kind):
    views, y = blobs((100,) * 4, (10, 10), apart=1.2)
    random = np.random.default_rng(1)
    poor = 0.3 * random.normal(size=(4, 10))[y] + random.normal(size=(400, 10))
    copies = [poor + 0.05 * random.normal(size=poor.shape) for _ in range(3)]
    model = kind(4).fit(views + copies)
    assert model.view_weights_[2:].sum() < 0.5
    assert acc(y, model.labels_) > acc(y, kind(4).fit_predict(views)) - 0.02


@pytest.mark.slow
@pytest.mark.parametrize(("copies", "changed"), [(5, 3), (12, 3), (25, 12)])
def test_groups_of_near_duplicates_take_no_cluster(kind, copies, changed):
    random, y = np.random.default_rng(0), np.arange(1000) % 4
    source = np.r_[np.arange(1000), np.arange(8).repeat(copies)]
    views = []
    for _ in range(2):
        own = random.random((1000, 60)) < 0.3
        words = np.where(
            own,
            300 * y[:, None] + random.integers(300, size=own.shape),
            random.integers(3000, size=own.shape),
        )[source]
        words[1000:, :changed] = random.integers(3000, size=(8 * copies, changed))
        rows = np.arange(len(source)).repeat(60)
        views.append(sparse.csr_array((np.ones(words.size), (rows, words.ravel()))))
    assert acc(y, kind(4).fit_predict(views)[:1000]) > 0.95


@pytest.mark.parametrize(("name", "least"), [("cora", 0.55)])
def test_citation_networks(kind, public_data, name, least):
    data = dmvc.load(public_data / f"networks/{name}.mat")
    assert acc(data.labels, kind(len(set(data.labels))).fit_predict(data)) > least
