"""The output folder of one clustering: labels.csv, model.zarr and run.json."""

import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from platform import python_version
from typing import Any

from dmvc import __version__
from dmvc.data.dataset import Dataset
from dmvc.errors import InputError
from dmvc.io.outputs.labels import write_labels
from dmvc.methods.base import MultiViewClustering
from dmvc.methods.parameters import plain
from dmvc.runtime.checkpoints import locked

RUN_FORMAT = 1
RECORD, LABELS, MODEL = "run.json", "labels.csv", "model.zarr"
#: The default store, which is gone once the run is finished.
STATE = "state"
#: What is made from a run later, and would be stale beside a new one.
_DERIVED = ("report.html",)
EXPLANATION = "explanation"
_DRAFT = ".draft"
_LIBRARIES = ("numpy", "scipy", "scikit-learn", "numba", "dask", "zarr")


@contextmanager
def claim_folder(out: Path, overwrite: bool, resume: bool) -> Iterator[None]:
    """Hold an output folder for one run. A failure that leaves it empty removes it again."""
    if out.is_file():
        raise InputError(f"{out} is a file; the output is a folder")
    made = [folder for folder in (out, *out.parents) if not folder.exists()]
    try:
        with locked(out):
            earlier = [name for name in (RECORD, LABELS, MODEL) if (out / name).exists()]
            resumable = (out / RECORD).exists() or (out / _DRAFT).exists()
            if earlier and not overwrite and not (resume and resumable):
                raise InputError(f"{out / earlier[0]} exists; use --overwrite, or another folder")
            if overwrite and not resume and (out / STATE / "dmvc-run.json").exists():
                shutil.rmtree(out / STATE)
            yield
    finally:
        for folder in (out / STATE, *made):
            with suppress(OSError):
                folder.rmdir()


def write_run(
    out: Path,
    model: MultiViewClustering,
    data: Dataset,
    about: dict[str, Any],
    timings: Callable[[], dict[str, float]] = dict,
) -> None:
    """Write a finished run. Earlier output stays until all of the new is ready.

    `about` and `timings`, which is called once the rest is written, add to run.json. That is moved
    in last, and so marks the run as whole.
    """
    draft = out / _DRAFT
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir()
    try:
        model.save(draft / MODEL)
        write_labels(draft / LABELS, data.ids, model.labels_, model.confidence_)
        record = _record(model) | plain(about) | {"timings": timings()}
        (draft / RECORD).write_text(json.dumps(record, indent=2) + "\n")
    except BaseException:
        shutil.rmtree(draft)
        raise
    for name in (RECORD, *_DERIVED):
        (out / name).unlink(missing_ok=True)
    if (out / EXPLANATION / "explanation.json").exists():
        shutil.rmtree(out / EXPLANATION)
    shutil.rmtree(out / MODEL, ignore_errors=True)
    for name in (MODEL, LABELS, RECORD):
        (draft / name).replace(out / name)
    draft.rmdir()


def read_record(out: Path) -> dict[str, Any]:
    """Return the run.json of a finished run."""
    try:
        record = json.loads((out / RECORD).read_text())
        newer = record["format"] > RUN_FORMAT
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{out} holds no finished run: cannot read its {RECORD}") from error
    if newer:
        raise InputError(f"{out} was written by a newer dmvc: upgrade to read it")
    return record


def _record(model: MultiViewClustering) -> dict[str, Any]:
    views = zip(
        model.view_names_, model.mask_.T, model.preprocess_, model.view_weights_, strict=True
    )
    return plain(
        {
            "format": RUN_FORMAT,
            "method": type(model).__name__.lower(),
            "parameters": model._result_parameters(),
            "versions": {"dmvc": __version__, "python": python_version()}
            | {name: version(name) for name in _LIBRARIES},
            "n_samples": len(model.labels_),
            "n_clusters": model.n_clusters_,
            "candidates": model.candidates_,
            "n_anchors": len(model.anchor_indices_),
            "views": [
                {"name": name, "n_observed": present.sum(), "preprocess": kind, "weight": weight}
                for name, present, kind, weight in views
            ],
            "cluster_sizes": [(model.labels_ == k).sum() for k in range(model.labels_.max() + 1)],
            "n_iter": model.n_iter_,
            "history": model.history_,
            "checks": model.checks_,
        }
    )
