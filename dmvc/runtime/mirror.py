"""Output at a URL: it is made in a local copy of the remote folder, and then sent as a whole.

An object store cannot rename. So changed files go to a hidden draft beside their places, and then a
journal is written that lists the moves. Whoever finds a journal finishes it, so a kill at any point
leaves the old files or leads to the new ones. The files that mark a result as whole move last.
"""

import json
import os
import re
import secrets
import tempfile
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import groupby
from pathlib import Path
from typing import Any

from dmvc.errors import InputError, RunError
from dmvc.runtime.executors import LocalExecutor
from dmvc.runtime.stores import make_folder, remove_tree, store_errors
from dmvc.runtime.urls import as_place, file_system, files_under, put_bytes, read_bytes

_DRAFTS, _JOURNAL = ".dmvc-upload", "journal.json"
_MARKERS = re.compile(
    r"(.*\.zarr/|[^/]*/)?zarr\.json|(.*/)?(run|explanation|sweep)\.json|.*_SUCCESS"
)
_WORKING = re.compile(r"(^|/)\.(dmvc-draft-|dmvc\.lock|dmvc\.lease|work/)")
#: A folder that is copied whole may hold this much.
_MOST_BYTES = 2**32
_AT_ONCE = 16


class Mirror:
    """A local folder that stands for some entries of a remote one.

    Parameters
    ----------
    url : str
        The remote folder.
    folder : Path
        An empty local one.
    key : str
        Tells this output's drafts from those of others in the same remote folder.
    """

    def __init__(self, url: str, folder: Path, key: str) -> None:
        self.url, self.folder = url, folder
        self._system, self._root = file_system(url)
        self._drafts = f"{url}/{_DRAFTS}{key}"
        #: Files that others write under this URL take their places with the next `push`.
        self.draft_url = f"{self._drafts}/{secrets.token_hex(4)}"
        self._known: dict[str, tuple[int, int, int]] = {}

    def pull(self, names: Sequence[str] | None, skipped: Collection[str]) -> None:
        """Copy these entries, or all but the skipped ones, once any killed push is finished."""
        self.recover()
        if names is None:
            found = files_under(self.url)
            tops = {name: name.partition("/")[0] for name in found}
            found = {
                name: found[name]
                for name, top in tops.items()
                if top not in skipped and not top.startswith(".dmvc")
            }
            if "" in found:
                raise InputError(f"{self.url} is a file; the output is a folder")
            if sum(facts["size"] for facts in found.values()) > _MOST_BYTES:
                raise InputError(
                    f"{self.url} holds too much to copy here; name a folder of its own"
                )
        else:
            found = {name: {} for top in names for name in self._names_under(top)}
        wanted = [name for name in found if ".." not in name.split("/")]
        for name in wanted:
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        self._each(
            self._system.get_file, [(f"{self._root}/{n}", str(self.folder / n)) for n in wanted]
        )
        self._known = self._stamps()

    def push(self, replaced: Sequence[str] = ()) -> None:
        """Send what has changed. What the remote entries called `replaced` hold now goes."""
        now = self._stamps()
        changed = [name for name, stamp in now.items() if self._known.get(name) != stamp]
        gone = [name for name in self._known if name not in now]
        if not (changed or gone or replaced):
            return
        gone += [name for top in replaced for name in self._names_under(top)]
        with self._writing():
            draft = file_system(self.draft_url)[1]
            self._make_parents(self.draft_url, changed)
            self._each(
                self._system.put_file, [(str(self.folder / n), f"{draft}/{n}") for n in changed]
            )
            new = [name for name in files_under(self.draft_url) if not name.endswith(".partial")]
            journal = {"draft": self.draft_url.rpartition("/")[2], "new": new, "gone": gone}
            make_folder(self._drafts)
            put_bytes(f"{self._drafts}/{_JOURNAL}", json.dumps(journal).encode())
            self.recover()
        self._known = now

    def check_writable(self) -> None:
        """Refuse, before any long work, a place that could not take the result."""
        with self._writing():
            make_folder(self.draft_url)
            put_bytes(f"{self.draft_url}/probe.partial", b"")
            self.discard()

    def recover(self) -> None:
        """Make the moves that a journal lists, and remove every draft of this output."""
        if (content := read_bytes(f"{self._drafts}/{_JOURNAL}")) is None:
            return
        journal = json.loads(content)
        draft = file_system(f"{self._drafts}/{journal['draft']}")[1]
        new = sorted(journal["new"], key=_rank)
        leaving = {*journal["gone"]} - {*new} | {name for name in new if _rank(name)[0]}
        for _, names in groupby(sorted(leaving, key=_rank, reverse=True), _rank):
            self._each(self._remove, [(f"{self._root}/{name}",) for name in names])
        self._make_parents(self.url, new)
        for _, names in groupby(new, _rank):
            self._each(self._copy, [(f"{draft}/{name}", f"{self._root}/{name}") for name in names])
        self._system.rm_file(file_system(f"{self._drafts}/{_JOURNAL}")[1])
        remove_tree(self._drafts)

    def discard(self) -> None:
        """Remove this process's draft, unless a journal needs it."""
        if read_bytes(f"{self._drafts}/{_JOURNAL}") is None:
            remove_tree(self.draft_url)
            if not files_under(self._drafts):
                remove_tree(self._drafts)

    def _names_under(self, top: str) -> list[str]:
        return [f"{top}/{name}".rstrip("/") for name in files_under(f"{self.url}/{top}")]

    def _stamps(self) -> dict[str, tuple[int, int, int]]:
        stamps = {}
        for path in self.folder.rglob("*"):
            name = path.relative_to(self.folder).as_posix()
            if path.is_file() and not _WORKING.search(name):
                facts = path.stat()
                stamps[name] = facts.st_size, facts.st_mtime_ns, facts.st_ino
        return stamps

    def _make_parents(self, url: str, names: Sequence[str]) -> None:
        for parent in {f"{url}/{name}".rpartition("/")[0] for name in names}:
            make_folder(parent)

    def _each(self, action: Callable[..., Any], jobs: Sequence[tuple]) -> None:
        """Act on many small files: at once, where the file system is made for that."""
        threads = _AT_ONCE if self._system.async_impl else 1
        list(LocalExecutor(threads).map("", lambda _, job: action(*job), None, jobs))

    def _remove(self, path: str) -> None:
        with suppress(FileNotFoundError):
            self._system.rm_file(path)

    def _copy(self, source: str, target: str) -> None:
        try:
            self._system.cp_file(source, target)
        except NotImplementedError:
            self._system.pipe_file(target, self._system.cat_file(source))

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            with store_errors(self.url):
                yield
        except OSError as error:
            raise RunError(f"{self.url} cannot be written: {error}") from error


