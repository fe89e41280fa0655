"""Inference, training and active learning, in the shapes that MONAI Label calls."""

from pathlib import Path
from typing import Any

import numpy as np
from monailabel.interfaces.tasks.infer_v2 import InferTask, InferType
from monailabel.interfaces.tasks.strategy import Strategy
from monailabel.interfaces.tasks.train import TrainTask

from causal_imaging.cases.case import Case
from causal_imaging.errors import UserError, nearest_hint
from causal_imaging.predictor import Prediction
from causal_tools.label.datastore import ScanStore
from causal_tools.label.grid import NIFTI, Grid
from causal_tools.label.ledger import FINAL, MODEL_LABELLED, Label
from causal_tools.label.models import ServedModel
from causal_tools.label.ranking import least_confident
from causal_tools.label.results import PNG, on_grid, result_params, write_result
from causal_tools.label.training import default_request, fine_tune, progress

Request = dict[str, Any]


def named_model(models: dict[str, ServedModel], name: object) -> ServedModel:
    if not isinstance(name, str) or name not in models:
        raise UserError(f"There is no model '{name}'. {nearest_hint(str(name), models)}")
    return models[name]


class Predict(InferTask):
    def __init__(self, model: ServedModel, store: ScanStore) -> None:
        # 3D Slicer sends the first choice of each config entry, so it gets a volume.
        config = {"result_extension": [NIFTI, PNG]} | ({"video": ""} if model.diagnoses else {})
        labels = {name: number for number, name in enumerate(model.structures, 1)}
        super().__init__(InferType.SEGMENTATION, labels, 2, model.description, config)
        self.model, self.store = model, store

    def is_valid(self) -> bool:
        return True

    def info(self) -> dict[str, Any]:
        return super().info() | {"classes": self.model.classes, "bundle": str(self.model.folder)}

    def __call__(self, request: Request) -> tuple[str | None, dict[str, Any]]:
        scratch, image = self.store.workspace.scratch, Path(str(request["image"]))
        is_upload = image.parent == scratch and image.is_file()
        scan = Case("The uploaded file", image) if is_upload else self.store.data.scan(request["image"])
        prediction = self.model.predict(self.model.case(self.store.data, scan, request.get("video")))
        grid, params = Grid(scan), result_params(self.model, prediction)
        if str(request.get("save_label")).lower() == "true" and not is_upload:
            self._keep(grid, prediction, params, request.get("label_tag") or "original")
        file = write_result(grid, prediction, len(self.labels), request.get("result_extension"), scratch)
        return str(file) if file else None, params

    def _keep(self, grid: Grid, prediction: Prediction, params: dict[str, Any], tag: object) -> None:
        tag = str(getattr(tag, "value", tag))
        if tag.lower() == FINAL:
            raise UserError(f"A model's label cannot be saved as {FINAL}, which is what gets trained on. Submit it.")
        stack, structures, ledger = on_grid(grid, prediction), self.model.structures, self.store.ledger
        with ledger.new_version(grid.case.name, tag) as version:
            mask, drawn = None, []
            if stack is not None:
                mask = grid.write_mask(version.with_name(version.name + grid.suffix), stack).name
                drawn = [structures[number - 1] for number in np.unique(stack) if number]
            notes = params | {"model": self.model.name}
            label = Label(MODEL_LABELLED, mask, structures, drawn, diagnosis=prediction.diagnosis, params=notes)
            ledger.record(version, label)


class FineTune(TrainTask):
    def __init__(self, model: ServedModel) -> None:
        super().__init__(f"Fine-tunes {model.name} on every labelled scan, and serves the result.")
        self.model = model

    def config(self) -> dict[str, Any]:
        return default_request(self.model)

    def stats(self) -> dict[str, Any]:
        return progress(self.model)

    def __call__(self, request: Request, datastore: ScanStore) -> dict[str, Any]:
        run = fine_tune(self.model, datastore.data, datastore.ledger, request)
        return self.stats() | {"run": str(run)}


class LeastConfident(Strategy):
    def __init__(self, models: dict[str, ServedModel]) -> None:
        super().__init__("The unlabelled scan that the model is least sure of.")
        self.models = models

    def info(self) -> dict[str, Any]:
        return super().info() | {"config": {"model": list(self.models)}}

    def __call__(self, request: Request, datastore: ScanStore) -> dict[str, Any] | None:
        model = named_model(self.models, request.get("model") or next(iter(self.models)))
        found = least_confident(model, datastore.labelled, datastore.workspace.app / "confidence")
        return {"id": found[0], "confidence": found[1], "model": model.name} if found else None
