import numpy as np
from numpy.testing import assert_allclose
from sklearn import calibration, metrics

from causal_imaging.metrics.curves import decision_curve, reliability_curve, risk_coverage_curve, roc_curve

RISK = np.random.default_rng(0).random(200).round(2)
POSITIVE = np.random.default_rng(1).random(200) < RISK


def test_the_roc_curve_matches_scikit_learn():
    assert_allclose(roc_curve(RISK, POSITIVE), metrics.roc_curve(POSITIVE, RISK, drop_intermediate=False)[:2])


def test_the_reliability_curve_matches_scikit_learn():
    stated, observed, counts = reliability_curve(RISK, POSITIVE)
    assert_allclose((observed, stated), calibration.calibration_curve(POSITIVE, RISK, n_bins=10))
    assert counts.sum() == 200


def test_net_benefit_matches_a_hand_calculation():
    points = np.column_stack(decision_curve([0.1, 0.2, 0.6, 0.9], [0, 1, 0, 1]))
    assert_allclose(points[19], [0.2, (2 - 1 / 4) / 4, (2 - 2 / 4) / 4])
    assert_allclose(points[94], [0.95, 0, (2 - 2 * 19) / 4])


def test_risk_coverage_keeps_the_confident_cases_first_and_ties_together():
    curve = risk_coverage_curve([0.6, 0.9, 0.6, 0.2], [1, 0, 0, 1])
    assert_allclose(curve, [[0.25, 0.75, 1], [0, 1 / 3, 0.5], [0.9, 0.6, 0.2]])


def test_undefined_curves_have_no_points():
    curves = [curve([], []) for curve in (roc_curve, reliability_curve, decision_curve, risk_coverage_curve)]
    assert {len(axis) for curve in [*curves, roc_curve([0.2, 0.8], [1, 1])] for axis in curve} == {0}
