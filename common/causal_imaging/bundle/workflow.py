"""Finding the bundle whose config is being run.

MONAI never tells a config where it lies, and the installed package's folder would give a trained run the shipped
weights. So this looks up the call stack, which leans on MONAI's internals; tests pin it.
"""

import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from monai.bundle import ConfigParser, ConfigWorkflow

from causal_imaging.errors import UserError


def _callers() -> Iterator[Any]:
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_code.co_varnames[:1] == ("self",):
            yield frame.f_locals.get("self")


def current_workflow() -> ConfigWorkflow:
    """The workflow that owns the parser which is resolving the calling component."""
    parser = next((caller for caller in _callers() if isinstance(caller, ConfigParser)), None)
    for caller in _callers():
        if isinstance(caller, ConfigWorkflow) and vars(caller).get("parser") is parser:
            return caller
    raise UserError("This command does not tell the bundle where it lies: add --bundle_root with the bundle's folder.")


def find_root() -> str:
    return str(Path(current_workflow().config_root_path).resolve().parent)
