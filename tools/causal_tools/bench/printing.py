"""A benchmark's table, with the hardware that it ran on."""

import os
import platform
from collections.abc import Sequence

Rows = Sequence[Sequence[object]]


def hardware_line(gpu: str | None) -> str:
    return f"Hardware: {gpu or f'{os.cpu_count()} {platform.machine()} CPU cores'}."


def markdown_table(rows: Rows) -> str:
    """The first row is the header."""
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in [rows[0], ["---"] * len(rows[0]), *rows[1:]])


def print_table(rows: Rows, gpu: str | None = None) -> None:
    print(f"\n{hardware_line(gpu)} The data is synthetic.\n\n{markdown_table(rows)}")
