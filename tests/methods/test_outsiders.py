"""Methods from outside dmvc: the one in docs/methods.md, a barer one, and a subclass of TCGL."""

import json
import sys
import tomllib
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import dmvc
from dmvc.methods.registry import make_estimator
from tests.pages import blocks, commands
from tests.tcgl.planted import acc, blobs

PAGE = "docs/methods.md"
STAGES, METHOD, USE = blocks(PAGE, "python")


@dataclass
class Threshold:
    mean: np.ndarray
    direction: np.ndarray

    def label(self, samples):
        side = (samples.views[0] - self.mean) @ self.direction
        return dmvc.Labelling(side > 0, np.abs(side), more={"side": side})


class Halves(dmvc.MultiViewClustering):
    """The least that a method can be: it has no graph, embedding or parameter of its own."""

    model_type = Threshold

    def solve(self, sample):
        mean = (X := sample.load().views[0]).mean(axis=0)
        return dmvc.Solution(Threshold(mean, np.linalg.svd(X - mean)[2][0]))


@dataclass(eq=False, repr=False, kw_only=True)
class DataclassTCGL(dmvc.TCGL):
    max_iter: int = 1
    note: str = ""


class PlainTCGL(dmvc.TCGL):
    def __init__(self, n_clusters=8, note=""):
        super().__init__(n_clusters, max_iter=1)
        self.note = note


@pytest.fixture(scope="module")
def voting(tmp_path_factory):
    """The page's module, importable."""
    folder = tmp_path_factory.mktemp("outsider")
    (folder / "voting.py").write_text(METHOD)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        yield import_module("voting")
    del sys.modules["voting"]


def install(folder, entry_points):
    """Write the record that pip leaves of a package with these entry points."""
    (record := folder / "outsider-1.dist-info").mkdir()
    (record / "METADATA").write_text("Metadata-Version: 2.1\nName: outsider\nVersion: 1\n")
    lines = [f"{name} = {path}" for name, path in entry_points.items()]
    (record / "entry_points.txt").write_text("\n".join(["[dmvc.methods]", *lines]))


@pytest.mark.slow
@pytest.mark.usefixtures("rough_figures")
def test_the_page_runs(voting, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(STAGES + USE, names := {})
    y, model = names["y"], names["model"]
    assert min(acc(y, names["labels"]), acc(y, model.labels_)) > 0.9
    assert_array_equal(names["labels"], model.labels_)

    for arguments in commands(PAGE):
        command(*arguments)
    assert_array_equal(pd.read_csv("run/labels.csv")["cluster"], model.labels_)
    assert json.loads(Path("run/run.json").read_text())["parameters"]["n_voters"] == 7
    assert Path("run/report.html").is_file()
    trials = pd.read_csv("sweep/trials.csv").query("method == 'voting:Voting'")
    assert len(trials) == 2 and trials["acc"].min() > 0.8

    command("explain", "run", "data.npz", "--resamples", 2)
    assert pd.read_csv("run/explanation/clusters.csv")["stability"].min() > 0.8
    command("impute", "run", "data.npz", "-o", "completed")
    filled = pd.read_csv("completed/views/X1.csv", index_col=0).to_numpy()[:90]
    assert np.mean(filled[:, :3].argmax(axis=1) == y[:90]) > 0.85


def test_it_chooses_k_and_takes_sparse_views_repeated_rows_and_new_samples(voting):
    views, y = blobs((60, 50, 40), apart=3)
    views[1] = sparse.csr_array(views[1].clip(0))
    rows = np.r_[:100, :10]
    model = voting.Voting([2, 3, 6]).fit([view[rows] for view in views])
    assert model.n_clusters_ == 3
    assert_array_equal(model.labels_[100:], model.labels_[:10])
    assert model.affinity_.shape == (110, 100)
    new = model.predict([views[0][100:], views[1][100:], None])
    assert acc(y, np.r_[model.labels_[:100], new]) > 0.97


def test_an_entry_point_names_a_method_and_lets_a_new_process_load_it(
    voting, run_dmvc, tmp_path, monkeypatch
):
    views, _ = blobs()
    model = voting.Voting(3).fit(views)
    model.save(tmp_path / "model")
    np.savez(tmp_path / "data.npz", **dict(zip(model.view_names_, views, strict=True)))
    predict = ("predict", tmp_path / "model", tmp_path / "data.npz", "-o", tmp_path / "new.csv")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    (tmp_path / "voting.py").write_text(METHOD)
    assert "voting:Voting: import that first" in run_dmvc(*predict).stderr

    project = tomllib.loads(*blocks(PAGE, "toml"))["project"]
    install(tmp_path, project["entry-points"]["dmvc.methods"])
    done = run_dmvc(*predict)
    assert done.returncode == 0, done.stderr
    assert_array_equal(pd.read_csv(tmp_path / "new.csv")["cluster"], model.labels_)
    monkeypatch.syspath_prepend(tmp_path)
    assert type(make_estimator("voting", n_voters=3)) is voting.Voting


@pytest.mark.slow
def test_a_method_needs_no_graph_and_no_embedding(command, tmp_path):
    views, y = blobs((50, 40), apart=4)
    np.savez(data := tmp_path / "data.npz", X0=views[0], X1=views[1])
    method, out = f"{__name__}:Halves", tmp_path / "run"
    command("cluster", data, "-k", 2, "--method", method, "-o", out, "--report", "--resamples", 2)
    assert (out / "report.html").is_file()
    model = dmvc.load_model(out)
    assert type(model) is Halves and model.affinity_ is None and model.embedding_ is None
    assert acc(y, model.labels_) == acc(y, model.side_ > 0) == 1
    assert "0 rows estimated" in command("impute", out, data, "-o", tmp_path / "completed").out


@pytest.mark.parametrize(
    ("label", "message"),
    [
        (lambda self, samples: np.zeros(len(samples), int), "must return a dmvc.Labelling"),
        (lambda self, samples: dmvc.Labelling(np.zeros(2), np.ones(2)), "labels has shape"),
    ],
)
def test_a_model_that_breaks_the_contract_is_told_how(monkeypatch, label, message):
    monkeypatch.setattr(Threshold, "label", label)
    with pytest.raises(dmvc.InputError, match=message):
        Halves(2).fit(blobs()[0])


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("tcgI", "choose from tcgl"),
        ("no_such_module:Method", "put it on PYTHONPATH"),
        ("sklearn.cluster:KMeans", "no subclass"),
    ],
)
def test_a_name_that_is_no_method(name, message):
    with pytest.raises(dmvc.InputError, match=message):
        make_estimator(name)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [DataclassTCGL, PlainTCGL])
def test_a_subclass_of_tcgl_saves_and_loads(kind, tmp_path):
    views, _ = blobs(apart=1, rate=0.2)
    model = kind(3, note="mine").fit([view[:60] for view in views])
    model.save(tmp_path / "model")
    loaded = dmvc.load_model(tmp_path / "model")
    assert (type(loaded), loaded.note, loaded.n_iter_) == (kind, "mine", 1)
    before, after = (each.predict(views, return_confidence=True) for each in (model, loaded))
    assert_array_equal(after, before)
