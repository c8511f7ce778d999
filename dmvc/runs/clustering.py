"""One clustering, from its input files to its folder of results."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
import zarr

from dmvc.analysis.explain import Sheet
from dmvc.analysis.explanation import Explanation
from dmvc.data.dataset import Dataset
from dmvc.data.limits import MAX_SAMPLES, is_huge
from dmvc.errors import InputError, ResourceError
from dmvc.io.options import Outline
from dmvc.io.outputs.run_folder import MODEL, is_explained, read_record
from dmvc.methods.base import MultiViewClustering
from dmvc.methods.fitting import data_needs
from dmvc.methods.registry import automatic_method, load_model, make_estimator
from dmvc.methods.saving import write_model
from dmvc.runs.explaining import Explaining
from dmvc.runs.folder import RunFolder, open_run_folder, run_files, run_record
from dmvc.runs.inputs import InputFiles
from dmvc.runs.workspace import Setup, Workspace
from dmvc.runtime.columns import Columns
from dmvc.runtime.resources import DefaultStore, open_resources
from dmvc.runtime.urls import inside
from dmvc.storage.output import Draft
from dmvc.storage.ownership import refuse_inputs
from dmvc.trials.metrics import counted_score


@dataclass(frozen=True)
class Request:
    """What a run is asked to do.

    Attributes
    ----------
    inputs : InputFiles or Dataset
    out : path or URL
    method : str
        "auto", or a name that `make_estimator` takes.
    parameters : dict
        Those of the method.
    explaining : Explaining or None
        None for no explanation.
    labels_format : {"csv", "parquet"}
    keep_samples : bool, optional
        Whether the model has each sample's embedding and graph. None leaves it to the run's size.
    match : str, optional
        The run whose cluster numbers are kept.
    overwrite : bool
    """

    inputs: InputFiles | Dataset
    out: str | os.PathLike
    method: str
    parameters: Mapping[str, Any] = field(default_factory=dict)
    explaining: Explaining | None = None
    labels_format: str = "csv"
    keep_samples: bool | None = None
    match: str | None = None
    overwrite: bool = False

    def __post_init__(self) -> None:
        if self.labels_format not in ("csv", "parquet"):
            raise InputError(f"--labels-format is csv or parquet, not {self.labels_format!r}")
        self.estimator(0)  # An unknown method or parameter is refused before anything is read.

    def estimator(self, n_samples: int) -> MultiViewClustering:
        """Return the unfitted estimator for so many samples."""
        name = self.method
        if name == "auto":
            name, _ = automatic_method(n_samples, self.parameters)
        return make_estimator(name, **self.parameters)

    def keeps_samples(self, n_samples: int) -> bool:
        """Tell whether the saved model gets each sample's embedding and graph."""
        return not is_huge(n_samples) if self.keep_samples is None else self.keep_samples


