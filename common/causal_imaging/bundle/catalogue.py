"""Bundles by name or folder. Imports nothing heavy."""

import json
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from causal_imaging.errors import UserError, nearest_hint

_METADATA = "configs/metadata.json"


def installed_bundles() -> dict[str, Path]:
    """The bundles that came with this library: beside it in a wheel, under bundles/ in a checkout."""
    library = Path(__file__).resolve().parents[1]
    candidates = [*library.parent.glob(f"*/{_METADATA}"), *library.parents[1].glob(f"bundles/*/{_METADATA}")]
    folders = [metadata.parents[1] for metadata in sorted(candidates)]
    return {folder.name: folder for folder in folders if _is_named_for_itself(folder) and find_spec(folder.name)}


def _is_named_for_itself(folder: Path) -> bool:
    """Other packages beside the library may have a file of that name too."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        return folder.name.isidentifier() and json.loads((folder / _METADATA).read_bytes())["bundle"] == folder.name
    return False


def bundle_folder(bundle: str | Path) -> Path:
    """A folder that holds a bundle, else the installed bundle of that name."""
    folder = Path(bundle).expanduser()
    if (folder / _METADATA).is_file():
        return folder.resolve()
    installed = installed_bundles()
    if str(bundle) in installed:
        return installed[str(bundle)]
    hint = nearest_hint(str(bundle), installed)
    raise UserError(f"'{bundle}' is neither a folder with {_METADATA} nor an installed bundle. {hint}")
