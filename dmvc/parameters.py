"""Checks on parameters, with messages that name them."""

import math
from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from dmvc.errors import InputError


def whole(name: str, value: Any, least: int, also: tuple = ()) -> Any:
    """Return a whole number of at least `least`, or one of the values in `also`."""
    if (value is None or isinstance(value, str)) and value in also:
        return value
    if isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least:
        return int(value)
    others = "".join(f" or {other!r}" for other in also)
    raise InputError(f"{name} must be a whole number of at least {least}{others}, not {value!r}")


def number(name: str, value: Any, least: float = 0, most: float = 1e6) -> float:
    """Return a real number between `least` and `most`."""
    real = isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
    if real and least <= float(value) <= most:
        return float(value)
    raise InputError(f"{name} must be a number from {least:g} to {most:g}, not {value!r}")


def choice(name: str, value: Any, options: Sequence) -> Any:
    """Return one of the options."""
    if isinstance(value, str | bool | np.bool_) and value in options:
        return value
    raise InputError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}")


def seed_of(random_state: Any) -> int:
    """Return a run's seed. None, or a NumPy generator, gives another one at each fit."""
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**32))
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    return whole("random_state", random_state, 0, (None,)) % 2**32


def plain(value: Any) -> Any:
    """Return a parameter's value as JSON data."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [plain(item) for item in value]
    return value if value is None or isinstance(value, bool | int | float) else str(value)
