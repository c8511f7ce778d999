"""Whether samples are in rows or in columns, by what the names or the shapes settle."""

import re
import warnings
from collections.abc import Sequence

import numpy as np

from dmvc.data.categories import listed
from dmvc.data.cells import fold
from dmvc.data.join import joining_prefix, names_ids, names_samples
from dmvc.errors import DataWarning, InputError
from dmvc.io.candidates import Candidate
from dmvc.io.ids import IdRule
from dmvc.io.options import ReadOptions
from dmvc.io.tables.layout import names_features

_CHOICE = "say --samples-in rows or --samples-in columns"
# How strongly a form of name speaks for samples (above 0) or for features (below).
_FORMS = [
    (2, r"(sample|patient|subject|donor|cell|gsm|srr|err)[ _.-]?\d.*"),
    (2, r"(tcga|gtex)[.-].*|[acgt]{12,}.*"),
    (
        -2,
        r"(gene|feat|feature|probe|protein|prot|mirna|peak|ens[a-z]+|cg|rs|ilmn)[ _.-]?\d.*|hsa.*",
    ),
    (1, r"(s|p|pt|pat|id)[ _.-]?\d+([_.-].*)?"),
    (-1, r"[fgxv][ _.-]?\d+([_.-].*)?"),
]
_GENES = {"A1BG", "ACTB", "AKT1", "BRCA1", "EGFR", "ERBB2", "GAPDH", "KRAS", "MYC", "PTEN", "TP53"}


def asked_sides(candidates: Sequence[Candidate], options: ReadOptions) -> list[bool | None]:
    """Return for each matrix whether the user said that its samples are in columns."""
    sides = [options.of("samples_in", candidate.name) for candidate in candidates]
    return [None if side is None else side == "columns" for side in sides]


def by_names(
    candidates: Sequence[Candidate], asked: Sequence[bool | None], rule: IdRule
) -> list[bool]:
    """Return whether each matrix has its samples in columns, by the ids that they share."""
    sides = _by_both_sides(candidates, asked, rule)
    found = (candidate.names(side) for candidate, side in zip(candidates, sides, strict=True))
    ids = {key for names in found if names is not None for key in rule(names)}
    for at, candidate in enumerate(candidates):
        # A table whose only names are in its header, where they are the ids of other views.
        if asked[at] is None and candidate.row_names is None and candidate.column_names is not None:
            header = rule(candidate.column_names)
            sides[at] = 2 * sum(name in ids for name in header) > max(len(header), 2)
    return sides


def _by_both_sides(
    candidates: Sequence[Candidate], asked: Sequence[bool | None], rule: IdRule
) -> list[bool]:
    fixed = [
        side
        if side is not None or (c.row_names is not None and c.column_names is not None)
        else False
        for c, side in zip(candidates, asked, strict=True)
    ]
    free = [at for at, side in enumerate(fixed) if side is None]
    if not free:
        return list(map(bool, fixed))
    leanings = [_leaning(candidate, rule) for candidate in candidates]
    if (
        len({c.name for c in candidates if c.row_names is not None or c.column_names is not None})
        < 2
    ):
        return _alone(candidates, fixed, min(leanings[at] for at in free))
    overlaps = _Overlaps(candidates, rule)
    readings = [overlaps.grown(fixed, side) for side in (False, True)]
    rows, columns = readings
    joins = [overlaps.all_join(reading) for reading in readings]
    leaning = sum(leanings[at] * (columns[at] - rows[at]) for at in free)
    if rows == columns or not any(joins):
        if any(joins):
            return readings[leaning > 0]
        if any(leanings[at] for at in free) or rule.flag:
            # Nothing joins, so let the error quote what each table most likely has as its ids.
            likely = [(own or leaning) > 0 for own in leanings]
            return [own if side is None else side for side, own in zip(fixed, likely, strict=True)]
        return readings[_prefix(candidates, rows) is None and bool(_prefix(candidates, columns))]
    if all(joins):
        if not leaning and not rule.flag:
            _doubt(candidates[free[0]], "the views share names on both sides")
        return readings[leaning > 0]
    if joins[0]:
        mixed = len(set(rows)) > 1
        if (
            not mixed
            and leaning >= 0
            and not rule.flag
            and (length := _prefix(candidates, columns))
        ):
            raise InputError(
                f"the views share their row names ({listed(overlaps.some(0, False))} ...), but "
                f"their column names, such as {overlaps.some(0, True)[0]!r}, look like the ids of "
                f"samples; join on those with --id-prefix {length} --samples-in columns, or say "
                "--samples-in rows"
            )
        return columns if leaning >= 2 * len(free) + 1 and not mixed else rows
    if leaning > 0 or (leaning >= -len(free) and overlaps.are_samples(columns, leaning)):
        return columns
    return rows


