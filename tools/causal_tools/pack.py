"""`causal-imaging pack`."""

import hashlib
import io
import json
import logging
import re
import zipfile
from collections.abc import Iterator
from importlib.metadata import distributions
from importlib.util import find_spec
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

import causal_imaging
from causal_imaging.bundle.catalogue import bundle_folder, installed_bundles
from causal_imaging.bundle.configs import Configs
from causal_imaging.bundle.settings import CONFIGS, INFERENCE
from causal_imaging.bundle.wiring import is_wiring
from causal_imaging.cases.provenance import FORMAT_VERSION, read_provenance
from causal_imaging.engines.weights import WEIGHTS, store
from causal_imaging.errors import UserError
from causal_imaging.io.files.atomic import write_text

logger = logging.getLogger(__name__)

_LIBRARY = Path(causal_imaging.__file__).parent
_CARD = "docs/README.md"
# Only these are taken: a run's reports, tables and validation masks show and name its scans.
_PLAIN_FILES = (WEIGHTS, _CARD, "docs/data_license.txt", "configs/logging.conf", "LICENSE")
_CODE_SUFFIXES = (".py", ".typed", ".html", ".json")
# The code's licence does not settle that of the weights, which follows their data.
_HUB_HEADER = "---\nlibrary_name: monai\nlicense: other\ntags:\n- monai\n- medical\n---\n\n"
_FIXED_TIME = (1980, 1, 1, 0, 0, 0)  # the same bundle always gives the same checksum

# MONAI puts a bundle's folder on the path only after `initialize`, and none of the packed code can be imported before
# that, so this is an expression. Where the library is in use already, the packed copy must not mix with it.
_FIND_CODE = (
    "$(lambda sys, stack: sys.path.insert(len(sys.path) if 'causal_imaging' in sys.modules else 0, next("
    "str(owner.config_root_path.resolve().parent) for owner in (call.frame.f_locals.get('self') for call in stack) "
    "if isinstance(owner, monai.bundle.ConfigWorkflow))))(__import__('sys'), __import__('inspect').stack(0))"
)


def pack(bundle: str, output_dir: str = "dist", name: str | None = None, version: str | None = None) -> None:
    """Zip a bundle with the code that it needs, as NAME_vVERSION.zip, and write its SHA-256 checksum beside it.

    Args:
        bundle: an installed bundle's name, or a bundle's folder.
        output_dir: where the zip goes.
        name: of the zip and its one folder; by default that of the bundle's folder.
        version: such as 1.0.0; by default the one in the bundle's metadata.
    """
    folder = bundle_folder(bundle)
    configs = {file.name: _read_config(file) for file in sorted((folder / "configs").glob("*.json"))}
    metadata = configs["metadata.json"]
    name, version = str(name or folder.name), str(version or metadata.get("version"))
    if not re.fullmatch(r"\w[\w-]*", name):
        raise UserError(f"'{name}' cannot name a packed bundle. Give a --name of letters, digits, '_' and '-'.")
    if not re.fullmatch(r"\d+\.\d+\.\d+", version):
        raise UserError(f"'{version}' is not a bundle's version. Give three numbers, such as --version 1.0.0.")
    for file, config in configs.items():
        _refuse_paths(folder / "configs" / file, config)
    causal_imaging.load(folder, device="cpu")  # refuses weights that are missing or do not fit

    source, is_old = Configs.of(folder), metadata.get("format_version", 1) < FORMAT_VERSION
    if is_old:
        configs |= {file: source.stored(source.read(file), file) for file in CONFIGS}
        metadata["network_data_format"] = source.network_format(configs[INFERENCE])
    requirements = _requirements()
    metadata["format_version"] = FORMAT_VERSION
    metadata["version"] = version
    metadata["changelog"] = {version: "Packed with causal-imaging."} | metadata.get("changelog", {})
    metadata["required_packages_version"] = _installed_versions(requirements)
    files = {file: (folder / file).read_bytes() for file in _PLAIN_FILES if (folder / file).is_file()}
    files |= {f"configs/{file}": _packed_config(config) for file, config in configs.items()}
    files |= {"README.md": _HUB_HEADER.encode() + files.get(_CARD, b""), "requirements.txt": requirements.encode()}
    if read_provenance(folder / WEIGHTS):
        files["models/model.json"] = (folder / "models/model.json").read_bytes()
    files |= dict(_code(folder, source, configs, is_old))
    for file in () if source.is_whole else (*CONFIGS, "metadata.json"):  # what a run's configs inherit from
        files.setdefault(f"{source.bundle}/configs/{file}", Path(str(source.installed.folder), file).read_bytes())

    content, path = _zipped(name, files), Path(output_dir).expanduser() / f"{name}_v{version}.zip"
    store(path, content)
    write_text(path.with_name(f"{path.name}.sha256"), f"{hashlib.sha256(content).hexdigest()}  {path.name}\n")
    logger.info("Wrote %s (%.1f MB) and its checksum. To fetch it:", path, len(content) / 1e6)
    logger.info("  python -m monai.bundle download --name %s --url %s --bundle_dir .", name, path.resolve().as_uri())


