"""An evaluation's predictions.csv read back as results, and their metrics as statistics that can be combined."""

import csv
from collections.abc import Hashable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from causal_imaging.cases.case import Case
from causal_imaging.errors import UserError
from causal_imaging.io.spreadsheet import unescape_cell
from causal_imaging.metrics.summary import diagnosis_statistics, mask_statistics
from causal_imaging.metrics.weighted import Statistic, mean
from causal_imaging.results.case_output import CaseResult, Row, column_prefix
from causal_imaging.transforms.diagnose import Diagnosis, malignant_indices

_TEXT_COLUMNS = ("image", "diagnosis", "true_diagnosis", "error")
_VIEWS = ("mask", "video_mask")
_PROBABILITY, _RISK = "probability_", "malignancy_probability"


def read_results(paths: Sequence[Path], malignant: Sequence[str]) -> list[CaseResult]:
    """Each case has its name, true diagnosis and group code. Its scores are means over its frames and structures."""
    rows = [row for path in paths for row in _read_rows(path)]
    classes = _classes(paths[0], rows, malignant)
    return [
        CaseResult(
            Case(row["image"], diagnosis=row["true_diagnosis"], group=str(row["group"])),
            row,
            view_scores(row),
            _diagnosis(row, classes, malignant) if row.get("diagnosis") else None,
        )
        for row in rows
    ]


def results_of(cases: Sequence[Case], paths: Sequence[Path], malignant: Sequence[str]) -> list[CaseResult]:
    """The results in these files, joined to `cases` and in their order."""
    by_name = {result.case.name: result for result in read_results(paths, malignant)}
    for name in {case.name for case in cases} - by_name.keys():
        raise UserError(f"The results beside {paths[0]} lack {name}. Delete that run's folder to repeat it.")
    return [replace(by_name[case.name], case=case) for case in cases]


def _read_rows(path: Path) -> list[Row]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            rows = [{key: _value(key, text or "") for key, text in row.items()} for row in csv.DictReader(file)]
    except (OSError, UnicodeDecodeError, csv.Error, TypeError) as error:
        raise UserError(f"Cannot read {path}: {error}.") from error
    if not rows or not rows[0].keys() >= {"image", "true_diagnosis", "group"}:
        raise UserError(f"{path} holds no scores. It must come from the evaluate config, not from inference.")
    return rows


def _value(column: str, text: str) -> str | float | None:
    if not text or column in _TEXT_COLUMNS:
        return unescape_cell(text) or None
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return unescape_cell(text)


def view_scores(row: Row) -> dict[str, list[Row]]:
    """A row of predictions.csv as `CaseResult.scores`."""
    prefixes = {view: column_prefix(view) for view in _VIEWS}
    return {
        view: [{key.removeprefix(prefix): v for key, v in row.items() if key.startswith(prefix)} | {"structure": ""}]
        for view, prefix in prefixes.items()
        if row.get(f"{prefix}true_area_fraction") is not None
    }


def _classes(path: Path, rows: Sequence[Row], malignant: Sequence[str]) -> tuple[str, ...]:
    """With two classes the file has one probability, and only `malignant` says whose it is."""
    called = [row for row in rows if row.get("diagnosis")]
    if not called:
        return ()
    named = tuple(key.removeprefix(_PROBABILITY) for key in called[0] if key.startswith(_PROBABILITY))
    if named:
        classes, risk = named, sum(called[0].get(_PROBABILITY + name) or 0 for name in malignant)
        agrees = abs(risk - (called[0].get(_RISK) or 0)) < 1e-3
    else:
        seen = {row[key] for row in called for key in ("diagnosis", "true_diagnosis")} - {None}
        others = sorted(seen - set(malignant)) or ["other"]
        classes, agrees = (*others, *malignant[:1]), len(others) == len(malignant) == 1
    if not agrees:
        raise UserError(f"The probabilities in {path} are not those of '{', '.join(malignant)}'. Set --malignant.")
    return classes


def _diagnosis(row: Row, classes: tuple[str, ...], malignant: Sequence[str]) -> Diagnosis:
    probabilities = tuple(row.get(_PROBABILITY + name) for name in classes)
    if None in probabilities:
        probabilities = (1 - row[_RISK], row[_RISK])
    return Diagnosis(
        classes,
        malignant_indices(classes, malignant),
        probabilities,  # type: ignore[arg-type]
        classes.index(row["diagnosis"]),
        row["confidence"],
    )


def groups_of(results: Sequence[CaseResult]) -> list[Hashable]:
    return [result.case.group for result in results]


def statistics(results: Sequence[CaseResult]) -> dict[str, Statistic]:
    """The metrics of metrics.json, each with one row per case."""
    groups, found = groups_of(results), dict[str, Statistic]()
    diagnoses = [result.diagnosis for result in results if result.diagnosis]
    if diagnoses:
        found |= diagnosis_statistics(
            [diagnoses[0].classes.index(str(result.case.diagnosis)) for result in results],
            [diagnosis.probabilities for diagnosis in diagnoses],
            [diagnosis.index for diagnosis in diagnoses],
            groups,
            diagnoses[0].malignant,
        )
    for view in _VIEWS:
        if any(view in result.scores for result in results):
            scores = [result.scores.get(view, [{}])[0] for result in results]
            found |= {column_prefix(view) + name: value for name, value in mask_statistics(scores, groups).items()}
    return found | structure_statistics(results)


def structure_statistics(results: Sequence[CaseResult]) -> dict[str, Statistic]:
    """Mean Dice for each structure, where `labels` names several."""
    columns = dict.fromkeys(key for result in results for key in result.row if key.startswith("dice_"))
    return {key: mean(np.array([result.row.get(key) for result in results], float)) for key in columns}
