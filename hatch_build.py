"""Build hook that ships every folder of bundles/, so that a new bundle needs no edit here."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# In a wheel, a bundle's package is also its folder. Exports and other leftovers in a checkout's bundle stay out.
BUNDLE_FILES = ("configs/*.json", "configs/*.conf", "docs/*.*", "models/model.pt", "models/model.json", "LICENSE")


class BundlesHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        bundles = [metadata.parents[1] for metadata in sorted(root.glob("bundles/*/configs/metadata.json"))]
        if version == "editable":
            self.build_config.dev_mode_dirs.extend(f"bundles/{bundle.name}" for bundle in bundles)
            return
        included = build_data["force_include"]
        included[str(root / "requirements.txt")] = "causal_imaging/requirements.txt"  # for packed bundles
        for bundle in bundles:
            included[str(bundle / bundle.name)] = bundle.name
            for file in (file for pattern in BUNDLE_FILES for file in bundle.glob(pattern)):
                included[str(file)] = file.relative_to(bundle.parent).as_posix()
