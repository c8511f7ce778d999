"""The options that say where work runs, and the cluster that they open."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated, Any

import typer

from dmvc.errors import InputError

_PANEL = "Where work runs"


def _option(help: str, **settings: Any) -> Any:
    return typer.Option(help=help, rich_help_panel=_PANEL, show_default=False, **settings)


@dataclass
class Placement:
    """Where a command does its work."""

    workers: Annotated[
        int | None, _option("Start a Dask cluster of this many workers, on loopback.", min=1)
    ] = None
    threads: Annotated[
        int | None, _option("Threads per worker (1), or for this process (all cores).", min=1)
    ] = None
    scheduler: Annotated[str | None, _option("Use the Dask scheduler at this address.")] = None
    memory: Annotated[
        str | None, _option("Memory budget per worker, or for this process, such as 2GB.")
    ] = None
    store: Annotated[
        str | None, _option("Folder or URL (s3://...) for working state. Default: under OUT.")
    ] = None
    resume: Annotated[bool, _option("Go on with the interrupted run in OUT.")] = False

    @contextmanager
    def open(self) -> Iterator[str]:
        """Yield the value for an ``executor`` parameter, with its cluster up meanwhile."""
        if self.workers and self.scheduler:
            raise InputError("give --workers or --scheduler, not both")
        if not self.workers:
            yield self.scheduler or "local"
            return
        from dmvc.blocks.clusters import local_cluster

        with local_cluster(self.workers, self.threads or 1) as client:
            yield client.scheduler.address
