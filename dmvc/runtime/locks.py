"""Hold a folder against other processes, until its holder lets go or dies."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLease, Timeout

from dmvc.errors import RunError
from dmvc.runtime.urls import local_path

#: Where the file system has no locks, a holder that is silent for this long counts as dead.
LEASE_SECONDS = 30.0
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold a folder, which is made if need be, or raise `RunError` if another process has it."""
    local_path(folder).mkdir(parents=True, exist_ok=True)
    path = folder / ".dmvc.lock"
    try:
        lock = _acquired(path)
    except Timeout as error:
        raise RunError(
            f"{folder} is in use by another run, which holds {error.lock_file}"
        ) from error
    try:
        yield
    finally:
        # Deleting first leaves no moment in which two runs could hold two files of this name.
        # Windows refuses that, but it also refuses to delete a file that the next run holds.
        deleted = _delete(path)
        lock.release()
        if not deleted:
            _delete(path)


def _acquired(path: Path) -> BaseFileLock:
    lock: BaseFileLock = FileLock(path, fallback_to_soft=False)
    try:
        lock.acquire(timeout=0)
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
        _delete(path)
        # A plain marker would outlive a run that died on another host.
        lock = SoftFileLease(path.with_suffix(".lease"), lease_duration=LEASE_SECONDS)
        lock.acquire(timeout=1.5 * LEASE_SECONDS)
    return lock


def _delete(path: Path) -> bool:
    with suppress(PermissionError):
        path.unlink(missing_ok=True)
        return True
    return False
