"""The output folder of one clustering: labels.csv, model.zarr and run.json."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from dmvc.errors import InputError
from dmvc.io.outputs.labels import check_labels_target, write_labels
from dmvc.redaction import without_secrets
from dmvc.runtime import checkpoints
from dmvc.runtime.locks import locked
from dmvc.runtime.ownership import check_model_target, read_json
from dmvc.runtime.safe_files import atomic_entries, recover

RUN_FORMAT = 1
RECORD, LABELS, MODEL, EXPLANATION = "run.json", "labels.csv", "model.zarr", "explanation"
#: The default store, which is gone once the run is finished.
STATE = "state"


@contextmanager
def claim_folder(out: Path, overwrite: bool, resume: bool) -> Iterator[None]:
    """Hold an output folder for one run. A failure that leaves it empty removes it again."""
    if out.is_file():
        raise InputError(f"{out} is a file; the output is a folder")
    made = [folder for folder in (out / STATE, out, *out.parents) if not folder.exists()]
    if (out / STATE / checkpoints.RECORD).exists():
        made.insert(0, out / STATE)
    try:
        with locked(out):
            _check_earlier_run(out, overwrite, resume)
            if overwrite and not resume and (out / STATE).is_dir():
                checkpoints.discard_state(out / STATE)
            yield
    finally:
        for folder in made:
            with suppress(OSError):
                folder.rmdir()


def run_files(out: Path) -> list[Path]:
    """Return the parts of a run's folder that a new run replaces."""
    return [out / name for name in (RECORD, LABELS, MODEL, *[EXPLANATION] * is_explained(out))]


def is_explained(out: Path) -> bool:
    """Tell whether a run's folder holds an explanation from dmvc."""
    return "digests" in read_json(out / EXPLANATION / "explanation.json")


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
    with atomic_entries(out, (MODEL, LABELS, RECORD), [EXPLANATION] * is_explained(out)) as draft:
        save_model(draft / MODEL)
        write_labels(draft / LABELS, *labels)
        record = {"format": RUN_FORMAT} | record | {"timings": timings()}
        (draft / RECORD).write_text(json.dumps(without_secrets(record), indent=2) + "\n")


def read_record(out: Path) -> dict[str, Any]:
    """Return the run.json of a finished run."""
    recover(out / RECORD)
    try:
        record = json.loads((out / RECORD).read_text())
        newer = record["format"] > RUN_FORMAT
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{out} holds no finished run: cannot read its {RECORD}") from error
    if newer:
        raise InputError(f"{out} was written by a newer dmvc: upgrade to read it")
    return without_secrets(record)


def _check_earlier_run(out: Path, overwrite: bool, resume: bool) -> None:
    recover(out / RECORD)
    is_finished = {"format", "versions", "cluster_sizes"} <= read_json(out / RECORD).keys()
    if (out / RECORD).exists() and not is_finished:
        raise InputError(f"dmvc did not write {out / RECORD}, and never replaces it; move it away")
    check_model_target(out / MODEL, overwrite=True)
    check_labels_target(out / LABELS, overwrite=True)
    earlier = [name for name in (RECORD, LABELS, MODEL) if (out / name).exists()]
    if earlier and not overwrite and not (resume and is_finished):
        raise InputError(f"{out / earlier[0]} exists; use --overwrite, or another folder")
