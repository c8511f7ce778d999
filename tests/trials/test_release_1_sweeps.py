"""A sweep that release 1 stored still loads, reports and resumes."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import dmvc
from tests.trials.release_1_sweep import methods, run

pytestmark = pytest.mark.filterwarnings("ignore::dmvc.DataWarning")


@pytest.fixture
def stored(tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).with_name("release-1-sweep.zip"), tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path / "sweep"


def forget(folder, method, parameter):
    """Make the sweep look as if it had begun before the estimator gained a parameter."""
    manifest = json.loads((folder / "sweep.json").read_text())
    del manifest["methods"][method]["set"][parameter]
    (folder / "sweep.json").write_text(json.dumps(manifest))


def test_it_resumes_although_its_classes_have_moved_and_grown(stored):
    before = dmvc.load_trials(stored)
    assert before.methods["TCGL"]["estimator"] == "dmvc.estimators.tcgl.TCGL"
    forget(stored, "TCGL", "fusion")
    forget(stored, "Pipeline", "tcgl__fusion")
    after = run(methods(), resume=True, repeats=2).trials
    pd.testing.assert_frame_equal(after.query("seed == 0").reset_index(drop=True), before.trials)
    assert after.query("seed == 1")["acc"].count() == 16


@pytest.mark.parametrize("changes", [{"max_iter": 2}, {"fusion": 0.1}])
def test_a_changed_parameter_is_refused_also_if_it_is_new(stored, changes):
    forget(stored, "TCGL", "fusion")
    with pytest.raises(dmvc.InputError, match="'TCGL' has changed"):
        run(methods(**changes), resume=True)
