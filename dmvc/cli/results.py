"""The commands that work from a finished run: new samples' labels, tables, files and the report."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from dmvc.cli.console import counted, note, progress_bar, say
from dmvc.cli.options import (
    ExplainOptions,
    InputOptions,
    Inputs,
    Overwrite,
    RunFolder,
    SheetOptions,
)
from dmvc.cli.placement import Memory, Placement

if TYPE_CHECKING:
    from dmvc.analysis.explanation import Explanation
    from dmvc.runs.inputs import InputFiles
    from dmvc.runtime.urls import Place

Labels = Annotated[
    str, typer.Option("-o", "--out", help="The labels' path or URL: .parquet, or else CSV.")
]
Level = Annotated[
    int | None,
    typer.Option(help="A level of the run's cluster tree, from 0 for the coarsest."),
]


def cut(
    run: RunFolder,
    out: Labels,
    n_clusters: Annotated[
        int | None, typer.Option("-k", "--clusters", min=1, help="The number of clusters.")
    ] = None,
    level: Level = None,
    overwrite: Overwrite = False,
    memory: Memory = None,
) -> None:
    """Label a run's samples at another number of clusters, from its tree, with no refit."""
    from dmvc.runs.predicting import cut_into

    setup = Placement(memory=memory).setup()
    found = cut_into(out, run, setup, n_clusters=n_clusters, level=level, overwrite=overwrite)
    say(f"wrote {counted(found, 'cluster')} to {out}")


def predict(
    run: RunFolder,
    inputs: Inputs,
    out: Labels,
    reading: InputOptions,
    known: SheetOptions,
    placement: Placement,
    level: Level = None,
    scored: Annotated[
        bool,
        typer.Option(
            "--novelty", help="Add a column that is over 1 for a sample unlike any fitted one."
        ),
    ] = False,
    overwrite: Overwrite = False,
) -> None:
    """Label new samples, which may have any of the views, with a saved model."""
    from dmvc.runs.predicting import predict_into

    files = _new_samples(inputs, reading, known, "in predict")
    found = predict_into(
        out, run, files, placement.setup(), level=level, novelty=scored, overwrite=overwrite
    )
    if scored:
        print(f"{found.n_unlike:,} of {found.n_samples:,} samples are unlike any fitted one")
    if found.scores:
        print(score_line(found.scores))
    say(f"wrote {out}")


def transfer(
    run: RunFolder,
    inputs: Inputs,
    types: Annotated[
        str,
        typer.Option(
            metavar="FILE", help="A table about the fitted samples, or their .h5ad or .h5mu."
        ),
    ],
    column: Annotated[str, typer.Option("--type-column", help="Its column of types.")],
    out: Annotated[
        str, typer.Option("-o", "--out", help="The types' path or URL: .parquet, or else CSV.")
    ],
    reading: InputOptions,
    known: SheetOptions,
    overwrite: Overwrite = False,
    memory: Memory = None,
) -> None:
    """Give new samples the known types of their neighbours among a run's samples."""
    from dmvc.runs.predicting import transfer_into

    files = _new_samples(inputs, reading, known, "in transfer")
    transfer_into(out, run, files, types, column, Placement(memory=memory).setup(), overwrite)
    say(f"wrote {out}")


def explain(
    run: RunFolder,
    inputs: Inputs,
    reading: InputOptions,
    known: SheetOptions,
    explaining: ExplainOptions,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace tables or a report that you have edited.")
    ] = False,
    memory: Memory = None,
) -> None:
    """Explain a finished run anew, from the same input: markers, stability, a sample sheet."""
    from dmvc.runs.explaining import explain_run
    from dmvc.runtime.urls import as_place

    files = reading.files(inputs, known, explaining.text_column)
    setup = Placement(memory=memory).setup()
    found = explain_run(run, files, explaining.explaining(), setup, overwrite)
    print_explanation(found, as_place(run))


