import numpy as np

import dmvc
from dmvc.trials.masks import random_mask


def planted(n, k, spread=2.0, width=12, rate=0.2, seed=0):
    """Return k equally large Gaussian groups in three views, with their groups as labels."""
    random = np.random.default_rng(seed)
    group = random.permutation(n) % k
    views = [
        random.normal(0, spread, (k, width))[group] + random.normal(size=(n, width))
        for _ in range(3)
    ]
    return dmvc.Dataset(views, mask=random_mask(n, 3, rate, seed), labels=group)
