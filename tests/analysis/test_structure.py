"""Whether the data have clusters at all."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import dmvc
from dmvc.analysis import structure
from dmvc.analysis.subset import Subset
from dmvc.trials.masks import random_mask
from tests.analysis.planted import planted


def cloud(seed, n=60, widths=(40, 300), rate=0.2):
    """Return one Gaussian with a few long axes that all views share, as expression data have."""
    random = np.random.default_rng(seed)
    factors = random.normal(size=(n, 3)) * [6, 2, 1]
    views = [factors @ random.normal(size=(3, d)) + random.normal(size=(n, d)) for d in widths]
    return dmvc.Dataset(views, mask=random_mask(n, len(widths), rate, seed))


def unfitted(data, kind="continuous"):
    """Return what the test needs of a model and a subset. It does not look at the clusters."""
    rows, kinds = np.arange(data.n_samples), [kind] * data.n_views
    model = SimpleNamespace(preprocess_=kinds, view_weights_=np.ones(data.n_views), memory=None)
    return model, Subset(data, rows, 0 * rows[:, None], 0, 0 * rows - 1, rows, 0 * rows + 1.0)


def p_of(data, seed=0, n_clusters=3, kind="continuous"):
    random = np.random.default_rng(seed)
    gaussian = structure.fit_gaussian(*unfitted(data, kind), random)
    return structure.structure_p(gaussian, n_clusters, random)


@pytest.mark.slow
def test_gaussian_clouds_get_uniform_p_values(monkeypatch):
    monkeypatch.setattr(structure, "N_ROTATIONS", 19)
    p = np.array([p_of(cloud(seed), seed, 3 + 50 * (seed % 2)) for seed in range(120)])
    assert (p <= 0.05).mean() <= 0.07 and 0.43 < p.mean() < 0.62


def test_clusters_are_found_also_when_no_two_samples_have_the_same_views():
    assert p_of(planted(90, 3, spread=1)) == 0.01
    many = [view for seed in range(5) for view in planted(90, 3, seed=0).views]
    assert p_of(dmvc.Dataset(many, mask=random_mask(90, 15, 0.3, 0))) == 0.01


@pytest.mark.slow
def test_many_small_clusters_are_found():
    assert p_of(planted(600, 150, spread=1, width=32), n_clusters=150) == 0.01


def test_clusters_on_one_line_are_found_beside_a_view_of_noise():
    random = np.random.default_rng(0)
    line = random.normal(size=(200, 5)) + 5 * (np.arange(200) % 3)[:, None]
    assert p_of(dmvc.Dataset([line, random.normal(size=(200, 4))])) == 0.01


def counts(random):
    depth = np.exp(0.5 * random.normal(size=(200, 1)))
    return sparse.csr_array(random.poisson(depth * np.exp(random.normal(-1.5, 1.5, 500))) * 1.0)


def unit_vectors(random):
    cloud = random.normal(size=(400, 64)) / np.arange(1, 65) ** 0.6
    return cloud / np.linalg.norm(cloud, axis=1, keepdims=True)


def skewed(random):
    return np.exp(random.normal(size=(200, 30)))


def half_measured(random):
    view = cloud(random.integers(99), 200, [30], 0).views[0]
    view[:100, 10:] = np.nan
    return view


@pytest.mark.slow
@pytest.mark.parametrize(
    ("draw", "kind"),
    [
        (counts, "rna"),
        (counts, "tfidf"),
        (unit_vectors, "embedding"),
        (skewed, "continuous"),
        (half_measured, "continuous"),
    ],
)
def test_depth_unit_length_skew_and_empty_cells_are_no_clusters(draw, kind, monkeypatch):
    monkeypatch.setattr(structure, "N_ROTATIONS", 19)
    p = [p_of(dmvc.Dataset([draw(np.random.default_rng(s))]), s, kind=kind) for s in range(10)]
    assert sum(each <= 0.05 for each in p) <= 2


def test_two_close_groups_of_unit_vectors_are_found():
    rows = np.random.default_rng(0).normal(size=(300, 64))
    rows[::2, 0] += 4
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    assert p_of(dmvc.Dataset([rows]), kind="embedding") == 0.01


def test_the_null_data_have_the_covariance_and_the_views_of_the_data_but_no_clusters():
    model, subset = unfitted(planted(100, 3))
    random = np.random.default_rng(0)
    gaussian = structure.fit_gaussian(model, subset, random)
    p = []
    for _ in range(3):  # one draw in a hundred looks clustered by chance
        with structure.open_null_data(model, gaussian, 200, random) as (null, _):
            real, drawn = np.hstack(gaussian.coordinates), np.hstack(null.views)
            assert_allclose(drawn.T @ drawn / 200, real.T @ real / 100, atol=1e-5)
            assert_allclose(null.mask.mean(axis=0), subset.data.mask.mean(axis=0)[gaussian.views])
            assert len(np.unique(drawn.round(3), axis=0)) > 190
            p.append(p_of(null))
    assert np.median(p) > p_of(subset.data) == 0.01


@pytest.mark.slow
def test_stable_cuts_of_one_cloud_are_not_endorsed():
    data = cloud(1, n=150, rate=0)
    with pytest.warns(dmvc.DataWarning, match="no more clustered than one Gaussian"):
        found = dmvc.explain(dmvc.TCGL(2).fit(data), data, n_resamples=3, with_map=False)
    assert found.structure_p > 0.05
    assert found.clusters["stability"].mean() > 0.75 and found.null_stability > 0.75


@pytest.mark.slow
def test_real_clusters_are_more_stable_than_the_nulls():
    data = planted(150, 5)
    found = dmvc.explain(dmvc.TCGL(5).fit(data), data, n_resamples=2, with_map=False)
    assert found.structure_p == 0.01
    assert found.null_stability < 0.85 < 0.95 < found.clusters["stability"].mean()
