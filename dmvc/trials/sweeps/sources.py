"""Where a sweep's data sets and fields come from: Python objects, data files or a TOML file."""

import inspect
import os
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from dmvc.data.dataset import Dataset
from dmvc.errors import InputError
from dmvc.io.load import load
from dmvc.trials.fields import as_list, as_table, only_keys
from dmvc.trials.sweeps.sweep import DEFAULTS, Sweep, SweepData

#: A file of one of these kinds is a whole data set; any other is one view.
_WHOLE = (".mat", ".npz", ".h5mu", ".zarr", ".rda", ".rdata", ".rds")
_NAMES_A_FILE = ("labels", "mask")
_PUBLISHED_MASKS = "{dataset}_percentDel_{rate}.mat"


def make_sweep(
    data: Any, fields: Mapping[str, Any], n_clusters: int | None, data_dir: Any, more: Sequence = ()
) -> Sweep:
    """Return the sweep over `data`. Fields that are not None replace those of a sweep file.

    `more` are methods to add to the others.
    """
    written: dict[str, Any] = {}
    home = Path()
    if is_sweep_file(data):
        home, written = Path(data).parent, read_sweep_file(data)
        data = written.pop("datasets")
    folder = Path(data_dir) if data_dir else home
    datasets = {}
    for name, entry in name_datasets(data).items():
        options = dict(entry) if isinstance(entry, Mapping) else {"path": entry}
        folds, own_clusters = options.pop("folds", None), options.pop("n_clusters", None)
        dataset = _read(name, options, folder)
        if folds:
            written.setdefault("mechanisms", ["folds"])
        path = (folder / str(folds or _PUBLISHED_MASKS)).absolute()
        datasets[name] = SweepData(
            dataset, own_clusters if n_clusters is None else n_clusters, str(path)
        )
    given = {name: value for name, value in fields.items() if value is not None}
    if "methods" in given:
        written.pop("reference", None)
    chosen = written | given
    if more:
        chosen["methods"] = [
            *(as_list(chosen["methods"], "methods") if "methods" in chosen else ()),
            *more,
        ]
    masks_start = Path() if "mechanisms" in given else folder
    return Sweep.of(datasets, chosen, masks_start, Path() if "methods" in given else home)


def is_sweep_file(data: Any) -> bool:
    """Tell whether `data` is the path of a TOML file."""
    return _is_path(data) and Path(data).suffix.lower() == ".toml"


def read_sweep_file(path: str | os.PathLike) -> dict[str, Any]:
    """Return the fields of a sweep file."""
    try:
        fields = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except FileNotFoundError as error:
        raise InputError(f"{path} does not exist") from error
    except ValueError as error:
        raise InputError(f"{path} is not TOML in UTF-8: {error}") from error
    only_keys(fields, ("datasets", *DEFAULTS), str(path))
    if "datasets" not in fields:
        raise InputError(f'{path} names no data; add [datasets], and under it NAME = "FILE"')
    return fields


def name_datasets(data: Any) -> dict[str, Any]:
    """Return a dictionary of data sets, or of the paths to read them from."""
    if isinstance(data, Dataset):
        return {"data": data}
    if isinstance(data, Mapping) and data:
        return {str(name): entry for name, entry in data.items()}
    paths = list(data) if isinstance(data, list | tuple) else [data]
    if not paths or not all(map(_is_path, paths)):
        raise InputError(
            "trials need a Dataset with labels, paths, or a dict of these by name; "
            "for arrays, pass dmvc.Dataset(views, labels=labels)"
        )
    if any(map(is_sweep_file, paths)):
        raise InputError("give a sweep file alone: it names its own data")
    if not all(Path(path).suffix.lower() in _WHOLE for path in paths):
        return {"data": paths}
    named = {Path(path).stem: [path] for path in paths}
    if len(named) < len(paths):
        raise InputError("two data files have the same name; name them apart in a sweep file")
    return named


def _read(name: str, options: dict[str, Any], folder: Path) -> Dataset:
    source = options.pop("path", None)
    if isinstance(source, Dataset) and not options:
        return source
    if not (_is_path(source) or isinstance(source, list | tuple)) or not all(
        map(_is_path, source if isinstance(source, list | tuple) else [source])
    ):
        raise InputError(f"data set {name!r} is not a Dataset, paths, or a table with a 'path'")
    keywords = [p.name for p in inspect.signature(load).parameters.values() if p.name != "paths"]
    only_keys(
        as_table(options, name), ("path", "n_clusters", "folds", *keywords), f"data set {name!r}"
    )
    for key in _NAMES_A_FILE:
        if isinstance(options.get(key), str):
            options[key] = _beside(folder, options[key])
    return load([_under(folder, path) for path in as_list(source, name)], **options)


def _under(folder: Path, path: str | os.PathLike) -> str:
    """Start a path at the folder. It may be a URL, or name its view as NAME=FILE."""
    text = os.fspath(path)
    if "://" in text or folder == Path():
        return text
    name, equals, file = text.partition("=")
    return f"{name}={folder / file}" if equals and (folder / file).exists() else str(folder / text)


def _beside(folder: Path, value: str) -> str:
    """Start an option at the folder if it names a file there, as FILE or FILE:COLUMN."""
    return str(folder / value) if (folder / value.partition(":")[0]).is_file() else value


def _is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)
