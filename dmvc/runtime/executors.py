"""Run calls on threads of this process or on a Dask cluster, and yield results in order."""

import queue
import re
import secrets
import socket
import time
import warnings
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain, count, repeat
from typing import TYPE_CHECKING, Any, Protocol

from dmvc import __version__
from dmvc.errors import InputError, RunError

if TYPE_CHECKING:
    from distributed import Client, Future

#: How long a run waits for a new worker after it has lost the last one.
NO_WORKER_SECONDS = 120
_POLL_SECONDS = 2
#: A task takes this fraction of a slot's share of the jobs that are left.
_SHARES_PER_SLOT = 3
#: It takes no less than this fraction of its share of all, so more jobs make no more tasks.
_LAST_SHARES_PER_SLOT = 24
#: This bounds the work that a dead worker loses.
_MOST_JOBS_PER_TASK = 256
#: The requirements that this process has met, as a worker.
_MET: set[str] = set()


class Executor(Protocol):
    """Maps ``function(shared, job)`` over jobs."""

    #: Whether calls run in other processes.
    remote: bool

    def slots(self) -> int:
        """Return how many calls can run at once."""

    def map(self, name: str, function: Callable, shared: Any, jobs: Iterable) -> Iterator:
        """Yield the results in the jobs' order, taking only a few jobs ahead."""


