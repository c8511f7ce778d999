"""``dmvc inspect`` and ``dmvc convert``: look at the input, and store it."""

import json
from collections.abc import Sequence
from typing import Annotated, Any

import typer

from dmvc.cli.console import note, progress_bar, say
from dmvc.cli.options import InputOptions, Inputs, PreparingOptions
from dmvc.cli.placement import Placement
from dmvc.errors import InputError

_MOST_VIEWS_CROSSED = 12


def inspect(
    inputs: Inputs,
    preparing: PreparingOptions,
    reading: InputOptions,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show what is read from the input: its views, the missing pattern and their overlap."""
    from dmvc.analysis.summary import summarize
    from dmvc.io.options import Joining

    data, _ = reading.files(inputs).load(Joining(), note)
    summary = summarize(data, **preparing.parameters())
    print(json.dumps(summary, indent=2) if as_json else _text(summary))


def convert(
    inputs: Inputs,
    output: Annotated[
        str, typer.Option("-o", "--output", help="The store to write: a path or URL (data.zarr).")
    ],
    reading: InputOptions,
    placement: Placement,
    batch: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Store this column of obs as the batches.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the store.")] = False,
) -> None:
    """Stream the input into a chunked zarr store, which every command reads without loading it."""
    from dmvc.io.containers.store import STORE
    from dmvc.io.convert import convert
    from dmvc.storage.output import check_target

    if placement.store or placement.resume:
        raise InputError("convert keeps no state, so --store and --resume do not apply")
    if placement.has_cluster and not reading.files(inputs).has_parquet():
        note("workers convert only Parquet, so this process does the work")
        placement = Placement(threads=placement.threads, memory=placement.memory)
    if placement.has_cluster:
        check_target(output, STORE, overwrite)  # before workers are started for nothing
    with placement.open() as executor, progress_bar() as progress:
        progress("reading", 0, 1)
        stored = convert(
            inputs,
            output,
            overwrite=overwrite,
            progress=progress,
            executor=executor,
            memory=placement.memory,
            n_threads=placement.threads,
            batch=batch,
            **reading.keywords(),
        )
    for remark in stored.notes:
        note(remark)
    say(f"wrote {stored.n_samples:,} samples in {stored.n_views} view(s) to {output}")


def _text(summary: dict[str, Any]) -> str:
    n = summary["n_samples"]
    views = summary["views"]
    names = [_printable(view["name"]) for view in views]
    lines = [f"{n:,} samples ({_some(summary['first_ids'], n)}) in {len(views)} view(s)"]
    lines.append(
        f"{summary['n_complete']:,} have every view, and {summary['n_without_views']:,} none"
    )
    if summary["n_classes"] is not None:
        lines.append(f"{summary['n_labelled']:,} have a label, in {summary['n_classes']:,} classes")
    rows = [
        [
            name,
            view["n_observed"],
            f"{1 - view['n_observed'] / n:.0%}",
            view["n_features"],
            _treatment(view),
            _some(view["first_features"] or [], view["n_features"]),
        ]
        for name, view in zip(names, views, strict=True)
    ]
    header = ["view", "samples", "missing", "features", "treatment", "feature names"]
    parts = ["\n".join(lines), _table(header, rows, left=(0, 4, 5))]
    parts.append("\n".join(filter(None, map(_remarks, names, views))))
    if summary["n_patterns"] > 1 and len(views) <= _MOST_VIEWS_CROSSED:
        rows = [
            [pattern["n_samples"], *("x" if seen else "." for seen in pattern["observed"])]
            for pattern in summary["patterns"]
        ]
        title = "Missing pattern (x: has the view)"
        if summary["n_patterns"] > len(rows):
            title += f", the {len(rows)} most common of {summary['n_patterns']:,}"
        parts.append(f"{title}\n{_table(['samples', *names], rows)}")
        rows = [[name, *counts] for name, counts in zip(names, summary["overlap"], strict=True)]
        parts.append(f"Overlap (samples that have both)\n{_table(['', *names], rows, left=(0,))}")
    return "\n\n".join(filter(None, parts))


def _treatment(view: dict[str, Any]) -> str:
    if view["sparse"] and "sparse" not in view["treatment"]:
        return f"{view['treatment']} (sparse)"
    return view["treatment"]


def _remarks(name: str, view: dict[str, Any]) -> str:
    meanings = {
        "n_empty_cells": "empty cell(s), which a fit estimates",
        "n_constant_features": "empty or constant feature(s), ignored",
        "n_zero_rows": "all-zero row(s), read as data unless you say --zero-rows-missing",
    }
    found = [f"{view[key]:,} {meaning}" for key, meaning in meanings.items() if view[key]]
    return f"{name}: {'; '.join(found)}" if found else ""


def _table(header: list[str], rows: list[list[Any]], left: Sequence[int] = ()) -> str:
    cells = [header, *([f"{c:,}" if isinstance(c, int) else c for c in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join(
            cell.ljust(width) if at in left else cell.rjust(width)
            for at, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in cells
    )


def _some(names: list[str], total: int) -> str:
    shown = [_printable(name[:40]) for name in names]
    if 0 < len(names) < total:
        shown.append("...")
    return ", ".join(shown)


def _printable(text: str) -> str:
    """Keep users' text from acting on the terminal."""
    return text if text.isprintable() else repr(text)
