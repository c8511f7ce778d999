"""The memory that this process may use, which a container or a batch system can limit."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil

_VERSION_1, _VERSION_2 = ("memory.limit_in_bytes",), ("memory.max", "memory.high")


def own_memory(root: Path = Path("/")) -> int:
    """Return the least of the machine's memory and the limits of this process's cgroups.

    Slurm limits the job, and puts its processes in groups below that, so every ancestor counts.
    """
    limits = [psutil.virtual_memory().total]
    for file in _limit_files(root):
        with suppress(OSError, ValueError):  # "max" is no limit
            limits.append(int(file.read_text()))
    return min(limits)


def _limit_files(root: Path) -> Iterator[Path]:
    try:
        lines = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        # A container may see its own group at the top, under whatever name the host has for it.
        path = PurePosixPath(group.lstrip("/"))
        for level in (path, *path.parents):
            for name in _VERSION_1 if controllers else _VERSION_2:
                yield root / "sys/fs/cgroup" / controllers / level / name
