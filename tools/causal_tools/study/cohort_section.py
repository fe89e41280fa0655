"""Who is in a study: the case flow and the cohort table."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from causal_imaging.cases.case import TEST, Case
from causal_imaging.cases.cohort import Cohort
from causal_imaging.cases.table_rows import category_columns
from causal_tools.study.design import Design
from causal_tools.study.figures import flow_diagram
from causal_tools.study.manuscript import Figure, Section, Table
from causal_tools.study.wording import counted

_MOST_VALUES = 12
# Other numbers that differ from patient to patient may be identifiers.
_MEASURES = ("age", "size", "diameter", "weight", "height", "bmi", "depth", "volume")


def group_count(cases: Sequence[Case]) -> int:
    return len({case.group for case in cases})


def left_out_of(cohort: Cohort) -> dict[str, int]:
    """The cohort's reasons, with the test rows that a training cohort never reads named as such."""
    tests = sum(case.split == TEST for case in cohort.found.cases) if cohort.purpose == "training" else 0
    left_out = Counter({"test rows, not used": tests}) + cohort.left_out
    return dict(left_out - Counter({"in another split": tests}))


def design_section(cohort: Cohort, design: Design) -> Section:
    if design.folds == 1:
        scored = {case.name for case in design.scored}
        parts = {"Training": [case for case in design.cases if case.name not in scored], "Held out": design.scored}
        last = f"{len(parts['Training']):,} for training, {len(scored):,} held out"
    else:
        parts = {f"Fold {k}": [case for case in design.marked(k) if case.split == TEST] for k in range(design.folds)}
        sizes = [len(part) for part in parts.values()]
        last = f"{design.folds} folds of {' to '.join(map(str, sorted({min(sizes), max(sizes)})))}, each held out once"
    return cohort_section(design.cases, left_out_of(cohort), parts if design.folds <= 10 else {}, last)


def cohort_section(
    cases: Sequence[Case], left_out: Mapping[str, int], parts: Mapping[str, Sequence[Case]], last: str | None = None
) -> Section:
    """`cases` have group codes. `parts` are further columns of the cohort table, and `last` the flow's last box."""
    left_out = {why: count for why, count in left_out.items() if count}
    found = len(cases) + sum(left_out.values())
    counts = {"Found": found, **{f"Left out: {why}": count for why, count in left_out.items()}, "Included": len(cases)}
    counts |= {name: len(part) for name, part in parts.items()}
    steps = [
        (f"{counted(found, 'case')} found", [f"{count:,} left out: {why}" for why, count in left_out.items()]),
        (f"{len(cases):,} included, in {counted(group_count(cases), 'independent group')}", []),
        *([(last, list[str]())] if last else []),
    ]
    flow = Table("case_flow", "Case flow.", [{"Step": step, "Cases": str(count)} for step, count in counts.items()])
    figure = Figure("case_flow", "Case flow.", flow_diagram(steps))
    return Section("Cases", [flow, _cohort_table(cases, {"All": cases, **parts})], [figure])


def _cohort_table(cases: Sequence[Case], parts: Mapping[str, Sequence[Case]]) -> Table:
    traits = {name: pd.DataFrame([_traits(case) for case in part]) for name, part in parts.items()}
    everyone, shared = traits["All"], ["diagnosis", "mask file", "contrast clip", *category_columns(cases)]
    rows = [
        {"Characteristic": "Cases"} | {name: str(len(part)) for name, part in parts.items()},
        {"Characteristic": "Independent groups"} | {name: str(group_count(part)) for name, part in parts.items()},
    ]
    for column in everyone:
        cells = {name: table.reindex(columns=[column])[column] for name, table in traits.items()}
        values = everyone[column].dropna()
        is_measure = any(word in _MEASURES for word in column.replace("_", " ").split())
        if is_measure and pd.to_numeric(values, errors="coerce").notna().sum() > len(values) / 2:
            rows.append({"Characteristic": f"{column}, median (IQR)"} | {n: _quartiles(c) for n, c in cells.items()})
        elif column in shared and 0 < values.nunique() <= _MOST_VALUES:
            cells = {name: cell.fillna("not given") for name, cell in cells.items()}
            rows += [
                {"Characteristic": f"{column}: {value}"}
                | {name: f"{(cell == value).sum()} ({(cell == value).mean():.0%})" for name, cell in cells.items()}
                for value in sorted(set(cells["All"]))
            ]
    caption = "The cohort, counted in cases. A group is one patient's cases with their near-duplicates."
    return Table("cohort", caption, rows)


def _traits(case: Case) -> dict[str, object]:
    own = {
        "diagnosis": case.diagnosis,
        "mask file": "yes" if case.masks or case.video_masks else None,
        "contrast clip": "yes" if case.video else None,
        "pixel size (mm)": case.pixel_size_mm,
    }
    return own | {column: value or None for column, value in case.extra.items() if column not in own}


def _quartiles(values: pd.Series) -> str:
    numbers = pd.to_numeric(values, errors="coerce").dropna()
    return "{:.3g} ({:.3g} to {:.3g})".format(*np.percentile(numbers, (50, 25, 75))) if len(numbers) else ""
