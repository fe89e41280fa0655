"""95% intervals and paired tests, from a seeded bootstrap that resamples patients, not images."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from causal_imaging.metrics.weighted import Statistic, Values, minus

RESAMPLES = 2000
_PERCENTILES = (2.5, 97.5)
_NORMAL_QUANTILE = 1.959964
_WEIGHTS_AT_ONCE = 250_000


@dataclass(frozen=True)
class Estimate:
    """A value, its 95% interval, and the number of rows (of patients, for a per-patient metric) behind it."""

    value: float
    low: float
    high: float
    n: int


@dataclass(frozen=True)
class Difference(Estimate):
    """The first run's value minus the second's, with the two-sided p-value of there being no difference."""

    p_value: float


def number_patients(groups: Sequence[Hashable]) -> NDArray[np.intp]:
    """Each row's patient, counted from 0 in order of appearance. A row whose group is None is a patient of its own."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(object() if key is None else key, len(numbers)) for key in groups], np.intp)


def estimate(statistics: Mapping[str, Statistic], groups: Sequence[Hashable], seed: int = 0) -> dict[str, Estimate]:
    """Each statistic with its percentile interval. Those that the rows do not define are left out."""
    patients = number_patients(groups)
    estimates = {}
    for name, (value, draws) in _bootstrap(statistics, patients, seed).items():
        statistic = statistics[name]
        low, high = _percentile_interval(value, draws)
        if statistic.is_share and high - low < 1e-9:
            # Ten right of ten resample to ten of ten every time, which does not make the method certain.
            evidence = min(len(np.unique(patients[rows])) for rows in statistic.scarce or (statistic.rows,))
            low, high = _wilson_interval(value, evidence)
        estimates[name] = Estimate(value, low, high, int(statistic.rows.sum()))
    return estimates


def paired_differences(
    first: Mapping[str, Statistic], second: Mapping[str, Statistic], groups: Sequence[Hashable], seed: int = 0
) -> dict[str, Difference]:
    """`first` minus `second`, for each statistic that both define, on the same resamples of the same rows."""
    patients = number_patients(groups)
    gaps = {name: minus(first[name], second[name]) for name in first if name in second}
    differences = {}
    for name, (value, draws) in _bootstrap(gaps, patients, seed).items():
        rows = gaps[name].rows
        tail = (min(np.sum(draws <= 1e-12), np.sum(draws >= -1e-12)) + 1) / (len(draws) + 1)
        # No paired test of k patients can do better than all k falling on one side; the bootstrap would claim to.
        p_value = min(1.0, 2 * max(float(tail), 0.5 ** len(np.unique(patients[rows]))))
        differences[name] = Difference(value, *_percentile_interval(value, draws), int(rows.sum()), p_value)
    return differences


def _bootstrap(
    statistics: Mapping[str, Statistic], patients: NDArray[np.intp], seed: int
) -> dict[str, tuple[float, Values]]:
    """Each defined statistic's value, and its values on resamples of the patients who enter it."""
    values: dict[str, float] = {}
    cohorts = defaultdict(list)  # statistics over the same patients share their resamples
    for name, statistic in statistics.items():
        if len(statistic.rows) != len(patients):
            raise ValueError(f"'{name}' has {len(statistic.rows)} rows, but there are {len(patients)} groups.")
        value = float(statistic.compute(np.ones((1, len(patients))))[0])
        if np.isfinite(value):
            values[name] = value
            cohorts[tuple(np.unique(patients[statistic.rows]).tolist())].append(name)

    draws = defaultdict(list)
    for cohort, names in cohorts.items():
        rng, members, everyone = np.random.default_rng(seed), np.array(cohort), patients.max() + 1
        step = max(1, _WEIGHTS_AT_ONCE // len(patients))
        for start in range(0, RESAMPLES, step):
            size = min(step, RESAMPLES - start)
            drawn = rng.choice(members, (size, len(members))) + everyone * np.arange(size)[:, None]
            counts = np.bincount(drawn.ravel(), minlength=size * everyone).reshape(size, everyone)
            weights = counts.astype(float).take(patients, axis=1)
            for name in names:
                resampled = statistics[name].compute(weights)
                draws[name].append(resampled[np.isfinite(resampled)])
    return {name: (value, np.concatenate(draws[name])) for name, value in values.items()}


def _percentile_interval(value: float, draws: Values) -> tuple[float, float]:
    """Widened to hold `value`: resampling biases some metrics, such as the calibration error, upwards."""
    low, high = np.percentile(draws, _PERCENTILES).tolist()
    return min(low, value), max(high, value)


def _wilson_interval(share: float, count: int) -> tuple[float, float]:
    prior = _NORMAL_QUANTILE**2 / count
    centre = (share + prior / 2) / (1 + prior)
    half_width = (prior * share * (1 - share) + prior**2 / 4) ** 0.5 / (1 + prior)
    return min(share, max(0.0, centre - half_width)), max(share, min(1.0, centre + half_width))
