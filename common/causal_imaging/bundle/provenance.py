"""`model.json`: what a set of weights was trained with and on. It holds no scan, name or path."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from causal_imaging.cases.duplicates import seen_before
from causal_imaging.errors import UserError
from causal_imaging.io.atomic import write_text

FORMAT_VERSION = 1
"""The version of stored bundles, weights and checkpoints."""


@dataclass(frozen=True)
class Provenance:
    """Attributes:
    bundle: the bundle that was trained, such as "mambo_net".
    settings: those that shape the network and its input.
    fingerprints: per split, the hexadecimal fingerprints of the pictures, to recognise them in an evaluation.
    preprocessing: the names of its components.
    is_complete: False after fine-tuning from weights whose training cases are not known.
    """

    bundle: str
    weights_sha256: str
    settings: dict[str, Any]
    versions: dict[str, str]
    fingerprints: dict[str, list[str]]
    preprocessing: list[str] | None = None
    is_complete: bool = True
    format_version: int = FORMAT_VERSION

    def has_seen(self, fingerprints: Sequence[bytes], split: str) -> NDArray[np.bool_]:
        return seen_before(fingerprints, [bytes.fromhex(known) for known in self.fingerprints[split]])


def require_known_format(version: int, path: Path) -> None:
    if version > FORMAT_VERSION:
        raise UserError(f"{path} has format {version}, from a newer causal-imaging. Upgrade causal-imaging to open it.")


def write_provenance(weights: Path, provenance: Provenance) -> None:
    write_text(weights.with_suffix(".json"), json.dumps(asdict(provenance), indent=1) + "\n")


def read_provenance(weights: Path) -> Provenance | None:
    """The record beside `weights`; None where there is none, or where it describes other weights."""
    path = weights.with_suffix(".json")
    if not (path.is_file() and weights.is_file()):
        return None
    try:
        record = json.loads(path.read_bytes())
        require_known_format(record["format_version"], path)
        provenance = Provenance(**record)
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is damaged. Restore it, or delete it to use the weights without it.") from error
    with weights.open("rb") as file:
        return provenance if hashlib.file_digest(file, "sha256").hexdigest() == provenance.weights_sha256 else None
