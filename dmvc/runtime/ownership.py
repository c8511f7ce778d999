"""The checks before any output: dmvc replaces only what it wrote, and never its own input."""

import json
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path, PurePosixPath
from typing import Any

from dmvc.errors import InputError
from dmvc.runtime.safe_files import recover
from dmvc.runtime.urls import as_place

#: File browsers leave these in any folder that they show.
_LITTER = (".DS_Store", "Thumbs.db", "desktop.ini")
# The last form is that of a file which zarr was still writing.
_ZARR_FILE = re.compile(r"(.*/)?zarr\.json|.+/c(/\d+)*|.*\.[0-9a-f]{32}\.partial")


def refuse_inputs(
    outputs: Iterable[str | os.PathLike], inputs: Iterable[str | os.PathLike]
) -> None:
    """Refuse to replace an input, a folder that holds one, or a part of one."""
    sources = list(inputs)
    for output in outputs:
        for source in sources:
            if _is_within(source, output) or _is_within(output, source):
                raise InputError(
                    f"writing {output} would destroy the input {source}; name another output"
                )
            if _would_join(output, source):
                raise InputError(
                    f"{output} would become part of the input {source}; name another output"
                )


def _would_join(output: str | os.PathLike, source: str | os.PathLike) -> bool:
    """Tell whether the next reading of a Parquet folder or pattern would take in an output."""
    new, table = _local(output), _local(source)
    if isinstance(new, Path) and isinstance(table, Path) and table in new.parents:
        is_hidden = any(part.startswith((".", "_")) for part in new.relative_to(table).parts)
        return not is_hidden and any(table.rglob("*.parquet"))
    return "*" in str(source) and PurePosixPath(new).match(str(table))


def refuse_foreign(folder: object, names: Iterable[str], is_own: Callable[[str], Any]) -> None:
    """Refuse to replace a folder if any file in it, named relative to it, is not dmvc's."""
    for name in names:
        if not is_own(name) and name.rpartition("/")[2] not in _LITTER:
            raise InputError(
                f"{folder} holds {name!r}, which dmvc did not write and never replaces; "
                "move it away, or name another output"
            )


def files_in(folder: Path) -> list[str]:
    """Return the files and links under a folder, relative to it."""
    found = (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    return [path.relative_to(folder).as_posix() for path in found]


def is_vacant(folder: Path) -> bool:
    """Tell whether a place for a folder is free, once any killed write to it is undone."""
    recover(folder.resolve())
    return not folder.exists() or (folder.is_dir() and not any(folder.iterdir()))


def read_json(path: Path) -> dict[str, Any]:
    """Return the JSON object in a file, or an empty one if there is none."""
    try:
        found = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return found if isinstance(found, dict) else {}


def starts_with(path: Path, beginnings: tuple[bytes, ...]) -> bool:
    """Tell whether a file begins in one of these ways, as dmvc's own tables do."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(max(map(len, beginnings))).startswith(beginnings)


def is_zarr_file(name: str) -> bool:
    """Tell whether a file of a zarr group is its metadata or a chunk."""
    return bool(_ZARR_FILE.fullmatch(name))


def check_model_target(path: Path, overwrite: bool) -> None:
    """Refuse to replace anything but a saved model, and that unless asked."""
    recover(path.resolve())
    if not path.exists():
        return
    if "dmvc_model" not in read_json(path / "zarr.json").get("attributes", {}):
        raise InputError(f"{path} exists already; it is no saved model, so it is never replaced")
    refuse_foreign(path, files_in(path), is_zarr_file)
    if not overwrite:
        raise InputError(f"{path} exists already; pass overwrite=True to replace it")


def _is_within(inner: str | os.PathLike, outer: str | os.PathLike) -> bool:
    """Tell whether `inner` exists, and is `outer` or lies in it, under whichever names."""
    inner, outer = _local(inner), _local(outer)
    if isinstance(inner, Path) and isinstance(outer, Path):
        places = (inner, *inner.parents)
        return inner.exists() and outer.exists() and any(map(outer.samefile, places))
    return f"{inner}/".startswith(f"{outer}/")


def _local(place: str | os.PathLike) -> Path | str:
    """Return a path on this machine, or else a URL as text."""
    found = as_place(place)
    return found.expanduser().resolve() if isinstance(found, Path) else found
