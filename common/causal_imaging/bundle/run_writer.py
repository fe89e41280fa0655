"""The end of training: the output folder becomes a bundle."""

import hashlib
import json
import logging
import shlex
from collections import Counter
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ignite.engine import Events

from causal_imaging import __version__
from causal_imaging.bundle.provenance import FORMAT_VERSION, Provenance, read_provenance, write_provenance
from causal_imaging.bundle.recipe import Recipe
from causal_imaging.bundle.settings import component_names
from causal_imaging.bundle.weights import WEIGHTS, compact_state, serialise, store
from causal_imaging.cases.case import TRAIN, VALIDATION
from causal_imaging.cases.cohort import Cohort
from causal_imaging.engines.devices import is_main_rank, rank_count
from causal_imaging.engines.evaluator import CaseEvaluator, CaseStream, SampleBatches
from causal_imaging.engines.history import History
from causal_imaging.engines.inferer import CaseInferer
from causal_imaging.engines.optimisation import pretrained_encoders
from causal_imaging.engines.samples import CaseReader, Sample
from causal_imaging.engines.trainer import FastTrainer
from causal_imaging.io.atomic import write_text
from causal_imaging.io.spreadsheet import write_csv
from causal_imaging.reports.cards import Cards
from causal_imaging.reports.training import write_training_report
from causal_imaging.results.collector import ResultCollector
from causal_imaging.results.overlap_check import flag_seen_cases
from causal_imaging.results.scoring import Evaluation, write_tables

logger = logging.getLogger(__name__)


