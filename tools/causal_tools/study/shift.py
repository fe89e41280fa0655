"""`causal-imaging study shift`."""

import logging
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from causal_imaging.bundle.catalogue import bundle_folder
from causal_imaging.bundle.configs import Configs
from causal_imaging.bundle.settings import TRAINING
from causal_imaging.cases.case import NORMAL, Case
from causal_imaging.cases.confounders import CONFOUNDERS, PLACED_CALIPERS
from causal_imaging.cases.naming import plain
from causal_imaging.cases.phantom import MAX_SIZE, MIN_SIZE, write_phantom
from causal_imaging.config_text import as_typed
from causal_imaging.errors import UserError, nearest_hint
from causal_imaging.io.files.cache_folder import cache_folder
from causal_imaging.io.files.spreadsheet import write_csv
from causal_imaging.reports.document import Lead
from causal_imaging.reports.wording import metric_name
from causal_tools.study import methods
from causal_tools.study.cohort_section import design_section, scope_of
from causal_tools.study.contrasts import Score, read_scores
from causal_tools.study.design import Design, make_design
from causal_tools.study.experiment import Experiment
from causal_tools.study.folder import RUNS, require_output, study_folder
from causal_tools.study.manuscript import write_manuscript
from causal_tools.study.options import Names, listed, number, switch, whole
from causal_tools.study.painting import (
    ABSENT,
    ALIGNED,
    REVERSED,
    STRATUM,
    paint_conditions,
    painted_cases,
    painted_labels,
)
from causal_tools.study.plan import Variant, Variants, read_plan, with_rows
from causal_tools.study.result_sections import cut_off_notes
from causal_tools.study.runs import HELD_OUT, Data, Run, Runner, plan_runs
from causal_tools.study.selecting import select
from causal_tools.study.shift_section import Shift, ShiftResult, shift_text

logger = logging.getLogger(__name__)

_SYNTHETIC = "All cases and figures here are synthetic: they come from the phantom, not from patients."


def shift(
    bundle: str | None = None,
    output_dir: str | None = None,
    confounders: Names = None,
    correlation: float = 0.9,
    rows: Names = None,
    seeds: int = 3,
    held_out: float = 0.3,
    phantom_cases: int = 600,
    phantom_size: int = 128,
    overlay: Names = None,
    plan: str | None = None,
    keep_runs: bool = False,
    **settings: Any,
) -> None:
    """Plant a confounder in training, reverse it on held-out cases, and measure each variant's drop.

    It is planted on the phantom, or with --dataset_dir on copies of your own pictures. `test` rows are never read.
    The same command again resumes; with more confounders, rows or seeds it runs only the new.

    Args:
        bundle: a name or a folder.
        output_dir: where everything is written.
        confounders: kinds to paint, of calipers, gain, texture, vignette, logo, ruler, grain, dropout, smoothing and
            calipers_place; or columns of the table, such as site. The bundle's configs/studies.json has the default.
        correlation: the confounder agrees with a training case with chance (1 + correlation) / 2.
        rows: only these variants, by name, and the plain backbone.
        seeds: how often each variant is trained, counting from --seed.
        held_out: the fraction of the cases that is scored.
        phantom_cases: how many to make.
        phantom_size: their height in pixels.
        overlay: further config files, such as paper.json.
        plan: a file of your own in place of studies.json.
        keep_runs: keep each run's weights, masks and reports, and the painted pictures.
        settings: those of the train config, such as --epochs. All variants get the same.
    """
    require_output(output_dir)
    correlation, keep = number("correlation", correlation, 0, 1), switch("keep_runs", keep_runs)
    is_synthetic = settings.get("dataset_dir") is None
    if is_synthetic and settings.get("cases"):
        raise UserError("--cases names scans, but not where they are. Add --dataset_dir FOLDER.")
    cache_folder().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache_folder()) as scratch:
        if is_synthetic:
            count, size = (
                whole("phantom_cases", phantom_cases, 8, 100_000),
                whole("phantom_size", phantom_size, MIN_SIZE, MAX_SIZE),
            )
            seed = whole("seed", settings.get("seed", 0), 0, 2**31 - 1)
            # Without a diagnosis, a confounder is tied to there being a lesion, which takes normal scans.
            diagnoses = bundle is None or "malignant" in Configs.of(bundle_folder(bundle)).names(TRAINING)
            cases = write_phantom(Path(scratch), count, seed, size, False, 0 if diagnoses else 0.25, test_fraction=0)
            settings |= {"dataset_dir": scratch, "cases": cases}
        experiment = Experiment(bundle, overlay, settings)
        studies = read_plan(experiment.bundle, plan)
        if studies.shift is None:
            raise UserError(f"The plan of {experiment.name} has no `shift` variants. Give another in --plan.")
        table = with_rows({"": studies.shift}, rows)[""]
        shifts = [_shift(experiment, name, correlation) for name in listed(confounders) or table.confounders]
        if not shifts:
            raise UserError(f"Say what to plant: --confounders, of {', '.join(CONFOUNDERS)} and the table's columns.")
        for row in table.rows:
            experiment.check_variant(row.settings)
        design = make_design(experiment, 1, seeds, held_out)
        identity = experiment.identity() | design.identity() | {"correlation": correlation}
        with study_folder(output_dir, "shift", identity, experiment.cohort.found.paths) as folder:
            runner = Runner(experiment, keep, studies)
            results = [_measure(runner, design, table, folder, each, studies.metrics) for each in shifts]
            _write_report(folder, experiment, design, table, results, is_synthetic)