def no_shared_id_remedy(id_lists: Sequence[np.ndarray], rule: IdRule) -> str:
    """Return what to try where a table shares no id with the others."""
    loose = [{re.sub(r"[\W_]", "", fold(str(key))) for key in ids[:2000]} for ids in id_lists]
    alike = sum(map(len, loose)) - len(set().union(*loose))
    typed = [set(ids[:2000]) for ids in id_lists]
    if alike > sum(map(len, typed)) - len(set().union(*typed)):
        return (
            "they differ only in letter case or punctuation (R turns - into .), and ids are "
            "compared as typed; spell them alike, or give a map file with --id-map"
        )
    if rule.flag:
        return f"check {rule.flag}, and if the samples are in columns say --samples-in columns"
    if length := joining_prefix(id_lists):
        return (
            f"their first {length} characters match, so try --id-prefix {length} "
            "(or --id-pattern, or a map file with --id-map)"
        )
    return (
        "join ids that differ by assay with --id-prefix, --id-pattern or a map file (--id-map); "
        "if the samples are in columns say --samples-in columns; and stack the parts of one view "
        "by giving them one name (NAME=FILE)"
    )


def by_shapes(
    candidates: Sequence[Candidate],
    asked: Sequence[bool | None],
    n_labels: int | None,
    rows_by_custom: bool,
) -> list[bool]:
    """Return whether each matrix has its samples in columns, by the length that all share.

    Parameters
    ----------
    candidates, asked
        The matrices, and what the user said of each.
    n_labels : int or None
        The number of labels in the file.
    rows_by_custom : bool
        The format's users keep samples in rows, as NumPy's do and MATLAB's do not.
    """
    shapes = [candidate.values.shape for candidate in candidates]
    possible = [
        set(shape) if side is None else {shape[side]}
        for shape, side in zip(shapes, asked, strict=True)
    ]
    lengths = set.intersection(*possible)
    described = ", ".join(
        f"{c.name} is {r} x {k}" for c, (r, k) in zip(candidates, shapes, strict=True)
    )
    source = candidates[0].source.rpartition(" (")[0] or candidates[0].source
    if n_labels is not None and n_labels not in lengths:
        triplets = all(shape[1] == 3 and shape[0] > n_labels for shape in shapes)
        cause = (
            "they look like (row, column, value) triplets, which need to be made sparse matrices"
            if triplets
            else "choose the variables with --views and --labels, and check --samples-in"
        )
        raise InputError(
            f"{source}: no dimension of the views fits the {n_labels} labels ({described}); {cause}"
        )
    if n_labels is None and rows_by_custom and not any(asked):
        return [False] * len(shapes)
    lengths = lengths if n_labels is None else {n_labels}
    if not lengths:
        raise InputError(
            f"{source}: the views have no length in common ({described}); "
            "choose the variables with --views"
        )
    if len(lengths) > 1:
        raise InputError(
            f"{source} does not tell which way its samples run ({described}); {_CHOICE}"
        )
    (n,) = lengths
    sides = [
        side if side is not None or rows == columns else columns == n
        for (rows, columns), side in zip(shapes, asked, strict=True)
    ]
    settled = set(sides) - {None}
    for at, side in enumerate(sides):
        if side is None and len(settled) == 1:
            sides[at] = next(iter(settled))
        elif side is None and not rows_by_custom and not _is_symmetric(candidates[at].values):
            raise InputError(
                f"{candidates[at].source} is square, and the other views do not tell which way its "
                f"samples run; {_CHOICE}"
            )
    return list(map(bool, sides))


