"""`causal-imaging study report`."""

import json
from pathlib import Path
from typing import Any

from causal_imaging.bundle.catalogue import bundle_folder
from causal_imaging.bundle.provenance import read_provenance
from causal_imaging.bundle.weights import WEIGHTS
from causal_imaging.errors import UserError
from causal_tools.study import methods
from causal_tools.study.cohort_section import cohort_section, group_count, left_out_of
from causal_tools.study.evaluating import Evaluated, evaluate_once
from causal_tools.study.experiment import require_data
from causal_tools.study.folder import study_folder
from causal_tools.study.manuscript import write_manuscript
from causal_tools.study.options import Names
from causal_tools.study.result_sections import evaluate_results, overlap_warnings, result_sections, subgroup_columns
from causal_tools.study.wording import counted


def report(bundle: str | None = None, output_dir: str | None = None, subgroups: Names = None, **settings: Any) -> None:
    """Evaluate one trained bundle on a test set, and write the manuscript's tables, figures and methods.

    Args:
        bundle: a training run's folder, a cross-validation's ensemble, or a shipped bundle's name.
        output_dir: where everything is written.
        subgroups: columns of the case table to give results by.
        settings: those of the evaluate config, such as --dataset_dir and --cases. It takes the `test` rows, if any.
    """
    if bundle is None:
        raise UserError("Say which model to report on: --bundle NAME or FOLDER.")
    source = bundle_folder(bundle)
    require_data(settings)
    with study_folder(output_dir, "report", {}, settings["dataset_dir"]) as folder:
        evaluated = evaluate_once(source, folder / "evaluation", settings)
        results, name = evaluated.results, evaluated.config["_meta_"].get("name", source.name)
        cases = [result.case for result in results]
        evaluation = evaluate_results(results, subgroup_columns(subgroups, cases))
        warnings = overlap_warnings(results)
        if read_provenance(evaluated.weights) is None:
            warnings.append("These weights have no record of their training cases, so an overlap cannot be ruled out.")
        text = [
            _origin(source, name, evaluated),
            f"It was evaluated on {counted(len(cases), 'case')} in {counted(group_count(cases), 'independent group')}.",
            *(warnings or ["None of them was found to be a copy of a training or validation picture."]),
            methods.scoring_text(evaluated.config),
            methods.software_text(),
        ]
        sections = [cohort_section(cases, left_out_of(evaluated.cohort), {}), *result_sections(evaluation, "Results")]
        write_manuscript(folder, f"{name}: evaluation", sections, " ".join(text), warnings)


def _origin(source: Path, name: str, evaluated: Evaluated) -> str:
    """Only a training run's own train config says how its weights were made."""
    if "causal_imaging_version" not in evaluated.config["_meta_"] or evaluated.weights.resolve() != source / WEIGHTS:
        return f"The model was {name}, with weights that were trained beforehand, as their model card describes."
    facts = methods.card_facts(source)
    text = methods.training_text(name, json.loads((source / "configs/train.json").read_bytes()), facts)
    if count := evaluated.config["network_def"].get("count"):
        return f"{text} The logits of {count} such networks, from the folds of a cross-validation, were averaged."
    if facts.keys() >= {"Training cases", "Validation cases"}:
        text += f" There were {facts['Training cases']} training cases and {facts['Validation cases']} for validation."
    return text
