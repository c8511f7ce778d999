"""A sweep in format 2 opens whole. Run as a module, this file wrote format-2-sweep.zip."""

import contextlib
import shutil
import tempfile
from pathlib import Path

import pandas as pd
import pytest

import dmvc
from dmvc.report import fit_figures
from dmvc.trials.metrics import score
from tests.trials.toys import blobs

ARCHIVE = Path(__file__).with_name("format-2-sweep.zip")
METHODS = [
    {"method": "ciscal-paper", "set": {"max_iter": 2}, "figures": True},
    "mine.py",
    {"name": "broken", "command": ["{python}", "-c", "print('no luck'); exit(3)"]},
]


def run(methods, repeats):
    options = {"rates": [0.2], "scores": ["ami"], "out": "sweep", "resume": True}
    return dmvc.run_trials(blobs(n=24, noise=2), methods=methods, repeats=repeats, **options)


@pytest.mark.filterwarnings("ignore::dmvc.DataWarning")
def test_it_keeps_its_labels_logs_and_fits_and_resumes(tmp_path, monkeypatch):
    shutil.unpack_archive(ARCHIVE, tmp_path)
    monkeypatch.chdir(tmp_path)
    written = pd.read_csv("sweep/trials.csv")
    results = dmvc.load_trials("sweep")
    again = results.rescore(lambda *labels: score(*labels, ["ami"])["ami"])
    assert again.tolist() == pytest.approx(written["ami"].tolist(), nan_ok=True)
    assert (results.scores, results.files(2)[0].read_text()) == (["ami"], "no luck\n")
    assert fit_figures.coefficients(results).axes[0].images[0].get_array().shape == (24, 24)
    assert run(METHODS[1:], 2).trials["acc"].count() == 3


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        Path("mine.py").write_text("def cluster(views, mask):\n    return mask[:, 0]\n")
        run(METHODS, 1)
        shutil.make_archive(str(ARCHIVE.with_suffix("")), "zip", folder)
