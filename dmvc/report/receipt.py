"""The record of the files that a report wrote, which tells them from the user's."""

import hashlib
import json
import os
from collections.abc import Iterable
from pathlib import Path

from dmvc.errors import InputError
from dmvc.runtime.ownership import read_json
from dmvc.runtime.safe_files import write_bytes

PAGE, _RECEIPT = "report.html", ".report.json"


def has_report(folder: Path) -> bool:
    """Tell whether a folder's page is dmvc's, edited or not."""
    return (folder / PAGE).exists() and _is_listed(folder, PAGE)


def check_replaceable(folder: Path, overwrite: bool, names: Iterable[str] = (PAGE,)) -> None:
    """Refuse to replace a file of the user's, or unless asked one that the user has edited."""
    intact = _intact(folder)
    for name in names:
        if os.path.lexists(path := folder / name) and name not in intact:
            if not _is_listed(folder, name):
                raise InputError(f"dmvc did not write {path}, and never replaces it; move it away")
            if not overwrite:
                raise InputError(f"{path} is not as dmvc wrote it; --overwrite replaces it")


def replace_report(folder: Path, files: dict[str, bytes], overwrite: bool) -> None:
    """Write the files, and remove those of the last report that this one lacks."""
    check_replaceable(folder, overwrite, files)
    earlier, stale = read_json(folder / _RECEIPT), _intact(folder) - files.keys()
    digests = {_digest(name, content) for name, content in files.items()}
    # Until the last file is in place the receipt covers both reports, in case of a kill.
    _write_receipt(
        folder, {*earlier.get("digests", ()), *digests}, {*earlier.get("names", ()), *files}
    )
    (folder / "figures").mkdir(exist_ok=True)
    for name, content in files.items():
        write_bytes(folder / name, content)
    for name in stale:
        (folder / name).unlink()
    _write_receipt(folder, digests, files)


def remove_report(folder: Path) -> None:
    """Remove the page and the figures, except those that the user has edited."""
    if intact := _intact(folder):
        edited = [
            name for name in _present(folder) if name not in intact and _is_listed(folder, name)
        ]
        for name in intact:
            (folder / name).unlink()
        _write_receipt(folder, (), edited) if edited else (folder / _RECEIPT).unlink()


def _present(folder: Path) -> list[str]:
    names = [PAGE, *(f"figures/{path.name}" for path in folder.glob("figures/*"))]
    return [name for name in names if (folder / name).is_file()]


def _intact(folder: Path) -> set[str]:
    digests = read_json(folder / _RECEIPT).get("digests", ())
    names = _present(folder) if digests else ()
    return {name for name in names if _digest(name, (folder / name).read_bytes()) in digests}


def _is_listed(folder: Path, name: str) -> bool:
    receipt = read_json(folder / _RECEIPT)
    # The receipts of dmvc 0.1 have no names.
    return name in receipt.get("names", [name] if receipt else [])


def _write_receipt(folder: Path, digests: Iterable[str], names: Iterable[str]) -> None:
    receipt = {"format_version": 1, "digests": sorted(digests), "names": sorted(names)}
    write_bytes(folder / _RECEIPT, json.dumps(receipt).encode())


def _digest(name: str, content: bytes) -> str:
    # With the name, so that a copy that the user keeps is not taken for a stale figure.
    return hashlib.sha256(os.fsencode(Path(name).name) + content).hexdigest()
