"""A file of several variables (.mat, .npz, R or plain zarr) read as a data set."""

import re
import shlex
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from dmvc.data.dataset import Dataset
from dmvc.data.encoding import listed
from dmvc.data.views import in_memory, rearranged
from dmvc.errors import DataWarning, InputError
from dmvc.io.assembly import assemble, oriented
from dmvc.io.containers.variables import (
    Variable,
    could_be_mask,
    find_ids,
    find_labels,
    find_views,
    mostly_text,
    named,
    titles,
    view_names,
)
from dmvc.io.files import is_file
from dmvc.io.frames import frame_part
from dmvc.io.ids import IdRule
from dmvc.io.join import Part, labels_at, refuse_repeats
from dmvc.io.masks import as_mask, find_mask
from dmvc.io.on_disk import Scratch
from dmvc.io.options import ReadOptions
from dmvc.io.orientation import CHOICE, ROWS, Candidate, asked_sides, by_names

_ABOUT_SAMPLES = re.compile(r"(?i).*(pheno|clinic|sample|patient|meta|coldata|pdata|design).*")


class _Frame(Candidate):
    """An R data frame, which may hold categories."""

    def part(self, in_columns: bool) -> Part:
        frame = self.values.T.infer_objects() if in_columns else self.values
        return frame_part(frame, self.name, self.source)


def container_dataset(
    path: str,
    variables: list[Variable],
    options: ReadOptions,
    scratch: Scratch,
    rows_by_custom: bool,
) -> Dataset:
    """Return the views, labels, ids and mask among a file's variables.

    Parameters
    ----------
    path, variables, options, scratch
    rows_by_custom : bool
        The format's users keep samples in rows, as NumPy's do and MATLAB's do not.
    """
    labels, label_holders = _labels(path, variables, options)
    mask_holders = []
    if options.mask is not None and options.mask != "none" and not is_file(options.mask):
        mask_holders = named(variables, str(options.mask), "--mask", path)
    rest = _without(variables, label_holders + mask_holders)
    views = find_views(rest, options.views, path)
    rest = _without(rest, views)
    names = view_names(views)
    options.check_view_names(names)
    candidates = [candidate_of(*pair, path, scratch) for pair in zip(views, names, strict=True)]

    rule = IdRule(options, [c.names(side) for c in candidates for side in (False, True)])
    asked = asked_sides(candidates, options)
    n_labels = None if labels is None else len(labels)
    row_numbers = _row_numbers(candidates, mask_holders or rest, asked)
    if row_numbers:
        holders, sides = row_numbers
        dataset = _scattered(candidates, holders, sides, n_labels, options, scratch)
        rest = _without(rest, holders)
        mask_holders = []
    else:
        sides = _sides(candidates, asked, n_labels, rule, rows_by_custom)
        if not any(asked) and not options.views:
            _question_turning_notes(views, sides, path)
        dataset = assemble(oriented(candidates, sides), rule, options, scratch)

    if labels is not None:
        dataset = dataset.replace(labels=_aligned(labels, label_holders[0], dataset, rule, path))
    if dataset.ids.dtype.kind in "iu":
        ids, holders = find_ids(rest, dataset.n_samples)
        if ids is not None:
            refuse_repeats(ids, path)
            dataset = dataset.replace(ids=rule.apply(ids, path))
            rest = _without(rest, holders)
    if mask_holders:
        dataset = _masked(dataset, _asked_mask(mask_holders, dataset, path), mask_holders)
    elif options.mask is None:
        mask, mask_holders = find_mask(rest, dataset)
        if mask is not None:
            dataset = _masked(dataset, mask, mask_holders)
    rest = _without(rest, mask_holders)
    if not rest:
        return dataset
    # A namesake of a view, as in a test set beside a training set, is told by its list.
    unused = dict.fromkeys(v.group if v.group and v.name in names else v.title for v in rest)
    note = f"{path}: did not use {listed(unused)} (see --views, --labels and --mask)"
    return dataset.replace(notes=[*dataset.notes, note])


def candidate_of(variable: Variable, name: str, path: str, scratch: Scratch) -> Candidate:
    """Return a variable as a matrix that is to be the view `name`."""
    value = variable.value
    source = f"{path} ({name})"
    if isinstance(value, pd.DataFrame):
        return _Frame(name, source, value, variable.row_names, variable.column_names)
    if value.ndim == 1:
        value = in_memory(value)[:, None]
    if not hasattr(value, "store_path"):
        value = scratch.settle(value, source)
    return Candidate(name, source, value, variable.row_names, variable.column_names)


def _without(variables: Sequence[Variable], used: Sequence[Variable]) -> list[Variable]:
    return [variable for variable in variables if variable not in used]


