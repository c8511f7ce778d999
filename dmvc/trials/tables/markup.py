"""Tables as plain text and Markdown, in which users' names stay text."""

import re

from dmvc.trials.tables.cells import Second, Strong, Table


def to_text(table: Table) -> str:
    """Return a title, aligned columns and the notes, for a terminal."""
    rows = [_flat_header(table), *table.rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return "\n".join([table.title, *lines, *table.notes, ""])


def to_markdown(table: Table) -> str:
    """Return a heading, a pipe table and its notes. The best is bold, the second best italic."""
    rule = [":--" if at < table.n_labels else "--:" for at in range(len(table.header))]
    lines = [list(map(_cell, row)) for row in (_flat_header(table), *table.rows)]
    body = "\n".join(f"| {' | '.join(line)} |" for line in (lines[0], rule, *lines[1:]))
    notes = " ".join(table.notes).replace("second best underlined", "second best italic")
    return f"## {_escaped(table.title)}\n\n{body}\n\n{_escaped(notes)}\n"


def _flat_header(table: Table) -> list[str]:
    above = [""] * table.n_labels + [name for name, count in table.spans for _ in range(count)]
    above += [""] * (len(table.header) - len(above))
    return [", ".join(filter(None, pair)) for pair in zip(table.header, above, strict=True)]


def _cell(cell: str) -> str:
    stars = "**" if isinstance(cell, Strong) else "*" * isinstance(cell, Second)
    return stars + _escaped(cell) + stars


def _escaped(text: str) -> str:
    # An underscore inside a word is never emphasis.
    special = r"[\\`*\[\]<>|&$~#!]|(?<![^\W_])_|_(?![^\W_])"
    return re.sub(special, r"\\\g<0>", " ".join(text.split()))
