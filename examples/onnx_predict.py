"""Outline a picture with an exported mambo_net, using only what its description.json says. It needs no PyTorch.

python examples/onnx_predict.py EXPORT_DIR SCAN.png MASK.png
"""

import json
import os
import sys
from pathlib import Path

import cv2
import numpy as np

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
import onnxruntime

folder, scan, output = map(Path, sys.argv[1:])
description = json.loads((folder / "description.json").read_text())
size, threshold = description["image_size"], description["mask_threshold"]

picture = cv2.imread(str(scan))[..., ::-1]  # OpenCV reads BGR
height, width = picture.shape[:2]
if description["greyscale"]:
    picture = cv2.cvtColor(cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
picture = cv2.resize(
    picture, (size, size), interpolation=cv2.INTER_AREA if height * width > size**2 else cv2.INTER_LINEAR
)
batch = picture.transpose(2, 0, 1)[None].astype(np.float32) / 255

session = onnxruntime.InferenceSession(folder / "model.onnx", providers=["CPUExecutionProvider"])
(logits,) = session.run(["mask_logits"], {"image": batch})

scores = cv2.resize(logits[0, 0], (width, height)) - np.log(threshold / (1 - threshold))
count, parts = cv2.connectedComponents((scores > 0).astype(np.uint8))
large = [part for part in range(1, count) if (parts == part).mean() >= description["smallest_area"]]
peaks = {part: scores[parts == part].max() for part in large}
kept = [part for part, peak in peaks.items() if peak >= description["weakest_peak"] * max(peaks.values())]
cv2.imwrite(str(output), np.isin(parts, kept).astype(np.uint8) * 255)
