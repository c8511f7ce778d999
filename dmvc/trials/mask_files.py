"""Read the masks that a user made, or that came with a paper."""

from pathlib import Path

import numpy as np

from dmvc.data.dataset import Dataset
from dmvc.errors import InputError
from dmvc.io.containers.matlab import read_variables
from dmvc.io.masks import read_mask
from dmvc.io.options import ReadOptions
from dmvc.trials.baselines import as_dense


def read_masks(path: Path, data: Dataset) -> np.ndarray:
    """Return a file's masks as booleans of shape (n_masks, n_samples, n_views)."""
    if not path.is_file():
        raise InputError(f"there is no mask file {path}")
    if path.suffix.lower() in (".npy", ".mat"):
        masks = _stack(path) if path.suffix.lower() == ".npy" else _folds(path, data.mask.shape)
    else:
        masks = read_mask(str(path), data, ReadOptions())
    if masks.ndim > 3 or masks.shape[-2:] != data.mask.shape or masks.size == 0:
        raise InputError(f"{path} has shape {masks.shape}; samples x views is {data.mask.shape}")
    if not np.isin(masks, (0, 1)).all():
        raise InputError(f"{path} must hold only 1 (observed) and 0 (missing)")
    masks = masks.astype(bool).reshape(-1, *data.mask.shape) & data.mask
    if len(emptied := np.argwhere(data.mask.any(axis=1) & ~masks.any(axis=2))):
        sample = data.ids[emptied[0, 1]]
        raise InputError(f"{path} leaves sample {sample} with no view (1 is observed)")
    return masks


def _stack(path: Path) -> np.ndarray:
    try:
        return np.load(path, allow_pickle=False)
    except (ValueError, EOFError) as error:
        raise InputError(f"cannot read {path} as a mask: {error}") from error


def _folds(path: Path, shape: tuple[int, ...]) -> np.ndarray:
    """Return the matrices in the cell array ``folds``, or in a file's only variable."""
    variables = read_variables(str(path))
    titles = list(dict.fromkeys(variable.title for variable in variables))
    if "folds" not in titles and len(titles) != 1:
        raise InputError(f"{path} has no cell array 'folds', only {', '.join(titles) or 'nothing'}")
    masks = []
    for cell in (v for v in variables if v.title == "folds" or len(titles) == 1):
        mask = np.asarray(as_dense(cell.value[:])) if cell.is_numeric else np.empty(0)
        if mask.shape not in (shape, shape[::-1]):
            raise InputError(f"{path} has a mask of shape {mask.shape}; samples x views is {shape}")
        masks.append(mask if mask.shape == shape else mask.T)
    return np.array(masks)
