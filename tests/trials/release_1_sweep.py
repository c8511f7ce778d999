"""The sweep in release-1-sweep.zip, which this file wrote when it was run under release 1."""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from sklearn.pipeline import make_pipeline

import dmvc
from dmvc.trials.mechanisms import make_mask
from tests.trials.toys import Slices, blobs

DATA = blobs(n=40, k=2)


def methods(**changes):
    return [
        dmvc.TCGL(**{"max_iter": 1} | changes),
        {"method": dmvc.CISCAL, "set": {"n_rounds": 1}},
        {"method": make_pipeline(dmvc.TCGL(max_iter=0), transform_input=None), "feed": "views"},
        {"method": "concat-spectral", "grid": {"n_neighbors": [5, 8]}},
        {"method": "concat-kmeans", "ablations": {"one view": {"view": DATA.view_names[0]}}},
        Slices,
    ]


def run(methods, **options):
    """Run the sweep in the current folder."""
    options = {"rates": [0.2], "repeats": 1, "mechanisms": ["random", "file:mask.npy"]} | options
    return dmvc.run_trials(DATA, methods=methods, out="sweep", executor="local", **options)


if __name__ == "__main__":
    import contextlib

    target = Path(sys.argv[1]).resolve().with_suffix("")
    with tempfile.TemporaryDirectory() as folder:
        with contextlib.chdir(folder):
            np.save("mask.npy", make_mask(DATA, "random", 0.1))
            run([*methods(), "imml.cluster.NEMO"])
        shutil.make_archive(str(target), "zip", folder)
