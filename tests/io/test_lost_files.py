"""dmvc removes or replaces only what it wrote, and never its own input."""

import itertools
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dmvc
from dmvc import InputError
from dmvc.report import run_sections
from tests.trials.toys import blobs

TABLES = ("a.csv", "b.csv")
CLUSTER = ("cluster", *TABLES, "-k", 3, "-o")


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    from dmvc.cli.app import app

    folder = tmp_path_factory.mktemp("prepared")
    for name, view in zip(TABLES, blobs(n=30).views, strict=False):
        frame = pd.DataFrame(view, [f"s{row}" for row in range(30)]).add_prefix(name[0])
        frame[3 * (name == "b.csv") :].to_csv(folder / name, index_label="id")
    tables = [str(folder / name) for name in TABLES]
    app(["cluster", *tables, "-k", "3", "-o", str(folder / "run")], standalone_mode=False)
    data = dmvc.convert(tables, folder / "data.zarr")
    dmvc.impute(dmvc.load_model(folder / "run"), data, views=["b"]).save(folder / "imputed")
    return folder


@pytest.fixture(autouse=True)
def study(prepared, tmp_path, monkeypatch):
    shutil.copytree(prepared, tmp_path, dirs_exist_ok=True)
    monkeypatch.setattr(run_sections, "SECTIONS", run_sections.SECTIONS[-1:])


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def plant(name):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text("mine")
    return Path(name)


@pytest.mark.slow
def test_a_run_leaves_the_users_files_in_its_folder_alone(command):
    names = ("report.html", ".draft/notes", "state/notes", "figures/map.png")
    mine = [plant(f"out/{name}") for name in names]
    command(*CLUSTER, "out")
    Path("out/state/dmvc-run.json").write_text('{"format": 1, "run": "0000abcd"}')
    unfinished = plant("out/state/run-0000abcd.zarr/step.npz")
    command(*CLUSTER, "out", "--overwrite")
    assert [path.read_text() for path in mine] == ["mine"] * len(mine)
    assert not unfinished.exists()


@pytest.mark.slow
def test_a_new_run_removes_the_report_on_the_old_one(command):
    dmvc.write_report("run")
    command(*CLUSTER, "run", "--overwrite", "--no-explanation")
    assert {path.name for path in Path("run").iterdir()} <= {
        *("labels.csv", "annotations.csv", "model.zarr", "run.json", "figures")
    }


@pytest.mark.parametrize(
    ("mine", "arguments"),
    [
        (None, ("predict", "run", "a.csv", "-o", "a.csv")),
        (None, ("predict", "run", "a.csv", "-o", "b.csv")),
        (None, ("predict", "run", "a.csv", "-o", "run/../run/labels.csv")),
        (None, ("predict", "run", "a.csv", "-o", "run/run.json")),
        (None, ("convert", "data.zarr", "--views", "a", "-o", "./data.zarr/")),
        (None, ("convert", "a.csv", "-o", "run/model.zarr")),
        (None, ("convert", "a.csv", "-o", "data.zarr/views")),
        (None, (*CLUSTER, "run", "--labels", "run/labels.csv", "--label-column", "cluster")),
        (None, (*CLUSTER, "run", "--sample-sheet", "run/labels.csv")),
        (None, (*CLUSTER, "run", "--sample-sheet", "run/labels.csv", "--labels-format", "parquet")),
        ("data.zarr/README", ("convert", "a.csv", "-o", "data.zarr")),
        ("data.zarr/extra/zarr.json", ("convert", "a.csv", "-o", "data.zarr")),
        ("theirs.zarr/.zgroup", ("convert", "a.csv", "-o", "theirs.zarr")),
        ("imputed/views/notes.csv", ("impute", "run", *TABLES, "-o", "imputed")),
        ("run/explanation/notes.txt", ("explain", "run", *TABLES, "--resamples", 0)),
        ("run/explanation/notes.txt", (*CLUSTER, "run", "--no-explanation")),
        ("run/model.zarr/notes.txt", (*CLUSTER, "run")),
        ("run/report.html", ("report", "run")),
        ("out/report.html", (*CLUSTER, "out", "--report", "--resamples", 0)),
        ("out/labels.csv", (*CLUSTER, "out")),
        ("out/run.json", (*CLUSTER, "out")),
        ("out/model.zarr/zarr.json", (*CLUSTER, "out")),
    ],
)
def test_not_even_overwrite_destroys_an_input_or_a_users_file(command, mine, arguments):
    if mine:
        plant(mine)
    before = contents()
    with pytest.raises(InputError, match=r"destroy the input|never replace|not even"):
        command(*arguments, "--overwrite")
    assert contents() == before


