"""A trained bundle's evaluate config, run unless the folder already holds that very evaluation."""

import copy
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from causal_imaging.bundle.commands import open_workflow
from causal_imaging.cases.cohort import Cohort
from causal_imaging.results.case_output import CaseResult
from causal_tools.study.case_tables import digest, file_digest, with_group_codes
from causal_tools.study.experiment import config_identity, quiet_runs, require_data
from causal_tools.study.folder import read_record, write_record
from causal_tools.study.options import listed
from causal_tools.study.outcomes import results_of


@dataclass(frozen=True)
class Evaluated:
    config: Mapping[str, Any]
    cohort: Cohort
    weights: Path
    results: list[CaseResult]


def evaluate_once(bundle: Path, folder: Path, settings: Mapping[str, Any]) -> Evaluated:
    require_data(settings)
    workflow = open_workflow(bundle, "evaluate", output_dir=folder, **settings)
    config, record = copy.deepcopy(workflow.parser.get()), folder / "evaluated.json"
    # The weights are found from the bundle's folder, which only the workflow knows, not its parser.
    workflow.add_property("ckpt_path", required=True, config_id="ckpt_path")  # type: ignore[arg-type]
    with quiet_runs():
        cohort, weights = workflow.parser.get_parsed_content("cohort"), Path(workflow.ckpt_path)
        cases = with_group_codes(cohort.cases, cohort.groups)
        identity = config_identity(config) | {"the weights": file_digest(weights), "the data": digest(cases)}
        if not record.is_file() or read_record(record) != identity:
            shutil.rmtree(folder, ignore_errors=True)
            workflow.run()
            workflow.finalize()
            write_record(record, identity)
    malignant = [name.lower() for name in listed(config.get("malignant", "malignant"))]
    return Evaluated(config, cohort, weights, results_of(cases, [folder / "predictions.csv"], malignant))
