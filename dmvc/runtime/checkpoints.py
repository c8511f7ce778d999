"""A store's record of the run that it holds: who owns it, and which steps are finished."""

import io
import json
import re
import secrets
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar
from zipfile import BadZipFile

import numpy as np
from fsspec.implementations.local import LocalFileSystem

from dmvc import __version__
from dmvc.errors import InputError, RunError
from dmvc.runtime.locks import locked
from dmvc.runtime.serialization import pack, unpack
from dmvc.runtime.stores import check_writable, make_folder, remove_file, remove_tree, store_errors
from dmvc.runtime.urls import file_system, read_bytes

STORE_FORMAT = 1
RECORD = "dmvc-run.json"

_T = TypeVar("_T")


class Checkpoints:
    """Checkpoints of one run, under a path or URL.

    Each run has a folder with a random name, and each attempt at it a random owner token. An
    attempt checks that it is still the owner before it commits or deletes anything. So two runs
    cannot mix their state even on object stores, where there are no locks.
    """

    def __init__(self, url: str, identity: dict[str, Any], resume: bool) -> None:
        self._system, self._root = file_system(url)
        self.url = url
        self.owner = secrets.token_hex(4)
        earlier = self._read_record()
        identity = json.loads(json.dumps(identity | {"dmvc's version": __version__}))
        if earlier and earlier.get("spent"):
            remove_tree(self._url_of(self._folder_of(earlier)))
            earlier = None
        if earlier and not resume:
            raise InputError(
                f"{url} holds an unfinished run: resume it (--resume, or resume=True), "
                "or delete it to start afresh"
            )
        if earlier:
            _refuse_changes(url, earlier, identity)
        fresh = {"format": STORE_FORMAT, "run": self.owner, "identity": identity, "data": None}
        self._record = (earlier or fresh) | {"owner": self.owner}
        self._folder = self._folder_of(self._record)
        #: Where this run's arrays go.
        self.state_url = self._url_of(self._folder)
        make_folder(self.state_url)
        self._write_record()

    def bind_data(self, digest: str) -> None:
        """Record which data the run is about, or refuse data other than that."""
        if self._record["data"] not in (None, digest):
            raise self.other_data()
        self.check_owner()
        self._record["data"] = digest
        self._write_record()

    def other_data(self) -> InputError:
        """Return the refusal to resume on data that the run was not started on."""
        return InputError(f"cannot resume: the run in {self.url} was started on other data")

    def checkpoint(self, name: str, kind: type[_T], compute: Callable[[], _T]) -> _T:
        """Return a step's stored result, or compute it and commit it in one atomic write."""
        path = f"{self._folder}/{name}.npz"
        content = self._get(path)
        if content is not None:
            try:
                with np.load(io.BytesIO(content), allow_pickle=False) as stored:
                    return unpack(kind, json.loads(stored["$tree"].tobytes()), stored.__getitem__)
            except (BadZipFile, EOFError, ValueError, KeyError, TypeError) as error:
                raise RunError(
                    f"the step {name!r} in {self.url} is damaged: delete the store, and start the "
                    "run afresh"
                ) from error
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
        for name in self._names():
            if name.startswith(f"{step}@"):
                remove_tree(f"{self.state_url}/{name}")

    def check_owner(self) -> None:
        """Stop this attempt if another has taken the store."""
        if (self._read_record() or {}).get("owner") != self.owner:
            raise RunError(f"another run has taken over the store {self.url}, or it was deleted")

    def abandon(self) -> None:
        """After a failure, delete this attempt's state unless another could go on from it."""
        record = self._read_record() or {}
        if record.get("run") != self._record["run"]:
            remove_tree(self.state_url)
        elif not any(name.endswith(".npz") for name in self._names()):
            self.remove()

    @contextmanager
    def checking_input(self) -> Iterator[None]:
        """Delete the state of a first attempt whose input is refused, which no resuming cures."""
        try:
            yield
        except InputError:
            if self._record["run"] == self.owner:
                self.remove()
            raise

    def remove(self) -> None:
        """Delete this run's state, and nothing else in the store."""
        self.check_owner()
        # If this is cut short, the next run in the store finishes it.
        self._record["spent"] = True
        self._write_record()
        remove_tree(self.state_url)
        self.check_owner()
        with store_errors(self.url):
            self._system.rm_file(f"{self._root}/{RECORD}")

    def _folder_of(self, record: dict[str, Any]) -> str:
        return f"{self._root}/run-{int(record['run'], 16):08x}.zarr"

    def _url_of(self, path: str) -> str:
        local = isinstance(self._system, LocalFileSystem)
        # The file system's own path lacks the URL's user, host and port.
        return path if local else f"{self.url.rstrip('/')}/{path.rpartition('/')[2]}"

    def _names(self) -> list[str]:
        with store_errors(self.url), suppress(FileNotFoundError):
            paths = self._system.ls(self._folder, detail=False)
            return [path.rstrip("/").rpartition("/")[2] for path in paths]
        return []  # An object store has no empty folders.

    def _get(self, path: str) -> bytes | None:
        with store_errors(self.url), suppress(FileNotFoundError):
            return self._system.cat_file(path)
        return None

    def _read_record(self) -> dict[str, Any] | None:
        content = self._get(f"{self._root}/{RECORD}")
        if content is None:
            return None
        try:
            record = json.loads(content)
            version = record["format"]
        except (ValueError, KeyError, TypeError) as error:
            raise RunError(f"{self.url}/{RECORD} is damaged; delete the store") from error
        if version != STORE_FORMAT:
            raise InputError(f"{self.url} holds a run of another dmvc, in store format {version}")
        return record

    def _write_record(self) -> None:
        self._put(f"{self._root}/{RECORD}", json.dumps(self._record).encode())

    def _put(self, path: str, content: bytes) -> None:
        if isinstance(self._system, LocalFileSystem):
            # The store is locked, so one name serves, and the draft of a killed write is reused.
            draft = Path(f"{path}.partial")
            try:
                draft.write_bytes(content)
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)
            return
        with store_errors(self.url):
            self._system.pipe_file(path, content)


