"""Dataclasses of arrays as JSON plus named arrays, so that nothing stored is a pickle."""

import dataclasses
from collections.abc import Callable
from types import NoneType, UnionType
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

import numpy as np
from scipy import sparse

from dmvc.data.dataset import LazyColumn

_SPARSE_PARTS = ("data", "indices", "indptr")
_STORED_KEYS: dict[type, list[str]] = {}
_Class = TypeVar("_Class", bound=type)


def stored_as(keys: str) -> Callable[[_Class], _Class]:
    """Fix the keys that a dataclass has in saved models: one word per field, in their order.

    Fields can then be renamed freely. A field that is added needs a key, and a default for the
    models that lack it.
    """

    def register(kind: _Class) -> _Class:
        _STORED_KEYS[kind] = keys.split()
        return kind

    return register


def pack(value: Any, arrays: dict[str, Any], path: str = "") -> Any:
    """Return `value` as JSON data, having moved its arrays to `arrays` under their paths."""
    if isinstance(value, np.ndarray | LazyColumn):
        # An array that two parts share is stored once.
        path = next((known for known, array in arrays.items() if array is value), path)
        arrays[path] = value
        return {"$array": path}
    if sparse.issparse(value):
        value = value if isinstance(value, sparse.csr_array) else sparse.csr_array(value)
        stored = (known for known, array in arrays.items() if array is value.data)
        path = next(stored, f"{path}.data").removesuffix(".data")
        arrays.update({f"{path}.{part}": getattr(value, part) for part in _SPARSE_PARTS})
        return {"$sparse": path, "shape": [int(size) for size in value.shape]}
    if dataclasses.is_dataclass(value):
        value = {key: getattr(value, name) for key, name in _field_names(type(value)).items()}
    prefix = f"{path}." if path else ""
    if isinstance(value, dict):
        return {key: pack(item, arrays, prefix + key) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [pack(item, arrays, f"{prefix}{at}") for at, item in enumerate(value)]
    return value.item() if isinstance(value, np.generic) else value


def unpack(kind: Any, node: Any, array: Callable[[str], np.ndarray]) -> Any:
    """Rebuild a value of type `kind`. The type comes from the caller, never from the data."""
    if isinstance(kind, UnionType):
        kind = next(option for option in get_args(kind) if option is not NoneType)
    element = get_args(kind)[-1] if get_origin(kind) in (list, dict) else Any
    if isinstance(node, list):
        return [unpack(element, item, array) for item in node]
    if not isinstance(node, dict):
        return node
    if "$array" in node:
        return array(node["$array"])
    if "$sparse" in node:
        parts = tuple(array(f"{node['$sparse']}.{part}") for part in _SPARSE_PARTS)
        matrix = sparse.csr_array(parts, shape=tuple(node["shape"]))
        matrix.check_format()
        return matrix
    if dataclasses.is_dataclass(kind) and isinstance(kind, type):
        hints = get_type_hints(kind)
        names = _field_names(kind)
        return kind(**{names[k]: unpack(hints[names[k]], item, array) for k, item in node.items()})
    return {key: unpack(element, item, array) for key, item in node.items()}


def _field_names(kind: type) -> dict[str, str]:
    names = [field.name for field in dataclasses.fields(kind)]
    return dict(zip(_STORED_KEYS.get(kind, names), names, strict=True))
