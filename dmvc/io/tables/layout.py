"""Where the header, the ids and the data of a table are, judged from its first rows."""

import itertools
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dmvc.data.categories import listed
from dmvc.data.cells import as_text, fold, is_number, is_word, to_number
from dmvc.data.join import names_ids, names_samples
from dmvc.data.limits import MAX_TABLE_COLUMNS, check_count
from dmvc.errors import DataWarning, InputError
from dmvc.io.tables.grids import Grid, Row

_HEAD_ROWS, _HEAD_CELLS, _FEWEST_ROWS = 200, 2**20, 12
_JUDGED_COLUMNS = 60
_BLOCK_CELLS = 2**16
_FEATURE_COLUMN = re.compile(
    r"(hugo|entrez|ensembl)?(gene|feature|probe|probeset|protein|transcript|mirna|peak|metabolite"
    r"|variable|otu|asv|taxon|cpg|symbol|marker)s?(id|name|symbol)?s?|idref|compositeelementref"
)


@dataclass
class Layout:
    """What the rows and columns of a grid are.

    Attributes
    ----------
    first_line : int
        The number of the first row that is data.
    names : list of str
        One name for each column; empty where the header has none.
    has_header : bool
    head : ndarray of object
        The first rows of data.
    """

    grid: Grid
    first_line: int
    names: list[str]
    has_header: bool
    head: np.ndarray
    notes: list[str] = field(default_factory=list)

    def blocks(self) -> Iterator[tuple[list[int], np.ndarray]]:
        """Yield the data as line numbers and object arrays. Rows of empty cells are kept."""
        width = len(self.names)
        rows = itertools.dropwhile(lambda row: row[0] < self.first_line, self.grid.rows())
        while batch := list(itertools.islice(rows, max(1, _BLOCK_CELLS // width))):
            if any(len(cells) != width for _, cells in batch) or width == 1:
                batch = list(_fitted(batch, width, self.grid))
            if batch:
                yield [line for line, _ in batch], _as_array(batch, width)

    def find(self, name: str) -> int | None:
        """Return the position of the column with this name, in any letter case."""
        if name in self.names:
            return self.names.index(name)
        wanted = fold(name)
        return next((at for at, own in enumerate(self.names) if fold(own) == wanted), None)

    def column(self, at: int) -> list[str]:
        """Return the first cells of a column, as text."""
        return [as_text(cell) for cell in self.head[:, at]]


def names_features(column: str) -> bool:
    """Tell whether a column's name, such as ``gene_id``, says that it lists features."""
    return bool(_FEATURE_COLUMN.fullmatch(re.sub(r"[\W_]", "", fold(column))))


def is_blank(cells: Any) -> bool:
    """Tell whether a row has nothing in it."""
    return not any(cell.strip() if isinstance(cell, str) else True for cell in cells)


def find_layout(grid: Grid, header: bool | None = None, skip_rows: int | None = None) -> Layout:
    """Return the layout of a grid. `header` and `skip_rows` settle what they say."""
    head = _head(grid, skip_rows or 0)
    rows = [row for row in head if not is_blank(row[1])]
    if not rows:
        raise InputError(f"{grid.source} is empty: it has no cells to read")
    width = Counter(len(cells) for _, cells in rows[len(rows) // 2 :]).most_common(1)[0][0]
    if grid.separator is None:
        width = max(len(cells) for _, cells in rows)
    # A separator at the end of each line makes no column.
    while width > 1 and all(is_blank(cells[width - 1 : width]) for _, cells in rows):
        width -= 1
    check_count(width, MAX_TABLE_COLUMNS, "columns", grid.source)
    if grid.index is not None:
        top, header = 0, True
    else:
        top, found = _top(rows, width, grid, titles=skip_rows is None, quiet=header is not None)
        header = found if header is None else header
    notes = []
    if top:
        title = " ".join(filter(None, map(as_text, rows[0][1])))[:40]
        notes.append(f"{grid.source}: skipped {top} line(s) above the table, from {title!r}")
    body = rows[top + header :]
    if not body:
        raise InputError(f"{grid.source} has a header but no rows of data")
    if header:
        first_line, names = rows[top][0] + 1, _header_names(rows[top][1], width, grid)
    else:
        first_line, names = (rows[top][0] if top else head[0][0]), [""] * width
    while len(names) > width and not names[-1]:
        names.pop()
    cells = _as_array(list(_fitted(body, len(names), grid)), len(names))
    return Layout(grid, first_line, names, header, cells, notes)


def find_id_column(layout: Layout, asked: str | None) -> tuple[int | None, list[int]]:
    """Return the position of the id column, if any, and of the columns that only count rows."""
    names, source = layout.names, layout.grid.source
    filled = (at for at in range(len(names)) if names[at] or any(layout.column(at)))
    first = next(filled, 0)
    unnamed = layout.has_header and not names[first]
    counters = [first] if unnamed and counts_rows(layout.column(first)) else []
    if asked is not None:
        if fold(asked) == "none":
            return None, counters
        at = layout.find(asked)
        if at is None and asked.isdecimal() and 1 <= int(asked) <= len(names):
            at = int(asked) - 1
        if at is None:
            raise InputError(
                f"{source} has no column {asked!r} for the ids; it has {listed(names)}"
            )
        return at, [counter for counter in counters if counter != at]
    if len(names) == 1:
        return (0 if names_ids(names[0]) else None), []
    if len(index := layout.grid.index or []) > 1:
        raise InputError(f"{source} has the index columns {listed(index)}; pick one (--id-column)")
    edges = [*range(min(len(names), _JUDGED_COLUMNS)), len(names) - 1]
    named = [at for at in edges if names_ids(names[at]) and not _is_measured(layout, at)]
    named = [at for at in named if at == first or _is_distinct(layout.column(at), 0.9)]
    named.sort(
        key=lambda at: (not _is_distinct(layout.column(at), 1), not names_samples(names[at]))
    )
    if index:
        at = names.index(index[0])
        others = [other for other in named if other != at]
        numbers = index[0].startswith("__index") and all(map(str.isdecimal, layout.column(at)))
        return (others[0], [at]) if others and numbers else (at, [])
    if names_features(names[first]):
        return first, []
    if unnamed:
        numbers = all(map(str.isdecimal, layout.column(first)))
        if named and numbers:
            return named[0], [first]
        if counters and first + 1 < len(names) and _holds_ids(layout.column(first + 1), 1):
            return first + 1, counters
        return first, []
    if named:
        return named[0], []
    if _holds_ids(layout.column(first), 0.6):
        return first, []
    texts = {at for at in edges if len(layout.head) > 3 and _holds_ids(layout.column(at), 1)}
    return (texts.pop() if len(texts) == 1 else None), []


def counts_rows(cells: Any) -> bool:
    """Tell whether cells are 0, 1, 2 ... or 1, 2, 3 ..."""
    start = 1 if cells[0] == "1" else 0
    return all(cell == str(number) for number, cell in enumerate(cells, start))


def _head(grid: Grid, skip_rows: int) -> list[Row]:
    head, cells_seen, filled = [], 0, 0
    for line, cells in grid.rows():
        if grid.index is None and line <= skip_rows:
            continue
        if cells or grid.separator is None:
            head.append((line, cells))
        cells_seen, filled = cells_seen + len(cells), filled + (not is_blank(cells))
        if filled >= _HEAD_ROWS or (cells_seen > _HEAD_CELLS and filled >= _FEWEST_ROWS):
            break
    return head


def _top(rows: list[Row], width: int, grid: Grid, titles: bool, quiet: bool) -> tuple[int, bool]:
    """Return which of the rows starts the table, and whether it is a header."""
    shown = min(width, _JUDGED_COLUMNS)
    cells = [[as_text(cell) for cell in (row[:shown] + [""] * shown)[:shown]] for _, row in rows]
    lower = list(zip(*cells[len(cells) // 2 :], strict=True))
    used = [at for at, column in enumerate(lower) if any(column)]
    numeric = [at for at in used if sum(map(is_number, lower[at])) > sum(map(is_word, lower[at]))]

    def spans(at: int) -> bool:
        """Tell whether a row reaches across the table, as a title does not."""
        if grid.separator is not None and len(rows[at][1]) < width - 1:
            return False
        filled = sum(map(bool, cells[at])) + (not cells[at][used[0]] if used else 0)
        return 2 * filled > len(used) and not cells[at][0].lower().startswith(("sep=", "```"))

    def words(at: int) -> int:
        return sum(is_word(cells[at][column]) for column in numeric)

    def numbers(at: int) -> int:
        return sum(is_number(cells[at][column]) for column in numeric)

    candidates = [at for at in range(len(rows)) if spans(at)] or [0]
    if not titles:
        candidates = [0]
    if not numeric:
        top = next((at for at in candidates if not cells[at][0].startswith("# ")), candidates[0])
        recurs = [
            cell in column[1:]
            for cell, *column in zip(cells[top], *cells[top:], strict=True)
            if cell
        ]
        return top, not (recurs and 2 * sum(recurs) > len(recurs))

    def is_above_data(at: int) -> bool:
        fractions = _has_fractions([cells[at][column] for column in numeric])
        is_short = grid.separator is not None and len(rows[at][1]) < width
        return is_short or numbers(at) + fractions <= words(at)

    above = list(itertools.takewhile(is_above_data, candidates))
    if worded := [at for at in above if words(at)]:
        # A header has a name of its own for each column, unlike a title, or groups, or units.
        def rank(at: int) -> tuple[bool, int]:
            complete = grid.separator is None or len(rows[at][1]) >= width - 1
            return complete, len(set(cells[at][used[0] :]) - {""}) + (not cells[at][used[0]])

        comments = [at for at in worded if cells[at][0].startswith("#")]
        return max([at for at in worded if at not in comments] or comments[-1:], key=rank), True
    top = 0
    while (
        titles and top < candidates[0] and _is_title(rows[top][1], width, grid, used[0] in numeric)
    ):
        top += 1
    short = grid.separator is not None and len(rows[top][1]) == width - 1
    for at in dict.fromkeys([top, candidates[0]]):
        if short or _is_header_of_numbers([row[used[0] :] for row in cells[at:]], grid, quiet):
            return at, True
    return top, False


def _is_title(cells: list[Any], width: int, grid: Grid, numbers_first: bool) -> bool:
    first = next(filter(None, map(as_text, cells)))
    short = grid.separator is not None and len(cells) < width
    return is_word(first) and (short or numbers_first or first.startswith("#"))


def _is_header_of_numbers(rows: list[list[str]], grid: Grid, quiet: bool) -> bool:
    """Tell whether a first row such as ``id,1,2,3`` or ``,0,1,2`` names the columns."""
    first, body = rows[0], rows[1:]
    while len(first) > 1 and not first[-1]:
        first = first[:-1]
    column = [row[0] for row in body]
    if not body or len(set(first)) < len(first):
        return False
    if names_ids(first[0]) or names_features(first[0]):
        return True
    rising = [_rises(row[1 : len(first)]) for row in rows]
    if is_word(first[0]) and not any(map(is_word, column)):
        # Otherwise it is a stray word in the first row of data, which is reported.
        return not _has_fractions(first) or (len(first) > 3 and rising[0] and not all(rising))
    whole_names = len(first) > 5 and all(map(str.isdecimal, first[1:]))
    if whole_names and is_word(first[0]) and len(body) > 3 and all(map(_has_fractions, body)):
        return True
    if not first[0] and all(column) and _is_distinct(column, 1):
        return any(map(is_word, column)) or (counts_rows(first[1:]) and not _has_fractions(column))
    whole = not any(_has_fractions(row) or any("e" in cell for cell in row) for row in body)
    if len(first) > 1 and first[0] == "0" and counts_rows(first) and not whole:
        return True
    if len(first) > 4 and len(body) > 3 and rising[0] and not any(rising[1:]) and not quiet:
        evenly = np.ptp(np.diff([to_number(cell) for cell in first[1:]])) < 1e-9  # type: ignore[arg-type]
        if evenly or len(first) > 10:
            warnings.warn(
                f"the first row of {grid.source} ({listed(first[:4])} ...) is read as data, but "
                "may be a header; settle it with --header or --no-header",
                DataWarning,
                stacklevel=2,
            )
    return False


def _rises(cells: list[str]) -> bool:
    return bool((np.diff(np.array([to_number(cell) for cell in cells], float)) > 0).all())


def _header_names(cells: list[Any], width: int, grid: Grid) -> list[str]:
    names = [as_text(cell) for cell in cells]
    if grid.separator == " " and names[0] == "#" and len(names) > width:
        del names[0]
    names[0] = names[0].removeprefix("# ")
    if grid.separator is not None and len(names) == width - 1:
        names.insert(0, "")  # R leaves out the name of its column of row names
    names += [""] * (width - len(names))
    return ["" if re.fullmatch(r"Unnamed: \d+", name) else name for name in names]


def _fitted(rows: list[Row], width: int, grid: Grid) -> Iterator[Row]:
    """Yield rows with exactly `width` cells, without the empty lines of a text file."""
    for line, cells in rows:
        empty_line = grid.separator is not None and len(cells) < 2 and is_blank(cells)
        # In a table of one column, a pair of quotes is a row with an empty cell.
        if empty_line and (width > 1 or cells != [""]):
            continue
        short = grid.separator is not None and len(cells) < width and not is_blank(cells)
        if short or not is_blank(cells[width:]):
            start = as_text(cells[0])[:40]
            cause = (
                "the file may be cut off, or the line may be a remark"
                if short
                else "a cell may hold the separator without quotes"
            )
            raise InputError(
                f"line {line} of {grid.source} (from {start!r}) has {len(cells)} cell(s), but "
                f"the table has {width} columns; {cause}"
            )
        yield line, cells[:width] + [""] * (width - len(cells))


def _as_array(rows: list[Row], width: int) -> np.ndarray:
    cells = itertools.chain.from_iterable(cells for _, cells in rows)
    return np.fromiter(cells, object, len(rows) * width).reshape(len(rows), width)


def _is_distinct(cells: list[str], share: float) -> bool:
    return len(set(cells) - {""}) >= share * len(cells)


def _has_fractions(cells: list[str]) -> bool:
    return any(is_number(cell) and ("." in cell or "," in cell) for cell in cells)


def _is_measured(layout: Layout, at: int) -> bool:
    """Tell whether a column with a name such as ``index`` or ``cell`` holds measurements."""
    cells = layout.column(at)
    is_plain_id = fold(layout.names[at]).endswith("id") and _is_distinct(cells, 1)
    return _has_fractions(cells) and not is_plain_id and not any(map(is_word, cells))


def _holds_ids(cells: list[str], share: float) -> bool:
    """Tell whether a column is text, or numbers such as 007, and differs from row to row."""
    like_ids = sum(is_word(cell) or bool(re.fullmatch(r"0\d+", cell)) for cell in cells)
    padded = any(re.fullmatch(r"0\d+", cell) for cell in cells) and not _has_fractions(cells)
    return _is_distinct(cells, share) and (padded or 2 * like_ids > len(cells))
