"""What a data set holds, and how an estimator would treat it, without fitting it."""

from typing import Any

import numpy as np
import pandas as pd

from dmvc.data.dataset import Dataset
from dmvc.data.views import Matrix, View, is_sparse, iter_pieces, row_bytes, take_rows
from dmvc.errors import InputError
from dmvc.preprocessing.assays import resolve_assays
from dmvc.preprocessing.categories import (
    COUNTED_ROWS,
    Questions,
    learn_questions,
    may_be_categories,
)
from dmvc.preprocessing.columns import varying_columns
from dmvc.preprocessing.empty_cells import learn_empty_cells
from dmvc.preprocessing.hashing import hash_rows
from dmvc.preprocessing.kinds import looks_like_raw_counts
from dmvc.preprocessing.learning import learn_preparation
from dmvc.preprocessing.sample import feature_limits, preparations_for
from dmvc.preprocessing.schema import Schema

_MOST_ROWS = 4096
_MOST_BYTES = 2**26
_MOST_PATTERNS = 12
_EXAMPLES = 3
_WORDS = {
    "continuous": "continuous (z-scores)",
    "components": "components (one scale for all)",
    "embedding": "embedding (cosines, as they are)",
    "bits": "bits (unpacked, centred)",
    "counts": "counts (depth-normalised, logged)",
    "tfidf": "tfidf (sparse counts)",
    "none": "none (sparse, signed)",
    "binary": "binary (present or absent)",
    "categories": "categories (answers, by how common their combination is)",
    "distances": "distances (between samples, as coordinates)",
    "similarities": "similarities (between samples, as coordinates)",
    "rna": "rna (depth-normalised, logged, PCA)",
    "adt": "adt (centred log ratio, PCA)",
    "atac": "atac (tf-idf, LSI less the depth)",
    "lsi": "lsi (tf-idf, LSI)",
    "pca": "pca (z-scores, PCA)",
}


