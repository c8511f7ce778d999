"""What names say: which column holds the ids or the classes, and which features are the same.

These rules hold for every format and size, so they need only names and a column's first cells.
"""

import itertools
import re
import shlex
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from dmvc.data.encoding import fold, is_number, is_word, listed
from dmvc.errors import DataWarning, InputError

#: The cells of a table are looked at in so many of its first columns.
JUDGED_COLUMNS = 60

_SAMPLE_COLUMN = re.compile(
    r"(sample|patient|subject|participant|individual|person|specimen|donor|case|barcode|cell)s?"
    r"(id|name|code|number|no|barcode|index|idx)?s?"
)
_ID_COLUMN = re.compile(r"ids?|identifier|name|index|key|uuid|rownames?|obsnames|indexlevel0")
_ID_ENDING = re.compile(r".*([ _.-](id|Id|ID)|[a-z]I[dD])")
_NUMBER_ENDING = re.compile(r"(.*[ _.-])?(index|idx|nr|no|num|code|key)|.*number")
_UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")
_FEATURE_COLUMN = re.compile(
    r"(hugo|entrez|ensembl)?(gene|feature|probe|probeset|protein|transcript|mirna|peak|metabolite"
    r"|variable|otu|asv|taxon|cpg|symbol|marker)s?(id|name|symbol)?s?|idref|compositeelementref"
)
_CLASS_COLUMN = re.compile(
    r"(true|gold|gt|known)?(labels?|class(es)?|targets?|clusters?|subtypes?|celltypes?)"
    r"(id|idx|index|name|text|label)?s?|(ground)?truth|gnd|ytrue"
)
# HTSeq's and STAR's totals of the reads that went to no gene. R puts X before an underscore.
_READ_TOTAL = re.compile(
    r"(X?__)?(no_feature|too_low_aQual|not_aligned|alignment_not_unique)|X?__ambiguous"
    r"|N_(unmapped|multimapping|noFeature|ambiguous)"
)
_TOTALS = re.compile(r"(grand )?(totals?|sum|mean|average):?")
_NO_MEASUREMENT = re.compile(r"type|batch|os|survival.*|vital status|days to .*")
_FEATURE_FACTS = ("start", "end", "length", "position", "pos", "chr", "chrom", "chromosome")
_HASHTAG = re.compile(
    r"(?i).*hashtag.*|(.*[ _.-])?((hash|hto|cmo|sample.?tag|multi.?seq)[ _.\d-].*|hto[a-l])"
)
# The probes of Xenium, CosMx and MERSCOPE that bind to nothing.
_CONTROL = re.compile(
    r"(?i)(neg(ative)?.?(control|prb|probe)|(unassigned|deprecated).?codeword|falsecode"
    r"|systemcontrol|blank[_-]\d|negative\d).*"
)
_PEAK = re.compile(r"([\w.]+?)[:_.-](\d{3,})[_.-](\d{3,})")
_ENSEMBL = re.compile(r"(ENS[A-Z]*\d{6,})\.\d+")

#: Returns the first cells of the column at a position, as text. Those of lists are empty.
FirstCells = Callable[[int], list[str]]


def plain(name: str) -> str:
    """Return a name in lower case, without spaces and punctuation."""
    return re.sub(r"[\W_]", "", fold(name))


def names_samples(column: str) -> bool:
    """Tell whether a column's name, such as ``patientID``, says that it lists samples."""
    return bool(_SAMPLE_COLUMN.fullmatch(plain(column)))


def names_ids(column: str) -> bool:
    """Tell whether a column's name says that it holds ids."""
    if names_samples(column):
        return True
    return bool(_ID_COLUMN.fullmatch(plain(column)) or _ID_ENDING.fullmatch(column))


def names_key(column: object) -> bool:
    """Tell whether a name, such as ``item_id``, is that of ids even in a column of floats."""
    return isinstance(column, str) and fold(column).rpartition("_")[2] == "id"


def names_features(column: str) -> bool:
    """Tell whether a column's name, such as ``gene_id``, says that it lists features."""
    return bool(_FEATURE_COLUMN.fullmatch(plain(column)))


