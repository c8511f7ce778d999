"""Run the tutorial's own commands, and check what its text says of them."""

import re
import runpy
import shlex
from pathlib import Path

import pandas as pd
import pytest

import dmvc
from dmvc.io.outputs.labels import read_labels

TUTORIAL = Path(__file__).resolve().parents[2] / "examples" / "tutorial"

pytestmark = pytest.mark.filterwarnings("ignore::dmvc.DataWarning")


@pytest.mark.slow
@pytest.mark.usefixtures("rough_figures")
def test_three_messy_tables_become_labels_a_report_and_predictions(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```(sh|python)\n(.*?)```", (TUTORIAL / "README.md").read_text(), re.S)
    for language, code in blocks:
        if language == "python":
            exec(code, {})
        elif (words := shlex.split(code.replace("\\\n", " ")))[0] == "dmvc":
            command(*words[1:])
        else:
            runpy.run_path(TUTORIAL / words[1])

    truth = pd.read_csv("truth.csv", index_col=0)["kind"]
    old, new = (read_labels(path).set_index("id") for path in ("run/labels.csv", "new_labels.csv"))
    kind_of = truth[old.index].groupby(old["cluster"]).agg(lambda kinds: kinds.mode()[0])
    assert sorted(kind_of) == [0, 1, 2] and len(old) > 130 and len(new) == 12
    assert (old["cluster"].map(kind_of) == truth[old.index]).mean() > 0.95
    assert (new["cluster"].map(kind_of) == truth[new.index]).sum() >= 11

    found = dmvc.Explanation.load("run/explanation")
    assert found.views["n_observed"].tolist() == [110, 97, 124]
    assert found.candidates.set_index("n_clusters")[["score", "eigengap"]].idxmax().eq(3).all()
    assert found.clusters["stability"].min() > 0.85 and found.views["ari_without"].min() > 0.7
    genes = found.markers.query(f"view == 'rna' and cluster == {kind_of.idxmin()}")["feature"]
    assert genes.str[4:].astype(int).le(12).sum() >= 8
    p = found.associations.set_index("column")["p_adjusted"]
    assert max(p["histology"], found.log_rank["p_value"]) < 0.001 and p["site"] > 0.05
    page = Path("run/report.html").read_text()
    assert all(f"<h2>{title}</h2>" in page for title in ("Stability", "Survival", "Missing views"))
    assert pd.read_csv("protein_completed.csv").notna().all(axis=None)

    tables = ["rna.tsv.gz", "protein.csv", "clinic.xlsx"]
    with pytest.raises(dmvc.InputError, match="--id-prefix 4"):
        command("inspect", *tables)
    unbatched = ["--id-prefix", 4, "-k", "auto", "--sample-sheet", "patients.csv", "-o", "raw"]
    command("cluster", *tables, *unbatched)
    assert "column 'site'" in dmvc.Explanation.load("raw/explanation").warnings[0]
