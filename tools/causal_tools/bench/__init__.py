"""`causal-imaging bench`. Each benchmark is imported when it is run, since `scale` must not load PyTorch itself."""

from typing import Any


def training(bundle: str = "mambo_net", pictures: int = 96, rounds: int = 3, **settings: Any) -> None:
    """Training images a second, beside the stock MONAI pipeline with the same network, on phantom pictures.

    Args:
        pictures: how many an epoch has.
        rounds: timed epochs of each pipeline, taken in turns after one to warm up.
        settings: for the train config, such as --encoder unext or --device cpu.
    """
    from causal_tools.bench.throughput import compare_training

    compare_training(bundle, pictures, rounds, settings)


def scale(bundle: str = "mambo_net", small: int = 1000, large: int = 10000, **settings: Any) -> None:
    """Time and peak memory of inference, training and check on two sizes of data set, and of reading a long clip.

    Args:
        settings: for the train config, whose one-epoch run also does the inference.
    """
    from causal_tools.bench.growth import measure_growth

    measure_growth(bundle, small, large, settings)


def cost(bundle: str = "ceusformer", overlay: str | None = None, rounds: int = 3, **settings: Any) -> None:
    """Multiply-adds, and the time of one training step and one prediction, on paired phantom cases.

    Args:
        overlay: such as paper.json.
        settings: for the train config.
    """
    from causal_tools.bench.network_cost import measure_cost

    measure_cost(bundle, [overlay] if overlay else [], rounds, settings)


bench = {"training": training, "scale": scale, "cost": cost}
