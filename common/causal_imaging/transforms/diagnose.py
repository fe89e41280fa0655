"""Calibrated class logits to a diagnosis."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from monai.transforms import Transform
from scipy.special import softmax

from causal_imaging.engines.samples import Sample
from causal_imaging.errors import UserError


@dataclass(frozen=True)
class Diagnosis:
    """`index` and `malignant` count in `classes`. `confidence` is 0.5 at the threshold and 1 far from it."""

    classes: tuple[str, ...]
    malignant: tuple[int, ...]
    probabilities: tuple[float, ...]
    index: int
    confidence: float

    @property
    def name(self) -> str:
        return self.classes[self.index]

    @property
    def malignancy_probability(self) -> float | None:
        return min(1.0, sum(self.probabilities[i] for i in self.malignant)) if self.malignant else None

    def columns(self) -> dict[str, object]:
        columns = {"malignancy_probability": self.malignancy_probability, "diagnosis": self.name}
        if len(self.classes) == 2 and self.malignant:
            return dict(columns)
        return columns | {f"probability_{name}": p for name, p in zip(self.classes, self.probabilities, strict=True)}


def _names(malignant: str | Sequence[str]) -> set[str]:
    return {str(name).lower() for name in (malignant if isinstance(malignant, list | tuple) else [malignant])}


def malignant_indices(classes: Sequence[str], malignant: str | Sequence[str]) -> tuple[int, ...]:
    return tuple(index for index, name in enumerate(classes) if name in _names(malignant))


def check_malignant(classes: Sequence[str], malignant: str | Sequence[str]) -> None:
    """The default, "malignant", need not be a class: a study of three liver lesions may have no such word."""
    if _names(malignant) - {"malignant", *classes} or _names(malignant) >= set(classes):
        raise UserError(f"The setting 'malignant' must name some, but not all, of: {', '.join(classes)}.")


class Diagnose(Transform):
    """Adds a `diagnosis`, from `class_logits` and the `threshold` that the network stores, and its `confidence`.

    The threshold decides between the malignant classes and the rest; among those, the likeliest class is named.
    """

    def __init__(self, classes: Sequence[str], malignant: str | Sequence[str] = ("malignant",)) -> None:
        check_malignant(classes, malignant)
        self.classes, self.malignant = tuple(classes), malignant_indices(classes, malignant)

    def __call__(self, data: Sample) -> Sample:
        probabilities = softmax(np.asarray(data["class_logits"], dtype=np.float64))
        candidates, confidence = np.ones(len(self.classes), dtype=bool), probabilities.max()
        if self.malignant:
            is_malignant = np.isin(np.arange(len(self.classes)), self.malignant)
            risk, threshold = probabilities[is_malignant].sum(), float(data.get("threshold", 0.5))
            candidates = is_malignant == (risk >= threshold)
            above, below = risk * (1 - threshold), (1 - risk) * threshold
            confidence = max(above, below) / (above + below)
        index = int(np.where(candidates, probabilities, -1).argmax())
        diagnosis = Diagnosis(self.classes, self.malignant, tuple(probabilities.tolist()), index, float(confidence))
        return data | {"diagnosis": diagnosis, "confidence": diagnosis.confidence}