def _read_config(file: Path) -> dict[str, Any]:
    try:
        return json.loads(file.read_bytes())
    except ValueError as error:
        raise UserError(f"{file} is not valid JSON: {error}.") from error


def _texts(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """Every string in a config, with the key that it stands under."""
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, dict | list):
        for child_key, child in value.items() if isinstance(value, dict) else ((key, item) for item in value):
            yield from _texts(child, child_key)


def _refuse_paths(file: Path, config: dict[str, Any]) -> None:
    for key, text in _texts(config):
        is_absolute = PurePosixPath(text).is_absolute() or PureWindowsPath(text).is_absolute() or text.startswith("~")
        if is_absolute or (key in ("dataset_dir", "cases", "ckpt_path") and not is_wiring(text)):
            raise UserError(f"'{key}' in {file} is a path of this machine. Remove it before packing.")


def _packed_config(config: dict[str, Any]) -> bytes:
    if "initialize" in config:
        config = config | {"initialize": [_FIND_CODE, *(step for step in config["initialize"] if step != _FIND_CODE)]}
    return json.dumps(config, indent=2).encode() + b"\n"


def _requirements() -> str:
    """The list lies inside an installed library, and at the top of a checkout."""
    files = (folder / "requirements.txt" for folder in (_LIBRARY, _LIBRARY.parents[1]))
    return next(filter(Path.is_file, files)).read_text(encoding="utf-8")


def _installed_versions(requirements: str) -> dict[str, str]:
    names = [name for name in re.findall(r"^[\w.-]+", requirements, re.M) if name not in ("monai", "torch", "numpy")]
    return {name: installed.version for name in names for installed in distributions(name=name)}


def _code(folder: Path, bundle: Configs, configs: dict[str, Any], is_old: bool) -> Iterator[tuple[str, bytes]]:
    """The packages that the configs name: the bundle's own copies where it has them, else the installed ones."""
    run = [config for name, config in configs.items() if not name.endswith("studies.json")]  # the studies read that
    texts = _texts([*run, *map(bundle.read, CONFIGS)])
    named = {text.partition(".")[0] for key, text in texts if key == "_target_" and "." in text}
    ours = {_LIBRARY.name, *installed_bundles()}
    for package in sorted(named.union([bundle.bundle] if bundle.package else []) - {"monai", "torch", "ignite"}):
        if (folder / package / "__init__.py").is_file() and not (is_old and package in ours):  # those are outdated
            source = folder / package
        elif package in (*ours, bundle.bundle) and (spec := find_spec(package)):
            source = Path(str(spec.origin)).parent
        else:
            logger.warning("The configs use '%s', which is not packed: the bundle's users must install it.", package)
            continue
        for file in source.rglob("*"):
            if file.suffix in _CODE_SUFFIXES:
                yield f"{package}/{file.relative_to(source).as_posix()}", file.read_bytes()


def _zipped(top: str, files: dict[str, bytes]) -> bytes:
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for file, data in sorted(files.items()):
            entry = zipfile.ZipInfo(f"{top}/{file}", _FIXED_TIME)
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, data, zipfile.ZIP_DEFLATED)
    return content.getvalue()
