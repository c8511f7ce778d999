import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from dmvc.trials import statistics
from dmvc.trials.statistics import ACROSS, holm, wilcoxon


def table(**scores):
    """Trials from keywords METHOD=[a score per seed], or a dict of those by other fields."""
    base = {"dataset": "d", "mechanism": "random", "order": "shuffled", "rate": 0.3, "setting": ""}
    rows = []
    for method, cases in scores.items():
        for fields, values in cases if isinstance(cases[0], tuple) else [({}, cases)]:
            for seed, value in enumerate(values):
                numbers = dict.fromkeys(("acc", "ari", "purity", "seconds"), value)
                rows.append(
                    base | fields | numbers | {"nmi": 1 - value, "method": method, "seed": seed}
                )
    return pd.DataFrame(rows)


def summary(trials):
    return statistics.at_best_setting(statistics.by_setting(trials))


@pytest.mark.parametrize("seed", range(12))
def test_wilcoxon_with_ties_and_zeros_matches_enumeration(seed):
    differences = np.random.default_rng(seed).integers(-2, 5, 9) / 7
    kept = differences[differences != 0]
    ranks = stats.rankdata(abs(kept))
    sums = np.array(list(itertools.product((-1, 1), repeat=len(kept)))) @ ranks
    assert wilcoxon(differences) == pytest.approx(np.mean(abs(sums) >= abs(np.sign(kept) @ ranks)))


@pytest.mark.parametrize("n", [1, 6, 40, 300])
def test_wilcoxon_without_ties_matches_scipy(n):
    differences = np.random.default_rng(n).normal(0.2, 1, n)
    assert wilcoxon(differences) == pytest.approx(stats.wilcoxon(differences).pvalue)


def test_rounding_noise_is_no_difference():
    assert wilcoxon(np.full(20, 0.1 + 0.2 - 0.3)) == 1


def test_holm_steps_down_and_never_falls():
    assert holm([0.01, 0.04, 0.03, 0.005, 0.6]) == pytest.approx([0.04, 0.09, 0.09, 0.025, 0.6])


def test_means_leave_failures_out_and_count_them():
    row = summary(table(a=[0.5, np.nan, 0.7])).iloc[0]
    assert (row["n"], row["failed"], row["label_tuned"]) == (2, 1, False)
    assert (row["acc_mean"], row["acc_std"]) == pytest.approx((0.6, 0.02**0.5))


def test_one_setting_gives_all_scores_and_cannot_win_by_failing():
    settings = {"x=1": [0.5, 0.5], "x=2": [0.6, 0.8], "x=3": [0.99, np.nan]}
    (row,) = summary(table(a=[({"setting": s}, v) for s, v in settings.items()])).to_dict("records")
    assert (row["setting"], row["label_tuned"], row["n_settings"]) == ("x=2", True, 3)
    assert (row["acc_mean"], row["nmi_mean"]) == pytest.approx((0.7, 0.3))


def test_pairing_finds_a_small_steady_lead_and_holm_counts_the_rivals():
    hard = np.linspace(0.2, 0.9, 8)
    trials = table(ours=hard + 0.01, steady=hard, erratic=hard[::-1] + 0.01)
    found = statistics.compare(trials.sample(frac=1, random_state=0), summary(trials), "ours")
    acc = found[found["metric"] == "acc"].set_index("method")
    assert acc.loc["steady", ["difference", "p", "p_holm"]].tolist() == pytest.approx(
        [0.01, 2 / 256, 4 / 256]
    )
    assert acc["significant"].to_dict() == {"steady": True, "erratic": False}


def test_across_data_sets_each_set_is_one_pair():
    sets = [{"dataset": name} for name in "abcdef"]
    trials = table(ours=[(s, [0.8, 0.9]) for s in sets], rival=[(s, [0.7, 0.7]) for s in sets])
    found = statistics.compare(trials, summary(trials), "ours").set_index(["dataset", "metric"])
    assert found.loc[(ACROSS, "acc"), ["n_pairs", "p"]].tolist() == [6, 2 / 64]
    assert found.loc[("a", "acc"), "p_floor"] == 0.5


@pytest.mark.parametrize(
    ("on_sorted", "verdict"),
    [
        ([0.9, 0.92, 0.91], "flagged"),
        ([0.2, 0.21, 0.2], "flagged"),
        ([0.5, 0.5, 0.5], "clear"),
        ([0.51, 0.505, 0.51], "clear"),
        ([0.7, 0.3, 0.5], "inconclusive"),
        ([0.7, 0.5, 0.55], "inconclusive"),
        ([0.5], "inconclusive"),
    ],
)
def test_audit_verdicts(on_sorted, verdict):
    trials = table(a=[({}, [0.5] * 3), ({"order": "sorted"}, on_sorted)])
    assert statistics.order_gaps(trials, summary(trials))["verdict"].tolist() == [verdict]
