"""``dmvc cluster``."""

import re
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dmvc.cli.console import progress_bar, say, shown_warnings
from dmvc.cli.explain import ExplainOptions
from dmvc.cli.inputs import InputOptions, Inputs
from dmvc.cli.placement import Placement
from dmvc.cli.settings import parse_settings
from dmvc.cli.sheets import SheetOptions
from dmvc.errors import InputError

if TYPE_CHECKING:
    from dmvc.data.dataset import Dataset
    from dmvc.methods.base import MultiViewClustering

Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace earlier output.")]
_CANDIDATES_PRINTED = 5
_CANDIDATE = "{n_clusters:10}{score:7.2f}{separation:12.2f}{modularity:12.2f}{eigengap:10.3f}"


def cluster(
    inputs: Inputs,
    clusters: Annotated[
        str,
        typer.Option(
            "-k",
            "--clusters",
            metavar="K",
            help="The number of clusters; or auto, or a range such as 2-8, to choose it.",
        ),
    ],
    out: Annotated[Path, typer.Option("-o", "--out", help="The folder for the results.")],
    reading: InputOptions,
    known: SheetOptions,
    explaining: ExplainOptions,
    placement: Placement,
    method: Annotated[
        str, typer.Option(help="tcgl or ciscal, either with -paper, or module:Class.")
    ] = "tcgl",
    preprocess: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[VIEW=]KIND",
            help="auto, continuous, components, counts, tfidf, binary or none: for all views, or "
            "for one. Repeatable.",
        ),
    ] = None,
    max_features: Annotated[
        int | None, typer.Option(min=1, help="Keep each view's most variable features only.")
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=VALUE", help="A parameter of the method. Repeatable."),
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="The seed.")] = 0,
    labels_only: Annotated[
        bool, typer.Option("--no-explanation", help="Do not write OUT/explanation.")
    ] = False,
    overwrite: Overwrite = False,
) -> None:
    """Cluster the samples, and write labels.csv, run.json, the model and an explanation to OUT."""
    from dmvc.io.outputs.run_folder import run_files
    from dmvc.methods.registry import make_estimator
    from dmvc.runtime.ownership import refuse_inputs

    if labels_only and explaining != ExplainOptions():
        raise InputError("--no-explanation rules out --report, --resamples, --markers and survival")
    flags = {"n_clusters": _n_clusters(clusters), "random_state": seed}
    flags |= {"preprocess": _preparations(preprocess), "max_features": max_features}
    given = {name: value for name, value in flags.items() if value is not None}
    model = make_estimator(method, **given | parse_settings(settings))
    refuse_inputs(run_files(out), known.files(reading, inputs))
    load = partial(known.load, reading, inputs, placement.memory or model.memory)
    cluster_into(
        out, model, load, placement, overwrite, inputs, None if labels_only else explaining
    )
    say(f"the labels are in {out / 'labels.csv'}")


def cluster_into(
    out: Path,
    model: "MultiViewClustering",
    load: Callable[[], tuple["Dataset", Any]],
    placement: Placement,
    overwrite: bool,
    inputs: list[str],
    explaining: ExplainOptions | None = None,
) -> None:
    """Fit and write one run, and print its summary. `load` gives the data and a sheet or None."""
    from dmvc.io.outputs import run_folder

    clock = _Clock("reading")
    with shown_warnings() as doubts, run_folder.claim_folder(out, overwrite, placement.resume):
        if explaining or run_folder.is_explained(out):
            (explaining or ExplainOptions()).check_output(out, overwrite)
        data, table = load()
        sheet = explaining.check(data, table) if explaining else None
        if placement.resume and not overwrite and (out / run_folder.RECORD).exists():
            model = _finished(out, model, data, placement.memory or model.memory)
            asks_nothing = explaining == ExplainOptions() and sheet is None
            if asks_nothing and (out / run_folder.EXPLANATION).exists():
                return
        else:
            about = {"inputs": inputs, "notes": data.notes, "warnings": doubts}
            _fit_and_write(out, model, data, placement, clock, about)
        # The run is whole by now, so that nothing is lost if this is cut short.
        if explaining:
            explaining.write(out, model, data, sheet, overwrite)


