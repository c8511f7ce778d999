"""The driver's loop, which every method shares."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import Protocol, TypeVar

from dmvc.runtime.engine import Engine
from dmvc.runtime.stores import ArrayGroup


class Iterate(Protocol):
    """What the driver keeps of one iteration: small, and a dataclass, so that it can be stored."""

    @property
    def group(self) -> ArrayGroup:
        """The arrays that the iteration wrote."""

    @property
    def converged(self) -> bool:
        """Whether the loop may stop."""


_Iterate = TypeVar("_Iterate", bound=Iterate)


def iterate(
    engine: Engine, first: _Iterate, step: Callable[[_Iterate, int], _Iterate], max_iter: int
) -> list[_Iterate]:
    """Apply ``step(previous, t)`` for t = 1, 2, ... and return every iterate, `first` included.

    A step reads generation t - 1 and writes generation t. The driver commits t and only then
    drops t - 1, so a run that dies anywhere goes on from its last commit. The group of `first`
    is left alone.
    """
    return list(_iterates(engine, first, step, max_iter))


def last_iterate(
    engine: Engine, first: _Iterate, step: Callable[[_Iterate, int], _Iterate], max_iter: int
) -> _Iterate:
    """Run the loop of `iterate`, but keep only its last iterate."""
    return deque(_iterates(engine, first, step, max_iter), maxlen=1).pop()


def _iterates(
    engine: Engine, first: _Iterate, step: Callable[[_Iterate, int], _Iterate], max_iter: int
) -> Iterator[_Iterate]:
    yield (current := first)
    for t in range(1, max_iter + 1):
        previous = current
        current = engine.checkpoint(f"iteration-{t}", type(first), lambda: step(previous, t))  # noqa: B023
        if t > 1:
            engine.drop(previous.group)
        yield current
        if current.converged:
            break
