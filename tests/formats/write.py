"""Write one of each stored format: python -m tests.formats.write tests/formats/NAME.zip.

Add an archive whenever a format changes. Never rewrite an earlier one.
"""

import contextlib
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

from dmvc.cli.app import app
from tests.tcgl.planted import blobs

FIRST_RUNS = {
    "tcgl": [],
    "tcgl-anchors": ["--set", "n_anchors=24", "--set", "preprocess=counts,tfidf,components"],
    "ciscal": ["--method", "ciscal"],
    "ciscal-anchors": ["--method", "ciscal", "--set", "n_anchors=12"],
}
RUNS = FIRST_RUNS | {
    "graph": ["--method", "graph"],
    "graph-index": ["--method", "graph", "--set", "search=index"],
}


def write():
    views, y = blobs((34, 30, 26), apart=1, rate=0.2)
    for name, rows in (("fitted", slice(70)), ("new", slice(70, None))):
        np.savez(name, y=y[rows], **{f"X{v}": X[rows].round(2) for v, X in enumerate(views)})
    commands = [["convert", "fitted.npz", "-o", "data.zarr"]]
    for run, options in RUNS.items():
        commands.append(["cluster", "data.zarr", "-k", "3", "-o", run, *options])
        commands.append(["predict", run, "new.npz", "-o", f"{run}.csv"])
    sweep = ["--rates", "0.3", "--repeats", "2", "--methods", "tcgl"]
    for command in [*commands, ["trials", "data.zarr", "-o", "sweep", *sweep]]:
        app(command, standalone_mode=False)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        with contextlib.chdir(folder):
            write()
        shutil.make_archive(str(Path(sys.argv[1]).with_suffix("")), "zip", folder)
