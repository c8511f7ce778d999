"""``dmvc predict``."""

from pathlib import Path
from typing import Annotated

import typer

from dmvc.cli.cluster import Overwrite, score_line
from dmvc.cli.console import progress_bar, say
from dmvc.cli.explain import Run
from dmvc.cli.inputs import InputOptions, Inputs
from dmvc.cli.placement import Placement
from dmvc.cli.sheets import SheetOptions
from dmvc.errors import InputError


def predict(
    run: Run,
    inputs: Inputs,
    out: Annotated[Path, typer.Option("-o", "--out", help="The CSV file for the labels.")],
    reading: InputOptions,
    known: SheetOptions,
    placement: Placement,
    scored: Annotated[
        bool,
        typer.Option(
            "--novelty", help="Add a column that is over 1 for a sample unlike any fitted one."
        ),
    ] = False,
    overwrite: Overwrite = False,
) -> None:
    """Label new samples, which may have any of the views, with a saved model."""
    from dmvc.io.outputs.labels import check_labels_target, write_labels
    from dmvc.io.outputs.run_folder import run_files
    from dmvc.methods.saving import load_model
    from dmvc.runtime.ownership import refuse_inputs
    from dmvc.trials.metrics import score

    refuse_inputs([out], [*known.files(reading, inputs), *run_files(run)])
    check_labels_target(out, overwrite)
    if placement.store or placement.resume:
        raise InputError("predict keeps no state, so --store and --resume do not apply")
    model = load_model(run, samples=False, memory=placement.memory)
    data, _ = known.load(reading, inputs, placement.memory)
    with placement.open() as executor, progress_bar() as progress:
        model.set_params(executor=executor, memory=placement.memory, n_threads=placement.threads)
        labels, confidence = model.predict(data, return_confidence=True, progress=progress)
        novelty = model.novelty(data, progress=progress) if scored else None
    out.parent.mkdir(parents=True, exist_ok=True)
    write_labels(out, data.ids, labels, confidence, novelty=novelty)
    if novelty is not None:
        print(f"{(novelty > 1).sum():,} of {len(novelty):,} samples are unlike any fitted one")
    if data.labels is not None:
        print(score_line(score(data.labels, labels)))
    say(f"wrote {out}")
