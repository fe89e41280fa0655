"""Which unlabelled case a model is least sure of."""

import hashlib
import json
import logging
from pathlib import Path

from causal_imaging.cases.case import Case
from causal_imaging.engines.threads import progress_bar
from causal_imaging.errors import UserError
from causal_imaging.io.atomic import write_text
from causal_tools.label.data_set import stamp
from causal_tools.label.labelled import Labelled
from causal_tools.label.models import ServedModel

logger = logging.getLogger(__name__)

_SAVE_EVERY = 200


def least_confident(model: ServedModel, labelled: Labelled, folder: Path) -> tuple[str, float] | None:
    """The name and confidence of the case to label next. `folder` remembers confidences, per weights and settings."""
    if model.diagnoses:
        waiting = [case for case in labelled.exams() if case.diagnosis is None]
    else:
        waiting = [case for case in labelled.scans() if not case.is_outlined]
    if not waiting:
        return None
    config = (model.folder / "configs" / "inference.json").read_bytes()
    key = hashlib.sha256(repr((model.weights_sha256, config, model.options.settings)).encode()).hexdigest()[:16]
    answers = _answers(model, waiting, folder / f"{model.name}-{key}.json")
    scored = {name: answer for name, answer in answers.items() if isinstance(answer, float)}
    if not scored:
        raise UserError(
            f"{model.name} can read none of the {len(waiting)} unlabelled scans. {answers[waiting[0].name]}"
        )
    return min(scored.items(), key=lambda item: item[1])


def _answers(model: ServedModel, cases: list[Case], file: Path) -> dict[str, float | str]:
    """Each case's confidence, or why it has none."""
    known: dict[str, float | str] = json.loads(file.read_bytes()) if file.is_file() else {}
    present = [case for case in cases if all(path.exists() for path in (case.image, case.video) if path)]
    stamps = {case.name: stamp(case) for case in present}
    new = [case for case in present if stamps[case.name] not in known]
    with progress_bar(f"Ranking for {model.name}", len(new), "scan") as bar:
        for count, case in enumerate(new, 1):
            try:
                known[stamps[case.name]] = float(model.predict(case).confidence)
            except UserError as error:
                known[stamps[case.name]] = str(error)
                logger.warning("Not offered for %s: %s", model.name, error)
            if count % _SAVE_EVERY == 0 or count == len(new):
                write_text(file, json.dumps(known))
            bar.update()
    return {case.name: known.get(stamps.get(case.name, ""), f"{case.name} is missing.") for case in cases}
