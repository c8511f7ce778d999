import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.decomposition import PCA

from dmvc.data.views import to_dense, transposed
from dmvc.graph.anchors import cosines
from dmvc.graph.view_weights import nuisance_directions
from dmvc.preprocessing.kinds import PREPARATIONS
from dmvc.preprocessing.learning import learn_preparation

random = np.random.default_rng(0)
NO_BATCH = np.full(300, -1)
MEASURED = random.normal(size=(300, 8)) @ random.normal(size=(8, 120))
MEASURED += random.normal(size=MEASURED.shape)
COUNTS = random.poisson(random.lognormal(3, 2, 120) * random.lognormal(0, 0.8, (300, 120)))
WORDS = random.poisson(0.1, (300, 120))


@pytest.mark.parametrize(
    ("rows", "kind"),
    [
        (MEASURED, "continuous"),
        (MEASURED * np.logspace(4, -4, 120), "continuous"),
        (random.random((300, 120)) * random.lognormal(0, 4, 120), "continuous"),
        (PCA(30).fit_transform(MEASURED), "components"),
        (COUNTS, "counts"),
        (WORDS, "tfidf"),
    ],
)
def test_auto_recognises_a_view_however_it_is_stored(rows, kind):
    for stored in (rows, sparse.csr_array(rows)):
        assert learn_preparation(stored, "auto", NO_BATCH).kind == kind


@pytest.mark.parametrize("kind", [kind for kind in PREPARATIONS if kind != "categories"])
def test_prepared_rows_are_unit_vectors_whether_dense_or_sparse(kind):
    dense, stored = (
        to_dense(learn_preparation(rows, kind, NO_BATCH).apply(rows, NO_BATCH))
        for rows in (WORDS, sparse.csr_array(WORDS))
    )
    assert_allclose(dense, stored, atol=1e-12)
    assert_allclose(np.linalg.norm(dense, axis=1), 1)


def test_components_keep_their_relative_sizes_and_counts_lose_their_depth():
    scores = PCA(30).fit_transform(MEASURED)
    learned = learn_preparation(scores, "components", NO_BATCH, clip=False)
    assert_allclose(learned.factors, 1 / scores.std())
    counts = learn_preparation(COUNTS, "counts", NO_BATCH)
    assert_allclose(counts.apply(7 * COUNTS, NO_BATCH), counts.apply(COUNTS, NO_BATCH), atol=1e-9)


def test_sparse_cosines_are_the_dense_product():
    rows = sparse.csr_array(WORDS.astype(float))
    assert_allclose(cosines(rows[:40], transposed(rows)), WORDS[:40] @ WORDS.T)


def test_damping_whitens_the_differences_of_neighbours_as_far_as_its_onset():
    X = MEASURED[:, :12]
    S = sparse.csr_array(np.roll(np.eye(300), 1, axis=1))
    differences = X - S @ X
    variances, axes = np.linalg.eigh(differences.T @ differences)
    onset = 0.5 * (variances @ variances) / variances.sum()
    B = nuisance_directions(X, S)
    expected = axes * np.sqrt((variances[0] + onset) / (variances + onset)) @ axes.T
    assert_allclose(np.eye(12) - B.T @ B, expected, atol=1e-8)
