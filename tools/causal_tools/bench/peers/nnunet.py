"""nnU-Net v2 in its 2D configuration: planned, trained on all cases and run with its own defaults."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import torch

from causal_tools.bench.peers import within_budget

_DATA_SET, _NAME = 1, "Dataset001_Bench"
_PROCESSES = min(8, os.cpu_count() or 1)


def _use_folder(model: Path) -> None:
    os.environ.update({f"nnUNet_{part}": str(model / part) for part in ("raw", "preprocessed", "results")})


def _plan_and_preprocess(pictures: Path, raw: Path) -> None:
    from nnunetv2.dataset_conversion.generate_dataset_json import generate_dataset_json
    from nnunetv2.experiment_planning import plan_and_preprocess_api as api

    files = sorted((pictures / "images").iterdir())
    shutil.copytree(pictures / "masks", raw / "labelsTr")
    (raw / "imagesTr").mkdir()
    for file in files:
        shutil.copy(file, raw / "imagesTr" / f"{file.stem}_0000.png")
    is_grey = np.ndim(cv2.imread(str(files[0]), cv2.IMREAD_UNCHANGED)) == 2  # type: ignore[arg-type]
    channels = dict(enumerate(["grey"] if is_grey else "RGB"))
    generate_dataset_json(str(raw), channels, {"background": 0, "lesion": 1}, len(files), ".png")
    api.extract_fingerprints([_DATA_SET], num_processes=_PROCESSES, verbose=False)
    api.plan_experiments([_DATA_SET])
    api.preprocess([_DATA_SET], configurations=["2d"], num_processes=[_PROCESSES])


def train(pictures: Path, model: Path, seconds: float, device: str, bundle: Path) -> int:
    """Its 1,000 epochs do not fit, so its learning rate decays over `seconds` instead, and it does not validate."""
    _use_folder(model)
    from nnunetv2.run.run_training import get_trainer_from_args

    _plan_and_preprocess(pictures, model / "raw" / _NAME)
    torch.backends.cudnn.benchmark = True
    trainer = get_trainer_from_args(_NAME, "2d", "all", device=torch.device(device))
    trainer.on_train_start()
    trainer.network.train()
    seen = 0
    for batch, spent in within_budget(iter(lambda: next(trainer.dataloader_train), None), seconds):
        trainer.lr_scheduler.step(spent * trainer.num_epochs)
        trainer.train_step(batch)
        seen += trainer.batch_size
    trainer.on_train_end()
    return seen


class Predictor:
    def __init__(self, model: Path, device: str) -> None:
        _use_folder(model)
        from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor

        self.predictor = nnUNetPredictor(device=torch.device(device), allow_tqdm=False)
        trained = model / "results" / _NAME / "nnUNetTrainer__nnUNetPlans__2d"
        self.predictor.initialize_from_trained_model_folder(str(trained), ["all"])

    def write_masks(self, files: Sequence[Path], masks: Path) -> None:
        self.predictor.predict_from_files(
            [[str(file)] for file in files],
            [str(masks / file.stem) for file in files],
            num_processes_preprocessing=min(3, _PROCESSES, len(files)),  # three is its command's default
            num_processes_segmentation_export=min(3, _PROCESSES, len(files)),
        )

    def mask(self, file: Path) -> np.ndarray:
        reader = self.predictor.plans_manager.image_reader_writer_class()
        return self.predictor.predict_single_npy_array(*reader.read_images([str(file)]))
