"""Write files and folders so that they appear whole or not at all.

Each write has a hidden, locked draft folder beside its target. The output is made in ``new``. What
it replaces moves to ``old``, then ``new`` is renamed ``ready``, and its entries move out. So after
an interrupt or a kill at any point the draft shows which copy is whole, and `recover` restores it.
"""

import hashlib
import os
import secrets
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from dmvc.errors import RunError
from dmvc.runtime.locks import locked
from dmvc.runtime.urls import local_path


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Yield the name of a draft that takes the place of `path` if the block succeeds."""
    with draft_folder(path) as draft:
        yield draft / "file"
        (draft / "file").replace(path)


def write_bytes(path: Path, content: bytes) -> None:
    """Write a file that appears only once it is complete."""
    with atomic_file(path) as draft:
        draft.write_bytes(content)


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yield a new folder that takes the place of `path` if the block succeeds."""
    path = local_path(path).resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_entries(path.parent, [path.name]) as new:
        (new / path.name).mkdir()
        yield new / path.name


@contextmanager
def atomic_entries(folder: Path, names: Sequence[str], stale: Sequence[str] = ()) -> Iterator[Path]:
    """Yield a folder whose `names` replace those of `folder` together, while `stale` ones go.

    The last name leaves first and arrives last, so that it marks the set as whole.
    """
    with draft_folder(folder / names[-1]) as draft:
        for part in ("new", "old"):
            (draft / part).mkdir()
        yield draft / "new"
        for name in (*reversed(names), *stale):
            if os.path.lexists(folder / name):
                (folder / name).rename(draft / "old" / name)
        (draft / "new").rename(draft / "ready")
        for name in names:
            if os.path.lexists(draft / "ready" / name):
                (draft / "ready" / name).rename(folder / name)


@contextmanager
def draft_folder(path: Path) -> Iterator[Path]:
    """Yield a folder for work towards `path`. If it is left behind, the next write removes it."""
    recover(local_path(path))
    draft = path.with_name(_prefix(path) + secrets.token_hex(4))
    draft.mkdir(mode=0o700)
    try:
        with locked(draft):
            yield draft
    finally:
        _settle(draft)


def recover(path: Path) -> None:
    """Finish or undo the writes to `path` that were killed, and remove their drafts."""
    for draft in list(path.parent.glob(_prefix(path) + "?" * 8)):
        # A draft that is in use, or another user's, stays.
        with suppress(RunError, OSError):
            with locked(draft):
                pass
            _settle(draft)


def move_prefix(filesystem: Any, draft: str, root: str, marker: str) -> None:
    """Move files on an object store, which cannot rename. `marker` arrives last."""
    names = [path.removeprefix(draft) for path in filesystem.find(draft)]
    for name in sorted(names, key=f"/{marker}".__eq__):
        filesystem.cp_file(draft + name, root + name)
    filesystem.rm(draft, recursive=True)


def _prefix(path: Path) -> str:
    return f".dmvc-draft-{hashlib.sha256(os.fsencode(path.name)).hexdigest()[:8]}-"


def _settle(draft: Path) -> None:
    """Put the whole copy in its place and remove the draft, unless that place has been taken."""
    is_ready = (draft / "ready").exists()
    entries = list((draft / ("ready" if is_ready else "old")).glob("*"))
    if any(os.path.lexists(draft.parent / entry.name) for entry in entries):
        return
    for entry in entries:
        entry.rename(draft.parent / entry.name)
    # Without "ready" beside it, a half-removed "old" would pass for the whole copy.
    shutil.rmtree(draft / "old", ignore_errors=True)
    if not (draft / "old").exists():
        shutil.rmtree(draft, ignore_errors=True)
