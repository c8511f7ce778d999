"""Workers that die, repeat a task, join late or all leave, and a scheduler that dies."""

from functools import partial

import pytest
from distributed import Client

from dmvc.runtime import engine
from tests.faults.processes import constants, without_files


def run_every_task_twice():
    once = engine._run

    def twice(*arguments):
        once(*arguments)
        return once(*arguments)

    engine._run = twice


def test_one_worker_is_killed_another_joins_and_tasks_run_twice(launch, small_run, tmp_path):
    scheduler = launch.scheduler()
    victim = launch.worker(scheduler)
    command = small_run.command(tmp_path, "--scheduler", scheduler.address)
    driver = launch.dmvc(*command, pause_at="iteration 1").paused()
    victim.kill()
    driver.go_on()
    launch.worker(scheduler, setup=[run_every_task_twice])
    driver.succeeds()
    small_run.check(tmp_path)


def test_a_killed_driver_leaves_the_cluster_fit_for_its_resumption(launch, small_run, tmp_path):
    scheduler = launch.scheduler()
    launch.worker(scheduler)
    command = small_run.command(tmp_path, "--scheduler", scheduler.address, "--resume")
    launch.dmvc(*command, pause_at="iteration 2").paused().kill()
    assert "iteration 1" not in launch.dmvc(*command).succeeds().stderr
    small_run.check(tmp_path)
    with Client(scheduler.address, set_as_default=False) as client:
        assert client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)) == 0


@pytest.mark.parametrize("lost", ["scheduler", "workers", "blind"])
def test_a_cluster_that_fails_is_one_message_and_the_run_resumes_without_it(
    launch, small_run, tmp_path, lost
):
    scheduler = launch.scheduler()
    worker = launch.worker(scheduler)
    impatient = partial(constants, "dmvc.runtime.executors", NO_WORKER_SECONDS=1)
    command = small_run.command(tmp_path, "--scheduler", scheduler.address)
    quick = {"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "2s"}
    driver = launch.dmvc(*command, pause_at="iteration 2", setup=[impatient], env=quick).paused()
    (scheduler if lost == "scheduler" else worker).kill()
    if lost == "blind":
        # It sees the store but not the input, whose rows zarr would give it as missing.
        launch.worker(scheduler, setup=[partial(without_files, small_run.path)])
    expected = {
        "scheduler": "lost the Dask scheduler",
        "workers": "lost all its workers",
        "blind": "joined the run but cannot work for it, as it does not see the driver's input",
    }
    assert expected[lost] in driver.go_on().error()
    assert (
        "iteration 1" not in launch.dmvc(*small_run.command(tmp_path, "--resume")).succeeds().stderr
    )
    small_run.check(tmp_path)


def test_workers_that_share_no_files_are_served_by_the_driver(launch, small_run, tmp_path):
    scheduler = launch.scheduler()
    launch.worker(
        scheduler, setup=[partial(without_files, path) for path in (tmp_path, small_run.path)]
    )
    out, there = tmp_path / "out", ["--scheduler", scheduler.address]
    refused = launch.dmvc(*small_run.command(out, *there, "--store", tmp_path / "store"))
    assert "is not shared: worker tcp://127.0.0.1" in refused.error()
    assert "checking values" not in refused.stderr
    small = partial(constants, "dmvc.runtime.resources", _MOST_SENT_BYTES=1000)
    assert "too much to send" in launch.dmvc(*small_run.command(out, *there), setup=[small]).error()

    launch.dmvc(*small_run.command(out, *there), pause_at="iteration 2").paused().kill()
    resumed = launch.dmvc(*small_run.command(out, *there, "--resume")).succeeds()
    assert "iteration 1" not in resumed.stderr
    small_run.check(out)
    again = tmp_path / "again.csv"
    launch.dmvc(
        "predict", out, small_run.path, "-o", again, *there, env={"TMPDIR": str(out)}
    ).succeeds()
    clusters = [
        [row.split(",")[1] for row in p.read_text().split()] for p in (again, out / "labels.csv")
    ]
    assert clusters[0] == clusters[1]
