"""Map pure functions over row blocks, add up their small results, and loop with checkpoints."""

from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from dataclasses import field as dataclass_field
from functools import cache, partial
from typing import Any, Protocol, TypeAlias, TypeVar

from threadpoolctl import ThreadpoolController

from dmvc.data.views import Matrix, stack_rows
from dmvc.runtime.checkpoints import Checkpoints
from dmvc.runtime.executors import Executor, LocalExecutor, task_shares
from dmvc.runtime.sources import FieldSource, Held, Source
from dmvc.runtime.stores import ArrayGroup, Field, MemoryStore, Store

#: Small results of a task. Those of two blocks are joined key by key with ``+``, so arrays and
#: numbers add up and lists grow in row order.
PartialSums: TypeAlias = dict[str, Any]
#: ``task(shared, **inputs)`` returns the block's arrays to store, by field, and its partial sums.
#: It may run twice, so it changes none of its arguments.
Task: TypeAlias = Callable[..., tuple[dict[str, Matrix], PartialSums]]
#: ``progress(stage, done, total)``
Progress: TypeAlias = Callable[[str, int, int], None]

#: A long pass commits once its tasks have done this many blocks per slot.
_BLOCKS_PER_COMMIT = 64
#: Blocks of light results are stored together, up to this size.
_JOINED_BYTES = 2**23
#: They are not joined so far that a slot has fewer than this many to write.
_JOINED_PER_SLOT = 24
_T = TypeVar("_T")


