"""A cohort's results as metrics with intervals, overall and by subgroup, and the tables that hold them."""

import json
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import asdict
from functools import cached_property
from pathlib import Path

from causal_imaging.io.atomic import write_text
from causal_imaging.io.spreadsheet import write_csv
from causal_imaging.metrics.intervals import Estimate
from causal_imaging.metrics.summary import summarise_diagnoses, summarise_masks
from causal_imaging.results.case_output import CaseResult, Row, column_prefix

_FIRST_COLUMNS = (
    *("image", "mask", "pixel_size_mm", "lesion_count", "area_px", "area_mm2"),
    *("longest_diameter_px", "longest_diameter_mm", "confidence", "error"),
)
_HEADLINE = ("auroc", "accuracy", "dice", "false_alarm_rate")
_SIZES = ((0.02, "small (under 2% of the picture)"), (0.1, "medium (2 to 10%)"), (1.1, "large (over 10%)"))


class Evaluation:
    """Args:
    groups: each result's patient. Intervals come from resampling these.
    subgroups: columns of the case table to give results by, besides the diagnosis and the lesion's size.
    """

    def __init__(
        self, results: Sequence[CaseResult], groups: Sequence[Hashable], subgroups: Sequence[str] = ()
    ) -> None:
        self.results, self.groups, self.subgroups = results, groups, subgroups

    @cached_property
    def metrics(self) -> dict[str, Estimate]:
        return self._diagnosis_metrics() | self._mask_metrics()

    @property
    def diagnosed(self) -> list[int]:
        """The positions of the results that have both a true and a predicted diagnosis."""
        return [i for i, r in enumerate(self.results) if r.diagnosis and r.case.diagnosis in r.diagnosis.classes]

    def _diagnosis_metrics(self) -> dict[str, Estimate]:
        pairs = [(self.results[i].case.diagnosis, d) for i in self.diagnosed if (d := self.results[i].diagnosis)]
        if not pairs:
            return {}
        return summarise_diagnoses(
            [diagnosis.classes.index(truth) for truth, diagnosis in pairs],
            [diagnosis.probabilities for _, diagnosis in pairs],
            [diagnosis.index for _, diagnosis in pairs],
            [self.groups[i] for i in self.diagnosed],
            pairs[0][1].malignant,
        )

    def _mask_metrics(self) -> dict[str, Estimate]:
        scored: dict[tuple[str, str], list[tuple[Row, Hashable]]] = defaultdict(list)
        for result, group in zip(self.results, self.groups, strict=True):
            for view, scores in result.scores.items():
                for score in scores:
                    for structure in dict.fromkeys(["", score["structure"]]):
                        scored[view, structure].append((score, group))
        return {
            column_prefix(view) + name + (structure and f"_{structure}"): estimate
            for (view, structure), pairs in scored.items()
            for name, estimate in summarise_masks(*zip(*pairs, strict=True)).items()
        }

    def headline(self) -> str:
        parts = [f"{name} {describe(self.metrics[name])}" for name in _HEADLINE if name in self.metrics]
        return "; ".join(parts) or "no cases."

    @cached_property
    def by_subgroup(self) -> list[Row]:
        """A row per subgroup and metric."""
        members: dict[tuple[str, str], list[int]] = defaultdict(list)
        for position, result in enumerate(self.results):
            traits = {"diagnosis": result.case.diagnosis, "lesion size": _size(result.row.get("true_area_fraction"))}
            for trait in (traits | {column: result.case.extra.get(column) for column in self.subgroups}).items():
                if trait[1]:
                    members[trait[0], trait[1]].append(position)
        rows = []
        for (by, value), positions in sorted(members.items()):
            part = Evaluation([self.results[i] for i in positions], [self.groups[i] for i in positions])
            rows += [{"by": by, "value": value, "metric": name} | _numbers(e) for name, e in part.metrics.items()]
        return rows


def _numbers(estimate: Estimate) -> Row:
    return {"estimate": estimate.value, "low": estimate.low, "high": estimate.high, "n": estimate.n}


def _size(area_fraction: float | None) -> str | None:
    return next(name for limit, name in _SIZES if area_fraction < limit) if area_fraction else None


def describe(estimate: Estimate) -> str:
    return f"{estimate.value:.3f} ({estimate.low:.3f} to {estimate.high:.3f}, n = {estimate.n})"


def write_tables(folder: Path, results: Sequence[CaseResult], evaluation: Evaluation | None = None) -> None:
    """predictions.csv and, for an evaluation, metrics.json and subgroups.csv."""
    rows = [result.row for result in results]
    if evaluation:
        truths = [
            {"true_diagnosis": r.case.diagnosis, "group": g} for r, g in zip(results, evaluation.groups, strict=True)
        ]
        rows = [row | truth for row, truth in zip(rows, truths, strict=True)]
        metrics = {name: asdict(estimate) for name, estimate in evaluation.metrics.items()}
        write_text(folder / "metrics.json", json.dumps(metrics, indent=2, allow_nan=False) + "\n")
        write_csv(folder / "subgroups.csv", evaluation.by_subgroup, ("by", "value", "metric"))
    else:
        for stale in ("metrics.json", "subgroups.csv"):
            (folder / stale).unlink(missing_ok=True)
    write_csv(folder / "predictions.csv", rows, _FIRST_COLUMNS)