def _fit_and_write(
    out: Path,
    model: "MultiViewClustering",
    data: "Dataset",
    placement: Placement,
    clock: "_Clock",
    about: dict[str, Any],
) -> None:
    from dmvc.cli.run_record import run_record
    from dmvc.io.outputs import run_folder
    from dmvc.methods.fitting import data_needs
    from dmvc.report.receipt import remove_report
    from dmvc.runtime.resources import DefaultStore

    with ExitStack() as stack:
        # Bad parameters are refused before a cluster is started for them.
        data_needs(model, data)
        clock.enter("starting")
        model.set_params(
            executor=stack.enter_context(placement.open()),
            memory=placement.memory or model.memory,
            n_threads=placement.threads or model.n_threads,
            store=placement.store or model.store or DefaultStore(out.resolve() / run_folder.STATE),
            resume=placement.resume,
        )
        show = stack.enter_context(progress_bar())

        def progress(stage: str, done: int, total: int) -> None:
            clock.enter(stage)
            show(stage, done, total)

        with model.fitting(data, progress):
            progress("writing", 0, 1)
            scores = _scores(model, data)
            labels = data.ids, model.labels_, model.confidence_
            record = run_record(model, about | scores)
            run_folder.write_run(out, labels, record, model.save, clock.totals)
            remove_report(out)
    print_summary(model, scores.get("scores"))


def print_summary(model: "MultiViewClustering", scores: dict[str, float] | None) -> None:
    """Print what was found, and the scores where there are labels."""
    weights = zip(model.view_names_, model.view_weights_, strict=True)
    found = int(model.labels_.max()) + 1
    print(f"{len(model.labels_)} samples in {found} cluster{'s' * (found != 1)}")
    if model.candidates_:
        best = sorted(model.candidates_, key=lambda row: -row["score"])[:_CANDIDATES_PRINTED]
        count = len(model.candidates_)
        print(f"the best of {count} candidates:" if count > 1 else "the only candidate:")
        print("  clusters  score  separation  modularity  eigengap")
        for row in best:
            print(_CANDIDATE.format(**row))
    if model.converged_ is False:
        print(f"the solver stopped at max_iter, after {model.n_iter_} iterations")
    print("view weights: " + ", ".join(f"{name} {weight:.2f}" for name, weight in weights))
    if scores:
        print(score_line(scores))


def score_line(scores: dict[str, float]) -> str:
    """Return ACC, NMI, ARI and purity as one line."""
    names = {"acc": "ACC", "nmi": "NMI", "ari": "ARI", "purity": "purity"}
    return "  ".join(f"{name} {scores[key]:.4f}" for key, name in names.items())


def _scores(model: "MultiViewClustering", data: "Dataset") -> dict[str, Any]:
    from dmvc.trials.metrics import score

    return {} if data.labels is None else {"scores": score(data.labels, model.labels_)}


def _finished(
    out: Path, model: "MultiViewClustering", data: "Dataset", memory: str | int | None
) -> "MultiViewClustering":
    from dmvc.methods.saving import load_model

    finished = load_model(out, samples=False, memory=memory)
    before, now = finished.result_parameters(), model.result_parameters()
    if changed := [name for name in now if before.get(name) != now[name]]:
        raise InputError(f"cannot resume: the finished run in {out} had another {changed[0]}")
    if not finished.was_fitted_on(data):
        raise InputError(f"cannot resume: the finished run in {out} was on other data")
    say(f"the run in {out} is finished already")
    return finished


def _n_clusters(text: str) -> Any:
    if text.lower() == "auto":
        return "auto"
    if span := re.fullmatch(r"([0-9]{1,9})(?:-|\.\.|:)([0-9]{1,9})", text):
        return range(int(span[1]), int(span[2]) + 1)
    if not re.fullmatch(r"[0-9]{1,18}(,[0-9]{1,9})*", text):
        raise InputError(f"-k must be a whole number, auto, or a range such as 2-8, not {text!r}")
    return [int(each) for each in text.split(",")] if "," in text else int(text)


def _preparations(entries: list[str] | None) -> str | dict[str, str] | None:
    pairs = (entry.rpartition("=") for entry in entries or ())
    kinds = {view or "*": kind for view, _, kind in pairs}
    return kinds["*"] if set(kinds) == {"*"} else kinds or None


class _Clock:
    """Seconds from the start of each stage to the start of the next."""

    def __init__(self, stage: str) -> None:
        self._seconds: dict[str, float] = defaultdict(float)
        self._stage, self._since = stage, time.perf_counter()

    def enter(self, stage: str) -> None:
        now = time.perf_counter()
        self._seconds[self._stage] += now - self._since
        self._stage, self._since = stage, now

    def totals(self) -> dict[str, float]:
        self.enter(self._stage)
        seconds = self._seconds | {"total": sum(self._seconds.values())}
        return {stage: round(value, 3) for stage, value in seconds.items()}
