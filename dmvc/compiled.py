"""The one way in which row kernels are compiled."""

from collections.abc import Callable
from typing import TypeVar, cast

import numba

_Function = TypeVar("_Function", bound=Callable)


def kernel(function: _Function) -> _Function:
    """Compile a serial kernel that releases the GIL, and cache its machine code on disk.

    Sums may be reordered so that they vectorise. The order depends on a row's length alone, so
    a row gives the same bits in any block.
    """
    flags = {"reassoc", "contract", "nsz"}
    compile_ = numba.njit(cache=True, nogil=True, fastmath=flags, error_model="numpy")
    return cast(_Function, compile_(function))
