"""A data set made ready for trials: its classes, its masks and its row orders."""

import hashlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dmvc.data.dataset import Dataset
from dmvc.data.views import is_in_memory, iter_pieces, row_bytes
from dmvc.errors import InputError
from dmvc.trials.mechanisms import Mechanism
from dmvc.trials.metrics import class_codes
from dmvc.trials.storage.packing import pack
from dmvc.trials.sweeps.reorder import reordered

ORDERS = ("shuffled", "sorted", "given")


@dataclass(frozen=True)
class LabelledDataset:
    """What every trial on one data set shares."""

    data: Dataset  # no labels and no ids: either could tell an estimator the classes
    classes: np.ndarray  # numbers from 0, and NaN where unknown
    n_clusters: int
    mechanisms: dict[str, Mechanism]

    @classmethod
    def of(
        cls, data: Dataset, n_clusters: int | None, mechanisms: dict[str, Mechanism]
    ) -> "LabelledDataset":
        """Set the labels apart from the data."""
        if data.labels is None:
            raise InputError("it has no labels, and trials are scored against known classes")
        codes = class_codes(data.labels)
        if codes.max() < 1:
            raise InputError("its labels have fewer than two classes")
        unlabelled = Dataset(
            data.views, mask=data.mask, batches=data.batches, view_names=data.view_names
        )
        classes = np.where(codes < 0, np.nan, codes)
        return cls(unlabelled, classes, n_clusters or int(codes.max()) + 1, mechanisms)

    @property
    def n_bytes(self) -> int:
        """The size of the views in float64."""
        return self.data.n_samples * sum(row_bytes(view) for view in self.data.views)

    @property
    def in_memory(self) -> bool:
        """Whether the views are arrays rather than handles on a store."""
        return all(map(is_in_memory, self.data.views))

    def loaded(self) -> "LabelledDataset":
        """Return the data set with its views in memory."""
        return self if self.in_memory else replace(self, data=self.data.take(slice(None)))

    def rows(self, order: str, seed: int) -> np.ndarray:
        """Return the order of the rows in a trial."""
        if order == "given":
            return np.arange(self.data.n_samples)
        # A stream of its own, so that the order says nothing about the seed's mask.
        rows = np.random.default_rng([seed, 1]).permutation(self.data.n_samples)
        return rows[np.argsort(self.classes[rows], kind="stable")] if order == "sorted" else rows

    def masked(self, mask: np.ndarray, rows: np.ndarray, scratch: str | None = None) -> Dataset:
        """Return the data of a trial. Views that are not in memory get reordered at `scratch`."""
        views = [
            reordered(view, rows, scratch and f"{scratch}/view{v}")
            for v, view in enumerate(self.data.views)
        ]
        batches = None if self.data.batches is None else self.data.batches[rows]
        return self.data.replace(views=views, mask=mask[rows], batches=batches)

    def packed_classes(self) -> str:
        """Return the classes as text, with -1 where one is unknown."""
        return pack(np.nan_to_num(self.classes, nan=-1).astype(int))

    def is_grouped_by_class(self) -> bool:
        """Tell whether neighbouring rows share a class far more often than chance has it."""
        known = self.classes[~np.isnan(self.classes)].astype(int)
        chance = np.sum((np.bincount(known) / len(known)) ** 2)
        return bool(np.mean(known[1:] == known[:-1]) > (1 + chance) / 2)

    def definition(self) -> dict[str, Any]:
        """Describe the data, with a digest that changes when any value, mask or class does."""
        digest = hashlib.sha256(self.classes.tobytes() + self.data.mask.tobytes())
        if self.data.batches is not None:
            digest.update(class_codes(self.data.batches).tobytes())
        for view in self.data.views:
            streams = [hashlib.sha256() for _ in range(3)]  # apart, so piece sizes do not matter
            for _, piece in iter_pieces(view):
                parts = (
                    (piece.data, piece.indices, np.diff(piece.indptr))
                    if not isinstance(piece, np.ndarray)
                    else (piece,)
                )
                for stream, part in zip(streams, parts, strict=False):
                    stream.update(np.asarray(part, float).tobytes())
            digest.update(b"".join(stream.digest() for stream in streams))
        widths = [int(view.shape[1]) for view in self.data.views]
        return {
            "n_samples": self.data.n_samples,
            "n_clusters": self.n_clusters,
            "views": dict(zip(self.data.view_names, widths, strict=True)),
            "digest": digest.hexdigest()[:16],
        }


def mask_digest(mask: np.ndarray) -> str:
    """Return a short name for a mask, by which to see that two trials had the same one."""
    # The letter keeps a spreadsheet from reading a digest such as 12e45 as a number.
    return "m" + hashlib.sha256(np.packbits(mask).tobytes()).hexdigest()[:10]
