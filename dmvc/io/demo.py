"""A small real data set that needs no download."""

import numpy as np
from sklearn.datasets import load_digits

from dmvc.data.dataset import Dataset


def digit_views() -> Dataset:
    """Return scikit-learn's 1,797 handwritten digits of 8 x 8 pixels as three complete views.

    The views are the two colours of a chessboard laid on the image, and the ink per row and
    column. The digits and their labels are by E. Alpaydin and C. Kaynak.
    """
    digits = load_digits()
    light = np.indices((8, 8)).sum(axis=0) % 2 == 0
    views = {
        "light_squares": digits.images[:, light],
        "dark_squares": digits.images[:, ~light],
        "profiles": np.hstack([digits.images.sum(axis=1), digits.images.sum(axis=2)]),
    }
    return Dataset(views, labels=digits.target)
