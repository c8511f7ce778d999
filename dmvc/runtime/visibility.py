"""What the workers of a cluster can read for themselves, and staging the views that they cannot."""

import hashlib
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pickle import PicklingError
from typing import Any

import numpy as np
import zarr

from dmvc.data.chunks import DenseWriter, stored_dtype
from dmvc.data.stored import carries_credentials, chunk_rows, open_view, store_at, write_view
from dmvc.data.views import (
    Matrix,
    View,
    given_dtype,
    is_dask,
    is_in_memory,
    read_rows,
    to_dense,
)
from dmvc.errors import RunError
from dmvc.redaction import without_secrets
from dmvc.runtime.engine import Engine
from dmvc.runtime.executors import DaskExecutor, LocalExecutor
from dmvc.runtime.stores import make_folder, store_errors
from dmvc.runtime.urls import file_system

_PROBED_ROWS = 16


@contextmanager
def shared_store(executor: DaskExecutor | None, url: str) -> Iterator[str]:
    """Yield "" if every worker can use a folder or prefix, and else which cannot, and why.

    Workers that join while the block runs are held to the same test.
    """
    if executor and without_secrets(url) != url:
        yield "its URL holds a secret, which is never sent to workers"
        return
    probe = f"{url}/.probe-{secrets.token_hex(6)}"
    system, path = file_system(probe)
    with store_errors(url):
        make_folder(url)
        system.pipe_file(path, b"")
    try:
        yield executor.require(partial(_use_store, probe)) if executor else ""
    finally:
        with suppress(Exception):  # A store that has failed has an error of its own to show.
            system.rm_file(path)


@contextmanager
def writers_of(engine: Engine, url: str) -> Iterator[Engine]:
    """Yield the engine if its tasks can write under a folder, and else one of this thread."""
    if not isinstance(engine.executor, DaskExecutor):
        yield engine
        return
    with shared_store(engine.executor, url) as problem:
        yield replace(engine, executor=LocalExecutor(1)) if problem else engine


def unreachable(url: str, problem: str) -> RunError:
    """Return the error for a store that `shared_store` found a problem with."""
    return RunError(
        f"the store {url} is not shared: {problem}. Choose a shared file system or an object "
        "store, and give every worker its credentials"
    )


def view_is_shared(executor: DaskExecutor, view: View) -> bool:
    """Tell whether every worker reads the same rows as the driver from a stored view."""
    if is_in_memory(getattr(view, "wrapped", view)) or is_dask(view) or carries_credentials(view):
        return False
    digests = {_digest(rows) for rows in _probed_rows(view)}
    # Where all these rows are alike they may be the fill value, which a blind worker reads too.
    if len(digests) == 1:
        return False
    try:
        return not executor.require(partial(_read_view, view, digests))
    except (TypeError, PicklingError):  # A handle on an open file cannot be sent at all.
        return False


def _use_store(probe: str) -> None:
    system, path = file_system(probe)
    try:
        system.cat_file(path)
    except FileNotFoundError as error:
        raise RunError(f"it does not see the files in {probe.rpartition('/')[0]}") from error
    answer = f"{path}-{secrets.token_hex(6)}"
    system.pipe_file(answer, b"")
    system.rm_file(answer)


def _read_view(view: View, expected: set[str]) -> None:
    # zarr reads a file that is not there as fill values, with no error.
    if {_digest(rows) for rows in _probed_rows(view)} != expected:
        raise RunError("it does not see the driver's input")


def _probed_rows(view: View) -> Iterator[Matrix]:
    for start in (view.shape[0] * third // 3 for third in range(3)):
        yield read_rows(view, start, start + _PROBED_ROWS)


def _digest(rows: Matrix) -> str:
    return hashlib.sha256(to_dense(rows).tobytes()).hexdigest()


def stage_views(engine: Engine, views: list[View]) -> tuple[list[View], bool]:
    """Return views that tasks can slice cheaply, and whether workers can read them themselves.

    A Dask array is computed once rather than in every pass. On a cluster, views that workers
    cannot reach are copied to the store, or sent with the tasks if they cannot reach that either.
    """
    executor = engine.executor
    checkpoints = engine.checkpoints
    shared = not executor.remote or engine.store.shared
    if isinstance(executor, DaskExecutor):
        reachable = [view_is_shared(executor, view) for view in views]
    else:
        reachable = [not is_dask(view) for view in views]
    if all(reachable):
        return views, True
    if checkpoints is None:
        return [view.compute() if is_dask(view) else view for view in views], False
    checkpoints.clear_attempts("views")
    url = checkpoints.state_url
    path = f"views@{checkpoints.owner}"
    staged = list(views)
    with store_errors(url):
        group = zarr.open_group(store_at(url, writable=True), path=path, mode="a")
        for v, view in enumerate(views):
            if is_dask(view) or (shared and not reachable[v]):
                if shared and isinstance(executor, DaskExecutor) and _is_dense_dask(view):
                    _store_on_workers(executor, group, f"{url}/{path}", str(v), view)
                else:
                    write_view(group, str(v), view)
                staged[v] = open_view(zarr.open_group(store_at(url), path=path, mode="r"), str(v))
    return staged, shared


def _is_dense_dask(view: View) -> bool:
    return is_dask(view) and isinstance(view._meta, np.ndarray)


def _store_on_workers(executor: DaskExecutor, group: Any, url: str, name: str, view: View) -> None:
    """Compute a Dask array into the store, without its rows passing through the driver."""
    import dask

    height = chunk_rows(view.shape[1])
    writer = DenseWriter(group, name, view.shape, height, stored_dtype(given_dtype(view)))
    # A task writes whole chunks, since zarr has no locks.
    step = max(view.chunksize[0] // height, 1) * height
    blocks = view.rechunk((step, -1)).to_delayed().ravel()
    writes = [dask.delayed(_write)(url, writer, at * step, rows) for at, rows in enumerate(blocks)]
    with executor.connected():
        futures = executor.client.compute(writes)
    for future in futures:
        executor.result(future)


def _write(url: str, writer: DenseWriter, start: int, rows: np.ndarray) -> None:
    with store_errors(url):
        writer.write(start, writer.encode(rows))
