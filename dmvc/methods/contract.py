"""What a fit asks of a method, and what the method hands back."""

import os
from collections.abc import Callable, Collection
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from dmvc.data.dataset import Dataset
from dmvc.graph.sample import FitSample
from dmvc.partition.assignment import Labelling
from dmvc.partition.tree import ClusterTree
from dmvc.preprocessing.prepared import PreparedViews
from dmvc.preprocessing.sizing import Sampling, Shape
from dmvc.runtime.planning import Needs
from dmvc.runtime.sources import Source

#: What messages call the method for large data.
GRAPH_METHOD = "--method graph (dmvc.GraphClustering)"


class Model(Protocol):
    """What a method has learned: a dataclass of arrays and plain values, which can be saved."""

    def label(self, samples: PreparedViews) -> Labelling:
        """Label each sample by itself. Every one has at least one view."""


def label_only(model: Model, samples: PreparedViews, names: Collection[str]) -> Labelling:
    """Label samples, by the model's own ``label_only`` if it can spare the arrays not named."""
    if hasattr(model, "label_only"):
        return model.label_only(samples, names)
    return model.label(samples)


class StoredRows(NamedTuple):
    """Labels the fit's own rows from what the solver stored: ``label(**blocks of reads)``."""

    label: Callable[..., Labelling]
    reads: dict[str, Source]


@dataclass(frozen=True)
class Solution:
    """What a method's ``solve`` returns.

    Attributes
    ----------
    model : dataclass with a method ``label(samples) -> Labelling``
        It labels every row of the input, and later new samples.
    stored : StoredRows, optional
        A quicker way to the same result for the rows of the fit.
    anchor_rows : ndarray, optional
        The input rows that the columns of a `Labelling`'s ``affinity`` stand for.
    linked_rows : ndarray, optional
        The same for its ``links``, if they lead to other samples.
    tree : ClusterTree, optional
        The tree of all the rows. By default it is built around the method's clusters.
    view_weights : ndarray, optional
        One per view in use. The default is those of `dmvc.weigh_views`.
    history : list of dict
        A record per iteration.
    converged : bool
        False if an iteration cap stopped the solver.
    n_clusters : int, optional
        The number that a method with ``finds_n_clusters`` has found.
    choices : dict
        What the method made of its automatic parameters, as JSON data, for ``choices_``.
    attributes : dict
        More fitted attributes, by names that end in "_".
    """

    model: Model
    stored: StoredRows | None = None
    _: KW_ONLY
    anchor_rows: np.ndarray | None = None
    linked_rows: np.ndarray | None = None
    tree: ClusterTree | None = None
    view_weights: np.ndarray | None = None
    history: list[dict] = field(default_factory=list)
    converged: bool = True
    n_clusters: int | None = None
    choices: dict = field(default_factory=dict)
    attributes: dict = field(default_factory=dict)


class Method(Protocol):
    """An estimator as the stages of a fit see it. `dmvc.MultiViewClustering` has the details."""

    n_clusters: Any
    min_anchor_views: int
    executor: str
    memory: str | int | None
    store: str | os.PathLike | None
    resume: bool
    n_threads: int | None

    @property
    def finds_n_clusters(self) -> bool:
        """Whether `solve` itself decides on the number of clusters."""

    def sampling(self, data: Dataset, chosen: int | None = None) -> Sampling:
        """Return how the rows are sampled and prepared."""

    def needs(self, shape: Shape) -> Needs:
        """Predict the bytes of a fit."""

    def ignored_parameters(self, shape: Shape) -> dict[str, str]:
        """Return the parameters that have no effect, each with why."""

    def result_parameters(self) -> dict[str, Any]:
        """Return the parameters that the result depends on."""

    def solve(self, sample: FitSample) -> Solution:
        """Learn a model from the prepared and weighted rows."""


def method_name(kind: type) -> str:
    """Return what a class is called in saved models: a name of dmvc's own, or its import path."""
    return vars(kind).get("NAME", f"{kind.__module__}:{kind.__qualname__}")
