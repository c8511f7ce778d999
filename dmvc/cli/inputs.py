"""The options that say how to read the input files."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dmvc.cli.console import say

if TYPE_CHECKING:
    from dmvc.data.dataset import Dataset

_PANEL = "How to read the input"

#: The type of a command's INPUT... argument.
Inputs = Annotated[
    list[str],
    typer.Argument(
        metavar="INPUT...",
        show_default=False,
        help="One .mat, .npz, .h5mu, .rda, .rds or .zarr, or a table or .npy per view. "
        "NAME=FILE names a view; files with one NAME are stacked.",
    ),
]


def _option(help: str, *flags: str, **settings: Any) -> Any:
    return typer.Option(*flags, help=help, rich_help_panel=_PANEL, show_default=False, **settings)


@dataclass
class InputOptions:
    """How a command reads its input. The fields are keywords of `dmvc.load`."""

    samples_in: Annotated[str | None, _option("rows or columns.")] = None

    def keywords(self) -> dict[str, Any]:
        """Return the options that were given, as keywords for `dmvc.load`."""
        return {name: value for name, value in asdict(self).items() if value is not None}

    def load(self, paths: list[str]) -> "Dataset":
        """Read the files, and print what the reader decided to standard error."""
        from dmvc.io.load import load

        dataset = load(paths, **self.keywords())
        for note in dataset.notes:
            say(f"note: {note}")
        return dataset
