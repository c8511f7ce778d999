"""The results of a sweep, as tables."""

import os
import sys
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dmvc.trials import statistics
from dmvc.trials.journal import key_of, read_manifest, read_records
from dmvc.trials.metrics import METRICS

NUMBERS = (*METRICS, "seconds")
COLUMNS = (
    *("dataset", "method", "rate", "seed", *NUMBERS),
    *("mechanism", "order", "setting", "mask", "error", "warnings"),
)


def load_trials(folder: str | os.PathLike) -> "TrialResults":
    """Return the results in a folder of `run_trials` or ``dmvc trials``, finished or not."""
    return TrialResults(Path(folder))


def row_of(record: dict[str, Any]) -> tuple[Any, ...]:
    """Return a record as a row of ``trials.csv``."""
    cells = (record.get(name, np.nan if name in NUMBERS else "") for name in COLUMNS)
    return tuple(sys.intern(cell) if isinstance(cell, str) else cell for cell in cells)


class TrialResults:
    """The results of a sweep. Scores run from 0 to 1.

    Attributes
    ----------
    trials : DataFrame
        A row per trial. One that failed has no scores, and says why under ``error``.
    datasets, methods : dict
        What each name stands for.
    ablations : dict
        For each ablation, the method that it cuts down.
    points : dict
        For each text in the ``setting`` column, the parameters' values.
    reference : str
        The method that the others are tested against.
    versions : list of str
        The versions of dmvc that ran the trials.
    complete : bool
        False while the sweep runs, and after it was interrupted.
    """

    def __init__(self, folder: Path) -> None:
        manifest = read_manifest(folder)
        self.datasets: dict[str, dict[str, Any]] = manifest["datasets"]
        self.methods: dict[str, dict[str, Any]] = manifest["methods"]
        self.ablations: dict[str, str] = manifest["ablations"]
        self.reference: str = manifest["reference"]
        self.complete: bool = manifest["complete"]
        self.points: dict[str, dict[str, Any]] = {}
        rows, versions = {}, set()
        for record in read_records(folder):
            rows[key_of(record)] = row_of(record)
            self.points.setdefault(record["setting"], record["point"])
            versions.add(record["version"])
        self.versions = sorted(versions)
        table = pd.DataFrame(list(rows.values()), columns=COLUMNS)
        self.trials = self._sorted(table.astype(dict.fromkeys(("rate", *NUMBERS), float)))

    @cached_property
    def grid(self) -> pd.DataFrame:
        """Means and deviations over seeds, for every setting of every method."""
        return statistics.by_setting(self.trials)

    @cached_property
    def summary(self) -> pd.DataFrame:
        """The same at each method's best setting, with ``label_tuned`` if there was a choice."""
        return statistics.at_best_setting(self.grid)

    @cached_property
    def comparisons(self) -> pd.DataFrame:
        """Paired Wilcoxon tests of the reference against each method, with Holm's correction."""
        return statistics.compare(self.trials, self.summary, self.reference)

    @cached_property
    def audit(self) -> pd.DataFrame:
        """The gap between class-sorted and shuffled rows; empty unless the sweep ran both."""
        return statistics.order_gaps(self.trials, self.summary)

    def __repr__(self) -> str:
        failed = self.trials["acc"].isna().sum()
        return f"TrialResults({len(self.trials)} trials, {failed} failed, of {list(self.methods)})"

    def _sorted(self, table: pd.DataFrame) -> pd.DataFrame:
        """Sort as the sweep was written, whatever the order in which results arrived."""
        orders: dict[str, Any] = {
            "dataset": self.datasets,
            "mechanism": sorted(set(table["mechanism"]), key=lambda m: (m != "random", m)),
            "order": ("shuffled", "sorted", "given"),
            "method": self.methods,
            "setting": sorted(self.points, key=lambda text: _ranks(self.points[text])),
        }

        def rank(column: pd.Series) -> pd.Series:
            names = orders.get(str(column.name))
            return column if names is None else column.map({n: i for i, n in enumerate(names)})

        by = ["dataset", "mechanism", "order", "method", "rate", "setting", "seed"]
        return table.sort_values(by, key=rank, ignore_index=True)


def value_rank(value: Any) -> tuple[bool, Any]:
    """Return a key that sorts a parameter's numbers first, and then its words."""
    return isinstance(value, str), value


def _ranks(point: dict[str, Any]) -> list[tuple[str, tuple[bool, Any]]]:
    return [(name, value_rank(value)) for name, value in point.items()]
