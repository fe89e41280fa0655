"""Build hook that ships every folder of bundles/, so that a new bundle needs no edit here."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

BUNDLE_PARTS = ("configs", "docs", "models", "LICENSE")


class BundlesHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        for metadata in sorted(Path(self.root).glob("bundles/*/configs/metadata.json")):
            bundle = metadata.parents[1]
            if version == "editable":
                self.build_config.dev_mode_dirs.append(f"bundles/{bundle.name}")
                continue
            build_data["force_include"][str(bundle / bundle.name)] = bundle.name
            for part in BUNDLE_PARTS:
                build_data["force_include"][str(bundle / part)] = f"{bundle.name}/{part}"
