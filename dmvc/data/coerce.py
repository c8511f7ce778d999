"""Turn whatever `fit` or `predict` was given into a `Dataset`."""

from collections.abc import Mapping
from typing import Any

from dmvc.data.dataset import Dataset
from dmvc.errors import InputError


def as_dataset(data: Any, mask: Any = None) -> Dataset:
    """Return a `Dataset` for a data set, or for a list or dict of views.

    Parameters
    ----------
    data : Dataset, list or dict
        The views.
    mask : array of shape (n_samples, n_views), optional
        True where a sample has a view. On a `Dataset` it can only hide more.
    """
    if isinstance(data, Dataset):
        if mask is None:
            return data
        return data.replace(mask=data.replace(mask=mask).declared_mask & data.mask)
    if not isinstance(data, list | tuple | Mapping):
        raise InputError(
            f"expected a Dataset, or a list or dict of views, not {type(data).__name__}; "
            "pass a single view as [view], and read a file with dmvc.load"
        )
    return Dataset(data, mask=mask)
