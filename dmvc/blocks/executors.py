"""Run calls on threads of this process or on a Dask cluster, and yield results in order."""

import secrets
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, Protocol

from dmvc.errors import RunError

if TYPE_CHECKING:
    from distributed import Client, Future

#: How long a run waits for a new worker after it has lost the last one.
NO_WORKER_SECONDS = 120
_POLL_SECONDS = 5


class Executor(Protocol):
    """Maps ``function(shared, job)`` over jobs."""

    #: Whether calls run in other processes.
    remote: bool

    def slots(self) -> int:
        """Return how many calls can run at once."""

    def map(self, name: str, function: Callable, shared: Any, jobs: Iterable) -> Iterator:
        """Yield the results in the jobs' order, taking only a few jobs ahead."""


class LocalExecutor:
    """Threads in this process. Kernels release the GIL, so they run side by side."""

    remote = False

    def __init__(self, threads: int) -> None:
        self._threads = threads

    def slots(self) -> int:
        """Return the number of threads."""
        return self._threads

    def map(self, name: str, function: Callable, shared: Any, jobs: Iterable) -> Iterator:
        """Yield the results in the jobs' order."""
        if self._threads == 1:
            yield from (function(shared, job) for job in jobs)
            return
        pool = ThreadPoolExecutor(self._threads, thread_name_prefix="dmvc")
        try:
            futures = (pool.submit(function, shared, job) for job in jobs)
            yield from (future.result() for future in _ahead(futures, 2 * self._threads))
        finally:
            pool.shutdown(cancel_futures=True)


class DaskExecutor:
    """Tasks on a Dask cluster. Workers may join, leave or die while they run."""

    remote = True

    def __init__(self, client: "Client") -> None:
        self.client = client

    def slots(self) -> int:
        """Return the number of worker threads at this moment."""
        return max(sum(self.client.nthreads().values()), 1)

    def map(self, name: str, function: Callable, shared: Any, jobs: Iterable) -> Iterator:
        """Yield the results in the jobs' order."""
        token = secrets.token_hex(6)
        # Unlike scattered data, a task's result is rebuilt when its worker dies.
        held = self._submit(("dmvc-shared-" + token, 0), _Sealed.open, _Sealed(shared))
        key = f"dmvc-{name.replace(' ', '_')}-{token}"
        futures = (
            self._submit((key, at), _call, function, held, _Sealed(job))
            for at, job in enumerate(jobs)
        )
        yield from map(self._result, _ahead(futures, 4 * self.slots()))

    def _submit(self, key: tuple[str, int], function: Callable, *arguments: Any) -> "Future":
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return self.client.submit(function, *arguments, key=key, pure=False)

    def _result(self, future: "Future") -> Any:
        from distributed import KilledWorker

        last_seen = time.monotonic()
        while True:
            try:
                return future.result(timeout=_POLL_SECONDS)
            except TimeoutError:
                if future.status == "error":
                    raise
            except KilledWorker as error:
                raise RunError(
                    "one task killed its worker several times, most likely by using up its "
                    "memory: lower the memory budget, and resume"
                ) from error
            except CancelledError as error:
                raise RunError("lost the Dask scheduler; resume once it is back") from error
            if self.client.status != "running" or self.client.nthreads():
                last_seen = time.monotonic()
            elif time.monotonic() - last_seen > NO_WORKER_SECONDS:
                raise RunError("the cluster has lost all its workers; start some, and resume")


class _Sealed:
    """Hides a value from Dask, which would search it for tasks and rebuild its containers."""

    def __init__(self, value: Any) -> None:
        self._value = value

    def open(self) -> Any:
        return self._value


def _call(function: Callable, shared: Any, job: _Sealed) -> Any:
    return function(shared, job.open())


def _ahead(futures: Iterator, count: int) -> Iterator:
    """Yield futures in order while keeping `count` of them submitted."""
    waiting: deque = deque()
    for future in futures:
        waiting.append(future)
        if len(waiting) >= count:
            yield waiting.popleft()
    while waiting:
        yield waiting.popleft()
