"""Fixtures of the tests that use real processes."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pytest

import dmvc
from dmvc.trials.masks import random_mask
from tests.faults.processes import Launcher
from tests.trials.toys import blobs

#: Two passes whatever the labels do.
PARAMETERS = {"n_anchors": 60, "max_iter": 2, "tol": 0}


@dataclass
class SmallRun:
    """A small run that is hard enough for lost or stale state to show in its confidence."""

    data: dmvc.Dataset
    path: Path
    model: dmvc.TCGL
    #: A budget under which a pass takes several blocks.
    memory: int

    def command(self, out, *more):
        flags = [f"--set={name}={value}" for name, value in PARAMETERS.items()]
        flags += ["--memory", self.memory, "--threads", 1, "--no-explanation"]
        return ["cluster", self.path, "-k", 4, "-o", out, *flags, *more]

    def estimator(self, **more):
        return dmvc.TCGL(4, random_state=0, **PARAMETERS | more)

    def check(self, out):
        """Assert that a folder holds the result of an undisturbed run, and no state."""
        table = pd.read_csv(out / "labels.csv")
        assert table["cluster"].tolist() == self.model.labels_.tolist()
        assert table["confidence"].to_numpy() == pytest.approx(self.model.confidence_, abs=2e-3)
        assert not {"state", ".draft", ".dmvc.lock"} & {path.name for path in out.iterdir()}


@pytest.fixture(scope="session")
def small_run(tmp_path_factory):
    data = blobs(n=400, k=4, noise=2).replace(mask=random_mask(400, 3, 0.3, 0))
    path = tmp_path_factory.mktemp("small_run") / "data.zarr"
    dmvc.convert(data, path)
    model = dmvc.TCGL(4, random_state=0, executor="local", **PARAMETERS).fit(dmvc.load(path))
    one_block = dmvc.TCGL(4, executor="local", n_threads=1, **PARAMETERS).plan(data)
    return SmallRun(data, path, model, one_block.memory_bytes)


@pytest.fixture
def launch(tmp_path_factory):
    with Launcher(tmp_path_factory.mktemp("processes")) as launcher:
        yield launcher


@pytest.fixture(scope="module")
def two_workers(tmp_path_factory):
    """The address of a cluster whose workers have dmvc loaded already."""
    with Launcher(tmp_path_factory.mktemp("cluster")) as launcher:
        scheduler = launcher.scheduler()
        for _ in range(2):
            launcher.worker(scheduler)
        yield scheduler.address
