"""Shorten wide embeddings once, so that every later step works on few columns.

A model's vectors fill far fewer directions than they have columns. The leading ones are kept until
they find the neighbours that all columns find. Where the rest is noise before that, they end there,
but for a few in which a rare group that the sample lacked still differs from the others.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from dmvc.compiled import kernel
from dmvc.data.views import unit_rows
from dmvc.preprocessing.axes import leading_axes
from dmvc.runtime.serialization import stored_as

#: Fewer rows cannot show the directions, and more hardly change them.
_ROWS = (2000, 4096)
_TESTED_ROWS = 256
_WIDTHS = (48, 64, 80, 96, 128, 160, 192, 256)
_SPARE_AXES = 32
#: So many axes or more are enough if the nearest row by all columns is this share as near as their
#: own nearest. Fewer still find the nearest, but blur fine topics.
_AMPLE_WIDTH = 128
_KEPT_NEARNESS = 0.985
#: In noise, the nearest row is at most this many times as near as chance makes it.
_NOISE = 1.05
#: Rounded to these lengths, rows and axes have exact float32 products, the same in any block.
_ROW_STEPS = 2048
_AXIS_STEPS = 4096


@stored_as("axes unit")
@dataclass(frozen=True)
class Projection:
    """Takes a row x to ``x @ axes / unit``."""

    #: Features x axes, orthogonal, in whole numbers.
    axes: np.ndarray
    #: The length of an axis times that of a typical row.
    unit: float

    def __call__(self, rows: np.ndarray, fill: np.ndarray) -> np.ndarray:
        """Return the float64 coordinates of dense rows, whose empty cells count as `fill`."""
        whole = np.empty(rows.shape, np.float32)
        lengths = np.empty(len(rows))
        floats = np.ascontiguousarray(rows, np.result_type(rows.dtype, np.float32))
        _round(floats, fill, whole, lengths)
        return (whole @ self.axes) * (lengths / (_ROW_STEPS * self.unit))[:, None]

    def restore(self, coordinates: np.ndarray) -> np.ndarray:
        """Return the rows, up to a factor, that have these coordinates and nothing else."""
        return coordinates @ self.axes.T / _AXIS_STEPS


def learn_projection(rows: np.ndarray) -> Projection | None:
    """Learn from shuffled rows (n, d). None says that it would not halve their width."""
    n, d = rows.shape
    widths = [width for width in _WIDTHS if width <= d // 2]
    if n < _ROWS[0] or not widths:
        return None
    rows = rows[: _ROWS[1]]
    length = np.sqrt(np.vdot(rows, rows) / len(rows))
    X = (rows / length).astype(np.float32)
    # Noise looks like structure in the rows that the axes come from, so others test them.
    axes = leading_axes(X[_TESTED_ROWS:], widths[-1])
    width = _least_width(unit_rows(X - X.mean(axis=0)), axes, widths)
    if width is None:
        return None
    whole = np.rint(_AXIS_STEPS * axes[:, :width])
    return Projection(np.ascontiguousarray(whole), float(_AXIS_STEPS * length))


def _least_width(X: np.ndarray, axes: np.ndarray, widths: list[int]) -> int | None:
    """Return how many axes lose nothing by which the first unit rows find their nearest other."""
    coordinates = X @ axes
    # The products, and the squared lengths, in the directions that are not yet taken.
    rest = _products(X)
    squares = np.ones(len(X), np.float32)
    truly_nearest = rest.argmax(axis=1)
    # Blom's estimate of the highest of so many standard normal values.
    by_chance = ndtri((rest.shape[1] - 0.375) / (rest.shape[1] + 0.25))
    n_taken = 0
    for width in widths:
        taken = coordinates[:, n_taken : width - _SPARE_AXES]
        n_taken = width - _SPARE_AXES
        rest -= _products(taken)
        squares -= np.vecdot(taken, taken)
        scales = squares.clip(1e-6) ** -0.5
        highest = (rest * scales[_TESTED_ROWS:]).max(axis=1) * scales[:_TESTED_ROWS]
        # The cosines of noise in m directions have the deviation 1 / sqrt(m).
        if highest.mean() <= _NOISE * by_chance / (X.shape[1] - n_taken) ** 0.5:
            return width
        if width >= _AMPLE_WIDTH:
            cosine = _products(unit_rows(coordinates[:, :width].copy()))
            kept = cosine[np.arange(_TESTED_ROWS), truly_nearest]
            if kept.sum() >= _KEPT_NEARNESS * cosine.max(axis=1).sum():
                return width
    return None


def _products(X: np.ndarray) -> np.ndarray:
    return X[:_TESTED_ROWS] @ X[_TESTED_ROWS:].T


@kernel
def _round(rows: np.ndarray, fill: np.ndarray, whole: np.ndarray, lengths: np.ndarray) -> None:
    for i in range(len(rows)):
        squares = 0.0
        for j in range(rows.shape[1]):
            value = np.float64(rows[i, j]) if rows[i, j] == rows[i, j] else fill[j]
            squares += value * value
        lengths[i] = length = squares**0.5
        factor = _ROW_STEPS / length if length > 0 else 0.0
        for j in range(rows.shape[1]):
            value = np.float64(rows[i, j]) if rows[i, j] == rows[i, j] else fill[j]
            whole[i, j] = np.rint(value * factor)
