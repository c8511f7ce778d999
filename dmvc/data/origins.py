"""The zarr stores behind views: where they are, and whether credentials would travel with them."""

import io
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from pickle import PicklingError
from typing import Any

import cloudpickle
import numpy as np
from fsspec import AbstractFileSystem
from zarr.storage import FsspecStore, LocalStore, ObjectStore, StorePath

from dmvc.data.views import View, is_in_memory
from dmvc.redaction import without_secrets

_SECRET_OPTION = re.compile("key|secret|token|pass|credential|auth|header|cookie|connection_string")


class _UrlStore(FsspecStore):
    """A store that travels as its URL. fsspec's own takes the sender's ``FSSPEC_*`` settings."""

    url: str

    def __reduce__(self) -> tuple:
        return store_at, (self.url,)


def store_at(url: str) -> FsspecStore | Path:
    """Return the zarr store at a path or URL, for reading. Each process brings its own keys."""
    if "://" not in url:
        return Path(url).absolute()
    store: Any = _UrlStore.from_url(url, read_only=True)
    store.url = url
    return store


def store_urls(view: View) -> list[str]:
    """Return the path or URL of each zarr array or group that a view reads."""
    urls = []
    for place in _held(view, StorePath):
        if isinstance(store := place.store, LocalStore):
            urls.append(str(store.root / place.path))
        elif isinstance(store, _UrlStore):
            urls.append(f"{store.url.rstrip('/')}/{place.path}")
        elif isinstance(store, FsspecStore):
            system = getattr(store.fs, "sync_fs", store.fs)
            urls.append(f"{system.unstrip_protocol(store.path)}/{place.path}")
    return urls


def carries_credentials(view: View) -> bool:
    """Tell whether sending a view to another process could send a secret with it."""
    return any(map(_has_secret, _held(view, (AbstractFileSystem, FsspecStore, ObjectStore))))


def _has_secret(value: Any) -> bool:
    if isinstance(value, ObjectStore):
        return True  # Its settings cannot be read.
    if isinstance(value, FsspecStore):
        parts = [value.url] if isinstance(value, _UrlStore) else [value.path, value.fs]
        return any(map(_has_secret, parts))
    if isinstance(value, AbstractFileSystem):
        # After a host or a wrapped file system, an argument without a name may be a password.
        parts = [*value.storage_args, value.storage_options]
        return len(value.storage_args) > 1 or any(map(_has_secret, parts))
    if isinstance(value, Mapping):
        return any(
            (item is not None and _SECRET_OPTION.search(str(name).lower())) or _has_secret(item)
            for name, item in value.items()
        )
    return isinstance(value, str) and without_secrets(value) != value


def _held(view: View, kinds: Any) -> list[Any]:
    """Return the objects of some kinds that a view holds, at whatever depth."""
    found = []

    class Finder(cloudpickle.Pickler):
        def persistent_id(self, value: Any) -> int | None:
            if isinstance(value, kinds):
                found.append(value)
            elif not isinstance(value, np.ndarray | io.IOBase):
                return None
            return 0

    if not is_in_memory(view):
        # A pickler visits exactly what would travel. Its bytes are thrown away.
        with suppress(TypeError, PicklingError):
            Finder(io.BytesIO()).dump(view)
    return found
