"""Tables as plain text, Markdown and LaTeX, in which users' names stay text."""

import re
from collections.abc import Callable, Sequence

from dmvc.trials.tables import ABOVE, BELOW, FAILED, TUNED, Strong, Table

_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        # After \\ these would be read as its options.
        "[": "{[}",
        "*": "{*}",
        "±": r"$\pm$",
        TUNED: r"$^\dagger$",
        FAILED: r"$^\ddagger$",
        BELOW: r"$\downarrow$",
        ABOVE: r"$\uparrow$",
    }
)
_ROWS_ON_A_PAGE = 36


def to_text(table: Table) -> str:
    """Return a title, aligned columns and the notes, for a terminal."""
    rows = [table.header, *table.rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return "\n".join([table.title, *lines, *table.notes, ""])


def to_markdown(table: Table) -> str:
    """Return a heading, a pipe table and its notes."""
    rule = [":--" if at < table.n_labels else "--:" for at in range(len(table.header))]
    lines = [_cells(row, _markdown, "**{}**") for row in (table.header, *table.rows)]
    body = "\n".join(f"| {' | '.join(line)} |" for line in (lines[0], rule, *lines[1:]))
    return f"## {_markdown(table.title)}\n\n{body}\n\n{_markdown(' '.join(table.notes))}\n"


def to_latex(table: Table) -> str:
    """Return ``table`` floats, one per page that the rows need. They use the booktabs package."""
    columns = "l" * table.n_labels + "r" * (len(table.header) - table.n_labels)
    floats = []
    for start in range(0, len(table.rows), _ROWS_ON_A_PAGE):
        rows = (table.header, *table.rows[start : start + _ROWS_ON_A_PAGE])
        head, *body = (" & ".join(_cells(row, _latex, r"\textbf{{{}}}")) + r" \\" for row in rows)
        body = [
            "\\midrule\n" * (at > 0 and start + at in table.group_starts) + line
            for at, line in enumerate(body)
        ]
        caption = (
            f"{table.title} (continued)." if start else f"{table.title}. {' '.join(table.notes)}"
        )
        floats += [
            *(
                r"\begin{table}[htbp]",
                r"\centering\footnotesize",
                rf"\caption{{{_latex(caption)}}}",
            ),
            *(rf"\begin{{tabular}}{{{columns}}}", r"\toprule", head, r"\midrule", *body),
            *(r"\bottomrule", r"\end{tabular}", r"\end{table}", ""),
        ]
    return "\n".join(floats)


def _cells(row: Sequence[str], escape: Callable[[str], str], bold: str) -> list[str]:
    return [bold.format(escape(cell)) if isinstance(cell, Strong) else escape(cell) for cell in row]


def _markdown(text: str) -> str:
    # An underscore inside a word is never emphasis.
    special = r"[\\`*\[\]<>|&$~#!]|(?<![^\W_])_|_(?![^\W_])"
    return re.sub(special, r"\\\g<0>", " ".join(text.split()))


def _latex(text: str) -> str:
    return " ".join(text.split()).translate(_LATEX)
