"""Time a fit without its compiling, and stop one that runs past its limit."""

import ctypes
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

#: A fit is timed again if compiling took more than this share of it.
_COMPILE_SHARE = 0.02
_INTERRUPT_SECONDS = 0.5


class Fit(NamedTuple):
    """What a method found, and what that took."""

    labels: Any
    seconds: float | None
    cpu_seconds: float | None
    estimator: Any = None


class _Interrupt(BaseException):
    """No `Exception`, so that a method's own handlers let it pass."""


class _CompileClock:
    """Adds up the time in which any thread compiles a Numba kernel, or loads one from disk."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._depth, self._since, self._total = 0, 0.0, 0.0

    def notify(self, event: Any) -> None:
        with self._lock:
            now = time.perf_counter()
            self._total += (now - self._since) * (self._depth > 0)
            self._depth, self._since = max(self._depth + (1 if event.is_start else -1), 0), now

    def seconds(self) -> float:
        with self._lock:
            return self._total + (time.perf_counter() - self._since) * (self._depth > 0)


@cache
def compile_clock() -> Callable[[], float]:
    """Return a clock that runs only while Numba compiles."""
    from numba.core import event

    event.Listener.register(_CompileClock)
    event.register("numba:compiler_lock", clock := _CompileClock())
    return clock.seconds


def timed(
    fit: Callable[[], Any],
    cpu_clock: Callable[[], float] | None,
    compiling: Callable[[], float],
    limit: float | None,
    repeatable: bool,
) -> Fit:
    """Time a function that returns labels.

    A fit that had to compile is run again, which also leaves out the imports that came with that.
    If it is not `repeatable`, or compiling was a small part, that time is subtracted.
    """
    clocks = time.perf_counter, cpu_clock or float, compiling
    before = [clock() for clock in clocks]
    with time_limit(limit, lambda: time.perf_counter() - compiling()):
        labels = fit()
    seconds, cpu, compiled = (clock() - at for clock, at in zip(clocks, before, strict=True))
    if repeatable and compiled > _COMPILE_SHARE * seconds:
        # With no clock for compiling: what is left of that belongs to other threads' trials.
        return timed(fit, cpu_clock, float, limit, repeatable=False)
    share = 1 - min(compiled / seconds, 1) if seconds else 1
    return Fit(labels, share * seconds, share * cpu if cpu_clock else None)


@contextmanager
def time_limit(seconds: float | None, clock: Callable[[], float]) -> Iterator[None]:
    """Raise `TimeoutError` in this thread, at its first Python instruction past the limit."""
    if seconds is None:
        yield
        return
    thread, deadline = ctypes.c_ulong(threading.get_ident()), clock() + seconds
    finished, lock = threading.Event(), threading.Lock()
    interrupt = ctypes.pythonapi.PyThreadState_SetAsyncExc

    def watch() -> None:
        wait = seconds
        while not finished.wait(wait):
            with lock:
                if (left := deadline - clock()) <= 0 and not finished.is_set():
                    interrupt(thread, ctypes.py_object(_Interrupt))
            wait = max(left, _INTERRUPT_SECONDS)  # again and again, as a bare `except` swallows it

    try:
        threading.Thread(target=watch, name="dmvc-time-limit", daemon=True).start()
        try:
            yield
        finally:
            with lock:
                finished.set()
    except _Interrupt:
        finished.set()
        raise TimeoutError(f"stopped at its time limit of {seconds:g} s") from None