@contextmanager
def mirrored(
    url: str, names: Sequence[str] | None = None, skipped: Collection[str] = (), key: str = ""
) -> Iterator[Mirror]:
    """Yield a `Mirror` of a remote folder. Errors of the block name the URL, and not the copy."""
    with tempfile.TemporaryDirectory(prefix="dmvc-output-") as folder:
        mirror = Mirror(url, Path(folder).resolve(), key)
        try:
            with store_errors(url):
                mirror.pull(names, skipped)
        except OSError as error:
            raise RunError(f"{url} cannot be read: {error}") from error
        try:
            yield mirror
        except (InputError, RunError) as error:
            error.args = (str(error).replace(str(mirror.folder), url),)
            raise
        finally:
            with suppress(Exception):  # A store that has failed has an error of its own to show.
                mirror.discard()


@contextmanager
def output_entry(
    place: str | os.PathLike, pull: bool = True
) -> Iterator[tuple[Path, Mirror | None]]:
    """Yield the local path at which to make one file or folder, and for a URL its mirror."""
    if isinstance(url := as_place(place), Path):
        yield url, None
        return
    parent, _, name = url.rpartition("/")
    if parent.endswith(":/"):
        raise InputError(f"{url} names no file or folder in its bucket or host")
    with mirrored(parent, [name] * pull, key=f"-{name}") as mirror:
        mirror.check_writable()
        yield mirror.folder / name, mirror


def _rank(name: str) -> tuple[bool, int]:
    """Sort markers after all else, and that of a folder after those of its parts."""
    return bool(_MARKERS.fullmatch(name)), -name.count("/")
