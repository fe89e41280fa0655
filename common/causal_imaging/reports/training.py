"""A training run's report and model card."""

import json
from collections.abc import Mapping
from pathlib import Path

from causal_imaging import __version__
from causal_imaging.bundle.recipe import Recipe
from causal_imaging.engines.history import History
from causal_imaging.io.atomic import write_text
from causal_imaging.reports.cards import Gallery
from causal_imaging.reports.charts import Chart, Line
from causal_imaging.reports.evaluation import evaluation_values
from causal_imaging.reports.page import write_page
from causal_imaging.results.scoring import Evaluation, describe

_CAVEAT = (
    "Validation cases share no patient or near-duplicate with the training cases unless the data's own split does. "
    "Any calibration and threshold were fitted on them, so report results on a separate test set."
)


def write_training_report(
    folder: Path, recipe: Recipe, facts: Mapping[str, str], history: History, evaluation: Evaluation, gallery: Gallery
) -> None:
    name = recipe.metadata.get("name", "Model")
    facts = {**facts, **history.results}
    settings = {key: json.dumps(value) for key, value in recipe.settings().items()}
    curves = [_curve(history, "loss", "Training loss"), _curve(history, "val_", "Validation, at the network's size")]
    write_page(
        folder / "report.html",
        "training.html",
        f"{name}: training",
        facts=facts,
        settings=settings,
        caveat=_CAVEAT,
        curves=[chart for chart in curves if chart.lines],
        gallery=gallery,
        **evaluation_values(evaluation),
    )
    scores = {metric: describe(estimate) for metric, estimate in evaluation.metrics.items()}
    card = [
        f"# {name}",
        f"For research, not for diagnosis. Trained with causal-imaging {__version__}.",
        "    python -m monai.bundle run --config_file configs/inference.json --dataset_dir SCANS --output_dir OUT",
        "## Training",
        _table("fact", facts),
        "## Validation results",
        f"With 95% intervals. {_CAVEAT}\n\n{_table('metric', scores)}" if scores else "No cases were held out.",
        "## Settings",
        _table("setting", settings),
    ]
    write_text(folder / "docs" / "README.md", "\n\n".join(card) + "\n")


def _curve(history: History, prefix: str, title: str) -> Chart:
    names = dict.fromkeys(name for row in history.rows for name in row if name.startswith(prefix))
    points = {name: [(row["epoch"], row[name]) for row in history.rows if name in row] for name in names}
    lines = {name: Line([x for x, _ in pairs], [y for _, y in pairs], ".-") for name, pairs in points.items()}
    return Chart(title, "Epoch", next(iter(names), ""), lines, size=(5.5, 3.2))


def _table(heading: str, values: Mapping[str, str]) -> str:
    def cell(text: str) -> str:
        return " ".join(text.replace("|", "\\|").replace("<", "&lt;").split())

    return "\n".join(
        [f"| {heading} | value |", "| --- | --- |", *(f"| {cell(k)} | {cell(v)} |" for k, v in values.items())]
    )
