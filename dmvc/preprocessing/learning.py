"""Learn a view's `Preparation` from a sample of its rows."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from dmvc.data.views import (
    Matrix,
    View,
    are_nearly_parallel,
    from_pieces,
    is_sparse,
)
from dmvc.errors import InputError
from dmvc.preprocessing.batches import learn_correction, without_tiny_batches
from dmvc.preprocessing.categories import Questions
from dmvc.preprocessing.columns import (
    column_means,
    columns_at,
    moments,
    nonzero_sizes,
    pieces_of,
    unit_of,
    varying_columns,
    with_fill,
)
from dmvc.preprocessing.kinds import (
    ASSAYS,
    CENTRED,
    EMBEDDINGS,
    PAIRWISE,
    REDUCED,
    SPARSE_SHARE,
    are_bytes,
    are_often_negative,
    are_unit,
    kind_of,
)
from dmvc.preprocessing.pairwise import learn_coordinates, pairwise_normalisation
from dmvc.preprocessing.preparation import Features, Preparation
from dmvc.preprocessing.projection import learn_projection
from dmvc.preprocessing.reduction import (
    N_COMPONENTS,
    PROBED_ROWS,
    falls,
    learn_normalisation,
    learn_reduction,
    shrinkage,
    whitened_relevance,
)

#: With fewer samples than this in all, batches of components are only centred.
_FEWEST_FOR_GROUPS = 200

#: ``more_rows(features, rows' mean non-zero features)`` returns the features and the batches of a
#: larger sample, or None if it has no more rows.
MoreRows = Callable[[Callable[[Matrix], Matrix], float], tuple[Matrix, np.ndarray] | None]


def learn_preparation(
    rows: View,
    kind: str,
    batch: np.ndarray,
    n_batches: int = 0,
    max_features: int | None = None,
    clip: bool = True,
    more_rows: MoreRows | None = None,
    questions: Questions | None = None,
) -> Preparation:
    """Learn a view's preparation from a sample of its observed rows.

    Parameters
    ----------
    rows : view
        The sample, which is read a piece at a time. At least one of its columns must vary.
    kind : str
        One of `PREPARATIONS`, or what `resolve_assays` made of it.
    batch : ndarray of int
        Each row's batch, below `n_batches`, or -1.
    n_batches : int
        The number of batches.
    max_features : int, optional
        Keep only this many columns, those that vary most after any logarithm.
    clip : bool
        Whether to limit outlying cells before taking z-scores.
    more_rows : callable, optional
        Reads a larger sample for a reduction.
    questions : Questions, optional
        What `learn_questions` has found, which makes the view one of categories.
    """
    if questions or kind == "categories":
        return _as_categories(rows, questions, batch, n_batches, max_features)
    varying = varying_columns(rows)
    fill = column_means(rows)[varying]

    def filled(piece: Matrix) -> Matrix:
        return with_fill(columns_at(piece, varying), fill)

    by_piece = [((x != 0).sum(), x.min(), abs(x).sum(axis=1)) for x in pieces_of(rows, filled)]
    nonzero, least, totals = zip(*by_piece, strict=True)
    mostly_zero = sum(nonzero) < (1 - SPARSE_SHARE) * (rows.shape[0] * len(varying))
    if kind in ASSAYS and min(least) < 0:
        raise InputError(
            f"it has negative values, so it is no longer counts that {kind!r} could prepare; "
            "give the counts, or prepare it as 'pca'"
        )
    if kind == "distances" and min(least) < -1e-6 * np.median(fill):
        raise InputError("it has negative values, so it may be 'similarities' but no 'distances'")
    if kind == "bits" and not are_bytes(rows):
        raise InputError("'bits' takes whole numbers from -128 to 255, as np.packbits gives")
    is_declared = kind not in ("auto", "scaled")
    if not is_declared:
        is_signed = min(least) < 0 and are_often_negative(rows)
        kind = kind_of(rows, varying, fill, mostly_zero, is_signed, kind == "scaled")
        kind = "lsi" if kind == "tfidf" and n_batches > 1 else kind
    if kind in PAIRWISE and max_features is not None and max_features < len(varying):
        raise InputError(f"its columns are samples, so {kind!r} takes no max_features")
    if kind in ("tfidf", "lsi", "binary"):
        # These are not centred, so it is 0 that adds nothing to a cosine.
        fill = np.zeros(len(varying))
    has_own_unit = kind in ("tfidf", "lsi", "similarities") or (
        kind == "counts" and not is_declared
    )
    unit = unit_of(nonzero_sizes(rows, varying)) if has_own_unit else 1.0
    # Z-scores of rare counts are noise until they are reduced.
    if kind in REDUCED or (kind == "counts" and mostly_zero and len(varying) > 2 * N_COMPONENTS):
        if kind in PAIRWISE:
            normalisation = pairwise_normalisation(rows, filled, kind, unit, mostly_zero)
        else:
            normalisation = learn_normalisation(rows, filled, kind, max_features, unit)
        features = Features(varying, fill, normalisation)
        X = from_pieces(pieces_of(rows, features), ())
        X, batch = (more_rows and more_rows(features, X.nnz / X.shape[0])) or (X, batch)
        learn = learn_coordinates if kind in PAIRWISE else learn_reduction
        reduction = learn(normalisation, X)
        learned = Preparation(kind, varying, fill, normalisation.selected, False)
        return _as_components(
            replace(learned, reduction=reduction), reduction.project(X), batch, n_batches
        )
    keeps_sparse = kind in ("tfidf", "binary") or (kind == "none" and bool(mostly_zero))
    depth = float(np.mean(np.concatenate(totals))) if kind == "counts" else 0.0
    learned = Preparation(
        kind, varying, fill, np.arange(len(varying)), keeps_sparse, depth, unit=unit
    )
    if max_features is not None and max_features < len(varying):
        learned = replace(learned, selected=_most_variable(learned, rows, max_features))
    values = learned.transformed(rows)
    if kind == "tfidf":
        documents = (values != 0).sum(axis=0)
        return replace(learned, factors=np.log((1 + values.shape[0]) / (1 + documents)) + 1)
    if kind in EMBEDDINGS:
        return _as_embedding(learned, values, batch, n_batches)
    if kind == "components":
        return _as_components(learned, values, batch, n_batches)
    if kind in CENTRED:
        return replace(learned, **_standardisation(values, batch, n_batches, clip))
    return learned


def _as_categories(
    rows: View, questions: Questions | None, batch: np.ndarray, n_batches: int, limit: int | None
) -> Preparation:
    """Centre the features of the answers. Z-scores would let a rare answer outweigh the rest."""
    if not questions:
        raise InputError("it has too many different values to be answers to questions")
    columns = questions.columns
    if limit is not None and limit < len(columns):
        raise InputError("'categories' takes no max_features; leave columns out when reading them")
    found = _standardisation(questions.features(rows[:]), batch, n_batches, clip=False)
    found["factors"] = np.ones(len(found["factors"]))
    fill = column_means(rows)[columns]
    selected = np.arange(len(columns))
    return Preparation("categories", columns, fill, selected, False, questions=questions, **found)


def _as_embedding(
    learned: Preparation, values: np.ndarray, batch: np.ndarray, n_batches: int
) -> Preparation:
    """Leave unit vectors as they are, but for their batches' offsets, and centre all others.

    Wide ones are projected first. Nearly parallel ones are centred too.
    """
    is_unit = learned.kind == "embedding" and are_unit(values) and not are_nearly_parallel(values)
    projection = learn_projection(values) if learned.kind == "embedding" else None
    if projection:
        learned = replace(learned, projection=projection)
        values = projection(values, learned.fill[learned.selected])
    if is_unit and not n_batches:
        return learned
    found = _standardisation(values, batch, n_batches, clip=False)
    if is_unit:
        found["centres"] = found["centres"] - found["centres"][-1]
    found["factors"] = np.ones(values.shape[1])
    return replace(learned, **found)


def _as_components(
    learned: Preparation, values: np.ndarray, batch: np.ndarray, n_batches: int
) -> Preparation:
    """Centre components, give all of them one scale, and learn to correct their batches.

    They are not clipped, since a rare group often is the tail of one component.
    """
    by_group = n_batches > 1 and len(values) >= _FEWEST_FOR_GROUPS
    found = _standardisation(values, batch, n_batches, clip=False)
    scaled = found["factors"] > 0
    if not scaled.any():
        return replace(learned, **found)
    weights = scaled.astype(float)
    deviations = np.divide(1, found["factors"], out=np.zeros(len(scaled)), where=scaled)
    if not learned.reduction and len(deviations) > 1 and falls(deviations):
        weights = shrinkage((deviations / deviations.max()) ** 2)
        deviations *= weights
    elif not learned.reduction:
        Z = (values - found["centres"][batch])[:PROBED_ROWS] * found["factors"]
        relevance = whitened_relevance(Z)
        if relevance is not None:
            weights = relevance * found["factors"]
            deviations = relevance
    largest = deviations.max()
    found["factors"] = weights / (largest * np.sqrt(np.mean((deviations[scaled] / largest) ** 2)))
    if by_group:
        found["centres"] = found["centres"][-1:]
        Z = (values - found["centres"]) * found["factors"]
        found["correction"] = learn_correction(Z, batch, n_batches)
    return replace(learned, **found)


def _standardisation(values: np.ndarray, batch: np.ndarray, n_batches: int, clip: bool) -> dict:
    low, high = np.full((2, values.shape[1]), [[-np.inf], [np.inf]])
    if clip:
        lower, upper = np.quantile(np.sort(values.T, axis=1), [0.02, 0.98], axis=1)
        apart = upper > lower
        low[apart] = (lower - (upper - lower) / 2)[apart]
        high[apart] = (upper + (upper - lower) / 2)[apart]
        np.clip(values, low, high, out=values)
    centres = np.tile(values.mean(axis=0), (n_batches + 1, 1))
    batch = without_tiny_batches(batch)
    for code in np.unique(batch[batch >= 0]):
        centres[code] = values[batch == code].mean(axis=0)
    span = np.ptp(values, axis=0)
    # Dividing by the span first keeps the squares of very large or small units finite.
    relative = ((values - centres[batch]) / np.where(span > 0, span, 1)).std(axis=0)
    factors = np.divide(
        1, relative * span, out=np.zeros_like(span), where=relative * (span > 0) > 1e-9
    )
    return {"low": low, "high": high, "centres": centres, "factors": factors}


def _most_variable(learned: Preparation, rows: View, count: int) -> np.ndarray:
    variance = moments(rows, replace(learned, keeps_sparse=is_sparse(rows)).transformed_piece)[1]
    return np.sort(np.argsort(-variance, kind="stable")[:count])
