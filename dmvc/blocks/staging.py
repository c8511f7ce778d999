"""Put the input's views where tasks can read them by row block."""

import zarr

from dmvc.blocks.engine import Engine
from dmvc.blocks.executors import DaskExecutor
from dmvc.blocks.stores import store_errors
from dmvc.blocks.visibility import view_is_shared
from dmvc.data.stored import open_view, write_view
from dmvc.data.views import View, is_dask


def stage_views(engine: Engine, views: list[View]) -> tuple[list[View], bool]:
    """Return views that tasks can slice cheaply, and whether workers can read them themselves.

    A Dask array is computed once rather than in every pass. On a cluster, views that workers
    cannot reach are copied to the store, or sent with the tasks if they cannot reach that either.
    """
    executor, ledger = engine.executor, engine.ledger
    shared = not executor.remote or engine.store.shared
    if isinstance(executor, DaskExecutor):
        reachable = [view_is_shared(executor, view) for view in views]
    else:
        reachable = [not is_dask(view) for view in views]
    if all(reachable):
        return views, True
    if ledger is None:
        return [view.compute() if is_dask(view) else view for view in views], False
    ledger.clear_attempts("views")
    url, path = ledger.state_url, f"views@{ledger.owner}"
    staged = list(views)
    with store_errors(url):
        group = zarr.open_group(url, path=path, mode="a")
        for v, view in enumerate(views):
            if is_dask(view) or (shared and not reachable[v]):
                write_view(group, str(v), view)
                staged[v] = open_view(zarr.open_group(url, path=path, mode="r"), str(v))
    return staged, shared
