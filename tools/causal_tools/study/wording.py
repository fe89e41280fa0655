"""Numbers as a journal prints them. Shares are in percent, so their differences are in points."""

import numpy as np
from numpy.typing import NDArray

from causal_imaging.metrics.intervals import Estimate

_NAMES = {
    "auroc": "AUROC",
    "iou": "IoU",
    "fdr": "FDR",
    "f1": "F1",
    "auc": "AUC",
    "dice": "Dice",
    "brier": "Brier",
    "hd95": "HD95",
    "px": "(px)",
    "mm": "(mm)",
}


def metric_name(metric: str) -> str:
    name = " ".join(_NAMES.get(word, word) for word in metric.split("_"))
    return name[0].upper() + name[1:]


def printed(value: float, metric: str = "") -> str:
    if "brier" in metric:
        text = f"{round(value, 3) + 0.0:.3f}"
    else:
        text = f"{round(value * (1 if 'hd95' in metric else 100), 1) + 0.0:.1f}"  # adding 0 turns −0 into 0
    return text.replace("-", "−")


def with_interval(estimate: Estimate | None, metric: str = "") -> str:
    if estimate is None:
        return ""
    value, low, high = (printed(number, metric) for number in (estimate.value, estimate.low, estimate.high))
    return f"{value} ({low} to {high})"


def with_deviation(values: NDArray[np.float64], metric: str = "") -> str:
    """Mean ± sample standard deviation of the values that are defined."""
    known = values[np.isfinite(values)]
    parts = [known.mean(), known.std(ddof=1)] if len(known) > 1 else known
    return " ± ".join(printed(part, metric) for part in parts)


def p_value(value: float | None) -> str:
    return "" if value is None else "<0.001" if value <= 0.001 else f"{value:.3f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
