"""Start a local Dask cluster, or reach a running one."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import dask
from distributed import Client, LocalCluster, get_worker

from dmvc.errors import RunError

CONNECT_SECONDS = 10
WORKER_WAIT_SECONDS = 30

# Dask's own threshold hands every temporary array back to the system, which is slow.
_WORKER_ENVIRONMENT = {
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 256 * 2**20,
    "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_THRESHOLD_": 32 * 2**20,
}


@contextmanager
def local_cluster(workers: int, threads: int = 1) -> Iterator[Client]:
    """Run a cluster of worker processes whose every port is on loopback."""
    with (
        dask.config.set(_WORKER_ENVIRONMENT),
        LocalCluster(
            n_workers=workers,
            threads_per_worker=threads,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address="127.0.0.1:0",
            silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


@contextmanager
def connect(executor: str) -> Iterator[Client | None]:
    """Yield the client that an ``executor`` parameter means, or None to work in this process."""
    if executor == "local" or (executor == "auto" and inside_worker()):
        yield None
        return
    current = _current_client()
    if executor == "auto" or (current and current.scheduler.address == executor):
        yield _with_workers(current) if current else None
        return
    try:
        client = Client(executor, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise RunError(f"no Dask scheduler answers at {executor!r}: {error}") from error
    with client:
        yield _with_workers(client)


def inside_worker() -> bool:
    """Tell whether this code runs in a Dask task, where waiting on other tasks can deadlock."""
    try:
        get_worker()
    except ValueError:
        return False
    return True


def _current_client() -> Client | None:
    try:
        return Client.current()
    except ValueError:
        return None


def _with_workers(client: Client) -> Client:
    try:
        client.wait_for_workers(1, timeout=WORKER_WAIT_SECONDS)
    except TimeoutError as error:
        address = client.scheduler.address
        raise RunError(f"the scheduler has no workers; start one: dask worker {address}") from error
    return client
