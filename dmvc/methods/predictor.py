"""Everything of a fit that labels new samples."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dmvc.preprocessing.prepared import Preprocessing
from dmvc.preprocessing.schema import Schema
from dmvc.preprocessing.sizing import Shape


@dataclass(frozen=True)
class Predictor:
    """A fit's views and sizes, its preprocessing, and its method's `Model`."""

    schema: Schema
    shape: Shape
    preprocessing: Preprocessing
    model: Any
    #: The model's cluster k is called ``cluster_numbers[k]``.
    cluster_numbers: np.ndarray
    #: A fingerprint of the data that was fitted.
    data_digest: str