def names_classes(column: str) -> bool:
    """Tell whether a column's name, such as ``label``, says that it holds the known classes."""
    return bool(_CLASS_COLUMN.fullmatch(plain(column)))


def names_totals(row: str) -> bool:
    """Tell whether a row's name, such as ``Total``, says that it sums up the others."""
    return bool(_TOTALS.fullmatch(fold(row)))


def describes_features(column: str) -> bool:
    """Tell whether a column of a table of genes by samples is about the genes, by its name."""
    return names_features(column) or names_ids(column) or fold(column) in _FEATURE_FACTS


def names_hashtag(feature: str) -> bool:
    """Tell whether a feature's name is that of a tag that marks the donor or the well."""
    return bool(_HASHTAG.fullmatch(feature))


def names_control(feature: str) -> bool:
    """Tell whether a feature's name is that of a negative control."""
    return bool(_CONTROL.fullmatch(feature))


def read_totals(features: Sequence[str]) -> list[str]:
    """Return the names that are totals of unassigned reads, and no features."""
    found = [name for name in features if _READ_TOTAL.fullmatch(name)]
    # Before version 0.5.4 HTSeq wrote no underscores.
    if "no_feature" in found and "ambiguous" in features:
        found.append("ambiguous")
    return found


class FeatureNames(list[str]):
    """The names of features, with the other lists of names that their file has for them.

    Cell Ranger, for one, gives each gene a symbol and an Ensembl id.
    """

    def __init__(self, names: Iterable[str], aliases: Iterable[Sequence[str]] = ()) -> None:
        super().__init__(names)
        self.aliases = list(aliases)

    @classmethod
    def at(cls, names: Sequence[str], columns: Iterable[int]) -> "FeatureNames":
        """Return some of any list of names, with their aliases."""
        kept = list(columns)
        own, *aliases = ([each[at] for at in kept] for each in spellings(names))
        return cls(own, aliases)


def spelled_as(given: Sequence[str], known: Sequence[str]) -> list[str]:
    """Return the names of features, with those that are among the `known` spelled as they are.

    A feature is also found by an alias, by its Ensembl id in another version, and as a peak with
    other punctuation.
    """
    names = list(map(str, given))
    present = set(names).intersection(known)
    if len(present) in (len(names), len(known)):
        return names
    for own, other in itertools.product(spellings(given), spellings(known)):
        free = {_standard(alias): name for alias, name in zip(other, known, strict=True)}
        for at, alias in enumerate(map(str, own)):
            match = free.get(_standard(alias))
            # Two files may give the same home-made id to different features.
            is_safe = own is given or other is known or alias.startswith("ENS")
            if is_safe and match and match not in present and names[at] not in present:
                names[at] = match
                present.add(match)
    return names


def spellings(names: Sequence[str]) -> list[Sequence[str]]:
    """Return a list of names, and the lists of its aliases if it has any."""
    return [names, *getattr(names, "aliases", ())]


def _standard(feature: str) -> str:
    match = _PEAK.fullmatch(feature) or _ENSEMBL.fullmatch(feature)
    return ":".join(match.groups()) if match else feature


def find_column(names: Sequence[str], wanted: str) -> int | None:
    """Return the position of the column with this name, in any letter case."""
    if wanted in names:
        return names.index(wanted)
    folded = fold(wanted)
    return next((at for at, name in enumerate(names) if fold(name) == folded), None)


def class_columns(
    names: Sequence[str], view: str, *, keep: str | None = None, categorical: Iterable[str] = ()
) -> list[int]:
    """Return the columns to leave out because they are named like the classes, and warn of them.

    A column that `keep` (a regular expression) finds, or that `categorical` names, is asked for.
    """
    asked = set(map(fold, categorical))
    found = [
        at
        for at, name in enumerate(names)
        if names_classes(name) and fold(name) not in asked and not (keep and re.search(keep, name))
    ]
    if found:
        warnings.warn(
            f"view {view!r} is clustered without its column {listed(names[at] for at in found)}, "
            "which is named like the known classes; score against it with --labels, or keep all "
            "columns with --keep-columns '.'",
            DataWarning,
            stacklevel=2,
        )
    return found


