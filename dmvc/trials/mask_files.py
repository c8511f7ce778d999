"""Read the masks that a user made."""

from pathlib import Path

import numpy as np

from dmvc.data.dataset import Dataset
from dmvc.errors import InputError
from dmvc.io.masks import read_mask
from dmvc.io.options import ReadOptions


def read_masks(path: Path, data: Dataset) -> np.ndarray:
    """Return a file's masks as booleans of shape (n_masks, n_samples, n_views)."""
    if not path.is_file():
        raise InputError(f"there is no mask file {path}")
    if path.suffix.lower() != ".npy":
        return read_mask(str(path), data, ReadOptions())[None]
    try:
        masks = np.load(path, allow_pickle=False)
    except (ValueError, EOFError) as error:
        raise InputError(f"cannot read {path} as a mask: {error}") from error
    if masks.ndim > 3 or masks.shape[-2:] != data.mask.shape or masks.size == 0:
        raise InputError(f"{path} has shape {masks.shape}; samples x views is {data.mask.shape}")
    if not np.isin(masks, (0, 1)).all():
        raise InputError(f"{path} must hold only 1 (observed) and 0 (missing)")
    return masks.astype(bool).reshape(-1, *data.mask.shape)
