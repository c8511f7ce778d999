"""Labels and their confidence from an embedding and cluster centres."""

import numpy as np


def support(F: np.ndarray, centres: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return 1 - (distance to each row's own centre) / (to the nearest other), or 0 if less."""
    nearest, confidence = assign(F, centres)
    return np.where(nearest == labels, confidence, 0)


def assign(F: np.ndarray, centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's nearest centre, and 1 - (distance to it) / (distance to the second)."""
    F = F.astype(np.float64)
    squares = (F * F).sum(axis=1)[:, None] - 2 * F @ centres.T + (centres * centres).sum(axis=1)
    labels = squares.argmin(axis=1).astype(np.int32)
    if len(centres) == 1:
        return labels, np.ones(len(F), np.float32)
    nearest, second = np.sqrt(np.maximum(np.partition(squares, 1, axis=1)[:, :2], 0)).T
    ratio = np.divide(nearest, second, out=np.ones(len(F)), where=second > 0)
    return labels, (1 - ratio).astype(np.float32)


def cohesion(weight_by_cluster: np.ndarray) -> float:
    """Sum, from ``C = Y'S``, each cluster's chance that a two-step walk stays inside it."""
    C = weight_by_cluster
    returning = (C * C / np.maximum(C.sum(axis=0), 1e-30)).sum(axis=1)
    return float((returning / np.maximum(C.sum(axis=1), 1e-30)).sum())
