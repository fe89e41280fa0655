"""`python -m causal_tools.bench.peers ACTION PEER …`: a peer as a command, so that its start-up is timed like ours."""

import json
from importlib import import_module
from pathlib import Path
from types import ModuleType

import fire

from causal_tools.bench.stopwatch import warm_milliseconds


def _module(peer: str) -> ModuleType:
    return import_module(f"causal_tools.bench.peers.{peer}")


def train(peer: str, pictures: str, model: str, seconds: float, device: str, bundle: str) -> None:
    """Prints the number of training pictures that the peer got through."""
    Path(model).mkdir(parents=True)
    print(json.dumps(_module(peer).train(Path(pictures), Path(model), seconds, device, Path(bundle))))


def predict(peer: str, model: str, pictures: str, masks: str, device: str) -> None:
    Path(masks).mkdir(parents=True)
    _module(peer).Predictor(Path(model), device).write_masks(sorted(Path(pictures).iterdir()), Path(masks))


def warm(peer: str, model: str, pictures: str, device: str) -> None:
    """Prints the milliseconds from one file to its mask, in a process that has already predicted."""
    print(warm_milliseconds(_module(peer).Predictor(Path(model), device).mask, sorted(Path(pictures).iterdir())))


if __name__ == "__main__":
    fire.Fire({"train": train, "predict": predict, "warm": warm})
