"""Data with known clusters."""

import numpy as np

from dmvc.trials.masks import random_mask
from dmvc.trials.metrics import score


def blobs(sizes=(30, 30, 30), widths=(6, 9, 4), apart=2.0, rate=0.0, seed=0):
    """Return Gaussian views with NaN rows where they are missing, and the shuffled classes."""
    random = np.random.default_rng(seed)
    y = random.permutation(np.repeat(np.arange(len(sizes)), sizes))
    mask = random_mask(len(y), len(widths), rate, seed)
    views = [
        apart * random.normal(size=(len(sizes), d))[y] + random.normal(size=(len(y), d))
        for d in widths
    ]
    return [np.where(has[:, None], X, np.nan) for X, has in zip(views, mask.T, strict=True)], y


def acc(y, labels):
    return score(y, labels)["acc"]