def impute(
    run: RunFolder,
    inputs: Inputs,
    out: Annotated[str, typer.Option("-o", "--out", help="The folder for the tables.")],
    reading: InputOptions,
    known: SheetOptions,
    only: Annotated[
        list[str] | None, typer.Option(metavar="VIEW", help="Complete this view only. Repeatable.")
    ] = None,
    overwrite: Overwrite = False,
    memory: Memory = None,
) -> None:
    """Estimate the views that samples lack: those of a finished run's own input, or new ones."""
    from dmvc.analysis import imputation
    from dmvc.io.options import Joining
    from dmvc.methods.registry import load_model
    from dmvc.storage.output import check_target
    from dmvc.storage.ownership import refuse_inputs

    files = _new_samples(inputs, reading, known, "in impute")
    refuse_inputs([out], files.files())
    check_target(out, imputation.SAVED_IMPUTATION, overwrite)
    model = load_model(run, samples=False, memory=memory)
    data, _ = files.load(Joining(memory=memory), note)
    with progress_bar() as progress:
        found = imputation.impute(model, data, views=only or None, progress=progress)
        progress("writing", 0, 1)
        found.save(out, overwrite=overwrite)
    for view, n_imputed, n_tried, error in found.quality.itertuples(index=False):
        line = f"{view!r}: {n_imputed:,} rows estimated"
        if not math.isnan(error):
            line += f"; on {n_tried} hidden rows, "
            line += f"{error:.2f} times the squared error of column means"
        print(line)
    say(f"the completed tables are in {out.rstrip('/')}/{imputation.VIEWS}")


def annotate(
    run: RunFolder,
    inputs: Inputs,
    out: Annotated[str, typer.Option("-o", "--out", help="The .h5mu file to write.")],
    reading: InputOptions,
    known: SheetOptions,
    overwrite: Overwrite = False,
    memory: Memory = None,
) -> None:
    """Write a run's input with its clusters, embedding and graph to a new .h5mu, for scanpy."""
    from dmvc.analysis.subset import fitted_data
    from dmvc.io.options import Joining
    from dmvc.io.outputs.scanpy import check_h5mu_target, write_h5mu
    from dmvc.methods.registry import load_model
    from dmvc.runs.folder import run_files
    from dmvc.storage.ownership import refuse_inputs

    files = reading.files(inputs, known)
    refuse_inputs([out], [*files.files(), *run_files(run)])
    check_h5mu_target(out, overwrite)
    model = load_model(run, memory=memory)
    if getattr(model, "embedding_", None) is None:
        note("the run kept no embedding or graph, so the file gets its labels only")
    data, sheet = files.load(Joining(memory=memory), note)
    write_h5mu(out, fitted_data(model, data, None), model, sheet, overwrite)
    say(f"wrote {out}")


def report(
    out: Annotated[
        str,
        typer.Argument(metavar="OUT", help="The folder that dmvc cluster or dmvc trials wrote."),
    ],
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace a report or figures that you have edited.")
    ] = False,
    memory: Memory = None,
) -> None:
    """Write OUT/report.html, and its figures to OUT/figures as PNG and PDF."""
    from dmvc.report.write import write_report

    write_report(out, overwrite=overwrite, memory=memory)
    say(f"wrote {out.rstrip('/')}/report.html")


def _new_samples(
    inputs: list[str], reading: InputOptions, known: SheetOptions, where: str
) -> "InputFiles":
    return replace(reading.files(inputs, known.for_batches(where)), may_be_one_run=True)


def score_line(scores: dict[str, float]) -> str:
    """Return ACC, NMI, ARI and purity as one line."""
    names = {"acc": "ACC", "nmi": "NMI", "ari": "ARI", "purity": "purity"}
    return "  ".join(f"{name} {scores[key]:.4f}" for key, name in names.items())


def print_explanation(found: "Explanation", out: "Place") -> None:
    """Print the gist of an explanation, and where the rest is."""
    from dmvc.report.receipt import has_report

    for remark in found.notes:
        note(remark)
    for line in found.summary():
        print(line)
    say(f"marker features and other tables are in {out}/explanation")
    if has_report(out):
        say(f"the report is {out}/report.html")