def _shift(experiment: Experiment, name: str, correlation: float) -> Shift:
    is_column = name not in CONFOUNDERS and plain(name) in experiment.columns
    if not is_column and name not in CONFOUNDERS:
        known = [*CONFOUNDERS, *experiment.columns]
        raise UserError(f"--confounders has '{name}', not one of {', '.join(known)}. {nearest_hint(name, known)}")
    shift = Shift(plain(name), correlation, is_column, of_diagnosis=experiment.cohort.target == "diagnosis")
    if name == PLACED_CALIPERS:
        if not any(case.masks for case in experiment.cases):
            raise UserError(f"'{name}' marks the lesion, and no case has a mask. Choose other --confounders.")
    elif not {True, False} <= set(_answers(experiment, shift, experiment.cases)):
        need = "malignant cases and others" if shift.of_diagnosis else "scans with a lesion and normal ones"
        raise UserError(f"'{name}' needs {need}. Map the diagnoses with --diagnoses, or use {PLACED_CALIPERS}.")
    if not is_column:
        painted_cases(experiment.cases)  # each needs a picture
    return shift


def _answers(experiment: Experiment, shift: Shift, cases: Sequence[Case]) -> list[bool | None]:
    """Whether each case is of the kind that the confounder is tied to. None where the question is not asked."""
    if shift.of_diagnosis:
        return [None if case.diagnosis == NORMAL else case.diagnosis in experiment.malignant for case in cases]
    return [case.diagnosis != NORMAL for case in cases]


