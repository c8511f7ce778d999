"""Real drivers, schedulers and workers, on loopback, that a test can pause and signal."""

import asyncio
import json
import multiprocessing
import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[2]
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}

_QUIET = {
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
    "DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL": "1s",
    "DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__INTERVAL": "5s",
}
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["tests.faults.warm", __name__])


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(0.02)
    return result


class Process:
    """A function in a process and a session of its own, with its output in files."""

    def __init__(self, folder, function, arguments, env, setup):
        self.folder = folder
        folder.mkdir()
        inherited = os.environ | _QUIET | {"PYTHONPATH": str(ROOT)} | (env or {})
        self._process = _FORKS.Process(
            target=_enter, args=(folder, inherited, setup, function, arguments)
        )
        self._process.start()
        self.pid = self._process.pid

    @property
    def stdout(self):
        return (self.folder / "stdout").read_text()

    @property
    def stderr(self):
        return (self.folder / "stderr").read_text()

    def finish(self):
        self._process.join(180)
        return self._process.exitcode

    def succeeds(self):
        assert self.finish() == 0, self.stderr
        return self

    def error(self):
        """Return the one message with which the command must fail."""
        assert self.finish() == 1, self.stderr
        assert "Traceback" not in self.stderr, self.stderr
        assert self.stderr.splitlines()[-1].startswith("error: "), self.stderr
        return self.stderr.splitlines()[-1]

    def note(self, name):
        """Wait for a file that the process writes, and return its text."""
        path = self.folder / name
        wait_until(lambda: (path.exists() and path.stat().st_size) or not self._process.is_alive())
        assert path.exists(), self.stderr
        return path.read_text()

    def paused(self):
        self.note("paused")
        return self

    def go_on(self):
        (self.folder / "go").touch()
        return self

    def kill(self):
        os.kill(self.pid, signal.SIGKILL)
        self.finish()

    def family(self):
        """Return the living processes of this one's session."""
        found = []
        for process in psutil.process_iter():
            with suppress(OSError, psutil.Error):
                if os.getsid(process.pid) == self.pid and process.status() != "zombie":
                    found.append(process)
        return found


class Launcher:
    """Starts processes, and ends those that are left at the end of its block."""

    def __init__(self, folder):
        self.folder, self._started = folder, []

    def start(self, function, *arguments, env=None, setup=()):
        """Run a function, after each of `setup`."""
        folder = self.folder / f"process-{len(self._started)}"
        self._started.append(Process(folder, function, arguments, env, setup))
        return self._started[-1]

    def dmvc(self, *arguments, pause_at=None, **how):
        """Run the command line, which waits for `go_on` once a task of `pause_at` is done."""
        return self.start(_command, list(map(str, arguments)), pause_at, **how)

    def scheduler(self, options=None, **how):
        process = self.start(_serve_scheduler, options or {}, **how)
        process.address = json.loads(process.note("scheduler.json"))["address"]
        return process

    def worker(self, scheduler, options=None, **how):
        process = self.start(_serve_worker, scheduler.address, options or {}, **how)
        process.address = process.note("address")
        return process

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._started:
            for member in process.family():
                with suppress(psutil.NoSuchProcess):
                    member.kill()
            process.finish()


def constants(module, **values):
    """For `setup`: shorten a wait, or pretend to another version."""
    vars(sys.modules[module]).update(values)


def without_files(folder):
    """For `setup`: a host on which the driver's files under `folder` do not exist."""

    def refuse(event, arguments):
        if event in ("open", "os.mkdir") and str(arguments[0]).startswith(str(folder)):
            raise FileNotFoundError(2, "No such file or directory", str(arguments[0]))

    sys.addaudithook(refuse)


def _enter(folder, env, setup, function, arguments):
    os.setsid()
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    for descriptor, name in ((1, "stdout"), (2, "stderr")):
        os.dup2(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_APPEND), descriptor)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.modules["dask"].config.refresh(paths=[env.get("DASK_CONFIG", "")])
    for step in setup:
        step()
    function(*arguments)


def _command(arguments, pause_at):
    from dmvc.cli.app import main
    from dmvc.runtime.engine import Engine

    report = Engine.report

    def pause(engine, label, done, total):
        report(engine, label, done, total)
        if (label, done) == (pause_at, 1) or pause_at == "the start":
            Path("paused").write_text(label)
            wait_until(Path("go").exists)

    Engine.report = pause
    sys.argv = ["dmvc", *arguments]
    main()


def _serve_scheduler(options):
    from distributed import Scheduler, Security

    async def serve():
        async with Scheduler(
            port=0, dashboard=False, security=Security(), **LOOPBACK, **options
        ) as scheduler:
            Path("scheduler.json").write_text(json.dumps({"address": scheduler.address}))
            await scheduler.finished()

    asyncio.run(serve())


def _serve_worker(address, options):
    from distributed import Worker

    async def serve():
        async with Worker(
            address, nthreads=1, protocol=address[:3], **LOOPBACK, **options
        ) as worker:
            Path("address").write_text(worker.address)
            await worker.finished()

    asyncio.run(serve())
