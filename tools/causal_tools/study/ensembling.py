"""The folds' bundles as one bundle."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from causal_imaging.bundle.provenance import Provenance, read_provenance, write_provenance
from causal_imaging.bundle.weights import WEIGHTS, read_state, serialise, store
from causal_imaging.cases.case import TRAIN, VALIDATION
from causal_imaging.ensemble import Ensemble, join_states
from causal_imaging.errors import UserError
from causal_imaging.io.atomic import write_text
from causal_imaging.results.scoring import Evaluation, describe
from causal_tools.study.methods import card_facts

_SHARED_FACTS = ("Started from", "Trained on", "Calibration")


def write_ensemble(
    folder: Path, members: Sequence[Path], diagnoses: Mapping[str, str] | None, scored: Evaluation
) -> None:
    """The weights come last, as in a training run. The train config stays that of one member.

    Args:
        diagnoses: the user's mapping, which the folds never saw: their tables hold the mapped words.
    """
    for file in [*(members[0] / "configs").iterdir(), *members[0].glob("LICENSE")]:
        target = folder / file.relative_to(members[0])
        if file.suffix == ".json":
            config = _ensemble_config(file.name, json.loads(file.read_bytes()), len(members), diagnoses)
            write_text(target, json.dumps(config, indent=2) + "\n")
        else:
            store(target, file.read_bytes())
    write_text(folder / "docs" / "README.md", _card(members, scored))
    weights = serialise(join_states([read_state(member / WEIGHTS) for member in members]))
    write_provenance(folder / WEIGHTS, _provenance(members, weights))
    store(folder / WEIGHTS, weights)


def _ensemble_config(name: str, config: dict[str, Any], count: int, diagnoses: Any) -> dict[str, Any]:
    if name in ("evaluate.json", "inference.json"):
        target = f"{Ensemble.__module__}.{Ensemble.__name__}"
        config["network_def"] = {"_target_": target, "member": config["network_def"], "count": count}
    return config | {"diagnoses": diagnoses} if "diagnoses" in config else config


def _provenance(members: Sequence[Path], weights: bytes) -> Provenance:
    records = [record for member in members if (record := read_provenance(member / WEIGHTS))]
    if len(records) < len(members):
        raise UserError(f"A fold's weights beside {members[0]} were changed. Delete that run's folder to repeat it.")
    trained, validated = ({f for record in records for f in record.fingerprints[s]} for s in (TRAIN, VALIDATION))
    fingerprints = {TRAIN: sorted(trained), VALIDATION: sorted(validated - trained)}
    return replace(records[0], weights_sha256=hashlib.sha256(weights).hexdigest(), fingerprints=fingerprints)


def _card(members: Sequence[Path], scored: Evaluation) -> str:
    name = json.loads((members[0] / "configs/metadata.json").read_bytes()).get("name", "Model")
    facts = {key: value.partition(";")[0] for key, value in card_facts(members[0]).items() if key in _SHARED_FACTS}
    if facts.get("Calibration", "").startswith("on"):
        facts["Calibration"] = "each network on its own validation cases"
    lines = [
        f"# {name}: an ensemble of {len(members)}\n",
        "For research, not for diagnosis. The networks of a cross-validation, with their logits averaged.\n",
        "    python -m monai.bundle run --config_file configs/inference.json --dataset_dir SCANS --output_dir OUT\n",
        "## Training\n",
        "| fact | value |\n| --- | --- |",
        f"| Cases | {len(scored.results)} |",
        *(f"| {key} | {value} |" for key, value in facts.items()),
        "\n## Out-of-fold results\n",
        "With 95% intervals. Each case was scored by the one network that never saw it. The ensemble has seen them "
        "all, so score it on a separate test set.\n",
        "| metric | value |\n| --- | --- |",
        *(f"| {metric} | {describe(value)} |" for metric, value in scored.metrics.items()),
    ]
    return "\n".join(lines) + "\n"
