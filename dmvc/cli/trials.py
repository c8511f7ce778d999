"""``dmvc trials``: score methods over missing rates."""

from pathlib import Path
from typing import Annotated

import typer

from dmvc.cli import sweeps
from dmvc.cli.console import say
from dmvc.cli.inputs import InputOptions
from dmvc.cli.placement import Placement
from dmvc.errors import InputError


def trials(
    inputs: sweeps.SweepInputs,
    out: Annotated[Path, typer.Option("-o", "--out", help="Folder for results and tables.")],
    options: sweeps.SweepOptions,
    reading: InputOptions,
    placement: Placement,
    shuffle: Annotated[
        bool | None,
        typer.Option(help="Shuffle the rows by the seed (the default), or keep the file's order."),
    ] = None,
    orders: Annotated[
        list[str] | None,
        typer.Option(help="Row orders, from shuffled, sorted (by class) and given."),
    ] = None,
    reference: Annotated[
        str | None, typer.Option(help="The method that the others are tested against (the first).")
    ] = None,
    report: Annotated[bool, typer.Option("--report", help="Write OUT/report.html too.")] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Start the sweep in OUT again.")
    ] = False,
) -> None:
    """Score methods on labelled data as views go missing, with statistics and tables."""
    from dmvc.trials.sources import is_sweep_file
    from dmvc.trials.sweep import DEFAULTS
    from dmvc.trials.tables import audit_tables, overall_tables, score_tables

    if orders and shuffle is not None:
        raise InputError("give --orders or --shuffle/--no-shuffle, not both")
    if shuffle is not None:
        orders = ["shuffled" if shuffle else "given"]
    fields = options.fields(None if is_sweep_file(inputs[0]) else DEFAULTS["methods"])
    fields |= {"orders": sweeps.split(orders), "reference": reference}
    results = sweeps.run(inputs, fields, out, overwrite, options, reading, placement)
    sweeps.show([*score_tables(results), *overall_tables(results), *audit_tables(results)])
    say(f"wrote the tables of {len(results.trials):,} trials to {out}")
    if report:
        from dmvc.report.write import write_report

        say(f"wrote {write_report(out, overwrite=overwrite)}")
    elif (out / "report.html").exists():
        say(f"{out / 'report.html'} shows earlier results; dmvc report renews it")
