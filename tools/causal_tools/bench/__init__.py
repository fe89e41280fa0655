"""`causal-imaging bench`. Each benchmark is imported when it is run, since `scale` must not load PyTorch itself."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any


def race(
    bundle: str = "mambo_net",
    output_dir: str = "runs/race",
    peers: str | Sequence[str] = "nnunet,smp,stock",
    seconds: float | Mapping[str, float] | None = None,
    test_cases: int | None = None,
    label: bool = True,
    **settings: Any,
) -> None:
    """Train us and the peers on one split, score all masks with one scorer, and time training and prediction.

    Args:
        output_dir: gets every model, every mask and results.md.
        peers: nnunet, smp and stock, with commas between. The first two need the extra `bench`.
        seconds: each peer's time for its training steps, or a mapping from peers to theirs. By default, as long as
            our whole command took.
        test_cases: predict only this many of the test cases, evenly spread. nnU-Net takes seconds for each on a CPU.
        label: also time a prediction through MONAI Label.
        settings: for the train config: --dataset_dir, and --cases with `train` and `test` rows.
    """
    from causal_tools.bench.racing import run_race

    folder = Path(output_dir).expanduser().resolve()
    run_race(bundle, folder, peers, seconds, test_cases, str(label).lower() != "false", settings)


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
    """Time and peak memory of check, training, inference, evaluating and a study, on two sizes of data set.

    Args:
        settings: for the train config, whose one-epoch run also does the inference.
    """
    from causal_tools.bench.growth import measure_growth

    measure_growth(bundle, small, large, settings)


def clip(bundle: str = "ceusformer", **settings: Any) -> None:
    """Time and peak memory from a two-minute contrast DICOM to its diagnosis and report.

    Args:
        settings: for the train config, whose one-epoch run on phantom exams does the diagnosing.
    """
    from causal_tools.bench.growth import measure_clip

    measure_clip(bundle, settings)


def cost(bundle: str = "ceusformer", overlay: str | None = None, rounds: int = 3, **settings: Any) -> None:
    """Multiply-adds, and the time of one training step and one prediction, on paired phantom cases.

    Args:
        overlay: such as paper.json.
        settings: for the train config.
    """
    from causal_tools.bench.network_cost import measure_cost

    measure_cost(bundle, [overlay] if overlay else [], rounds, settings)


bench = {"race": race, "training": training, "scale": scale, "clip": clip, "cost": cost}
