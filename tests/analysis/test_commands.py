"""The analysis on the command line, and in the report."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import adjusted_rand_score

import dmvc
from dmvc import InputError
from dmvc.io.outputs.labels import read_labels
from dmvc.report import run_sections

ODD = "=<script>alert(1)</script> $x^"


@pytest.fixture
def quick_report(monkeypatch):
    """Leave out the figures that say nothing of the explanation, and are slow to draw."""
    slow = ("More figures for print", "Missing views")
    kept = [section for section in run_sections.SECTIONS if section[0] not in slow]
    monkeypatch.setattr(run_sections, "SECTIONS", kept)


def record(out="out"):
    return json.loads(Path(out, "run.json").read_text())


@pytest.mark.usefixtures("rough_figures")
def test_five_assays_become_92_labelled_patients_and_a_report(public_data, command, tmp_path):
    folder, out = public_data / "miniacc", tmp_path / "acc"
    assays = ["RNASeq2GeneNorm", "miRNASeqGene", "RPPAArray", "gistict", "Mutations"]
    paths = [folder / f"{name}.csv" for name in assays]
    options = ["--id-prefix", 12, "--sample-sheet", folder / "colData.csv", "--resamples", 2]
    printed = command("cluster", *paths, "-k", "auto", "-o", out, "--report", *options)
    labels = read_labels(out / "labels.csv")
    assert sorted(labels["id"]) == sorted(pd.read_csv(folder / "colData.csv")["patientID"])
    assert len(labels) == 92 and labels["cluster"].min() == 0
    assert [view["preprocess"] for view in record(out)["views"][:2]] == ["counts", "counts"]
    assert "eigengap" in printed.out
    found, page = dmvc.Explanation.load(out / "explanation"), (out / "report.html").read_text()
    assert found.associations.set_index("column").loc["C1A.C1B", "p_value"] < 0.001
    assert (found.log_rank["n_samples"], found.log_rank["n_events"]) == (92, 34)
    for text in (
        "Number of clusters",
        "Log-rank",
        "C1B",
        "Without it",
        found.markers["feature"][0],
    ):
        assert text in page


@pytest.mark.slow
@pytest.mark.usefixtures("rough_figures")
def test_a_run_is_explained_later_and_users_text_stays_text(tables, study, command, quick_report):
    Path("rna.csv").write_text(Path("rna.csv").read_text().replace("rna0", ODD))
    pd.DataFrame({f"{ODD}2": np.array([ODD, "b", "c"])[study.labels]}, study.ids).to_csv(
        "sheet.csv"
    )
    command("cluster", *tables, "-k", "2-5", "-o", "out")
    assert [row["n_clusters"] for row in record()["candidates"]] == [2, 3, 4, 5]
    assert not Path("out/explanation/samples.csv").exists()
    with pytest.raises(InputError, match="not the data that the model was fitted on"):
        command("explain", "out", *tables[:2])
    command("explain", "out", *tables, "--sample-sheet", "sheet.csv", "--resamples", 1, "--report")
    page = Path("out/report.html").read_text()
    assert ODD not in page and page.count("&lt;script&gt;") >= 3
    assert "1 refit, on a random" in page
    assert dmvc.Explanation.load("out/explanation").summary()[1].endswith("with 1 resample")
    for name in ("markers", "cross_tables", "associations"):
        text = Path(f"out/explanation/{name}.csv").read_text()
        assert text.count(ODD) == text.count(f"'{ODD}") > 0
    command("cluster", *tables, "-k", 2, "-o", "out", "--overwrite", "--no-explanation")
    assert not Path("out/explanation").exists()


@pytest.mark.slow
def test_resume_finishes_an_explanation_that_was_cut_short(tables, command):
    command("cluster", *tables, "-k", "auto", "-o", "out", "--no-explanation")
    labels = Path("out/labels.csv").stat().st_mtime_ns
    command("cluster", *tables, "-k", "auto", "-o", "out", "--resume")
    assert Path("out/labels.csv").stat().st_mtime_ns == labels
    assert len(pd.read_csv("out/explanation/clusters.csv")) == 3


@pytest.mark.slow
def test_preparations_by_name(tables, command):
    options = ["--preprocess", "none", "--preprocess", "rna=continuous", "--max-features", 3]
    command("cluster", *tables, "-k", 3, "-o", "out", *options)
    assert [view["preprocess"] for view in record()["views"]] == ["none", "continuous", "none"]
    assert record()["parameters"]["max_features"] == 3


@pytest.mark.slow
def test_batches_are_centred_in_the_fit_and_in_predict(tables, study, command):
    batch = pd.Series(np.arange(120) % 2, study.ids, name="Batch")
    for name in tables:
        table = pd.read_csv(name, index_col=0)
        table.add(40 * batch[table.index], axis=0).to_csv(name)
    batch.to_csv("sheet.csv")
    sheet = ["--sample-sheet", "sheet.csv"]
    assert "batch effect" in command("cluster", *tables, "-k", 2, "-o", "raw", *sheet).err
    command("cluster", *tables, "-k", 3, "-o", "out", *sheet, "--batch", "batch")
    command("predict", "out", "rna.csv", "-o", "new.csv", *sheet, "--batch", "batch")
    assert record()["checks"]["batch_information"] < 0.05
    for path in ("out/labels.csv", "new.csv"):
        labels = read_labels(path)
        truth = pd.Series(study.labels, study.ids)[labels["id"]]
        assert adjusted_rand_score(truth, labels["cluster"]) > 0.95


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["-k", "few"], "-k must be a whole number, auto"),
        (["--batch", "b"], "give --sample-sheet"),
        (["--sample-sheet", "rna.csv"], "cannot also be a view"),
        (["--sample-sheet", "sheet.csv", "--batch", "plate"], "no column 'plate'"),
        (["--survival-time", "t", "--survival-event", "e"], "needs a sample sheet"),
        (["--preprocess", "dna=counts"], "the view 'dna'"),
        (["--preprocess", "log"], "preprocess must be one of"),
        (["--no-explanation", "--report"], "rules out"),
    ],
)
def test_bad_options_are_refused_before_any_work(tables, study, command, options, message):
    pd.Series(1, study.ids, name="t").to_csv("sheet.csv")
    with pytest.raises(InputError, match=message):
        command("cluster", *tables, "-k", 3, "-o", "out", *options)
    assert not Path("out").exists()


@pytest.mark.slow
def test_impute_writes_tables_that_load_again(tables, study, command):
    tables = ["noise.csv", "..=rna.csv", "protein.csv"]
    command("cluster", *tables, "-k", 3, "-o", "out")
    assert "20 rows estimated" in command("impute", "out", *tables, "-o", "new", "--only", "..").out
    (path,) = Path("new/views").iterdir()
    data, seen = dmvc.load(path), study.mask[:, 0]
    assert (data.ids.tolist(), data.feature_names[0]) == (list(study.ids), study.feature_names[0])
    assert_allclose(data.views[0][seen], study.views[0][seen])
    assert ((data.views[0] - study.views[0])[~seen] ** 2).mean() < 1.5
    assert pd.read_csv("new/imputed.csv")[".."].tolist() == (~seen).astype(int).tolist()
    for target, message in (("new", "--overwrite"), ("out", "other files")):
        with pytest.raises(InputError, match=message):
            command("impute", "out", *tables, "-o", target)
