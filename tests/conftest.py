import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]

pytest_plugins = ["tests.faults.fixtures"]

#: A test that uses one of these starts processes or reads the public files, and so is slow.
SLOW_FIXTURES = {"dask_address", "launch", "public_data", "run_dmvc", "two_workers"}
#: Cases with these names ask for a cluster only once they run.
SLOW_CASES = {"dask", "workers"}


def pytest_itemcollected(item):
    case = item.callspec.id.split("-") if hasattr(item, "callspec") else []
    if SLOW_FIXTURES.intersection(item.fixturenames) or SLOW_CASES.intersection(case):
        item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def public_data():
    """The folder of public benchmark files, which is not part of the repository."""
    folder = Path(os.environ.get("DMVC_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("the public benchmark files are not here")
    return folder


@pytest.fixture(scope="session")
def dask_address():
    """The scheduler of a real two-worker cluster. Pass it as `executor`."""
    from distributed import LocalCluster

    with LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as cluster:
        yield cluster.scheduler_address


@pytest.fixture
def command(capsys):
    """Run the command line in this process, and return what it printed. Bad input raises."""
    from dmvc.cli.app import app

    def run(*arguments):
        capsys.readouterr()
        app(list(map(str, arguments)), standalone_mode=False)
        return capsys.readouterr()

    return run


@pytest.fixture
def rough_figures(monkeypatch):
    """Draw each figure of a report once and coarsely. tests/report checks the real files."""
    from matplotlib.figure import Figure

    save = Figure.savefig

    def roughly(figure, file, *, format, **how):
        figure.set_layout_engine("none")
        save(figure, file, format=format, dpi=20) if format == "png" else file.write(b"figure")

    monkeypatch.setattr(Figure, "savefig", roughly)


@pytest.fixture(scope="session")
def run_dmvc():
    """Run the command line in a process of its own."""

    def run(*arguments):
        command = [sys.executable, "-m", "dmvc", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, cwd=ROOT)

    return run
