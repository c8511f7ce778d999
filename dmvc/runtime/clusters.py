"""Start a local Dask cluster, or reach a running one and check that it can take work."""

import json
import logging
import pkgutil
import secrets
import signal
import ssl
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from multiprocessing import resource_tracker
from pathlib import Path
from typing import Any

import dask
from distributed import Client, LocalCluster, Scheduler, Security, get_worker
from distributed.system import MEMORY_LIMIT

from dmvc import __version__
from dmvc.errors import InputError, RunError
from dmvc.runtime.planning import own_memory

CONNECT_SECONDS = 10
WORKER_WAIT_SECONDS = 30
#: The workers of an adaptive cluster may have to pass a batch system's queue.
ADAPTIVE_WAIT_SECONDS = 1800
_FIRST_TASK_SECONDS = 0.1
_HEARTBEAT_SECONDS = 2

# Dask keeps each connection's last thousand messages, with up to a megabyte of arrays in each.
_NO_MESSAGE_LOG = {"distributed.admin.low-level-log-length": 0}
_LOCAL_SETTINGS = _NO_MESSAGE_LOG | {
    # Dask's own threshold hands every temporary array back to the system, which is slow.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 256 * 2**20,
    "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_THRESHOLD_": 32 * 2**20,
    # These wake every process up to a hundred times a second, on cores that the workers need.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "2s",
    "distributed.admin.tick.cycle": "10s",
    "distributed.admin.system-monitor.interval": "5s",
    "distributed.worker.memory.monitor-interval": "1s",
    # It drops and copies results, and a pass keeps none on the workers.
    "distributed.scheduler.active-memory-manager.start": False,
}


@contextmanager
def local_cluster(
    workers: int, threads: int = 1, security: Security | None = None
) -> Iterator[Client]:
    """Run a cluster of worker processes whose every port is on loopback."""
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(_LOCAL_SETTINGS))
        try:
            with _deaf_to_interrupts():
                cluster = LocalCluster(
                    n_workers=0,
                    threads_per_worker=threads,
                    memory_limit=min(MEMORY_LIMIT, own_memory()) // workers,
                    host="127.0.0.1",
                    dashboard_address="127.0.0.1:0",
                    worker_dashboard_address="127.0.0.1:0",
                    silence_logs=logging.CRITICAL,
                    security=security,
                    scheduler_sync_interval=3600,  # It only copies the cluster's name.
                )
            # Pages of their own would make every worker import bokeh.
            cluster.new_spec["options"]["dashboard"] = False
            _slow_heartbeats(cluster.scheduler)
            stack.enter_context(cluster).scale(workers)
            cluster.sync(_started, cluster)
        except (RuntimeError, TypeError) as error:
            raise RunError(f"cannot start a local cluster: {error}") from error
        yield stack.enter_context(Client(cluster))


def _slow_heartbeats(scheduler: Scheduler) -> None:
    """Have workers report as rarely as those of a large cluster do. Dask has no setting for it."""
    answer = scheduler.handlers["heartbeat_worker"]

    def answer_slowly(**report: Any) -> dict:
        return answer(**report) | {"heartbeat-interval": _HEARTBEAT_SECONDS}

    scheduler.handlers["heartbeat_worker"] = answer_slowly


async def _started(cluster: LocalCluster) -> None:
    await cluster


@contextmanager
def _deaf_to_interrupts() -> Iterator[None]:
    """Block Ctrl-C in threads started meanwhile, and so in the workers that they will start.

    A terminal sends it to every process, and each worker would print a traceback.
    """
    if sys.platform == "win32":
        yield
        return
    resource_tracker.ensure_running()  # Starting it later would lift the block.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


@contextmanager
def connect(executor: str) -> Iterator[Client | None]:
    """Yield the client that an ``executor`` parameter means, or None to work in this process."""
    if executor == "local" or (executor == "auto" and inside_worker()):
        yield None
        return
    with ExitStack() as stack:
        client = _current_client()
        if executor != "auto" and not (client and client.scheduler.address == executor):
            client = stack.enter_context(reach(executor))
        if client:
            wait_for_workers(client, 1, WORKER_WAIT_SECONDS)
            check_versions(client)
        yield client