def _labels(
    path: str, variables: list[Variable], options: ReadOptions
) -> tuple[np.ndarray | None, list[Variable]]:
    """Return the labels that are to be used, and the variables that hold any."""
    asked = options.label_column if options.labels is None else options.labels
    if asked is not None and asked != "none" and not is_file(asked):
        return find_labels(variables, str(asked), path)
    free = [variable for variable in variables if variable.title not in options.views]
    if asked is None:
        return find_labels(free, None, path)
    return None, [each for each in free if find_labels([each], None, path)[0] is not None]


def _asked_mask(holders: list[Variable], dataset: Dataset, path: str) -> np.ndarray:
    mask = as_mask(holders, (dataset.n_samples, dataset.n_views))
    if mask is None:
        raise InputError(
            f"the variable {titles(holders)} of {path} is no mask for {dataset.n_samples} "
            f"samples and {dataset.n_views} views: neither 0 and 1, nor lists of row numbers"
        )
    return mask


def _masked(dataset: Dataset, mask: np.ndarray, holders: list[Variable]) -> Dataset:
    if dataset.declared_mask is not None:
        mask = mask & dataset.declared_mask
    note = f"{titles(holders)} is the mask: it says which views each sample has"
    return dataset.replace(mask=mask, notes=[*dataset.notes, note])


def _sides(
    candidates: Sequence[Candidate],
    asked: list[bool | None],
    n_labels: int | None,
    rule: IdRule,
    rows_by_custom: bool,
) -> list[bool]:
    """Return whether each matrix has its samples in columns: by its names, or else its shape."""
    sides = asked
    if all(c.row_names is not None or c.column_names is not None for c in candidates):
        sides = _named_sides(candidates, asked, n_labels, rule)
    has_ids = any(
        c.names(bool(side)) is not None for c, side in zip(candidates, sides, strict=True)
    )
    # Labels without ids to match them by must fit the shapes, even where the sides are known.
    if None in sides or (n_labels is not None and not has_ids):
        return _by_shapes(candidates, sides, n_labels, rows_by_custom)
    return list(map(bool, sides))


def _by_shapes(
    candidates: Sequence[Candidate],
    asked: Sequence[bool | None],
    n_labels: int | None,
    rows_by_custom: bool,
) -> list[bool]:
    """Return the side of each matrix without names, by the length that all of them share.

    Parameters
    ----------
    candidates, asked
        The matrices, and what the user said of each.
    n_labels : int or None
        The number of labels in the file.
    rows_by_custom : bool
        The format's users keep samples in rows, as NumPy's do and MATLAB's do not.
    """
    if n_labels is None and rows_by_custom and not any(asked):
        return [ROWS] * len(candidates)
    n_samples = _shared_length(candidates, asked, n_labels)
    sides = list(asked)
    for at, candidate in enumerate(candidates):
        height, width = candidate.values.shape
        if sides[at] is None and height != width:
            sides[at] = width == n_samples
    # A square matrix runs as the others do.
    settled = set(sides) - {None}
    for at, candidate in enumerate(candidates):
        if sides[at] is None and len(settled) == 1:
            sides[at] = next(iter(settled))
        elif sides[at] is None and not rows_by_custom and not _is_symmetric(candidate.values):
            raise InputError(
                f"{candidate.source} is square, and the other views do not tell which way its "
                f"samples run; {CHOICE}"
            )
    return list(map(bool, sides))


def _shared_length(
    candidates: Sequence[Candidate], asked: Sequence[bool | None], n_labels: int | None
) -> int:
    shapes = [candidate.values.shape for candidate in candidates]
    possible = [
        set(shape) if side is None else {shape[side]}
        for shape, side in zip(shapes, asked, strict=True)
    ]
    lengths = set.intersection(*possible)
    if n_labels is not None and n_labels in lengths:
        return n_labels
    if n_labels is None and len(lengths) == 1:
        return lengths.pop()

    source = candidates[0].source.rpartition(" (")[0] or candidates[0].source
    described = ", ".join(
        f"{candidate.name} is {height} x {width}"
        for candidate, (height, width) in zip(candidates, shapes, strict=True)
    )
    if n_labels is not None:
        cause = "choose the variables with --views and --labels, and check --samples-in"
        if all(width == 3 and height > n_labels for height, width in shapes):
            cause = "they look like (row, column, value) triplets; make sparse matrices of them"
        raise InputError(
            f"{source}: no dimension of the views fits the {n_labels} labels ({described}); {cause}"
        )
    if lengths:
        raise InputError(
            f"{source} does not tell which way its samples run ({described}); {CHOICE}"
        )
    raise InputError(
        f"{source}: the views have no length in common ({described}); "
        "choose the variables with --views"
    )


