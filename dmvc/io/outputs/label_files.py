"""A table of labels in the format that its name asks for, at a path or a URL."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from dmvc.data.limits import is_huge
from dmvc.io.outputs import parquet
from dmvc.io.outputs.labels import check_labels_target, write_labels
from dmvc.runtime.columns import Columns
from dmvc.runtime.mirror import Mirror, output_entry
from dmvc.runtime.safe_files import atomic_entries, recover
from dmvc.runtime.urls import as_place


def write_columns(path: Path, columns: Columns, mirror: Mirror | None) -> None:
    """Write ``id``, ``cluster`` and the scores under a new name.

    Parts of Parquet for a remote folder go straight to its mirror's draft.
    """
    sliced = {name: columns.sliced(name) for name in columns.sources}
    if not parquet.is_parquet(path):
        first = (sliced.pop(name) for name in ("id", "cluster", "confidence"))
        write_labels(path, *first, **sliced)
    elif not is_huge(columns.n_rows):
        parquet.write_file(path, **{name: column[:] for name, column in sliced.items()})
    else:
        parquet.write_parts(f"{mirror.draft_url}/{path.name}" if mirror else path, columns)


@contextmanager
def labels_output(out: Path | str, overwrite: bool) -> Iterator[Callable[[Columns], None]]:
    """Check that labels may go to a place, and yield the function that puts them there whole."""
    place, is_parquet = as_place(out), parquet.is_parquet(out)
    with output_entry(place, pull=not is_parquet) as (path, mirror):

        def check() -> None:
            recover(path)
            if is_parquet:
                parquet.check_parquet_target(place, overwrite)
            else:
                check_labels_target(path, overwrite)

        def write(columns: Columns) -> None:
            path.parent.mkdir(parents=True, exist_ok=True)
            with atomic_entries(path.parent, [path.name]) as draft:
                write_columns(draft / path.name, columns, mirror)
                check()
            if mirror:
                mirror.push([path.name] * is_parquet)

        check()
        yield write
