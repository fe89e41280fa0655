"""Timing whole commands and warm calls. It does not load PyTorch, whose memory a child process would start from."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median

from causal_imaging.errors import UserError

BUNDLE_RUN = ("-m", "monai.bundle", "run", "--config_file")
_WARM_SECONDS, _WARM_CALLS = 10, 40


@dataclass(frozen=True)
class Finished:
    seconds: float
    peak_megabytes: float | None
    last_line: str


def _wait(process: subprocess.Popen[bytes]) -> tuple[int, float | None]:
    """The exit status, and the peak memory in megabytes, which Python on Windows does not report."""
    if not hasattr(os, "wait4"):
        return process.wait(), None
    _, status, usage = os.wait4(process.pid, 0)
    return status, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def run_python(*arguments: object, **settings: object) -> Finished:
    """Run a Python process to its end."""
    command = [sys.executable, *map(str, arguments), *(f"--{name}={value}" for name, value in settings.items())]
    started = time.perf_counter()
    with (
        tempfile.TemporaryFile("w+") as output,
        tempfile.TemporaryFile("w+") as errors,
        subprocess.Popen(command, stdout=output, stderr=errors) as process,
    ):
        status, peak_megabytes = _wait(process)
        seconds, log = time.perf_counter() - started, errors if status else output
        log.seek(0)
        last_line = "".join(log.read().splitlines()[-1:])
    if status:
        raise UserError(f"The benchmark's `python {' '.join(map(str, arguments))}` failed: {last_line}")
    return Finished(seconds, peak_megabytes, last_line)


def warm_milliseconds[T](call: Callable[[T], object], inputs: Sequence[T]) -> float:
    """The median of up to 40 calls, or of those that start within ten seconds, after twice as many to warm up."""
    for _ in range(2):  # with one look a scan, ONNX Runtime takes over after about 60
        _seconds_of_calls(call, inputs[::-1])
    return 1000 * median(_seconds_of_calls(call, inputs))


def _seconds_of_calls[T](call: Callable[[T], object], inputs: Sequence[T]) -> list[float]:
    spread = inputs[:: max(1, len(inputs) // _WARM_CALLS)]  # a table may list one diagnosis after another
    times: list[float] = []
    while len(times) < _WARM_CALLS and sum(times) < _WARM_SECONDS:
        started = time.perf_counter()
        call(spread[len(times) % len(spread)])
        times.append(time.perf_counter() - started)
    return times
