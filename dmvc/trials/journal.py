"""A sweep's folder: what the names in it mean, and one line for each finished trial."""

import hashlib
import json
import secrets
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from dmvc import __version__
from dmvc.errors import InputError
from dmvc.runtime.checkpoints import locked
from dmvc.runtime.safe_files import write_bytes
from dmvc.trials.sweep import Sweep

FORMAT_VERSION = 1
MANIFEST, JOURNAL = "sweep.json", "journal.jsonl"
TABLES = (
    *("trials.csv", "summary.csv", "grid.csv", "comparisons.csv", "audit.csv"),
    *("tables.md", "tables.tex"),
)
IDENTITY = ("dataset", "mechanism", "order", "rate", "method", "setting", "seed")
_SECTIONS = {"datasets": "data set", "methods": "method", "mask_files": "mask"}


def key_of(record: Mapping[str, Any]) -> bytes:
    """Return a short key for the trial that a record or an identity names."""
    return hashlib.blake2b(repr([record[f] for f in IDENTITY]).encode(), digest_size=12).digest()


def read_manifest(folder: Path) -> dict[str, Any]:
    """Return what ``sweep.json`` says."""
    try:
        manifest = json.loads((folder / MANIFEST).read_text(encoding="utf-8"))
        version = manifest["format_version"]
    except (FileNotFoundError, NotADirectoryError) as error:
        raise InputError(f"{folder} holds no sweep: it has no {MANIFEST}") from error
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{folder / MANIFEST} is damaged: {error}") from error
    if version != FORMAT_VERSION:
        raise InputError(f"{folder} is in format {version}, which needs a newer dmvc")
    return manifest


def read_records(folder: Path) -> Iterator[dict[str, Any]]:
    """Yield the saved records. A later one for the same trial replaces an earlier one."""
    if not (folder / JOURNAL).exists():
        return
    with (folder / JOURNAL).open("rb") as file:
        for line in file:
            try:
                record = json.loads(line)
            except ValueError:
                continue  # cut short by a kill or a full disk; its trial runs again
            yield record


def refuse_earlier_output(folder: Path, resume: bool, overwrite: bool) -> None:
    """Raise unless the sweep may write to this folder."""
    if resume and overwrite:
        raise InputError("give --resume or --overwrite, not both")
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file; the output is a folder")
    if (folder / "run.json").exists():
        raise InputError(f"{folder} holds a run of dmvc cluster; choose another folder")
    if overwrite or (resume and (folder / MANIFEST).exists()):
        return
    if (folder / MANIFEST).exists():
        raise InputError(
            f"{folder} holds a sweep; --resume runs only what it lacks, --overwrite starts again"
        )
    for name in (JOURNAL, *TABLES):
        if (folder / name).exists():
            raise InputError(f"{folder / name} exists; --overwrite replaces it")


class Journal:
    """An open sweep folder, which no other process can write to meanwhile."""

    def __init__(self, folder: Path, file: BinaryIO, name: str) -> None:
        self.folder, self._file = folder, file
        #: What the sweep is called on a cluster and in a store, from whichever host it resumes.
        self.name = name

    def add(self, record: Mapping[str, Any]) -> None:
        """Save a record, so that it outlives this process."""
        self._file.write(json.dumps(record, separators=(",", ":")).encode() + b"\n")
        self._file.flush()

    def finish(self) -> None:
        """Note that every trial that was asked for has a record."""
        _write_manifest(self.folder, read_manifest(self.folder) | {"complete": True})


@contextmanager
def open_journal(folder: Path, sweep: Sweep, resume: bool, overwrite: bool) -> Iterator[Journal]:
    """Lock the folder, check that the sweep agrees with what is in it, and yield its journal."""
    definitions = sweep.definitions()
    with ExitStack() as stack:
        stack.enter_context(locked(folder))
        refuse_earlier_output(folder, resume, overwrite)
        earlier = read_manifest(folder) if resume and (folder / MANIFEST).exists() else {}
        manifest = _merged(folder, earlier, definitions, sweep) | {"id": _id_of(folder)}
        for name in TABLES if earlier else (JOURNAL, *TABLES):
            (folder / name).unlink(missing_ok=True)
        _write_manifest(folder, manifest)
        file = stack.enter_context((folder / JOURNAL).open("a+b"))
        if file.tell():
            file.seek(-1, 2)
            file.write(b"" if file.read(1) == b"\n" else b"\n")
        yield Journal(folder, file, manifest["id"])


def _id_of(folder: Path) -> str:
    with suppress(InputError, KeyError, TypeError, ValueError):
        return f"{int(read_manifest(folder)['id'], 16):012x}"
    return secrets.token_hex(6)


def _merged(
    folder: Path, earlier: dict[str, Any], definitions: dict[str, dict[str, Any]], sweep: Sweep
) -> dict[str, Any]:
    manifest: dict[str, Any] = {"format_version": FORMAT_VERSION, "dmvc": __version__}
    for section, what in _SECTIONS.items():
        before = earlier.get(section, {})
        for name, now in definitions[section].items():
            moved = section == "methods" and sweep.methods[name].matches(before.get(name, now))
            if before.get(name, now) != now and not moved:
                raise InputError(
                    f"the {what} {name!r} has changed since {folder} was started, from "
                    f"{before[name]} to {now}; give it another name, or use another folder"
                )
        manifest[section] = before | definitions[section]
    ablations = {m.name: m.ablation_of for m in sweep.methods.values() if m.ablation_of}
    return manifest | {
        "ablations": earlier.get("ablations", {}) | ablations,
        "reference": sweep.reference,
        "complete": False,
    }


def _write_manifest(folder: Path, manifest: dict[str, Any]) -> None:
    write_bytes(folder / MANIFEST, json.dumps(manifest, indent=2).encode() + b"\n")
