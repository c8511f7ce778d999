"""The arguments and groups of options that several commands share."""

import ast
from dataclasses import asdict, dataclass
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dmvc.errors import InputError

_WORDS = {"true": True, "false": False, "none": None, "null": None}


def parse_settings(settings: list[str] | None) -> dict[str, Any]:
    """Return parameters by name. A value is a Python literal, a word, or words between commas."""
    parameters = {}
    for setting in settings or []:
        name, equals, text = (part.strip() for part in setting.partition("="))
        if not (name and equals):
            raise InputError(f"--set takes NAME=VALUE, not {setting!r}")
        name = name.replace("-", "_")
        # "none" is also the name of a preparation.
        words = {} if name == "preprocess" else _WORDS
        parameters[name] = words.get(text.lower(), _literal(text))
    return parameters


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return [word.strip() for word in text.split(",")] if "," in text else text


if TYPE_CHECKING:
    from dmvc.runs.explaining import Explaining
    from dmvc.runs.inputs import InputFiles

#: The type of a command's INPUT... argument.
Inputs = Annotated[
    list[str],
    typer.Argument(
        metavar="INPUT...",
        show_default=False,
        help="One .mat, .npz, .rda, .rds or .zarr, a table or .npy per view, or runs of cells "
        "(Cell Ranger's, .h5ad, .h5mu). "
        "NAME=FILE names a view; files with one NAME are stacked. Parquet may be a folder, a "
        "pattern or a URL.",
    ),
]
RunFolder = Annotated[str, typer.Argument(metavar="OUT", help="A folder from dmvc cluster.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace earlier output.")]

_KNOWN = "What is known of the samples"
#: The options of `InputOptions` that may be given for one view, as VIEW=VALUE.
_PER_VIEW = ("samples_in", "id_column", "ids", "feature_names", "skip_rows", "keep_columns")


def option(help: str, *flags: str, panel: str, **settings: Any) -> Any:
    """Declare an option of a group, which the help lists under the heading `panel`."""
    return typer.Option(*flags, help=help, rich_help_panel=panel, show_default=False, **settings)


_reading = partial(option, panel="How to read the input")
_explaining = partial(option, panel="How to explain the clusters")


@dataclass
class InputOptions:
    """How a command reads its input. The fields are keywords of `dmvc.load`."""

    views: Annotated[
        str | None,
        _reading("The variables, sheets, list columns, modalities, layers/KEY or obsm/KEY: A,B,C."),
    ] = None
    labels: Annotated[
        str | None,
        _reading("Known classes, for scoring only: a variable, column or file, or none."),
    ] = None
    label_column: Annotated[str | None, _reading("The column to take from a --labels file.")] = None
    mask: Annotated[
        str | None, _reading("A variable or file, samples x views, with 1 for observed; or none.")
    ] = None
    zero_rows_missing: Annotated[
        bool, _reading("Take an all-zero row as a missing view.", "--zero-rows-missing")
    ] = False
    samples_in: Annotated[
        list[str] | None, _reading("rows or columns; for one view, VIEW=columns.")
    ] = None
    id_column: Annotated[
        list[str] | None, _reading("The column of ids, by name or number, or none; or VIEW=COLUMN.")
    ] = None
    id_prefix: Annotated[int | None, _reading("Join on this many leading characters of ids.")] = (
        None
    )
    id_pattern: Annotated[
        str | None, _reading("Join on what this regular expression, or its first group, finds.")
    ] = None
    id_map: Annotated[str | None, _reading("Join by this table of ids and their samples.")] = None
    ids: Annotated[list[str] | None, _reading("A file that lists the ids; or VIEW=FILE.")] = None
    feature_names: Annotated[
        list[str] | None, _reading("A file that lists the feature names; or VIEW=FILE.")
    ] = None
    header: Annotated[
        bool | None, _reading("Whether tables have a header.", "--header/--no-header")
    ] = None
    skip_rows: Annotated[
        list[str] | None, _reading("The number of lines above the table; or VIEW=NUMBER.")
    ] = None
    separator: Annotated[str | None, _reading("The separator: one character, or tab.")] = None
    decimal: Annotated[str | None, _reading("The decimal mark: point or comma.")] = None
    encoding: Annotated[str | None, _reading("The encoding of text files, if not UTF-8.")] = None
    categorical: Annotated[
        list[str] | None, _reading("A column to encode as categories although it has numbers.")
    ] = None
    drop_columns: Annotated[
        list[str] | None, _reading("A column to leave out.", "--drop-column")
    ] = None
    keep_columns: Annotated[
        list[str] | None,
        _reading(
            "Keep the columns that a regular expression finds, also beside a list column; or "
            "VIEW=PATTERN."
        ),
    ] = None
    allow_absent_chunks: Annotated[
        bool,
        _reading(
            "In another program's zarr store, absent chunks are data.", "--allow-absent-chunks"
        ),
    ] = False

    def keywords(self) -> dict[str, Any]:
        """Return the options that were given, as keywords for `dmvc.load`."""
        given = {}
        for name, value in asdict(self).items():
            # --no-header is the only flag whose False is not its default.
            if value is None or value == [] or (value is False and name != "header"):
                continue
            given[name] = _reading_by_view(name, value) if name in _PER_VIEW else value
        return given

    def files(
        self, paths: list[str], known: "SheetOptions | None" = None, texts: str | None = None
    ) -> "InputFiles":
        """Return the files to read, with these options."""
        from dmvc.runs.inputs import InputFiles

        known = known or SheetOptions()
        return InputFiles(paths, self.keywords(), known.sample_sheet, known.batch, texts)


