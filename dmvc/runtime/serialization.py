"""Dataclasses of arrays as JSON plus named arrays, so that nothing stored is a pickle."""

import dataclasses
from collections.abc import Callable
from types import NoneType, UnionType
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np
from scipy import sparse

_SPARSE_PARTS = ("data", "indices", "indptr")


def pack(value: Any, arrays: dict[str, np.ndarray], path: str = "") -> Any:
    """Return `value` as JSON data, having moved its arrays to `arrays` under their paths."""
    if isinstance(value, np.ndarray):
        arrays[path] = value
        return {"$array": path}
    if sparse.issparse(value):
        arrays.update({f"{path}.{part}": getattr(value, part) for part in _SPARSE_PARTS})
        return {"$sparse": path, "shape": [int(size) for size in value.shape]}
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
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
        return kind(**{key: unpack(hints[key], item, array) for key, item in node.items()})
    return {key: unpack(element, item, array) for key, item in node.items()}
