import re

import numpy as np
import pytest
from scipy import sparse

from dmvc import InputError
from dmvc.trials.masks import random_mask
from dmvc.trials.mechanisms import make_mask
from tests.trials.toys import blobs

KINDS = ["random", "samples", "unequal", "cohorts", "mar", "mnar"]
DATA = blobs(n=600)


def lost(mask):
    return (~mask).sum(axis=0).tolist()


def test_random_is_the_protocols_mask():
    assert np.array_equal(make_mask(DATA, "random", 0.3, 4), random_mask(600, 3, 0.3, 4))


@pytest.mark.parametrize("kind", KINDS)
def test_masks_only_hide_keep_a_view_and_follow_the_seed(kind):
    data = DATA.replace(mask=random_mask(600, 3, 0.2, 9))
    mask = make_mask(data, kind, 0.3, 1)
    assert mask.any(axis=1).all()
    assert not (mask & ~data.mask).any()
    assert np.array_equal(mask, make_mask(data, kind, 0.3, 1))
    assert not np.array_equal(mask, make_mask(data, kind, 0.3, 2))
    assert np.array_equal(make_mask(data, kind, 0, 1), data.mask)


def test_incomplete_views_lose_their_share_of_what_they_have():
    data = DATA.replace(mask=random_mask(600, 3, 0.2, 9))
    assert make_mask(data, "random", 0.25).sum(axis=0).tolist() == [360] * 3


def test_samples_makes_an_exact_share_incomplete():
    mask = make_mask(DATA, "samples", 0.9)
    assert (~mask.all(axis=1)).sum() == 540
    assert len(np.unique(mask, axis=0)) == 7


def test_unequal_rates():
    assert lost(make_mask(DATA, "unequal", 0.4)) == [120, 240, 360]
    assert lost(make_mask(DATA, "unequal:0/2/1", 0.4)) == [0, 480, 240]


def test_cohorts_share_few_samples():
    patterns, counts = np.unique(make_mask(DATA, "cohorts", 0.48), axis=0, return_counts=True)
    assert patterns.astype(int).tolist() == [[0, 0, 1], [1, 1, 0], [1, 1, 1]]
    assert counts.tolist() == [288, 288, 24]


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_mar_follows_another_view_and_mnar_the_lost_values(form):
    causes = np.random.default_rng(0).normal(size=(3, 2000))
    views = {name: form(np.outer(c, [1, 2])) for name, c in zip("abc", causes, strict=True)}

    def pull(mask):
        return np.corrcoef(causes, ~mask.T[[0, 2]])[:3, 3:]

    mar = make_mask(views, "mar:b", 0.3)
    assert lost(mar) == [600, 0, 600]
    assert (pull(mar)[1] > 0.35).all()
    assert abs(pull(mar)[[0, 2]]).max() < 0.1
    mnar = make_mask(views, "mnar", 0.3)
    assert lost(mnar) == [600] * 3
    assert min(pull(mnar)[0, 0], pull(mnar)[2, 1]) > 0.35
    assert abs(pull(mnar)[1]).max() < 0.1


def test_constant_and_one_column_views_can_drive_a_mask():
    views = [np.ones((50, 3)), np.arange(50.0)[:, None]]
    assert lost(make_mask(views, "mnar", 0.2)) == [10, 10]


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "samples"])
def test_the_largest_rate_in_a_refusal_works(kind):
    with pytest.raises(InputError, match="impossible") as refusal:
        make_mask(DATA, kind, 1.0)
    largest = float(re.search(r"0 to ([\d.]+)", str(refusal.value))[1])
    assert make_mask(DATA, kind, largest).any(axis=1).all()
    with pytest.raises(InputError):
        make_mask(DATA, kind, largest + 1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_a_single_view_cannot_go_missing(kind):
    with pytest.raises(InputError):
        make_mask(DATA.views[:1], kind, 0.2)


@pytest.mark.parametrize(
    "text", ["mcr", "unequal:1/2", "unequal:a/b/c", "unequal:1/1/-1", "mar:x", "mnar:1", "file:no"]
)
def test_bad_mechanisms_are_refused(text):
    with pytest.raises(InputError):
        make_mask(DATA, text, 0.1)


def test_a_stack_has_a_mask_per_seed(tmp_path):
    stack = np.array([random_mask(600, 3, 0.5, seed) for seed in (5, 6)])
    np.save(tmp_path / "folds.npy", stack)
    assert np.array_equal(make_mask(DATA, f"file:{tmp_path}/folds.npy", seed=1), stack[1])
    with pytest.raises(InputError, match="seeds 0 to 1"):
        make_mask(DATA, f"file:{tmp_path}/folds.npy", seed=2)


def test_a_mask_in_a_table_is_read_by_its_columns_names(tmp_path):
    mask = random_mask(600, 3, 0.5, 0)
    rows = [",".join(map(str, row)) for row in [DATA.view_names[::-1], *mask[:, ::-1].astype(int)]]
    (tmp_path / "mask.csv").write_text("\n".join(rows))
    assert np.array_equal(make_mask(DATA, f"file:{tmp_path}/mask.csv"), mask)
