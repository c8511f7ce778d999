"""A driver that is killed, interrupted, starved of disk, or met by another."""

import os
import signal
import sys

import psutil
import pytest

import dmvc
from tests.faults.processes import wait_until
from tests.trials.toys import blobs


def test_a_driver_killed_again_and_again_resumes_each_time_from_its_last_step(
    launch, small_run, tmp_path
):
    out = tmp_path / "out"
    for stage in ("checking values", "iteration 1", "iteration 2"):
        launch.dmvc(*small_run.command(out, "--resume"), pause_at=stage).paused().kill()
    assert "holds an unfinished run" in launch.dmvc(*small_run.command(out)).error()
    # The budget may change, and with it the size of the blocks.
    last = launch.dmvc(*small_run.command(out, "--resume", "--memory", "1GB")).succeeds()
    assert "iteration 2" in last.stderr
    assert "iteration 1" not in last.stderr
    small_run.check(out)
    assert "finished already" in launch.dmvc(*small_run.command(out, "--resume")).succeeds().stderr


def test_resume_refuses_other_data_and_parameters_and_keeps_the_state(launch, small_run, tmp_path):
    out, other = tmp_path / "out", tmp_path / "other.zarr"
    launch.dmvc(*small_run.command(out), pause_at="iteration 2").paused().kill()
    views = [view.copy() for view in small_run.data.views]
    views[0][small_run.data.mask[:, 0].argmax(), 0] += 0.01
    dmvc.convert(small_run.data.replace(views=views), other)
    changed = [
        other if word == small_run.path else word for word in small_run.command(out, "--resume")
    ]
    assert "other data" in launch.dmvc(*changed).error()
    seed = launch.dmvc(*small_run.command(out, "--resume", "--seed", 1))
    assert "random_state was 0, not 1" in seed.error()
    assert "iteration 1" not in launch.dmvc(*small_run.command(out, "--resume")).succeeds().stderr
    small_run.check(out)


@pytest.mark.parametrize(
    ("number", "send"),
    [(signal.SIGINT, os.killpg), (signal.SIGTERM, os.kill), (signal.SIGKILL, os.kill)],
    ids=["Ctrl-C", "SIGTERM", "SIGKILL"],
)
def test_a_signal_leaves_no_process_behind(launch, small_run, tmp_path, number, send):
    driver = launch.dmvc(*small_run.command(tmp_path, "--workers", 1), pause_at="the start")
    assert len(driver.paused().family()) > 1
    assert "dashboard: http://127.0.0.1:" in driver.stderr
    listening = [c for p in driver.family() for c in p.net_connections() if c.status == "LISTEN"]
    assert {connection.laddr.ip for connection in listening} == {"127.0.0.1"}
    send(driver.pid, number)
    status = driver.finish()
    wait_until(lambda: not driver.family(), 30)
    if number != signal.SIGKILL:
        assert status == 128 + number
        assert "Traceback" not in driver.stderr
        assert driver.stderr.endswith("interrupted; add --resume to go on from here\n")


def test_an_interrupted_run_keeps_its_finished_steps(launch, small_run, tmp_path):
    driver = launch.dmvc(*small_run.command(tmp_path), pause_at="iteration 2").paused()
    os.kill(driver.pid, signal.SIGINT)
    assert driver.finish() == 130
    assert (
        "iteration 1" not in launch.dmvc(*small_run.command(tmp_path, "--resume")).succeeds().stderr
    )
    small_run.check(tmp_path)


@pytest.mark.skipif(sys.platform != "linux", reason="sets another process's limits")
@pytest.mark.parametrize("stage", ["iteration 2", "labelling"])
def test_a_full_disk_is_one_message_and_the_run_resumes(launch, small_run, tmp_path, stage):
    driver = launch.dmvc(*small_run.command(tmp_path), pause_at=stage).paused()
    # From now on a write fails part of the way through a file, as it does on a full disk.
    psutil.Process(driver.pid).rlimit(psutil.RLIMIT_FSIZE, (1500, 1500))
    assert "Finished steps are kept" in driver.go_on().error()
    assert not (tmp_path / "labels.csv").exists()
    assert (
        "iteration 1" not in launch.dmvc(*small_run.command(tmp_path, "--resume")).succeeds().stderr
    )
    small_run.check(tmp_path)


def test_a_second_run_is_kept_out_of_a_store_and_of_an_output_folder(launch, small_run, tmp_path):
    store = ["--store", tmp_path / "store"]
    first = launch.dmvc(*small_run.command(tmp_path / "a", *store), pause_at="iteration 2").paused()
    for intruder in (small_run.command(tmp_path / "b", *store), small_run.command(tmp_path / "a")):
        assert "in use by another run" in launch.dmvc(*intruder, "--resume").error()
    first.go_on().succeeds()
    small_run.check(tmp_path / "a")
    assert not list((tmp_path / "store").iterdir())


@pytest.mark.parametrize(
    ("pattern", "content", "message"),
    [
        ("iteration-1@*/Z/c/0/0/0", None, "is gone"),
        ("iteration-1@*/T/c/0/0/0/0", b"short", "cut short"),
        ("iteration-1.npz", b"", "damaged"),
    ],
)
def test_state_that_a_power_cut_damaged_is_refused(small_run, tmp_path, pattern, content, message):
    def stop(stage, done, total):
        if stage == "iteration 2":
            raise KeyboardInterrupt

    model = small_run.estimator(max_iter=3, store=tmp_path, resume=True, executor="local")
    with pytest.raises(KeyboardInterrupt):
        model.fit(blobs(n=100), progress=stop)
    (victim,) = tmp_path.glob(f"run-*.zarr/{pattern}")
    victim.unlink() if content is None else victim.write_bytes(content)
    with pytest.raises(dmvc.RunError, match=f"{message}.*afresh"):
        model.fit(blobs(n=100))
