"""`causal-imaging study compare`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from math import isclose
from pathlib import Path
from typing import Any

from causal_imaging.bundle.catalogue import bundle_folder
from causal_imaging.cases.case import Case
from causal_imaging.cases.find import find_cases
from causal_imaging.cases.splits import linked_groups, patient_links
from causal_imaging.errors import UserError, nearest_hint
from causal_imaging.io.spreadsheet import write_csv
from causal_imaging.metrics.curves import roc_curve
from causal_imaging.metrics.intervals import estimate, paired_differences
from causal_imaging.reports.charts import Chart, Line
from causal_imaging.results.case_output import CaseResult
from causal_tools.study import methods
from causal_tools.study.cohort_section import cohort_section, group_count
from causal_tools.study.contrasts import Contrast
from causal_tools.study.evaluating import evaluate_once
from causal_tools.study.experiment import DATA_SETTINGS, require_data
from causal_tools.study.figures import interval_plot
from causal_tools.study.folder import study_folder
from causal_tools.study.manuscript import Figure, Section, Table, write_manuscript
from causal_tools.study.options import Names, listed
from causal_tools.study.other_masks import outlined_pairs
from causal_tools.study.outcomes import groups_of, read_results, statistics
from causal_tools.study.ratings import RATED_METRICS, rated_pairs, read_scale
from causal_tools.study.result_sections import UNITS, overlap_warnings
from causal_tools.study.wording import counted, metric_name, p_value, with_interval

_READING_SETTINGS = (*(name for name in DATA_SETTINGS if name != "split"), "labels", "malignant")
_PLOTTED = ("auroc", "accuracy", "sensitivity", "specificity", "dice", "iou", "surface_dice", "lesion_sensitivity")


@dataclass(frozen=True)
class Pairs:
    """Two results for each case, in one order. `metrics` limits those that can be compared."""

    ours: Sequence[CaseResult]
    theirs: Sequence[CaseResult]
    left_out: Counter[str]
    rival: str
    method: str = ""
    metrics: Sequence[str] | None = None


def compare(
    first: str | None = None,
    second: str | None = None,
    output_dir: str | None = None,
    column: str | None = None,
    masks: str | None = None,
    positive_from: str | None = None,
    order: Names = None,
    bundle: str | None = None,
    **settings: Any,
) -> None:
    """Compare a model, on the same cases, with one of: another model, a column of the table, a folder of masks.

    Args:
        first: the output folder of an evaluation, `study report` or `study crossval`; or a trained bundle, which is
            evaluated on --dataset_dir.
        second: another of those.
        output_dir: where everything is written.
        column: a column of ordinal ratings in --cases, such as BI-RADS (2, 3, 4a, 4b, 4c, 5).
        masks: a folder of masks named like the scans: a second reader's, or nnU-Net's.
        positive_from: the lowest rating that calls a case malignant; 4 for a column headed BI-RADS.
        order: the column's values, lowest first, where they are words. Cases with other values are left out.
        bundle: another name for --first.
        settings: --dataset_dir, --cases and the others of the evaluate config.
    """
    if (first is None) == (bundle is None) or sum(rival is not None for rival in (second, column, masks)) != 1:
        raise UserError("Give one model in --first, and one of --second, --column and --masks to compare it with.")
    sources = [str(source) for source in (first if bundle is None else bundle, second) if source is not None]
    if second is None:
        require_data(settings)
    if all(map(_predictions, sources)):  # otherwise the evaluate config checks them
        for name in settings.keys() - set(_READING_SETTINGS):
            raise UserError(f"'{name}' is no setting for finished outputs. {nearest_hint(name, _READING_SETTINGS)}")
    with study_folder(output_dir, "compare", {}, settings.get("dataset_dir")) as folder:
        sides = [_side(source, folder / f"evaluation_{n}", settings) for n, source in enumerate(sources, 1)]
        names, ours = _names(sources), sides[0]
        if second is not None:
            pairs = _paired_runs(ours.results, sides[1].results, names[1])
        elif column is not None:
            scale = read_scale([r.case for r in ours.results], str(column), listed(order), positive_from)
            method = f"Ratings of {scale.cut_name} or more counted as malignant, and their ranks gave the AUROC."
            pairs = Pairs(*rated_pairs(ours.results, scale), str(column), method, RATED_METRICS)
        else:
            place = Path(str(masks)).expanduser()
            method = "The other masks were scored against the same true masks, in the same way."
            pairs = Pairs(*outlined_pairs(ours.results, ours.everyone, place, ours.labels, folder), place.name, method)
        if not pairs.ours:
            raise UserError(f"No case has a result from both {names[0]} and {pairs.rival}.")
        warnings = [
            f"{n}: {text}" for n, side in zip(names, sides, strict=True) for text in overlap_warnings(side.results)
        ]
        _write_report(folder, names[0], replace(pairs, left_out=pairs.left_out + ours.left_out), warnings)


@dataclass(frozen=True)
class _Side:
    results: list[CaseResult]
    left_out: Counter[str]
    everyone: Sequence[Case]
    labels: Any


def _predictions(source: str) -> Path | None:
    path = Path(source).expanduser()
    return next(filter(Path.is_file, (path, path / "predictions.csv", path / "evaluation/predictions.csv")), None)


def _names(sources: Sequence[str]) -> list[str]:
    names = [Path(source).resolve().name for source in sources]
    return names if len(set(names)) == len(names) else ["first", "second"]


def _side(source: str, folder: Path, settings: Mapping[str, Any]) -> _Side:
    if (path := _predictions(source)) is None:
        if Path(source).is_dir() and not (Path(source) / "configs").is_dir():
            raise UserError(f"{source} holds neither an evaluation's predictions.csv nor a bundle.")
        done = evaluate_once(bundle_folder(source), folder, settings)
        return _Side(done.results, done.cohort.left_out, done.cohort.found.cases, done.config.get("labels"))
    results = read_results([path], [name.lower() for name in listed(settings.get("malignant", "malignant"))])
    left_out = Counter({"could not be read": sum(bool(result.row.get("error")) for result in results)})
    results, everyone = [result for result in results if not result.row.get("error")], tuple[Case, ...]()
    if settings.get("dataset_dir") is not None:
        data = (settings.get(name) for name in ("cases", "columns", "diagnoses"))
        everyone = find_cases(settings["dataset_dir"], *data, any(r.diagnosis for r in results)).cases  # type: ignore[arg-type, call-arg]
        by_name = {case.name: case for case in everyone}
        for name in {result.case.name for result in results} - by_name.keys():
            raise UserError(
                f"{path} has {name}, which is not in {settings['dataset_dir']}. Give the data that it scored."
            )
        results = [
            replace(r, case=replace(by_name[r.case.name], group=r.case.group, diagnosis=r.case.diagnosis))
            for r in results
        ]
    return _Side(results, left_out, everyone, settings.get("labels"))


def _paired_runs(first: Sequence[CaseResult], second: Sequence[CaseResult], rival: str) -> Pairs:
    by_name = {result.case.name: result for result in second}
    ours = [result for result in first if result.case.name in by_name]
    theirs = [by_name[result.case.name] for result in ours]
    for one, other in zip(ours, theirs, strict=True):
        diagnoses = {one.case.diagnosis, other.case.diagnosis} - {None}
        areas = [area for result in (one, other) if (area := result.row.get("true_area_fraction")) is not None]
        if len(diagnoses) > 1 or (len(areas) == 2 and not isclose(*areas, rel_tol=1e-4)):
            raise UserError(
                f"The two were scored against different truths for {one.case.name}. Evaluate both on one data set."
            )
    # Cases that either run counts as one patient stay together.
    links = [link for side in (ours, theirs) for link in patient_links([result.case for result in side])]
    cases = [
        replace(one.case, group=f"g{group}", diagnosis=one.case.diagnosis or other.case.diagnosis)
        for one, other, group in zip(ours, theirs, linked_groups(len(ours), links), strict=True)
    ]

    def in_common(side: Sequence[CaseResult], other: Sequence[CaseResult]) -> list[CaseResult]:
        return [
            replace(mine, case=case, scores={view: s for view, s in mine.scores.items() if view in its.scores})
            for case, mine, its in zip(cases, side, other, strict=True)
        ]

    left_out = Counter({"scored by only one of the two": len(first) + len(second) - 2 * len(ours)})
    return Pairs(in_common(ours, theirs), in_common(theirs, ours), left_out, rival)


def _write_report(folder: Path, name: str, pairs: Pairs, warnings: list[str]) -> None:
    groups, cases = groups_of(pairs.ours), [result.case for result in pairs.ours]
    both = [statistics(side) for side in (pairs.ours, pairs.theirs)]
    both = [{key: value for key, value in side.items() if key in (pairs.metrics or side)} for side in both]
    differences, (ours, theirs) = paired_differences(*both, groups), (estimate(side, groups) for side in both)  # type: ignore[call-arg, arg-type]
    if not differences:
        raise UserError(f"{name} and {pairs.rival} have no metric in common on these cases.")
    numbers = [
        {"metric": key}
        | {
            f"{side}_{k}": v
            for side, each in (("first", ours), ("second", theirs))
            for k, v in asdict(each[key]).items()
        }
        | Contrast(difference, None).columns()
        for key, difference in differences.items()
    ]
    write_csv(folder / "results.csv", [{k: v for k, v in line.items() if k != "p_t_test"} for line in numbers])
    rival = pairs.rival if pairs.rival != name else f"{pairs.rival} (second)"
    rows = [
        {"Metric": metric_name(key), name: with_interval(ours[key], key), rival: with_interval(theirs[key], key)}
        | {"Difference": with_interval(gap, key), "p": p_value(gap.p_value), "n": str(gap.n)}
        for key, gap in differences.items()
    ]
    table = Table("comparison", f"{name} against {rival} on the same cases, {UNITS}.", rows)
    plotted = {metric_name(key): differences[key] for key in _PLOTTED if key in differences}
    figures = _roc_figures({name: pairs.ours, rival: pairs.theirs})
    if plotted:
        plot = interval_plot({"": plotted}, f"{name} minus {rival}, points", zero=True)
        figures.insert(0, Figure("differences", "Paired differences with 95% intervals.", plot))
    findings = [f"{key}, {name} minus {rival}: {with_interval(gap)} points." for key, gap in plotted.items()][:1]
    if missing := pairs.left_out["no mask in the folder"] + pairs.left_out["scored by only one of the two"]:
        warnings.append(f"Left out, for lack of a result on one side: {counted(missing, 'case')}. That may favour it.")
    text = [
        f"We compared {name} with {rival} on the same {counted(len(cases), 'case')}, in "
        f"{counted(group_count(cases), 'independent group')}.",
        pairs.method,
        methods.INTERVALS,
        "Differences and their two-sided p-values come from scoring both on the same resamples; they are not adjusted "
        "for the number of metrics.",
        methods.software_text(),
    ]
    sections = [cohort_section(cases, pairs.left_out, {}), Section("Comparison", [table], figures, findings)]
    write_manuscript(folder, f"{name} against {rival}", sections, " ".join(filter(None, text)), warnings)


def _roc_figures(sides: Mapping[str, Sequence[CaseResult]]) -> list[Figure]:
    lines = {"_chance": Line([0, 1], [0, 1], "k:")}
    for name, results in sides.items():
        called = [(d, r.case.diagnosis) for r in results if (d := r.diagnosis) and d.malignant]
        if not called:
            return []
        truth = [d.classes.index(str(diagnosis)) in d.malignant for d, diagnosis in called]
        lines[name] = Line(*roc_curve([d.malignancy_probability or 0 for d, _ in called], truth))
    return [
        Figure("roc", "ROC curves.", Chart("ROC: malignancy", "1 − specificity", "Sensitivity", lines).svg().decode())
    ]
