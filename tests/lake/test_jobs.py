"""Submitted jobs, on a real scheduler whose workers come and go."""

import json
import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import pandas as pd
import pytest

import dmvc
from dmvc.cli.app import app
from dmvc.runs.jobs import Job, JobRecord, version_of
from dmvc.runtime.planning import own_memory
from tests.faults.processes import ROOT, wait_until
from tests.lake.lakes import QUICK, planted_lake

#: A method that waits in its solver until it is let go.
HELD = """
import pathlib, time
import dmvc

class Held(dmvc.TCGL):
    def solve(self, sample):
        while not pathlib.Path("go").exists():
            sample.engine.progress("held", 0, 1)
            time.sleep(0.1)
        return super().solve(sample)
"""
#: A module that tells the memory of the process that imports it, and whether that reads a pipe.
TOLD = """
import json, os, pathlib, stat
from dmvc.runtime.planning import own_memory

pathlib.Path("told.json").write_text(json.dumps([own_memory(), stat.S_ISFIFO(os.fstat(0).st_mode)]))
"""


def with_modules_of(folder):
    sys.path.append(str(folder))


def test_a_job_outlives_its_client_and_its_worker_and_can_be_cancelled(command, launch, tmp_path):
    lake, scheduler = planted_lake(), launch.scheduler()
    Path("held.py").write_text(HELD)
    setup = [partial(with_modules_of, tmp_path)]
    job = ["submit", "cluster", *lake.write("lake"), "--labels", "y", "-k", 3, "-o", "run", *QUICK]
    job += ["--method", "held:Held", "--scheduler", scheduler.address]

    def status():
        return JobRecord.of("run").status()

    def held(attempt):
        wait_until(lambda: status()["state"] == "failed" or status().get("stage") == "held")
        assert (status()["state"], status()["attempt"]) == ("running", attempt), status()

    command(*job, "--overwrite")
    assert command("status", "run").out.startswith("queued")
    with pytest.raises(dmvc.InputError, match="is queued; stop it"):
        command(*job)
    first = launch.worker(scheduler, setup=setup)
    held(1)
    assert "running: held" in command("status", "run").out
    launch.worker(scheduler, setup=setup)
    first.kill()
    wait_until(lambda: not first.family() and status()["attempt"] == 2)
    held(2)
    assert "reading views" not in status()["log"]  # the joined input was kept

    assert command("cancel", "run").out.startswith("cancelled")
    assert Path("run/state/dmvc-run.json").exists()
    Path("go").touch()
    command(*job, "--resume")
    facts = json.loads(command("status", "run", "--wait", "--json").out)
    assert facts["state"] == "finished", facts
    assert facts["log"][facts["log"].index("checking values") + 1] != "reading a sample"
    expected = dmvc.TCGL(3, n_anchors=40, max_iter=0).fit(lake.views).labels_
    assert pd.read_csv("run/labels.csv")["cluster"].tolist() == expected.tolist()
    assert not list(Path("run").glob("state/*"))


def test_status_shows_the_error_of_a_job(command, two_workers):
    command("submit", "predict", "no-run", "x.csv", "-o", "new.csv", "--scheduler", two_workers)
    printed = command("status", "new.csv", "--wait").out
    assert printed == "failed: no-run holds no saved model\n"


def test_what_cannot_be_submitted(command):
    where = ["-k", 2, "-o", "run", "--scheduler", "tcp://127.0.0.1:1"]
    for arguments, message in [
        (["submit", "report", "run"], "submit takes cluster"),
        (["submit", "cluster", "a.csv", *where[:4]], "needs a running cluster"),
        (["submit", "cluster", "memory://u:secret@host/a.zarr", *where], "holds a secret"),
        (["status", "run"], "no job was submitted"),
    ]:
        with pytest.raises(dmvc.InputError, match=message):
            command(*arguments)
    assert not list(Path().iterdir())


