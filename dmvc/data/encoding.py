"""A table's cells as numbers: as people type them, and categories as one 0/1 feature per value."""

import contextlib
import re
import shlex
import unicodedata
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from dmvc.data.limits import MAX_CATEGORIES
from dmvc.errors import DataWarning, InputError

_NO_VALUE = {"", "na", "n/a", "n.a.", "nan", "null", "#n/a", "#na", "<na>", "\\n", "."}
_NO_VALUE |= {"[not available]", "not available", "missing"}
# These mean "no value" among numbers, but among categories they are answers.
_NO_NUMBER = {"none", "-", "--", "\N{EN DASH}", "\N{EM DASH}", "?", "unknown", "nd", "n.d."}
_WORDS = dict.fromkeys(_NO_VALUE | _NO_NUMBER, np.nan) | {"true": 1.0, "false": 0.0}
_COMMON_GAPS = dict.fromkeys(("", "NA", "N/A", "null", "#N/A"), "nan")

_OTHER_MARK = {".": ",", ",": "."}
_GROUPED = {
    mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}([{other} '])\d{{3}}(\1\d{{3}})*([{mark}]\d*)?")
    for mark, other in _OTHER_MARK.items()
}
# A point in a number that no thousands mark would explain.
_DECIMAL_POINT = re.compile(r"(?<![\d.])0\.\d|\d\.(?!\d{3}(?!\d))\d|\d{4}\.\d")


def fold(text: str) -> str:
    """Return text without the differences that people do not mean: case, spacing, encoding."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def as_text(cell: Any) -> str:
    """Return a cell as the text that it shows. A typed whole number has no ``.0``."""
    if isinstance(cell, str):
        return unicodedata.normalize("NFC", cell.strip())
    if isinstance(cell, float | np.floating) and float(cell).is_integer():
        return str(int(cell))
    return "" if pd.isna(cell) is True else str(cell)


def has_no_value(cell: Any) -> bool:
    """Tell whether a cell is empty, or ``NA`` in any spelling."""
    return fold(as_text(cell)) in _NO_VALUE


def to_number(cell: Any, mark: str = ".") -> float | None:
    """Return a cell's number, NaN if it has no value, or None if it is text."""
    if not isinstance(cell, str):
        try:
            return float(cell)
        except (TypeError, ValueError):
            return np.nan if pd.isna(cell) is True else None
    text = (cell.strip().lower() if cell.isascii() else fold(cell)).replace("\N{MINUS SIGN}", "-")
    if text in _WORDS:
        return _WORDS[text]
    grouped = _GROUPED[mark].fullmatch(text)
    if grouped:
        text = text.replace(grouped[1], "")
    # float() would read 1_2 as 12.
    if "_" in text or _OTHER_MARK[mark] in text:
        return None
    try:
        return float(text.replace(mark, "."))
    except ValueError:
        return None


def is_word(cell: Any) -> bool:
    """Tell whether a cell is text, whichever the decimal mark."""
    return to_number(cell, ".") is None and to_number(cell, ",") is None


def is_number(cell: Any) -> bool:
    """Tell whether a cell holds a number, with either decimal mark."""
    values = (to_number(cell, mark) for mark in ".,")
    return any(value is not None and value == value for value in values)


class NumberReader:
    """Reads the blocks of one table, and settles its decimal mark by the first that shows it.

    Parameters
    ----------
    source : str
        The table, for messages.
    mark : {".", ","}, optional
        The decimal mark, where the user gave it.
    separator : str, optional
        The separator of a text file. A semicolon speaks for decimal commas.
    """

    def __init__(self, source: str, mark: str | None = None, separator: str | None = None) -> None:
        self.source = source
        self.mark = mark
        self._separator = separator

    def read(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the numbers in an object array (NaN for the rest), and which cells are text."""
        flat: list[Any] = cells.ravel().tolist()
        try:
            texts = flat
            joined = "\0".join(flat)
        except TypeError:
            texts = [cell for cell in flat if isinstance(cell, str)]
            joined = "\0".join(texts)
        if self.mark is None and ("." in joined or "," in joined):
            self.mark = self._settle_mark(texts, joined)
            if self.mark == "." and not _DECIMAL_POINT.search(joined):
                self._question_points(cells)
        mark = self.mark or "."
        if "_" not in joined and _OTHER_MARK[mark] not in joined:
            if mark == "," and texts is flat:
                flat = joined.replace(",", ".").split("\0")
            with contextlib.suppress(TypeError, ValueError):
                spelled: Any = map(_COMMON_GAPS.get, flat, flat)
                values = np.fromiter(map(float, spelled), float).reshape(cells.shape)
                return values, np.zeros(cells.shape, bool)
        return self._read_each(cells, mark)

    def _read_each(self, cells: np.ndarray, mark: str) -> tuple[np.ndarray, np.ndarray]:
        flat = cells.ravel().tolist()
        known = {cell: to_number(cell, mark) for cell in dict.fromkeys(flat)}
        numbers = np.array([known[cell] for cell in flat], object).reshape(cells.shape)
        return numbers.astype(float), np.equal(numbers, None)  # type: ignore[call-overload]

    def _question_points(self, cells: np.ndarray) -> None:
        """Warn of a column such as 871, 1.565, 60, whose points may mark thousands."""
        for column in cells.reshape(len(cells), -1).T:
            texts = [cell for cell in column if isinstance(cell, str)]
            grouped = [text for text in texts if "." in text and _GROUPED[","].fullmatch(text)]
            has_whole = any(re.fullmatch(r"-?[1-9]\d{0,2}", text) for text in texts)
            if grouped and (has_whole or any(text.count(".") > 1 for text in grouped)):
                warnings.warn(
                    f"the points in {self.source} are read as decimal marks, but in numbers such "
                    f"as {grouped[0]!r} they may mark thousands; say --decimal point or "
                    "--decimal comma",
                    DataWarning,
                    stacklevel=2,
                )
                return

    def _settle_mark(self, texts: list[str], joined: str) -> str | None:
        if "," not in joined and self._separator != ";":
            return "." if re.search(r"\d\.\d", joined) else None
        votes = {".": 0, ",": 0}
        doubtful = {}
        for text in dict.fromkeys(texts):
            if "." in text or "," in text:
                point = to_number(text, ".")
                comma = to_number(text, ",")
                if (point is None) != (comma is None):
                    votes["," if point is None else "."] += 1
                elif point is not None and point == point:
                    doubtful["," if "," in text else "."] = text
            if max(votes.values()) > 1000:
                break
        if any(votes.values()):
            return max(votes, key=votes.__getitem__)
        usual = "," if self._separator == ";" else "."
        text = doubtful.get(_OTHER_MARK[usual], "")
        if text:
            raise InputError(
                f"{self.source} has numbers such as {text!r}, which may have decimals or "
                "thousands; give the decimal mark with --decimal point or --decimal comma"
            )
        return usual if doubtful else None


_AMOUNT = r"[+-]?\d[\d.,' ]*"
# Amounts with a unit or in accountants' brackets, dates and times: encoding them would hide
# their order and their distances.
_MEASURE = re.compile(
    rf"[<>~$€£¥]? ?{_AMOUNT} ?[%$€£¥-]?|\({_AMOUNT}\)|{_AMOUNT} [^\d]{{1,8}}"
    rf"|[+-]?\d+[.,]\d+[^\d]{{1,8}}|\d+(kg|mg|g|mm|cm|m|km|ml|l|ms|s|h)"
    r"|\d{1,4}[-/.](\d{1,2}|[a-z]{3})[-/.]\d{1,4}.*|\d+:\d\d.*|[a-z]{3,9} \d{1,2},? \d{4}"
    r"|\d{1,2} [a-z]{3,9} \d{4}"
)
_NUMBER = r"(np\.\w+\()?([-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan)\)?"
# A list of numbers as Python, NumPy, R, Spark or PostgreSQL print it: three after a bracket, or
# four with decimals. A pair may be a range, such as (0, 5].
_VECTOR = re.compile(
    rf"(array|tensor|c)?[\[{{(]+\s*{_NUMBER}([,;\s[]+{_NUMBER}){{2}}"
    r"|(-?\d+\.\d+(e[-+]?\d+)?[,;|\s]+){3}-?\d",
    re.IGNORECASE,
)
_MOST_NAMED = 8


class TextColumn:
    """The cells of one column that holds text, gathered a block at a time."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._codes: dict[str, int] = {}
        self._blocks: list[np.ndarray] = []

    def add(self, cells: Iterable[Any]) -> None:
        """Append the next cells."""
        codes = self._codes
        found = [codes.setdefault(as_text(cell), len(codes)) for cell in cells]
        self._blocks.append(np.array(found, np.min_scalar_type(len(codes))))

    @property
    def codes(self) -> np.ndarray:
        """A number for each cell, the same for the same text."""
        return np.concatenate(self._blocks)

    def categories(
        self, view: str, declared: bool, refuse: Callable[[int, str], InputError]
    ) -> tuple[list[str], np.ndarray]:
        """Return the sorted categories, and each row's index in them (-1 for no value).

        Parameters
        ----------
        view : str
            The view, for messages.
        declared : bool
            The user said that the column holds categories.
        refuse : callable
            Makes the error for a row and its cell, if the column is rather one of numbers.
        """
        codes = self.codes
        counts = np.bincount(codes, minlength=len(self._codes))
        values = {text: code for text, code in self._codes.items() if not has_no_value(text)}
        where = f"column {self.name!r} of view {view!r}"
        if not declared:
            _refuse_vectors(list(values)[:_MOST_NAMED], where, self.name)
            stray = _stray_text(list(values)[: 10 * MAX_CATEGORIES])
            if stray is not None:
                raise refuse(int(np.argmax(codes == values[stray])), stray)
            if len(values) > max(20, 0.9 * counts[list(values.values())].sum()):
                message = f"{where} is left out: it is text that differs for nearly every sample"
                warnings.warn(message, DataWarning, stacklevel=2)
                values = {}
        level_of = _levels(values, declared, where)
        levels = sorted(set(level_of.values()))
        if len(levels) > MAX_CATEGORIES:
            raise InputError(
                f"{where} has {len(levels):,} categories, and the limit is {MAX_CATEGORIES:,}; "
                "leave it out (--drop-column) or group its values"
            )
        position = {level: at for at, level in enumerate(levels)}
        recoded = [position[level_of[text]] if text in values else -1 for text in self._codes]
        return levels, np.array(recoded, np.int16)[codes]


class Encoding:
    """Turns the columns of a table into features: a number stays, a category is spread out.

    Parameters
    ----------
    columns : list of str
        The names of all columns.
    categories : dict
        For the position of each text column, what `TextColumn.categories` returned.
    """

    def __init__(
        self, columns: Sequence[str], categories: dict[int, tuple[list[str], np.ndarray]]
    ) -> None:
        self._categories = categories
        self.encoded = [columns[at] for at, (levels, _) in sorted(categories.items()) if levels]
        spread = [
            [f"{name}={level}" for level in categories[at][0]] if at in categories else [name]
            for at, name in enumerate(columns)
        ]
        self.features = [name for names in spread for name in names]
        self._widths = np.array([len(names) for names in spread])
        self._starts = np.cumsum(self._widths) - self._widths

    def apply(self, numbers: np.ndarray, start: int = 0) -> np.ndarray:
        """Return the features of the rows from `start` on, given their columns as numbers."""
        features = np.repeat(numbers, self._widths, axis=1)
        for at, (levels, all_codes) in self._categories.items():
            codes = all_codes[start : start + len(numbers), None]
            span = slice(self._starts[at], self._starts[at] + len(levels))
            features[:, span] = np.where(codes < 0, np.nan, codes == np.arange(len(levels)))
        return features

    def note(self, view: str) -> list[str]:
        """Return the note that says what was encoded, if anything was."""
        if not self.encoded:
            return []
        what = listed(self.encoded)
        return [f"view {view!r}: the categories in {what} are encoded as one 0/1 feature per value"]


def listed(names: Iterable[Any]) -> str:
    """Return some names for a message, and how many more there are."""
    names = list(names)
    more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(repr(str(name)[:60]) for name in names[:_MOST_NAMED]) + more


def distinct_names(names: Iterable[str]) -> list[str]:
    """Return names made unique, as pandas and R do: a second ``a`` becomes ``a.1``."""
    names = list(names)
    taken = set(names)
    repeats = Counter[str]()
    if len(taken) < len(names):
        for at, name in enumerate(names):
            if name in repeats:
                while names[at] in taken:
                    names[at] = f"{name}.{repeats[name]}"
                    repeats[name] += 1
                taken.add(names[at])
            else:
                repeats[name] = 1
    return names


def _refuse_vectors(values: list[str], where: str, column: str) -> None:
    """Refuse lists of numbers, which would be left out as free text while the rest is clustered."""
    if 2 * sum(bool(_VECTOR.match(text[:400])) for text in values) > len(values):
        raise InputError(
            f"{where} holds lists of numbers that have become text, such as {values[0][:30]!r}. "
            "Parquet and DataFrames keep lists (Dask's only with dataframe.convert-string off); "
            f"or give each number a column, or say --drop-column {shlex.quote(column)}"
        )


def _stray_text(values: list[str]) -> str | None:
    """Return the first text of a column that is rather one of numbers, amounts or dates."""
    words = [text for text in values if is_word(text)]
    measures = sum(bool(_MEASURE.fullmatch(fold(text))) for text in words)
    numbers = sum(map(is_number, values))
    return words[0] if words and numbers + measures >= len(words) - measures else None


def _levels(values: Iterable[str], declared: bool, where: str) -> dict[str, str]:
    """Map spellings to categories. These are in lower case, so that new data matches them."""
    level_of = {text: fold(text).rstrip(".") or text for text in values}
    spellings = Counter(level_of.values())
    alike = [text for text, level in level_of.items() if spellings[level] > 1]
    if declared:
        return level_of | {text: text for text in alike}
    if alike:
        warnings.warn(
            f"{where} has values that differ only in case, spacing or a full stop "
            f"({listed(alike)}), and they count as one; to keep them apart, declare the column "
            "(--categorical)",
            DataWarning,
            stacklevel=2,
        )
    return level_of
