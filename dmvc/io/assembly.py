"""From matrices to one data set: turned, named, stacked and joined."""

from collections.abc import Sequence

import numpy as np

from dmvc.data.dataset import Dataset
from dmvc.data.encoding import distinct_names, listed
from dmvc.data.views import View, rearranged, stacked, with_columns
from dmvc.errors import InputError
from dmvc.io.ids import IdRule
from dmvc.io.join import Part, comparable_ids, join, joined_labels, line_up, refuse_repeats
from dmvc.io.on_disk import Scratch
from dmvc.io.options import ReadOptions
from dmvc.io.orientation import Candidate
from dmvc.io.text.exports import without_summaries
from dmvc.io.text.side_files import read_names


def oriented(candidates: Sequence[Candidate], in_columns: Sequence[bool]) -> list[Part]:
    """Return matrices as views with samples in rows, and note which were turned."""
    parts = [
        without_summaries(c.part(side)) for c, side in zip(candidates, in_columns, strict=True)
    ]
    turned = dict.fromkeys(part.name for part, side in zip(parts, in_columns, strict=True) if side)
    if turned:
        parts[0].notes.insert(0, f"the samples are in the columns of {listed(turned)}")
    return parts


def assemble(parts: list[Part], rule: IdRule, options: ReadOptions, scratch: Scratch) -> Dataset:
    """Stack the parts that have one name, and join the views."""
    for part in parts:
        if part.ids is not None:
            part.ids = rule.apply(part.ids, part.source)
    names = dict.fromkeys(part.name for part in parts)
    views = [_stack([part for part in parts if part.name == name], scratch) for name in names]
    for view in views:
        _name_sides(view, rule, options)
    _prepare_for_join(views, scratch)
    return join(views, rule=rule.flag)


def _prepare_for_join(parts: Sequence[Part], scratch: Scratch) -> None:
    keyed = comparable_ids(parts)
    if not all(np.array_equal(ids, keyed[0]) for ids in keyed[1:]):
        for part in parts[1:]:
            part.view = scratch.shuffleable(part.view, part.source)


def _name_sides(part: Part, rule: IdRule, options: ReadOptions) -> None:
    """Give a view the ids and feature names that came in files of their own."""
    n_samples, width = part.view.shape
    path = options.of("ids", part.name)
    if path is not None:
        ids = read_names(str(path), n_samples, f"samples in view {part.name!r}", options)
        part.ids = rule.apply(np.array(ids, object), str(path))
        part.numbered = False
        refuse_repeats(part.ids, str(path))
    path = options.of("feature_names", part.name)
    if path is not None:
        names = read_names(str(path), width, f"features in view {part.name!r}", options)
        part.features = distinct_names(names)


def _stack(parts: list[Part], scratch: Scratch) -> Part:
    """Return the parts of one view as one: more samples, or else more features."""
    if len(parts) == 1:
        return parts[0]
    name = parts[0].name
    whole = Part(name, " + ".join(part.source for part in parts), None)
    for part in parts:
        if part.numbered:
            part.ids = None
    if len({part.ids is None for part in parts}) > 1:
        raise InputError(f"only some parts of view {name!r} have ids: {whole.source}")
    if len({part.features is None for part in parts}) > 1:
        raise InputError(f"only some parts of view {name!r} have a header: {whole.source}")
    columns = [{_column_of(feature) for feature in part.features or ()} for part in parts]
    if parts[0].features is None:
        is_beside = len({part.view.shape[1] for part in parts}) > 1
    else:
        is_beside = sum(map(len, columns)) == len(set().union(*columns))
    if is_beside:
        _side_by_side(whole, parts, scratch)
    else:
        _top_to_bottom(whole, parts, columns)
    way = "side by side" if is_beside else "top to bottom"
    whole.notes = [note for part in parts for note in part.notes]
    whole.notes.append(f"view {name!r}: {len(parts)} parts are stacked {way}")
    return whole


def _side_by_side(whole: Part, parts: list[Part], scratch: Scratch) -> None:
    _prepare_for_join(parts, scratch)
    ids, rows = line_up(
        parts, lambda: f"as parts of view {whole.name!r} they share no feature either"
    )
    views = [part.view for part in parts]
    whole.view = stacked(views if rows is None else list(map(rearranged, views, rows)), axis=1)
    whole.ids = ids
    whole.features = [feature for part in parts for feature in part.features or ()] or None
    whole.labels = joined_labels(parts, ids, rows)


def _top_to_bottom(whole: Part, parts: list[Part], columns: list[set[str]]) -> None:
    for part, own in zip(parts, columns, strict=True):
        lacking = sorted(set().union(*columns) - own)
        if lacking:
            raise InputError(
                f"{part.source} lacks {listed(lacking)}, unlike other parts of view {whole.name!r}"
            )
    features = list(dict.fromkeys(feature for part in parts for feature in part.features or ()))
    whole.view = stacked([_with_features(part, features) for part in parts], axis=0)
    whole.features = features or None
    whole.kind = parts[0].kind if len({part.kind for part in parts}) == 1 else None
    if parts[0].ids is not None:
        whole.ids = np.concatenate(comparable_ids(parts))
    if any(part.labels is not None for part in parts):
        labels = [
            np.full(part.view.shape[0], None) if part.labels is None else part.labels.astype(object)
            for part in parts
        ]
        whole.labels = np.concatenate(labels)


def _column_of(feature: str) -> str:
    """Return the column of an encoded category, ``column=value``, and any other name as it is."""
    return feature.partition("=")[0] or feature


def _with_features(part: Part, features: list[str]) -> View:
    if part.features is None or part.features == features:
        return part.view
    # A category that this part lacks is 0, or empty where its siblings are.
    position = {name: at for at, name in enumerate(part.features)}
    sibling = {_column_of(name): at for at, name in enumerate(part.features)}
    columns = [position.get(name, sibling[_column_of(name)]) for name in features]
    return with_columns(part.view, np.array(columns), np.array([f in position for f in features]))
