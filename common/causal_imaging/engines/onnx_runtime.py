"""Handing a network's passes to ONNX Runtime, which is quicker than PyTorch on a CPU, once there is enough work."""

import logging
import threading
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from operator import is_
from typing import Any

import numpy as np
import torch
from threadpoolctl import ThreadpoolController
from torch import Tensor, nn
from torch.nn.modules import module as torch_modules

from causal_imaging.networks.contract import CaseNetwork, Tensors, run_network
from causal_imaging.networks.onnx import onnx_graph, onnx_session

logger = logging.getLogger(__name__)

# By then, a conversion would about have paid for itself. Work is counted, not timed, so that runs repeat exactly.
PIXELS_BEFORE_CONVERTING = 640 * 160**2
_PICTURES_A_PASS = 10  # a pass counts as this many more, since most of the gain is on PyTorch's overhead

_MOST_GRAPHS = 4  # each holds a copy of the weights
_TOLERANCE = 1e-3  # single precision differs by about 1e-5 between runtimes
_TRACEABLE_PACKAGES = {"torch", "timm", "monai", "causal_imaging"}
_CONVERTING = threading.Lock()  # PyTorch's exporter has global state


@cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")


def _torch_threads(count: int) -> AbstractContextManager[Any]:
    """For the calling thread alone, which `torch.set_num_threads` is not."""
    return _openmp().limit(limits=count)


class OnnxNetwork(CaseNetwork):
    """Stands in for `network`, and gives its outputs.

    PyTorch runs it until inputs of one shape have come often enough. It also does for as long as the network has hooks,
    is training, or holds code that is not known to be `traceable`, and where the conversion fails or differs.
    """

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network
        self.graphs: dict[Hashable, _Graph | None] = {}
        self._pixels: Counter[Hashable] = Counter()
        self._due: set[Hashable] = set()
        self._converted: _State | None = None
        self._caller = threading.local()

    @property
    def reads_prompts(self) -> bool:  # type: ignore[override]
        return getattr(self.network, "reads_prompts", False)

    @contextmanager
    def for_a_batch(self) -> Iterator["OnnxNetwork"]:
        """The graphs of a network that has changed since are dropped.

        Beside a graph, PyTorch keeps to one thread. Its idle ones spin, which would cost the runtime all that it gains.
        """
        if (converted := self._converted) and converted != _State(self.network):
            self.graphs, self._pixels, self._converted = {}, Counter(), None
        self._due = {shapes for shapes, seen in list(self._pixels.items()) if seen >= PIXELS_BEFORE_CONVERTING}
        self._caller.threads = torch.get_num_threads()
        with _torch_threads(1 if any(self.graphs.values()) else self._caller.threads):
            yield self

    def forward_cases(self, batch: Mapping[str, Tensor]) -> Tensors:
        threads = self._caller.threads  # a graph keeps the count that it was made with
        shapes = threads, *((key, value.shape[1:], value.dtype) for key, value in batch.items())
        if graph := self.graphs.get(shapes):
            return graph(batch)
        with _torch_threads(threads):
            return self._in_pytorch(batch, shapes)

    def _in_pytorch(self, batch: Mapping[str, Tensor], shapes: Hashable) -> Tensors:
        outputs, picture = run_network(self.network, batch), next(iter(batch.values()))
        self._pixels[shapes] += (len(picture) + _PICTURES_A_PASS) * picture.shape[-2:].numel()
        if shapes in self._due and not _is_traceable(self.network):
            self._pixels[shapes] = 0  # its hooks may be gone by the next time
        elif shapes in self._due:
            with _CONVERTING:
                if shapes not in self.graphs and len(self.graphs) < _MOST_GRAPHS:
                    state = self._converted or _State(self.network)
                    graph = self._convert(batch, outputs)
                    if state == _State(self.network):  # another thread may have loaded weights meanwhile
                        self.graphs[shapes] = graph
                        self._converted = state
        return outputs

    def _convert(self, batch: Mapping[str, Tensor], expected: Tensors) -> "_Graph | None":
        try:
            graph = _Graph(self.network, batch, list(expected))
            for name, found in graph({key: value[-1:] for key, value in batch.items()}).items():
                torch.testing.assert_close(found, expected[name][-1:], rtol=_TOLERANCE, atol=_TOLERANCE)
        except Exception as error:  # the exporter and the runtime have many error types, and PyTorch still answers
            logger.warning("Predicting without ONNX Runtime: %s", str(error).strip().partition("\n")[0])
            return None
        return graph


