"""The lock on a folder, on systems unlike this one."""

import errno
from pathlib import Path

import pytest
from filelock import FileLock, Timeout

from dmvc import RunError
from dmvc.runtime import locks
from dmvc.runtime.locks import locked

fcntl = pytest.importorskip("fcntl")


def test_where_a_held_file_cannot_be_deleted(tmp_path, monkeypatch):
    unlink = Path.unlink

    def as_on_windows(path, missing_ok=False):
        try:
            with FileLock(path, timeout=0):
                pass
        except Timeout:
            raise PermissionError("in use by another process") from None
        unlink(path, missing_ok)

    monkeypatch.setattr(Path, "unlink", as_on_windows)
    with locked(tmp_path):
        pass
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK])
def test_without_flock_a_live_run_is_named_and_a_dead_one_is_outwaited(tmp_path, monkeypatch, code):
    def refuse(*_):
        raise OSError(code, "no locks here")

    monkeypatch.setattr(fcntl, "flock", refuse)
    monkeypatch.setattr(locks, "LEASE_SECONDS", 1.0)
    with locked(tmp_path):
        (marker,) = tmp_path.iterdir()
        claim = marker.read_bytes()
        with pytest.raises(RunError, match=f"another run.*{marker.name}"), locked(tmp_path):
            pass
    # Its process is still there, so this is what a run that died on another host looks like.
    marker.write_bytes(claim)
    with locked(tmp_path):
        pass
    assert not list(tmp_path.iterdir())
