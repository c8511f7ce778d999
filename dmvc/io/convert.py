"""Stream files into a store."""

import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dmvc.data.dataset import Dataset
from dmvc.data.origins import store_urls
from dmvc.data.views import is_sparse
from dmvc.errors import InputError, ResourceError
from dmvc.io.containers.store import Progress, check_target, write_store
from dmvc.io.files import is_url
from dmvc.io.load import Inputs, load, named_paths, read
from dmvc.io.options import PathLike, ReadOptions
from dmvc.io.scratch import Scratch
from dmvc.runtime.ownership import refuse_inputs
from dmvc.runtime.safe_files import draft_folder


def convert(
    inputs: Inputs | Sequence[Inputs] | Dataset,
    target: PathLike,
    *,
    overwrite: bool = False,
    progress: Progress | None = None,
    **options: Any,
) -> Dataset:
    """Write files, or a data set, as a chunked zarr store, without loading a whole view.

    Parameters
    ----------
    inputs : path, list or dict of paths, or Dataset
        What `dmvc.load` takes, or a data set.
    target : path or URL
        The store. It appears whole or not at all.
    overwrite : bool
        Replace a store that `convert` wrote, once the new one is complete. An input is never
        replaced.
    progress : callable, optional
        Called with a stage, the rows done and the rows in all.
    **options
        The options of `dmvc.load`.

    Returns
    -------
    Dataset
        The store, opened, with the notes from reading the files.
    """
    place = str(target)
    if not isinstance(inputs, Dataset):
        paths, checked = named_paths([inputs]), ReadOptions.from_keywords(options)
        refuse_inputs([place], [*(path for _, path in paths), *checked.files()])
    elif options:
        raise InputError(f"{next(iter(options))} is for reading files, not for a Dataset")
    else:
        refuse_inputs([place], [url for view in inputs.views for url in store_urls(view)])
    check_target(place, overwrite)
    # Not the system's folder for temporary files, which is often small, or in memory.
    near = None if is_url(place) else next(p for p in Path(place).absolute().parents if p.is_dir())
    with draft_folder((near or Path(tempfile.gettempdir())) / f"{Path(place).name}.rows") as folder:
        dataset = inputs if isinstance(inputs, Dataset) else read(paths, checked, Scratch(folder))
        if near is not None:
            _check_disk(dataset, near)
        write_store(dataset, place, overwrite=overwrite, progress=progress)
    return load(place).replace(notes=dataset.notes)


def _check_disk(dataset: Dataset, folder: Path) -> None:
    needed = sum(
        view.shape[0] * view.shape[1] * np.result_type(view.dtype, np.float32).itemsize
        for view in dataset.views
        if not is_sparse(view)
    )
    if needed > (free := shutil.disk_usage(folder).free):
        raise ResourceError(
            f"the store needs {needed / 1e9:,.1f} GB, and {folder} has {free / 1e9:,.1f} GB free"
        )
