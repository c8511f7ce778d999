"""What the fork server loads once, so that each real process of a test starts in milliseconds."""

import gc
import pkgutil
from contextlib import suppress
from importlib import import_module

import dmvc
from tests.trials.toys import blobs

_LOADED_ON_FIRST_USE = [
    *("pytest", "pytest.__main__", "dask.array", "dask.cli", "rich.progress", "s3fs", "boto3"),
    *("distributed.cli.dask_scheduler", "distributed.cli.dask_worker", "distributed.shuffle"),
    *("distributed.http.scheduler.prometheus", "distributed.dashboard.scheduler"),
    *("distributed.dashboard.worker", "matplotlib.backends.backend_pdf"),
]
for name in _LOADED_ON_FIRST_USE + [m.name for m in pkgutil.walk_packages(dmvc.__path__, "dmvc.")]:
    with suppress(ImportError):  # an extra that is not installed
        import_module(name)

dmvc.TCGL(3, n_anchors=20, max_iter=2, executor="local", n_threads=1).fit(blobs())
# Otherwise each process would copy all these objects' pages, only to collect none of them.
gc.freeze()