def question_clustered_columns(names: Sequence[str], view: str) -> None:
    """Warn of clustered columns that are named like ids, batches or outcomes."""
    suspects = [
        name
        for name in names[:1000]
        if names_ids(name) or _NO_MEASUREMENT.fullmatch(re.sub(r"[_.]", " ", fold(name)))
    ]
    if suspects:
        warnings.warn(
            f"view {view!r} is clustered with its column {listed(suspects)}; if that is no "
            "measurement, give it to --labels or --drop-column",
            DataWarning,
            stacklevel=2,
        )


@dataclass(frozen=True)
class IdColumn:
    """Where a table's ids are, if it has any, and which of its columns only number its rows."""

    position: int | None
    row_numbers: list[int] = field(default_factory=list)


def find_id_column(
    names: Sequence[str],
    first_cells: FirstCells,
    source: str,
    *,
    asked: str | None = None,
    index: Sequence[str] = (),
    has_header: bool = True,
) -> IdColumn:
    """Return the column of ids, by the first of these rules that applies.

    1. The column that `asked` names or numbers, or none.
    2. The index that pandas stored, unless it is unnamed row numbers beside a column of rule 5.
    3. A first column that is named like ``gene``. It names the rows, though they are no samples.
    4. A first column without a name, unless it is row numbers before other ids.
    5. A column that is named like ids.
    6. A first column of distinct text, or else the only such column.

    Parameters
    ----------
    names : list of str
        One for each column; empty where the header has none.
    first_cells : callable
        Returns the first cells of a column, as text.
    source : str
        The table, for messages.
    asked : str, optional
        The value of ``--id-column``.
    index : list of str
        The columns that are the index of pandas.
    has_header : bool
    """
    cells = cache(first_cells)
    first = next((at for at, name in enumerate(names) if name or any(cells(at))), 0)
    is_unnamed = has_header and not names[first]
    counters = [first] if is_unnamed and counts_up(cells(first)) else []
    if asked is not None:
        at = _asked_column(names, str(asked), source)
        counters += [names.index(name) for name in index if _is_row_numbers(name, names, cells)]
        return IdColumn(at, [counter for counter in counters if counter != at])
    if len(names) == 1:
        return IdColumn(0 if names_ids(names[0]) else None)

    named = _named_like_ids(names, cells, first)
    if len(index) > 1:
        raise InputError(f"{source} has the index columns {listed(index)}; pick one (--id-column)")
    if index:
        at = names.index(index[0])
        others = [other for other in named if other != at]
        if others and _is_row_numbers(index[0], names, cells):
            return IdColumn(others[0], [at])
        return IdColumn(at)
    if names_features(names[first]):
        return IdColumn(first)
    if is_unnamed:
        if named and _is_whole(cells(first)):
            return IdColumn(named[0], [first])
        if counters and first + 1 < len(names) and _is_distinct_text(cells(first + 1), 1):
            return IdColumn(first + 1, counters)
        return IdColumn(first)
    if named:
        return IdColumn(named[0])
    # Some repeats are allowed here, so that they are reported and do not become categories.
    if _is_distinct_text(cells(first), 0.6):
        return IdColumn(first)
    texts = [at for at in _judged(names) if len(cells(at)) > 3 and _is_distinct_text(cells(at), 1)]
    return IdColumn(texts[0] if len(texts) == 1 else None)


def may_start_with_ids(names: Sequence[str], first_cells: FirstCells) -> bool:
    """Tell whether a table starts with distinct whole numbers or text, named unlike the rest."""
    if len(names) < 2:
        return False
    cells = first_cells(0)
    is_one_of_a_series = names[0] and re.sub(r"\d+", "", names[0]) == re.sub(r"\d+", "", names[1])
    is_whole_or_text = _is_whole(cells) or all(map(is_word, cells))
    return is_whole_or_text and is_distinct(cells, 1) and not is_one_of_a_series


