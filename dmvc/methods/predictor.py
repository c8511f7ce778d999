"""Everything of a fit that labels new samples."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from dmvc.data.dataset import Dataset
from dmvc.graph.anchors import Anchors
from dmvc.methods.novelty import Limits, Reference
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
    #: The fitted samples that new ones are compared with, to tell whether they are of their kind.
    anchors: Anchors

    def match(self, X: Any, mask: Any) -> Dataset:
        """Return new samples with the fit's views and features, in the fit's order."""
        learned = self.preprocessing
        return self.schema.match(
            X, mask, dict(zip(learned.views, learned.preparations, strict=True))
        )

    @cached_property
    def reference(self) -> Reference:
        """What novelty is measured against."""
        return self.preprocessing, self.anchors, Limits.of(self.anchors, self.preprocessing)
