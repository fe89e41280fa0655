import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import roc_auc_score

from causal_imaging.metrics.intervals import estimate, paired_differences
from causal_imaging.metrics.weighted import auroc, mean


def estimate_mean(values, groups):
    return estimate({"mean": mean(values)}, groups)["mean"]


def difference(first, second):
    return paired_differences({"mean": mean(first)}, {"mean": mean(second)}, range(len(first)))["mean"]


def test_the_interval_matches_scipys_percentile_bootstrap():
    values = np.random.default_rng(0).beta(5, 2, 80)
    expected = stats.bootstrap((values,), np.mean, method="percentile", random_state=0).confidence_interval
    found = estimate_mean(values, range(80))
    assert (found.low, found.high) == pytest.approx(tuple(expected), abs=0.003)


def test_more_images_of_the_same_patients_do_not_narrow_the_interval():
    values = np.random.default_rng(0).random(30)
    once, tenfold = estimate_mean(values, range(30)), estimate_mean(np.tile(values, 10), [*range(30)] * 10)
    assert (tenfold.low, tenfold.high, tenfold.n) == pytest.approx((once.low, once.high, 300))


def test_rows_without_a_group_are_separate_patients():
    values = np.random.default_rng(0).random(30)
    assert estimate_mean(values, [None] * 30) == estimate_mean(values, range(30))


@pytest.mark.parametrize("successes", [0, 12])
def test_all_or_none_gets_wilsons_interval_on_the_patient_count(successes):
    found = estimate_mean(np.full(36, successes / 12), np.arange(36) // 3)
    expected = stats.binomtest(successes, 12).proportion_ci(method="wilson")
    assert (found.low, found.high) == pytest.approx(tuple(expected), abs=1e-6)


def test_a_perfect_auroc_is_as_uncertain_as_its_smaller_class():
    found = estimate({"auroc": auroc(np.arange(50.0), np.arange(50) >= 47)}, range(50))["auroc"]
    assert found.low == pytest.approx(stats.binomtest(3, 3).proportion_ci(method="wilson").low, abs=1e-6)


@given(st.lists(st.tuples(st.integers(0, 4), st.booleans(), st.integers(1, 3)), max_size=20))
def test_weighted_auroc_matches_scikit_learn(rows):
    scores, positive, weights = np.array([*rows, (2, True, 1), (1, False, 2)], float).T
    found = auroc(scores, positive > 0).compute(weights[None])[0]
    assert found == pytest.approx(roc_auc_score(positive, scores, sample_weight=weights))


def test_a_paired_difference_agrees_with_the_paired_t_test():
    rng = np.random.default_rng(1)
    second = rng.random(150)
    first = second + rng.normal(0.01, 0.05, 150)
    expected, found = stats.ttest_rel(first, second), difference(first, second)
    assert (found.low, found.high) == pytest.approx(tuple(expected.confidence_interval()), abs=0.001)
    assert found.p_value == pytest.approx(expected.pvalue, abs=0.025)


def test_a_run_does_not_differ_from_itself():
    found = difference([0.2, 0.5, 0.9] * 9, [0.2, 0.5, 0.9] * 9)
    assert (found.value, found.p_value) == (0, 1)


def test_three_patients_cannot_give_a_significant_difference():
    assert difference([0.9, 0.8, 0.7], [0.1, 0.2, 0.3]).p_value == stats.binomtest(3, 3).pvalue


def test_ten_thousand_rows_need_little_memory():
    tracemalloc.start()
    estimate_mean(np.random.default_rng(0).random(10_000), range(10_000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30e6  # all the weights at once would be 160 MB
