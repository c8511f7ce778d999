"""A store's record of the run that it holds: who owns it, and which steps are finished."""

import io
import json
import secrets
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from filelock import FileLock, Timeout
from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem

from dmvc.blocks.stores import remove_tree
from dmvc.blocks.trees import pack, unpack
from dmvc.errors import InputError, RunError

STORE_FORMAT = 1
RECORD = "dmvc-run.json"

_T = TypeVar("_T")


class Ledger:
    """Checkpoints of one run, under a path or URL.

    Each run has a folder with a random name, and each attempt at it a random owner token. An
    attempt checks that it is still the owner before it commits or deletes anything. So two runs
    cannot mix their state even on object stores, where there are no locks.
    """

    def __init__(self, url: str, identity: dict[str, Any], resume: bool) -> None:
        self._system, self._root = url_to_fs(url, use_listings_cache=False)
        self.url, self.owner = url, secrets.token_hex(4)
        earlier = self._read_record()
        identity = json.loads(json.dumps(identity))
        if earlier and not resume:
            raise InputError(
                f"{url} holds an unfinished run: resume it (--resume, or resume=True), "
                "or delete it to start afresh"
            )
        if earlier:
            _refuse_changes(url, earlier, identity)
        fresh = {"format": STORE_FORMAT, "run": self.owner, "identity": identity, "data": None}
        self._record = (earlier or fresh) | {"owner": self.owner}
        self._folder = f"{self._root}/run-{int(self._record['run'], 16):08x}.zarr"
        self._system.makedirs(self._folder, exist_ok=True)
        self._write_record()

    @property
    def state_url(self) -> str:
        """Where this run's arrays go."""
        local = isinstance(self._system, LocalFileSystem)
        return self._folder if local else self._system.unstrip_protocol(self._folder)

    @property
    def record_url(self) -> str:
        """The file that names the owner, by which workers prove that they see the store."""
        return self._system.unstrip_protocol(f"{self._root}/{RECORD}")

    def bind_data(self, digest: str) -> None:
        """Record which data the run is about, or refuse data other than that."""
        if self._record["data"] not in (None, digest):
            raise InputError(f"cannot resume: the run in {self.url} was started on other data")
        self.check_owner()
        self._record["data"] = digest
        self._write_record()

    def checkpoint(self, name: str, kind: type[_T], compute: Callable[[], _T]) -> _T:
        """Return a step's stored result, or compute it and commit it in one atomic write."""
        path = f"{self._folder}/{name}.npz"
        if self._system.exists(path):
            with np.load(io.BytesIO(self._system.cat_file(path)), allow_pickle=False) as stored:
                return unpack(kind, json.loads(stored["$tree"].tobytes()), stored.__getitem__)
        result = compute()
        arrays: dict[str, Any] = {}
        tree = json.dumps(pack(result, arrays, name)).encode()
        buffer = io.BytesIO()
        arrays["$tree"] = np.frombuffer(tree, np.uint8)
        np.savez(buffer, **arrays)
        self.check_owner()
        self._put(path, buffer.getvalue())
        return result

    def clear_attempts(self, step: str) -> None:
        """Delete what interrupted attempts wrote for a step that they did not commit."""
        self.check_owner()
        for path in self._system.ls(self._folder, detail=False):
            if path.rstrip("/").rsplit("/", 1)[-1].startswith(f"{step}@"):
                self._system.rm(path, recursive=True)

    def check_owner(self) -> None:
        """Stop this attempt if another has taken the store."""
        if (self._read_record() or {}).get("owner") != self.owner:
            raise RunError(f"another run has taken over the store {self.url}, or it was deleted")

    def has_progress(self) -> bool:
        """Tell whether there is a finished step that a later attempt could use."""
        return any(path.endswith(".npz") for path in self._system.ls(self._folder, detail=False))

    def remove(self) -> None:
        """Delete this run's state, and nothing else in the store."""
        self.check_owner()
        self._system.rm_file(f"{self._root}/{RECORD}")
        remove_tree(self.state_url)

    def _read_record(self) -> dict[str, Any] | None:
        try:
            return json.loads(self._system.cat_file(f"{self._root}/{RECORD}"))
        except FileNotFoundError:
            return None
        except ValueError as error:
            raise RunError(f"{self.url}/{RECORD} is damaged; delete the store") from error

    def _write_record(self) -> None:
        self._put(f"{self._root}/{RECORD}", json.dumps(self._record).encode())

    def _put(self, path: str, content: bytes) -> None:
        if not isinstance(self._system, LocalFileSystem):
            self._system.pipe_file(path, content)
            return
        partial = Path(f"{path}.{self.owner}.partial")
        try:
            partial.write_bytes(content)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


@contextmanager
def open_ledger(url: str, identity: dict[str, Any], resume: bool) -> Iterator[Ledger]:
    """Own a store for one run. Its state goes on success, and stays if a step can be resumed."""
    with ExitStack() as stack:
        if (folder := local_folder(url)) is not None:
            stack.enter_context(locked(folder))
        try:
            ledger = Ledger(url, identity, resume)
        except (InputError, RunError):
            raise
        except Exception as error:  # Each remote file system has errors of its own.
            raise RunError(f"cannot use the store {url}: {error}") from error
        try:
            yield ledger
        except BaseException:
            with suppress(Exception):
                if not ledger.has_progress():
                    ledger.remove()
            raise
        ledger.remove()


def local_folder(url: str) -> Path | None:
    """Return the folder that a store's URL names, or None if it is remote."""
    try:
        system, path = url_to_fs(url)
    except (ImportError, ValueError) as error:
        hint = "; install dmvc[s3]" if url.startswith("s3") else ""
        raise InputError(f"cannot use the store {url}: {error}{hint}") from error
    return Path(path) if isinstance(system, LocalFileSystem) else None


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold a folder against other processes. The system frees the lock when its holder dies."""
    lock = FileLock(folder / ".dmvc.lock", timeout=0)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock.acquire()
    except Timeout as error:
        raise RunError(f"{folder} is in use by another run") from error
    try:
        yield
    finally:
        Path(lock.lock_file).unlink(missing_ok=True)
        lock.release()


def _refuse_changes(url: str, earlier: dict[str, Any], identity: dict[str, Any]) -> None:
    if earlier["format"] != STORE_FORMAT:
        raise InputError(f"cannot resume: {url} has store format {earlier['format']}")
    before = earlier["identity"]
    changes = [
        f"{key} was {before.get(key)!r}, not {identity.get(key)!r}"
        for key in sorted(before.keys() | identity.keys())
        if before.get(key) != identity.get(key)
    ]
    if changes:
        raise InputError(f"cannot resume the run in {url}: {'; '.join(changes)}")
