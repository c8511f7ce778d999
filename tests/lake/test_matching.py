"""Cluster numbers last from one fit to the next."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dmvc
from dmvc.methods.matching import match_table

CENTRES = np.random.default_rng(0).normal(0, 6, (2, 7, 8))


def month(sizes, seed):
    random, groups = np.random.default_rng(seed), np.repeat(list(sizes), list(sizes.values()))
    views = [own[groups] + random.normal(size=(len(groups), 8)) for own in CENTRES]
    return dmvc.Dataset(dict(zip("ab", views, strict=True)), labels=groups)


def numbers(labels, data):
    found = pd.crosstab(data.labels, np.asarray(labels))
    assert (found.max(axis=1) == found.sum(axis=1)).all()
    return found.idxmax(axis=1).to_dict()


@pytest.mark.slow
def test_numbers_last_and_a_retired_one_is_not_given_out_again():
    months = [{0: 90, 1: 70, 2: 50, 3: 30}, {0: 30, 1: 50, 2: 70}, {0: 50, 2: 30, 1: 40, 4: 90}]
    expected = [{0: 0, 1: 1, 2: 2, 3: 3}, {0: 0, 1: 1, 2: 2}, {0: 0, 1: 1, 2: 2, 4: 4}]
    model, reports = None, []
    for seed, (sizes, wanted) in enumerate(zip(months, expected, strict=True)):
        model = dmvc.TCGL(len(sizes)).fit(data := month(sizes, seed), match=model)
        assert numbers(model.labels_, data) == numbers(model.predict(data), data) == wanted
        reports.append(model.matching_ and (model.matching_["new"], model.matching_["gone"]))
    assert reports == [None, ([], [3]), ([4], [])]
    assert numbers(model.fit(data).labels_, data) == {4: 0, 0: 1, 1: 2, 2: 3}


def test_splits_and_merges():
    table = np.array([[60.0, 40, 0, 0, 0], [0, 0, 70, 0, 0], [0, 1, 30, 0, 0], [0, 0, 0, 0, 9]])
    table = np.vstack([table, [[2, 0, 0, 1, 0]]])
    sizes, before = table.sum(axis=0) + np.array([0, 0, 0, 50, 0]), np.array([9, 7, 3, 20, 10])
    found, report = match_table(table, sizes, before, unused=7)
    assert found.tolist() == [0, 7, 1, 8, 3]
    assert report["split"] == [{"earlier": 0, "clusters": [0, 7]}]
    assert report["merged"] == [{"earlier": [1, 2], "cluster": 1}]
    assert (report["new"], report["gone"], report["next_number"]) == ([8], [4], 9)


def test_other_views_are_refused_before_the_fit_and_other_units_warned_of():
    data = month({0: 40, 1: 30}, 0)
    earlier, stages = dmvc.TCGL(2).fit(data), []
    with pytest.raises(dmvc.InputError, match="the earlier model cannot label this data"):
        narrow = data.replace(views=[view[:, :3] for view in data.views])
        dmvc.TCGL(2).fit(narrow, match=earlier, progress=lambda *stage: stages.append(stage))
    assert not stages
    with pytest.warns(dmvc.DataWarning, match="matched numbers may mean nothing"):
        dmvc.TCGL(2).fit(data.replace(views=[100 * v for v in data.views]), match=earlier)


@pytest.mark.slow
def test_the_command_matches_and_explains_a_run_with_gaps(command):
    dmvc.convert(month({0: 90, 1: 70, 2: 50}, 0), "may.zarr")
    dmvc.convert(june := month({0: 30, 2: 70, 5: 50}, 1), "june.zarr")
    command("cluster", "may.zarr", "-k", 3, "-o", "may", "--no-explanation")
    more = ["--match", "may", "--report", "--resamples", 2]
    printed = command("cluster", "june.zarr", "-k", 3, "-o", "june", *more).out
    assert "in 3 clusters" in printed
    assert "  new: 3\n  gone: 1\n" in printed
    assert numbers(pd.read_csv("june/labels.csv")["cluster"], june) == {0: 0, 2: 2, 5: 3}
    assert json.loads(Path("june/run.json").read_text())["matching"]["kept"] == [0, 2]
    found = dmvc.Explanation.load("june/explanation")
    assert set(found.markers["cluster"]) == set(found.samples["cluster"]) == {0, 2, 3}
    clusters = found.clusters
    assert clusters["cluster"].tolist() == [0, 2, 3] and (clusters["stability"] > 0.9).all()
