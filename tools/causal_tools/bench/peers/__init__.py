"""The programs that we are measured against. Each module has `train` and `Predictor`, and runs in its own process."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, repeat, takewhile
from time import perf_counter
from typing import TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Peer:
    """`package` is what must be installed for it."""

    title: str
    package: str


PEERS = {
    "nnunet": Peer("nnU-Net v2, 2D", "nnunetv2"),
    "smp": Peer("smp U-Net, ResNet-34", "segmentation_models_pytorch"),
    "stock": Peer("stock MONAI, our network", "monai"),
}


def within_budget(batches: Iterable[T], seconds: float) -> Iterator[tuple[T, float]]:
    """Epoch after epoch until the time is up: each batch, with the share of the time that is spent."""
    started = perf_counter()
    timed = ((batch, (perf_counter() - started) / seconds) for batch in chain.from_iterable(repeat(batches)))
    first = next(timed)[0], 0.0  # however short the budget, there is a model to predict with
    return chain([first], takewhile(lambda step: step[1] < 1, timed))
