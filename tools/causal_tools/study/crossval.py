"""`causal-imaging study crossval`."""

import logging
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from causal_imaging.bundle.weights import WEIGHTS
from causal_imaging.results.case_output import CaseResult
from causal_imaging.results.scoring import write_tables
from causal_tools.study import methods
from causal_tools.study.cohort_section import design_section
from causal_tools.study.contrasts import Score
from causal_tools.study.design import make_design
from causal_tools.study.ensembling import write_ensemble
from causal_tools.study.experiment import Experiment
from causal_tools.study.folder import RUNS, require_output, study_folder
from causal_tools.study.manuscript import Table, write_manuscript
from causal_tools.study.options import Names, whole
from causal_tools.study.outcomes import results_of, statistics
from causal_tools.study.result_sections import evaluate_results, overlap_warnings, result_sections, subgroup_columns
from causal_tools.study.runs import HELD_OUT, Data, Run, Runner, plan_runs
from causal_tools.study.wording import metric_name, with_deviation

logger = logging.getLogger(__name__)

_FOLD_METRICS = ("auroc", "accuracy", "sensitivity", "specificity", "f1", "dice", "dice_pooled", "iou")
_FILE_COLUMNS = ("mask", "video_mask", "curve")


def crossval(
    bundle: str | None = None,
    output_dir: str | None = None,
    folds: int = 5,
    overlay: Names = None,
    subgroups: Names = None,
    **settings: Any,
) -> None:
    """Cross-validate a bundle: out-of-fold predictions.csv, a report, and the folds' networks as one ensemble bundle.

    Folds keep patients and near-duplicates together, are stratified by diagnosis, and leave `test` rows alone.
    The same command again resumes.

    Args:
        bundle: a name or a folder.
        output_dir: where everything is written.
        folds: at least 2.
        overlay: further config files, such as paper.json.
        subgroups: columns of the case table to give results by.
        settings: those of the train config, such as --dataset_dir, --cases and --epochs.
    """
    require_output(output_dir)
    experiment = Experiment(bundle, overlay, settings)
    design, root = make_design(experiment, whole("folds", folds, 2, 100)), experiment.cohort.found.root
    columns = subgroup_columns(subgroups, experiment.cases)
    with study_folder(output_dir, "crossval", experiment.identity() | design.identity(), root) as folder:
        runs, runner = plan_runs(folder / RUNS, design), Runner(experiment, keep=True)
        for run in runs:
            runner.finish(run, experiment.name, {}, {HELD_OUT: Data(root, design.marked(run.fold))})
        results = results_of(design.cases, [run.predictions() for run in runs], experiment.malignant)
        results = [_in_fold(result, runs[fold], folder) for result, fold in zip(results, design.fold_of, strict=True)]
        evaluation = evaluate_results(results, columns)
        write_tables(folder, results, evaluation)
        if _is_out_of_date(folder / "ensemble" / WEIGHTS, runs):
            write_ensemble(
                folder / "ensemble", [run.bundle for run in runs], experiment.config["diagnoses"], evaluation
            )

        config = experiment.config | experiment.run_settings
        text = [
            methods.design_text(design, config),
            methods.training_text(experiment.name, config, runs[0].record["facts"]),
            "Each case was scored by the one network that did not see it, and the folds' predictions were pooled.",
            methods.scoring_text(config),
            methods.software_text(),
        ]
        sections = result_sections(evaluation, "Out-of-fold results", [_fold_table(results, runs)])
        sections.insert(0, design_section(experiment.cohort, design))
        title = f"{experiment.name}: {folds}-fold cross-validation"
        write_manuscript(folder, title, sections, " ".join(text), overlap_warnings(results))
    logger.info("To score the ensemble on a test set, once:")
    ensemble = shlex.quote(str(folder / "ensemble"))
    logger.info("  causal-imaging study report --bundle %s --dataset_dir DATA --output_dir OUT", ensemble)


def _is_out_of_date(weights: Path, runs: Sequence[Run]) -> bool:
    members = [run.bundle / WEIGHTS for run in runs if (run.bundle / WEIGHTS).is_file()]
    return not weights.is_file() or any(member.stat().st_mtime > weights.stat().st_mtime for member in members)


def _in_fold(result: CaseResult, run: Run, folder: Path) -> CaseResult:
    """The row with its fold, and with its files' paths from the study's folder."""
    place = run.predictions().parent.relative_to(folder).as_posix()
    files = {column: f"{place}/{result.row[column]}" for column in _FILE_COLUMNS if result.row.get(column)}
    return replace(result, row=result.row | files | {"fold": run.fold})


def _fold_table(results: Sequence[CaseResult], runs: Sequence[Run]) -> Table:
    groups, folds, found = [r.case.group for r in results], [r.row["fold"] for r in results], statistics(results)
    values = {name: Score([found[name]], groups, folds).per_run for name in _FOLD_METRICS if name in found}
    rows = [
        {"Fold": str(run.fold)}
        | {metric_name(name): with_deviation(each[[run.fold]]) for name, each in values.items()}
        | {key: value for key, value in run.record["facts"].items() if key == "Calibration"}
        for run in runs
    ]
    rows.append({"Fold": "Mean ± SD"} | {metric_name(name): with_deviation(each) for name, each in values.items()})
    return Table("folds", "Each held-out fold, in percent.", rows)
