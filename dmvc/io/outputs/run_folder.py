"""The output folder of one clustering: labels.csv, model.zarr and run.json."""

import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from dmvc.errors import InputError
from dmvc.io.outputs.labels import write_labels
from dmvc.runtime.checkpoints import locked
from dmvc.runtime.safe_files import atomic_entries

RUN_FORMAT = 1
RECORD, LABELS, MODEL = "run.json", "labels.csv", "model.zarr"
#: The default store, which is gone once the run is finished.
STATE = "state"
EXPLANATION, _DRAFT = "explanation", ".draft"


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
    labels: tuple[Any, Any, Any],
    record: dict[str, Any],
    save_model: Callable[[Path], None],
    timings: Callable[[], dict[str, float]] = dict,
) -> None:
    """Write a finished run. Earlier output stays until all of the new is ready.

    `labels` holds the ids, clusters and confidences. `timings` is called once the rest is written.
    """
    stale = ["report.html", *[EXPLANATION] * (out / EXPLANATION / "explanation.json").exists()]
    with atomic_entries(out / _DRAFT, (MODEL, LABELS, RECORD), stale) as draft:
        save_model(draft / MODEL)
        write_labels(draft / LABELS, *labels)
        record = {"format": RUN_FORMAT} | record | {"timings": timings()}
        (draft / RECORD).write_text(json.dumps(record, indent=2) + "\n")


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
