"""The options that name a sample sheet, and the batches in it."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dmvc.cli.inputs import InputOptions
from dmvc.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from dmvc.data.dataset import Dataset
    from dmvc.io.lake import Joining

PANEL = "What is known of the samples"


@dataclass
class SheetOptions:
    """A table about the samples, which is never clustered."""

    sample_sheet: Annotated[
        str | None,
        typer.Option(
            metavar="FILE",
            help="A table with a row per sample: batch, subtype, survival. It is never clustered.",
            rich_help_panel=PANEL,
        ),
    ] = None
    batch: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN",
            help="The sample sheet's column of batches. Each batch is centred by itself.",
            rich_help_panel=PANEL,
        ),
    ] = None

    def files(self, reading: InputOptions, inputs: list[str]) -> list[str]:
        """Return every file that `load` reads."""
        from dmvc.io.load import named_paths
        from dmvc.io.options import ReadOptions

        named = ReadOptions.from_keywords(reading.keywords()).files()
        views = [path for _, path in named_paths(inputs)]
        return [*views, *named, *filter(None, [self.sample_sheet])]

    def load(
        self,
        reading: InputOptions,
        inputs: list[str],
        memory: str | int | None = None,
        joining: "Joining | None" = None,
    ) -> "tuple[Dataset, pd.DataFrame | None]":
        """Read the views, with their batches, and the sheet in the order of their samples."""
        import numpy as np

        from dmvc.analysis.associations import find_column
        from dmvc.data.cells import as_text
        from dmvc.io.load import named_paths

        if self.sample_sheet is None:
            if self.batch:
                raise InputError("--batch names a column of the sample sheet: give --sample-sheet")
            return reading.load(inputs, memory, joining), None
        views = [Path(path).resolve() for _, path in named_paths(inputs)]
        # A workbook may hold both: its sheet about samples is never taken for a view.
        if (own := Path(self.sample_sheet).resolve()) in views and own.suffix.lower() != ".xlsx":
            raise InputError(
                f"{self.sample_sheet} is given to --sample-sheet, so it cannot also be a view"
            )
        data = reading.load(inputs, memory, joining)
        sheet = reading.read_sheet(self.sample_sheet, data)
        if self.batch:
            cells = sheet[find_column(sheet, self.batch, "--batch")]
            data = data.replace(batches=np.array([as_text(c) or None for c in cells], object))
        return data, sheet
