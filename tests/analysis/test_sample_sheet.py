"""Cross-tables, tests and survival."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import dmvc
from dmvc import DataWarning, InputError
from dmvc.analysis.associations import associate, typed_columns
from dmvc.analysis.significance import independence, kruskal_wallis, log_rank, p_text
from dmvc.analysis.survival import kaplan_meier

pytestmark = pytest.mark.filterwarnings("error::dmvc.DataWarning")


@pytest.fixture
def explain(model, study):
    def run(columns, **options):
        sheet = pd.DataFrame(columns, study.ids).sample(frac=1, random_state=0)
        return dmvc.explain(model, study, sample_sheet=sheet, n_resamples=0, **options)

    return run


def follow_up(seed, n=60):
    random = np.random.default_rng(seed)
    return random.integers(1, 20, n).astype(float), random.random(n) < 0.7


def censored(time, event):
    return stats.CensoredData.right_censored(time, ~event)


def test_a_curve_worked_by_hand():
    curve = kaplan_meier(np.array([1.0, 2, 2, 3, 5]), np.array([0, 1, 0, 1, 1], bool))
    assert curve["at_risk"].tolist() == [5, 4, 2, 1]
    assert_allclose(curve["survival"], [1, 3 / 4, 3 / 8, 0])
    spread = np.exp(1.959964 * np.sqrt(1 / 12) / -np.log(0.75))
    assert_allclose(curve["lower"][[0, 1, 3]], [1, 0.75**spread, 0], rtol=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_the_test_of_two_groups_matches_scipy(seed):
    (time, event), group = follow_up(seed), np.arange(60) % 2 == 0
    reference = stats.logrank(*(censored(time[own], event[own]) for own in (group, ~group)))
    found = log_rank(time, event, group)
    assert_allclose(
        (found["statistic"], found["p_value"]), (reference.statistic**2, reference.pvalue)
    )


def test_four_groups_of_one_population_give_uniform_p_values():
    tests = [log_rank(*follow_up(seed, 200), np.arange(200) % 4) for seed in range(300)]
    assert {test["degrees_of_freedom"] for test in tests} == {3}
    assert stats.kstest([test["p_value"] for test in tests], "uniform").pvalue > 0.01


def test_groups_never_at_risk_add_no_freedom():
    time, event = np.array([1.0, 2, 5, 6, 7, 8]), np.array([0, 0, 1, 1, 1, 1], bool)
    assert log_rank(time, event, np.array([0, 0, 1, 1, 2, 2]))["degrees_of_freedom"] == 1
    assert log_rank(time, event & False, np.arange(6) % 2)["p_value"] is None


def test_columns_are_tested_by_their_kind(explain, study):
    group, random = study.labels, np.random.default_rng(0)
    subtype = np.where(np.arange(120) < 20, None, np.array(["a", "b", "b"], object)[group])
    age, sex = random.normal(60 + 4 * group, 5), random.choice(["f", "m"], 120)
    found = explain({"subtype": subtype, "age": age, "sex": sex, "name": study.ids, "same": 1})
    tests = found.associations.set_index("column")
    assert tests.index.tolist() == ["subtype", "age", "sex"]
    assert (tests.loc["subtype", "n_known"], tests.loc["subtype", "effect"]) == (
        100,
        pytest.approx(1),
    )
    assert tests.loc["age", "p_value"] == pytest.approx(
        stats.kruskal(*(age[group == k] for k in range(3))).pvalue
    )
    assert tests.loc["age", "p_adjusted"] == pytest.approx(1.5 * tests.loc["age", "p_value"])
    counts = found.cross_tables.query("column == 'sex'")["count"]
    assert counts.tolist() == pd.crosstab(sex, group).to_numpy().ravel().tolist()
    assert_allclose(found.medians["median"], pd.Series(age).groupby(group).median())
    assert "'name', 'same'" in found.notes[0]


def test_small_tables_get_the_exact_p_value():
    sheet = pd.DataFrame({"kind": list("aaaab" + "abbbb")})
    tests = associate(np.repeat([0, 1], 5), typed_columns(sheet))[0]
    exact = stats.fisher_exact([[4, 1], [1, 4]]).pvalue
    assert tests["p_value"][0] == pytest.approx(exact, abs=0.015)


def test_clusters_that_follow_a_batch_column_warn(explain, study):
    assert not explain({"batch": np.arange(120) % 3, "subtype": study.labels}).warnings
    with pytest.warns(DataWarning, match="follow the sample sheet's column 'seq_plate'.*--batch"):
        explain({"seq_plate": study.labels + 11})


def test_survival_from_named_or_well_known_columns(explain, study):
    time, event = follow_up(0, 120)
    time *= 1 + 3 * study.labels
    expected = log_rank(time, event, study.labels)["p_value"]
    assert expected < 1e-3
    tcga = {
        "days_to_death": np.where(event, time, np.nan),
        "days_to_last_follow_up": np.where(event, 0, time),
        "vital_status": np.where(event, "Dead", "Alive"),
    }
    found = explain(tcga)
    assert found.log_rank["p_value"] == expected and found.associations.empty
    assert found.clusters["median_survival"].is_monotonic_increasing
    coded = {"T": time, "status": event + 1}
    assert explain(coded).log_rank is None
    assert (
        explain(coded, survival_time="t", survival_event="status=2").log_rank["p_value"] == expected
    )
    for options, message in [
        ({"survival_time": "T", "survival_event": "status"}, "--survival-event status=2"),
        ({"survival_time": "T", "survival_event": "status=3"}, "never holds '3'"),
        ({"survival_time": "days", "survival_event": "status=2"}, "no column 'days'"),
        ({"survival_time": "T"}, "its event column"),
    ]:
        with pytest.raises(InputError, match=message):
            explain(coded, **options)
    with pytest.warns(DataWarning, match="survival is left out.*'-1' for 's0'"):
        explain({"time": np.r_[-1, time[1:]], "event": event})


def _null_table(random):
    values = random.choice(40, 150, p=(weights := 0.8 ** np.arange(40)) / weights.sum())
    clusters = np.r_[np.zeros(90, int), np.arange(60) // 2 + 1]
    return independence(stats.contingency.crosstab(values, clusters).count).p_value


def _null_ranks(random):
    values = random.exponential(size=90) * (random.random(90) < 0.15)
    return kruskal_wallis(values, np.r_[np.zeros(60, int), np.arange(30) // 2 + 1]).p_value


def _null_survival(random):
    clusters = np.r_[np.zeros(60, int), np.arange(24) // 3 + 1]
    return log_rank(random.exponential(size=84), random.random(84) < 0.4, clusters)["p_value"]


@pytest.mark.slow
@pytest.mark.parametrize("draw", [_null_table, _null_ranks, _null_survival])
def test_tests_hold_their_level_with_many_small_clusters(draw, monkeypatch):
    monkeypatch.setattr("dmvc.analysis.significance._MOST_PERMUTATIONS", 99)
    random = np.random.default_rng(0)
    assert 0.02 <= np.mean([draw(random) <= 0.05 for _ in range(600)]) <= 0.07


def test_no_p_value_is_zero():
    p = independence(np.diag([5000, 5000])).p_value
    assert p > 0 and p_text(p) == "p < 1e-100" and p_text(0.0123) == "p = 0.012"


def test_a_column_that_was_clustered_is_flagged_by_its_name_or_its_values(explain, study):
    rna, group = study.views[0], study.labels
    columns = {"RNA0": rna[:, 0].round(), "dose": 3 - 20 * rna[:, 1], "kind": group, "x": rna[:, 1]}
    columns["x"] = columns["x"] + np.random.default_rng(0).normal(size=120)
    found = explain(columns)
    tests = found.associations.set_index("column")
    assert set(tests.index[tests["clustered"]]) == {"RNA0", "dose"}
    assert tests["p_adjusted"].isna().equals(tests["clustered"])
    assert "'dose' is a feature of view 'rna'" in " ".join(found.notes)
    assert "dose" not in " ".join(found.summary())


def test_censored_times_get_the_log_rank_test_or_none(explain, study):
    time, event = follow_up(0, 120)
    columns = {"time": time, "status": event.astype(int), "PFS_MONTHS": time / 2, "relapse": event}
    found = explain(columns | {"er_status": event, "age_months": time})
    assert found.log_rank["n_events"] == event.sum()
    assert set(found.associations["column"]) == {"er_status", "age_months"}
    assert "censored survival: 'PFS_MONTHS', 'relapse'" in " ".join(found.notes)
    with pytest.warns(DataWarning, match="--survival-event status=2"):
        assert explain({"time": time, "status": event + 1}).associations.empty
    course = explain({"time": time, "status": np.where(event, "treated", "control")})
    assert course.log_rank is None and len(course.associations) == 2


def test_a_sheet_of_other_samples_is_refused(model, study):
    with pytest.raises(InputError, match="holds none of the ids"):
        dmvc.explain(model, study, sample_sheet=pd.DataFrame({"a": range(120)}))


def test_a_strong_association_with_a_permuted_p_comes_before_a_weak_one():
    labels = np.repeat(np.arange(20), 30)
    size = labels + np.random.default_rng(0).normal(0, 12, len(labels))
    sheet = pd.DataFrame({"size": size, "kind": pd.Categorical(labels.astype(str))})
    tests = associate(labels, sheet)[0]
    assert tests["column"].tolist() == ["kind", "size"]
    assert tests["p_value"][0] > tests["p_value"][1]
