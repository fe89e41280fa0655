"""An evaluation's part of a report: the table of metrics, the curves and the subgroups."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from causal_imaging.metrics.curves import decision_curve, reliability_curve, risk_coverage_curve, roc_curve
from causal_imaging.reports.charts import Chart, Line
from causal_imaging.results.scoring import Evaluation

MEANINGS = {
    "accuracy": "share of right diagnoses",
    "sensitivity": "malignant lesions called malignant",
    "specificity": "other lesions not called malignant",
    "f1": "harmonic mean of sensitivity and precision",
    "auroc": "area under the ROC curve",
    "auroc_per_patient": "the same, on each patient's mean probability",
    "brier": "mean squared error of the probability",
    "calibration_error": "mean gap between stated and observed risk",
    "dice": "mean over images with a lesion; a miss counts 0",
    "dice_pooled": "over all pixels of those images",
    "dice_per_patient": "mean of each patient's mean",
    "iou": "intersection over union",
    "fdr": "share of predicted pixels that are false",
    "pixel_auc": "area under the ROC curve of an image's pixels",
    "surface_dice": "share of the outlines that lie close to each other",
    "hd95_px": "95th-percentile distance between outlines, in pixels",
    "hd95_mm": "the same, in millimetres",
    "missed": "images whose lesion was not touched",
    "lesion_sensitivity": "true lesions that were found",
    "lesion_precision": "predicted lesions that are true",
    "false_alarm_rate": "normal images given a lesion",
    "seen_in_training": "share of these cases that the weights were trained on",
    "seen_in_validation": "share that they were validated or calibrated on",
}
_SUBGROUP_METRICS = ("auroc", "accuracy", "dice", "false_alarm_rate")
_DIAGONAL = Line([0, 1], [0, 1], "k:")


def probability_charts(probability: ArrayLike, is_positive: ArrayLike, name: str = "malignancy") -> list[Chart]:
    stated, observed, _ = reliability_curve(probability, is_positive)
    thresholds, benefit, of_all = decision_curve(probability, is_positive)
    roc = {"_chance": _DIAGONAL, "model": Line(*roc_curve(probability, is_positive))}
    reliability = {"_ideal": _DIAGONAL, "model": Line(stated, observed, "o-")}
    decisions = {"model": Line(thresholds, benefit), "act on all": Line(thresholds, of_all, "--")}
    return [
        Chart(f"ROC: {name}", "1 − specificity", "Sensitivity", roc),
        Chart(f"Reliability: {name}", "Stated probability", "Observed share", reliability),
        Chart(
            f"Decision curve: {name}",
            "Threshold",
            "Net benefit",
            decisions,
            (-0.05, np.asarray(is_positive).mean() + 0.05),
        ),
    ]


def evaluation_charts(evaluation: Evaluation) -> list[Chart]:
    charts = []
    diagnosed = [
        (r.case.diagnosis, r.diagnosis) for i in evaluation.diagnosed if (r := evaluation.results[i]).diagnosis
    ]
    if diagnosed:
        classes, malignant = diagnosed[0][1].classes, diagnosed[0][1].malignant
        truth = [classes.index(name) for name, _ in diagnosed]
        probabilities = np.array([diagnosis.probabilities for _, diagnosis in diagnosed])
        targets = {"malignancy": list(malignant)} if malignant else {name: [i] for i, name in enumerate(classes)}
        for name, indices in targets.items():
            charts += probability_charts(probabilities[:, indices].sum(1), np.isin(truth, indices), name)
        errors, measure = [(d.confidence, float(name != d.name)) for name, d in diagnosed], "Share of wrong diagnoses"
    else:
        rows = [result.row for result in evaluation.results if result.row.get("dice") is not None]
        errors, measure = [(row["confidence"], 1 - row["dice"]) for row in rows], "Mean of 1 − Dice"
    if errors:
        kept, error, _ = risk_coverage_curve(*zip(*errors, strict=True))
        lines = {"model": Line(kept, error)}
        charts.append(Chart("Error against confidence", "Share of cases kept, most confident first", measure, lines))
    return charts


def evaluation_values(evaluation: Evaluation | None) -> dict[str, Any]:
    """What `evaluation.html` needs."""
    if evaluation is None:
        return {"metrics": {}}
    return {
        "metrics": evaluation.metrics,
        "meanings": MEANINGS,
        "charts": evaluation_charts(evaluation),
        "subgroups": [row for row in evaluation.by_subgroup if row["metric"] in _SUBGROUP_METRICS],
    }
