import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, softmax
from sklearn.metrics import roc_curve

from causal_imaging.metrics.calibration import choose_threshold, fit_calibration


def test_a_known_distortion_is_undone():
    rng = np.random.default_rng(0)
    honest = rng.normal(0, 1.5, (6000, 3))
    truth = (honest + rng.gumbel(size=honest.shape)).argmax(axis=1)  # a draw from softmax(honest)
    scale, bias = fit_calibration(4 * (honest - [1, 0, -1]), truth)
    assert scale == pytest.approx(0.25, abs=0.015)
    assert bias == pytest.approx([1, 0, -1], abs=0.08)


@pytest.mark.parametrize("margin", [0.3, 5, 200])
def test_ten_separable_cases_give_about_platts_target_not_certainty(margin):
    truth = np.arange(10) % 2
    logits = margin * np.eye(2)[truth]
    scale, bias = fit_calibration(logits, truth)
    assert softmax(scale * logits[1] + bias)[1] == pytest.approx(6 / 7, abs=0.1)


def test_an_absent_class_gives_the_identity():
    scale, bias = fit_calibration([[2, 0, 1], [0, 3, 1]], [0, 1])
    assert (scale, bias.tolist()) == (1, [0, 0, 0])


@given(st.lists(st.floats(-50, 50), min_size=2, max_size=30))
def test_calibration_never_reverses_the_ranking(scores):
    scale, bias = fit_calibration(np.outer(scores, [0, 1]), np.arange(len(scores)) % 2)
    assert scale > 0 and np.isfinite([scale, *bias]).all()


def test_the_threshold_is_where_two_normal_classes_cross():
    positive = np.arange(4000) % 4 == 0
    scores = np.random.default_rng(0).normal(np.where(positive, 0, -2))
    assert choose_threshold(expit(scores), positive) == pytest.approx(expit(-1), abs=0.02)


def test_the_threshold_is_steadier_than_the_raw_roc_curves_corner():
    rng, positive = np.random.default_rng(0), np.arange(24) % 2 == 0
    smoothed, raw = [], []
    for _ in range(60):
        probability = expit(rng.normal(np.where(positive, 1, -1), 1.4))
        false_rate, true_rate, thresholds = roc_curve(positive, probability)
        raw.append(thresholds[(true_rate - false_rate).argmax()])
        smoothed.append(choose_threshold(probability, positive))
    assert np.std(smoothed) < 0.8 * np.std(raw)


def test_separable_classes_are_cut_in_the_middle_of_the_gap():
    assert choose_threshold(expit([0, 0, 0, 2, 2]), [0, 0, 0, 1, 1]) == pytest.approx(expit(1))


@pytest.mark.parametrize(
    ("probability", "positive"), [([], []), ([0.7, 0.9], [1, 1]), ([0.3, 0.3], [0, 1]), ([1, 0], [0, 1])]
)
def test_the_threshold_is_a_half_where_the_cases_do_not_define_one(probability, positive):
    assert choose_threshold(probability, positive) == 0.5


def test_the_threshold_finds_the_cut_within_a_crowd_of_low_probabilities():
    benign, malignant = np.linspace(0.10, 0.14, 40), [*np.linspace(0.15, 0.19, 8), *np.linspace(0.9, 0.96, 12)]
    assert 0.13 < choose_threshold([*benign, *malignant], np.arange(60) >= 40) < 0.16
