"""What is checked before any work, by every command that can use a cluster."""

import json
import socket
import subprocess
import sys
from functools import partial

import pytest

import dmvc
from dmvc.cli.placement import Placement
from tests.faults.processes import ROOT, constants
from tests.trials.toys import blobs, save


@pytest.fixture(scope="module")
def commands(small_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    small_run.model.save(folder / "model.zarr")
    return lambda out: [
        small_run.command(out),
        ["trials", save(blobs(), folder / "toy.npz"), "-o", out],
        ["predict", folder / "model.zarr", small_run.path, "-o", out],
    ]


def refusals(launch, commands, out, *flags):
    """Return the messages with which the three commands stop."""
    messages = {launch.dmvc(*command, *flags).error() for command in commands(out)}
    assert not out.exists()
    return messages


def uninstall():
    class Absent:
        def find_spec(self, name, *_):
            if name == "dmvc":
                raise ModuleNotFoundError("No module named 'dmvc'")

    del sys.modules["dmvc"]
    sys.meta_path.insert(0, Absent())


def test_no_scheduler_answers(launch, commands, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        found = refusals(launch, commands, tmp_path / "out", "--scheduler", address, "--wait", 1)
    assert all(f"no Dask scheduler answers at {address}" in message for message in found)


def test_no_workers_and_too_few(launch, commands, tmp_path):
    scheduler = launch.scheduler()
    flags = [tmp_path / "out", "--scheduler", scheduler.address, "--wait", 2]
    (message,) = refusals(launch, commands, *flags)
    assert f"no workers after 2 s: start some with dask worker {scheduler.address}" in message
    launch.worker(scheduler)
    few = launch.dmvc(*commands(flags[0])[0], *flags[1:], "--min-workers", 2)
    assert "1 of 2 workers" in few.error()


@pytest.mark.parametrize(
    ("role", "setup", "expected"),
    [
        ("worker", partial(constants, "dmvc", __version__="0.0.1"), "runs dmvc 0.0.1, and this"),
        ("worker", uninstall, "cannot import dmvc: install"),
        ("scheduler", uninstall, "the scheduler cannot import dmvc"),
    ],
)
def test_another_dmvc_or_none(launch, commands, tmp_path, role, setup, expected):
    scheduler = launch.scheduler(setup=[setup] * (role == "scheduler"))
    launch.worker(scheduler, setup=[setup] * (role == "worker"))
    (message,) = refusals(launch, commands, tmp_path / "out", "--scheduler", scheduler.address)
    assert expected in message


def test_a_method_that_only_the_driver_has(launch, tmp_path, monkeypatch):
    (tmp_path / "only_here.py").write_text("from tests.trials.toys import Slices")
    scheduler = launch.scheduler()
    launch.worker(scheduler)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(dmvc.RunError, match=r"cannot import only_here.*on every worker"):
        dmvc.run_trials(blobs(), methods=["only_here.Slices"], executor=scheduler.address)


def test_a_scheduler_file_and_workers_that_come_after_the_driver(launch, small_run, tmp_path):
    file, out = tmp_path / "scheduler.json", tmp_path / "out"
    command = small_run.command(out, "--scheduler-file", file)
    assert "does not exist after 1 s" in launch.dmvc(*command, "--wait", 1).error()
    file.write_text("{")
    driver = launch.dmvc(*command, "--wait", 100)
    scheduler = launch.scheduler()
    file.write_text(json.dumps({"address": scheduler.address}))
    launch.worker(scheduler)
    driver.succeeds()
    small_run.check(out)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"workers": 2, "scheduler": "tcp://127.0.0.1:1"}, "--workers or --scheduler, not both"),
        ({"scheduler": ""}, "empty"),
        ({"min_workers": 2}, "--min-workers needs --scheduler"),
        ({"tls_ca_file": "a", "tls_cert": "b"}, "--tls-ca-file needs --scheduler"),
        ({"workers": 1, "tls_key": "c"}, "both --tls-ca-file and --tls-cert"),
    ],
)
def test_flags_that_would_be_ignored_are_refused(flags, message):
    with pytest.raises(dmvc.InputError, match=message):
        Placement(**flags)


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "dmvc", "trials", "--help"]
    ran = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in ran.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"numpy", "dask", "pandas", "rich"}
    assert "A running Dask cluster:\n  --scheduler" in ran.stdout
