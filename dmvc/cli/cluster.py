"""``dmvc cluster``."""

import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dmvc.cli.console import progress_bar, say, shown_warnings
from dmvc.cli.inputs import InputOptions, Inputs
from dmvc.cli.placement import Placement
from dmvc.cli.settings import parse_settings
from dmvc.errors import InputError

if TYPE_CHECKING:
    from dmvc.data.dataset import Dataset
    from dmvc.estimators.base import MultiViewClustering

Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace earlier output.")]


def cluster(
    inputs: Inputs,
    clusters: Annotated[str, typer.Option("-k", "--clusters", help="The number of clusters.")],
    out: Annotated[Path, typer.Option("-o", "--out", help="The folder for the results.")],
    reading: InputOptions,
    placement: Placement,
    method: Annotated[str, typer.Option(help="tcgl or ciscal, or either with -paper.")] = "tcgl",
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=VALUE", help="A parameter of the method. Repeatable."),
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="The seed.")] = 0,
    overwrite: Overwrite = False,
) -> None:
    """Cluster the samples, and write labels.csv, run.json and the model to OUT."""
    from dmvc.estimators.registry import make_estimator

    if not clusters.isdecimal():
        raise InputError(f"-k must be a whole number, not {clusters!r}")
    parameters = {"n_clusters": int(clusters), "random_state": seed} | parse_settings(settings)
    model = make_estimator(method, **parameters)
    cluster_into(out, model, lambda: reading.load(inputs), placement, overwrite, inputs)
    say(f"the labels are in {out / 'labels.csv'}")


def cluster_into(
    out: Path,
    model: "MultiViewClustering",
    load: Callable[[], "Dataset"],
    placement: Placement,
    overwrite: bool,
    inputs: list[str],
) -> None:
    """Load, fit and write one run, and print its summary."""
    from dmvc.blocks.placement import DefaultStore
    from dmvc.io import run_folder

    clock = _Clock("reading")
    with ExitStack() as stack:
        doubts = stack.enter_context(shown_warnings())
        stack.enter_context(run_folder.claim_folder(out, overwrite, placement.resume))
        data = load()
        if placement.resume and not overwrite and (out / run_folder.RECORD).exists():
            _check_finished(out, model, data)
            return
        # Bad parameters are refused before a cluster is started for them.
        model._data_needs(data)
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

        with model._fitting(data, progress):
            progress("writing", 0, 1)
            about = {"inputs": inputs, "notes": data.notes, "warnings": doubts}
            scores = _scores(model, data)
            run_folder.write_run(out, model, data, about | scores | {"timings": clock.totals()})
    print_summary(model, scores.get("scores"))


def print_summary(model: "MultiViewClustering", scores: dict[str, float] | None) -> None:
    """Print what was found, and the scores where there are labels."""
    weights = zip(model.view_names_, model.view_weights_, strict=True)
    print(f"{len(model.labels_)} samples in {model.labels_.max() + 1} clusters")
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


def _check_finished(out: Path, model: "MultiViewClustering", data: "Dataset") -> None:
    from dmvc.estimators.saving import load_model

    finished = load_model(out, samples=False)
    before, now = finished._result_parameters(), model._result_parameters()
    if changed := [name for name in now if before.get(name) != now[name]]:
        raise InputError(f"cannot resume: the finished run in {out} had another {changed[0]}")
    if not finished._was_fitted_on(data):
        raise InputError(f"cannot resume: the finished run in {out} was on other data")
    say(f"the run in {out} is finished already")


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
        seconds = self._seconds | {"total": sum(self._seconds.values())}
        return {stage: round(value, 3) for stage, value in seconds.items()}
