"""A sweep that release 1 stored still loads, reports and resumes."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dmvc
from tests.trials.release_1_sweep import DATA, methods, run
from tests.trials.toys import Slices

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


@pytest.mark.slow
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


@pytest.mark.slow
def test_it_gains_labels_and_scores_without_mixing_means(stored):
    with pytest.warns(dmvc.DataWarning, match="does not say which code 'Slices' ran"):
        results = run([Slices], resume=True, repeats=2, scores=["fscore", "acc"])
    assert json.loads((stored / "sweep.json").read_text())["format_version"] == 2
    old, new = results.trials.query("method == 'Slices' and mechanism == 'random'").index
    assert len(results.labels(new)) == DATA.n_samples
    with pytest.raises(dmvc.InputError, match="no labels"):
        results.labels(old)
    assert np.isnan(results.summary["fscore_mean"]).all()
    assert not np.isnan(run([Slices], redo="Slices").summary["fscore_mean"]).all()


def test_an_imml_method_keeps_the_feed_that_it_began_with(stored):
    pytest.importorskip("imml")
    name = "imml.cluster.NEMO"
    for repeats in (2, 3):
        with pytest.warns(dmvc.DataWarning, match="goes on with the feed 'views'"):
            assert (
                run([name], resume=True, repeats=repeats).methods[name]["default_feed"] == "views"
            )
    assert run([name], redo=name).methods[name]["default_feed"] == "z-scores"


def test_a_file_of_the_users_with_a_name_that_is_new_is_kept(stored):
    (stored / "ranks.csv").write_text("mine")
    with pytest.raises(dmvc.InputError, match=r"ranks\.csv"):
        run([Slices], resume=True)


@pytest.mark.slow
@pytest.mark.usefixtures("rough_figures")
def test_it_reports(stored):
    page = dmvc.write_report(stored).read_text()
    assert "imml.cluster.NEMO" in page
    assert "Ablations" in page
