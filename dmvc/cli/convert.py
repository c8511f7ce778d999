"""``dmvc convert``: stream the input into a zarr store."""

from typing import Annotated

import typer

from dmvc.cli.console import progress_bar, say
from dmvc.cli.inputs import InputOptions, Inputs, say_notes


def convert(
    inputs: Inputs,
    output: Annotated[
        str, typer.Option("-o", "--output", help="The store to write: a path or URL (data.zarr).")
    ],
    reading: InputOptions,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the store.")] = False,
) -> None:
    """Stream the input into a chunked zarr store, which every command reads without loading it."""
    from dmvc.io.convert import convert

    with progress_bar() as progress:
        progress("reading", 0, 1)
        stored = convert(
            inputs, output, overwrite=overwrite, progress=progress, **reading.keywords()
        )
    say_notes(stored)
    say(f"wrote {stored.n_samples:,} samples in {stored.n_views} view(s) to {output}")
