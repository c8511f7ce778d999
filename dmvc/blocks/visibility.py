"""Find out what the workers of a cluster can read for themselves."""

import hashlib
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

import fsspec

from dmvc.blocks.ledger import Ledger
from dmvc.data.views import View, is_dask, is_in_memory, read_rows
from dmvc.kernels.matrices import to_dense

if TYPE_CHECKING:
    from distributed import Client


def blind_workers(client: "Client", ledger: Ledger) -> str:
    """Name a worker that cannot read a run's store, with its reason, or return ""."""
    answers = client.run(_read_text, ledger.record_url, on_error="return")
    for worker, answer in answers.items():
        if not isinstance(answer, str) or ledger.owner not in answer:
            reason = "it sees other files there" if isinstance(answer, str) else repr(answer)
            return f"worker {worker} ({reason})"
    return ""


def folder_is_shared(client: "Client", folder: Path) -> bool:
    """Tell whether every worker sees the same files as the driver in a local folder."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=folder.resolve(), prefix=".dmvc-probe-") as probe:
        return all(client.run(_exists, probe.name).values())


def view_is_shared(client: "Client", view: View) -> bool:
    """Tell whether every worker reads the same first rows as the driver from a stored view."""
    if is_in_memory(view) or is_dask(view):
        return False
    try:
        answers = client.run(_first_rows_digest, view, on_error="return")
    except Exception:  # A handle on an open file cannot be sent at all.
        return False
    return set(map(str, answers.values())) == {_first_rows_digest(view)}


def _read_text(url: str) -> str:
    with fsspec.open(url, "r") as file:
        return file.read()


def _exists(path: str) -> bool:
    return Path(path).exists()


def _first_rows_digest(view: View) -> str:
    return hashlib.sha256(to_dense(read_rows(view, 0, 16)).tobytes()).hexdigest()
