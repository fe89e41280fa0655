"""A training run's config, as the three configs of the bundle that it becomes."""

import copy
import json
from pathlib import Path
from typing import Any

from monai.bundle import ConfigParser

from causal_imaging.bundle.settings import PATH_SETTINGS, TRACKING_KEYS, declared_settings, is_wiring, referenced_names
from causal_imaging.bundle.workflow import current_workflow

Config = dict[str, Any]

# These, and all that they refer to, decide what a scan's result is. The three configs must agree on them.
MODEL_KEYS = ("network_def", "reader", "preprocessing", "inferer", "postprocessing")
# These belong to one machine or one data set, so a stored bundle has their defaults.
_LOCAL_SETTINGS = (*PATH_SETTINGS, "columns", "split", "device", "cache_gb", "initialize")
_FREE_ON_RESUMING = ("report_cases", "val_interval", "compile")


class Recipe:
    """Captures the config that is being run, with its overlays and overrides.

    Settings that the config learns from the data, through `$@cohort…` expressions, are stored as their values.
    """

    def __init__(self) -> None:
        workflow = current_workflow()
        parser = workflow.parser
        self.configs_folder = Path(workflow.config_root_path).resolve()
        self.metadata: Config = copy.deepcopy(parser["_meta_"])
        self.fine_tunes = bool(parser.get("ckpt_path"))
        declared = declared_settings(workflow, "train.json")
        config = {name: value for name, value in parser.get().items() if name not in {"_meta_", *TRACKING_KEYS}}
        config |= {name: declared.get(name) for name in _LOCAL_SETTINGS if name in config}
        config |= {name: None for name in PATH_SETTINGS if _is_absolute(config.get(name))}
        for name, value in config.items():
            if isinstance(value, str) and "cohort" in referenced_names(value):
                config[name] = parser.get_parsed_content(name)
        self.train: Config = _without_tracking(config)

    def model_names(self) -> list[str]:
        names, unvisited = set(), set(MODEL_KEYS)
        while unvisited:
            names |= unvisited
            unvisited = referenced_names([self.train[name] for name in unvisited]) - names - set(_LOCAL_SETTINGS)
        return [name for name in self.train if name in names or name in ("diagnoses", "imports")]

    def settings(self, names: list[str] | None = None) -> Config:
        """The plain settings among `names`, or among all keys."""
        values = {name: self.train[name] for name in names or self.train if name not in _LOCAL_SETTINGS}
        return {name: value for name, value in values.items() if not _holds_wiring(value)}

    def identity(self) -> dict[str, str]:
        """What must stay the same for a run to be resumed."""
        values = self.train | {"ckpt_path": self.fine_tunes}
        return {name: json.dumps(v, sort_keys=True) for name, v in values.items() if name not in _FREE_ON_RESUMING}

    def configs(self) -> dict[str, Config]:
        """By file name: every JSON config of the source bundle, with the model as it was trained."""
        configs = {file.name: ConfigParser.load_config_file(file) for file in self.configs_folder.glob("*.json")}
        model = {name: self.train[name] for name in self.model_names()}
        trained = {name: configs[name] | model for name in ("evaluate.json", "inference.json")}
        return configs | trained | {"train.json": self.train}


def _is_absolute(path: Any) -> bool:
    return isinstance(path, str) and Path(path).expanduser().is_absolute()


def _holds_wiring(value: Any) -> bool:
    children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return is_wiring(value) or any(map(_holds_wiring, children))


def _without_tracking(value: Any) -> Any:
    """A copy without the handlers that `--tracking` added, which name this machine's folders."""
    if isinstance(value, dict):
        return {key: _without_tracking(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_tracking(item) for item in value if "tracking_uri" not in referenced_names(item)]
    return value
