"""The graph and its clusters depend on the data, the parameters and the seed alone."""

from contextlib import nullcontext

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import dmvc
from tests.tcgl.planted import acc, blobs
from tests.tcgl.test_resources import peak_bytes

pytestmark = [
    pytest.mark.filterwarnings("ignore::dmvc.DataWarning"),
    pytest.mark.usefixtures("small_shards"),
]
both = pytest.mark.parametrize("search", ["exact", "index"])


@pytest.fixture(scope="module")
def overlapping():
    return blobs((700, 600, 400, 300), apart=0.7, rate=0.3)


def fit(views, search="index", progress=None, **where):
    model = dmvc.GraphClustering(4, search=search, n_neighbors=10, **{"n_threads": 1} | where)
    return model.fit(views, progress=progress)


def assert_same(model, expected):
    for name in ("labels_", "confidence_", "embedding_"):
        assert_array_equal(getattr(model, name), getattr(expected, name), name)
    assert (model.affinity_ != expected.affinity_).nnz == 0


@pytest.mark.slow
@both
def test_row_order_does_not_matter(overlapping, search):
    views, y = overlapping
    order = np.argsort(y, kind="stable")
    shuffled, in_order = fit(views, search), fit([view[order] for view in views], search)
    assert 0.5 < acc(y, shuffled.labels_) < 0.99
    assert_array_equal(in_order.labels_, shuffled.labels_[order])
    assert (in_order.affinity_ != shuffled.affinity_[order][:, order]).nnz == 0


@both
def test_blocks_threads_store_and_workers_do_not_matter(
    overlapping, search, tmp_path, dask_address, monkeypatch
):
    expected = fit(overlapping[0], search)
    monkeypatch.setattr("dmvc.runtime.planning._BLOCK_BYTES", 2**21)
    for where in ({"n_threads": 3}, {"store": tmp_path}, {"executor": dask_address}):
        assert_same(model := fit(overlapping[0], search, **where), expected)
    new = [view[:50] + 0.1 for view in overlapping[0]]
    assert_array_equal(model.predict(new), expected.predict(new))


@pytest.mark.slow
def test_workers_without_the_store_are_sent_the_shards(overlapping, dask_address, monkeypatch):

    monkeypatch.setattr("dmvc.runtime.resources.shared_store", lambda *_: nullcontext("unseen"))
    assert_same(fit(overlapping[0], executor=dask_address), fit(overlapping[0]))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stop", "finished"),
    [
        ("sorting", "routing"),
        ("finding neighbours", "sorting"),
        ("voting", "finding neighbours"),
        ("labelling", "weighing votes"),
    ],
)
def test_an_interrupted_run_goes_on_from_its_last_step(overlapping, tmp_path, stop, finished):
    def interrupt(stage, done, total):
        if stage == stop and done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit(overlapping[0], store=tmp_path, progress=interrupt)
    stages = set()
    resumed = fit(overlapping[0], store=tmp_path, resume=True, progress=lambda s, *_: stages.add(s))
    assert stop in stages and finished not in stages
    assert_same(resumed, fit(overlapping[0]))


def test_a_lost_chunk_of_the_shuffle_is_an_error(overlapping, tmp_path):
    def damage(stage, done, total):
        if stage == "sorting" and not done:
            next(tmp_path.glob("run-*.zarr/routed@*/codes/c/0/0")).write_bytes(b"short")

    with pytest.raises(dmvc.RunError, match="cut short"):
        fit(overlapping[0], store=tmp_path, progress=damage)


@pytest.mark.slow
@pytest.mark.parametrize(("n", "search"), [(1500, "exact"), (9000, "index")])
def test_a_fit_stays_within_its_plan(n, search):
    views, _ = blobs((n // 3,) * 3, rate=0.3)
    model = dmvc.GraphClustering(3, search=search, n_threads=1, memory="1GB")
    fit(blobs()[0])
    plan, peak = model.plan(views), peak_bytes(model, views)
    assert peak < plan.memory_bytes + plan.state_bytes < 5 * peak
