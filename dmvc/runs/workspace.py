"""One command's cluster and store: started when first needed, and cleared up at the end."""

import hashlib
import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import pandas as pd

from dmvc.data.dataset import Dataset
from dmvc.errors import InputError, RunError
from dmvc.io.options import Joining, Outline
from dmvc.runs.inputs import InputFiles
from dmvc.runtime.engine import Progress
from dmvc.runtime.stores import remove_tree
from dmvc.runtime.urls import Place, absolute, file_system, files_under
from dmvc.storage.output import open_output


def _ignore(*_: object) -> None:
    pass


def _no_cluster() -> AbstractContextManager[str]:
    return nullcontext("local")


def _no_bar() -> AbstractContextManager[Progress]:
    return nullcontext(_ignore)


@dataclass(frozen=True)
class Setup:
    """Where work runs, and who is told about it.

    Attributes
    ----------
    memory, n_threads, store, resume
        As in `dmvc.TCGL`. Without a store, state goes with the output.
    open_cluster : callable
        Its context yields the value for an ``executor`` parameter, with that cluster up.
    progress_bar : callable
        Its context yields a ``progress`` callback.
    note : callable
        Is told each remark for the user.
    """

    memory: str | int | None = None
    n_threads: int | None = None
    store: str | None = None
    resume: bool = False
    open_cluster: Callable[[], AbstractContextManager[str]] = _no_cluster
    progress_bar: Callable[[], AbstractContextManager[Progress]] = _no_bar
    note: Callable[[str], None] = _ignore

    def __post_init__(self) -> None:
        if self.store == "":
            raise InputError("store is empty; give a folder or a URL")


class Workspace(ExitStack):
    """Where one command reads its input and does its work, for as long as it is entered.

    Parameters
    ----------
    setup : Setup
    store : str
    shared_by : path or URL, optional
        If other commands may use the store too: this one's output, which names its own folder
        there.
    """

    def __init__(self, setup: Setup, store: str, shared_by: Place | None = None) -> None:
        super().__init__()
        self.setup = setup
        self.store = store
        self.clock = Clock("reading")
        self._shared_by = shared_by
        self._has_cluster = False
        self._cluster = self.enter_context(ExitStack())

    @cached_property
    def executor(self) -> str:
        """The value for an ``executor`` parameter. Asking for it opens the cluster."""
        self.clock.enter("starting")
        self._has_cluster = True
        return self._cluster.enter_context(self.setup.open_cluster())

    def close_cluster(self) -> None:
        """Let the workers go."""
        self._has_cluster = False
        self._cluster.close()

    @contextmanager
    def progress(self) -> Iterator[Progress]:
        """Yield a ``progress`` callback that shows and times each stage."""
        with self.setup.progress_bar() as show:

            def progress(stage: str, done: int, total: int) -> None:
                self.clock.enter(stage)
                show(stage, done, total)

            yield progress

    def load(
        self, inputs: InputFiles, before_join: Callable[[Outline], None] | None = None
    ) -> tuple[Dataset, pd.DataFrame | None]:
        """Read the input. Workers join Parquet tables, into the store."""
        setup = self.setup
        if not inputs.has_parquet():
            return inputs.load(Joining(memory=setup.memory), setup.note)
        folder = self.store
        if self._shared_by is not None:
            folder = self.enter_context(own_folder(self.store, "input", self._shared_by))
        joined = self.enter_context(_kept_for_resuming(f"{folder}/joined"))
        # Workers go first, so that no task writes to what is being removed.
        self.callback(self.close_cluster)
        executor = self.executor
        self.clock.enter("reading")
        with self.progress() as progress:
            joining = Joining(
                executor, setup.memory, setup.n_threads, joined, progress, before_join
            )
            loaded = inputs.load(joining, setup.note)
        self.push(partial(self._discard, joined, joining))
        return loaded

    def _discard(self, folder: str, joining: Joining, failure: type | None, *_: object) -> None:
        """After a success, let the workers clear the joined input away, if they are still there."""
        from dmvc.io.parquet.joining import discard_joined  # It needs pyarrow.

        if failure is None and self._has_cluster:
            with suppress(OSError, RunError):  # The driver removes what is left.
                discard_joined(folder, joining)


@contextmanager
def own_folder(store: str, purpose: str, output: Place) -> Iterator[str]:
    """Hold the folder that belongs to one output in a store that others may use too."""
    digest = hashlib.sha256(os.fsencode(absolute(output))).hexdigest()[:8]
    folder = f"{absolute(store)}/.dmvc-{purpose}-{digest}"
    with removed_if_empty(folder), open_output(folder):
        yield folder


@contextmanager
def removed_if_empty(folder: str) -> Iterator[None]:
    """Remove a folder of working state at the end, unless it holds some to resume from."""
    try:
        yield
    finally:
        with suppress(OSError, InputError, RunError):  # A store that has failed has its own error.
            system, root = file_system(folder)
            if Path(root).anchor:  # An object store has no folders.
                system.rmdir(root)


@contextmanager
def _kept_for_resuming(folder: str) -> Iterator[str]:
    """Yield the folder of the joined input. It stays after a failure that resuming could cure."""
    was_there = False
    with suppress(Exception):  # The join says what is wrong with the store.
        was_there = bool(files_under(folder))
    is_kept = False
    try:
        yield folder
    except BaseException as error:
        is_kept = was_there or not isinstance(error, InputError)
        raise
    finally:
        if not is_kept:
            with suppress(OSError, RunError):  # A store that has failed has an error of its own.
                remove_tree(folder)


class Clock:
    """Seconds from the start of each stage to the start of the next."""

    def __init__(self, stage: str) -> None:
        self._seconds: dict[str, float] = defaultdict(float)
        self._stage = stage
        self._since = time.perf_counter()

    def enter(self, stage: str) -> None:
        """Note that a stage begins, or goes on."""
        now = time.perf_counter()
        self._seconds[self._stage] += now - self._since
        self._stage = stage
        self._since = now

    def totals(self) -> dict[str, float]:
        """Return the seconds of each stage so far, and their total."""
        self.enter(self._stage)
        seconds = self._seconds | {"total": sum(self._seconds.values())}
        return {stage: round(value, 3) for stage, value in seconds.items()}
