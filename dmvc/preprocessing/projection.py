"""Shorten wide embeddings once, so that every later step works on few columns.

A model's vectors fill far fewer directions than they have columns. The leading ones are kept until
the rest is noise or holds little, and then some more, in which a rare group that the sample lacked
still differs from the others.
"""

from dataclasses import dataclass

import numpy as np

from dmvc.compiled import kernel
from dmvc.runtime.serialization import stored_as

#: Fewer rows cannot show the directions, and more hardly change them.
_ROWS = (2000, 4096)
_MOST_AXES = 224
_SPARE_AXES = 32
_STEP = 16
#: The axes end where the next ones hold under this many times the mean variance of those left,
_NOISE = 1.2
#: or where under this share of the variance is left.
_NEGLIGIBLE = 0.05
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
    from sklearn.utils.extmath import randomized_svd  # Workers need not wait for scikit-learn.

    n, d = rows.shape
    most = min(_MOST_AXES, (d // 2 - _SPARE_AXES) // _STEP * _STEP)
    if n < _ROWS[0] or most < _STEP:
        return None
    rows = rows[: _ROWS[1]]
    length = np.sqrt(np.vdot(rows, rows) / len(rows))
    X = (rows / length).astype(np.float32)
    # Noise looks like structure in the rows that the axes come from, so others measure them.
    held_out = X[::4] - X[::4].mean(axis=0)
    others = np.delete(X, slice(None, None, 4), axis=0)
    axes = randomized_svd(others, most + _SPARE_AXES, n_iter=2, random_state=0)[2].T
    variances = np.square(held_out @ axes).sum(axis=0) / np.square(held_out).sum()
    for count in range(_STEP, most + 1, _STEP):
        left = 1 - variances[:count].sum()
        is_noise = variances[count : count + _STEP].mean() < _NOISE * left / (d - count)
        if is_noise or left < _NEGLIGIBLE or count == _MOST_AXES:
            whole = np.rint(_AXIS_STEPS * axes[:, : count + _SPARE_AXES])
            return Projection(np.ascontiguousarray(whole), float(_AXIS_STEPS * length))
    return None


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
