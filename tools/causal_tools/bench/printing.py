"""A benchmark's table, with the hardware that it ran on."""

import os
import platform
from collections.abc import Sequence


def print_table(rows: Sequence[Sequence[object]], hardware: str | None = None) -> None:
    """The first row is the header. The result is Markdown."""
    print(f"\nHardware: {hardware or f'{os.cpu_count()} {platform.machine()} CPU cores'}. The data is synthetic.\n")
    for row in [rows[0], ["---"] * len(rows[0]), *rows[1:]]:
        print("|", " | ".join(map(str, row)), "|")
