"""`causal-imaging bench`. Each benchmark is imported when it is run, since `scale` must not load PyTorch itself."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from causal_tools.bench.bolus import perfusion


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


def inference(bundle: str = "mambo_net", test_cases: int | None = None, label: bool = True, **settings: Any) -> None:
    """Commands and warm calls beside stock MONAI's, both with a bundle's trained weights. It trains nothing.

    Args:
        test_cases: predict only this many of the test cases, evenly spread.
        label: also time a prediction through MONAI Label.
        settings: --dataset_dir and --cases with `test` rows, and --device.
    """
    from causal_tools.bench.inference import compare_inference

    compare_inference(bundle, test_cases, str(label).lower() != "false", settings)


def training(bundle: str = "mambo_net", pictures: int = 96, rounds: int = 3, **settings: Any) -> None:
    """Training images a second, beside the stock MONAI pipeline with the same network, on phantom pictures.

    A bundle that diagnoses is set beside a plain classifier on its encoder.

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


def descriptors(dataset_dir: str, cases: str, bundles: str | Sequence[str] = "mambo_net,ceusformer") -> None:
    """Agreement of the BI-RADS words in lesions.csv with the radiologists' in BrEaST, and the cut points that it gives.

    Args:
        cases: BrEaST's workbook.
        bundles: names or folders, with commas between. Their weights should not have been trained on these scans.
    """
    from causal_tools.bench.agreement import measure_agreement

    measure_agreement(bundles.split(",") if isinstance(bundles, str) else bundles, dataset_dir, cases)


def prompts(
    bundle: str = "mambo_net",
    limit: int | None = None,
    sam: bool = True,
    output_dir: str | None = None,
    **settings: Any,
) -> None:
    """Dice from a simulated box and clicks, beside SAM 2.1 and an ellipse in the box, and time to a first outline.

    Args:
        limit: only this many of the scans with a lesion, evenly spread. SAM takes seconds for each on a CPU.
        sam: needs the extra `bench`, and downloads facebook/sam2.1-hiera-tiny.
        output_dir: gets prompts.csv, with a row for each scan.
        settings: for the evaluate config: --dataset_dir, --cases, --split, --ckpt_path.
    """
    from causal_tools.bench.prompting import compare_prompts

    compare_prompts(bundle, limit, str(sam).lower() != "false", output_dir, settings)


def local(
    bundle: str,
    dataset_dir: str,
    cases: str | None = None,
    sizes: Sequence[int] = (25, 50, 100),
    epochs: int = 0,
    repeats: int = 1,
) -> None:
    """What a few local cases buy on the other cases of that hospital, by calibrating and by fine-tuning.

    Args:
        bundle: a ceusformer bundle that has never seen this hospital.
        sizes: how many lesions are drawn, by whole patients.
        epochs: of fine-tuning, which is left out with 0.
        repeats: how many draws of each size are fine-tuned on.
    """
    from causal_tools.bench.local_cases import measure_local_cases

    measure_local_cases(bundle, dataset_dir, cases, [sizes] if isinstance(sizes, int) else sizes, epochs, repeats)


bench = {
    "race": race,
    "inference": inference,
    "prompts": prompts,
    "training": training,
    "scale": scale,
    "clip": clip,
    "cost": cost,
    "descriptors": descriptors,
    "perfusion": perfusion,
    "local": local,
}