@contextmanager
def open_checkpoints(url: str, identity: dict[str, Any], resume: bool) -> Iterator[Checkpoints]:
    """Own a store for one run. Its state goes on success, and stays if a step can be resumed."""
    with ExitStack() as stack:
        try:
            folder = local_folder(url)
            if folder is None:
                check_writable(url)
            else:
                stack.enter_context(locked(folder))
            checkpoints = Checkpoints(url, identity, resume)
        except OSError as error:
            raise RunError(f"cannot use the store {url}: {error}") from error
        try:
            yield checkpoints
        except BaseException:
            with suppress(Exception):
                checkpoints.abandon()
            raise
        try:
            checkpoints.remove()
        except (OSError, RunError) as error:
            warnings.warn(f"the run is finished, but {url} is not cleared: {error}", stacklevel=2)


def local_folder(url: str) -> Path | None:
    """Return the folder that a store's URL names, or None if it is remote."""
    system, path = file_system(url)
    return Path(path) if isinstance(system, LocalFileSystem) else None


def discard_state(store: Path | str) -> None:
    """Delete the unfinished run in a store, if there is one, and nothing else."""
    record = f"{store}/{RECORD}"
    with store_errors(record):
        content = read_bytes(record)
    if content is None:
        return
    with suppress(ValueError, KeyError, TypeError):
        run = json.loads(content)["run"]
        if re.fullmatch("[0-9a-f]{8}", run):
            remove_tree(f"{store}/run-{run}.zarr")
    remove_file(record)


def _refuse_changes(url: str, earlier: dict[str, Any], identity: dict[str, Any]) -> None:
    before = earlier["identity"]
    changes = [
        f"{key} was {before.get(key)!r}, not {identity.get(key)!r}"
        for key in sorted(before.keys() | identity.keys())
        if before.get(key) != identity.get(key)
    ]
    if changes:
        raise InputError(f"cannot resume the run in {url}: {'; '.join(changes)}")