class _Overlaps:
    """The names on each side of each matrix, after the id rule."""

    def __init__(self, candidates: Sequence[Candidate], rule: IdRule) -> None:
        self._candidates, self._rule = candidates, rule
        self._sets: dict[tuple[int, bool], set[str]] = {}

    def some(self, at: int, side: bool) -> list[str]:
        """Return a few names."""
        names = self._candidates[at].names(side)
        return [""] if names is None else list(names[:3])

    def grown(self, fixed: Sequence[bool | None], preferred: bool) -> list[bool]:
        """Return the sides that join, taking the preferred one wherever it does."""
        sides = list(fixed)
        while free := [at for at, side in enumerate(sides) if side is None]:
            options = [(at, side) for side in (preferred, not preferred) for at in free]
            joined = (option for option in options if self._joins(*option, sides))
            at, side = next(joined, (free[0], preferred))
            kin = [
                s
                for c, s in zip(self._candidates, sides, strict=True)
                if s is not None and c.name == self._candidates[at].name
            ]
            sides[at] = side if not kin or self._joins(at, side, sides) else kin[0]
        return list(map(bool, sides))

    def all_join(self, sides: Sequence[bool]) -> bool:
        """Tell whether each view that has ids shares one with another view."""
        keyed = [
            at for at, side in enumerate(sides) if self._candidates[at].names(side) is not None
        ]
        joined = {self._candidates[at].name for at in keyed if self._joins(at, sides[at], sides)}
        return joined == {self._candidates[at].name for at in keyed}

    def are_samples(self, sides: Sequence[bool], leaning: int) -> bool:
        """Tell whether shared column names are samples, not the features of other samples."""
        turned = [at for at, side in enumerate(sides) if side]
        if len(turned) < len(sides):
            return True
        headers = [self._candidates[at].column_names for at in turned]
        names = [self._names(at, True) for at in turned]
        for own in names:
            shares = [len(own & o) / min(len(own), len(o)) for o in names if o is not own]
            if max(shares) < 0.5:
                return False
        coded = all(re.search(r"\d", name) for name in names[0])
        if all(np.array_equal(header, headers[0]) for header in headers):  # type: ignore[arg-type]
            return coded and leaning == 0
        return coded or leaning == 0

    def _names(self, at: int, side: bool) -> set[str]:
        if (at, side) not in self._sets:
            names = self._candidates[at].names(side)
            self._sets[at, side] = set(() if names is None else self._rule(names))
        return self._sets[at, side]

    def _joins(self, at: int, side: bool, sides: Sequence[bool | None]) -> bool:
        return any(
            not self._names(at, side).isdisjoint(self._names(other, other_side))
            for other, other_side in enumerate(sides)
            if other_side is not None and self._candidates[other].name != self._candidates[at].name
        )


def _alone(
    candidates: Sequence[Candidate], fixed: Sequence[bool | None], leaning: int
) -> list[bool]:
    if leaning == 1:
        _doubt(candidates[fixed.index(None)], "its columns are named like samples")
    return [leaning > 1 if side is None else side for side in fixed]


def _doubt(candidate: Candidate, reason: str) -> None:
    assert candidate.row_names is not None
    warnings.warn(
        f"{candidate.source} is read with its rows ({listed(candidate.row_names[:3])} ...) as the "
        f"samples, but {reason}; {_CHOICE}",
        DataWarning,
        stacklevel=2,
    )


def _leaning(candidate: Candidate, rule: IdRule) -> int:
    """Return how strongly a matrix's own names say that its samples are in columns."""
    corner = candidate.corner
    leaning = 3 * names_features(corner) or -3 * names_samples(corner) or -names_ids(corner)
    for sign, names in ((1, candidate.column_names), (-1, candidate.row_names)):
        if names is not None:
            leaning += sign * (_form(names) + (bool(rule.flag) and rule.covers(names)))
    return leaning


def _form(names: np.ndarray) -> int:
    some = names[:: max(1, len(names) // 50)]
    for weight, pattern in _FORMS:
        if sum(bool(re.fullmatch(pattern, name, re.IGNORECASE)) for name in some) >= 0.7 * len(
            some
        ):
            return weight
    return -2 * (len(_GENES.intersection(names[:100_000])) > 1)


def _prefix(candidates: Sequence[Candidate], sides: Sequence[bool]) -> int | None:
    """Return the length of a prefix that joins names which look like codes."""
    found = [c.names(side) for c, side in zip(candidates, sides, strict=True)]
    lists = [names for names in found if names is not None]
    coded = all(
        len(names) > 3 and all(re.search(r"\d", name) for name in names[:50]) for names in lists
    )
    return joining_prefix(lists) if coded and len(lists) > 1 else None


def _is_symmetric(values: np.ndarray) -> bool:
    corner = values[:200][:, :200]
    corner = corner.toarray() if hasattr(corner, "toarray") else corner
    return bool(corner.any()) and np.array_equal(corner, corner.T, equal_nan=True)
