"""Write the folder of one clustering: its labels, model.zarr and run.json."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.metadata import version
from platform import python_version
from typing import Any

import numpy as np

from dmvc import __version__
from dmvc.analysis.explanation import SAVED_EXPLANATION
from dmvc.errors import InputError
from dmvc.io.outputs.labels import COLUMNS, pieces_of
from dmvc.io.outputs.run_folder import (
    EXPLANATION,
    MODEL,
    RECORD,
    RUN_FORMAT,
    STATE,
    TABLES,
    fitted_labels,
    is_explained,
)
from dmvc.io.outputs.tables import ids_digest, labels_kind, write_columns
from dmvc.methods.base import MultiViewClustering
from dmvc.methods.contract import method_name
from dmvc.methods.saving import SAVED_MODEL
from dmvc.parameters import plain
from dmvc.redaction import without_secrets
from dmvc.report.receipt import remove_report
from dmvc.runs.workspace import removed_if_empty
from dmvc.runtime import checkpoints
from dmvc.runtime.columns import Columns
from dmvc.runtime.memmap import cluster_sizes, released_pieces
from dmvc.runtime.urls import Place, absolute, files_under, inside, read_json
from dmvc.storage.output import Draft, Output, is_own, open_output
from dmvc.storage.ownership import Kind
from dmvc.storage.remote import failing_as

_LIBRARIES = ("numpy", "scipy", "scikit-learn", "numba", "dask", "zarr")


def _is_record(file: Place) -> bool:
    return {"format", "versions", "cluster_sizes"} <= read_json(file).keys()


_RECORD = Kind("record of a run", _is_record)


class RunFolder:
    """The folder of one run, here or at a URL, which `open_run_folder` holds for it."""

    def __init__(self, output: Output, labels_format: str, overwrite: bool, resume: bool) -> None:
        self.output = output
        self.place = output.folder
        self.labels_format = labels_format
        self.labels_name = f"labels.{labels_format}"
        #: The default store.
        self.store = f"{absolute(self.place)}/{STATE}"
        # To resume is no leave to replace a run that another writer finishes meanwhile.
        with failing_as(self.place, "read"):
            has_record = bool(files_under(inside(self.place, RECORD)))
        self._may_replace = overwrite or (resume and has_record)
        #: Whether it holds the finished run that was to be resumed.
        self.is_finished = output.claim(RECORD, _RECORD, self._may_replace) and not overwrite
        output.claim(MODEL, SAVED_MODEL, self._may_replace)
        kind = labels_kind(self.labels_name)
        self.has_labels = output.claim(self.labels_name, kind, self._may_replace)

    def has_ids(self, ids: Any) -> bool:
        """Tell whether the labels here have these very ids, in this order."""
        return ids_digest(fitted_labels(self.place)) == ids_digest(pieces_of({"id": ids}))

    def write(
        self,
        columns: Columns,
        record: dict[str, Any],
        save_model: Callable[[Draft], None],
        timings: Callable[[], dict[str, float]] = dict,
    ) -> list[str]:
        """Write a finished run. Earlier output stays until all of the new is ready.

        The `columns` beyond those of the labels become the annotations. `timings` is called once
        the rest is written. Returns the notes on the files.
        """
        tables = {self.labels_name: columns.only(*COLUMNS)}
        notes = []
        annotations = [name for name in columns.sources if name not in COLUMNS]
        if annotations:
            name = f"annotations.{self.labels_format}"
            try:
                self.output.claim(name, TABLES[name], overwrite=True)
                tables[name] = columns.only("id", *annotations)
            except InputError:
                notes.append(f"{name} is not dmvc's, so it stays, and this run writes none")
        names = [MODEL, *tables, RECORD]
        # What describes the earlier run must not outlast it.
        parts = TABLES | {EXPLANATION: SAVED_EXPLANATION}
        stale = {name: kind for name, kind in parts.items() if name not in names}
        with self.output.draft(*names, stale=stale) as draft:
            save_model(draft)
            # Both tables have the same ids, so one's note on them will do.
            of_tables = [write_columns(draft, name, table) for name, table in tables.items()]
            notes += of_tables[0]
            record = {"format": RUN_FORMAT, "labels_format": self.labels_format, **record}
            record["notes"] = [*record.get("notes", ()), *notes]
            record["timings"] = timings()
            (draft.local / RECORD).write_text(json.dumps(without_secrets(record), indent=2) + "\n")
        remove_report(self.place)
        return notes


@contextmanager
def open_run_folder(
    out: str | os.PathLike, overwrite: bool, resume: bool, labels_format: str = "csv"
) -> Iterator[RunFolder]:
    """Hold an output folder, at a path or URL, for one run."""
    with open_output(out) as output:
        folder = RunFolder(output, labels_format, overwrite, resume)
        if overwrite and not resume:
            checkpoints.discard_state(folder.store)
        with removed_if_empty(folder.store):
            yield folder


def run_files(out: str | os.PathLike, labels_format: str = "csv") -> list[str]:
    """Return the parts of a run's folder that a new run replaces or removes."""
    names = {RECORD, f"labels.{labels_format}", MODEL}
    with failing_as(out, "read"):
        if is_explained(out):
            names.add(EXPLANATION)
    names.update(name for name, kind in TABLES.items() if is_own(inside(out, name), kind))
    return [str(inside(out, name)) for name in sorted(names)]


def run_record(model: MultiViewClustering, about: dict[str, Any]) -> dict[str, Any]:
    """Return the record of a fit as plain data, with `about` added."""
    observed = np.sum([piece.sum(axis=0) for piece in released_pieces(model.mask_)], axis=0)
    views = zip(model.view_names_, observed, model.preprocess_, model.view_weights_, strict=True)
    record = {
        "method": method_name(type(model)).rpartition(":")[2].lower(),
        "parameters": model.result_parameters(),
        "versions": {"dmvc": __version__, "python": python_version()}
        | {name: version(name) for name in _LIBRARIES},
        "n_samples": len(model.labels_),
        "n_clusters": model.n_clusters_,
        "resolution": getattr(model, "resolution_", None),
        "candidates": model.candidates_,
        "levels": model.level_evidence_,
        "level": model.level_,
        "choices": model.choices_,
        "n_anchors": len(model.anchor_indices_),
        "views": [
            {"name": name, "n_observed": count, "preprocess": kind, "weight": weight}
            for name, count, kind, weight in views
        ],
        "cluster_sizes": cluster_sizes(model.labels_),
        "n_iter": model.n_iter_,
        "converged": model.converged_,
        "history": model.history_,
        "checks": model.checks_,
    }
    if model.matching_:
        record["matching"] = model.matching_
    return plain(record | about)