class Run:
    """A run whose folder is held and whose input is read. `open_run` makes one.

    Attributes
    ----------
    data : Dataset
    model : MultiViewClustering
        Fitted once `cluster` has returned.
    scores : dict or None
        The scores of a new fit, if the data has known classes.
    """

    def __init__(self, request: Request, folder: RunFolder, workspace: Workspace) -> None:
        self.request = request
        self.folder = folder
        self._workspace = workspace
        self._setup = workspace.setup
        explaining = request.explaining
        if explaining or is_explained(folder.place):
            (explaining or Explaining()).check_folder(folder.place, request.overwrite)
        self._earlier = load_model(request.match, samples=False) if request.match else None
        self.data, table = self._read()
        self._choices: dict[str, Any] = {}
        self.model = make_estimator(self._method(), **request.parameters)
        self.scores: dict[str, float] | None = None
        self._explaining = self._explaining_wanted(table)
        self._sheet: Sheet | None = None
        if self._explaining:
            self._sheet = self._explaining.check_sheet(self.data, table)

    def cluster(self, warnings: list[str] | None = None) -> None:
        """Fit and write the run, or check that the finished one is this one.

        `warnings` go into run.json, as the list stands by then.
        """
        if self.folder.is_finished:
            self.model = self._finished_model()
        else:
            self._fit_and_write([] if warnings is None else warnings)
        if self._explaining:  # Otherwise the workers have the joined input to clear away.
            self._workspace.close_cluster()

    def explain(self) -> Explanation | None:
        """Write the explanation, if one is wanted. The run is whole by now, however this ends."""
        if self._explaining is None:
            return None
        return self._explaining.write(
            self.folder.output,
            self.model,
            self.data,
            self._sheet,
            self._setup,
            self.request.overwrite,
        )

    def _read(self) -> tuple[Dataset, pd.DataFrame | None]:
        inputs = self.request.inputs
        if isinstance(inputs, Dataset):
            return inputs, None
        return self._workspace.load(inputs, None if self.folder.is_finished else self._plan)

    def _method(self) -> str:
        """Return the name of the method, and say which one "auto" stands for."""
        request = self.request
        if request.method != "auto":
            return request.method
        name, reason = automatic_method(self.data.n_samples, request.parameters)
        if self.folder.is_finished:
            # It may be from a release in which TCGL was the default at every size.
            return "tcgl" if read_record(self.folder.place).get("method") == "tcgl" else name
        self._choices["method"] = name
        self._setup.note(f"the method is {name}, since {reason}; --method chooses another")
        return name

    def _plan(self, outline: Outline) -> None:
        """Refuse a fit that cannot fit its memory, before its input is joined."""
        n = outline.n_samples
        model = self.request.estimator(n)
        if type(model) is not type(self.request.estimator(MAX_SAMPLES)):
            return  # More samples would change the method, and so few are soon joined.
        # Arrays without chunks take no room.
        views = [
            zarr.empty((n, width), chunks=(1, width), dtype=dtype)
            for width, dtype in zip(outline.widths, outline.dtypes, strict=True)
        ]
        data = Dataset(views, view_names=outline.view_names, kinds=outline.kinds)
        model = self._placed(model)
        try:
            needs = data_needs(model, data, self.request.keeps_samples(n))
        except ResourceError:
            raise
        except InputError:
            return  # The join may yet give the samples that the parameters need.
        with open_resources(model.executor, model.memory, model.n_threads) as resources:
            resources.plan(needs)

    def _explaining_wanted(self, table: pd.DataFrame | None) -> Explaining | None:
        explaining = self.request.explaining
        if explaining != Explaining() or table is not None:
            return explaining
        if is_huge(self.data.n_samples):
            self._setup.note("so large a run is not explained by default; dmvc explain does that")
            return None
        return None if self.folder.is_finished and is_explained(self.folder.place) else explaining

    def _placed(self, model: MultiViewClustering) -> MultiViewClustering:
        return model.set_params(
            executor=self._workspace.executor,
            memory=self._setup.memory,
            n_threads=self._setup.n_threads,
            store=self._workspace.store,
            resume=self._setup.resume,
        )

    def _fit_and_write(self, warnings: list[str]) -> None:
        data = self.data
        samples = self.request.keeps_samples(data.n_samples)
        if not samples and self.request.keep_samples is None:
            self._setup.note(
                "the model will lack each sample's embedding and graph (see --keep-samples)"
            )
        data_needs(self.model, data)  # Bad parameters are refused before a cluster is started.
        model = self._placed(self.model)
        collect = samples or self._explaining is not None or not is_huge(data.n_samples)

        def save(draft: Draft) -> None:
            if collect:
                model.save(draft.local / MODEL, samples=samples)
            else:  # The workers write what it has of each sample.
                write_model(model, inside(draft.shared, MODEL), samples)

        with (
            self._workspace.progress() as progress,
            model.fitting(data, progress, self._earlier, samples, collect) as columns,
        ):
            progress("writing", 0, 1)
            self.scores = scores_of(columns, data)
            notes = self.folder.write(
                columns.with_column("id", data.per_sample("ids")),
                run_record(model, self._about(warnings)),
                save,
                self._workspace.clock.totals,
            )
        for note in notes:
            self._setup.note(note)

    def _about(self, warnings: list[str]) -> dict[str, Any]:
        inputs = self.request.inputs
        paths = inputs.paths if isinstance(inputs, InputFiles) else []
        about: dict[str, Any] = {"inputs": paths, "notes": self.data.notes, "warnings": warnings}
        about["choices"] = self._choices | self.model.choices_
        if isinstance(inputs, InputFiles) and inputs.text_column:
            about["text_column"] = inputs.text_column
        if self.request.match:
            about["matched_to"] = self.request.match
        if self.scores:
            about["scores"] = self.scores
        return about

    def _finished_model(self) -> MultiViewClustering:
        """Return the folder's model, unless its run differs from the one that is asked for."""
        out = self.folder.place
        refusal = f"cannot resume: the finished run in {out}"
        if self.request.match and "matching" not in read_record(out):
            raise InputError(f"{refusal} had no --match")
        if not self.folder.has_labels:
            raise InputError(
                f"{refusal} has no {self.folder.labels_name}; give its --labels-format, or "
                "--overwrite"
            )
        finished = load_model(out, samples=False, memory=self._setup.memory)
        if type(finished) is not type(self.model):
            raise InputError(f"{refusal} had another method")
        before = finished.result_parameters()
        for name, value in self.model.result_parameters().items():
            if before.get(name) != value:
                raise InputError(f"{refusal} had another {name}")
        if not finished.was_fitted_on(self.data):
            raise InputError(f"{refusal} was on other data")
        if not self.folder.has_ids(self.data.per_sample("ids")):
            raise InputError(f"{refusal} has other ids than the input; --overwrite runs it again")
        return finished


@contextmanager
def open_run(request: Request, setup: Setup) -> Iterator[Run]:
    """Hold a run's folder, read its input, and yield the run."""
    if isinstance(request.inputs, InputFiles):
        refuse_inputs(run_files(request.out, request.labels_format), request.inputs.files())
    with open_run_folder(
        request.out, request.overwrite, setup.resume, request.labels_format
    ) as folder:
        if setup.store:
            workspace = Workspace(setup, setup.store, shared_by=folder.place)
        else:
            workspace = Workspace(setup, DefaultStore(folder.store))
        with workspace:
            yield Run(request, folder, workspace)


def scores_of(labels: Columns, data: Dataset) -> dict[str, float] | None:
    """Return the scores of a result, if the data has known classes."""
    classes = data.per_sample("labels")
    return None if classes is None else counted_score(labels.with_column("class", classes))
