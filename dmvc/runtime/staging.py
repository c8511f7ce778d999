"""Put the input's views where tasks can read them by row block."""

from dmvc.data.views import View, is_dask
from dmvc.runtime.engine import Engine
from dmvc.runtime.executors import DaskExecutor
from dmvc.runtime.stores import store_errors
from dmvc.runtime.visibility import view_is_shared


def stage_views(engine: Engine, views: list[View]) -> tuple[list[View], bool]:
    """Return views that tasks can slice cheaply, and whether workers can read them themselves.

    A Dask array is computed once rather than in every pass. On a cluster, views that workers
    cannot reach are copied to the store, or sent with the tasks if they cannot reach that either.
    """
    executor, checkpoints = engine.executor, engine.checkpoints
    shared = not executor.remote or engine.store.shared
    if isinstance(executor, DaskExecutor):
        reachable = [view_is_shared(executor, view) for view in views]
    else:
        reachable = [not is_dask(view) for view in views]
    if all(reachable):
        return views, True
    if checkpoints is None:
        return [view.compute() if is_dask(view) else view for view in views], False
    import zarr  # a fit in memory need not wait for it

    from dmvc.data.origins import store_at
    from dmvc.data.stored import open_view, write_view

    checkpoints.clear_attempts("views")
    url, path = checkpoints.state_url, f"views@{checkpoints.owner}"
    staged = list(views)
    with store_errors(url):
        group = zarr.open_group(url, path=path, mode="a")
        for v, view in enumerate(views):
            if is_dask(view) or (shared and not reachable[v]):
                write_view(group, str(v), view)
                staged[v] = open_view(zarr.open_group(store_at(url), path=path, mode="r"), str(v))
    return staged, shared
