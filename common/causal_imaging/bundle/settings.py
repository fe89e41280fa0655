"""Checks and repairs of a config's settings, before anything runs. MONAI itself accepts any name and value."""

import inspect
import logging
import math
import sys
from collections.abc import Iterator
from pathlib import Path
from pydoc import locate
from typing import Any, cast

from monai.bundle import ConfigComponent, ConfigParser, ConfigWorkflow, ReferenceResolver
from monai.bundle.utils import DEFAULT_MLFLOW_SETTINGS

from causal_imaging.bundle.provenance import read_provenance
from causal_imaging.bundle.tracking import fit_tracking
from causal_imaging.bundle.workflow import current_workflow
from causal_imaging.engines.devices import as_device, join_ranks
from causal_imaging.errors import UserError, nearest_hint, print_user_errors_as_one_line

logger = logging.getLogger(__name__)

PATH_SETTINGS = ("bundle_root", "dataset_dir", "cases", "output_dir", "ckpt_path")
TRACKING_KEYS = frozenset(cast(dict, DEFAULT_MLFLOW_SETTINGS["configs"])) - {"output_dir", "evaluator"}
_MONAI_KEYS = TRACKING_KEYS | {"_meta_", "imports", "initialize", "run", "finalize"}
_MAPPING_SETTINGS = ("columns", "diagnoses", "labels")
_LEARNED_SWITCHES = ("greyscale", "ultrasound", "accept_clips")  # their default is an expression
_WORDS = {"true": True, "false": False, "null": None}
_RANGES = {
    "image_size": (32, 2048),
    "seed": (0, 2**31 - 1),
    "report_cases": (0, 1000),
    "learning_rate": (1e-12, math.inf),
    "borrow_probability": (0, 1),
    "borrow_marks": (0, 1),
    "weight_averaging": (0, 1),
    "presence_threshold": (0, 0.999),
    "validation_fraction": (0, 0.9),
}


def check_settings(config: str) -> None:
    """The first step of `initialize`. `config` names the bundle's file that declares the settings."""
    from_command_line = getattr(getattr(sys.modules["__main__"], "__spec__", None), "parent", None) == "monai.bundle"
    if from_command_line:
        print_user_errors_as_one_line()
    workflow = current_workflow()
    parser, typed = workflow.parser, _typed_flags(sys.argv if from_command_line else [])
    declared = declared_settings(workflow, config)
    _refuse_unknown_names(workflow, declared)
    for name in declared.keys() & parser.get().keys():
        if name in PATH_SETTINGS:
            parser[name] = _path(name, parser[name], typed.get(name))
        elif not is_wiring(parser[name]):
            parser[name] = _checked(name, parser[name], declared[name])
    given = {*typed, *vars(workflow).get("given_settings", ())}
    _adopt_settings_of_weights(parser, declared, given)
    lacks_close_ups = "augmentation" in parser and not _has_argument(parser["augmentation"], "close_up")
    if lacks_close_ups and parser.get("close_up") and "close_up" not in given:
        logger.info("This augmentation takes no close-ups, so `close_up` is off.")
        parser["close_up"] = False
    plain = {
        name: parser[name] for name in declared.keys() - PATH_SETTINGS if name in parser and not is_wiring(parser[name])
    }
    fit_tracking(parser, plain)
    _refuse_unknown_arguments(parser.get())
    if isinstance(parser["device"], str) and not is_wiring(parser["device"]):
        as_device(parser["device"])
    join_ranks(parser["device"] if isinstance(parser["device"], str) else None)


def declared_settings(workflow: ConfigWorkflow, config: str) -> dict[str, Any]:
    file = Path(workflow.config_root_path) / config
    return ConfigParser.load_config_file(file) if file.is_file() else dict(workflow.parser.get())


def is_wiring(value: Any) -> bool:
    """Whether a value is a component, an expression or a reference rather than a plain setting."""
    if isinstance(value, str):
        return value.startswith(("$", "@", "%"))
    return ConfigComponent.is_instantiable(value)


def referenced_names(value: Any) -> set[str]:
    """The top-level keys that `value` refers to."""
    if isinstance(value, str):
        return {ReferenceResolver.split_id(name)[0] for name in ReferenceResolver.match_refs_pattern(value)}
    return {name for child in _children(value) for name in referenced_names(child)}


def component_names(value: Any) -> list[str]:
    own = [str(value["_target_"])] if ConfigComponent.is_instantiable(value) else []
    return own + [name for child in _children(value) for name in component_names(child)]


def _has_argument(value: Any, name: str) -> bool:
    """Whether any component within `value` is given that argument, as something other than false."""
    own = isinstance(value, dict) and bool(value.get(name))
    return own or any(_has_argument(child, name) for child in _children(value))


