"""Simulate missing views. In every mask True means observed, and every sample keeps a view."""

import numpy as np

from dmvc.errors import InputError

_SWEEPS = 8


def random_mask(n_samples: int, n_views: int, rate: float, seed: int) -> np.ndarray:
    """Return a mask in which each view loses exactly ``round(rate * n_samples)`` samples.

    Parameters
    ----------
    n_samples, n_views : int
    rate : float
        From 0 to ``1 - 1 / n_views``, where every sample is left with one view.
    seed : int

    Returns
    -------
    ndarray of bool, of shape (n_samples, n_views)
        True where a sample has a view. It is a uniform draw, by Gibbs sampling, from all such
        masks in which every sample keeps a view.
    """
    most = n_samples * (n_views - 1) // n_views
    if not 0 <= rate <= 1 or round(rate * n_samples) > most:
        raise InputError(
            f"missing rate {rate} is impossible: every sample keeps one of its {n_views} views, "
            f"so the rate runs from 0 to {most * 10_000 // n_samples / 10_000:g}"
        )
    rng = np.random.default_rng(seed)
    lost = round(rate * n_samples)
    # Laid end to end around a circle, the views' kept samples cover everyone.
    mask = np.zeros((n_views, n_samples), bool)
    for v, kept in enumerate(mask):
        kept[(v * (n_samples - lost) + np.arange(n_samples - lost)) % n_samples] = True
    count = mask.sum(axis=0, dtype=np.int32)
    for _ in range(_SWEEPS if lost else 0):
        for kept in mask:
            count -= kept
            kept[:] = True
            kept[rng.choice(np.flatnonzero(count), lost, replace=False, shuffle=False)] = False
            count += kept
    return mask.T[rng.permutation(n_samples)]
