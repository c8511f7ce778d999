from collections import Counter

import numpy as np
import pytest
from scipy.stats import chisquare

from dmvc import InputError
from dmvc.trials.masks import can_lose, lose, random_mask


@pytest.mark.parametrize(
    ("n", "views", "rate"), [(50, 1, 0), (101, 2, 0.3), (100, 2, 0.5), (99, 3, 2 / 3), (77, 9, 0.8)]
)
def test_each_view_loses_its_exact_share_and_every_sample_keeps_one(n, views, rate):
    mask = random_mask(n, views, rate, seed=1)
    assert mask.shape == (n, views)
    assert ((~mask).sum(axis=0) == round(rate * n)).all()
    assert mask.any(axis=1).all()
    assert np.array_equal(mask, random_mask(n, views, rate, seed=1))


@pytest.mark.slow
def test_every_possible_mask_is_equally_likely():
    seen = Counter(random_mask(4, 3, 0.5, seed).tobytes() for seed in range(2000))
    assert len(seen) == 6**3 - 4 * 3**3 + 6  # inclusion and exclusion of empty rows
    assert chisquare(list(seen.values())).pvalue > 0.01


@pytest.mark.parametrize("rate", [0.7, -0.1, 30, float("nan")])
def test_impossible_rates_name_the_largest(rate):
    with pytest.raises(InputError, match=r"0 to 0\.666"):
        random_mask(1000, 3, rate, seed=0)


@pytest.mark.parametrize("seed", range(40))
def test_feasibility_is_halls_condition_and_draws_are_exact(seed):
    rng = np.random.default_rng(seed)
    observed = rng.random((12, 3)) < 0.7
    lost = rng.integers(0, observed.sum(axis=0))
    kept = observed.sum(axis=0) - lost
    subsets = [np.array(bits, bool) for bits in np.ndindex(2, 2, 2)]
    confined = [(observed.any(axis=1) & ~observed[:, ~s].any(axis=1)).sum() for s in subsets]
    possible = all(count <= kept[s].sum() for count, s in zip(confined, subsets, strict=True))
    assert can_lose(observed, lost) == possible
    if possible:
        mask = lose(observed, lost, rng, rng.normal(size=observed.shape) if seed % 2 else None)
        assert (mask.sum(axis=0) == kept).all()
        assert not (mask & ~observed).any()
        assert (mask.any(axis=1) == observed.any(axis=1)).all()
