"""Run the tutorial's own commands, and check what its text says of them."""

import runpy
import shlex
from importlib.util import find_spec
from pathlib import Path

import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

import dmvc
from tests.pages import ROOT, blocks

PAGE = "docs/single-cell.md"


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::dmvc.DataWarning")
@pytest.mark.usefixtures("rough_figures")
def test_10x_files_become_a_report_a_mudata_and_types(command):
    printed = {}
    for line in "".join(blocks(PAGE, "sh")).splitlines():
        program, *words = shlex.split(line)
        if program == "python":
            runpy.run_path(ROOT / words[0])
        else:
            words = [next(Path().glob(word)) if "*" in word else word for word in words]
            printed[words[0]] = command(*words).out
    assert "700 have every view" in printed["inspect"] and "adt (centred" in printed["inspect"]
    assert "1200 samples in 6 clusters" in printed["cluster"]
    truth = pd.read_csv("types.csv", index_col=0)["type"]
    labels = pd.read_csv("run/labels.csv", index_col=0)["cluster"]
    assert adjusted_rand_score(truth, labels[truth.index]) > 0.97
    assert Path("run/report.html").is_file() and list(Path("run/figures").glob("*map*"))
    later = pd.read_csv("day3_truth.csv")["type"]
    assert (pd.read_csv("day3_types.csv")["type"] == later).mean() > 0.95

    names, (own, with_scanpy) = {}, blocks(PAGE, "python")
    exec(own, names)
    assert adjusted_rand_score(truth[names["mdata"].obs_names], names["model"].labels_) > 0.97
    assert adjusted_rand_score(later, names["types"].astype(str)) > 0.9
    if find_spec("scanpy"):
        exec(with_scanpy, names)
        assert names["mdata"].obsm["X_umap"].shape == (1200, 2)

    again = ("transfer", "run", "day3/filtered_feature_bc_matrix.h5", "--types", "cells.h5mu")
    again += ("--batch", "run")
    command(*again, "--type-column", "dmvc", "-o", "day3_types.csv", "--overwrite")
    assert adjusted_rand_score(later, pd.read_csv("day3_types.csv")["type"].fillna(-1)) > 0.9
    with pytest.raises(dmvc.InputError, match="not even --overwrite"):
        command(*again, "--type-column", "dmvc", "-o", "day3_truth.csv", "--overwrite")
