"""The Dask task of a submitted job. It runs the command in a process beside its worker.

In a process of its own the driver takes none of the worker's memory limit or threads, and a signal
stops it as it would anywhere. If the worker is lost, Dask runs this task again on another.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dmvc.cli.jobs.record import JobRecord
from dmvc.errors import RunError
from dmvc.runtime.stores import store_errors
from dmvc.runtime.urls import file_version, files_under

#: Starts a line of the driver's output that holds a stage, and the tasks done and in all.
PROGRESS_MARK = "\x1e"
_POLL_SECONDS, _BEAT_SECONDS = 1.0, 10.0
#: A driver that was asked to stop is killed after this long.
_GRACE_SECONDS = 30.0
_LINES_KEPT = 40


@dataclass(frozen=True)
class Job:
    """A command's arguments, for its first attempt and for later ones, and where it was typed."""

    record: JobRecord
    first: list[str]
    again: list[str]
    folder: str
    #: A file that the first arguments replace before any work, and its version until then.
    replaced: tuple[str, str] | None = None

    def arguments(self, is_retry: bool) -> list[str]:
        """Return the arguments of an attempt. It goes on only from this job's own work."""
        if is_retry and self.replaced:
            is_retry = version_of(self.replaced[0]) not in ("", self.replaced[1])
        return self.again if is_retry else self.first


def version_of(url: str) -> str:
    """Return what changes when a file is written again, or "" if there is no such file."""
    with store_errors(url):
        return "".join(f"version {file_version(facts)}" for facts in files_under(url).values())


def with_flags(words: list[str], *flags: str) -> list[str]:
    """Add flags after a command's own, but before a ``--``, past which all are inputs."""
    end = words.index("--") if "--" in words else len(words)
    return [*words[:end], *flags, *words[end:]]


def supervise(job: Job) -> None:
    """Run one attempt at a job, and keep its record up to date."""
    from distributed import Reschedule, get_worker, secede

    secede()  # The job's own tasks need this thread's slot.
    earlier, is_over = job.record.look()
    if is_over or job.record.status()["state"] in ("finished", "failed"):
        return
    attempt = _Attempt(job.record, earlier + 1, worker := get_worker())
    attempt.report("running")
    if earlier:
        time.sleep(3 * _POLL_SECONDS)  # for an attempt that is cut off but alive to notice this one
    with tempfile.TemporaryDirectory(prefix="dmvc-job-") as private:
        arguments = with_flags(job.arguments(earlier > 0), *_connection(worker, Path(private)))
        try:
            attempt.run(arguments, job.folder if Path(job.folder).is_dir() else private, private)
        except OSError as error:
            attempt.report("failed", error=f"the driver could not be started: {error}")
    if attempt.is_leaving:
        raise Reschedule


class _Attempt:
    def __init__(self, record: JobRecord, number: int, worker: Any) -> None:
        self._record, self._number, self._worker = record, number, worker
        self._progress: list[Any] = ["starting", 0, 1]
        self._lines: deque[str] = deque(maxlen=_LINES_KEPT)
        self.is_leaving = False

    def report(self, state: str, **more: Any) -> None:
        facts = dict(zip(("stage", "done", "total"), self._progress, strict=True))
        facts |= {"state": state, "worker": self._worker.address, "log": list(self._lines)}
        self._record.report(self._number, facts | more)

    def run(self, arguments: list[str], folder: str, private: str) -> None:
        command = [sys.executable, "-P", "-u", "-m", "dmvc.cli.jobs.driver", *arguments]
        # Modules are found as the worker finds them.
        settings = {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
        settings |= {"PYTHONIOENCODING": "utf-8", "TMPDIR": private}
        with subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            cwd=folder,
            env=os.environ | settings,
            encoding="utf-8",
            errors="replace",
        ) as process:
            (
                reader := threading.Thread(target=self._read, args=[process.stdout], daemon=True)
            ).start()
            ending = self._watch(process)
            reader.join(_GRACE_SECONDS)
        if ending == "replaced":
            return
        if process.returncode == 0:
            self._end("finished")
        elif ending == "cancelled":
            self._end("cancelled")
        elif process.returncode == 128 + signal.SIGTERM or ending == "leaving":
            self.is_leaving = True  # A batch system that ends a worker signals this process too.
        else:
            killed = (
                f"the driver was killed by signal {-process.returncode}, perhaps for its memory"
            )
            last = self._lines[-1].removeprefix("error: ") if self._lines else "the driver failed"
            self._end("failed", error=killed if process.returncode < 0 else last)

    def _watch(self, process: subprocess.Popen) -> str:
        """Wait for the driver, and return why it was stopped, or ""."""
        told, beat, ending, deadline = None, 0.0, "", float("inf")
        while True:
            with suppress(subprocess.TimeoutExpired):
                process.wait(_POLL_SECONDS)
                return ending
            if self._worker.status.name in ("closing", "closed", "failed"):
                ending, deadline = "leaving", 0
            with suppress(RunError):  # The driver has its own message for a store that stays down.
                last, is_over = self._record.look()
                if last > self._number:
                    ending, deadline = "replaced", 0
                elif is_over and not ending:
                    ending, deadline = "cancelled", time.monotonic() + _GRACE_SECONDS
                    process.terminate()
                elif self._progress != told or time.monotonic() - beat > _BEAT_SECONDS:
                    told, beat = self._progress, time.monotonic()
                    self.report("running")
            if time.monotonic() > deadline:
                process.kill()

    def _read(self, lines: Any) -> None:
        for line in lines:
            if line.startswith(PROGRESS_MARK):
                with suppress(ValueError):
                    self._progress = json.loads(line[1:])
            else:
                self._lines.append(line.rstrip()[:1000])

    def _end(self, state: str, **more: Any) -> None:
        for pause in (1, 5, 30):
            with suppress(RunError):
                return self.report(state, **more)
            time.sleep(pause)
        self.report(state, **more)


def _connection(worker: Any, private: Path) -> list[str]:
    """Return the flags with which a process reaches the scheduler as this worker does."""
    flags = ["--scheduler", worker.scheduler.address]
    if not worker.scheduler.address.startswith("tls://"):
        return flags
    files = worker.security.get_tls_config_for_role("worker")
    for kind in ("ca_file", "cert", "key"):
        if value := files[kind]:
            if "\n" in value:  # Dask also takes a file's content for its name.
                (private / kind).write_text(value)
                value = private / kind
            flags += [f"--tls-{kind.replace('_', '-')}", str(Path(value).absolute())]
    return flags
