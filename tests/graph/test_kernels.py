"""The quick kernels against plain NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from dmvc.data.views import unit_rows
from dmvc.graph.anchors import log_distances
from dmvc.partition.dendrogram import Measures
from dmvc.partition.k_means import best_means, finer_means
from dmvc.partition.spectral import sparse_product
from dmvc.preprocessing.axes import leading_axes
from dmvc.preprocessing.duplicates import _least_distance
from dmvc.preprocessing.hashing import first_places, hash_rows, stable_order
from tests.tcgl.planted import acc


def test_log_distances_are_logarithms():
    cosine = np.linspace(-1, 1, 2001)
    for dtype in (np.float32, np.float64):
        assert_allclose(log_distances(cosine.astype(dtype)), np.log(1.3 - cosine), atol=1e-6)


def test_the_sparse_product_is_scipys_in_any_order():
    random = np.random.default_rng(0)
    S = sparse.csr_array(random.random((50, 40)) * (random.random((50, 40)) < 0.15))
    X = random.normal(size=(40, 19))
    assert_allclose(sparse_product(S, X, random.permutation(50)), S @ X, atol=1e-12)


def test_the_measures_of_a_partition_follow_their_definitions():
    random = np.random.default_rng(0)
    W = random.random((30, 30))
    W += W.T
    labels = random.integers(4, size=30)
    shares = np.bincount(labels, W.sum(axis=1)) / W.sum()
    found = Measures.of(sparse.csr_array(W), labels)
    assert_allclose(found.inside, W[labels[:, None] == labels].sum() / W.sum())
    assert_allclose([found.chance, found.entropy], [shares @ shares, -shares @ np.log(shares)])


def test_k_means_ends_with_every_row_at_its_nearest_mean():
    random = np.random.default_rng(0)
    F = unit_rows(random.normal(size=(400, 9))).astype(np.float32)
    weights = random.uniform(0.5, 2, 400)
    found = best_means(F, weights, np.arange(400) % 9, 100)
    members = np.eye(9)[found.labels].T * weights
    distances = np.linalg.norm(F[:, None] - members @ F / members.sum(axis=1)[:, None], axis=2)
    assert_array_equal(distances.argmin(axis=1), found.labels)
    first, second = np.sort(distances)[:, :2].T
    expected = np.average([first**2, 1 - first / second], axis=1, weights=weights)
    assert_allclose([found.spread, found.separation], expected, rtol=1e-5)


def test_a_finer_k_means_finds_small_clusters_in_the_added_eigenvectors():
    y = np.repeat(np.arange(50), [80] * 42 + [3] * 8)
    noise = 0.03 * np.random.default_rng(0).normal(size=(len(y), 50))
    F = unit_rows(np.eye(50)[y] + noise).astype(np.float32)
    assert acc(y, finer_means(F, np.ones(len(y)), y % 42, 2).labels) == 1


@pytest.mark.parametrize(
    ("width", "form"), [(20, np.array), (200, np.array), (20, sparse.csr_array)]
)
def test_the_leading_axes_are_the_singular_vectors(width, form):
    X = np.random.default_rng(0).normal(size=(500, width)) * 0.5 ** np.arange(width) + 1
    X = X.astype(np.float32)
    axes = leading_axes(form(X), 8, X.mean(axis=0))
    expected = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)[2]
    assert_allclose(np.abs(expected[:4] @ axes[:, :4]), np.eye(4), atol=1e-2)


@pytest.mark.parametrize("most", [20, 2**62])
def test_hashes_are_ordered_stably_with_ties_or_without(most):
    random = np.random.default_rng(0)
    hashes = random.integers(most, size=3000).astype(np.uint64)
    groups = random.integers(300, size=3000)
    assert_array_equal(stable_order(hashes, groups), np.lexsort((hashes, groups)))
    assert_array_equal(first_places(hashes), np.unique(hashes, return_index=True)[1])


def test_the_least_distance_between_sketches_counts_their_bits():
    words = np.random.default_rng(0).integers(2**64, size=(4, 100), dtype=np.uint64)
    distances = np.bitwise_count(words[:, :, None] ^ words[:, None]).sum(axis=0) + 256 * np.eye(100)
    assert_array_equal([_least_distance(words, row) for row in range(100)], distances.min(axis=1))


def test_chosen_rows_have_the_same_hashes_in_every_form():
    X = np.random.default_rng(0).integers(3, size=(40, 7)).astype(np.float32)
    X[3, 2] = np.nan
    chosen = np.arange(40) % 3 == 0
    for form in (X, X.astype(float), np.asfortranarray(X), sparse.csr_array(X)):
        assert_array_equal(hash_rows(form, 1, chosen), hash_rows(sparse.csr_array(X[chosen]), 1))
