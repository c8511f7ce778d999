"""What the estimators and the commands make of tables, DataFrames and MuData."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.metrics import adjusted_rand_score

import dmvc
from dmvc import DataWarning, InputError
from dmvc.io.outputs.labels import read_labels

pytestmark = pytest.mark.filterwarnings("error::dmvc.DataWarning")

IDS = ["007", "7", "NA", "=1+1", "2024-01-02", *(f"s{row}" for row in range(55))]
GROUPS = pd.Series(np.repeat([0, 1], [35, 25]), IDS).sample(frac=1, random_state=0)


@pytest.fixture
def frames():
    random = np.random.default_rng(0)
    a, b = (
        pd.DataFrame(random.normal(50, 1, (60, 4)) + 6 * GROUPS.to_numpy()[:, None], GROUPS.index)
        for _ in range(2)
    )
    return {"a": a.add_prefix("a")[:50], "b": b.add_prefix("b")[:9:-1]}


def in_order_of_appearance(frames):
    return list(dict.fromkeys(key for frame in frames.values() for key in frame.index))


def test_fit_joins_data_frames_on_their_index(frames):
    model = dmvc.TCGL(2).fit(frames)
    assert_array_equal(model.labels_, GROUPS[in_order_of_appearance(frames)])
    assert model.mask_.sum(axis=0).tolist() == [50, 50]
    with pytest.raises(InputError, match=r"view 'b' has the id .* more than once"):
        model.fit(frames | {"b": pd.concat([frames["b"], frames["b"][:1]])})


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_labels_go_back_to_the_obs_of_a_mudata(frames):
    import anndata
    import mudata

    both = mudata.MuData({name: anndata.AnnData(frame) for name, frame in frames.items()})
    both = both[GROUPS.index[::-1].tolist()].copy()
    dmvc.write_obs(both, model := dmvc.TCGL(2).fit(both))
    assert_array_equal(both.obs["dmvc"].astype(int), GROUPS[both.obs_names])
    with pytest.raises(InputError, match="overwrite"):
        dmvc.write_obs(both, model)


@pytest.mark.slow
def test_labels_keep_their_ids_as_text(frames, command):
    for name, frame in frames.items():
        frame.to_csv(f"{name}.csv", index_label="id")
    command("cluster", "a.csv", "b.csv", "-k", 2, "-o", "out")
    labels = read_labels("out/labels.csv")
    assert labels["id"].tolist() == in_order_of_appearance(frames)
    assert_array_equal(labels["cluster"], GROUPS[labels["id"]])
    assert "\n'=1+1," in Path("out/labels.csv").read_text()


def test_empty_cells_are_counted_and_change_no_cluster(frames):
    gappy = frames["a"].copy()
    gappy.iloc[[1, 5, 9], 2] = np.nan
    with pytest.warns(DataWarning, match="view 'a' has 3 empty cells"):
        found = dmvc.TCGL(2).fit(frames | {"a": gappy})
    assert_array_equal(found.labels_, dmvc.TCGL(2).fit_predict(frames))


def test_empty_and_constant_columns_are_ignored(frames):
    with pytest.warns(DataWarning, match="empty cells"):
        found = dmvc.TCGL(2).fit(frames | {"a": frames["a"].assign(blank=np.nan, same=7.0)})
    assert abs(found.affinity_ - dmvc.TCGL(2).fit(frames).affinity_).max() < 1e-4


def test_categories_in_a_data_frame_cluster(frames):
    words = pd.DataFrame({"sex": GROUPS.map({0: "male", 1: "female"})})
    words["stage"] = GROUPS.map({0: "stage I", 1: "stage II"}).astype("category")
    model = dmvc.TCGL(2).fit({"words": words, "a": frames["a"]})
    assert adjusted_rand_score(GROUPS, model.labels_) == 1


def test_a_sample_without_values_gets_no_cluster(frames):
    lost = pd.DataFrame(np.nan, ["lost"], frames["b"].columns)
    with pytest.warns(DataWarning, match="such as lost, have no view"):
        found = dmvc.TCGL(2).fit(frames | {"b": pd.concat([frames["b"], lost])})
    assert found.labels_.tolist() == [*dmvc.TCGL(2).fit(frames).labels_, -1]


def test_inspect_shows_the_pattern_and_the_overlap(load_text, command):
    load_text("id,x\na,1\nb,2\nc,3\nd,4\n", "id,y\ne,5\nc,6\na,7\n")
    summary = json.loads(command("inspect", "a.csv", "b.csv", "--json").out)
    views = [(view["name"], view["n_features"], view["n_observed"]) for view in summary["views"]]
    assert (summary["n_samples"], views) == (5, [("a", 1, 4), ("b", 1, 3)])
    assert summary["overlap"] == [[4, 2], [2, 3]]
    patterns = {tuple(each["observed"]): each["n_samples"] for each in summary["patterns"]}
    assert patterns == {(True, True): 2, (True, False): 2, (False, True): 1}
    text = command("inspect", "a.csv", "b.csv").out
    assert "5 samples (a, b, c, ...)" in text and "continuous" in text


def test_convert_gives_what_the_tables_give(frames, command, dense):
    for name, frame in frames.items():
        frame.T.to_csv(f"{name}.tsv", sep="\t")
    command("convert", "a.tsv", "b.tsv", "-o", "d.zarr")
    stored, read = dmvc.load("d.zarr"), dmvc.load("a.tsv", "b.tsv")
    assert (stored.ids.tolist(), stored.feature_names) == (read.ids.tolist(), read.feature_names)
    assert_array_equal(np.hstack(list(map(dense, stored.views))), np.hstack(read.views))
    with pytest.raises(InputError, match="--overwrite"):
        command("convert", "a.tsv", "-o", "d.zarr")
