import os
import time
from collections import Counter

import numpy as np
import pytest
from distributed import Client

from dmvc import RunError
from dmvc.runtime.engine import Engine
from dmvc.runtime.executors import DaskExecutor, LocalExecutor, task_shares
from dmvc.runtime.sources import ArraySource
from dmvc.runtime.stores import Field, MemoryStore
from dmvc.runtime.zarr_store import ZarrStore


@pytest.fixture(scope="module")
def client(two_workers):
    with Client(two_workers, set_as_default=False) as client:
        yield client


@pytest.fixture(params=["serial", "threads", "dask"])
def executor(request):
    if request.param == "dask":
        return DaskExecutor(request.getfixturevalue("client"))
    return LocalExecutor(1 if request.param == "serial" else 3)


def test_results_come_in_order_and_jobs_are_taken_only_a_few_ahead(executor):
    def slow_first(shared, job):
        time.sleep(0.05 * (job == 0))
        return shared + job

    jobs = iter(range(20))
    results = executor.map("pass", slow_first, 100, jobs)
    assert next(results) == 100
    assert jobs.__length_hint__() >= 20 - 4 * executor.slots()
    assert list(results) == list(range(101, 120))


def test_more_jobs_make_longer_tasks_and_not_more():
    for n_jobs in (0, 1, 7, 100, 1500):
        tasks = [range(n_jobs)[share] for share in task_shares(n_jobs, 2)]
        assert [job for task in tasks for job in task] == list(range(n_jobs))
        assert min(n_jobs, 6) <= len(tasks) <= 20
    assert max(share.stop - share.start for share in task_shares(10**5, 2, parts=8)) == 32


def test_values_that_look_like_dask_tasks_stay_values(executor):
    value = {"a": (len, [1, 2]), "b": [(sum, ())]}
    assert list(executor.map("pass", lambda *both: both, value, [value])) == [(value, value)]


@pytest.mark.parametrize("kind", [ValueError, TimeoutError])
def test_a_tasks_own_error_reaches_the_driver(executor, kind):
    def fail(shared, job):
        raise kind("row 7")

    with pytest.raises(kind, match="row 7"):
        list(executor.map("pass", fail, None, [1]))


@pytest.mark.parametrize("kind", ["memory", "shared", "unshared"])
def test_two_passes_give_the_same_on_every_executor_and_store(executor, tmp_path, kind):
    store = MemoryStore() if kind == "memory" else ZarrStore(str(tmp_path), kind == "shared")
    engine, values = Engine(executor, store, block_rows=4), np.arange(10.0)
    group = engine.new_group("doubled", 10, {"x": Field([])})
    reads = {"x": ArraySource(values)}
    engine.run("double", lambda by, x: ({"x": by * x}, {}), 2, range(10), reads, group)
    engine.block_rows = 3
    reads = {"x": engine.field(group, "x")}
    tally = engine.run(
        "add", lambda _, x: ({}, {"sum": x.sum(), "all": list(x)}), 0, range(10), reads
    )
    assert tally == {"sum": 90, "all": list(2 * values)}


def test_a_pass_of_few_tasks_uses_every_worker(client):
    for jobs in (2, 4):
        pids = DaskExecutor(client).map("pass", lambda *_: os.getpid(), None, range(jobs))
        assert len(Counter(pids)) == 2


def test_tasks_have_the_name_of_their_pass(client):
    list(DaskExecutor(client).map("building graphs", lambda *_: 0, None, [0]))
    names = client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.task_prefixes))
    assert "dmvc-Building-Graphs" in names


def test_a_task_that_keeps_killing_workers_is_given_up(launch):
    scheduler = launch.scheduler({"allowed_failures": 0})
    launch.worker(scheduler)
    with (
        Client(scheduler.address, set_as_default=False) as client,
        pytest.raises(RunError, match="lower the memory budget"),
    ):
        list(DaskExecutor(client).map("pass", lambda *_: os._exit(1), None, [0]))
