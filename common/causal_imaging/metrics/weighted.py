"""Metrics as functions of the rows' weights, so that many resamples are scored by one array operation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

Values = NDArray[np.float64]
Rows = NDArray[np.bool_]

CALIBRATION_BINS = 10


@dataclass(frozen=True)
class Statistic:
    """A metric over a table's rows.

    Attributes:
        compute: maps weights (resamples, rows) to values (resamples,), NaN where the metric is not defined.
        rows: the rows that enter it.
        scarce: sets of rows, the smallest of which limits what can be known: each class, for an AUROC.
        is_share: whether it lies between 0 and 1.
    """

    compute: Callable[[Values], Values]
    rows: Rows
    scarce: tuple[Rows, ...] = ()
    is_share: bool = True


def ratio(numerators: ArrayLike, denominators: ArrayLike, is_share: bool = True) -> Statistic:
    """One sum over another. A row is left out where either is NaN or its denominator is 0."""
    terms = np.column_stack([numerators, denominators]).astype(float)
    rows = np.isfinite(terms).all(axis=1) & (terms[:, 1] > 0)
    terms[~rows] = 0
    return Statistic(lambda weights: _divide(*(weights @ terms).T), rows, is_share=is_share)


def mean(values: ArrayLike, is_share: bool = True) -> Statistic:
    """The mean of the values that are not NaN."""
    return ratio(values, np.ones(np.shape(values)), is_share)


def auroc(scores: Values, is_positive: Rows) -> Statistic:
    """The chance that a positive row outscores a negative one, a tie counting half. NaN scores are left out."""
    rows = ~np.isnan(scores)
    positives, negatives = np.flatnonzero(rows & is_positive), np.flatnonzero(rows & ~is_positive)
    negatives = negatives[np.argsort(scores[negatives])]
    below = np.searchsorted(scores[negatives], scores[positives], "left")
    not_above = np.searchsorted(scores[negatives], scores[positives], "right")

    def compute(weights: Values) -> Values:
        lowest = np.zeros((len(weights), len(negatives) + 1))  # column k: the weight of the k lowest negatives
        np.cumsum(weights.take(negatives, axis=1), axis=1, out=lowest[:, 1:])
        positive_weights = weights.take(positives, axis=1)
        wins = (positive_weights * (lowest.take(below, axis=1) + lowest.take(not_above, axis=1))).sum(axis=1) / 2
        return _divide(wins, positive_weights.sum(axis=1) * lowest[:, -1])

    return Statistic(compute, rows, scarce=(rows & is_positive, rows & ~is_positive))


def probability_bins(probability: Values, bins: int = CALIBRATION_BINS) -> NDArray[np.intp]:
    """Each probability's bin, of `bins` equally wide ones. A probability on a boundary goes to the lower bin."""
    return np.searchsorted(np.linspace(0, 1, bins + 1)[1:-1], probability)


def calibration_error(probability: Values, is_positive: Rows) -> Statistic:
    """The gap between stated and observed risk in each bin, averaged by the bins' sizes."""
    residuals = np.eye(CALIBRATION_BINS)[probability_bins(probability)] * (probability - is_positive)[:, None]
    return Statistic(
        lambda weights: _divide(np.abs(weights @ residuals).sum(axis=1), weights.sum(axis=1)),
        np.ones(len(probability), bool),
    )


def macro(parts: Sequence[Statistic]) -> Statistic:
    """The plain mean of those `parts` that are defined."""

    def compute(weights: Values) -> Values:
        values = np.array([part.compute(weights) for part in parts])
        return _divide(np.nansum(values, axis=0), np.isfinite(values).sum(axis=0))

    scarce = tuple(rows for part in parts for rows in part.scarce or (part.rows,) if rows.any())
    return Statistic(compute, np.logical_or.reduce([part.rows for part in parts]), scarce)


def minus(first: Statistic, second: Statistic) -> Statistic:
    """The difference of two metrics on the same resample."""
    rows = first.rows | second.rows
    return Statistic(lambda weights: first.compute(weights) - second.compute(weights), rows, is_share=False)


def share_removed(loss: Statistic, reference: Statistic) -> Statistic:
    """1 − loss / reference, on the resamples where the reference loses something."""

    def compute(weights: Values) -> Values:
        return 1 - _divide(loss.compute(weights), reference.compute(weights))

    return Statistic(compute, loss.rows | reference.rows, is_share=False)


def _divide(numerators: Values, denominators: Values) -> Values:
    return np.divide(numerators, denominators, out=np.full(len(numerators), np.nan), where=denominators > 0)
