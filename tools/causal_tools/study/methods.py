"""The methods paragraph, from the config that was run and from the model card that the run wrote."""

import inspect
import json
import re
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from pydoc import locate
from typing import Any

from causal_imaging import __version__
from causal_imaging.metrics.intervals import RESAMPLES
from causal_tools.study.design import Design
from causal_tools.study.wording import counted

Config = Mapping[str, Any]

INTERVALS = (
    f"Intervals are 95% percentile intervals from {RESAMPLES:,} bootstrap resamples of patients, near-duplicate "
    "pictures counting as one patient."
)
PAIRED_TESTS = (
    "Differences from the reference have a paired interval and p-value from the same resamples, which hold the trained "
    "networks fixed, and a two-sided paired t-test over the runs, which share training data and so are not "
    "independent. P-values are not adjusted for the number of comparisons."
)
_UNSAID = ("fused", "params", "lr", "pretrained", "ultrasound")


def card_facts(bundle: Path) -> dict[str, str]:
    """The table under "Training" in a trained run's model card."""
    card = bundle / "docs" / "README.md"
    section = (
        card.read_text(encoding="utf-8").partition("## Training\n")[2].partition("\n## ")[0] if card.is_file() else ""
    )
    return dict(re.findall(r"^\| (.+?) \| (.+) \|$", section, re.MULTILINE)[2:])


def _setting(name: str, value: Any) -> str:
    return f"{name.replace('_', ' ')} {value if isinstance(value, str) else json.dumps(value)}"


def _resolved(config: Config, argument: Any) -> Any:
    return config.get(argument[1:]) if isinstance(argument, str) and argument.startswith("@") else argument


def _is_off(config: Config, transform: Any) -> bool:
    """Disabled in MONAI's way, or meant for ultrasound in a run on other pictures."""
    arguments = transform if isinstance(transform, dict) else {}
    is_disabled = str(_resolved(config, arguments.get("_disabled_"))).lower() == "true"
    return is_disabled or not _resolved(config, arguments.get("ultrasound", True))


def _component(config: Config, value: Any, defaults: bool = False) -> str:
    """`Name (argument value, …)`, with references to settings resolved."""
    if not isinstance(value, dict) or "_target_" not in value:
        return "none" if value is None else str(value)
    if isinstance(value.get("transforms"), list):
        used = [part for part in value["transforms"] if not _is_off(config, part)]
        return ", ".join(_component(config, part, defaults) for part in used) or "none"
    arguments = dict(value)
    if defaults and callable(target := locate(value["_target_"])):
        parameters = inspect.signature(target).parameters.values()
        arguments = {p.name: p.default for p in parameters if p.default is not p.empty} | arguments
    words = []
    for name, argument in arguments.items():
        argument = _resolved(config, argument)
        is_plain = isinstance(argument, int | float | str) and not str(argument).startswith(("$", "@"))
        if is_plain and not name.startswith("_") and not name.endswith(_UNSAID):
            words.append(_setting(name, argument))
    name = value["_target_"].rpartition(".")[2]
    return f"{name} ({', '.join(words)})" if words else name


def training_text(name: str, config: Config, facts: Mapping[str, str]) -> str:
    optimiser, size = config["optimizer"], config["image_size"]
    rate = config["learning_rate"] if optimiser.get("lr") == "@learning_rate" else optimiser.get("lr", "at its default")
    start = facts.get("Started from", "")
    averaged = int(config.get("weight_averaging", 0) * config["epochs"])
    kept = f"the mean of the last {averaged} epochs' weights was" if averaged > 1 else "the last epoch's weights were"
    sentences = [
        f"The model was {name}, built as {_component(config, config['network_def'])}.",
        f"It was trained{start and ' from '}{start} for {counted(config['epochs'], 'epoch')} in batches of "
        f"{config['batch_size']} at {size} × {size} pixels, and {kept} kept.",
        f"The optimiser was {_component(config, optimiser)}, with learning rate {rate} and schedule "
        f"{_component(config, config.get('schedule'), defaults=True)}.",
        f"The loss was {_component(config, config['loss'], defaults=True)}.",
        f"Augmentation: {_component(config, config.get('augmentation'), defaults=True)}.",
    ]
    if isinstance(groups := optimiser.get("params"), dict) and start.startswith("pretrained"):
        sentences.insert(3, f"Pretrained layers learned at a factor of that rate: {_component(config, groups, True)}.")
    if "convnext" in start:
        sentences.insert(3, "The pretrained depthwise layers were frozen.")
    if calibration := facts.get("Calibration"):
        sentences.append(
            "Probabilities were not calibrated and the threshold was 0.5, for want of validation cases of each class."
            if calibration.startswith("none")
            else "Calibration was fitted on validation cases alone; any threshold for malignancy was their mean risk."
        )
    if hardware := facts.get("Trained on"):
        sentences.append(f"Training ran on {hardware}.")
    return " ".join(sentences)


def scoring_text(config: Config) -> str:
    mirrored = " mirrored" * bool(config.get("flip"))
    second = (
        f"a{mirrored} close-up of the lesion found in it" if config.get("close_up") else mirrored and "its mirror image"
    )
    looks = second and f"Predictions were averaged over each picture and {second}. "
    presence = config.get("presence_threshold") if config.get("presence_head") else 0
    withheld = bool(presence) * (
        "A run that had normal training scans, and whose screening spared the validation lesions, withheld the mask "
        f"of a scan like its training ones where the probability of a lesion was under {presence}. "
    )
    return (
        f"{looks}{withheld}Masks were cut at a probability of {config.get('mask_threshold', 0.5)} and scored at each "
        f"image's own size, a missed lesion counting as Dice 0. {INTERVALS}"
    )


def design_text(design: Design, config: Config) -> str:
    groups = len({case.group for case in design.cases})
    division = (
        f"were divided once, with {len(design.scored):,} held out for scoring"
        if design.folds == 1
        else f"were divided into {design.folds} folds, each held out once"
    )
    seeds = design.seeds
    repeats = f"was repeated with seeds {seeds[0]} to {seeds[-1]}, whose scores were averaged" if seeds[1:] else ""
    stratified = " and stratifying by diagnosis" * any(case.diagnosis for case in design.cases)
    share = config["validation_fraction"]
    validation = f"Each run set {share:.0%} of its training cases aside for validation. " * bool(share)
    return (
        f"The {counted(len(design.cases), 'case')}, in {counted(groups, 'group')} of one patient's cases and their "
        f"near-duplicates, {division}, keeping groups whole{stratified}. No test row was used. {validation}Nothing was "
        f"fitted or chosen on a run's held-out cases. Training {repeats or f'used seed {seeds[0]}'}."
    )


def software_text() -> str:
    return f"The software was causal-imaging {__version__}, MONAI {version('monai')} and PyTorch {version('torch')}."


def variants_text(rows: Mapping[str, Mapping[str, Any]]) -> str:
    """What each row changes in the settings that the paragraph has given."""

    def changes(settings: Mapping[str, Any]) -> str:
        return ", ".join(_setting(*setting) for setting in settings.items()) or "nothing"

    return f"The variants changed only this: {'; '.join(f'{name}: {changes(s)}' for name, s in rows.items())}."
