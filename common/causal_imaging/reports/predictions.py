"""The report of inference and of evaluation."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from causal_imaging.reports.cards import Gallery
from causal_imaging.reports.evaluation import evaluation_values
from causal_imaging.reports.page import write_page
from causal_imaging.results.case_output import CaseResult
from causal_imaging.results.scoring import Evaluation

_MOST_ERRORS_SHOWN = 100


def write_prediction_report(
    folder: Path,
    name: str,
    results: Sequence[CaseResult],
    evaluation: Evaluation | None,
    gallery: Gallery,
    left_out: Mapping[str, int],
    warnings: Sequence[str],
) -> None:
    errors = [result.row for result in results if result.row.get("error")]
    called = Counter(f"Called {result.diagnosis.name}" for result in results if result.diagnosis)
    facts = {
        "Cases": len(results),
        "With a predicted lesion": sum(bool(result.row.get("lesion_count")) for result in results),
        **dict(sorted(called.items())),
        "Failed": len(errors),
        **{f"Left out: {why}": count for why, count in left_out.items()},
    }
    write_page(
        folder / "report.html",
        "predictions.html",
        f"{name}: {'evaluation' if evaluation else 'predictions'}",
        facts=facts,
        warnings=warnings,
        errors=errors[:_MOST_ERRORS_SHOWN],
        gallery=gallery,
        **evaluation_values(evaluation),
    )
