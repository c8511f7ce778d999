"""Tiny batches, ties and units do not bend the clusters."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score

import dmvc
from dmvc import DataWarning, InputError
from dmvc.data.views import to_dense, unit_rows
from dmvc.preprocessing.kinds import PREPARATIONS

pytestmark = pytest.mark.filterwarnings("error::dmvc.DataWarning")
METHODS = [dmvc.TCGL, dmvc.GraphClustering]


def groups(n, n_views, apart=0.8):
    random = np.random.default_rng(0)
    y = random.integers(4, size=n)
    return [
        apart * random.normal(size=(4, 40))[y] + random.normal(size=(n, 40)) for _ in range(n_views)
    ], y


@pytest.mark.parametrize("kind", ["continuous", "pca"])
@pytest.mark.parametrize("size", [2, 4])
def test_tiny_batches_are_centred_on_all(kind, size):
    views, y = groups(240, 1)
    data = dmvc.Dataset(views, batches=np.arange(240) // size)
    with pytest.warns(DataWarning, match=f"{240 // size} batches have fewer than 5"):
        labels = dmvc.GraphClustering(4, preprocess=kind).fit_predict(data)
    assert adjusted_rand_score(y, labels) > 0.95


def test_a_batch_for_every_sample_is_refused():
    with pytest.raises(InputError, match="each of the 60 batches has one sample"):
        dmvc.TCGL(4).fit(dmvc.Dataset(groups(60, 1)[0], batches=np.arange(60)))


@pytest.mark.parametrize("method", [*METHODS, dmvc.CISCAL])
def test_a_placeholder_is_a_missing_view(method, tmp_path):
    views, y = groups(400, 2)
    views[1][:40] = 3 * np.random.default_rng(1).normal(size=40)
    with pytest.warns(DataWarning, match="10.0% of the samples of view 'view1' share"):
        model = method(4).fit(views)
    assert adjusted_rand_score(y, model.labels_) > 0.95
    model.save(tmp_path / "model")
    new = views[0][:40] + 0.01
    loaded = dmvc.load_model(tmp_path / "model")
    assert_array_equal(loaded.transform([new, views[1][:40]]), loaded.transform([new, None]))
    narrow = views[1][:40].astype(np.float32)
    assert_array_equal(loaded.transform([new, narrow]), loaded.transform([new, None]))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("seed", range(2))
def test_nearly_empty_views_do_not_bear_each_other_out(method, seed):
    views, y = groups(600, 1, 0.7)
    rare = np.random.default_rng(seed).poisson(0.005, (3, 600, 40))
    with pytest.warns(DataWarning, match="share the very same values"):
        model = method(4).fit([*views, *rare])
    assert model.view_weights_[0] > 0.6
    assert adjusted_rand_score(y, model.labels_) > 0.93


def test_common_categories_are_no_placeholders():
    views, y = groups(400, 1)
    answers = np.random.default_rng(0).random((400, 8)) < 0.15
    assert dmvc.preprocess([*views, np.eye(4)[y * (y > 2)], answers]).mask.all()


random = np.random.default_rng(0)
WORDS = random.poisson(0.2, (200, 120))
COUNTS = random.poisson(random.lognormal(3, 2, 60) * random.lognormal(0, 0.8, (200, 60)))


@pytest.mark.parametrize(
    ("view", "kind"),
    [
        (WORDS, "auto"),
        (sparse.csr_array(WORDS), "lsi"),
        (WORDS * random.lognormal(size=WORDS.shape), "auto"),
        (COUNTS, "auto"),
        (random.lognormal(random.normal(0, 3, 120), 1, (200, 120)), "auto"),
        (unit_rows(random.normal(1, 1, (200, 32))), "auto"),
    ],
    ids=["words", "lsi", "shares", "counts", "abundances", "embedding"],
)
@pytest.mark.parametrize("factor", [0.0037, 1e4])
def test_units_change_nothing(view, kind, factor):
    given, scaled = (to_dense(dmvc.preprocess([x], kind).views[0]) for x in (view, factor * view))
    assert_allclose(scaled @ scaled.T, given @ given.T, atol=1e-3)


def in_kind(kind):
    """Return rows of four groups that suit a kind."""
    view = groups(300, 1, 0.5)[0][0]
    if kind in ("distances", "similarities"):
        distances = cdist(view, view)
        return distances if kind == "distances" else np.exp(-distances)
    if kind == "categories":
        return np.digitize(view[:, :8], [-0.5, 0.5])
    if kind in ("tfidf", "lsi", "binary", "atac"):
        return np.random.default_rng(0).poisson(0.2 * np.exp(view))
    return view


# Counts have their unit, and bytes are no amounts.
@pytest.mark.parametrize("kind", sorted(set(PREPARATIONS) - {"counts", "rna", "adt", "bits"}))
def test_multiplying_a_view_of_any_kind_keeps_the_clusters(kind):
    model = dmvc.GraphClustering(4, preprocess=kind)
    labels = model.fit_predict([in_kind(kind)])
    for factor in (3.7e-7, 1.3e6):
        assert_array_equal(model.fit_predict([factor * in_kind(kind)]), labels)


def test_packed_bits_are_told_from_quantised_vectors_and_pixels():
    view = np.hstack(groups(300, 4)[0])
    by_rank = (view.argsort(axis=0).argsort(axis=0) * 256 // 300).astype(np.uint8)
    pixels = (60 * view).clip(0, 255).astype(np.uint8)
    packed = np.packbits(view > 0, axis=1)
    prepared = dmvc.preprocess([packed, (packed - 128).astype(np.int8), by_rank, pixels])
    kinds = [each.kind for each in prepared.preprocessing.preparations]
    assert kinds == ["bits", "bits", "continuous", "continuous"]


def test_a_table_of_0_and_1_is_not_called_counts():
    shares = np.r_[np.full(32, 0.03), np.full(8, 0.12), np.full(30, 0.97)]
    table = (np.random.default_rng(0).random((300, 70)) < shares).astype(int)
    assert dmvc.preprocess([table]).preprocessing.preparations[0].kind == "continuous"


def test_a_stray_noisy_row_does_not_change_a_views_kind():
    random = np.random.default_rng(0)
    words = random.poisson(0.2, (500, 120)).astype(float)
    words[0] += 0.05 * random.normal(size=120)
    assert dmvc.preprocess([words]).preprocessing.preparations[0].kind == "tfidf"
    words[:50] += 0.05 * random.normal(size=(50, 120))
    assert dmvc.preprocess([words]).preprocessing.preparations[0].kind == "continuous"
