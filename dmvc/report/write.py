"""Write the report on the run or the sweep in a folder."""

import hashlib
import json
import os
from pathlib import Path

from dmvc.errors import InputError
from dmvc.io.outputs.run_folder import RECORD
from dmvc.report.page import render
from dmvc.report.run import Run
from dmvc.report.run_sections import run_sections
from dmvc.report.sweep_sections import sweep_sections
from dmvc.runtime.safe_files import write_bytes
from dmvc.trials.results import load_trials
from dmvc.trials.storage.manifest import MANIFEST

_RECEIPT = ".report.json"


def write_report(folder: str | os.PathLike, *, overwrite: bool = False) -> Path:
    """Write ``report.html``, which needs no other file, and its figures as PNG and PDF.

    Parameters
    ----------
    folder : path
        What ``dmvc cluster``, ``dmvc trials`` or `run_trials` wrote.
    overwrite : bool
        Files that an earlier report wrote are renewed in any case. This also replaces files
        that were edited since, or that dmvc did not write.

    Returns
    -------
    Path
        The page.
    """
    folder = Path(folder)
    name = folder.resolve().name
    if (folder / MANIFEST).is_file():
        results = load_trials(folder)
        if results.trials.empty:
            raise InputError(f"the sweep in {folder} has not saved a trial yet")
        files = render(f"Trials: {name}", sweep_sections(results))
    elif (folder / RECORD).is_file():
        files = render(f"Clusters: {name}", run_sections(Run.read(folder)))
    else:
        raise InputError(
            f"{folder} is not a folder from dmvc cluster or dmvc trials: it has neither {RECORD} "
            f"nor {MANIFEST}"
        )
    _replace(folder, files, overwrite)
    return folder / "report.html"


def _replace(folder: Path, files: dict[str, bytes], overwrite: bool) -> None:
    """Write the files, and remove those of the last report that this one lacks."""
    receipt = folder / _RECEIPT
    earlier = set(json.loads(receipt.read_bytes())["digests"]) if receipt.exists() else set()
    present = filter(Path.is_file, [folder / "report.html", *folder.glob("figures/*")])
    ours = {path for path in present if _digest(path.name, path.read_bytes()) in earlier}
    for name in files:
        if (folder / name).exists() and folder / name not in ours and not overwrite:
            raise InputError(f"{folder / name} is not as dmvc wrote it; --overwrite replaces it")
    digests = {_digest(Path(name).name, content) for name, content in files.items()}
    # Until the last file is in place the receipt covers both reports, in case of a kill.
    _write_receipt(receipt, earlier | digests)
    (folder / "figures").mkdir(exist_ok=True)
    for name, content in files.items():
        write_bytes(folder / name, content)
    for stale in ours.difference(folder / name for name in files):
        stale.unlink()
    _write_receipt(receipt, digests)


def _write_receipt(path: Path, digests: set[str]) -> None:
    write_bytes(path, json.dumps({"format_version": 1, "digests": sorted(digests)}).encode())


def _digest(name: str, content: bytes) -> str:
    # With the name, so that a copy that the user keeps is not taken for a stale figure.
    return hashlib.sha256(os.fsencode(name) + content).hexdigest()