def _reading_by_view(name: str, entries: list[str]) -> dict[str, Any]:
    pairs = []
    for entry in entries:
        view, equals, value = entry.partition("=")
        # A path may hold an equals sign, and so may a regular expression's look-around.
        if not equals or "/" in view or view.endswith(("(?", "(?<")):
            view = "*"
            value = entry
        pairs.append((view, int(value) if name == "skip_rows" and value.isdecimal() else value))
    return _one_for_each_view(name, pairs)


def _one_for_each_view(name: str, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Return values by view, and refuse one that a later one would silently replace."""
    values: dict[str, Any] = {}
    for view, value in pairs:
        if values.setdefault(view, value) != value:
            whose = "all views" if view == "*" else f"the view {view!r}"
            raise InputError(
                f"--{name.replace('_', '-')} is given twice for {whose}: {values[view]!r} and "
                f"{value!r}. It takes one value for all views, and VIEW=VALUE for any that differ"
            )
    return values


@dataclass
class SheetOptions:
    """A table about the samples, which is never clustered."""

    sample_sheet: Annotated[
        str | None,
        option(
            "A table with a row per sample: batch, subtype, survival. It is never clustered. "
            "obs is the obs of an AnnData or MuData input.",
            metavar="FILE",
            panel=_KNOWN,
        ),
    ] = None
    batch: Annotated[
        str | None,
        option(
            "The column of batches, in the sample sheet or else in the input's obs.",
            metavar="COLUMN",
            panel=_KNOWN,
        ),
    ] = None

    def for_batches(self, where: str) -> "SheetOptions":
        """Return these options for work that has no other use for a sheet than its batches."""
        if self.sample_sheet and not self.batch:
            raise InputError(
                f"{where}, --sample-sheet only gives the batches: add --batch, or leave it out"
            )
        return self


@dataclass
class ExplainOptions:
    """What goes into OUT/explanation."""

    survival_time: Annotated[
        list[str] | None,
        _explaining(
            "The sheet's column of survival times. If repeated, the first filled one counts.",
            metavar="COLUMN",
            panel=_KNOWN,
        ),
    ] = None
    survival_event: Annotated[
        str | None,
        _explaining(
            "Its column of events, such as 1 and 0; or COLUMN=VALUE for the event.",
            metavar="COLUMN",
            panel=_KNOWN,
        ),
    ] = None
    report: Annotated[bool, _explaining("Write OUT/report.html too.", "--report")] = False
    resamples: Annotated[
        int | None,
        _explaining(
            "Refits that measure stability: with explain or --report 10, or fewer in large data; "
            "otherwise 0. With any, each view is also left out in turn.",
            min=0,
        ),
    ] = None
    markers: Annotated[int, _explaining("Features to list per cluster and view (10).", min=1)] = 10
    text_column: Annotated[
        str | None,
        _explaining(
            "A column of texts, in an input or the sample sheet, that gives the clusters names. "
            "It is not clustered.",
            metavar="COLUMN",
        ),
    ] = None

    def explaining(self) -> "Explaining":
        """Return what these options ask for."""
        from dmvc.runs.explaining import Explaining

        return Explaining(**asdict(self))


@dataclass
class PreparingOptions:
    """The estimators' ``preprocess`` and ``max_features``, for all views or for one."""

    preprocess: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[VIEW=]KIND",
            help="auto, continuous, components, counts, tfidf, binary, none, embedding, bits, "
            "categories, distances, similarities, rna, adt, atac, lsi or pca: for all views, or "
            "for one. Repeatable.",
        ),
    ] = None
    max_features: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[VIEW=]N",
            help="Keep the most variable features only: of each view, or of one. Repeatable.",
        ),
    ] = None

    def parameters(self) -> dict[str, Any]:
        """Return the options that were given, as parameters of an estimator."""
        given = {}
        for name, convert in (("preprocess", str), ("max_features", _count)):
            entries = [entry.rpartition("=") for entry in getattr(self, name) or ()]
            pairs = [(view or "*", convert(value)) for view, _, value in entries]
            values = _one_for_each_view(name, pairs)
            if values:
                given[name] = values["*"] if set(values) == {"*"} else values
        return given


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise InputError(f"--max-features takes a whole number of at least 1, not {text!r}")
    return int(text)
