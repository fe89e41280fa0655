"""The report's sections on one model's results, and on what its probe found."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from causal_imaging.cases.case import Case
from causal_imaging.cases.table_rows import category_columns
from causal_imaging.errors import UserError, nearest_hint
from causal_imaging.metrics.intervals import Estimate, estimate
from causal_imaging.reports.evaluation import MEANINGS, evaluation_charts
from causal_imaging.results.case_output import CaseResult
from causal_imaging.results.scoring import Evaluation
from causal_tools.study.manuscript import Figure, Section, Table
from causal_tools.study.options import Names, listed
from causal_tools.study.outcomes import groups_of, read_results, structure_statistics
from causal_tools.study.runs import Run
from causal_tools.study.wording import metric_name, with_deviation, with_interval

UNITS = "in percent (HD95 and the Brier score as they are), with 95% intervals from resampling patients"
_LEADING_METRICS = ("auroc", "sensitivity", "specificity", "dice", "false_alarm_rate")
_SEEN = {"seen_in_training": "trained on", "seen_in_validation": "validated or calibrated on"}


def subgroup_columns(subgroups: Names, cases: Sequence[Case]) -> list[str]:
    columns, known = [name.lower() for name in listed(subgroups)], {key for case in cases for key in case.extra}
    for column in columns:
        if column not in known:
            raise UserError(f"`subgroups` names '{column}', which is not in the table. {nearest_hint(column, known)}")
        if column not in category_columns(cases):
            raise UserError(f"Most values of the column '{column}' are one patient's. Group them in a new column.")
    return columns


def evaluate_results(results: Sequence[CaseResult], subgroups: Sequence[str]) -> Evaluation:
    evaluation = Evaluation(results, groups_of(results), subgroups)
    evaluation.metrics |= estimate(structure_statistics(results), evaluation.groups)
    return evaluation


def result_sections(evaluation: Evaluation, heading: str, tables: Sequence[Table] = ()) -> list[Section]:
    rows = [
        {"Metric": metric_name(name), "Value": with_interval(value, name), "n": str(value.n)}
        | {"Meaning": MEANINGS.get(name, "")}
        for name, value in evaluation.metrics.items()
    ]
    figures = [Figure(chart.title, f"{chart.title}.", chart.svg().decode()) for chart in evaluation_charts(evaluation)]
    main = Table("metrics", f"{heading}, {UNITS}.", rows)
    leading = [(name, evaluation.metrics[name]) for name in _LEADING_METRICS if name in evaluation.metrics]
    headline = "; ".join(f"{metric_name(name)} {with_interval(value)}%" for name, value in leading)
    sections = [Section(heading, [main, *tables], figures, [f"{headline}."])]

    subgroups: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for row in evaluation.by_subgroup:
        if row["metric"] in _LEADING_METRICS:
            value = with_interval(Estimate(row["estimate"], row["low"], row["high"], row["n"]))
            subgroups[row["by"], row["value"]][metric_name(row["metric"])] = f"{value}, n={row['n']}"
    blank = {metric_name(name): "" for name, _ in leading}
    rows = [{"By": by, "Subgroup": value} | blank | cells for (by, value), cells in subgroups.items()]
    caption = "Results by subgroup, in percent, with 95% intervals."
    return [*sections, Section("Subgroups", [Table("subgroups", caption, rows)])] if rows else sections


def overlap_warnings(results: Sequence[CaseResult]) -> list[str]:
    """What the evaluate config found when it looked for these pictures among the weights' own."""
    seen = {verb: {r.case.name for r in results if r.row.get(column)} for column, verb in _SEEN.items()}
    return [
        f"The weights were {verb} {len(names)} of the scored cases, or on close copies. The scores are too optimistic."
        for verb, names in seen.items()
        if names
    ]


def overlap_in(files: Sequence[Path], malignant: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(text for file in files for text in overlap_warnings(read_results([file], malignant))))[:2]


def probe_tables(name: str, runs: Mapping[str, Sequence[Run]]) -> list[Table]:
    """A row for each variant that the bundle's probe has figures for; no table if there is none."""
    rows = []
    for variant, its_runs in runs.items():
        figures = [run.record["figures"] for run in its_runs]
        values = {key: np.array([each.get(key) for each in figures], float) for key in figures[0]}
        if values:
            rows.append({"Variant": variant} | {key: with_deviation(v / 100) for key, v in values.items()})
    caption = "Inside the network, on held-out cases at the network's size: mean ± standard deviation over the runs."
    return [Table(f"{name}_probe", caption, rows)] if rows else []
