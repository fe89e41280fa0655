"""Training speed beside stock MONAI."""

import copy
from statistics import median
from typing import Any

import torch
from ignite.engine import Engine, Events

from causal_imaging.errors import UserError
from causal_tools.bench.peers.stock import stock_trainer
from causal_tools.bench.printing import print_table
from causal_tools.bench.timing import clock, gpu_name, phantom_training


def _epoch_seconds(trainer: Engine, device: torch.device) -> float:
    """Without what a trainer does once a run, which on a GPU takes as long as a short epoch."""
    times: list[float] = []
    with trainer.add_event_handler(Events.EPOCH_STARTED | Events.EPOCH_COMPLETED, lambda: times.append(clock(device))):
        trainer.run()
    return times[-1] - times[0]


def compare_training(bundle: str, cases: int, rounds: int, settings: dict[str, Any]) -> None:
    with phantom_training(bundle, [], settings | {"epochs": 1}, count=cases, size=480) as workflow:
        ours, parser = workflow.trainer, workflow.parser
        device, cache = ours.state.device, ours.batches.dataset
        with torch.no_grad():
            if "class_logits" in ours.inferer(next(iter(ours.batches)), ours.network.eval()):
                raise UserError("This benchmark is for bundles that only outline. Try `causal-imaging bench cost`.")
        ours.resumed = True  # so that it fetches no pretrained weights, whose values cost no time
        pairs = [(case.source, case.masks[0]) for case in cache.cases]
        stock = stock_trainer(copy.deepcopy(ours.network), pairs, parser["image_size"], parser["batch_size"], device)
        images = {"ours": len(ours.batches) * ours.batches.batch_size, "stock": len(cache)}
        rates: dict[str, list[float]] = {"ours": [], "stock": []}
        for round_ in range(rounds + 1):
            for name, trainer in (("ours", ours), ("stock", stock)):
                rate = images[name] / _epoch_seconds(trainer, device)
                rates[name] += [rate] * bool(round_)
    rates["ratio"] = [first / second for first, second in zip(rates["ours"], rates["stock"], strict=True)]
    names = {"ours": "causal-imaging, images/s", "stock": "stock MONAI, images/s", "ratio": "ratio"}
    rows = [[names[name], f"{median(r):.2f}", f"{min(r):.2f} to {max(r):.2f}"] for name, r in rates.items()]
    print_table([["training", "median", f"range of {rounds} rounds"], *rows], gpu_name(device))
