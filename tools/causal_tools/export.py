"""`causal-imaging export`."""

import io
import json
import logging
import os
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from causal_imaging.bundle.catalogue import bundle_folder
from causal_imaging.bundle.weights import store
from causal_imaging.errors import UserError, nearest_hint
from causal_imaging.extras import require_extra
from causal_imaging.io.atomic import write_text
from causal_imaging.networks.contract import Tensors, example_batch
from causal_imaging.networks.tracing import quiet_tracing, trace
from causal_imaging.predictor import Predictor
from causal_imaging.transforms.resize import kept_size
from causal_tools.export_description import describe

logger = logging.getLogger(__name__)

_OPSET = 18
_TOLERANCE = 2e-3  # on logits; single precision differs by about 1e-5 between runtimes

Runner = Callable[[Tensors], Sequence[Any]]


class WholeModel(nn.Module):
    """The network inside its inferer, with tensors for inputs and outputs."""

    def __init__(self, predictor: Predictor, input_names: Sequence[str]) -> None:
        super().__init__()
        self.network, self.inferer, self.input_names = predictor.network, predictor.inferer, input_names

    def named_outputs(self, batch: Tensors) -> Tensors:
        outputs = self.inferer(batch, self.network)
        if "class_logits" in outputs:
            outputs["class_probabilities"] = outputs["class_logits"].softmax(1)
        return outputs

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.named_outputs(dict(zip(self.input_names, inputs, strict=True))).values())


def _as_onnx(model: WholeModel, inputs: Tensors, output_names: list[str]) -> tuple[bytes, Runner]:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    content: Any = io.BytesIO()
    with quiet_tracing():
        torch.onnx.export(
            model,
            tuple(inputs.values()),
            content,
            input_names=list(inputs),
            output_names=output_names,
            dynamic_axes={name: {0: "batch"} for name in (*inputs, *output_names)},
            opset_version=_OPSET,
            dynamo=False,  # the newer exporter takes many times as long, and stores this machine's paths
        )
    session = onnxruntime.InferenceSession(content.getvalue(), providers=["CPUExecutionProvider"])
    return content.getvalue(), lambda batch: session.run(None, {name: x.numpy() for name, x in batch.items()})


def _as_torchscript(model: WholeModel, inputs: Tensors, output_names: list[str]) -> tuple[bytes, Runner]:
    saved, content = io.BytesIO(), io.BytesIO()
    with quiet_tracing():
        torch.jit.save(trace(model, tuple(inputs.values())), saved)
        with zipfile.ZipFile(saved) as whole, zipfile.ZipFile(content, "w") as kept:
            for entry in whole.infolist():
                if not entry.filename.endswith(".debug_pkl"):  # these hold this machine's paths
                    kept.writestr(entry.filename, whole.read(entry), entry.compress_type)
        module = torch.jit.load(io.BytesIO(content.getvalue()))
    return content.getvalue(), lambda batch: module(*batch.values())


_FORMATS = {"onnx": ("model.onnx", _as_onnx), "torchscript": ("model.ts", _as_torchscript)}


@torch.no_grad()
def export(bundle: str, output_dir: str, formats: str | Sequence[str] = "onnx,torchscript", **settings: Any) -> None:
    """Write a bundle's network, with its second look and calibration, and description.json on how to use it.

    Args:
        bundle: an installed bundle's name, or a bundle's folder.
        output_dir: gets model.onnx, model.ts and description.json.
        formats: onnx, torchscript, or both with a comma between.
        settings: those of the inference config, such as --flip false or --ckpt_path FILE.
    """
    names = formats.split(",") if isinstance(formats, str) else formats if isinstance(formats, Sequence) else [formats]
    for name in map(str, names):
        if name not in _FORMATS:
            raise UserError(f"--formats takes {' and '.join(_FORMATS)}, not '{name}'. {nearest_hint(name, _FORMATS)}")
    if "onnx" in names:
        require_extra("onnx", "export")
        require_extra("onnxruntime", "export")
    predictor = Predictor(bundle_folder(bundle), **settings | {"device": "cpu"})
    network, parser = predictor.network.to(memory_format=torch.contiguous_format), predictor.workflow.parser
    size = kept_size(parser["image_size"], parser.get("close_up", False))
    traced_on, checked_on = example_batch(network, size, 2), example_batch(network, size, 3)
    model = WholeModel(predictor, list(traced_on)).eval()
    expected = model.named_outputs(checked_on)

    files = {}
    for file, convert in (_FORMATS[name] for name in names):
        files[file], run = convert(model, traced_on, list(expected))
        pairs = zip(run(checked_on), expected.values(), strict=True)
        difference = np.max([np.abs(np.asarray(found) - wanted.numpy()).max() for found, wanted in pairs])
        if not difference <= _TOLERANCE:
            raise UserError(
                f"{file} would differ from PyTorch by {difference:.2g}, so nothing was written. A traced network "
                "cannot branch on its input's values or batch size."
            )
        logger.info("%s is within %.1g of PyTorch on a batch of another size.", file, difference)
    folder = Path(output_dir).expanduser()
    for file, content in files.items():
        store(folder / file, content)
    write_text(folder / "description.json", json.dumps(describe(predictor, checked_on, expected), indent=2) + "\n")
    logger.info("Wrote %s and description.json to %s.", ", ".join(files), folder)
