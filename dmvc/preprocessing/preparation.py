"""Turn a view's raw rows into unit vectors whose cosines measure similarity."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import sparse

from dmvc.data.views import (
    Matrix,
    View,
    from_pieces,
    piece_rows,
    scale_rows,
    to_dense,
    unit_rows,
)
from dmvc.preprocessing.batches import BatchCorrection
from dmvc.preprocessing.categories import Questions
from dmvc.preprocessing.columns import (
    columns_at,
    moments,
    pieces_of,
    with_fill,
)
from dmvc.preprocessing.kinds import (
    CENTRED,
)
from dmvc.preprocessing.mapping import NewBatches
from dmvc.preprocessing.projection import Projection
from dmvc.preprocessing.reduction import (
    Reduction,
)
from dmvc.runtime.serialization import stored_as

#: An extra column of this value keeps distances meaningful in narrow views once rows are scaled.
_CONSTANT = dict.fromkeys(CENTRED, 3.0) | {"binary": 1.0, "categories": 1.0}
#: Too small to change a cosine, this one keeps how much of an embedding its projection holds.
_LENGTH_MARK = 0.01


def _nothing() -> np.ndarray:
    return np.zeros(0)


@stored_as(
    "kind varying fill selected keeps_sparse depth low high centres factors nuisance flattening "
    "reduction correction unit placeholders questions new_batches projection"
)
@dataclass(frozen=True)
class Preparation:
    """What was learned about one view. Arrays after `fill` cover the `selected` columns only."""

    kind: str
    #: The view's columns that vary.
    varying: np.ndarray
    #: Their means, or zeros, which stand in for the empty cells that have no estimate.
    fill: np.ndarray
    #: The varying columns that are used.
    selected: np.ndarray
    keeps_sparse: bool
    #: The row total that counts are scaled to.
    depth: float = 0.0
    low: np.ndarray = field(default_factory=_nothing)
    high: np.ndarray = field(default_factory=_nothing)
    #: One row per batch, and a last one for samples of no known batch.
    centres: np.ndarray = field(default_factory=_nothing)
    factors: np.ndarray = field(default_factory=_nothing)
    #: The directions to `damp`, which are learned later.
    nuisance: np.ndarray = field(default_factory=_nothing)
    #: A factor for the constant column, which is learned with them.
    flattening: float = 1.0
    #: If given, it replaces the columns by components, which the arrays above then cover.
    reduction: Reduction | None = None
    #: If given, it removes the batches' effects from the standardised values.
    correction: BatchCorrection | None = None
    #: The value that counts as 1 in a logarithm, which frees the result from the view's units.
    unit: float = 1.0
    #: The hashes of rows that stand for "not measured"; see `find_placeholders`.
    placeholders: np.ndarray = field(default_factory=_nothing)
    #: Of categories. Their features replace the columns, and the arrays above cover those.
    questions: Questions | None = None
    #: Only while a query with new batches is prepared.
    new_batches: NewBatches | None = None
    #: Of a wide embedding. Its coordinates replace the columns, and the arrays above cover those.
    projection: Projection | None = None

    @property
    def constant(self) -> float:
        """The value of the last column before rows are scaled, or 0 if there is no such column."""
        return _LENGTH_MARK if self.projection else _CONSTANT.get(self.kind, 0) * self.flattening

    def apply(self, rows: View, batch: np.ndarray, evidence: np.ndarray | None = None) -> Matrix:
        """Return observed rows as float64 unit vectors. `batch` is -1 where unknown.

        `evidence` is that of all views of categories about the rows' latent classes.
        """
        values: Matrix
        if self.questions:
            values = self.questions.features(rows[:], evidence)
        else:
            values = self.transformed(rows)
        if self.new_batches:
            batch = self.new_batches.apply(values, batch)
        if len(self.centres):
            np.clip(values, self.low, self.high, out=values)
            values -= self.centres[batch] if len(self.centres) > 1 else self.centres
            values *= self.factors
            if self.correction:
                self.correction.apply(values, batch)
        elif len(self.factors):
            values.data *= self.factors[values.indices]
        if self.constant:
            constant = np.full((values.shape[0], 1), self.constant)
            if self.keeps_sparse:
                values = sparse.hstack([values, sparse.csr_array(constant)], format="csr")
            else:
                values = np.hstack([values, constant])
        return damp(unit_rows(values), self.nuisance)

    def standardised(self, prepared: np.ndarray) -> np.ndarray:
        """Undo the last steps of `apply` for dense rows: the damping, and the scaling to length 1.

        Without a constant column, the length is lost.
        """
        B = self.nuisance
        if len(B):
            prepared = prepared + prepared @ B.T @ np.linalg.solve(np.eye(len(B)) - B @ B.T, B)
        if not self.constant:
            return prepared
        return self.constant * prepared[:, :-1] / prepared[:, -1:]

    def for_duplicates(self, rows: View) -> "Preparation":
        """Return the preparation with z-scores of these rows that do not magnify slight noise.

        In a column that is nearly always 0, clipping leaves little but the noise of near copies.
        So nothing is clipped, and such a column is not scaled up far beyond the typical one.
        The constant column is as long as a row, or a group far out would lie at no wider an angle
        from the other samples than they do from each other.
        """
        if not np.isfinite(self.high).any():
            return self
        variance = moments(rows, lambda piece: self.transformed_piece(piece) * self.factors)[1]
        factors = self.factors / np.sqrt(np.maximum(variance, 1))
        n_zeros = sum(pieces_of(rows, lambda x: (self.transformed_piece(x) == 0).sum(axis=0)))
        is_rare = 2 * n_zeros > rows.shape[0]
        factors[is_rare] = np.minimum(factors[is_rare], 4 * np.median(factors))
        unbounded = np.full(len(factors), np.inf)
        flattening = max(len(factors) ** 0.5 / (self.constant or np.inf), 1) * self.flattening
        return replace(self, low=-unbounded, high=unbounded, factors=factors, flattening=flattening)

    def in_features(self, prepared: np.ndarray) -> np.ndarray:
        """Return prepared rows with one column per selected feature."""
        if self.reduction:
            return self.reduction.restore(prepared[:, :-1])
        if self.projection:
            return self.projection.restore(prepared[:, :-1])
        if self.kind == "bits":
            return prepared.reshape(len(prepared), len(self.selected), 8).mean(axis=2)
        return prepared[:, : len(self.selected)]

    def transformed(self, rows: View) -> Matrix:
        """Return the selected columns or the components, before they are centred and scaled."""
        if rows.shape[0] <= piece_rows(rows):
            return self.transformed_piece(rows[:])
        # Only the selected columns of many rows are ever held in float64.
        shape = (rows.shape[0], self.transformed_piece(rows[:1]).shape[1])
        return from_pieces(pieces_of(rows, self.transformed_piece), shape)

    def transformed_piece(self, rows: Matrix) -> Matrix:
        """Return `transformed` of rows that are in memory."""
        if self.reduction:
            features = Features(self.varying, self.fill, self.reduction.normalisation)
            return self.reduction.project(features(rows))
        if self.projection:
            values = to_dense(columns_at(rows, self.varying[self.selected]))
            return self.projection(values, self.fill[self.selected])
        if self.kind == "counts":
            values = with_fill(columns_at(rows, self.varying), self.fill)
            total = abs(values).sum(axis=1)
            scale_rows(values, self.depth / np.where(total > 0, total, 1))
            values = columns_at(values, self.selected)
        else:
            values = with_fill(
                columns_at(rows, self.varying[self.selected]), self.fill[self.selected]
            )
        values = sparse.csr_array(values) if self.keeps_sparse else to_dense(values)
        cells: Matrix = values.data if self.keeps_sparse else values
        if self.kind in ("counts", "tfidf"):
            np.copysign(np.log1p(np.abs(cells) / self.unit), cells, out=cells)
        elif self.kind == "binary":
            cells[:] = cells != 0
        elif self.kind == "bits":
            # Signed bytes differ from unsigned ones in their first bit alone, which is centred.
            return np.unpackbits(values.astype(np.int64).astype(np.uint8), axis=1).astype(float)
        return values


@dataclass(frozen=True)
class Features:
    """Turns raw rows into what a reduction starts from. Tasks run it, so it is no closure."""

    varying: np.ndarray
    fill: np.ndarray
    normalise: Callable[[Matrix], Matrix]

    def __call__(self, rows: Matrix) -> sparse.csr_array:
        """Return float32 features."""
        return self.normalise(with_fill(columns_at(rows, self.varying), self.fill)).astype(
            np.float32
        )


def damp(rows: Matrix, directions: np.ndarray) -> Matrix:
    """Take ``B'B x`` from each unit row x, and scale it to length 1 again."""
    if not len(directions):
        return rows
    damped = (rows @ directions.T) @ directions
    return unit_rows(np.subtract(rows, damped, out=damped))
