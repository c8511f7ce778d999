"""Stream files into a store."""

import secrets
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dmvc.data.chunks import stored_dtype
from dmvc.data.dataset import Dataset
from dmvc.data.stored import store_urls
from dmvc.data.views import is_dask_frame, is_sparse
from dmvc.errors import InputError, ResourceError
from dmvc.io.containers.store import STORE, Progress, fill_store, write_store
from dmvc.io.files import is_url
from dmvc.io.join import warn_of_near_misses
from dmvc.io.load import (
    Inputs,
    NamedInput,
    adds_nothing,
    finish,
    load,
    named_paths,
    opened,
    paths_of,
)
from dmvc.io.on_disk import Scratch
from dmvc.io.options import Joining, PathLike, ReadOptions
from dmvc.io.per_view import joined
from dmvc.runtime.stores import remove_tree
from dmvc.runtime.urls import as_place
from dmvc.storage.local import draft_folder
from dmvc.storage.output import check_target
from dmvc.storage.ownership import refuse_inputs

if TYPE_CHECKING:
    from dmvc.io.parquet.joining import Lake  # It needs pyarrow.


def convert(
    inputs: Inputs | Sequence[Inputs] | Dataset,
    target: PathLike,
    *,
    overwrite: bool = False,
    progress: Progress | None = None,
    executor: str = "auto",
    memory: str | int | None = None,
    n_threads: int | None = None,
    **options: Any,
) -> Dataset:
    """Write files, or a data set, as a chunked zarr store, without loading a whole view.

    Parameters
    ----------
    inputs : path, list or dict of paths or frames, or Dataset
        What `dmvc.load` takes, or a data set.
    target : path or URL
        The store. It appears whole or not at all.
    overwrite : bool
        Replace a store that `convert` wrote, once the new one is complete. An input is never
        replaced.
    progress : callable, optional
        Called with a stage, the rows done and the rows in all.
    executor, memory, n_threads
        As in `dmvc.TCGL`. Workers read, join and write large Parquet tables and Dask DataFrames.
        This process converts other input.
    **options
        The options of `dmvc.load`.

    Returns
    -------
    Dataset
        The store, opened, with the notes from reading the files.
    """
    place = str(as_place(target))
    if isinstance(inputs, Dataset):
        if options:
            raise InputError(f"{next(iter(options))} is for reading files, not for a Dataset")
        refuse_inputs([place], [url for view in inputs.views for url in store_urls(view)])
        check_target(place, STORE, overwrite)
        return _write(inputs, place, overwrite, progress)
    named = named_paths([inputs])
    checked = ReadOptions.from_keywords(options)
    refuse_inputs([place], [*paths_of(named), *checked.files()])
    check_target(place, STORE, overwrite)
    joining = Joining(executor, memory, n_threads, None, progress)
    return _read_and_write(named, checked, place, overwrite, joining)


def _read_and_write(
    inputs: list[NamedInput], options: ReadOptions, place: str, overwrite: bool, joining: Joining
) -> Dataset:
    with ExitStack() as stack:
        # Not the system's folder for temporary files, which is often small, or in memory.
        near = _folder_near(place) or Path(tempfile.gettempdir())
        scratch = Scratch(stack.enter_context(draft_folder(near / f"{Path(place).name}.rows")))
        if is_url(place) and any(is_dask_frame(each) for _, each in inputs):
            # Workers write the frames, and may see nothing of this machine.
            folder = f"{place}.{secrets.token_hex(4)}.frames"
            stack.callback(remove_tree, folder)
            joining = replace(joining, store=folder)
        found = stack.enter_context(opened(inputs, options, scratch, joining))
        if not isinstance(found, Dataset) and adds_nothing(options) and options.labels != "none":
            return _join_into(found, place, overwrite, joining)
        dataset = finish(joined(found, scratch, joining), options)
        return _write(dataset, place, overwrite, joining.progress)


def _join_into(lake: "Lake", place: str, overwrite: bool, joining: Joining) -> Dataset:
    """Let the workers join Parquet tables straight into the store."""
    from dmvc.io.parquet.joining import join_tables

    def fill(_: Any, url: str) -> tuple[list, list, list]:
        with joining.resources() as resources:
            join_tables(lake, url, resources, joining)
        views = lake.views
        return [v.name for v in views], [v.features for v in views], [v.kind for v in views]

    fill_store(fill, place, overwrite)
    dataset = load(place).replace(notes=lake.notes)
    warn_of_near_misses(dataset)
    return dataset


def _write(dataset: Dataset, place: str, overwrite: bool, progress: Progress | None) -> Dataset:
    near = _folder_near(place)
    if near is not None:
        _check_disk(dataset, near)
    write_store(dataset, place, overwrite=overwrite, progress=progress)
    return load(place).replace(notes=dataset.notes)


def _folder_near(place: str) -> Path | None:
    """Return the nearest folder above a local store that exists already."""
    return None if is_url(place) else next(filter(Path.is_dir, Path(place).absolute().parents))


def _check_disk(dataset: Dataset, folder: Path) -> None:
    needed = sum(
        view.shape[0] * view.shape[1] * stored_dtype(view.dtype).itemsize
        for view in dataset.views
        if not is_sparse(view)
    )
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise ResourceError(
            f"the store needs {needed / 1e9:,.1f} GB, and {folder} has {free / 1e9:,.1f} GB free"
        )
