"""Simulate missing views. In every mask True means observed, and every sample keeps a view."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import maximum_flow

from dmvc.errors import InputError

_SWEEPS = 8


def random_mask(n_samples: int, n_views: int, rate: float, seed: int) -> np.ndarray:
    """Return a mask in which each view loses exactly ``round(rate * n_samples)`` samples.

    Parameters
    ----------
    n_samples, n_views : int
    rate : float
        From 0 to ``1 - 1 / n_views``, where every sample is left with one view. Close to that end,
        the number is rounded down where rounding up would leave a sample with none.
    seed : int

    Returns
    -------
    ndarray of bool, of shape (n_samples, n_views)
        True where a sample has a view. It is a uniform draw, by Gibbs sampling, from all such
        masks in which every sample keeps a view.
    """
    most = n_samples * (n_views - 1) // n_views
    if not 0 <= rate <= 1 or (round(rate * n_samples) > most and rate > 1 - 1 / n_views + 1e-9):
        raise InputError(
            f"missing rate {rate} is impossible: every sample keeps one of its {n_views} views, "
            f"so the rate runs from 0 to {(n_views - 1) * 10_000 // n_views / 10_000:g}"
        )
    rng = np.random.default_rng(seed)
    lost = min(round(rate * n_samples), most)
    # Laid end to end around a circle, the views' kept samples cover everyone.
    mask = np.zeros((n_views, n_samples), bool)
    for v, kept in enumerate(mask):
        kept[(v * (n_samples - lost) + np.arange(n_samples - lost)) % n_samples] = True
    if lost:
        _gibbs_sample(mask, np.ones_like(mask), [lost] * n_views, rng)
    return mask.T[rng.permutation(n_samples)]


def can_lose(observed: np.ndarray, lost: np.ndarray) -> bool:
    """Tell whether view v can lose ``lost[v]`` samples, and leave no view or sample empty."""
    return _reserve(observed, lost) is not None


def lose(
    observed: np.ndarray, lost: np.ndarray, rng: np.random.Generator, odds: np.ndarray | None = None
) -> np.ndarray:
    """Return a mask in which view v has lost exactly ``lost[v]`` of its samples.

    Parameters
    ----------
    observed : ndarray of bool, of shape (n_samples, n_views)
        What there is to lose. `can_lose` must hold.
    lost : ndarray of int, of shape (n_views,)
    rng : Generator
    odds : ndarray of shape (n_samples, n_views), optional
        The logarithm of each cell's weight in the draw of those to lose.
    """
    plan = _reserve(observed, lost)
    if plan is None:
        raise InputError(f"the views cannot lose {lost.tolist()} samples and leave each one a view")
    pattern, quota = plan
    rows = rng.permutation(len(observed))
    rows = rows[np.argsort(pattern[rows], kind="stable")]
    rows = rows[observed[rows].any(axis=1)]
    mask = np.zeros(observed.T.shape, bool)
    mask[np.repeat(np.indices(quota.shape)[1].ravel(), quota.ravel()), rows] = True
    _gibbs_sample(mask, observed.T, lost, rng, None if odds is None else odds.T)
    return np.ascontiguousarray(mask.T)


def _reserve(observed: np.ndarray, lost: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Find a view for each sample to keep, as a flow from patterns of views to views.

    Returns each sample's pattern and how many of a pattern's samples keep each view, or None.
    """
    kept = observed.sum(axis=0) - lost
    if ((kept < 1) & (lost > 0)).any():
        return None
    packed = np.ascontiguousarray(np.packbits(observed, axis=1))
    _, first, pattern, sizes = np.unique(
        packed.view(f"V{packed.shape[1]}").ravel(),
        return_index=True,
        return_inverse=True,
        return_counts=True,
    )
    has = observed[first]
    sizes *= has.any(axis=1)
    # Nodes: the source, the patterns, the views, the sink.
    layers = [sparse.coo_array(each) for each in (sizes[None], has * sizes[:, None], kept[:, None])]
    edges = sparse.block_diag(layers, "coo", np.int32)
    n_nodes = edges.shape[0] + 1
    network = sparse.csr_array((edges.data, (edges.row, edges.col + 1)), shape=(n_nodes, n_nodes))
    best = maximum_flow(network, 0, n_nodes - 1)
    if best.flow_value < sizes.sum():
        return None
    return pattern, best.flow[1 : 1 + len(has), 1 + len(has) : -1].toarray()


def _gibbs_sample(
    mask: np.ndarray,
    observed: np.ndarray,
    lost: Sequence[int] | np.ndarray,
    rng: np.random.Generator,
    odds: np.ndarray | None = None,
) -> None:
    """Redraw each view's losses in turn, among samples that another view holds. Views in rows."""
    count = mask.sum(axis=0, dtype=np.int32)
    for _ in range(_SWEEPS):
        for v, kept in enumerate(mask):
            count -= kept
            kept[:] = observed[v]
            spare = np.flatnonzero(kept & (count > 0))
            if odds is None:
                kept[rng.choice(spare, lost[v], replace=False, shuffle=False)] = False
            elif lost[v]:
                keys = odds[v, spare] + rng.gumbel(size=len(spare))
                kept[spare[np.argpartition(keys, -lost[v])[-lost[v] :]]] = False
            count += kept
