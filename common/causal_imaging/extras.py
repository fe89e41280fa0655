"""Optional dependencies, and how to get one that is missing."""

import shlex
from importlib.metadata import distributions
from importlib.util import find_spec

from causal_imaging.errors import UserError


def require_extra(module_name: str, extra_name: str) -> None:
    """Refuse to go on without the top-level module `module_name`, which the extra `extra_name` brings."""
    if find_spec(module_name) is None:
        command = shlex.join(["pip", "install", *(_packages_of(extra_name) or [module_name])])
        raise UserError(f"This needs {module_name}, from the extra '{extra_name}'. Install it with: {command}")


def _packages_of(extra_name: str) -> list[str]:
    """As the installed project declares them. A packed bundle has the code but no such record."""
    declared = (
        line.partition(";") for project in distributions(name="causal-imaging") for line in project.requires or ()
    )
    return sorted({package.strip() for package, _, marker in declared if extra_name in shlex.split(marker)})
