"""The methods by name: dmvc's own and subclasses of its base, new or from a saved model."""

import inspect
import os
import pkgutil
from collections.abc import Iterator, Mapping
from importlib.metadata import entry_points
from typing import Any

from dmvc.errors import InputError
from dmvc.methods.base import MultiViewClustering
from dmvc.methods.contract import method_name
from dmvc.preprocessing.sizing import MOST_ANCHORS

#: Each is imported when it is asked for, since the three together take a while.
_CLASSES = {"tcgl": "dmvc:TCGL", "ciscal": "dmvc:CISCAL", "graph": "dmvc:GraphClustering"}
METHODS = ("tcgl", "tcgl-paper", "ciscal", "ciscal-paper", "graph")
#: An installed package lists its methods' classes under this group of entry points.
ENTRY_POINTS = "dmvc.methods"


def automatic_method(n_samples: int, parameters: Mapping[str, Any]) -> tuple[str, str]:
    """Return the method that "auto" stands for, with these parameters set, and the reason."""
    tcgl, graph = (pkgutil.resolve_name(_CLASSES[name]) for name in ("tcgl", "graph"))
    of_tcgl = inspect.signature(tcgl).parameters.keys()
    of_graph = inspect.signature(graph).parameters.keys() - {"n_anchors", "min_anchor_views"}
    for name in parameters:
        if name in of_tcgl - of_graph:
            return "tcgl", f"{name} is a parameter of TCGL"
        if name in of_graph - of_tcgl:
            return "graph", f"{name} is a parameter of the graph method"
    n_clusters = parameters.get("n_clusters")
    if isinstance(n_clusters, int) and n_clusters > tcgl.most_clusters:
        return "graph", f"TCGL takes up to {tcgl.most_clusters:,} clusters"
    if n_samples > MOST_ANCHORS:
        return "graph", f"there are over {MOST_ANCHORS:,} samples"
    return "tcgl", f"there are at most {MOST_ANCHORS:,} samples"


def make_estimator(name: str, /, **parameters: Any) -> MultiViewClustering:
    """Return the estimator that a name, an entry point or an import path stands for."""
    paths = (
        {each.name: each.value for each in entry_points(group=ENTRY_POINTS)}
        if name not in METHODS
        else _CLASSES
    )
    paper = name in METHODS and name.endswith("-paper")
    path = paths.get(name.removesuffix("-paper") if paper else name, name)
    if not {".", ":"} & set(path):
        choices = ", ".join([*METHODS, *paths])
        raise InputError(
            f"there is no method {name!r}; choose from {choices}, or give module:Class"
        )
    try:
        kind = pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"cannot import {path} ({error}); put it on PYTHONPATH") from error
    if not (inspect.isclass(kind) and issubclass(kind, MultiViewClustering)):
        raise InputError(f"{path} is no subclass of dmvc.MultiViewClustering")
    known = inspect.signature(kind).parameters
    unknown = [key for key in parameters if key not in known]
    if unknown:
        raise InputError(f"{name} has no parameter {unknown[0]!r}; it has {', '.join(known)}")
    make: Any = kind
    return make.paper(**parameters) if paper else make(**parameters)


def load_model(
    path: str | os.PathLike, *, samples: bool = True, memory: str | int | None = None
) -> MultiViewClustering:
    """Read a model that ``save`` or ``dmvc cluster`` wrote.

    Parameters
    ----------
    path : str or path
        The model's zarr folder, or the output folder of ``dmvc cluster``, here or at a URL.
    samples : bool
        Whether to read ``embedding_`` and ``affinity_``, which `predict` does not need.
    memory : str or int, optional
        A budget such as ``"2GB"``, which becomes the model's ``memory``. Those two are
        memory-mapped if they would take much of it, and a model that cannot fit is refused.

    Returns
    -------
    MultiViewClustering
        The fitted estimator. Where work runs is not saved: those parameters have their defaults.
    """
    from dmvc.methods.saving import read_model  # a fit in memory need not wait for zarr

    return read_model(path, _saved_class, samples, memory)


def _saved_class(name: str) -> type[MultiViewClustering]:
    """Return a saved model's class. A name in a file is never imported: that would run code."""
    if name in _CLASSES:
        return pkgutil.resolve_name(_CLASSES[name])
    for each in entry_points(group=ENTRY_POINTS):
        if each.value == name:
            return each.load()
    known = list(_subclasses(MultiViewClustering))
    # A class that was saved from a script has the module __main__, and release 1 kept no module.
    alike = [kind for kind in known if kind.__qualname__.lower() == name.split(":")[-1].lower()]
    alike = [kind for kind in alike if not kind.__module__.startswith("dmvc.")]
    found = [kind for kind in known if method_name(kind) == name] or alike
    if found:
        return found[-1]
    raise InputError(
        f"the model is of the class {name}: import that first, or install it with an entry point "
        f"in the group {ENTRY_POINTS!r}"
    )


def _subclasses(kind: Any) -> Iterator[Any]:
    for child in kind.__subclasses__():
        yield child
        yield from _subclasses(child)
