"""The one way in which row kernels are compiled.

Kernels are plain loops over arrays that the caller has made. An array expression, a slice
assignment or a NumPy call inside one would take Numba many times as long to compile.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

_Function = TypeVar("_Function", bound=Callable)
_OPTIONS: dict[str, Any] = {
    "fastmath": {"reassoc", "contract", "nsz"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}


def kernel(function: _Function) -> _Function:
    """Compile a serial kernel that releases the GIL, and cache its machine code where it can.

    Sums may be reordered so that they vectorise. The order depends on a row's length alone, so
    a row gives the same bits in any block.
    """
    try:
        return cast(_Function, numba.njit(cache=True, nogil=True, **_OPTIONS)(function))
    except RuntimeError:  # Numba found no folder that it may write to.
        return cast(_Function, numba.njit(nogil=True, **_OPTIONS)(function))
