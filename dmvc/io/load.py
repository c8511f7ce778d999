"""Read files into a `Dataset`."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pymatreader import read_mat

from dmvc.data.dataset import Dataset
from dmvc.errors import InputError

_LABELS = ("y", "y0", "gt", "gnd", "label", "labels", "truelabel")
_MASKS = ("ind", "mask")


def load(
    *paths: str | os.PathLike | Sequence[str | os.PathLike], samples_in: str | None = None
) -> Dataset:
    """Read one ``.mat`` or ``.npz`` file.

    Parameters
    ----------
    *paths : paths, or one list of them
    samples_in : {"rows", "columns"}, optional
        Needed only where the shapes do not tell.
    """
    (path,) = [p for item in paths for p in (item if isinstance(item, list | tuple) else [item])]
    if not Path(path).is_file():
        raise InputError(f"{path} does not exist")
    found = dict(np.load(path)) if Path(path).suffix == ".npz" else read_mat(path)
    found = {name: value for name, value in found.items() if not name.startswith("__")}
    labels, mask = _pop(found, _LABELS), _pop(found, _MASKS)
    if labels is not None:
        labels = np.squeeze(labels[0] if isinstance(labels, list) else labels)
        labels = labels[:, 0] if labels.ndim == 2 else labels
    cell = _pop(found, ("x", "data"))
    if cell is not None:
        views = {f"view{v}": x for v, x in enumerate(cell if isinstance(cell, list) else [cell])}
    else:
        views = dict(sorted(found.items(), key=lambda item: int(re.sub(r"\D", "", item[0]) or 0)))
    shapes = [view.shape for view in views.values()]
    if samples_in is None:
        n = len(labels) if labels is not None else shapes[0][0]
        samples_in = "rows" if all(shape[0] == n for shape in shapes) else "columns"
    if samples_in == "columns":
        views = {name: view.T for name, view in views.items()}
    return Dataset(views, mask=mask, labels=labels)


def _pop(found: dict[str, Any], names: Sequence[str]) -> Any:
    return next((found.pop(name) for name in list(found) if name.lower() in names), None)