@dataclass
class Engine:
    """One run's executor, store and checkpoints. Solvers reach all three only through it."""

    executor: Executor
    store: Store
    #: None for a run in memory, which has no checkpoints.
    checkpoints: Checkpoints | None = None
    progress: Progress | None = None
    #: Rows per block, set from the memory budget.
    block_rows: int = 1024
    #: Bytes that the driver may use to hold results that it could also leave in the store.
    spare_bytes: int = 2**28
    #: Closed when the run ends.
    cleanup: ExitStack = dataclass_field(default_factory=ExitStack)

    def checkpoint(self, name: str, kind: type[_T], compute: Callable[[], _T]) -> _T:
        """Return the result of a step, computing it only if no earlier attempt has."""
        return self.checkpoints.checkpoint(name, kind, compute) if self.checkpoints else compute()

    def new_group(
        self, name: str, n_rows: int, fields: dict[str, Field], is_light: bool = False
    ) -> ArrayGroup:
        """Make room for what a pass will write.

        The dense results of a pass that `is_light` are far smaller than what it reads. Those of
        several blocks then share a chunk, so that writing and reading them takes few requests.
        """
        if self.checkpoints:
            self.checkpoints.clear_attempts(name)
            # Tasks of a killed driver may still be writing under the name that it gave them.
            name = f"{name}@{self.checkpoints.owner}"
        rows = min(self.block_rows, n_rows)
        parts = 1
        if is_light and self.store.shared:
            slots = self.executor.slots()
            room = min(_JOINED_BYTES, self.spare_bytes // slots)
            row_bytes = sum(field.row_bytes for field in fields.values())
            parts = max(min(room // row_bytes, n_rows // (_JOINED_PER_SLOT * slots)) // rows, 1)
        group = ArrayGroup(name, n_rows, rows * parts, fields, parts)
        self.store.create(group)
        return group

    def field(self, group: ArrayGroup, name: str) -> FieldSource:
        """Return one field of a group, for a later pass to read."""
        return FieldSource(self.store, group, name)

    def drop(self, group: ArrayGroup, *fields: str) -> None:
        """Free these fields of a group, or all, once a later step is committed."""
        if self.checkpoints:
            self.checkpoints.check_owner()
        self.store.drop(group, list(fields or group.fields))

    def blocks(self, group: ArrayGroup, name: str) -> Iterator[Matrix]:
        """Yield one field of a group to the driver, block by block."""
        for start in range(0, group.n_rows, group.block_rows):
            yield self.store.read_block(group, name, start)

    def block_reader(self, group: ArrayGroup, name: str) -> Callable[[int], Matrix]:
        """Return a function with which tasks read the block of a field that starts at a row."""
        if self.executor.remote and not self.store.shared:
            starts = range(0, group.n_rows, group.block_rows)
            return dict(zip(starts, self.blocks(group, name), strict=True)).__getitem__
        return partial(self.store.read_block, group, name)

    def run_committed(
        self,
        label: str,
        task: Task,
        shared: Any,
        reads: Mapping[str, Source],
        writes: ArrayGroup,
        on_resume: Callable[[range], None] = lambda _: None,
    ) -> PartialSums:
        """Do what `run` does for all the rows of `writes`, in parts that a resumed run skips.

        `writes` must be a `committed_group`. Before any work, `on_resume` gets the skipped rows.
        """
        step = writes.block_rows // writes.parts * _BLOCKS_PER_COMMIT * self.executor.slots()
        n = writes.n_rows
        total: PartialSums = {}
        start = 0
        running = None

        def work() -> dict[str, Any]:
            # One pass serves all commits, so workers neither wait for one nor get `shared` anew.
            nonlocal running
            if running is None:
                if start:
                    on_resume(range(start))
                tasks = self._tasks(label, task, shared, range(start, n), reads, writes)
                running = stack.enter_context(closing(tasks))
            added: PartialSums = {}
            for stop, sums in running:
                added = _joined(added, sums)
                if stop >= start + step:
                    break
            return {"stop": stop, "sums": added}

        with ExitStack() as stack:
            while start < n:
                done = self.checkpoint(f"{writes.name.partition('@')[0]}-{start}", dict, work)
                total = _joined(total, done["sums"])
                start = done["stop"]
        if running is None:
            on_resume(range(n))
        return total

    def committed_group(
        self, name: str, n_rows: int, fields: dict[str, Field], is_light: bool = False
    ) -> ArrayGroup:
        """Return a new group, or the one that an earlier attempt began to fill."""
        create = partial(self.new_group, name, n_rows, fields, is_light)
        return self.checkpoint(name, ArrayGroup, create)

    def run(
        self,
        label: str,
        task: Task,
        shared: Any,
        rows: range,
        reads: Mapping[str, Source],
        writes: ArrayGroup | None = None,
    ) -> PartialSums:
        """Run one pass over `rows`, and return the sum of its partial sums.

        Parameters
        ----------
        label : str
            Names the pass in the progress bar and on the dashboard.
        task : callable
            See `Task`.
        shared : object
            The first argument of every call, sent to each worker once.
        rows : range
            The rows to cover. With `writes`, it starts at the start of a block.
        reads : dict
            The source of each of the task's other arguments.
        writes : ArrayGroup, optional
            Where the returned arrays go.
        """
        total: PartialSums = {}
        with closing(self._tasks(label, task, shared, rows, reads, writes)) as tasks:
            for _, sums in tasks:
                total = _joined(total, sums)
        return total

    def _tasks(
        self,
        label: str,
        task: Task,
        shared: Any,
        rows: range,
        reads: Mapping[str, Source],
        writes: ArrayGroup | None,
    ) -> Generator[tuple[int, PartialSums]]:
        """Run a pass, and yield each task's last row + 1 and its partial sums, in order."""
        step = writes.block_rows if writes else self.block_rows
        n_parts = writes.parts if writes else 1
        part_rows = step // n_parts
        starts = rows[::step]
        remote = self.executor.remote
        sent = {name for name, source in reads.items() if remote and not source.shared}
        returned = writes is not None and remote and not self.store.shared
        # Rows that pass through the driver do so a block at a time.
        slots = len(starts) if sent or returned else self.executor.slots()
        shares = [starts[share] for share in task_shares(len(starts), slots, n_parts)]

        def part(start: int) -> dict[str, Callable]:
            stop = min(start + part_rows, rows.stop)
            readers = {name: source.cut(start, stop) for name, source in reads.items()}
            return readers | {name: Held(readers[name]()) for name in sent}

        def block(start: int) -> _Block:
            return start, list(map(part, range(start, min(start + step, rows.stop), part_rows)))

        jobs = (list(map(block, share)) for share in shares)
        work = _Work(task, shared, self.store if writes and not returned else None, writes)
        done = 0
        self.report(label, done, len(starts))
        results = self.executor.map(label, _run, work, jobs)
        for (sums, unwritten), share in zip(results, shares, strict=True):
            for start, arrays in unwritten:
                self.store.write(writes, start, arrays)  # type: ignore[arg-type]
            done += len(share)
            self.report(label, done, len(starts))
            yield min(share[-1] + step, rows.stop), sums

    def report(self, label: str, done: int, total: int) -> None:
        """Show how far a stage has come."""
        if self.progress:
            self.progress(label, done, total)


def local_engine() -> Engine:
    """Return an engine that works in this thread and in memory."""
    return Engine(LocalExecutor(1), MemoryStore())


@cache
def thread_pools() -> ThreadpoolController:
    """Return the handle on BLAS and OpenMP threads. Parallelism is over blocks, so they get one."""
    return ThreadpoolController()


@dataclass(frozen=True)
class _Work:
    task: Task
    shared: Any
    store: Store | None
    writes: ArrayGroup | None


#: A block's first row, and the readers of each of its parts.
_Block: TypeAlias = tuple[int, list[dict[str, Callable]]]


def _run(work: _Work, blocks: list[_Block]) -> tuple[PartialSums, list]:
    total: PartialSums = {}
    unwritten = []
    for start, parts in blocks:
        found = []
        for readers in parts:
            arrays, sums = work.task(
                work.shared, **{name: read() for name, read in readers.items()}
            )
            found.append(arrays)
            total = _joined(total, sums)
        arrays = {name: stack_rows([each[name] for each in found]) for name in arrays}
        if work.writes and work.store:
            work.store.write(work.writes, start, arrays)
        elif work.writes:
            unwritten.append((start, arrays))
        del arrays, found
    return total, unwritten


def _joined(total: PartialSums, sums: PartialSums) -> PartialSums:
    return total | {key: total[key] + part if key in total else part for key, part in sums.items()}


class Iterate(Protocol):
    """What the driver keeps of one step: small, and a dataclass, so that it can be stored."""

    @property
    def groups(self) -> list[ArrayGroup]:
        """The stored arrays that the next step reads."""

    @property
    def finished(self) -> bool:
        """Whether the loop may stop."""


_Iterate = TypeVar("_Iterate", bound=Iterate)


def iterate(
    engine: Engine, first: _Iterate, step: Callable[[_Iterate, int], _Iterate], max_iter: int
) -> Iterator[_Iterate]:
    """Yield `first`, and then ``step(previous, t)`` for t = 1, 2, ...

    A step reads generation t - 1 and writes generation t. The driver commits t and only then
    drops what t no longer needs, so a run that dies anywhere goes on from its last commit.
    """
    current = first
    yield current
    for t in range(1, max_iter + 1):
        previous = current
        current = engine.checkpoint(f"iteration-{t}", type(first), partial(step, previous, t))
        for group in previous.groups:
            if group not in current.groups:
                engine.drop(group)
        yield current
        if current.finished:
            break
