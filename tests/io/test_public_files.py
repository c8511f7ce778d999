"""The public files, each with the reading that its documentation gives."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import io, sparse

import dmvc
from dmvc import InputError

pytestmark = pytest.mark.filterwarnings("error::dmvc.DataWarning")

COMPLETE = {
    "bench/uci3": (2000, 10, [240, 76, 6]),
    "bench/uci6": (2000, 10, [216, 76, 64, 6, 240, 47]),
    "bench/3sources": (169, 6, [3560, 3631, 3068]),
    "bench/texas": (187, 5, [1703, 561]),
    "bench/bbcsport": (544, 5, [3183, 3203]),
    "bench/bbc4view": (685, 5, [4659, 4633, 4665, 4684]),
    "bench/msrcv1": (210, 7, [24, 576, 512, 256, 254]),
    "bench/ngs": (500, 5, [2000, 2000, 2000]),
    "bench/orl": (400, 40, [512, 59, 864, 254]),
    "bench/yale": (165, 15, [9, 512, 50]),
    "bench/100leaves": (1600, 100, [64, 64, 64]),
    "bench/prokaryotic": (551, 4, [393, 3, 438]),
    "larger/scene15": (4485, 15, [20, 59, 40]),
    "larger/hdigit": (10_000, 10, [784, 256]),
    "layouts/webkb_zero_rows": (203, 4, [1703, 230, 230]),
    "layouts/two_moons": (200, 2, [2, 2]),
    "layouts/three_rings": (300, 3, [2, 2]),
    "layouts/coil20_one_view": (1440, 20, [1024]),
}
ASSAYS = {
    "RNASeq2GeneNorm": 79,
    "miRNASeqGene": 80,
    "RPPAArray": 46,
    "gistict": 90,
    "Mutations": 90,
}


@pytest.fixture
def load(public_data):
    return lambda name, **options: dmvc.load(public_data / f"{name}.mat", **options)


@pytest.fixture
def assays(public_data):
    return [public_data / "miniacc" / f"{name}.csv" for name in ASSAYS]


@pytest.mark.parametrize("name", COMPLETE)
def test_complete_sets(load, name):
    data = load(name)
    widths = [view.shape[1] for view in data.views]
    assert (data.n_samples, len(set(data.labels)), widths) == COMPLETE[name]
    assert data.mask.all()


def test_an_indicator_is_the_mask_and_no_view(load):
    data = load("layouts/3sources_416_indicator")
    assert (data.n_samples, data.mask.sum(axis=0).tolist()) == (416, [352, 302, 294])


def test_nan_columns_are_the_mask_whatever_else_the_file_says(load):
    data = load("layouts/ngs_nan_columns")
    assert (data.n_samples, data.mask.sum(axis=0).tolist()) == (500, [374, 372, 378])


def test_zero_rows_are_data_unless_an_option_says_otherwise(load):
    note = " ".join(load("layouts/webkb_zero_rows").notes)
    assert all(part in note for part in ("69", "19", "--zero-rows-missing"))
    mask = load("layouts/webkb_zero_rows", zero_rows_missing=True).mask
    assert sorted((~mask).sum(axis=0)) == [0, 19, 69]


@pytest.mark.parametrize(
    ("layout", "plain"),
    [("bbcsport_sparse_columns", "bbcsport"), ("uci3_numbered_variables", "uci3")],
)
def test_another_layout_gives_the_same_data(load, dense, layout, plain):
    found, expected = load(f"layouts/{layout}"), load(f"bench/{plain}")
    for view, same in zip(found.views, expected.views, strict=True):
        assert sparse.issparse(view) == (plain == "bbcsport")
        # One copy of bbcsport has the counts of its words, and the other weights for them.
        compared = np.sign if plain == "bbcsport" else np.asarray
        assert_array_equal(compared(dense(view)), compared(dense(same)))
    assert_array_equal(pd.factorize(found.labels)[0], pd.factorize(expected.labels)[0])


def test_samples_in_columns_keep_their_values(load, public_data):
    cells = io.loadmat(public_data / "bench" / "orl.mat")["X"].ravel()
    for view, cell in zip(load("bench/orl").views, cells, strict=True):
        assert_array_equal(view, cell.T)


def test_triplets_are_refused_with_the_cause(load):
    with pytest.raises(InputError, match=r"no dimension.*600 labels.*triplets"):
        load("layouts/reuters_triplets")


def test_barcodes_need_a_rule_which_the_error_suggests(assays):
    with pytest.raises(InputError, match="--id-prefix 12"):
        dmvc.load(assays)


@pytest.mark.parametrize("rule", ["id_prefix", "id_pattern", "id_map"])
def test_five_assays_join_into_92_patients(assays, rule):
    values = {"id_prefix": 12, "id_pattern": r"TCGA-\w+-\w+"}
    data = dmvc.load(assays, **{rule: values.get(rule, assays[0].with_name("sampleMap.csv"))})
    assert data.n_samples == 92
    assert dict(zip(data.view_names, data.mask.sum(axis=0), strict=True)) == ASSAYS
    for path, view, features in zip(assays, data.views, data.feature_names, strict=True):
        table = pd.read_csv(path, index_col=0).T
        assert features == list(table.columns)
        assert_allclose(view, table.set_axis(table.index.str[:12]).reindex(data.ids), 1e-12)


def test_the_sheet_of_the_patients(assays):
    data = dmvc.load(assays, id_prefix=12)
    sheet = dmvc.read_sample_sheet(assays[0].with_name("colData.csv"), data.ids)
    assert sheet["C1A.C1B"].isna().sum() == 14
    assert sheet.loc["TCGA-OR-A5J1", "days_to_death"] == 1355


def test_inspect_shows_raw_counts_and_real_zeros(assays, command):
    views = json.loads(command("inspect", *assays, "--id-prefix", 12, "--json").out)["views"]
    assert [view["treatment"].startswith("counts") for view in views] == [True, True, *[False] * 3]
    assert (views[-1]["n_observed"], views[-1]["n_zero_rows"]) == (90, 55)
    assert np.sum([view["n_empty_cells"] for view in views[:2]]) == 0