def reach(address: str, security: Security | None = None, seconds: float | None = None) -> Client:
    """Return a new client of a scheduler. Without `security`, Dask's configuration sets TLS up."""
    security = security or Security()
    if "://" not in address and security.require_encryption:
        address = f"tls://{address}"
    encrypted = address.startswith("tls://")
    files = security.get_tls_config_for_role("client")
    if encrypted and not (files["ca_file"] and files["cert"]):
        raise InputError(
            f"{address} needs a certificate: give --tls-ca-file, --tls-cert and --tls-key, or set "
            "distributed.comm.tls in Dask's configuration"
        )
    if security.require_encryption and not encrypted:
        raise InputError(f"TLS is asked for, but {address} is not a tls:// address")
    seconds = CONNECT_SECONDS if seconds is None else seconds
    try:
        with dask.config.set(_NO_MESSAGE_LOG):
            return Client(address, timeout=seconds, security=security, set_as_default=False)
    except ValueError as error:
        raise InputError(
            f"{address!r} is no scheduler's address, such as tcp://host:8786: {error}"
        ) from error
    except OSError as error:
        other = "that one authority signed both certificates" if encrypted else "if it needs TLS"
        raise RunError(
            f"no Dask scheduler answers at {address} ({error.__cause__ or error}): check that it "
            f"is running, that this host can reach its port, and {other}"
        ) from error


def tls_settings(authority: Path, certificate: Path, key: Path | None) -> Security:
    """Return settings under which every connection is encrypted, and both of its ends checked."""
    for path in (authority, certificate, key):
        if path and not path.is_file():
            raise InputError(f"there is no TLS file {path}")
    files = {"cert": str(certificate), "key": key and str(key)}
    roles = ("client", "scheduler", "worker")
    settings = {f"tls_{role}_{kind}": path for role in roles for kind, path in files.items()}
    security = Security(require_encryption=True, tls_ca_file=str(authority), **settings)
    try:
        security.get_connection_args("client")
    except ssl.SSLError as error:
        raise InputError(
            f"{authority} and {certificate} must be PEM certificates, and {key or certificate} "
            f"must hold the second one's key ({error})"
        ) from error
    return security


def read_scheduler_file(path: Path, seconds: float) -> str:
    """Return the address in the file that ``dask scheduler`` writes, once it is there."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            return str(json.loads(path.read_bytes())["address"])
        except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
            if time.monotonic() > deadline:
                state = "names no address" if path.exists() else "does not exist"
                raise RunError(
                    f"the scheduler file {path} {state} after {seconds:g} s: start "
                    f"dask scheduler --scheduler-file {path}, on a shared file system"
                ) from error
        time.sleep(0.1)


def wait_for_workers(client: Client, count: int, seconds: float) -> None:
    """Return once the scheduler has this many workers."""
    if len(client.nthreads()) >= count:
        return
    # An adaptive cluster grows only for tasks that wait, and gives up a worker that has none.
    keys = [("dmvc-Waiting-For-Workers", secrets.token_hex(6)) for _ in range(count)]
    wanted = [client.submit(time.sleep, _FIRST_TASK_SECONDS, key=key) for key in keys]
    if getattr(client.cluster, "_adaptive", None):
        seconds = max(seconds, ADAPTIVE_WAIT_SECONDS)
    try:
        client.wait_for_workers(count, timeout=seconds)
    except TimeoutError as error:
        found = len(client.nthreads())
        raise RunError(
            f"the scheduler has {f'{found} of {count}' if found else 'no'} workers after "
            f"{seconds:g} s: start some with dask worker {client.scheduler.address}, or wait "
            "longer (--wait)"
        ) from error
    finally:
        del wanted


def check_versions(client: Client) -> None:
    """Refuse a cluster that runs no dmvc or another. The scheduler too has to unpack tasks."""
    # The function is from the standard library, so that a process without dmvc can answer.
    question = pkgutil.resolve_name, "dmvc:__version__"
    answers = {f"worker {at}": it for at, it in client.run(*question, on_error="return").items()}
    try:
        answers["the scheduler"] = client.run_on_scheduler(*question)
    except ImportError as error:
        answers["the scheduler"] = error
    for who, answer in answers.items():
        if isinstance(answer, ImportError):
            raise RunError(f"{who} cannot import dmvc: install dmvc {__version__} and restart it")
        if isinstance(answer, str) and answer != __version__:
            raise RunError(
                f"{who} runs dmvc {answer}, and this process {__version__}: install one version "
                "everywhere, and restart the cluster"
            )


def inside_worker() -> bool:
    """Tell whether this code runs in a Dask task, where waiting on other tasks can deadlock."""
    try:
        get_worker()
    except ValueError:
        return False
    return True


def _current_client() -> Client | None:
    try:
        client = Client.current()
    except ValueError:
        return None
    if client.scheduler is None:
        raise RunError("the current Dask client has lost its scheduler: close it, or make another")
    return client
