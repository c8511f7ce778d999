"""The files that a command reads: its views, and what is known of the samples."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dmvc.analysis.associations import find_column
from dmvc.data.dataset import Dataset
from dmvc.data.encoding import as_text, fold
from dmvc.errors import DataWarning, InputError
from dmvc.io.containers.runs import RUN
from dmvc.io.files import format_of, require, split_name
from dmvc.io.ids import IdRule
from dmvc.io.load import load_paths, named_paths
from dmvc.io.options import Joining, ReadOptions
from dmvc.io.parquet.files import fixed_part, may_be_parquet, parquet_files
from dmvc.io.text.sheet import aligned_sheet, column_names

_FILES_WITH_OBS = (".h5ad", ".h5mu", ".zarr")
#: The batch of an input that is one run. No fitted batch is likely to be called so.
_ONE_RUN = "(the new run)"
#: Takes the samples' ids, and returns their texts.
_TextReader = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class InputFiles:
    """Views in files, how to read them, and a table about the samples that is never clustered.

    Attributes
    ----------
    paths : list of str
        As `dmvc.load` takes them.
    options : dict
        Its keywords.
    sample_sheet : str, optional
        A file, or ``"obs"`` for the table of cells in the input.
    batch : str, optional
        The column of batches, in the sample sheet or else in the input's obs.
    text_column : str, optional
        A column of texts, in the sample sheet, in one of the tables or in the input's obs.
    reads_texts_apart : bool
        Whether a table's column of texts is left out of its view.
    may_be_one_run : bool
        Whether the batch "run" stands for the whole input, if that has no such column.
    """

    paths: list[str]
    options: Mapping[str, Any] = field(default_factory=dict)
    sample_sheet: str | None = None
    batch: str | None = None
    text_column: str | None = None
    reads_texts_apart: bool = True
    may_be_one_run: bool = False

    def files(self) -> list[str]:
        """Return every file that `load` reads."""
        files = [*self._view_paths(), *ReadOptions.from_keywords(self.options).files()]
        return [*files, self.sample_sheet] if self.sample_sheet else files

    def has_parquet(self) -> bool:
        """Tell whether workers could help to read the views."""
        return any(map(may_be_parquet, self._view_paths()))

    def load(
        self, joining: Joining, note: Callable[[str], None]
    ) -> tuple[Dataset, pd.DataFrame | None]:
        """Read the views, with their batches, and the sheet in the order of their samples.

        `note` is told what the readers decided.
        """
        options = ReadOptions.from_keywords(self.options)
        is_obs = self._sheet_is_obs()
        readers = self._text_readers(options, is_obs)
        of_views = options
        if readers and self.reads_texts_apart:
            of_views = replace(options, drop_columns=[*options.drop_columns, str(self.text_column)])
        data = load_paths(named_paths(self.paths), of_views, joining, has_sheet=not is_obs)
        for text in data.notes:
            note(text)
        has_column = self.sample_sheet or _has_column(data.obs, RUN)
        is_one_run = self.may_be_one_run and self.batch == RUN and not has_column
        needs_sheet = (self.sample_sheet or self.batch) and not is_one_run
        sheet = self._sheet(data, options, is_obs) if needs_sheet else None
        if is_one_run:
            data = data.replace(batches=np.full(data.n_samples, _ONE_RUN, object))
        elif self.batch:
            assert sheet is not None
            data = data.replace(batches=_batches(self.batch, sheet, data.obs))
        if not self.sample_sheet:
            sheet = None
        if self.text_column and not _has_column(sheet, self.text_column):
            texts = _texts(self.text_column, readers, data)
            if sheet is None:
                sheet = pd.DataFrame(index=pd.Index(data.ids, name="id"))
            sheet[self.text_column] = texts
        return data, sheet

    def _sheet(self, data: Dataset, options: ReadOptions, is_obs: bool) -> pd.DataFrame:
        if not is_obs:
            return aligned_sheet(str(self.sample_sheet), data.ids, options)
        if data.obs is None:
            raise InputError(
                "the input has no obs, and --batch names a column of the sample sheet: give "
                "--sample-sheet a file"
            )
        return _as_sheet(data.obs)

    def _text_readers(self, options: ReadOptions, is_obs: bool) -> list[_TextReader]:
        """Return a reader for each table that has the column of texts, unless the sheet has."""
        name = self.text_column
        if not name:
            return []
        if not is_obs and _has_column(column_names(str(self.sample_sheet), options), name):
            return []
        found = (_text_reader(path, name, options, view) for view, path in named_paths(self.paths))
        return [reader for reader in found if reader]

    def _view_paths(self) -> list[str]:
        return [path for _, path in named_paths(self.paths)]

    def _sheet_is_obs(self) -> bool:
        if self.sample_sheet is None:
            return True
        sheet = Path(self.sample_sheet).resolve()
        if self.sample_sheet == "obs" and not sheet.is_file():
            return True
        if sheet not in [Path(path).resolve() for path in self._view_paths()]:
            return False
        # A workbook may hold both: its sheet about samples is never taken for a view.
        if sheet.suffix.lower() not in (*_FILES_WITH_OBS, ".xlsx"):
            raise InputError(
                f"{self.sample_sheet} is given to --sample-sheet, so it cannot also be a view"
            )
        return sheet.suffix.lower() in _FILES_WITH_OBS


def _has_column(columns: Iterable[str] | None, name: str) -> bool:
    return columns is not None and fold(name) in map(fold, columns)


def _text_reader(
    path: str, name: str, options: ReadOptions, view: str | None
) -> _TextReader | None:
    """Return the reader of a table's column, or None if the input has no such column."""
    if may_be_parquet(path) and parquet_files(path):
        require("pyarrow.parquet", "parquet", path)
        from dmvc.io.parquet.table import read_column

        cells = read_column(path, name, options, view or split_name(fixed_part(path))[0])
        if cells is None:
            return None
        keys = pd.Index(IdRule(options)(cells.index.astype(str)))
        by_id = cells.set_axis(keys)[~keys.duplicated()]
        return lambda ids: by_id.reindex(ids.astype(str)).to_numpy(object)
    if format_of(path) != "text":
        return None
    for own in column_names(path, options):
        if fold(own) == fold(name):
            return partial(_sheet_column, path, own, options)
    return None


