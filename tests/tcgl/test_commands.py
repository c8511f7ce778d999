"""demo, cluster and predict, as a user runs them."""

import json

import numpy as np
import pandas as pd
import pytest

from tests.tcgl.planted import acc, blobs


@pytest.fixture
def data(tmp_path):
    views, y = blobs((120, 100, 80), apart=1, rate=0.3)
    np.savez(tmp_path / "data.npz", y=y, **{f"X{v}": view for v, view in enumerate(views)})
    return tmp_path / "data.npz", y


@pytest.mark.slow
def test_demo(command):
    printed = command("demo").out
    assert float(printed.partition("ACC ")[2].split()[0]) > 0.7


def test_cluster_in_process_and_on_workers_then_predict(data, command, run_dmvc, tmp_path):
    path, y = data
    command("cluster", path, "-k", 3, "-o", tmp_path / "here", "--set", "max_iter=4", "--seed", 5)
    labels = pd.read_csv(tmp_path / "here/labels.csv")
    record = json.loads((tmp_path / "here/run.json").read_text())
    assert list(labels) == ["id", "cluster", "confidence"]
    assert record["scores"]["acc"] == acc(y, labels["cluster"]) > 0.85
    assert (record["parameters"]["max_iter"], record["parameters"]["random_state"]) == (4, 5)

    options = ["--set", "max_iter=4", "--seed", 5, "--workers", 2]
    done = run_dmvc("cluster", path, "-k", 3, "-o", tmp_path / "there", *options)
    assert done.returncode == 0, done.stderr
    command("predict", tmp_path / "there", path, "-o", tmp_path / "again.csv")
    for other in ("there/labels.csv", "again.csv"):
        assert pd.read_csv(tmp_path / other)["cluster"].equals(labels["cluster"])


@pytest.mark.slow
def test_earlier_output_is_kept_unless_asked(data, command, tmp_path):
    out = tmp_path / "out"
    command("cluster", data[0], "-k", 3, "-o", out)
    first = (out / "labels.csv").read_bytes()
    with pytest.raises(ValueError, match="--overwrite"):
        command("cluster", data[0], "-k", 2, "-o", out)
    with pytest.raises(ValueError, match="n_clusters"):
        command("cluster", data[0], "-k", 999, "-o", out, "--overwrite")
    assert (out / "labels.csv").read_bytes() == first
    command("cluster", data[0], "-k", 2, "-o", out, "--overwrite")
    assert pd.read_csv(out / "labels.csv")["cluster"].max() == 1


def test_bad_input_is_one_line_and_leaves_nothing(data, run_dmvc, tmp_path):
    done = run_dmvc("cluster", data[0], "-k", 3, "-o", tmp_path / "a/b", "--set", "fusion=7")
    assert done.returncode == 1
    assert done.stderr.splitlines()[-1].startswith("error: fusion must be")
    assert "Traceback" not in done.stderr and not (tmp_path / "a").exists()