def _children(value: Any) -> Iterator[Any]:
    return iter(value.values() if isinstance(value, dict) else value if isinstance(value, list) else ())


def _refuse_unknown_names(workflow: ConfigWorkflow, declared: dict[str, Any]) -> None:
    config = workflow.parser.get()
    known = {*declared, *_MONAI_KEYS, *referenced_names(config), workflow.run_id}
    for name in config.keys() - known:
        raise UserError(f"There is no setting '{name}'. {nearest_hint(name, declared)}")
    if workflow.run_id not in config:
        steps = [name for name, value in declared.items() if name == "run" or value == "%run"]
        raise UserError(f"This config cannot run '{workflow.run_id}'; it runs '{steps[-1]}'.")


def _refuse_unknown_arguments(value: Any) -> None:
    target = value.get("_target_") if isinstance(value, dict) else None
    if isinstance(target, str) and "." in target and not is_wiring(target):
        component = locate(target)
        if not callable(component):
            raise UserError(f"The config's component '{target}' cannot be imported.")
        parameters = inspect.signature(component).parameters
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
            for name in value.keys() - parameters.keys() - ConfigComponent.non_arg_keys:
                raise UserError(f"{target} has no setting '{name}'. {nearest_hint(name, parameters)}")
    for child in _children(value):
        _refuse_unknown_arguments(child)


def _typed_flags(arguments: list[str]) -> dict[str, str]:
    flags = {}
    for argument, following in zip(arguments, [*arguments[1:], ""], strict=False):
        flag, equals, attached = argument.partition("=")
        if flag.startswith("--"):
            flags[flag[2:].replace("-", "_")] = attached if equals else following
    return flags


def _path(name: str, value: Any, typed: str | None) -> Any:
    """The path as it was typed: Fire reads `2024_01` as a number and cuts at `#`, and MONAI turns `#` into `::`."""
    if value is None or is_wiring(value):
        return value
    if isinstance(value, bool):
        raise UserError(f"--{name} needs a path.")
    text = str(value).replace("::", "#") if typed is None else typed
    if text in ("null", ""):
        return None
    path = Path(text).expanduser()
    return path if "#" in str(path) else str(path)  # MONAI rewrites strings only


def _checked(name: str, value: Any, default: Any) -> Any:
    """`value` in the type of the declared default. Fire passes `false` on as a string, which would count as true."""
    if isinstance(value, str):
        value = _WORDS.get(value.lower(), value)
    if isinstance(value, tuple):
        value = list(value)

    def refuse(expected: str) -> UserError:
        return UserError(f"The setting '{name}' must be {expected}, not {value!r}.")

    if name in _MAPPING_SETTINGS and value is not None:
        if not isinstance(value, dict):
            raise refuse("""a mapping such as '{"name": "value"}'""")
        return {str(key): item for key, item in value.items()}
    if isinstance(default, bool) or name in _LEARNED_SWITCHES:
        if value not in (True, False):
            raise refuse("true or false")
        return bool(value)
    if isinstance(default, int | float):
        whole = isinstance(default, int)
        low, high = _RANGES.get(name, (min(default, 1) if whole else 0, math.inf))
        if isinstance(value, bool) or not isinstance(value, int if whole else int | float) or not low <= value <= high:
            bounds = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
            raise refuse(f"a {'whole ' * whole}number {bounds}")
    elif isinstance(default, str) and not is_wiring(default) and not isinstance(value, str | None):
        raise refuse("a word")
    return value


def _adopt_settings_of_weights(parser: ConfigParser, declared: dict[str, Any], given: set[str]) -> None:
    """Weights given by `ckpt_path` bring the settings that they were trained with, unless the user set others."""
    weights = parser.get("ckpt_path")
    provenance = read_provenance(Path(weights)) if weights and not is_wiring(weights) else None
    if not provenance or provenance.bundle != parser.get("_meta_::bundle"):
        return
    if "train" in declared:
        given = given | {*_LEARNED_SWITCHES, "modalities"}  # when fine-tuning, the new data decides these
    elif provenance.preprocessing not in (None, component_names(parser["preprocessing"])):
        raise UserError(f"{weights} was trained with other preprocessing. Use the configs of the run that made it.")
    unset = [name for name in provenance.settings if name in declared.keys() - given and parser[name] == declared[name]]
    if adopted := {name: provenance.settings[name] for name in unset if provenance.settings[name] != parser[name]}:
        logger.info("From the weights: %s.", ", ".join(f"{name} {value}" for name, value in adopted.items()))
        parser.update(adopted)
