"""Labels as short text, for the journal."""

import base64
import zlib

import numpy as np


def pack(labels: np.ndarray) -> str:
    """Return whole numbers as Base64 of the zlib of little-endian integers, after their width."""
    width = next(w for w in (1, 2, 4, 8) if w == 8 or np.abs(labels).max() < 2 ** (8 * w - 1))
    return (
        f"{width}:{base64.b64encode(zlib.compress(labels.astype(f'<i{width}').tobytes())).decode()}"
    )


def unpack(text: str) -> np.ndarray:
    """Return the numbers that `pack` was given."""
    width, _, content = text.partition(":")
    return np.frombuffer(zlib.decompress(base64.b64decode(content)), f"<i{width}").astype(np.int64)