class RunWriter:
    """Scores the validation cases as the evaluate config would, then writes configs, model card, report and weights.

    The weights come last: a folder that has them is finished.
    """

    def __init__(
        self,
        output_dir: str | Path,
        recipe: Recipe,
        cohort: Cohort,
        history: History,
        reader: CaseReader,
        preprocessing: Callable[[Sample], Sample],
        inferer: CaseInferer,
        postprocessing: Callable[[Sample], Sample],
        cards: Cards,
    ) -> None:
        self.output_dir, self.recipe, self.cohort, self.history = Path(output_dir), recipe, cohort, history
        self.validation = CaseStream(cohort.validation, reader, preprocessing, with_truth=True, shard=False)
        self.inferer, self.postprocessing, self.cards = inferer, postprocessing, cards

    def attach(self, trainer: FastTrainer) -> None:
        if is_main_rank():
            trainer.add_event_handler(Events.COMPLETED, self._write)

    def _write(self, trainer: FastTrainer) -> None:
        folder, cohort = self.output_dir, self.cohort
        rows = [
            {"image": c.name, "split": c.split, "group": g} for c, g in zip(cohort.assigned, cohort.groups, strict=True)
        ]
        write_csv(folder / "split.csv", rows)

        collector = ResultCollector(folder / "validation", self.validation, self.postprocessing, self.cards)
        batches = SampleBatches(self.validation, trainer.batches.per_rank)
        CaseEvaluator(trainer.state.device, batches, trainer.network, self.inferer, val_handlers=[collector]).run()
        groups = [row["group"] for row in rows if row["split"] == VALIDATION]
        evaluation = Evaluation(collector.results, groups)
        weights = serialise(compact_state(trainer.network))
        provenance = self._provenance(weights, trainer)
        held_out = [f for f, row in zip(cohort.fingerprints, rows, strict=True) if row["split"] == VALIDATION]
        for number, warning in enumerate(flag_seen_cases(evaluation, held_out, provenance, [TRAIN]), 1):
            logger.warning("Validation: %s", warning)
            self.history.results[f"Warning {number}"] = warning
        write_tables(folder / "validation", collector.results, evaluation)

        self._write_configs(provenance)
        write_training_report(folder, self.recipe, self._facts(trainer), self.history, evaluation, collector.gallery)
        write_provenance(folder / WEIGHTS, provenance)
        store(folder / WEIGHTS, weights)
        logger.info("Validation: %s", evaluation.headline())
        logger.info("Wrote the bundle and its report.html to %s. To predict with it:", folder)
        inference = shlex.quote(str(folder / "configs" / "inference.json"))
        logger.info("  python -m monai.bundle run --config_file %s --dataset_dir SCANS --output_dir OUT", inference)

    def _provenance(self, weights: bytes, trainer: FastTrainer) -> Provenance:
        earlier = read_provenance(Path(trainer.ckpt_path)) if trainer.ckpt_path else None
        fingerprints = {split: set(earlier.fingerprints[split] if earlier else ()) for split in (TRAIN, VALIDATION)}
        for case, fingerprint in zip(self.cohort.assigned, self.cohort.fingerprints, strict=True):
            fingerprints[str(case.split)].add(fingerprint.hex())
        return Provenance(
            bundle=self.recipe.metadata.get("bundle", ""),
            weights_sha256=hashlib.sha256(weights).hexdigest(),
            settings=self.recipe.settings(self.recipe.model_names()),
            versions={"causal-imaging": __version__}
            | {name: version(name) for name in ("monai", "torch", "numpy", "timm")},
            fingerprints={split: sorted(values) for split, values in fingerprints.items()},
            preprocessing=component_names(self.recipe.train["preprocessing"]),
            is_complete=earlier.is_complete if earlier else not trainer.ckpt_path,
        )

    def _write_configs(self, provenance: Provenance) -> None:
        source = self.recipe.configs_folder
        metadata = _trained_metadata(self.recipe.metadata, provenance)
        for name, config in (self.recipe.configs() | {"metadata.json": metadata}).items():
            write_text(self.output_dir / "configs" / name, json.dumps(config, indent=2) + "\n")
        for name in ("configs/logging.conf", "LICENSE"):
            if (source.parent / name).is_file():
                store(self.output_dir / name, (source.parent / name).read_bytes())

    def _facts(self, trainer: FastTrainer) -> dict[str, str]:
        def count(split: str) -> str:
            diagnoses = Counter(case.diagnosis for case in self.cohort.assigned if case.split == split)
            parts = ", ".join(f"{number} {name}" for name, number in sorted(diagnoses.items(), key=str) if name)
            return f"{diagnoses.total()} ({parts})" if parts else str(diagnoses.total())

        encoders = ", ".join(dict.fromkeys(encoder.name for encoder in pretrained_encoders(trainer.network)))
        start = f"pretrained {encoders}" if encoders else "scratch"
        precision = "bfloat16" if trainer.bfloat16 else "float32"
        return {
            "Training cases": count(TRAIN),
            "Validation cases": count(VALIDATION),
            "Left out": ", ".join(f"{number} {why}" for why, number in self.cohort.left_out.items()) or "none",
            "Started from": "earlier weights" if trainer.ckpt_path else start,
            "Parameters": f"{sum(parameter.numel() for parameter in trainer.network.parameters()):,}",
            "Trained on": f"{rank_count()} × {trainer.state.device.type}, in {precision}",
            "Training time": f"{sum(row['seconds'] for row in self.history.rows):.0f} s",
        }


def _trained_metadata(source: dict[str, Any], provenance: Provenance) -> dict[str, Any]:
    """The source bundle's metadata, less what describes the shipped weights' data."""
    versions, settings = provenance.versions, provenance.settings
    metadata = json.loads(json.dumps(source))
    metadata.pop("eval_metrics", None)
    formats = metadata.get("network_data_format", {})
    for tensor in (*formats.get("inputs", {}).values(), *formats.get("outputs", {}).values()):
        if len(tensor["spatial_shape"]) == 2:
            tensor["spatial_shape"] = [settings.get("image_size", tensor["spatial_shape"][0])] * 2
    if channels := settings.get("classes") or settings.get("labels"):
        formats["outputs"]["pred"] |= {"num_channels": len(channels), "channel_def": dict(enumerate(channels))}
    return metadata | {
        "data_source": "See docs/README.md.",
        "monai_version": versions["monai"],
        "pytorch_version": versions["torch"],
        "numpy_version": versions["numpy"],
        "causal_imaging_version": __version__,
        "format_version": FORMAT_VERSION,
    }
