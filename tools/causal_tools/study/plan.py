"""A bundle's `configs/studies.json`: its ablation tables and shift variants, so that no study names a bundle."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from pydoc import locate
from typing import Any

from causal_imaging.errors import UserError
from causal_tools.study.options import Names, chosen


@dataclass(frozen=True)
class Variant:
    """A row of a table: settings of the train config, the paper's score in percent, and a gloss on its name."""

    name: str
    settings: Mapping[str, Any] = field(default_factory=dict)
    published: float | None = None
    meaning: str | None = None


@dataclass(frozen=True)
class Variants:
    """Attributes:
    reference: the row that the others are tested against.
    maps: the caption of a figure with each row's maps, where one is wanted.
    confounders: for `shift`, those to plant by default.
    """

    title: str
    rows: tuple[Variant, ...]
    reference: str
    maps: str | None = None
    needs_clips: bool = False
    confounders: tuple[str, ...] = ()


@dataclass(frozen=True)
class Plan:
    """Attributes:
    metrics: the tables' columns. The tests are on the first.
    published: what the rows' published scores measure.
    probe: (network, batches of held-out cases) to figures by name.
    maps: (network, batch) to one map per case.
    """

    metrics: tuple[str, ...]
    tables: Mapping[str, Variants] = field(default_factory=dict)
    shift: Variants | None = None
    published: str = ""
    probe: Callable[..., dict[str, float]] | None = None
    maps: Callable[..., Any] | None = None


def read_plan(bundle: Path, file: str | None = None) -> Plan:
    path = Path(str(file)) if file else bundle / "configs" / "studies.json"
    try:
        record = json.loads(path.read_bytes())
        record["tables"] = {name: _variants(**table) for name, table in record.get("tables", {}).items()}
        record["shift"] = _variants(**record["shift"]) if "shift" in record else None
        hooks = {name: _hook(record[name]) for name in ("probe", "maps") if name in record}
        return Plan(**record | hooks | {"metrics": tuple(record["metrics"])})
    except (OSError, ValueError, TypeError, KeyError, AttributeError) as error:
        raise UserError(f"Cannot read the plan {path}: {error}. Correct it, or give another in --plan.") from error


def _variants(rows: list[dict[str, Any]], settings: Mapping[str, Any] | None = None, **table: Any) -> Variants:
    variants = [replace(v, settings={**(settings or {}), **v.settings}) for v in (Variant(**row) for row in rows)]
    names = [variant.name for variant in variants]
    if len(set(names)) < len(names) or table["reference"] not in names:
        raise ValueError(f"the rows of '{table['title']}' need different names, of which one is the reference")
    return Variants(rows=tuple(variants), **table)


def _hook(name: str) -> Any:
    if not callable(function := locate(name)):
        raise ValueError(f"'{name}' cannot be imported")
    return function


def with_rows(tables: Mapping[str, Variants], rows: Names) -> dict[str, Variants]:
    """The tables cut down to the rows asked for. Each keeps its reference."""
    wanted = chosen("rows", rows, dict.fromkeys(row.name for table in tables.values() for row in table.rows))
    return {
        name: replace(table, rows=tuple(row for row in table.rows if row.name in (*wanted, table.reference)))
        for name, table in tables.items()
        if any(row.name in wanted for row in table.rows)
    }