def test_nor_does_it_in_python():
    before, stored = contents(), dmvc.load("data.zarr")
    with pytest.raises(InputError, match="no saved model"):
        dmvc.load_model("run").save("data.zarr", overwrite=True)
    with pytest.raises(InputError, match="destroy the input"):
        dmvc.convert(dmvc.Dataset(stored.views[:1]), "data.zarr", overwrite=True)
    assert contents() == before


@pytest.mark.slow
def test_earlier_output_is_replaced_when_asked(command):
    for _ in range(2):
        command("predict", "run", "a.csv", "-o", "new.csv", "--overwrite")
    command("impute", "run", *TABLES, "-o", "imputed", "--only", "a", "--overwrite")
    dmvc.load_model("run").save("run/model.zarr", overwrite=True)
    assert dmvc.convert("b.csv", "data.zarr", overwrite=True).view_names == ["b"]
    assert [path.name for path in Path("imputed/views").iterdir()] == ["a.csv"]
    assert not list(Path().rglob(".*"))


def interrupt_renames(patch, first, lasting):
    """Stop the process at a rename, and if `lasting` at each later one, as a kill does."""
    count, rename = itertools.count(), Path.rename

    def interrupted(source, target):
        if (at := next(count)) == first or (lasting and at > first):
            raise KeyboardInterrupt
        return rename(source, target)

    patch.setattr(Path, "rename", interrupted)


@pytest.mark.parametrize("lasting", [False, True], ids=["interrupt", "kill"])
@pytest.mark.parametrize("step", [0, 1, 2])
def test_a_folder_survives_a_stop_between_its_renames(monkeypatch, step, lasting):
    found = dmvc.Explanation.load("run/explanation")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_renames(patch, step, lasting)
        found.save("run/explanation")
    if lasting:
        assert list(Path("run").rglob("markers.csv"))
        found.save("run/explanation")
    assert dmvc.Explanation.load("run/explanation").markers.equals(found.markers)
    assert not list(Path("run").glob(".*"))


@pytest.mark.parametrize("step", range(8))
def test_a_run_is_old_or_new_but_never_mixed(monkeypatch, step):
    from dmvc.io.outputs.run_folder import read_record
    from dmvc.runs.folder import open_run_folder
    from dmvc.runtime.columns import Columns
    from dmvc.runtime.engine import local_engine

    out = Path("run")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_renames(patch, step, lasting=True)
        labels = Columns.of(local_engine(), id=["new"], cluster=[0], confidence=[1.0])
        with open_run_folder(out, overwrite=True, resume=False) as run:
            run.write(labels, {"is_new": True}, lambda draft: (draft.local / "model.zarr").mkdir())
    is_new = "is_new" in read_record(out)
    assert ("new" in (out / "labels.csv").read_text()) == is_new
    assert (out / "model.zarr/zarr.json").exists() == (out / "explanation").exists() != is_new
    assert not list(out.glob(".*"))


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGKILL")
def test_the_next_conversion_removes_the_drafts_of_a_killed_one():
    before = set(Path().iterdir())
    kill = "lambda *_: os.kill(os.getpid(), 9)"
    code = f"import dmvc, os; dmvc.convert('a.csv', 'new.zarr', progress={kill})"
    environment = os.environ | {"PYTHONPATH": str(Path(dmvc.__file__).parents[1])}
    assert (
        subprocess.run([sys.executable, "-c", code], env=environment).returncode == -signal.SIGKILL
    )
    assert set(Path().iterdir()) > before
    dmvc.convert("a.csv", "new.zarr")
    assert set(Path().iterdir()) - before == {Path("new.zarr")}


def test_the_draft_of_a_running_conversion_stays():
    def meanwhile(*_):
        dmvc.convert("b.csv", "new.zarr")

    data = dmvc.convert("a.csv", "new.zarr", overwrite=True, progress=meanwhile)
    np.testing.assert_array_equal(data.views[0][:], dmvc.load("a.csv").views[0])


@pytest.mark.slow
def test_a_failed_replacement_on_an_object_store_keeps_the_whole_copy(monkeypatch, tmp_path):
    from fsspec.implementations.memory import MemoryFileSystem

    url = f"memory://{tmp_path.name}/d.zarr"
    dmvc.convert("a.csv", url)
    with monkeypatch.context() as patch, pytest.raises(dmvc.RunError):
        patch.setattr(MemoryFileSystem, "cp_file", lambda *_: 1 / 0)
        dmvc.convert("b.csv", url, overwrite=True)
    assert dmvc.load(url).view_names == ["b"]
    assert len(MemoryFileSystem().ls(tmp_path.name)) == 1
