"""Run small trials on a Dask cluster, each whole in one task."""

import itertools
import queue
import secrets
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from distributed import Client, Future, KilledWorker, WorkerPlugin, get_worker

from dmvc import __version__
from dmvc.errors import RunError
from dmvc.runtime.clusters import WORKER_WAIT_SECONDS
from dmvc.runtime.executors import Watch, cluster_errors, task_name
from dmvc.trials.labelled import LabelledDataset
from dmvc.trials.trial import Job

_TASKS_PER_THREAD = 3
_CENSUS_SECONDS = 2


class _Shelf(WorkerPlugin):
    """Holds a data set on every worker, those that join or restart later included."""

    def __init__(self, subject: LabelledDataset) -> None:
        self.subject = subject


def _run_trial(job: Job, shelf: str) -> dict[str, Any]:
    # A worker that has just joined may be given a task before its plugins are in place.
    plugins, deadline = get_worker().plugins, time.monotonic() + WORKER_WAIT_SECONDS
    while shelf not in plugins and time.monotonic() < deadline:
        time.sleep(0.05)
    return job.run(plugins[shelf].subject)  # type: ignore[attr-defined]


class Dispatcher:
    """Keeps a few tasks per thread in flight, so the driver's memory ignores the sweep's size.

    Parameters
    ----------
    client : Client
    subjects : dict
        The data sets by name. Each goes to each worker once, and is dropped after its last trial.
    owner : str
        Names the sweep, so that its rerun replaces what a killed driver left on the workers.
    """

    def __init__(self, client: Client, subjects: dict[str, LabelledDataset], owner: str) -> None:
        self._client, self._subjects, self._owner = client, subjects, owner
        self._token, self._numbers = secrets.token_hex(6), itertools.count()
        self._flying: dict[Future, Job] = {}
        self._landed: queue.SimpleQueue[Future] = queue.SimpleQueue()
        self._users: Counter[str] = Counter()
        self._watch, self._threads, self._counted = Watch(client), 1, -float("inf")

    def run(self, jobs: Iterable[Job]) -> Iterator[dict[str, Any]]:
        """Yield each job's record as it arrives."""
        suspects: list[Job] = []
        try:
            for job in jobs:
                self._submit(job)
                while len(self._flying) >= _TASKS_PER_THREAD * self._count_threads():
                    yield from self._collect(suspects)
            while self._flying:
                yield from self._collect(suspects)
            # Dask blames a worker's death on every task that it held. Alone, only one can be.
            for job in suspects:
                self._submit(job)
                yield from self._collect(None)
        finally:
            self._clear()

    def _submit(self, job: Job) -> None:
        dataset = job.trial.dataset
        with cluster_errors(self._client):
            if dataset not in self._users:
                shelf = _Shelf(self._subjects[dataset].loaded())
                self._client.register_plugin(shelf, name=self._shelf(dataset))
            self._users[dataset] += 1
            for idle in [other for other, count in self._users.items() if count == 0]:
                self._drop(idle)
            key = (task_name(f"trial {job.trial.method}", self._token), next(self._numbers))
            future = self._client.submit(_run_trial, job, self._shelf(dataset), key=key, pure=False)
        self._flying[future] = job
        future.add_done_callback(self._landed.put)

    def _collect(self, suspects: list[Job] | None) -> Iterator[dict[str, Any]]:
        future = self._next_landed()
        job = self._flying.pop(future)
        try:
            with cluster_errors(self._client):
                record = future.result()
        except KilledWorker:
            record = job.record("its worker died each time: a crash, or too little memory")
            if suspects is not None:
                suspects.append(job)
                record = None
        except RunError:
            raise
        except Exception as error:
            # A trial's own failures come back as records. This worker would fail every trial.
            raise RunError(
                f"a worker cannot run trials ({error!r}): give it dmvc {__version__} and the "
                "methods' packages, or stop it, and resume"
            ) from error
        self._users[job.trial.dataset] -= 1
        future.release()
        if record:
            yield record

    def _next_landed(self) -> Future:
        while True:
            with suppress(queue.Empty):
                return self._landed.get(timeout=_CENSUS_SECONDS)
            self._count_threads()

    def _count_threads(self) -> int:
        if time.monotonic() - self._counted > _CENSUS_SECONDS:
            self._threads, self._counted = max(self._watch.threads(), 1), time.monotonic()
        return self._threads

    def _shelf(self, dataset: str) -> str:
        return f"dmvc-trials-{self._owner}-{dataset}"

    def _drop(self, dataset: str) -> None:
        del self._users[dataset]
        self._client.unregister_worker_plugin(self._shelf(dataset))

    def _clear(self) -> None:
        for future in self._flying:
            future.release()
        for dataset in list(self._users):
            # The cluster may be gone, and then its own error is the one to show.
            if self._client.status == "running":
                with suppress(Exception):
                    self._drop(dataset)
