"""A run's folder, resuming it, and what its commands refuse."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dmvc
from dmvc import InputError
from dmvc.runtime.urls import files_under, read_bytes
from tests.lake.lakes import QUICK, planted_lake

CLUSTER = ["cluster", "a.csv", "-k", 3, "-o", "run", *QUICK]
IDS = ["-x7Qz", *(f"s{row}" for row in range(1, 60))]


def table(ids=IDS):
    random = np.random.default_rng(0)
    values = random.normal(0, 5, (3, 4))[np.arange(60) % 3] + random.normal(size=(60, 4))
    return pd.DataFrame(values, pd.Index(ids, name="id")).add_prefix("x")


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    from dmvc.cli.app import app

    folder = tmp_path_factory.mktemp("prepared")
    table().to_csv(folder / "a.csv")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        app(list(map(str, CLUSTER)), standalone_mode=False)
    return folder


@pytest.fixture(autouse=True)
def _finished_run(prepared, tmp_path, monkeypatch):
    shutil.copytree(prepared, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def test_a_finished_run_is_resumed_only_with_its_own_ids(command):
    assert "finished already" in command(*CLUSTER, "--resume").err
    table([*IDS[:-1], "new"]).to_csv("a.csv")
    with pytest.raises(InputError, match="has other ids than the input; --overwrite"):
        command(*CLUSTER, "--resume")
    command(*CLUSTER, "--resume", "--overwrite")
    assert pd.read_csv("run/labels.csv")["id"].iloc[-1] == "new"


def test_an_apostrophe_before_ids_is_told_and_parquet_has_none(command):
    record = json.loads(Path("run/run.json").read_text())
    assert "labels.csv has an apostrophe before 1 id(s), such as '-x7Qz'" in record["notes"][-1]
    assert "Parquet keeps them" in command("predict", "run", "a.csv", "-o", "new.csv").err
    assert "apostrophe" not in command("predict", "run", "a.csv", "-o", "new.parquet").err
    assert pd.read_parquet("new.parquet")["id"].tolist() == IDS


def test_the_record_has_the_automatic_choices():
    choices = json.loads(Path("run/run.json").read_text())["choices"]
    assert choices.pop("method") == "tcgl"
    assert choices and choices == dmvc.load_model("run").choices_


def test_a_fixed_number_of_iterations_raises_no_alarm(capsys):
    from dmvc.cli.cluster import print_summary

    model = dmvc.load_model("run")
    model.converged_ = False
    print_summary(model, None)
    assert "max_iter" not in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("cluster a.csv -o new -k 3 --set n_clusters=4", "n_clusters is given twice"),
        ("cluster a.csv -o new -k 3 --seed 1 --set random_state=2", "random_state is given twice"),
        ("cluster a.csv -o new -k 3 --set executor=local", "use --workers"),
        ("cluster a.csv -o new -k 3 --id-column id --id-column x0", "--id-column is given twice"),
        ("cluster a.csv -o new -k 3 --preprocess a=none --preprocess a=pca", "for the view 'a'"),
        ("cluster a.csv -o new -k 3 --no-explanation --sample-sheet b.csv", "add --batch"),
        ("predict run a.csv -o new.csv --sample-sheet b.csv", "add --batch"),
        ("impute run a.csv -o new --sample-sheet b.csv", "add --batch"),
        ("trials a.csv -o new --export npz --workers 2", "--export runs nothing"),
        ("trials a.csv -o new --retry-failed", "needs --resume"),
        ("audit a.csv --resume", "need the folder"),
        ("demo --overwrite", "keeps nothing"),
    ],
)
def test_an_option_that_would_do_nothing_is_refused(command, arguments, message):
    with pytest.raises(InputError, match=message):
        command(*arguments.split())
    assert not list(Path().glob("new*"))


def test_a_failed_write_names_the_users_file_and_no_draft(command, monkeypatch):
    def full(path, *_, **__):
        raise OSError(28, os.strerror(28), str(path))

    real = Path.open
    monkeypatch.setattr(Path, "open", lambda p, *a, **k: (full if "w" in a else real)(p, *a, **k))
    with pytest.raises(dmvc.RunError) as failure:
        command("predict", "run", "a.csv", "-o", "new.csv")
    assert str(failure.value) == f"new.csv cannot be written: {os.strerror(28)}"


def test_sorted_labels_give_no_wrong_types(command):
    pd.DataFrame({"id": IDS, "kind": np.arange(60) % 3}).to_csv("known.csv", index=False)
    transfer = ["transfer", "run", "a.csv", "--types", "known.csv", "--type-column", "kind"]
    command(*transfer, "-o", "types.parquet")
    assert pd.read_parquet("types.parquet")["type"].astype(int).tolist() == [0, 1, 2] * 20
    pd.read_csv("run/labels.csv").sort_values("cluster").to_csv("run/labels.csv", index=False)
    with pytest.raises(InputError, match=r"labels\.csv is not as dmvc wrote it"):
        command(*transfer, "-o", "types.csv")


@pytest.mark.parametrize("form", ["csv", "parquet", "parts"])
def test_columns_are_added_to_the_annotations_of_a_run_that_has_none(command, monkeypatch, form):
    from dmvc.io.outputs.run_folder import add_annotations, read_ids

    if form == "parts":
        monkeypatch.setattr("dmvc.data.limits.HUGE_SAMPLES", 50)
        monkeypatch.setattr("dmvc.io.outputs.parquet.PART_ROWS", 16)
    if form != "csv":
        command(*CLUSTER, "--overwrite", "--labels-format", "parquet")
    for path in Path("run").glob("annotations.*"):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    x = np.arange(60.0)
    add_annotations(Path("run"), {"x": x, "y": x})
    add_annotations(Path("run"), {"y": -x})
    (path,) = Path("run").glob("annotations.*")
    found = pd.read_csv(path) if form == "csv" else pd.read_parquet(path)
    assert (found["x"].tolist(), found["y"].tolist()) == (x.tolist(), (-x).tolist())
    assert found["id"].str.lstrip("'").tolist() == IDS
    assert read_ids("run", np.array([0, 17, 59])).tolist() == [IDS[0], IDS[17], IDS[59]]


def test_a_users_annotations_stay(command):
    from dmvc.io.outputs.run_folder import add_annotations

    Path("run/annotations.csv").write_text(mine := "id,level_0,x,y\ns1,T cell,1,2\n")
    with pytest.warns(dmvc.DataWarning, match="annotations go without x"):
        add_annotations(Path("run"), {"x": np.zeros(60)})
    command(*CLUSTER, "--overwrite")
    assert Path("run/annotations.csv").read_text() == mine


def test_a_fit_that_cannot_fit_is_refused_before_the_join(command, capsys, monkeypatch):
    monkeypatch.setattr("dmvc.io.parquet.joining.LOADED_BYTES", 0, raising=False)
    inputs = [*planted_lake(n=3000).write("lake"), "--labels", "y"]
    with pytest.raises(dmvc.ResourceError, match="this run needs at least"):
        command("cluster", *inputs, "-k", 3, "-o", "new", "--memory", "2MB", "--method", "tcgl")
    assert "reading views" not in capsys.readouterr().err
    assert not Path("new").exists()


@pytest.mark.parametrize("source", ["a.csv", "a.parquet", "sheet"])
def test_a_text_column_names_the_clusters_and_is_not_clustered(command, source):
    texts = ["ripe plum jam", "cold river fish", "tall oak tree"] * 20
    frame = table().assign(title=texts)
    flags = ["--text-column", "title", "-o", "new", "-k", 3, *QUICK[:-1]]
    if source == "sheet":
        frame[["title"]][::-1].to_csv("sheet.csv")
        command("cluster", "a.csv", "--sample-sheet", "sheet.csv", *flags)
    else:
        frame.to_csv(source) if source == "a.csv" else frame.to_parquet(source)
        command("cluster", source, *flags)
    assert dmvc.load_model("new").predictor.schema.widths == [4]
    names = pd.read_csv("new/explanation/clusters.csv")["name"]
    found = names[pd.read_csv("new/labels.csv")["cluster"][:3]]
    assert all(text.split()[1] in name for text, name in zip(texts, found, strict=False))
    with pytest.raises(InputError, match="'titel' is a column of no input"):
        command("explain", "new", "a.csv", "--text-column", "titel")


@pytest.mark.parametrize("archive", ["version-1.zip", "version-2.zip", "release-2.tar.xz"])
def test_what_the_releases_wrote_is_known_as_dmvcs_own(archive):
    from dmvc.analysis.explanation import SAVED_EXPLANATION
    from dmvc.io.containers.store import STORE
    from dmvc.io.outputs.run_folder import TABLES
    from dmvc.methods.saving import SAVED_MODEL
    from dmvc.runs.folder import open_run_folder
    from dmvc.storage.output import is_own

    shutil.unpack_archive(Path(__file__).parents[1] / "formats" / archive, "old")
    kinds = TABLES | {"explanation": SAVED_EXPLANATION}
    stores = list(Path("old").rglob("*.zarr"))
    assert stores and all(is_own(path, SAVED_MODEL) != is_own(path, STORE) for path in stores)
    assert all(is_own(path, kinds[name]) for name in kinds for path in Path("old").rglob(name))
    for record in Path("old").rglob("run.json"):
        with open_run_folder(record.parent, overwrite=False, resume=True) as folder:
            assert folder.is_finished


@pytest.mark.slow
def test_every_later_command_works_at_a_url(command, tmp_path, rough_figures):
    url = f"memory://{tmp_path.name}"
    table()[5:].add_prefix("b").to_csv("b.csv")
    table().assign(kind=np.arange(60) % 3)[["kind"]].to_csv("known.csv")
    run = [f"{url}/run", "a.csv", "b.csv"]
    fit = ["cluster", *run[1:], "-k", 3, "-o", run[0], *QUICK[:-1]]
    printed = command(*fit, "--report", "--resamples", 0).err
    assert f"the report is {url}/run/report.html" in printed and "dmvc-output" not in printed
    assert read_bytes(f"{url}/run/annotations.csv").splitlines()[0].endswith(b",x,y")
    assert "finished already" in command(*fit, "--resume").err
    command("impute", *run, "-o", f"{url}/full")
    command("transfer", *run, "--types", "known.csv", "--type-column", "kind", "-o", f"{url}/t.csv")
    command(*fit, "--overwrite", "--no-explanation")
    command("explain", *run, "--resamples", 0)
    tops = {"/".join(name.split("/")[:2]) for name in files_under(url)} - {"run/annotations.csv"}
    assert tops == {
        *("run/labels.csv", "run/model.zarr", "run/run.json", "run/explanation", "t.csv"),
        *("full/views", "full/imputed.csv", "full/quality.csv"),
    }


@pytest.mark.slow
def test_the_default_method_is_told_and_recorded(command, monkeypatch):
    monkeypatch.setattr("dmvc.methods.registry.MOST_ANCHORS", 50)
    arguments = ["cluster", "a.csv", "-k", 3, "-o", "new", "--no-explanation"]
    assert "the method is graph, since there are over 50" in command(*arguments).err
    record = json.loads(Path("new/run.json").read_text())
    assert record["method"] == record["choices"]["method"] == "graph"
    with pytest.raises(InputError, match="had another method"):
        command(*arguments, "--resume", "--method", "tcgl")
    command(*arguments, "--overwrite", "--method", "tcgl")
    assert "finished already" in command(*arguments, "--resume").err


@pytest.mark.slow
@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_levels_are_annotated_cut_and_predicted(command, request, form):
    lake, where = planted_lake(k=9), []
    if form == "parquet":
        patch = request.getfixturevalue("monkeypatch")
        patch.setattr("dmvc.data.limits.HUGE_SAMPLES", 200)
        patch.setattr("dmvc.io.outputs.parquet.PART_ROWS", 128)
        where = ["--scheduler", request.getfixturevalue("dask_address")]
    read = pd.read_csv if form == "csv" else pd.read_parquet
    inputs = [*lake.write("lake"), "--labels", "y"]
    fit = ["cluster", *inputs, "-k", 9, "-o", "new", "--method", "graph", "--no-explanation"]
    assert "clusters at each level" in command(*fit, "--labels-format", form, *where).out
    model, annotations = dmvc.load_model("new"), read(f"new/annotations.{form}")
    assert Path(f"new/annotations.{form}").is_dir() == (form == "parquet")
    assert annotations["id"].tolist() == lake.ids.tolist()
    assert np.array_equal(annotations.filter(like="level_"), model.levels_)
    other = int(model.level_ == 0)
    for name, arguments, expected in [
        ("a", ["cut", "new", "-k", 4], model.cut(4)),
        ("b", ["cut", "new", "--level", other], model.levels_[:, other]),
        ("c", ["predict", "new", *inputs, "--level", other], model.levels_[:, other]),
    ]:
        command(*arguments, "-o", f"cut-{name}.{form}")
        found = read(f"cut-{name}.{form}")
        assert list(found) == ["id", "cluster", "confidence"]
        assert (found["id"].tolist(), found["cluster"].tolist()) == (
            lake.ids.tolist(),
            expected.tolist(),
        )
    command(*fit, "--overwrite", "--labels-format", "csv")
    assert [path.name for path in Path("new").glob("annotations.*")] == ["annotations.csv"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("cut run -o new.csv", "give either"),
        ("cut run -o new.csv -k 2 --level 0", "give either"),
        ("cut run -o new.csv --level 9", "the model has the levels 0 to"),
        ("cut run -o run/labels.csv -k 2 --overwrite", "would destroy the input"),
        ("predict run absent.csv -o new.csv --level 9", "the model has the levels 0 to"),
    ],
)
def test_what_cannot_be_cut(command, arguments, message):
    with pytest.raises(InputError, match=message):
        command(*arguments.split())
