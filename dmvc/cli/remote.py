"""Commands that work in a local folder, run on a local copy of one at a URL."""

import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from dmvc.cli.console import shown_as
from dmvc.errors import RunError

#: The parameters of commands that name a folder of results.
_FOLDERS = ("out", "run")
#: A sweep is sent this often, so that one which is killed loses little.
_SEND_SECONDS = 60


def with_remote_folders(command: Callable[..., None]) -> Callable[..., None]:
    """Let a command take a URL for a folder of results."""

    @functools.wraps(command)
    def run(**options: Any) -> None:
        with ExitStack() as stack:
            for name in _FOLDERS:
                if ":" in str(options.get(name)):
                    options[name] = stack.enter_context(_local_copy(options[name]))
            command(**options)

    return run


@contextmanager
def _local_copy(given: Any) -> Iterator[Any]:
    from dmvc.io.outputs.run_folder import PARQUET_LABELS, STATE
    from dmvc.runtime.mirror import mirrored
    from dmvc.runtime.urls import as_place
    from dmvc.trials.storage.journal import JOURNAL

    if not isinstance(url := as_place(given), str):
        yield url
        return
    with (
        mirrored(url, skipped=(STATE, PARQUET_LABELS)) as mirror,
        shown_as(mirror.folder, url),
    ):
        ended = threading.Event()

        def keep_sending() -> None:
            while not ended.wait(_SEND_SECONDS):
                with suppress(RunError):  # such as a file that went meanwhile
                    if (mirror.folder / JOURNAL).exists():
                        mirror.push()

        (sender := threading.Thread(target=keep_sending, daemon=True)).start()
        try:
            yield mirror.folder
        finally:
            ended.set()
            sender.join()
            # Each command leaves its folder sound however it ends, and a sweep resumes from it.
            mirror.push()
