"""Tables for pdfLaTeX, in which users' names stay text."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from dmvc.trials.tables.cells import ABOVE, BELOW, FAILED, TUNED, Second, Strong, Table

_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi - pi rho varsigma "
    "sigma tau upsilon phi chi psi omega"
)
_SYMBOLS = (
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {chr(0x3B1 + at): f"$\\{name}$" for at, name in enumerate(_GREEK.split()) if name != "-"}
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
        "ß": r"\ss{}",
        "ø": r"\o{}",
        "\N{EN DASH}": "--",
        TUNED: r"$^\dagger$",
        FAILED: r"$^\ddagger$",
        BELOW: r"$\downarrow$",
        ABOVE: r"$\uparrow$",
    }
)
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))
_ROWS_ON_A_PAGE, _FIGURES_ACROSS, _NARROW_CHARACTERS = 36, 13, 55
#: LaTeX can hold back only so many floats.
_WAITING_FLOATS = 16
_START = r"""% Compile this file as it is, or \input it in a paper that loads booktabs.
% With graphicx, a table that is too wide for the page shrinks to fit.
\expandafter\ifx\csname @nodocument\endcsname\relax
\let\dmvcend\relax
\else
\documentclass{article}
\usepackage[margin=2cm]{geometry}
\usepackage{booktabs,graphicx}
\def\dmvcend{\end{document}}
\begin{document}
\fi
"""
_FIT = (
    r"\leavevmode\ifdim\wd0>\linewidth\ifdefined\resizebox\resizebox{\linewidth}{!}{\usebox0}"
    r"\else\usebox0\fi\else\usebox0\fi"
)


def latex_file(tables: Sequence[Table]) -> str:
    """Return a file that is a document by itself, and a part of one when it is included."""
    floats: list[str] = []
    seen: Counter[str] = Counter()
    for table in tables:
        label = re.sub(r"[^a-z0-9.]+", "-", table.label.lower()).strip("-")
        seen[label] += 1
        floats += _floats(replace(table, label=label + f":{seen[label]}" * (seen[label] > 1)))
    breaks = ("\\clearpage\n" * (at % _WAITING_FLOATS == 0 < at) for at in range(len(floats)))
    return "\n".join([_START, *map(str.__add__, breaks, floats), "\\dmvcend\n"])


def to_latex(table: Table) -> str:
    """Return floats, as many as the rows and columns need. They use the booktabs package."""
    return "\n".join(_floats(table))


def _floats(table: Table) -> Iterator[str]:
    caption = rf"\caption{{{_escaped(' '.join([f'{table.title}.', *table.notes]))}}}"
    caption += rf"\label{{tab:{table.label}}}" * bool(table.label)
    for part in _column_parts(table):
        for start in range(0, len(part.rows), _ROWS_ON_A_PAGE):
            columns = zip(part.header, *part.rows, strict=True)
            wide = sum(max(map(len, column)) + 1 for column in columns) > _NARROW_CHARACTERS
            kind = "table*" if wide else "table"
            yield "\n".join(
                [
                    rf"\begin{{{kind}}}[tp]",
                    r"\centering\footnotesize\setlength{\tabcolsep}{3pt}",
                    caption + r"\smallskip",
                    *(r"\sbox0{%", *_tabular(part, start), "}" + _FIT),
                    rf"\end{{{kind}}}",
                    "",
                ]
            )
            caption = rf"\caption{{{_escaped(table.title)} (continued).}}"


def _column_parts(table: Table) -> Iterator[Table]:
    """Cut a table that is too wide to read, between its spans, and repeat its names."""
    spans = list(table.spans) or [("", 1)] * (len(table.header) - table.n_labels)
    n_parts = max(
        -(-len(spans) // max(_FIGURES_ACROSS // max((n for _, n in spans), default=1), 1)), 1
    )
    step, first = -(-len(spans) // n_parts), table.n_labels
    for part in range(n_parts):
        own = spans[part * step : (part + 1) * step]
        last = first + sum(count for _, count in own)
        header, *rows = (
            [*r[: table.n_labels], *r[first:last]] for r in (table.header, *table.rows)
        )
        yield replace(table, header=header, rows=rows, spans=own if table.spans else ())
        first = last


def _tabular(table: Table, start: int) -> Iterator[str]:
    columns = "l" * table.n_labels + "c" * (len(table.header) - table.n_labels)
    yield rf"\begin{{tabular}}{{{columns}}}"
    yield r"\toprule"
    if table.spans:
        cells, rules, first = [""] * table.n_labels, "", table.n_labels + 1
        for name, count in table.spans:
            cells.append(rf"\multicolumn{{{count}}}{{c}}{{{_escaped(name)}}}")
            rules += rf"\cmidrule(lr){{{first}-{first + count - 1}}}" * bool(name)
            first += count
        yield " & ".join(cells) + r" \\ " + rules
    yield " & ".join(map(_escaped, table.header)) + r" \\"
    for at, row in enumerate(table.rows[start : start + _ROWS_ON_A_PAGE], start):
        if at == start or at in table.group_starts:
            yield r"\midrule"
        names = map(_escaped, row[: table.n_labels])
        yield " & ".join([*names, *map(_figure, row[table.n_labels :])]) + r" \\"
    yield r"\bottomrule"
    yield r"\end{tabular}%"


def _figure(cell: str) -> str:
    mean, _, rest = cell.partition(" ± ")
    text = re.sub(r"(?<!\S)-(?=\d)", "$-$", _escaped(mean))
    if isinstance(cell, Strong | Second):
        text = (r"\textbf{%s}" if isinstance(cell, Strong) else r"\underline{%s}") % text
    return text + rf"{{\tiny$\pm${_escaped(rest.replace(' ', ''))}}}" * bool(rest)


def _escaped(text: str) -> str:
    return "".join(map(_character, unicodedata.normalize("NFC", " ".join(text.split()))))


def _character(character: str) -> str:
    if character in _SYMBOLS or (character.isascii() and character.isprintable()):
        return _SYMBOLS.get(character, character)
    letter, *accents = list(unicodedata.normalize("NFD", character))
    if letter.isascii() and letter.isalpha() and len(accents) == 1 and accents[0] in _ACCENTS:
        return f"\\{_ACCENTS[accents[0]]}{{{letter}}}"
    return f"{{[}}U+{ord(character):04X}]"  # pdfLaTeX's own fonts lack it, and it would stop
