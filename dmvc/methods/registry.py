"""The methods by name."""

import inspect
from importlib import import_module
from typing import TYPE_CHECKING, Any

from dmvc.errors import InputError

if TYPE_CHECKING:
    from dmvc.methods.base import MultiViewClustering

_CLASSES = {"tcgl": "TCGL", "ciscal": "CISCAL"}
METHODS = tuple(f"{name}{form}" for name in _CLASSES for form in ("", "-paper"))


def estimator_class(name: str) -> type["MultiViewClustering"]:
    """Return the class of a method."""
    if name not in METHODS:
        raise InputError(f"there is no method {name!r}; choose from {', '.join(METHODS)}")
    family = name.removesuffix("-paper")
    return getattr(import_module(f"dmvc.methods.{family}.estimator"), _CLASSES[family])


def make_estimator(name: str, /, **parameters: Any) -> "MultiViewClustering":
    """Return the estimator of a method, and refuse parameters that it does not have."""
    kind: Any = estimator_class(name)
    known = inspect.signature(kind).parameters
    if unknown := [key for key in parameters if key not in known]:
        raise InputError(f"{name} has no parameter {unknown[0]!r}; it has {', '.join(known)}")
    return kind.paper(**parameters) if name.endswith("-paper") else kind(**parameters)
