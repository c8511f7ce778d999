"""A memory budget holds for the whole of each command."""

import time
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import dmvc
from dmvc.analysis.imputation import Imputation
from dmvc.runtime.stores import MemoryStore

pytestmark = pytest.mark.filterwarnings("ignore::dmvc.DataWarning")

MB = 10**6


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def planted(n, width, dtype=np.float32):
    random = np.random.default_rng(0)
    return (
        random.normal(size=(n, width)) + random.normal(size=(3, width))[np.arange(n) % 3]
    ).astype(dtype)


def peak(work, *arguments, **keywords):
    """Return the most bytes that a call holds. NumPy reports its arrays to tracemalloc."""
    tracemalloc.start()
    try:
        work(*arguments, **keywords)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.fixture(scope="module", autouse=True)
def warmed():
    """Imports and compiled kernels are no part of a budget."""
    x = planted(60, 12)
    views = [x, np.where(np.arange(60)[:, None] < 9, np.nan, x)]
    model = dmvc.TCGL(3, executor="local").fit(views)
    dmvc.explain(model, views, n_resamples=1), dmvc.impute(model, views)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["auto", "counts"])
def test_a_wide_view_is_fitted_explained_and_completed_within_the_budget(kind):
    wide = abs(planted(300, 20_000, np.float64))
    wide[:20] = wide[25, 7] = np.nan
    np.save("wide.npy", wide)
    np.save("narrow.npy", planted(300, 5))
    data, budget = dmvc.load("wide.npy", "narrow.npy"), 90 * MB
    options = {"max_features": 500, "executor": "local", "n_threads": 1, "max_iter": 2}
    model = dmvc.TCGL(3, memory=budget, preprocess={"wide": kind}, **options)
    assert peak(model.fit, data) < budget
    assert peak(dmvc.explain, model, data, n_resamples=int(kind == "auto")) < budget
    if kind == "auto":
        assert peak(lambda: dmvc.impute(model, data).data.views[0][:30]) < budget


@pytest.mark.slow
def test_an_explanation_does_not_depend_on_the_budget():
    x = planted(120, 8000, np.float64)
    views = [np.where(np.arange(120)[:, None] < 9, np.nan, x), x[:, :5]]
    model = dmvc.TCGL(3, max_features=50, executor="local").fit(views)
    free = dmvc.explain(model, views, n_resamples=0)
    bound = dmvc.explain(model.set_params(memory=40 * MB), views, n_resamples=0)
    pd.testing.assert_frame_equal(bound.markers, free.markers)
    pd.testing.assert_frame_equal(bound.views, free.views)


@pytest.mark.slow
def test_predict_loads_no_view_to_swap_two_columns():
    x, names = planted(150, 2000), [f"g{j}" for j in range(2000)]
    model = dmvc.TCGL(3, max_features=50, memory=20 * MB, executor="local", n_threads=1)
    model.fit(dmvc.Dataset([x], feature_names=[names]))
    order = [1, 0, *range(2, 2000)]
    np.save("new.npy", np.tile(x[:, order], (25, 1)))
    data = dmvc.Dataset(dmvc.load("new.npy").views, feature_names=[[names[j] for j in order]])
    found = []
    assert peak(lambda: found.append(model.predict(data))) < 20 * MB
    assert_array_equal(found[0], np.tile(model.labels_, 25))


def test_the_store_suits_the_distinct_rows(monkeypatch):
    class Enough(Exception):
        pass

    def solve(_, sample):
        raise Enough(sample.engine.store, sample.shape.m)

    x = planted(3001, 4)
    x[-1] = x[0]
    model = dmvc.TCGL(3, memory=450 * MB, executor="local", n_threads=1)
    assert model.plan([x, x, x]).fits_in_memory
    monkeypatch.setattr(dmvc.TCGL, "solve", solve)
    with pytest.raises(Enough) as stopped:
        model.fit([x, x, x])
    store, n_anchors = stopped.value.args
    assert n_anchors == 3000 and not isinstance(store, MemoryStore)
    assert not Path(store.url).parent.exists()


@pytest.mark.slow
def test_a_table_that_would_fill_the_budget_is_kept_on_disk():
    x = planted(1500, 400, np.float64).round(1)
    pd.DataFrame(x, [f"s{i}" for i in range(1500)]).add_prefix("f").to_csv("t.csv")
    view = dmvc.load("t.csv", memory="8MB").views[0]
    assert not isinstance(view, np.ndarray)
    assert_array_equal(view[:], x)


@pytest.mark.slow
@pytest.mark.usefixtures("rough_figures")
def test_every_command_on_a_run_takes_a_budget(command):
    x = planted(90, 200, np.float64)
    ids = [f"s{i}" for i in range(90)]
    pd.DataFrame(x, ids).add_prefix("f").T.to_csv("a.csv", index_label="gene")
    pd.DataFrame(x[9:, :5], ids[9:]).add_prefix("p")[::-1].to_csv("b.csv")
    command("cluster", "a.csv", "b.csv", "-k", 3, "-o", "run")
    for arguments in (
        ["explain", "run", "a.csv", "b.csv", "--resamples", 1],
        ["impute", "run", "a.csv", "b.csv", "-o", "filled"],
        ["report", "run"],
    ):
        with pytest.raises(dmvc.ResourceError, match="needs at least"):
            command(*arguments, "--memory", "50kB")
        command(*arguments, "--memory", "60MB")
    assert len(pd.read_csv("filled/views/b.csv")) == 90


@pytest.mark.slow
def test_the_time_to_write_an_imputation_follows_its_cells():
    def seconds(n, width):
        data = dmvc.Dataset({"v": np.ones((n, width))})
        quality = pd.DataFrame({"view": ["v"], "n_imputed": [0]})
        start = time.process_time()
        Imputation(data, np.zeros((n, 1), bool), quality).save(f"{width}")
        return time.process_time() - start

    assert seconds(20, 60_000) < 2 * seconds(2000, 600)
