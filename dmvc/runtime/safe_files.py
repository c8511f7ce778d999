"""Write files and folders so that they appear whole or not at all."""

import secrets
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Yield the name of a draft that takes the place of `path` if the block succeeds."""
    with _draft(path) as draft:
        yield draft
        draft.replace(path)


def write_bytes(path: Path, content: bytes) -> None:
    """Write a file that appears only once it is complete."""
    with atomic_file(path) as draft:
        draft.write_bytes(content)


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yield a new folder that takes the place of `path` if the block succeeds."""
    with _draft(path) as draft:
        (draft / "new").mkdir(parents=True)
        yield draft / "new"
        if path.exists():
            path.rename(draft / "old")
        (draft / "new").rename(path)


@contextmanager
def atomic_entries(draft: Path, names: Sequence[str], stale: Sequence[str]) -> Iterator[Path]:
    """Yield `draft`, whose `names` then move up a folder. The last marks the set as whole."""
    with _draft(draft, exact=True):
        _remove(draft)
        draft.mkdir()
        yield draft
        for name in (*reversed(names), *stale):
            _remove(draft.parent / name)
        for name in names:
            (draft / name).replace(draft.parent / name)


def move_prefix(filesystem: Any, draft: str, root: str, marker: str) -> None:
    """Move files on an object store, which cannot rename. `marker` arrives last."""
    names = [path.removeprefix(draft) for path in filesystem.find(draft)]
    for name in sorted(names, key=f"/{marker}".__eq__):
        filesystem.cp_file(draft + name, root + name)
    filesystem.rm(draft, recursive=True)


@contextmanager
def _draft(path: Path, exact: bool = False) -> Iterator[Path]:
    draft = path if exact else path.with_name(f".{path.name}.{secrets.token_hex(4)}.part")
    try:
        yield draft
    finally:
        _remove(draft)


def _remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink(missing_ok=True)
