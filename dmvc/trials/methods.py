"""What a sweep compares: dmvc's estimators, the baselines, and anybody else's estimator."""

import copy
import inspect
import itertools
import math
import pkgutil
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from sklearn.base import clone

from dmvc.data.dataset import Dataset
from dmvc.data.views import take_rows
from dmvc.errors import InputError
from dmvc.methods.registry import METHODS, make_estimator
from dmvc.trials.baselines import AveragedGraph, Concatenation, as_dense, concatenated, scaled
from dmvc.trials.fields import as_list, as_rates, as_table, only_keys

BASELINES = {
    "best-view": Concatenation(),
    "concat-kmeans": Concatenation(),
    "concat-spectral": Concatenation(algorithm="spectral"),
    "averaged-graph": AveragedGraph(),
}
FEEDS = ("views", "scaled", "concatenated")
_KEYS = ("method", "name", "set", "grid", "ablations", "feed", "datasets", "rates")
_SET_BY_THE_SWEEP = ("random_state", "executor", "memory", "store", "resume", "n_threads")


@dataclass(frozen=True)
class Method:
    """An estimator with its parameters, under the name that it has in the tables."""

    name: str
    source: Any  # a built-in name, an import path, a class or an unfitted estimator
    fixed: Mapping[str, Any] = field(default_factory=dict)
    grid: Mapping[str, list[Any]] = field(default_factory=dict)
    feed: str | None = None
    ablation_of: str | None = None
    datasets: list[str] | None = None
    rates: list[float] | None = None

    def settings(self, data: Dataset) -> Iterator[dict[str, Any]]:
        """Yield every point of the grid."""
        grid = self._grid_on(data)
        for point in itertools.product(*grid.values()):
            yield dict(zip(grid, point, strict=True))

    def n_settings(self, data: Dataset) -> int:
        """Return the number of points in the grid."""
        return math.prod(map(len, self._grid_on(data).values()))

    def build(self, n_clusters: int, seed: int, setting: Mapping[str, Any]) -> Any:
        """Return a fresh estimator for one trial."""
        chosen, given = {**self.fixed, **setting}, {"n_clusters": n_clusters, "random_state": seed}
        if isinstance(self.source, str) and self.source in METHODS:
            return make_estimator(self.source, **given | chosen)
        names, source = self.parameters(), self._resolved()
        for name in chosen:
            if name not in names and "**" not in names:
                raise InputError(f"it has no parameter {name!r}; it has {', '.join(names)}")
        # The steps of a pipeline have names such as kmeans__n_clusters.
        params = {
            n: given[last] for n in names if (last := n.rpartition("__")[2]) in given
        } | chosen
        if inspect.isclass(source):
            return source(**params)
        if hasattr(source, "get_params"):
            return clone(source).set_params(**params)
        source = copy.deepcopy(source)
        vars(source).update(params)
        return source

    def parameters(self) -> list[str]:
        """Return the names that the estimator takes, with ``**`` if it takes any."""
        source = self._resolved()
        if inspect.isclass(source):
            found = inspect.signature(source).parameters.values()
            return ["**" if p.kind is p.VAR_KEYWORD else p.name for p in found]
        return list(_state(source))

    def check(self) -> None:
        """Refuse a method that no trial could run."""
        try:
            for name in {*self.fixed, *self.grid}.intersection(_SET_BY_THE_SWEEP):
                raise InputError(f"{name} is set by the sweep, for all methods alike")
            for name in set(self.fixed).intersection(self.grid):
                raise InputError(f"{name} is both set and in the grid")
            if not any(hasattr(self._resolved(), name) for name in ("fit_predict", "fit")):
                raise InputError("it is no estimator: it has neither fit_predict nor fit")
            estimator = self.build(2, 0, {name: values[0] for name, values in self.grid.items()})
            if self.feed not in (None, *FEEDS):
                raise InputError(f"feed is one of {', '.join(FEEDS)}, not {self.feed!r}")
            if self.feed and takes_datasets(estimator):
                raise InputError("feed is for other libraries' estimators")
        except (ValueError, TypeError, ImportError) as error:
            raise InputError(f"method {self.name!r}: {error}") from error

    def definition(self) -> dict[str, Any]:
        """Describe what decides a trial's result, apart from the point of the grid."""
        source = self.source
        state = {} if isinstance(source, str) or inspect.isclass(source) else _state(source)
        params = {
            name: re.sub(r" at 0x\w+", "", repr(value))
            for name, value in sorted({**state, **self.fixed}.items())
            if name not in _SET_BY_THE_SWEEP and (name != "n_clusters" or name in self.fixed)
        }
        estimator = source if isinstance(source, str) else _path_of(source)
        return {"estimator": estimator, "set": params, "feed": self.feed}

    def matches(self, stored: Mapping[str, Any]) -> bool:
        """Tell whether a stored `definition` is of this method, though its class moved or grew."""
        now = self.definition()
        added = now["set"].keys() - stored["set"].keys() - self.fixed.keys()
        now["set"] = {k: v for k, v in now["set"].items() if k not in added or self._is_changed(k)}
        paths = [re.sub(r"^dmvc\..*\.", "dmvc.", d["estimator"]) for d in (now, stored)]
        return now | {"estimator": paths[0]} == dict(stored) | {"estimator": paths[1]}

    def _is_changed(self, parameter: str) -> bool:
        state, (step, _, name) = _state(self.source), parameter.rpartition("__")
        declared = inspect.signature(type(state.get(step, self.source))).parameters.get(name)
        return declared is None or repr(declared.default) != repr(state[parameter])

    def inputs(self, estimator: Any, data: Dataset) -> Any:
        """Return the data as the estimator takes them: for others, NaN rows are missing views."""
        if takes_datasets(estimator):
            return data
        single_view = _path_of(estimator).startswith("sklearn.") and not hasattr(estimator, "steps")
        feed = self.feed or ("concatenated" if single_view else "views")
        if feed == "concatenated":
            return as_dense(concatenated(data.views, data.mask))
        views = [np.full(view.shape, np.nan) for view in data.views]
        for filled, view, observed in zip(views, data.views, data.mask.T, strict=True):
            rows = np.flatnonzero(observed)
            kept = scaled(view, observed) if feed == "scaled" else take_rows(view, rows)
            filled[rows] = as_dense(kept)
        return views

    def _grid_on(self, data: Dataset) -> dict[str, list[Any]]:
        # The best view is a grid over the views, and so is marked as chosen with the labels.
        picks_a_view = self.source == "best-view" and "view" not in self.fixed
        views = {"view": data.view_names} if picks_a_view else {}
        return dict(sorted({**views, **self.grid}.items()))

    def _resolved(self) -> Any:
        if not isinstance(self.source, str):
            return self.source
        if self.source in METHODS:
            return make_estimator(self.source, n_clusters=2)
        if self.source in BASELINES:
            return BASELINES[self.source]
        if not re.search(r"[.:]", self.source):
            raise InputError(
                f"unknown method {self.source!r}; choose from {', '.join([*METHODS, *BASELINES])}, "
                "or give an import path such as imml.cluster.NEMO"
            )
        try:
            return pkgutil.resolve_name(self.source)
        except (ImportError, AttributeError, ValueError) as error:
            raise InputError(
                f"cannot import {self.source} ({error}); install it, or put it on PYTHONPATH"
            ) from error


