"""What a network costs to train and to run."""

from collections.abc import Callable, Sequence
from statistics import median
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

from causal_imaging.engines.evaluator import SamplePredictor
from causal_imaging.engines.graphs import WARM_UP_CALLS
from causal_imaging.engines.memory import reusing_memory
from causal_imaging.networks.contract import run_network
from causal_imaging.transforms.augment import PICTURE_KEYS
from causal_tools.bench.printing import print_table
from causal_tools.bench.timing import gpu_name, phantom_training, seconds


def measure_cost(bundle: str, overlays: Sequence[str], rounds: int, settings: dict[str, Any]) -> None:
    with phantom_training(bundle, overlays, settings, count=16, clips=True) as workflow:
        trainer = workflow.trainer
        device, network = trainer.state.device, trainer.network
        cached, inferer = next(iter(trainer.batches)), workflow.parser.get_parsed_content("inferer")
        batch = trainer.inferer.whole_view(cached)
    on_gpu = device.type == "cuda"

    def milliseconds(work: Callable[[], object]) -> str:
        with reusing_memory(device):
            for _ in range(WARM_UP_CALLS + 2 if on_gpu else 1):
                work()
            return f"{1000 * median(seconds(work, device) for _ in range(rounds)):.1f} ms"

    step = trainer.build_step()
    rows = [[f"training step of {trainer.batches.batch_size}", milliseconds(lambda: step(batch))]]
    if on_gpu:
        rows.append(["GPU memory in training", f"{torch.cuda.max_memory_reserved(device) / 2**30:.1f} GiB"])
    one = {key: batch[key][:1] for key in PICTURE_KEYS if key in batch}
    with torch.no_grad():
        network.eval()
        infer, case = SamplePredictor(network, inferer, device).infer, {key: cached[key][:1] for key in one}
        rows.append(["one prediction in the network, with all its looks", milliseconds(lambda: infer(case))])
        with FlopCounterMode(display=False) as counter:
            run_network(network, one)
    rows.append(["multiply-adds of one pass", f"{counter.get_total_flops() / 2e9:.1f} GMAC"])
    rows.append(["parameters", f"{sum(parameter.numel() for parameter in network.parameters()) / 1e6:.1f} million"])
    inputs = ", ".join(f"{key} {'×'.join(map(str, value.shape[1:]))}" for key, value in one.items())
    print_table([[inputs, "cost"], *rows], gpu_name(device))
