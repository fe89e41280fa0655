"""Freed memory is kept while an engine runs, and no longer."""

import platform
import resource
from pathlib import Path

import pytest
import torch

from causal_imaging.engines.memory import reusing_memory

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc is tuned")

CPU, BLOCK = torch.device("cpu"), 2**28


def resident():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def kept_after_freeing():
    before = resident()
    torch.ones(BLOCK, dtype=torch.uint8)
    return resident() - before > BLOCK / 2


def test_memory_is_kept_until_the_outermost_engine_ends_even_in_an_error():
    with pytest.raises(KeyboardInterrupt), reusing_memory(CPU):
        with reusing_memory(CPU):
            pass
        assert kept_after_freeing()
        held = resident()
        raise KeyboardInterrupt
    assert held - resident() > BLOCK / 2
    with reusing_memory(CPU):
        assert kept_after_freeing()
