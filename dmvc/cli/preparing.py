"""The options that say how each view is prepared."""

from dataclasses import dataclass
from typing import Annotated, Any

import typer

from dmvc.errors import InputError


@dataclass
class PreparingOptions:
    """The estimators' ``preprocess`` and ``max_features``, for all views or for one."""

    preprocess: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[VIEW=]KIND",
            help="auto, continuous, components, counts, tfidf, binary, none, rna, adt, atac, lsi "
            "or pca: for all views, or for one. Repeatable.",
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
        given = {
            "preprocess": _by_view(self.preprocess, str),
            "max_features": _by_view(self.max_features, _count),
        }
        return {name: value for name, value in given.items() if value is not None}


def _by_view(entries: list[str] | None, convert: Any) -> Any:
    pairs = (entry.rpartition("=") for entry in entries or ())
    values = {view or "*": convert(value) for view, _, value in pairs}
    return values["*"] if set(values) == {"*"} else values or None


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise InputError(f"--max-features takes a whole number of at least 1, not {text!r}")
    return int(text)
