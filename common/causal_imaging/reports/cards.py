"""The cases that a report shows, and how each is drawn."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy.special import entr, expit
from torch import nn

from causal_imaging.engines.inferer import CaseInferer
from causal_imaging.engines.samples import Sample, collate, to_unit_range
from causal_imaging.reports.overlay import heat_overlay, overlay
from causal_imaging.reports.page import picture_uri
from causal_imaging.results.case_output import outlined_views, predicted_mask

PREDICTED_COLOUR, TRUE_COLOUR = (255, 70, 200), (0, 200, 255)
_CAPTION = {
    "diagnosis": "{}",
    "malignancy_probability": "malignancy {:.2f}",
    "dice": "Dice {:.2f}",
    "lesion_count": "lesions {}",
    "longest_diameter_mm": "{:.1f} mm",
    "frame": "frame {}",
    "confidence": "confidence {:.2f}",
}


@dataclass(frozen=True)
class Card:
    """`pictures` are (label, data URI). A `wide` card has a row of the page to itself."""

    title: str
    caption: str
    pictures: tuple[tuple[str, str], ...]
    notes: tuple[str, ...] = ()
    wide: bool = False


def caption(row: Mapping[str, Any]) -> str:
    return " · ".join(text.format(row[key]) for key, text in _CAPTION.items() if row.get(key) is not None)


def outlined(sample: Sample, view_name: str) -> str:
    """A view with its predicted outline, and its true one where that is known."""
    view = sample["views"][view_name]
    outlines = [] if view.truth is None else [(view.truth, TRUE_COLOUR)]
    if view_name in outlined_views(sample):
        outlines.append((predicted_mask(sample, view_name), PREDICTED_COLOUR))
    return picture_uri(overlay(view.frame, view.header, outlines))


class Cards:
    """Draws an outline beside its uncertainty map, for `count` cases at most.

    The map is the entropy of the network's `sample_probabilities` where it has that method, else of its output.
    """

    legend = "Pink is the predicted outline, blue the true one. Beside it, bright means uncertain."

    def __init__(self, network: nn.Module, inferer: CaseInferer, count: int = 24) -> None:
        self.network, self.inferer, self.count = network, inferer, count

    def inputs(self, sample: Sample) -> dict[str, torch.Tensor]:
        return to_unit_range(collate([sample]), next(self.network.parameters()).device)

    def draw(self, row: Mapping[str, Any], sample: Sample) -> Card:
        probability = expit(sample["mask_logits"])
        if sample_probabilities := getattr(self.network, "sample_probabilities", None):
            sampled = self.inferer(self.inputs(sample), lambda image: sample_probabilities(image).logit(1e-6))
            probability = sampled["mask_logits"][0].sigmoid().cpu().numpy()
        entropy = (entr(probability) + entr(1 - probability)).max(0) / np.log(2)
        view = sample["views"]["mask"]
        uncertainty = picture_uri(heat_overlay(view.frame, view.header, entropy))
        return Card(row["image"], caption(row), (("Outline", outlined(sample, "mask")), ("Uncertainty", uncertainty)))


class Gallery:
    """Keeps the least confident cases and as many others, picked by a hash of the name, in bounded memory."""

    def __init__(self, cards: Cards) -> None:
        self.cards = cards
        self.drawn: list[tuple[Mapping[str, Any], Card]] = []
        self._kept: list[tuple[Mapping[str, Any], Sample]] = []

    def offer(self, row: Mapping[str, Any], sample: Sample) -> None:
        self._kept.append((row, sample))
        if len(self._kept) > self.cards.count:
            doubtful, others = self._choose(self._kept)
            self._kept = doubtful + others

    def _choose(self, entries: list[Any]) -> tuple[list[Any], list[Any]]:
        entries = sorted(entries, key=lambda entry: (entry[0]["confidence"], entry[0]["image"]))
        half = min(self.cards.count, len(entries)) // 2
        others = sorted(entries[half:], key=lambda entry: zlib.crc32(entry[0]["image"].encode(errors="replace")))
        return entries[:half], others[: self.cards.count - half]

    @torch.no_grad()
    def draw(self) -> None:
        self.drawn = [(row, self.cards.draw(row, sample)) for row, sample in self._kept]
        self._kept = []

    def sections(self) -> dict[str, list[Card]]:
        parts = zip(("Least confident: review these first", "Other cases"), self._choose(self.drawn), strict=True)
        return {heading: [card for _, card in entries] for heading, entries in parts if entries}
