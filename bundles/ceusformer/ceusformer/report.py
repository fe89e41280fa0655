"""An exam in the report, and its time-intensity curve as a file."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from causal_imaging.engines.samples import Sample
from causal_imaging.io.spreadsheet import write_csv
from causal_imaging.reports.cards import Card, Cards, caption, outlined
from causal_imaging.reports.charts import Chart, Line
from causal_imaging.reports.overlay import overlay
from causal_imaging.reports.page import picture_uri
from causal_imaging.transforms.contrast import ContrastExam, curve_rows
from ceusformer.bridges import Adjustment
from ceusformer.modalities import BMODE
from ceusformer.network import CeusFormer

_FRAME_SIDE = 150
_ENTRIES_SHOWN = 2


class CurveFile:
    """Writes `curves/NAME.csv` for every exam, with the chosen frames marked."""

    def __call__(self, sample: Sample, output_dir: Path, name: str) -> dict[str, str]:
        if "exam" not in sample:
            return {}
        exam, path = sample["exam"], f"curves/{name}.csv"
        write_csv(
            output_dir / path,
            [row | {"chosen": int(row["frame"] in exam.frame_indices)} for row in curve_rows(exam.curve)],
        )
        return {"curve": path}


def attended_entries(network: CeusFormer, inputs: Mapping[str, Tensor]) -> dict[tuple[str, str], Tensor]:
    """Per (modality, kind) of dictionary, each case's share of attention per entry, averaged over the bridges."""
    modality_of = {dictionaries: modality for modality, dictionaries in network.dictionaries.items()}
    shares = defaultdict(list)

    def record(adjustment: Any, arguments: Any) -> None:
        for kind, weights in adjustment.entry_weights(*arguments).items():
            shares[modality_of[arguments[1]], kind].append(weights)

    hooks = [module.register_forward_pre_hook(record) for module in network.modules() if isinstance(module, Adjustment)]
    try:
        network.forward_cases(inputs)
    finally:
        for hook in hooks:
            hook.remove()
    return {key: torch.stack(weights).mean(0) for key, weights in shares.items()}


class ExamCards(Cards):
    """Both outlines, the curve, the chosen frames, and the dictionary entries that drew most attention."""

    legend = "Pink is the predicted outline, blue the true one. Dictionary entries are prototypes of training cases."

    def draw(self, row: Mapping[str, Any], sample: Sample) -> Card:
        labels = {"mask": "B-mode", "video_mask": "Contrast, at its peak"}
        pictures = [(labels[name], outlined(sample, name)) for name in sample["views"]]
        if exam := sample.get("exam"):
            pictures.append(("", _curve_chart(exam).uri()))
            header = sample["views"]["video_mask"].header
            for index, frame in zip(exam.frame_indices, exam.frames, strict=True):
                pictures.append((f"Frame {index}", picture_uri(overlay(frame, header, [], _FRAME_SIDE))))
        truth = f" · labelled {sample['case'].diagnosis}" if sample["case"].diagnosis else ""
        return Card(row["image"], caption(row) + truth, tuple(pictures), self._entries(sample), wide=bool(exam))

    def _entries(self, sample: Sample) -> tuple[str, ...]:
        network = self.network
        if not isinstance(network, CeusFormer):
            return ()
        notes, inputs = [], self.inferer.whole_view(self.inputs(sample))
        for (modality, kind), shares in attended_entries(network, inputs).items():
            descriptions = getattr(network.dictionaries[modality], kind).descriptions()
            per_class = len(descriptions) // len(network.classes)
            entries = [
                f"{shares[0, i]:.0%} {network.classes[i // per_class]} {i % per_class + 1} ({descriptions[i]})"
                for i in shares[0].argsort(descending=True)[:_ENTRIES_SHOWN].tolist()
            ]
            notes.append(f"{'B-mode' if modality == BMODE else 'Contrast'}, {kind}: {'; '.join(entries)}")
        return tuple(notes)


def _curve_chart(exam: ContrastExam) -> Chart:
    curve = exam.curve
    chosen = np.isin(curve.indices, exam.frame_indices)
    lines = {
        "in plane": Line(curve.times[curve.kept], curve.intensity[curve.kept]),
        "chosen": Line(curve.times[chosen], curve.intensity[chosen], "o"),
    }
    if not curve.kept.all():
        lines["out of plane"] = Line(curve.times[~curve.kept], curve.intensity[~curve.kept], "rx")
    return Chart("Time-intensity curve", "Seconds" if curve.in_seconds else "Frame", "Brightness", lines, size=(6, 2.6))