def test_a_job_that_has_fallen_silent_says_so(command, monkeypatch):
    record = JobRecord(JobRecord.folder_for("run", False), "ab")
    record.create(["cluster"], "tcp://host:8786")
    record.report(
        1, {"state": "running", "stage": "labelling", "done": 1, "total": 4, "worker": "w"}
    )
    assert command("status", "run").out == "running: labelling (1 of 4), driven by w\n"
    later = time.time() + 61
    monkeypatch.setattr(time, "time", lambda: later)
    assert command("status", "run").out.startswith("silent")
    assert command("cancel", "run").out.startswith("cancelled")


@pytest.mark.parametrize("state", ["queued", "silent"])
def test_waiting_ends_for_a_job_that_a_restarted_scheduler_has_lost(capsys, monkeypatch, state):
    record = JobRecord(JobRecord.folder_for("run", False), "ab")
    record.create(["cluster"], "tcp://host:8786")
    if state == "silent":
        record.report(1, {"state": "running", "stage": "a", "done": 1, "total": 4, "worker": "w"})
    clock = [time.time()]
    limit = clock[0] + {"queued": 1900, "silent": 200}[state]

    def sleep(seconds):
        clock[0] += 20 * seconds
        assert clock[0] < limit, "still waiting"

    monkeypatch.setattr(time, "time", lambda: clock[0])
    monkeypatch.setattr(time, "sleep", sleep)
    assert app(["status", "run", "--wait"], standalone_mode=False) == 1
    assert capsys.readouterr().out.startswith(state)


def test_a_driver_plans_for_what_its_worker_leaves_and_reads_no_standard_input(
    command, launch, tmp_path
):
    Path("told.py").write_text(TOLD)
    scheduler = launch.scheduler()
    launch.worker(scheduler, {"memory_limit": 2**32}, setup=[partial(with_modules_of, tmp_path)])
    job = ["cluster", "a.csv", "-k", 3, "-o", "run", "--method", "told:Nothing"]
    command("submit", *job, "--scheduler", scheduler.address)
    command("status", "run", "--wait")
    assert json.loads(Path("told.json").read_text()) == [
        own_memory() - min(2**31, own_memory() // 2),
        False,
    ]


@pytest.mark.parametrize(
    ("name", "flags"), [("trials", "--resume"), ("cluster", "--overwrite --resume")]
)
def test_a_requeued_slurm_job_that_had_overwrite_goes_on(name, flags):
    Path("bin").mkdir()
    for program in ("openssl", "dask", "srun", "dmvc"):
        Path("bin", program).write_text(f'#!/bin/sh\necho "$@" >{program}.args\n')
        Path("bin", program).chmod(0o755)
    slurm = {"JOB_ID": "1", "NTASKS": "2", "MEM_PER_CPU": "100", "RESTART_COUNT": "1"}
    env = {f"SLURM_{key}": value for key, value in slurm.items()} | {"DMVC_HOST": "127.0.0.1"}
    script = ["bash", ROOT / "deploy/slurm/dmvc.sbatch", name, "x", "--overwrite"]
    subprocess.run(script, env=env | {"PATH": f"{Path('bin').absolute()}:{os.defpath}"}, check=True)
    assert Path("dmvc.args").read_text().startswith(f"{name} x {flags} --scheduler-file")


def test_a_retry_overwrites_again_until_the_earlier_sweep_is_gone():
    (sweep := Path("sweep.json")).write_text("old")
    os.utime(sweep, (1, 1))
    job = Job(None, ["--overwrite"], ["--resume"], ".", (str(sweep), version_of(str(sweep))))
    assert job.arguments(is_retry=True) == ["--overwrite"]
    sweep.unlink()
    assert job.arguments(is_retry=True) == ["--overwrite"]
    sweep.write_text("new")
    assert job.arguments(is_retry=True) == ["--resume"]


def test_a_sweep_is_submitted_with_its_inputs_after_two_dashes(command, two_workers):
    inputs = planted_lake().write("lake")
    flags = ["--labels", "y", "--methods", "concat-kmeans", "--rates", 0, "--repeats", 1]
    command(
        "submit",
        "trials",
        *flags,
        "-o",
        "s",
        "--overwrite",
        "--scheduler",
        two_workers,
        "--",
        *inputs,
    )
    assert command("status", "s", "--wait").out == "finished\n"
    assert version_of("s/sweep.json")
