"""The views that a model was fitted on, and how the views of new samples are matched to them."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from dmvc.data.coerce import as_dataset
from dmvc.data.dataset import Dataset, default_names
from dmvc.data.views import View, is_sparse, read_rows
from dmvc.errors import DataWarning, InputError
from dmvc.runtime.serialization import stored_as


@stored_as("names widths features batches")
@dataclass(frozen=True)
class Schema:
    """Names and widths of the views, names of their features where known, and of the batches."""

    names: list[str]
    widths: list[int]
    features: list[list[str] | None]
    batches: list[str]

    @classmethod
    def of(cls, data: Dataset) -> "Schema":
        """Describe the data of a fit."""
        features = [None if each is None else list(map(str, each)) for each in data.feature_names]
        batches = [] if data.batches is None else sorted(set(_batch_names(data)) - {""})
        return cls(data.view_names, [view.shape[1] for view in data.views], features, batches)

    def batch_codes(self, data: Dataset) -> np.ndarray:
        """Return each sample's batch as a number, or -1 where it is not one of the fit's."""
        if not self.batches:
            return np.full(data.n_samples, -1, np.int32)
        code = {name: at for at, name in enumerate(self.batches)}
        names = [""] * data.n_samples if data.batches is None else _batch_names(data)
        codes = np.array([code.get(name, -1) for name in names], np.int32)
        if unknown := int((codes < 0).sum()):
            message = f"{unknown} samples are of no known batch, and are centred on all batches"
            warnings.warn(message, DataWarning, stacklevel=2)
        return codes

    def match(self, given: Any, mask: Any) -> Dataset:
        """Return new samples with the fit's views and features, in the fit's order."""
        if isinstance(given, list | tuple) and any(view is None for view in given):
            if len(given) != len(self.names):
                raise InputError(f"{len(given)} views were given; the model has {self.names}")
            if mask is not None:
                mask = np.asarray(mask)[:, [view is not None for view in given]]
            given = dict(zip(self.names, given, strict=True))
        if isinstance(given, Mapping):
            given = {name: view for name, view in given.items() if view is not None}
            if unknown := [name for name in given if str(name) not in self.names]:
                raise InputError(f"the model has no view {unknown[0]!r}; it has {self.names}")
        data = as_dataset(given, mask)
        places = self._places(data, named=isinstance(given, Mapping))
        views: list[View] = [sparse.csr_array((data.n_samples, width)) for width in self.widths]
        for at, v in enumerate(places):
            views[v] = self._aligned(v, data.views[at], data.feature_names[at])
        # Views that were not given need a mask, since their empty rows would be data.
        full_mask = np.zeros((data.n_samples, len(views)), bool)
        full_mask[:, places] = data.mask
        return data.replace(views=views, mask=full_mask, view_names=self.names, feature_names=None)

    def _places(self, data: Dataset, named: bool) -> list[int]:
        """Match views by name, else by their features' names, else by position or width."""
        named = named or data.view_names != default_names(data.n_views)
        if named and set(data.view_names) <= set(self.names):
            return [self.names.index(name) for name in data.view_names]
        widths = [view.shape[1] for view in data.views]
        by_features = [self._sharing_features(names) for names in data.feature_names]
        by_position = [[v] for v in range(data.n_views)] if widths == self.widths else [[]]
        by_width = [[v for v, known in enumerate(self.widths) if known == w] for w in widths]
        for options in (by_features, by_position, by_width):
            places = [each[0] for each in options if len(each) == 1]
            if len(set(places)) == data.n_views:
                return places
        given = dict(zip(data.view_names, widths, strict=True))
        known = dict(zip(self.names, self.widths, strict=True))
        raise InputError(
            f"cannot tell which of the model's views, with widths {known}, these are: {given}; "
            "give them the same names and features"
        )

    def _sharing_features(self, names: Any) -> list[int]:
        given = set() if names is None else set(map(str, names))
        shares = [len(given & set(f)) / len(given | set(f)) if f else 0 for f in self.features]
        return [v for v, share in enumerate(shares) if share > 0.5 and share == max(shares)]

    def _aligned(self, v: int, view: View, names: Any) -> View:
        name, known = self.names[v], self.features[v]
        if known is None or names is None or list(map(str, names)) == known:
            if view.shape[1] != self.widths[v]:
                raise InputError(
                    f"view {name!r} has {view.shape[1]} features; the model has {self.widths[v]}"
                )
            return view
        column = {str(feature): at for at, feature in enumerate(names)}
        if len(column) < len(names) or len(set(known)) < len(known):
            raise InputError(f"view {name!r} repeats feature names, so they must keep their order")
        found = np.array([column.get(feature, -1) for feature in known])
        # An encoded category that no new sample falls into has no column, and is all zero.
        coded = {feature.partition("=")[0] for feature in column if "=" in feature}
        zero = np.array(["=" in each and each.partition("=")[0] in coded for each in known])
        absent = (found < 0) & ~zero
        if absent.mean() > 0.5 or (absent.any() and is_sparse(view)):
            raise InputError(
                f"view {name!r} lacks {absent.sum()} of the model's {len(known)} features, "
                f"such as {known[int(absent.argmax())]!r}"
            )
        rows = read_rows(view, 0, view.shape[0])[:, np.maximum(found, 0)]
        return rows * np.where(absent, np.nan, found >= 0)


def _batch_names(data: Dataset) -> list[str]:
    import pandas as pd

    return ["" if pd.isna(name) else str(name) for name in np.asarray(data.batches)]