def _measure(
    runner: Runner, design: Design, table: Variants, folder: Path, shift: Shift, metrics: Sequence[str]
) -> ShiftResult:
    experiment = runner.experiment
    if shift.name == PLACED_CALIPERS:  # it is on every picture, so there are no strata to name
        told = [row for row in table.rows if STRATUM in listed(row.settings.get("confounders"))]
        table = replace(table, rows=tuple(row for row in table.rows if row not in told or row.name == table.reference))
    runs = {
        row.name: plan_runs(folder / RUNS / shift.file_name / experiment.folder_name(row.settings), design)
        for row in table.rows
    }
    pending = [(row, run) for row in table.rows for run in runs[row.name] if not run.is_finished]
    logger.info("%s: %d of %d runs to do.", shift.name, len(pending), len(table.rows) * len(design.seeds))
    if not (shift.of_diagnosis or shift.name == PLACED_CALIPERS):
        metrics = ["presence_auroc", *metrics]

    def scores(row: str, condition: str) -> dict[str, Score]:
        return read_scores(runs[row], design.scored, design.scored_folds, metrics, experiment.malignant, condition)

    if shift.is_column:
        cases = design.marked(0)
        chosen = select(cases, shift.name, _answers(experiment, shift, cases), shift.correlation, experiment.seed)
        data = {HELD_OUT: Data(experiment.cohort.found.root, chosen.cases, [STRATUM])}
        for row, run in pending:
            runner.finish(run, f"{shift.name}, {row.name}", row.settings, data)
        whole = {row: scores(row, HELD_OUT) for row in runs}
        found = {
            (row, condition): {metric: score.on(rows) for metric, score in whole[row].items()}
            for row in runs
            for condition, rows in chosen.conditions.items()
        }
    else:
        design = replace(design, cases=painted_cases(design.cases))
        if pending:
            _run_on_painted(runner, design.marked(0), pending, folder / "painted" / shift.name, shift)
        found = {(row, each): scores(row, each) for row in runs for each in (ALIGNED, ABSENT, REVERSED)}
    return ShiftResult(shift, table.reference, metrics, found, runs)


def _run_on_painted(
    runner: Runner, cases: Sequence[Case], pending: Sequence[tuple[Variant, Run]], painted: Path, shift: Shift
) -> None:
    experiment = runner.experiment
    shutil.rmtree(painted, ignore_errors=True)
    labels, answers = as_typed(experiment.config.get("labels")), _answers(experiment, shift, cases)
    try:
        data = paint_conditions(painted, cases, shift.name, shift.correlation, answers, labels, experiment.seed)
        relabelled: Mapping[str, Any] = {"labels": painted_labels(labels)} if labels else {}
        for row, run in pending:
            runner.finish(run, f"{shift.name}, {row.name}", {**row.settings, **relabelled}, data)
    finally:
        if not runner.keep:  # they are copies of scans, and the same command paints them again
            shutil.rmtree(painted.parent, ignore_errors=True)


def _write_report(
    folder: Path,
    experiment: Experiment,
    design: Design,
    table: Variants,
    results: Sequence[ShiftResult],
    is_synthetic: bool,
) -> None:
    write_csv(folder / "results.csv", [line for result in results for line in result.numbers()])
    config = experiment.config | experiment.run_settings
    records = [run.training for result in results for runs in result.runs.values() for run in runs]
    text = [
        *["The cases were synthetic, from a seeded ultrasound phantom."] * is_synthetic,
        methods.design_text(design, config),
        shift_text([result.shift for result in results]),
        methods.training_text(experiment.name, config, records),
        methods.variants_text({row.name: experiment.changes(row.settings) for row in table.rows}),
        methods.scoring_text(config, records),
        methods.PAIRED_TESTS,
        methods.software_text(),
    ]
    sections, scope = [result.section(is_synthetic) for result in results], scope_of(experiment.name, experiment.cohort)
    summary = (
        f"{sections[0].heading}: the points of {metric_name(results[0].metrics[0])} that each variant loses when this "
        "confounder is reversed."
    )
    glosses = [f"{row.name}: {row.meaning}." for row in table.rows if row.meaning and row.name in results[0].runs]
    notes = [*glosses, *cut_off_notes(experiment), *scope.left_out_notes()]
    lead = Lead(summary, results[0].tiles(), sections[0].figures[0], [_SYNTHETIC] * is_synthetic, notes)
    title = f"{experiment.name}: {table.title}, under a shift"
    write_manuscript(folder, title, lead, sections, design_section(scope, design), " ".join(text))
