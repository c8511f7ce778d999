"""An explanation of a clustering: its tables, and the folder that holds them."""

import hashlib
import io
import json
import os
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
import pandas as pd

from dmvc.analysis.significance import p_text
from dmvc.errors import InputError
from dmvc.io.outputs.labels import write_table
from dmvc.runtime.urls import Place, inside, read_bytes, read_json
from dmvc.storage.output import writing
from dmvc.storage.ownership import Kind

EXPLANATION_FORMAT = 1
_RECORD = "explanation.json"
_MAP = "map.npy"
SIGNIFICANCE = 0.05
_TESTS_SUMMARISED = 5


@dataclass
class Explanation:
    """What `dmvc.explain` found. A table that was not asked for is None.

    Attributes
    ----------
    clusters : DataFrame
        Per cluster: its name, size, mean confidence, stability and median survival.
    views : DataFrame
        Per view: its weight and agreement, and the ARI of fits without it and on it alone.
    markers : DataFrame
        The features that set each cluster apart, strongest first.
    candidates : DataFrame or None
        The evidence for each number of clusters, if the fit chose one.
    samples : DataFrame or None
        Per sample: the share of refits in which it stays in its cluster.
    associations, cross_tables, medians : DataFrame or None
        A test per column of the sample sheet, the counts of its categories by cluster, and the
        quartiles of its numbers.
    survival : DataFrame or None
        Each cluster's Kaplan-Meier curve.
    resample_ari : list of float
        The adjusted Rand index of each refit on a resample with the clusters.
    log_rank : dict or None
        The test of equal survival: ``statistic``, ``degrees_of_freedom``, ``p_value`` and more.
    notes, warnings : list of str
    structure_p : float or None
        The chance that data of the same covariance with no clusters look as clustered, from 0.01
        up. None for fewer than ten samples.
    null_stability : float or None
        The mean stability of the clusters that the same method finds in such data.
    tree, exemplars, support : DataFrame
        Per level and cluster: its parent, name and size; its most typical samples; and how far
        each view bears it out.
    level_markers : DataFrame or None
        The markers at the levels other than that of ``labels_``.
    profiles, heatmap : DataFrame or None
        The first markers of the largest clusters: their mean and share in each of those, and their
        z-scores in some samples.
    points, point_values : DataFrame or None
        The samples that the report draws, with their ids and texts; and their sheet's columns.
    coordinates : ndarray of shape (n_samples, 2) or None
        Each sample's place on the map; NaN if it has no view.
    """

    clusters: pd.DataFrame
    views: pd.DataFrame
    markers: pd.DataFrame
    candidates: pd.DataFrame | None = None
    samples: pd.DataFrame | None = None
    associations: pd.DataFrame | None = None
    cross_tables: pd.DataFrame | None = None
    medians: pd.DataFrame | None = None
    survival: pd.DataFrame | None = None
    resample_ari: list[float] = field(default_factory=list)
    log_rank: dict[str, Any] | None = None
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    structure_p: float | None = None
    null_stability: float | None = None
    tree: pd.DataFrame | None = None
    exemplars: pd.DataFrame | None = None
    support: pd.DataFrame | None = None
    level_markers: pd.DataFrame | None = None
    profiles: pd.DataFrame | None = None
    heatmap: pd.DataFrame | None = None
    points: pd.DataFrame | None = None
    point_values: pd.DataFrame | None = None
    coordinates: np.ndarray | None = None

    def summary(self) -> list[str]:
        """Return the main findings, a line each."""
        lines = []
        if self.structure_p is not None:
            lines.append(f"against data with no clusters: {p_text(self.structure_p)}")
        if self.resample_ari:
            ari = self.resample_ari
            several = f"{len(ari)} resamples, and at least {min(ari):.2f}"
            resamples = several if len(ari) > 1 else "1 resample"
            lines.append(f"stability: ARI {np.mean(ari):.2f} with {resamples}")
        if self.null_stability is not None:
            lines.append(
                f"mean stability of a cluster: {self.clusters['stability'].mean():.2f}, and "
                f"{self.null_stability:.2f} in data with no clusters"
            )
        if self.associations is not None:
            valid = self.associations.dropna(subset="p_adjusted").head(_TESTS_SUMMARISED)
            for row in valid.itertuples():
                adjusted = p_text(row.p_adjusted)
                lines.append(f"{row.column!r} by cluster: adjusted {adjusted} ({row.test})")
        if self.log_rank and self.log_rank["p_value"] is not None:
            lines.append(f"survival by cluster: {p_text(self.log_rank['p_value'])} (log-rank)")
        return lines

    def save(self, folder: str | os.PathLike, *, overwrite: bool = False) -> None:
        """Write each table as CSV, all but the map as ``explanation.json``, whole or not at all.

        An earlier explanation is renewed. A table that was edited since needs `overwrite`, and a
        folder with any other file is refused.
        """
        record: dict[str, Any] = {"format": EXPLANATION_FORMAT, "tables": {}, "digests": {}}
        with writing(folder, SAVED_EXPLANATION, overwrite) as draft:
            draft.mkdir()
            for name, value in vars(self).items():
                if isinstance(value, pd.DataFrame):
                    path = draft / f"{name}.csv"
                    write_table(path, value.map(_rounded))
                    record["digests"][path.name] = _digest(path)
                    cells = value.astype(object).where(value.notna(), None)
                    record["tables"][name] = {column: cells[column].tolist() for column in cells}
                elif isinstance(value, np.ndarray):
                    np.save(draft / _MAP, value)
                    record["digests"][_MAP] = _digest(draft / _MAP)
                elif value is not None:
                    record[name] = value
            (draft / _RECORD).write_text(json.dumps(record) + "\n")

    @classmethod
    def load(cls, folder: str | os.PathLike) -> "Explanation":
        """Read what `save` wrote."""
        record = _read_record(folder)
        if record is None:
            raise InputError(f"{folder} holds no explanation: cannot read its {_RECORD}")
        if record["format"] > EXPLANATION_FORMAT:
            raise InputError(f"{folder} was written by a newer dmvc: upgrade to read it")
        for name, columns in record["tables"].items():
            table = pd.DataFrame(columns)
            record[name] = table.astype({c: float for c in table if table[c].isna().all()})
        stored_map = read_bytes(inside(folder, _MAP)) if _MAP in record["digests"] else None
        if stored_map:
            record["coordinates"] = np.load(io.BytesIO(stored_map), allow_pickle=False)
        return cls(**{each.name: record[each.name] for each in fields(cls) if each.name in record})

    def __repr__(self) -> str:
        tables = [name for name, value in vars(self).items() if isinstance(value, pd.DataFrame)]
        return f"Explanation(tables={tables})"


def _read_record(folder: str | os.PathLike) -> dict[str, Any] | None:
    record = read_json(inside(folder, _RECORD))
    return record if {"format", "digests"} <= set(record) else None


def _own_files(folder: Place, names: list[str]) -> list[str]:
    record = _read_record(folder)
    return [_RECORD, *record["digests"]] if record else []


def _edited_tables(folder: Place) -> list[Place]:
    digests = read_json(inside(folder, _RECORD))["digests"]
    tables = {inside(folder, name): digest for name, digest in digests.items()}
    return [table for table, digest in tables.items() if _digest(table) not in (None, digest)]


SAVED_EXPLANATION = Kind("explanation from dmvc", own_files=_own_files, edited=_edited_tables)


def _digest(file: Place) -> str | None:
    content = read_bytes(file)
    return None if content is None else hashlib.sha256(content).hexdigest()


def _rounded(cell: Any) -> Any:
    return float(f"{cell:.7g}") if isinstance(cell, float) else cell