def _sheet_column(path: str, name: str, options: ReadOptions, ids: np.ndarray) -> np.ndarray:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DataWarning)  # A view may lack samples.
        return aligned_sheet(path, ids, options, only=name)[name].to_numpy(object)


def _texts(name: str, readers: list[_TextReader], data: Dataset) -> np.ndarray:
    """Return each sample's text, from the first table that has one for it, or else from obs."""
    if not readers:
        if not _has_column(data.obs, name):
            raise InputError(f"--text-column {name!r} is a column of no input or sample sheet")
        return data.obs[find_column(data.obs, name, "--text-column")].to_numpy(object)
    texts = np.full(data.n_samples, None, object)
    for read in readers:
        texts = np.where(pd.isna(texts), read(data.ids), texts)
    return texts


def _batches(column: str, sheet: pd.DataFrame, obs: pd.DataFrame | None) -> np.ndarray:
    table = obs if obs is not None and column in obs and column not in sheet else sheet
    cells = table[find_column(table, column, "--batch")]
    return np.array([as_text(cell) or None for cell in cells], object)


def _as_sheet(obs: pd.DataFrame) -> pd.DataFrame:
    """Return obs with text in place of its categories, as a sheet from a file has them."""
    words = obs.select_dtypes(exclude="number").astype(object)
    sheet = obs.assign(**dict(words.map(str, na_action="ignore").astype(object).items()))
    return sheet.rename_axis("id")