def _is_symmetric(values: Any) -> bool:
    corner = values[:200][:, :200]
    if hasattr(corner, "toarray"):
        corner = corner.toarray()
    return bool(corner.any()) and np.array_equal(corner, corner.T, equal_nan=True)


def _question_turning_notes(views: Sequence[Variable], sides: Sequence[bool], path: str) -> None:
    """Warn where only tables of text, which may be about the features, have turned the numbers."""
    upright = [view for view, side in zip(views, sides, strict=True) if not side]
    turned = _without(views, upright)
    if not upright or not turned or any(_ABOUT_SAMPLES.fullmatch(view.name) for view in upright):
        return
    if all(map(mostly_text, upright)):
        warnings.warn(
            f"the columns of {titles(turned)} in {path} are read as the samples, since "
            f"{titles(upright)} has a row for each; if that is about features, leave it out with "
            f"--views {shlex.quote(','.join(view.name for view in turned))}",
            DataWarning,
            stacklevel=2,
        )


def _named_sides(
    candidates: Sequence[Candidate], sides: list[bool | None], n_labels: int | None, rule: IdRule
) -> list[bool | None]:
    """Return the sides of matrices with names, or `sides` where the shapes must decide."""
    shapes = [candidate.values.shape for candidate in candidates]
    if n_labels is not None and all(n_labels in shape and len(set(shape)) > 1 for shape in shapes):
        return sides
    if all(c.row_names is not None and c.column_names is not None for c in candidates):
        return list(by_names(candidates, sides, rule))
    if any(isinstance(candidate, _Frame) for candidate in candidates):
        return list(map(bool, sides))
    for side in (False, True):
        names = [candidate.names(side) for candidate in candidates]
        sets = [set(rule(some)) for some in names if some is not None]
        shared = len(sets) == len(candidates) > 1 and all(sets[0] & other for other in sets)
        if shared and len(set(shapes)) > 1:
            return [side if asked is None else asked for asked in sides]
    return sides


def _row_numbers(
    candidates: Sequence[Candidate], variables: Sequence[Variable], sides: Sequence[bool | None]
) -> tuple[list[Variable], list[bool]] | None:
    """Find the lists of row numbers of views that hold only their observed samples."""
    shapes = [candidate.values.shape for candidate in candidates]
    for group in dict.fromkeys(variable.group for variable in variables if variable.group):
        holders = [v for v in variables if v.group == group and could_be_mask(v)]
        if len(holders) != len(candidates) or len(holders) < 2:
            continue
        vectors = [np.ravel(in_memory(holder.value)) for holder in holders]
        if any(len(set(vector)) < len(vector) or vector.min() < 0 for vector in vectors):
            continue
        for side in (False, True):
            fits = all(len(v) == shape[side] for v, shape in zip(vectors, shapes, strict=True))
            if fits and (not side) not in sides:
                return holders, [side] * len(candidates)
    return None


def _scattered(
    candidates: Sequence[Candidate],
    holders: Sequence[Variable],
    sides: Sequence[bool],
    n_labels: int | None,
    options: ReadOptions,
    scratch: Scratch,
) -> Dataset:
    vectors = [np.ravel(in_memory(holder.value)).astype(np.int64) for holder in holders]
    first = int(min(vector.min() for vector in vectors) > 0)
    n_samples = n_labels or int(max(vector.max() for vector in vectors)) + 1 - first
    if any(vector.max() - first >= n_samples for vector in vectors):
        raise InputError(f"{titles(holders)} has row numbers past the {n_samples} labels")
    parts = oriented(candidates, sides)
    mask = np.zeros((n_samples, len(vectors)), bool)
    for at, (part, vector) in enumerate(zip(parts, vectors, strict=True)):
        source = np.full(n_samples, -1)
        source[vector - first] = np.arange(len(vector))
        part.view = rearranged(scratch.shuffleable(part.view, part.source), source)
        part.ids = None
        mask[:, at] = source >= 0
    dataset = assemble(parts, IdRule(ReadOptions()), options, scratch)
    note = f"{titles(holders)} says which samples the rows of each view are"
    return dataset.replace(mask=mask & dataset.mask, notes=[*dataset.notes, note])


def _aligned(
    labels: np.ndarray, holder: Variable, dataset: Dataset, rule: IdRule, path: str
) -> np.ndarray:
    if holder.row_names is not None and dataset.ids.dtype.kind == "O":
        keys = np.array(rule(holder.row_names), object)
        refuse_repeats(keys, f"{path} ({holder.title})")
        rows = pd.Index(keys).get_indexer(pd.Index(dataset.ids))
        if (rows >= 0).any():
            return labels_at(labels, rows)
    if len(labels) != dataset.n_samples:
        raise InputError(
            f"{path} has {len(labels)} labels in {listed([holder.title])} for "
            f"{dataset.n_samples} samples; name others, or none, with --labels"
        )
    return labels