def parse_methods(entry: Any) -> list[Method]:
    """Return the method that a name, an estimator or a table describes, and its ablations."""
    table = dict(entry) if isinstance(entry, Mapping) else {"method": entry}
    only_keys(table, _KEYS, "a method")
    source = table.get("method", table.get("name"))
    if source is None:
        raise InputError(f"a method's table needs the key 'method': {table}")
    if isinstance(source, str) and source.lower() in (*METHODS, *BASELINES):
        source = source.lower()
    default_name = source if isinstance(source, str) else _path_of(source).rpartition(".")[2]
    name = str(table.get("name", default_name))
    grid = as_table(table.get("grid", {}), f"the grid of {name!r}")
    whole = Method(
        name,
        source,
        as_table(table.get("set", {}), f"'set' of {name!r}"),
        {key: as_list(values, f"the grid of {key}") for key, values in grid.items()},
        table.get("feed"),
        datasets=as_list(table["datasets"], "datasets") if "datasets" in table else None,
        rates=as_rates(table["rates"]) if "rates" in table else None,
    )
    methods = [whole]
    for label, changes in as_table(table.get("ablations", {}), "ablations").items():
        changes = as_table(changes, f"ablation {label!r}")
        rest = {key: values for key, values in whole.grid.items() if key not in changes}
        fixed = {**whole.fixed, **changes}
        methods.append(
            replace(whole, name=f"{name}: {label}", fixed=fixed, grid=rest, ablation_of=name)
        )
    return methods


def method_tables(
    names: list[str], fixed: Mapping[str, Any], grid: Mapping[str, list[Any]], feed: str | None
) -> list[dict[str, Any]]:
    """Hand each ``NAME`` to the methods that have that parameter, and ``METHOD.NAME`` to one."""
    methods = [parse_methods(name)[0] for name in names]
    tables: list[dict[str, Any]] = [{"method": m.source, "set": {}, "grid": {}} for m in methods]
    for section, given in (("set", fixed), ("grid", grid)):
        for key, value in sorted(given.items(), key=lambda item: "." in item[0]):
            owner, _, name = key.rpartition(".")
            takers = [
                table
                for method, table in zip(methods, tables, strict=True)
                if (owner == method.name if owner else {name, "**"} & set(method.parameters()))
            ]
            if not takers:
                known = sorted({name for method in methods for name in method.parameters()})
                raise InputError(
                    f"none of {', '.join(names)} has the parameter {key!r}; "
                    f"they have {', '.join(known)}"
                )
            for table in takers:
                table[section][name] = value
    others = [table for table in tables if table["method"] not in (*METHODS, *BASELINES)]
    if feed and not others:
        raise InputError("--feed is for other libraries' estimators, and there are none")
    for table in others:
        table["feed"] = feed
    return tables


def takes_datasets(estimator: Any) -> bool:
    """Tell whether an estimator is one of dmvc's, or derives from one."""
    return any(kind.__module__.startswith("dmvc.") for kind in type(estimator).__mro__)


def uses_blocks(estimator: Any) -> bool:
    """Tell whether an estimator runs on the block solver, and so can outgrow a worker."""
    return takes_datasets(estimator) and hasattr(estimator, "plan")


def _state(estimator: Any) -> dict[str, Any]:
    if hasattr(estimator, "get_params"):
        return estimator.get_params()
    return getattr(estimator, "__dict__", {})


def _path_of(source: Any) -> str:
    kind = source if inspect.isclass(source) else type(source)
    return f"{kind.__module__}.{kind.__qualname__}"
