"""A result depends on the data and the seed alone, and outlives its run."""

import json
import tracemalloc

import numpy as np
import pytest

import dmvc
from dmvc.methods.ciscal import estimator as ciscal
from tests.ciscal.problems import FORMS, fit, planted
from tests.trials.toys import save

EVERY_FORM = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)


def assert_same(one, other, tolerance=0):
    np.testing.assert_array_equal(one.labels_, other.labels_)
    assert one.n_iter_ == other.n_iter_
    assert abs(one.affinity_ - other.affinity_).max() <= tolerance
    for name in ("corrections_", "disagreement_"):
        np.testing.assert_allclose(getattr(one, name), getattr(other, name), 0, tolerance)


@pytest.mark.slow
@EVERY_FORM
@pytest.mark.parametrize("loss", ["frobenius", "feature"])
def test_the_block_size_changes_nothing(use_blocks, monkeypatch, form, loss):
    monkeypatch.setattr(ciscal, "_LANDMARKS", 80)
    data, parameters = planted(100, 0.3), form | {"loss": loss, "correction_weight": 0.2}
    whole = fit(data, **parameters)
    use_blocks(16)
    small = fit(data, **parameters)
    use_blocks(56)
    assert_same(small, fit(data, n_threads=2, **parameters))
    assert_same(small, whole, 1e-4)


@EVERY_FORM
def test_the_order_of_the_rows_changes_nothing(monkeypatch, form):
    monkeypatch.setattr(ciscal, "_LANDMARKS", 80)
    data, order = planted(100, 0.3, noise=3), np.random.default_rng(0).permutation(100)
    given, shuffled = fit(data, **form), fit(data.take(order), **form)
    np.testing.assert_array_equal(given.labels_[order], shuffled.labels_)
    columns = np.searchsorted(given.anchor_indices_, order[shuffled.anchor_indices_])
    assert abs(given.affinity_[order][:, columns] - shuffled.affinity_).max() == 0


@EVERY_FORM
def test_dask_workers_give_the_local_result(use_blocks, monkeypatch, dask_address, tmp_path, form):
    data, parameters = planted(140, 0.3), form | {"max_iter": 2, "n_rounds": 2}
    local = fit(data, **parameters)
    use_blocks(128)
    monkeypatch.setattr("dmvc.methods.ciscal.square.TILE_ROWS", 128)
    assert_same(local, fit(data, executor=dask_address, store=tmp_path, **parameters), 1e-6)


@pytest.mark.slow
@EVERY_FORM
def test_a_stopped_run_resumes_to_the_same_result(tmp_path, form):
    data = planted(40, 0.2)
    parameters = form | {"loss": "feature", "max_iter": 3 if "solver" in form else 60}
    model = dmvc.CISCAL(3, n_rounds=2, n_threads=1, store=tmp_path, **parameters)

    def stop(stage, done, total):
        if stage in ("round 2", "iteration 3") and done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        model.fit(data, progress=stop)
    stages = set()
    model.set_params(resume=True).fit(data, progress=lambda stage, *_: stages.add(stage))
    assert not stages & {"round 1", "iteration 2", "building graphs"}
    assert_same(model, fit(data, n_rounds=2, **parameters))


@pytest.mark.slow
@EVERY_FORM
def test_a_saved_model_does_the_same(tmp_path, form):
    data = planted(90, 0.3)
    model = fit(data.take(np.arange(0, 90, 2)), loss="feature", correction_weight=0.2, **form)
    model.save(tmp_path / "model")
    loaded = dmvc.load_model(tmp_path / "model")
    assert_same(model, loaded)
    np.testing.assert_array_equal(loaded.predict(data), model.predict(data))
    for name, view in model.reconstruct(data).items():
        np.testing.assert_array_equal(loaded.reconstruct(data)[name], view)
        assert (loaded.correction_matrices()[name] != model.correction_matrices()[name]).nnz == 0


def test_with_anchors_the_plan_is_linear_and_fits_a_small_budget():
    views = [np.broadcast_to(np.float32(0), (400_000, 32))] * 3
    model = dmvc.CISCAL(10, memory="1GB", max_fit_rows=None)
    large, small = model.plan(views), model.plan([view[:40_000] for view in views])
    assert large.state_bytes == 10 * small.state_bytes
    assert large.memory_bytes < 1e9 and not large.fits_in_memory


@pytest.mark.parametrize(("form", "n"), [("square", 500), ("anchors", 2500), ("alm", 250)])
def test_a_fit_stays_within_its_plan(form, n):
    data = planted(n, 0.3)
    parameters = FORMS[form] | {"max_iter": 2, "n_rounds": 2, "loss": "feature"}
    plan = fit(planted(rate=0.3), **parameters).plan(data)
    tracemalloc.start()
    try:
        fit(data, **parameters)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < plan.memory_bytes + plan.state_bytes < 6 * peak


def test_the_command_line(run_dmvc, tmp_path):
    path, out = save(planted(), tmp_path / "data.npz"), tmp_path / "out"
    options = ("--method", "ciscal-paper", "--set", "max_iter=3", "-k", 3, "-o", out)
    done = run_dmvc("cluster", path, *options)
    assert done.returncode == 0, done.stderr
    record = json.loads((out / "run.json").read_text())
    assert record["method"] == "ciscal" and record["parameters"]["solver"] == "alm"
    assert record["scores"]["acc"] == 1
