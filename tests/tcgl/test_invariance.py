"""A result depends on the data, the parameters and the seed alone."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import dmvc
from tests.tcgl.planted import acc, blobs

pytestmark = pytest.mark.filterwarnings("ignore::dmvc.DataWarning")


@pytest.fixture(scope="module")
def overlapping():
    """Clusters that overlap, so that any change in the arithmetic moves some labels."""
    return blobs((150, 120, 80, 50), apart=0.7, rate=0.3)


@pytest.mark.parametrize("size", [{}, {"n_anchors": 60}, {"n_anchors": 60, "max_fit_rows": 250}])
def test_row_order_does_not_matter(overlapping, size):
    views, y = overlapping
    by_class = np.argsort(y, kind="stable")
    shuffled = dmvc.TCGL(4, **size).fit(views)
    in_order = dmvc.TCGL(4, **size).fit([view[by_class] for view in views])
    assert 0.5 < acc(y, shuffled.labels_) < 0.99
    assert_array_equal(in_order.labels_, shuffled.labels_[by_class])
    assert_allclose(in_order.confidence_, shuffled.confidence_[by_class], atol=1e-3)


@pytest.mark.slow
def test_the_papers_form_reads_the_classes_from_sorted_rows_and_warns():
    views, y = blobs((100,) * 4, apart=0.6, rate=0.3)
    by_class = np.argsort(y, kind="stable")
    with pytest.warns(dmvc.DataWarning, match="order of the rows"):
        in_order = dmvc.TCGL.paper(4).fit([view[by_class] for view in views])
    assert in_order.n_iter_ == 8
    assert acc(y[by_class], in_order.labels_) > 0.9
    assert acc(y, dmvc.TCGL.paper(4).fit_predict(views)) < 0.7


@pytest.mark.parametrize("n_anchors", ["all", 60])
def test_memory_threads_store_and_cluster_do_not_matter(
    overlapping, n_anchors, tmp_path, dask_address
):
    expected = dmvc.TCGL(4, n_anchors=n_anchors, n_threads=1).fit_predict(overlapping[0])
    for where in (
        {"n_threads": 3},
        {"memory": "9MB", "store": tmp_path},
        {"executor": dask_address},
    ):
        labels = dmvc.TCGL(4, n_anchors=n_anchors, **where).fit_predict(overlapping[0])
        assert_array_equal(labels, expected, str(where))


@pytest.mark.slow
@pytest.mark.parametrize(
    "change",
    [
        lambda X: X * np.logspace(6, -6, X.shape[1]),
        lambda X: X + 1e6,
        lambda X: np.column_stack([X, 0 * X[:, 0] + 7, np.full(len(X), np.nan)]),
    ],
    ids=["units", "offset", "idle columns"],
)
def test_units_offsets_and_idle_columns_do_not_matter(overlapping, change):
    views, _ = overlapping
    expected = dmvc.TCGL(4).fit_predict(views)
    assert acc(expected, dmvc.TCGL(4).fit_predict([change(view) for view in views])) > 0.995


def test_number_type_and_storage_do_not_matter():
    views, _ = blobs((60, 60, 60), (30, 8), apart=0.5)
    counts = [np.round(40 * views[0].clip(1, 5) - 40), np.round(25 * views[1] + 128).clip(0, 255)]
    model = dmvc.TCGL(3).fit(counts)
    assert model.preprocess_ == ["tfidf", "continuous"]
    for stored in ([X.astype(np.uint8) for X in counts], [sparse.csc_matrix(X) for X in counts]):
        assert_array_equal(dmvc.TCGL(3).fit_predict(stored), model.labels_)


@pytest.mark.slow
def test_a_mask_is_the_same_as_empty_rows_and_labels_are_not_used(overlapping):
    views, y = overlapping
    mask = np.column_stack([~np.isnan(view[:, 0]) for view in views])
    hidden = dmvc.Dataset([np.nan_to_num(view, nan=1e9) for view in views], mask=mask, labels=y)
    assert_array_equal(dmvc.TCGL(4).fit_predict(hidden, y), dmvc.TCGL(4).fit_predict(views))


@pytest.mark.slow
def test_clusters_of_equal_size_keep_their_numbers_whatever_the_blocks(tmp_path):
    views, _ = blobs((40,) * 10, apart=20)
    expected = dmvc.TCGL(10, n_anchors=100).fit_predict(views)
    small = dmvc.TCGL(10, n_anchors=100, memory="12MB", store=tmp_path)
    assert_array_equal(small.fit_predict(views), expected)