def task_shares(n_jobs: int, slots: int, parts: int = 1) -> Iterator[slice]:
    """Yield which of a pass's jobs each task takes: many at first, and few at the end.

    Every task costs the driver milliseconds, so tasks are few. The last are short, so that no
    worker waits long for another. A job of several `parts` counts as that many.
    """
    most = max(_MOST_JOBS_PER_TASK // parts, 1)
    least = -(-n_jobs // (_LAST_SHARES_PER_SLOT * slots))
    start = 0
    while start < n_jobs:
        count = min(max(-(-(n_jobs - start) // (_SHARES_PER_SLOT * slots)), least), most)
        yield slice(start, start + count)
        start += count


def map_in_shares(
    executor: Executor, name: str, function: Callable, shared: Any, jobs: Sequence
) -> Iterator:
    """Do what `Executor.map` does, with several jobs to a task."""
    shares = (jobs[share] for share in task_shares(len(jobs), executor.slots()))
    return chain.from_iterable(executor.map(name, _call_each, (function, shared), shares))


def _call_each(work: tuple[Callable, Any], jobs: Sequence) -> list:
    function, shared = work
    return [function(shared, job) for job in jobs]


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
            yield from (future.result() for future in _ahead(futures, lambda: 2 * self._threads))
        finally:
            pool.shutdown(cancel_futures=True)


class KilledWorkerError(RunError):
    """A task's worker died each time that it ran."""


class DaskExecutor:
    """Tasks on a Dask cluster. Workers may join, leave or die while they run."""

    remote = True

    def __init__(self, client: "Client") -> None:
        self.client = client
        self._token = secrets.token_hex(6)
        self._numbers = count()
        self._requirements: dict[str, Callable[[], None]] = {
            __version__: partial(_same_version, __version__)
        }

    def slots(self) -> int:
        """Return the number of worker threads at this moment."""
        return max(len(self._threads()), 1)

    def require(self, check: Callable[[], None]) -> str:
        """Run a check on every worker, and name one on which it raises, or return "".

        If all pass, a worker that joins later has to pass too before its first task.
        """
        token = secrets.token_hex(6)
        with self.connected():
            answers = self.client.run(_meet, token, check, on_error="return")
        for worker, answer in answers.items():
            # A worker that cannot be reached has just left, and will get no task.
            if answer is not None and worker in self._threads():
                return f"worker {worker} failed the check, as {_reason(answer)}"
        self._requirements[token] = check
        return ""

    def map(self, name: str, function: Callable, shared: Any, jobs: Iterable) -> Iterator:
        """Yield the results in the jobs' order."""
        threads = self._threads()
        # Unlike scattered data, a task's result is rebuilt when its worker dies.
        held = self.submit("shared", _Sealed.open, _Sealed((shared, self._requirements)))
        # Dask would give the first two rounds of tasks all to the one worker that has `held`.
        turns = chain(threads, threads, repeat(None))
        futures = (
            self.submit(name, _call, function, held, _Sealed(job), worker=next(turns))
            for job in jobs
        )
        slots = max(len(threads), 1)
        counted = time.monotonic()

        def depth() -> int:
            # Workers that join get tasks, and tasks that wait let an adaptive cluster grow.
            nonlocal slots, counted
            if time.monotonic() - counted > _POLL_SECONDS:
                slots = self.slots()
                counted = time.monotonic()
            return 4 * slots

        yield from map(self.result, _ahead(futures, depth))

    def submit(
        self, name: str, function: Callable, *arguments: Any, worker: str | None = None
    ) -> "Future":
        """Start one call, which the dashboard shows under the name."""
        # It keeps words between hyphens, but takes a lower-case one of eight letters for a hash.
        words = re.findall(r"[^\W_]+", name.title())
        key = "-".join(["dmvc", *words, self._token]), next(self._numbers)
        where = {"workers": [worker], "allow_other_workers": True} if worker else {}
        with self.connected(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return self.client.submit(function, *arguments, key=key, pure=False, **where)

    def wait(self, poll: Callable[..., Any]) -> Any:
        """Return ``poll(timeout=...)`` once it stops timing out. Raise if the cluster is gone."""
        last_seen = time.monotonic()
        while True:
            with suppress(TimeoutError, queue.Empty), self.connected():
                return poll(timeout=_POLL_SECONDS)
            if self._threads():
                last_seen = time.monotonic()
            elif time.monotonic() - last_seen > NO_WORKER_SECONDS:
                raise RunError("the cluster has lost all its workers; start some, and resume")

    def result(self, future: "Future") -> Any:
        """Wait for a call, and return its value or raise its error."""
        from distributed import KilledWorker

        try:
            self.wait(future.exception)
            with self.connected():
                return future.result()
        except KilledWorker as error:
            raise KilledWorkerError(
                "one task killed its worker several times, most likely by using up its "
                "memory: lower the memory budget, and resume"
            ) from error
        except ImportError as error:
            raise RunError(f"a worker lacks a package ({error}): install it, and resume") from error

    @contextmanager
    def connected(self) -> Iterator[None]:
        """Turn the many errors of a client whose scheduler is gone into one."""
        from distributed.comm import CommClosedError

        lost = RunError("lost the Dask scheduler; resume once it is back")
        if self.client.status != "running":
            raise lost
        try:
            yield
        except Exception as error:
            gone = isinstance(error, CancelledError | CommClosedError)
            if gone or self.client.status != "running":
                raise lost from error
            raise

    def _threads(self) -> list[str]:
        """Return each worker's address, once for each of its threads."""
        with self.connected():
            return list(Counter(self.client.nthreads()).elements())


class _Sealed:
    """Hides a value from Dask, which would search it for tasks and rebuild its containers."""

    def __init__(self, value: Any) -> None:
        self._value = value

    def open(self) -> Any:
        return self._value


def _call(function: Callable, common: tuple[Any, dict[str, Callable]], job: _Sealed) -> Any:
    shared, requirements = common
    for token, check in requirements.items():
        try:
            _meet(token, check)
        except Exception as error:
            raise RunError(
                f"a worker on {socket.gethostname()} joined the run but cannot work for it, as "
                f"{_reason(error)}: mend or stop that worker, and resume"
            ) from error
    return function(shared, job.open())


def _meet(token: str, check: Callable[[], None]) -> None:
    if token not in _MET:
        check()
        _MET.add(token)


def _same_version(version: str) -> None:
    if version != __version__:
        raise RunError(f"it runs dmvc {__version__}, and the driver {version}")


def _reason(error: BaseException) -> str:
    return str(error) if isinstance(error, InputError | RunError) else f"it met {error!r}"


def _ahead(futures: Iterator, depth: Callable[[], int]) -> Iterator:
    """Yield futures in order while keeping ``depth()`` of them submitted."""
    waiting: deque = deque()
    for future in futures:
        waiting.append(future)
        if len(waiting) >= depth():
            yield waiting.popleft()
    while waiting:
        yield waiting.popleft()
