"""Where a reader keeps what it cannot leave in its file: in memory, or on disk for `convert`."""

import atexit
import itertools
import math
import shutil
import tempfile
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import numpy as np
from scipy import sparse

from dmvc.data.composed import in_memory
from dmvc.data.limits import check_memory
from dmvc.data.views import View, is_in_memory, is_sparse, iter_pieces
from dmvc.io.on_disk import RawArray, SparseRows, gathers_quickly

#: A matrix in a file of several is simply loaded if it is smaller than this.
SMALL_BYTES = 16 * 2**20

#: A file this many times smaller than a budget fits in it, even if it is packed and mostly zeros.
_MOST_GROWTH = 1000
_REMEDY = "dmvc convert streams it into a store"


class Scratch:
    """Holds arrays in memory or, given a folder that outlives them, in files there."""

    def __init__(self, folder: Path | None = None) -> None:
        self._folder, self._numbers = folder, itertools.count()

    @classmethod
    def within(cls, budget: int, paths: Iterable[str]) -> "Scratch":
        """Return the place for what is read from these files under a memory budget."""
        files = [Path(path) for path in paths if Path(path).exists()]
        if (
            all(map(Path.is_file, files))
            and sum(f.stat().st_size for f in files) * _MOST_GROWTH < budget
        ):
            return cls()
        return cls(Path(tempfile.mkdtemp(dir=_root())))

    @property
    def is_on_disk(self) -> bool:
        """Whether what is collected goes to files."""
        return self._folder is not None

    def collect(self, pieces: Iterable[np.ndarray], source: str) -> View:
        """Return pieces of one type, at least one, put top to bottom."""
        if self._folder is None:
            # One growing buffer, since joining a list of pieces would hold the data twice.
            buffer = bytearray()
            for piece in pieces:
                check_memory(len(buffer) // 4, f"the rest of {source}", _REMEDY)
                buffer.extend(np.ascontiguousarray(piece).reshape(-1).view(np.uint8).data)
            values = np.frombuffer(buffer, piece.dtype)
            return values.reshape(-1, *piece.shape[1:]) if len(values) else piece[:0]
        path, rows = self._folder / f"{next(self._numbers)}.raw", 0
        with path.open("wb") as file:
            for piece in pieces:
                file.write(np.ascontiguousarray(piece).reshape(-1).view(np.uint8).data)
                rows += len(piece)
        return RawArray(str(path), 0, (rows, *piece.shape[1:]), piece.dtype)

    def new_folder(self) -> Path:
        """Return an empty folder that lasts as long as the arrays may."""
        return Path(tempfile.mkdtemp(dir=self._folder or _root()))

    def expect(self, n_bytes: int, source: str) -> None:
        """Refuse at once what could not be collected in memory."""
        if self._folder is None:
            check_memory(n_bytes, source, _REMEDY)

    def settle(self, view: View, source: str) -> View:
        """Return a view that is on disk in the form that suits its size and the job."""
        if is_in_memory(view) or stored_bytes(view) <= SMALL_BYTES:
            return in_memory(view)
        return view if self._folder or not is_sparse(view) else self.shuffleable(view, source)

    def shuffleable(self, view: View, source: str) -> View:
        """Return a view in a form from which rows can be taken in any order."""
        if self._folder is None and (is_sparse(view) or not gathers_quickly(view)):
            self.expect(2 * stored_bytes(view), source)
            return in_memory(view)
        if gathers_quickly(view):
            return view
        if not is_sparse(view):
            return self.collect((rows for _, rows in iter_pieces(view)), source)
        counts = [np.zeros(1, np.int64)]

        def indices() -> Iterable[np.ndarray]:
            for _, piece in iter_pieces(view):
                rows = sparse.csr_array(piece)
                counts.append(np.diff(rows.indptr))
                yield rows.indices.astype(np.int32)

        columns = self.collect(indices(), source)
        data = self.collect((np.asarray(rows.data) for _, rows in iter_pieces(view)), source)
        return SparseRows(np.cumsum(np.concatenate(counts)), columns, data, view.shape[1], source)


@cache
def _root() -> Path:
    """Return a temporary folder that lasts as long as this process, as views of its files may."""
    root = Path(tempfile.mkdtemp(prefix="dmvc-input-"))
    atexit.register(shutil.rmtree, root, ignore_errors=True)
    return root


def stored_bytes(view: View) -> int:
    """Return the memory that a view takes once it is loaded."""
    size = np.dtype(view.dtype).itemsize
    return view.nnz * (size + 4) if is_sparse(view) else math.prod(view.shape) * size
