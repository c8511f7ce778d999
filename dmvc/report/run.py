"""A finished run, as its report sees it, whichever release explained it and if none did."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dmvc.analysis import descriptions, markers
from dmvc.analysis.explain import MOST_POINTS
from dmvc.analysis.explanation import Explanation
from dmvc.analysis.layout import map_of_embedding
from dmvc.analysis.subset import spread_sample
from dmvc.data.encoding import as_text
from dmvc.errors import InputError
from dmvc.io.outputs.run_folder import EXPLANATION, is_explained, read_ids, read_record
from dmvc.methods.registry import load_model
from dmvc.report.style import palette, short


@dataclass(frozen=True)
class Run:
    """A finished run: its folder, its ``run.json``, its fitted estimator and its explanation."""

    folder: Path
    record: dict[str, Any]
    model: Any
    #: A run that was not explained has one with no findings.
    explanation: Explanation

    @classmethod
    def read(cls, folder: Path, memory: str | int | None = None) -> "Run":
        """Read what ``dmvc cluster`` wrote."""
        record = read_record(folder)
        if is_explained(folder):
            found = Explanation.load(folder / EXPLANATION)
        else:
            clusters = pd.DataFrame({"cluster": []})
            found = Explanation(clusters, pd.DataFrame(record["views"]), pd.DataFrame())
        return cls(folder, record, load_model(folder, memory=memory), found)

    @property
    def level(self) -> int:
        """The level of ``labels_``."""
        return self.model.level_

    @cached_property
    def markers(self) -> pd.DataFrame:
        """The markers of every level, with NaN in the columns that earlier releases lack."""
        tables = [self.explanation.markers.assign(level=self.level), self.explanation.level_markers]
        filled = [table for table in tables if table is not None and len(table)]
        table = pd.concat(filled, ignore_index=True) if filled else pd.DataFrame()
        table = table.reindex(columns=["level", *markers.COLUMNS]).astype({"feature": str})
        # Beside a sample's text, the number of a column tells a reader nothing.
        return table[~table["feature"].str.isdecimal()] if "text" in self.points else table

    @cached_property
    def tree(self) -> pd.DataFrame:
        """Each level's clusters, with their parents, sizes, stability, colours and names.

        A label is a name with the cluster's number before it.
        """
        if self.explanation.tree is not None:
            tree = self.explanation.tree.copy()
        else:
            tree = descriptions.tree_table(self.model)
            tree["name"] = descriptions.name_clusters(self.model, tree, self.markers)
        clusters = self.explanation.clusters.reindex(columns=["cluster", "stability"])
        stability = tree["cluster"].map(clusters.set_index("cluster")["stability"])
        tree["stability"] = stability.where(tree["level"] == self.level)
        tree["color"] = np.array(palette(len(tree)))[tree.groupby("level").cumcount()]
        tree["short_name"] = tree["name"].map(_shortened)
        number = tree["cluster"].astype(str)
        prefix = (number + " · ").mask(tree["name"] == "cluster " + number, "")
        tree["label"] = prefix + tree["name"]
        tree["short_label"] = prefix + tree["short_name"]
        return tree

    @cached_property
    def clusters(self) -> pd.DataFrame:
        """The rows of `tree` at the level of ``labels_``, indexed by cluster."""
        return self.tree[self.tree["level"] == self.level].set_index("cluster")

    @cached_property
    def points(self) -> pd.DataFrame:
        """The samples to draw, in ascending rows: their ids, and texts and batches if known."""
        if self.explanation.points is not None:
            return self.explanation.points
        rows = np.sort(spread_sample(self.model, MOST_POINTS)[0])
        return pd.DataFrame({"row": rows, "id": self.ids_of(rows)})

    def ids_of(self, rows: np.ndarray) -> list[str]:
        """Return the ids of some rows, in any order, as text."""
        points = self.explanation.points
        if points is not None and np.isin(rows, points["row"]).all():
            return points.set_index("row")["id"][rows].tolist()
        ascending, places = np.unique(rows, return_inverse=True)
        try:
            return list(map(as_text, read_ids(self.folder, ascending, self.model.labels_)[places]))
        except InputError:  # The labels were moved away, or sorted.
            return [f"row {row}" for row in rows]

    @cached_property
    def point_values(self) -> pd.DataFrame:
        """The sample sheet's columns for `points`: floats for numbers, and otherwise text."""
        values = self.explanation.point_values
        return pd.DataFrame(index=self.points.index) if values is None else values

    @cached_property
    def coordinates(self) -> np.ndarray | None:
        """Every sample's place on the map, or None if there is nothing to make one from."""
        stored = self.explanation.coordinates
        return map_of_embedding(self.model) if stored is None else stored


def _shortened(name: str) -> str:
    """Return as many whole words of a name as suit a map or an axis."""
    words = name.split(", ")
    while len(words) > 1 and len(", ".join(words)) > 24:
        words.pop()
    return short(", ".join(words), 30)
