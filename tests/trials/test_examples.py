"""The papers' sweep files run, here on planted data under the public files' names."""

import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

from tests.trials.toys import blobs

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"

pytestmark = pytest.mark.filterwarnings("ignore::dmvc.DataWarning")


@pytest.mark.parametrize("name", ["tcgl_paper", "ciscal_paper"])
@pytest.mark.slow
def test_every_method_of_a_papers_sweep_is_scored(name, command, tmp_path):
    file, data, out = tmp_path / "sweep.toml", blobs(n=48, k=4), tmp_path / "out"
    slow = 'method = "ciscal-paper"\n'
    text = (EXAMPLES / f"{name}.toml").read_text()
    file.write_text(text.replace(slow, slow + "set = { max_iter = 3 }\n"))
    sweep = tomllib.loads(file.read_text())
    views = np.empty(data.n_views, object)
    views[:] = data.views
    (tmp_path / "bench").mkdir()
    for dataset in sweep["datasets"]:
        savemat(tmp_path / f"bench/{dataset}.mat", {"X": views, "Y": data.labels})

    command("trials", file, "--repeats", 1, "-o", out)

    trials = pd.read_csv(out / "trials.csv")
    assert trials["acc"].notna().all()
    assert set(trials["order"]) == {"sorted", "shuffled"}
    names = {method.get("name", method["method"]) for method in sweep["methods"]}
    assert set(trials["method"].str.split(":").str[0]) == names
    assert trials.query("method == 'default'")["acc"].mean() > 0.85
