"""The driver's loop, with a checkpoint after each step."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Protocol, TypeVar

from dmvc.runtime.engine import Engine
from dmvc.runtime.stores import ArrayGroup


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
    yield (current := first)
    for t in range(1, max_iter + 1):
        previous = current
        current = engine.checkpoint(f"iteration-{t}", type(first), partial(step, previous, t))
        for group in previous.groups:
            if group not in current.groups:
                engine.drop(group)
        yield current
        if current.finished:
            break