class _Graph:
    """It takes one picture at a time, so no batch size is traced into it, and the cores can each take their own."""

    def __init__(self, network: nn.Module, batch: Mapping[str, Tensor], output_names: list[str]) -> None:
        example = {key: value[:1].flip(-1) for key, value in batch.items()}  # not the case that it is checked on
        content = onnx_graph(_Pass(network, list(batch)), example, output_names)
        self.output_names, self.threads = output_names, torch.get_num_threads()
        self.on_one_core = onnx_session(content, threads=1)
        self.on_all_cores = onnx_session(content, self.threads) if self.threads > 1 else self.on_one_core
        self.input_names = [each.name for each in self.on_one_core.get_inputs()]

    def __call__(self, batch: Mapping[str, Tensor]) -> Tensors:
        columns = [batch[name].contiguous().numpy()[:, None] for name in self.input_names]
        rows = [dict(zip(self.input_names, row, strict=True)) for row in zip(*columns, strict=True)]
        if 1 < self.threads <= len(rows):
            with ThreadPoolExecutor(self.threads) as pool:
                outputs = list(pool.map(lambda row: self.on_one_core.run(None, row), rows))
        else:
            outputs = [self.on_all_cores.run(None, row) for row in rows]
        joined = (torch.from_numpy(np.concatenate(parts)) for parts in zip(*outputs, strict=True))
        return dict(zip(self.output_names, joined, strict=True))


class _Pass(nn.Module):
    def __init__(self, network: nn.Module, input_names: list[str]) -> None:
        super().__init__()
        self.network, self.input_names, self.training = network, input_names, False

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(run_network(self.network, dict(zip(self.input_names, inputs, strict=True))).values())


class _State:
    """What a network's outputs depend on: its modules, their attributes and hooks, and the values of its tensors."""

    def __init__(self, network: nn.Module) -> None:
        self.objects: list[Any] = _global_hooks()
        modules = [network]
        for module in modules:
            modules += (child for child in module._modules.values() if child is not None)
            self.objects += vars(module).values()
            for held in (module._modules, module._parameters, module._buffers):
                self.objects += held.values()
            self.objects += _hooks(module)
        tensors = [each for each in self.objects if isinstance(each, Tensor)]
        # PyTorch counts no write through `.data` or in inference mode, so each row is summed too.
        self.writes = [(each.data_ptr(), each.is_inference() or each._version) for each in tensors]
        with _torch_threads(1):  # a sum's rounding depends on them
            self.sums = [each.sum(tuple(range(1, each.ndim))) if each.ndim > 1 else each.clone() for each in tensors]

    def __eq__(self, other: Any) -> bool:
        is_same = len(self.objects) == len(other.objects) and all(map(is_, self.objects, other.objects))
        return is_same and self.writes == other.writes and all(map(_are_equal, self.sums, other.sums))


def _are_equal(first: Tensor, second: Tensor) -> bool:
    return torch.equal(first, second) or torch.equal(first.nan_to_num(), second.nan_to_num())


def _hooks(module: nn.Module) -> list[Any]:
    return [*module._forward_pre_hooks.values(), *module._forward_hooks.values()]


def _global_hooks() -> list[Any]:
    return [*torch_modules._global_forward_pre_hooks.values(), *torch_modules._global_forward_hooks.values()]


def _is_traceable(network: nn.Module) -> bool:
    """A trace runs no Python again, so it would miss a branch on a scan's values, and any side effect."""
    modules = list(network.modules())
    kinds = {type(module) for module in modules}
    known = _TRACEABLE_PACKAGES | {_package(kind) for kind in kinds if vars(kind).get("traceable")}
    is_altered = any(each.training or _hooks(each) or {"forward", "forward_cases"} & {*vars(each)} for each in modules)
    return {*map(_package, kinds)} <= known and not is_altered and not _global_hooks()


def _package(kind: type) -> str:
    return kind.__module__.partition(".")[0]
