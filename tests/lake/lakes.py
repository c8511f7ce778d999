"""Planted clusters as a data lake has them: a folder per view, each in a row order of its own."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.testing import assert_array_equal
from pyarrow import parquet

from dmvc.trials.masks import random_mask

QUICK = ["--set", "n_anchors=40", "--set", "max_iter=0", "--no-explanation"]


@dataclass
class Lake:
    #: By view: a frame with the columns id, y and vector.
    frames: dict

    def write(self, folder, files=3, group_rows=37):
        for name, frame in self.frames.items():
            Path(folder, name).mkdir(parents=True)
            for at, rows in enumerate(np.array_split(np.arange(len(frame)), files)):
                table = pa.Table.from_pandas(frame.iloc[rows], preserve_index=False)
                parquet.write_table(table, f"{folder}/{name}/part-{at}.parquet", group_rows)
            Path(folder, name, "_SUCCESS").touch()
        return [f"{name}={folder}/{name}" for name in self.frames]

    @property
    def ids(self):
        return pd.unique(np.concatenate([frame["id"] for frame in self.frames.values()]))

    @property
    def classes(self):
        return pd.concat(self.frames.values()).groupby("id")["y"].first()[self.ids].to_numpy()

    @property
    def views(self):
        return [
            pd.DataFrame(np.stack(frame["vector"]), frame["id"]).reindex(self.ids).to_numpy()
            for frame in self.frames.values()
        ]

    def check(self, data):
        assert data.ids.tolist() == self.ids.tolist()
        for at, (found, expected) in enumerate(zip(data.views, self.views, strict=True)):
            assert_array_equal(found[:], expected)
            assert_array_equal(data.declared_mask[:, at], ~np.isnan(expected[:, 0]))


def planted_lake(n=300, k=3, text_ids=False, seed=0):
    random = np.random.default_rng(seed)
    ids, y = random.choice(2**40, n, replace=False) + 2**60, random.integers(k, size=n)
    ids = np.array([f"item-{each}" for each in ids], object) if text_ids else ids
    frames = {}
    for name, width, has in zip("abc", (6, 4, 9), random_mask(n, 3, 0.3, seed).T, strict=True):
        values = random.normal(0, 3, (k, width))[y] + random.normal(size=(n, width))
        frame = pd.DataFrame({"id": ids, "y": y, "vector": list(values.astype(np.float32))})
        frames[name] = frame.iloc[random.permutation(np.flatnonzero(has))].reset_index(drop=True)
    return Lake(frames)
