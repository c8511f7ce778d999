"""A fit resumes through its Fourier state, and keeps to its plan."""

import tracemalloc

import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dmvc
from tests.tcgl.planted import blobs

pytestmark = pytest.mark.filterwarnings("ignore::dmvc.DataWarning")


@pytest.mark.slow
@pytest.mark.parametrize(("n_anchors", "last"), [("all", 1), ("all", 3), (60, 2)])
def test_a_run_resumes_from_the_stored_transform(tmp_path, n_anchors, last):
    views, _ = blobs((80, 70, 50), apart=0.7, rate=0.3)
    parameters = {"n_anchors": n_anchors, "max_iter": 5, "tol": 0, "n_threads": 1}

    def stop(stage, done, total):
        if stage == f"iteration {last + 1}" and done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        dmvc.TCGL(3, store=tmp_path, **parameters).fit(views, progress=stop)
    assert list(tmp_path.glob(f"run-*.zarr/iteration-{last}@*/T/c/*"))
    resumed, stages = dmvc.TCGL(3, store=tmp_path, resume=True, **parameters), set()
    resumed.fit(views, progress=lambda stage, *_: stages.add(stage))
    assert f"iteration {last + 1}" in stages and not stages & {
        f"iteration {last}",
        "building graphs",
    }

    whole = dmvc.TCGL(3, **parameters).fit(views)
    assert_array_equal(resumed.labels_, whole.labels_)
    assert_allclose(resumed.affinity_.toarray(), whole.affinity_.toarray(), atol=1e-6)
    assert resumed.history_ == [pytest.approx(record, rel=1e-5) for record in whole.history_]
    # The tensor term reaches S through T alone, so a lost T would have shown.
    without = dmvc.TCGL(3, low_rank_weight=0, **parameters).fit(views)
    assert abs(without.affinity_ - whole.affinity_).max() > 1e-3


def peak_bytes(model, views):
    dmvc.TCGL(3, store=model.store).fit(blobs()[0])  # imports and compiles
    tracemalloc.start()
    try:
        model.fit(views)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("n", "parameters"),
    [
        (900, {}),
        (900, {"max_iter": 5, "tol": 0}),
        (4500, {"n_anchors": 200}),
        (1500, {"n_anchors": 48}),
    ],
    ids=["all", "more iterations", "anchors", "few anchors"],
)
def test_a_fit_in_memory_stays_within_its_plan(n, parameters):
    views, _ = blobs((n // 3,) * 3, rate=0.3)
    model = dmvc.TCGL(3, n_threads=1, memory="1GB", **parameters)
    plan, peak = model.plan(views), peak_bytes(model, views)
    assert plan.fits_in_memory
    assert peak < plan.memory_bytes + plan.state_bytes < 4 * peak


@pytest.mark.slow
def test_a_fit_past_its_budget_keeps_its_state_out_of_memory(tmp_path):
    views, _ = blobs((500,) * 3, rate=0.3)
    model = dmvc.TCGL(3, n_threads=1, memory="80MB", store=tmp_path)
    plan, peak = model.plan(views), peak_bytes(model, views)
    assert peak < plan.memory_bytes <= plan.budget < plan.state_bytes
