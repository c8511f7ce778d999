"""What the figures of a sweep share: the size and type of a journal's column."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import matplotlib as mpl
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dmvc.errors import InputError
from dmvc.report.style import styled

#: Inches, which fit one column of an IEEE, ACM or Elsevier page.
COLUMN = 3.3
_SETTINGS: Any = {
    "font.size": 7,
    "axes.titlesize": 7,
    "figure.labelsize": 7,
    "axes.linewidth": 0.6,
    "legend.columnspacing": 1,
    "legend.handletextpad": 0.4,
    "legend.labelspacing": 0.4,
}
_P = ParamSpec("_P")
_R = TypeVar("_R")


def for_print(draw: Callable[_P, _R]) -> Callable[_P, _R]:
    """Run a function that draws in dmvc's style, with the small type of print."""

    @functools.wraps(draw)
    def run(*args: _P.args, **keywords: _P.kwargs) -> _R:
        with mpl.rc_context(_SETTINGS):
            return draw(*args, **keywords)

    return styled(run)


def grid(
    count: int, width: float, least: float, height: float, margin: float = 0.1, **layout: Any
) -> tuple[Figure, list[Axes]]:
    """Return a figure of this width, with `count` axes that are `least` inches wide or more."""
    columns = min(max(int(width / least), 1), count)
    rows = -(-count // columns)
    figure = Figure(figsize=(width, rows * height + margin), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, **layout).flat)
    for ax in axes:
        # Ticks are made when the figure is saved, by which time the settings are the caller's.
        ax.tick_params(labelsize=6.5, width=0.6, length=2.5)
    for unused in axes[count:]:
        unused.remove()
    return figure, axes[:count]


def chosen(table: pd.DataFrame, **wanted: Any) -> pd.DataFrame:
    """Return the rows that have these values, where None stands for the first there is."""
    table = table.dropna(subset="acc_mean") if "acc_mean" in table else table
    if table.empty:
        raise InputError("the sweep has no results for this figure")
    for column, value in wanted.items():
        present = list(dict.fromkeys(table[column]))
        if value is not None and value not in present:
            raise InputError(f"this figure has no results for {value!r}, only for {present}")
        table = table[table[column] == (present[0] if value is None else value)]
    return table
