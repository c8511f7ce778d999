"""Which columns of the tables hold the ids, and which are left out."""

import re
import shlex
from collections.abc import Mapping, Sequence

from dmvc.data.encoding import listed
from dmvc.errors import InputError
from dmvc.io.names import (
    IdColumn,
    class_columns,
    find_id_column,
    may_start_with_ids,
    question_sample_numbers,
)
from dmvc.io.options import ReadOptions
from dmvc.io.text.layout import Layout


def id_columns(
    layouts: Sequence[tuple[str, Layout]], options: ReadOptions
) -> list[tuple[int | None, list[int]]]:
    """Return for each (view, layout) its id column, and the columns that only number its rows.

    A table whose own names show no ids takes the column that holds the ids of another table.
    """
    found = [_own_id_column(layout, _asked(name, options)) for name, layout in layouts]
    id_names = [
        layout.names[own.position]
        for (_, layout), own in zip(layouts, found, strict=True)
        if own.position is not None and layout.names[own.position]
    ]
    for at, (name, layout) in enumerate(layouts):
        if found[at].position is not None or _asked(name, options) is not None:
            continue
        shared = [column for column in map(layout.find, id_names) if column is not None]
        if shared:
            found[at] = IdColumn(shared[0])
        else:
            _refuse_unnamed_key(layout, [other for view, other in layouts if view != name])
            question_sample_numbers(layout.names, layout.column, layout.grid.source)
    return [(own.position, own.row_numbers) for own in found]


def _asked(view: str, options: ReadOptions) -> str | None:
    asked = options.of("id_column", view)
    return "none" if asked is None and options.of("ids", view) else asked


def _own_id_column(layout: Layout, asked: str | None) -> IdColumn:
    grid = layout.grid
    if grid.declared and asked is None:
        return IdColumn(grid.declared.id_column)
    return find_id_column(
        layout.names,
        layout.column,
        grid.source,
        asked=asked,
        index=grid.index or (),
        has_header=layout.has_header,
    )


def _refuse_unnamed_key(layout: Layout, others: Sequence[Layout]) -> None:
    """Refuse to pair tables by their rows if they start with one column that may be their ids."""
    first = layout.names[0]
    is_shared = first and any(other.names[0] == first for other in others)
    if is_shared and may_start_with_ids(layout.names, layout.column):
        raise InputError(
            f"{layout.grid.source} and another table start with a column {first!r} of distinct "
            f"values; say --id-column {shlex.quote(first)} if they are ids, or --id-column none"
        )


def select_columns(
    layouts: Sequence[tuple[str, Layout]], keys: Sequence[int | None], options: ReadOptions
) -> list[list[int]]:
    """Return the columns that each table leaves out, given the positions of their ids.

    A group in the pattern of ``--keep-columns`` renames the others. A pattern for all views leaves
    a table whole if it fits none of its columns but fits another's.
    """
    left_out = []
    unmatched = []
    for (name, layout), id_at in zip(layouts, keys, strict=True):
        declared = layout.grid.declared
        asked = options.of("keep_columns", name)
        pattern = asked or (declared.samples if declared else None)
        others = _keep(layout, pattern, id_at) if pattern else None
        if pattern and others is None:
            is_own = isinstance(options.keep_columns, Mapping) and name in options.keep_columns
            if is_own or (declared and declared.samples):
                raise _no_match(pattern, layout)
            unmatched.append(layout)
            layout.notes.append(
                f"{layout.grid.source}: --keep-columns fits no column; all are kept"
            )
        if others is None:
            others = _named_like_classes(layout, name, id_at, options)
        left_out.append([*(declared.annotations if declared else ()), *others])
    asking = [name for name, _ in layouts if options.of("keep_columns", name) is not None]
    if unmatched and len(unmatched) == len(asking):
        raise _no_match(options.of("keep_columns", asking[0]), unmatched[0])
    return left_out


def _named_like_classes(
    layout: Layout, view: str, id_at: int | None, options: ReadOptions
) -> list[int]:
    """Return such columns, apart from those that have another use."""
    label = options.label_column if options.labels is None else options.labels
    given = [*options.drop_columns, *([] if label is None else [str(label)])]
    used = {id_at, *map(layout.find, given)}
    names = ["" if at in used else name for at, name in enumerate(layout.names)]
    return class_columns(names, view, categorical=options.categorical)


def _keep(layout: Layout, pattern: str, id_at: int | None) -> list[int] | None:
    """Rename the columns that fit, and return the others, or None if none fits."""
    found = {at: re.search(pattern, name) for at, name in enumerate(layout.names) if at != id_at}
    kept = {at: match for at, match in found.items() if match}
    if not kept:
        return None
    for at, match in kept.items():
        if match.re.groups and match[1]:
            layout.names[at] = match[1]
    layout.notes.append(f"{layout.grid.source}: kept the {len(kept):,} columns like {pattern!r}")
    return [at for at in found if at not in kept]


def _no_match(pattern: str, layout: Layout) -> InputError:
    return InputError(
        f"no column of {layout.grid.source} fits {pattern!r}; it has {listed(layout.names)}. Say "
        "which to keep, as in --keep-columns '^Intensity (.+)'"
    )
