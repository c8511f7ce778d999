"""Carry what is known of the fitted samples, such as cell types, over to new ones."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dmvc.errors import InputError
from dmvc.graph.search import NeighbourSearch
from dmvc.io.id_hashes import fitted_rows
from dmvc.methods.predicting import Predictor
from dmvc.partition.assignment import Labelling, vote
from dmvc.preprocessing.prepared import PreparedViews
from dmvc.runtime.engine import local_engine

_NEIGHBOURS = 15
_FUSION = 0.5


@dataclass(frozen=True)
class TypeVoter:
    """A model whose labels are types, from 1, with 0 for a sample of no known type."""

    #: Anything with ``find_new``, and the types of the samples that it searches.
    search: Any
    codes: np.ndarray
    #: The type that each label stands for.
    names: np.ndarray
    #: Past this novelty a sample gets no type, however sure the vote.
    rare_novelty: float

    def label(self, samples: PreparedViews) -> Labelling:
        """Let the neighbours of known type vote. The confidence is the winner's lead."""
        S = self.search.find_new(samples)[0].mean(len(self.codes), samples.view_weights)
        S.data *= self.codes[S.indices] > 0
        S.eliminate_zeros()
        labels, lead = vote(S, self.codes)
        # A neighbour of unknown type may be of another, so it counts against the lead.
        confidence = lead * S.sum(axis=1).clip(0, 1)
        return Labelling(labels.clip(0), confidence)

    def types(
        self, labels: np.ndarray, confidence: np.ndarray, novelty: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the samples' types and confidence, with None and 0 for those unlike the fit.

        A sample of a type that the fit lacks has nearest samples too, which may all agree. But some
        ordinary samples pass novelty 1 as well, so the surer the vote, the farther one may lie.
        """
        is_unlike = novelty > 1 + confidence * (self.rare_novelty - 1)
        return self.names[np.where(is_unlike, 0, labels.clip(0))], confidence * ~is_unlike


def voter(fitted: Any, types: Any) -> TypeVoter:
    """Return the model that votes.

    The voters are the samples that the model keeps: its own reference, or else the anchors.
    """
    import pandas as pd

    predictor: Predictor = fitted.predictor
    types = _in_fitted_order(fitted, types)
    followed = getattr(fitted, "sieved_rows_", None)
    if followed is not None:
        types = types[followed]  # The model counts its rows among these.
    search = getattr(predictor.model, "indexed", None)
    if search:
        rows = predictor.model.rows
    else:
        rows = predictor.anchors.rows
        k = max(min(_NEIGHBOURS, len(rows) - 1), 1)
        search = NeighbourSearch(predictor.anchors, "fused", k, k, _FUSION)
        search = search.calibrated(local_engine())
    codes, names = pd.factorize(types[rows])
    if not len(names):
        raise InputError("types has no value for any of the samples that the model keeps")
    names = np.array([None, *names], object)
    return TypeVoter(search, codes + 1, names, predictor.reference.rare_novelty)


def _in_fitted_order(fitted: Any, types: Any) -> np.ndarray:
    values = np.asarray(types, object)
    n = len(fitted.labels_)
    is_series = values.ndim == 1 and hasattr(types, "iloc")
    rows = fitted_rows(fitted, types.index, "types") if is_series else None
    if rows is not None:
        ordered = np.full(n, None, object)
        ordered[rows[rows >= 0]] = values[rows >= 0]
        return ordered
    if values.shape != (n,):
        raise InputError(f"types has shape {values.shape}, but {n:,} samples were fitted")
    return values