def question_sample_numbers(names: Sequence[str], first_cells: FirstCells, source: str) -> None:
    """Warn where a table without ids has a column of whole numbers that may be them."""
    for at in _judged(names) if len(names) > 1 else ():
        cells = first_cells(at)
        if len(cells) < 10 or not _is_whole(cells) or not is_distinct(cells, 1):
            continue
        rises = (np.diff([float(cell) for cell in cells]) > 0).all()
        is_first = at == 0 and may_start_with_ids(names, first_cells)
        is_named = names[at] and (counts_up(cells) or _NUMBER_ENDING.fullmatch(fold(names[at])))
        if is_named or (is_first and rises):
            column = names[at] or at + 1
            warnings.warn(
                f"column {column!r} of {source} holds a different whole number in each row, and is "
                f"clustered as data; say --id-column {shlex.quote(str(column))} if they are ids, "
                "or --id-column none",
                DataWarning,
                stacklevel=2,
            )
            return


def counts_up(cells: Sequence[str] | np.ndarray) -> bool:
    """Tell whether cells are 0, 1, 2 ... or 1, 2, 3 ..."""
    if not len(cells):
        return False
    start = 1 if cells[0] == "1" else 0
    return all(cell == str(number) for number, cell in enumerate(cells, start))


def is_distinct(cells: Sequence[str], share: float) -> bool:
    """Tell whether at least this share of the cells differ from each other."""
    return len(set(cells) - {""}) >= share * len(cells)


def has_fractions(cells: Sequence[str]) -> bool:
    """Tell whether any cell is a number with a decimal mark."""
    return any(is_number(cell) and ("." in cell or "," in cell) for cell in cells)


def _asked_column(names: Sequence[str], asked: str, source: str) -> int | None:
    if fold(asked) == "none":
        return None
    at = find_column(names, asked)
    if at is not None:
        return at
    if asked.isdecimal() and 1 <= int(asked) <= len(names):
        return int(asked) - 1
    raise InputError(f"{source} has no column {asked!r} for the ids; it has {listed(names)}")


def _named_like_ids(names: Sequence[str], cells: FirstCells, first: int) -> list[int]:
    """Return the columns that are named like ids and can be them, the likeliest first."""

    def can_be_ids(at: int) -> bool:
        own = cells(at)
        is_plain_id = fold(names[at]).endswith("id") and is_distinct(own, 1)
        # "index" and "cell" may also be the names of measurements.
        is_measured = has_fractions(own) and not is_plain_id and not any(map(is_word, own))
        return any(own) and not is_measured and (at == first or is_distinct(own, 0.9))

    def rank(at: int) -> tuple[bool, ...]:
        return not is_distinct(cells(at), 1), not names_samples(names[at]), fold(names[at]) != "id"

    # Of the other columns of a wide table, only one that ends in "id" is worth a look.
    far = [at for at in range(JUDGED_COLUMNS, len(names) - 1) if names[at][-2:].lower() == "id"]
    named = [at for at in (*_judged(names), *far) if names_ids(names[at])]
    return sorted((at for at in named if not names_classes(names[at]) and can_be_ids(at)), key=rank)


def _judged(names: Sequence[str]) -> list[int]:
    return sorted({*range(min(len(names), JUDGED_COLUMNS)), len(names) - 1})


def _is_row_numbers(index: str, names: Sequence[str], cells: FirstCells) -> bool:
    return bool(_UNNAMED_INDEX.fullmatch(index)) and _is_whole(cells(names.index(index)))


def _is_whole(cells: Sequence[str]) -> bool:
    return bool(cells) and all(map(str.isdecimal, cells))


def _is_distinct_text(cells: Sequence[str], share: float) -> bool:
    """Tell whether a column is text, or numbers such as 007, and differs from row to row."""
    is_padded = any(re.fullmatch(r"0\d+", cell) for cell in cells) and not has_fractions(cells)
    # Sentences and lists of numbers differ from row to row too.
    words = [cell for cell in cells if is_word(cell) and cell.count(" ") < 4 and cell[0] != "["]
    return is_distinct(cells, share) and (is_padded or 2 * len(words) > len(cells))
