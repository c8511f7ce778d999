"""Multi-view clustering with missing views, from a laptop to a Dask cluster."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0"

# Names load on first use, so that `dmvc --help` and Dask workers import only what they need.
_HOMES = {
    "CISCAL": "dmvc.methods.ciscal.estimator",
    "DataWarning": "dmvc.errors",
    "Dataset": "dmvc.data.dataset",
    "GraphClustering": "dmvc.methods.graph.estimator",
    "InputError": "dmvc.errors",
    "ResourceError": "dmvc.errors",
    "RunError": "dmvc.errors",
    "TCGL": "dmvc.methods.tcgl.estimator",
    "load_model": "dmvc.methods.registry",
    "Explanation": "dmvc.analysis.explanation",
    "explain": "dmvc.analysis.explain",
    "impute": "dmvc.analysis.imputation",
    "convert": "dmvc.io.convert",
    "audit_order": "dmvc.trials.runner",
    "export_trials": "dmvc.trials.export",
    "load_trials": "dmvc.trials.results",
    "run_trials": "dmvc.trials.runner",
    "write_report": "dmvc.report.write",
    "load": "dmvc.io.load",
    "read_sample_sheet": "dmvc.io.text.sheet",
    "from_anndata": "dmvc.io.containers.modalities",
    "write_obs": "dmvc.io.outputs.scanpy",
    "MultiViewClustering": "dmvc.methods.base",
    "Solution": "dmvc.methods.contract",
    "Labelling": "dmvc.partition.assignment",
    "PreparedViews": "dmvc.preprocessing.prepared",
    "FitSample": "dmvc.graph.sample",
    "preprocess": "dmvc.preprocessing.sample",
    "weigh_views": "dmvc.graph.view_weights",
    "complete_views": "dmvc.graph.completion",
    "neighbor_graph": "dmvc.graph.stage",
    "ClusterTree": "dmvc.partition.tree",
    "cluster_tree": "dmvc.partition.whole_graph",
    "polish": "dmvc.partition.whole_graph",
    "leiden_partition": "dmvc.partition.whole_graph",
    "spectral_partition": "dmvc.partition.whole_graph",
}
__all__ = sorted(_HOMES)

if TYPE_CHECKING:
    from dmvc.analysis.explain import explain as explain
    from dmvc.analysis.explanation import Explanation as Explanation
    from dmvc.analysis.imputation import impute as impute
    from dmvc.data.dataset import Dataset as Dataset
    from dmvc.errors import DataWarning as DataWarning
    from dmvc.errors import InputError as InputError
    from dmvc.errors import ResourceError as ResourceError
    from dmvc.errors import RunError as RunError
    from dmvc.graph.completion import complete_views as complete_views
    from dmvc.graph.sample import FitSample as FitSample
    from dmvc.graph.stage import neighbor_graph as neighbor_graph
    from dmvc.graph.view_weights import weigh_views as weigh_views
    from dmvc.io.containers.modalities import from_anndata as from_anndata
    from dmvc.io.convert import convert as convert
    from dmvc.io.load import load as load
    from dmvc.io.outputs.scanpy import write_obs as write_obs
    from dmvc.io.text.sheet import read_sample_sheet as read_sample_sheet
    from dmvc.methods.base import MultiViewClustering as MultiViewClustering
    from dmvc.methods.ciscal.estimator import CISCAL as CISCAL
    from dmvc.methods.contract import Solution as Solution
    from dmvc.methods.graph.estimator import GraphClustering as GraphClustering
    from dmvc.methods.registry import load_model as load_model
    from dmvc.methods.tcgl.estimator import TCGL as TCGL
    from dmvc.partition.assignment import Labelling as Labelling
    from dmvc.partition.tree import ClusterTree as ClusterTree
    from dmvc.partition.whole_graph import cluster_tree as cluster_tree
    from dmvc.partition.whole_graph import leiden_partition as leiden_partition
    from dmvc.partition.whole_graph import polish as polish
    from dmvc.partition.whole_graph import spectral_partition as spectral_partition
    from dmvc.preprocessing.prepared import PreparedViews as PreparedViews
    from dmvc.preprocessing.sample import preprocess as preprocess
    from dmvc.report.write import write_report as write_report
    from dmvc.trials.export import export_trials as export_trials
    from dmvc.trials.results import load_trials as load_trials
    from dmvc.trials.runner import audit_order as audit_order
    from dmvc.trials.runner import run_trials as run_trials


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dmvc' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