def treatments(data: Dataset, preprocess: Any = "auto", max_features: Any = None) -> list[str]:
    """Return, per view, the preparation that a fit with these parameters uses, from some rows."""
    names = data.view_names
    samples = []
    for view, present in zip(data.views, data.mask.T, strict=True):
        observed = np.flatnonzero(present)
        count = min(_MOST_ROWS, max(_MOST_BYTES // row_bytes(view), 64), len(observed))
        rows = take_rows(view, observed[np.arange(count) * len(observed) // max(count, 1)])
        # Files are often sorted by class, and some tests look at the first rows only.
        samples.append(rows[np.random.default_rng(0).permutation(rows.shape[0])])
    kinds = resolve_assays(
        samples, data.mask.sum(axis=0), names, preparations_for(preprocess, data)
    )
    n_batches = len(Schema.of(data).batches)
    limits = feature_limits(max_features, names)
    questions = _questions(data, samples, kinds, limits)
    return [
        _treatment(samples[v], kinds[v], limits[v], n_batches, questions.get(v))
        for v in range(data.n_views)
    ]


def _questions(
    data: Dataset, samples: list[Matrix], kinds: list[str], limits: list[int | None]
) -> dict[int, Questions | None]:
    """Learn the questions of the views of categories, from the same rows of them all."""
    chosen = [v for v, each in enumerate(samples) if may_be_categories(each, kinds[v], limits[v])]
    if not chosen:
        return {}
    rows = np.flatnonzero(data.mask[:, chosen].any(axis=1))
    hashes = sum(
        np.concatenate([hash_rows(piece, v) for _, piece in iter_pieces(view)]) * data.mask[:, v]
        for v, view in enumerate(data.views)
        if v in chosen
    )
    repeats = 1 - len(np.unique(np.asarray(hashes)[rows])) / max(len(rows), 1)
    rows = rows[:: len(rows) // COUNTED_ROWS + 1]
    views = [take_rows(data.views[v], rows) for v in chosen]
    mask = data.mask[rows][:, chosen]
    found = learn_questions(views, mask, [kinds[v] for v in chosen], repeats)
    return dict(zip(chosen, found, strict=True))


def _treatment(
    rows: Matrix, kind: str, limit: int | None, n_batches: int, questions: Questions | None
) -> str:
    if not len(varying_columns(rows)):
        return "ignored (nothing varies)"
    everyone = np.ones((rows.shape[0], 1), bool)
    empty_cells = learn_empty_cells([rows], everyone, [not questions])
    if empty_cells:
        rows = empty_cells.filled([rows], everyone)[0][:]
    try:
        batch = np.full(rows.shape[0], -1)
        learned = learn_preparation(rows, kind, batch, n_batches, limit, questions=questions)
    except InputError as error:
        return f"refused ({error})"
    text = "none (as it is)" if kind == "none" else _WORDS[learned.kind]
    if learned.reduction:
        if learned.kind == "rna" and learned.reduction.normalisation.recipe == "given":
            text = "rna (logged already, PCA)"
        elif learned.kind == "counts":
            text = _WORDS["rna"].replace("rna", "counts")
    if len(learned.selected) < len(learned.varying):
        text += f"; {len(learned.selected):,} features"
    if kind == "auto" and learned.kind == "continuous" and looks_like_raw_counts(rows):
        text += "; looks like raw counts"
    return text


def summarize(dataset: Dataset, **preparing: Any) -> dict[str, Any]:
    """Return facts about a data set as plain lists and dicts. It streams through the views.

    `preparing` may hold an estimator's ``preprocess`` and ``max_features``.
    """
    mask = dataset.mask
    labels = dataset.labels
    views = [
        {
            "name": name,
            "n_features": view.shape[1],
            "n_observed": int(observed.sum()),
            "sparse": is_sparse(view),
            "treatment": treatment,
            "first_features": None if features is None else list(features[:_EXAMPLES]),
            **_oddities(view, observed),
        }
        for name, view, observed, features, treatment in zip(
            dataset.view_names,
            dataset.views,
            mask.T,
            dataset.feature_names,
            treatments(dataset, **preparing),
            strict=True,
        )
    ]
    packed = np.ascontiguousarray(np.packbits(mask, axis=1))
    _, firsts, counts = np.unique(
        packed.view(f"V{packed.shape[1]}").ravel(), return_index=True, return_counts=True
    )
    patterns = mask[firsts]
    return {
        "n_samples": dataset.n_samples,
        "first_ids": [str(key) for key in dataset.ids[:_EXAMPLES]],
        "n_complete": int(counts[patterns.all(axis=1)].sum()),
        "n_without_views": int(counts[~patterns.any(axis=1)].sum()),
        "n_labelled": 0 if labels is None else int(pd.notna(labels).sum()),
        "n_classes": None if labels is None else len(pd.factorize(labels)[1]),
        "views": views,
        "overlap": ((patterns.T * counts.astype(float)) @ patterns).astype(int).tolist(),
        "n_patterns": len(counts),
        "patterns": [
            {"observed": patterns[at].tolist(), "n_samples": int(counts[at])}
            for at in np.argsort(-counts, kind="stable")[:_MOST_PATTERNS]
        ],
        "notes": dataset.notes,
    }


def _oddities(view: View, observed: np.ndarray) -> dict[str, int]:
    """Count what is empty or constant among the observed rows."""
    low, high = np.full((2, view.shape[1]), np.nan)
    filled = np.zeros(view.shape[1], np.int64)
    empty_cells = zero_rows = 0
    for start, piece in iter_pieces(view):
        rows = piece[observed[start : start + piece.shape[0]]].astype(float)
        zero_rows += int(((rows != 0).sum(axis=1) == 0).sum())
        if is_sparse(rows):
            empty_cells += int(np.isnan(rows.data).sum())
            np.fmin.at(low, rows.indices, rows.data)
            np.fmax.at(high, rows.indices, rows.data)
            np.add.at(filled, rows.indices, 1)
        elif len(rows):
            empty_cells += int(np.isnan(rows).sum())
            low = np.fmin(low, np.fmin.reduce(rows))
            high = np.fmax(high, np.fmax.reduce(rows))
    if is_sparse(view):
        zeros = np.where(filled < observed.sum(), 0, np.nan)
        low = np.fmin(low, zeros)
        high = np.fmax(high, zeros)
    return {
        "n_empty_cells": empty_cells,
        "n_constant_features": int((~(low < high)).sum()),
        "n_zero_rows": zero_rows,
    }
