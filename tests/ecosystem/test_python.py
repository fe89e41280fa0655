import runpy

import numpy as np
import pytest
import torch
from PIL import Image
from tests.ecosystem.answers import REPOSITORY, mask_of, rows_of
from tests.running import read_rows

import causal_imaging
from causal_imaging.errors import UserError
from causal_imaging.io.reader import open_scan


@pytest.fixture(scope="module")
def outline(mambo_run):
    return causal_imaging.load(mambo_run, device="cpu")


@pytest.fixture(scope="module")
def scans(stills, mambo_answers):
    return [stills["dataset_dir"] / row["image"] for row in rows_of(mambo_answers)]


@pytest.mark.parametrize("given_as", [str, lambda path: np.asarray(Image.open(path))], ids=["paths", "arrays"])
def test_a_batch_gets_the_inference_configs_masks_and_measures(outline, scans, mambo_answers, given_as):
    predictions = outline([given_as(path) for path in scans])
    assert any(prediction.mask.any() for prediction in predictions)
    for prediction, row in zip(predictions, rows_of(mambo_answers), strict=True):
        assert np.array_equal(prediction.mask, mask_of(mambo_answers, row))
        assert prediction.columns["area_px"] == int(row["area_px"])
        assert prediction.confidence == pytest.approx(float(row["confidence"]), abs=1e-3)


def test_one_scan_is_measured_in_millimetres_when_given_its_pixel_size(outline, scans, mambo_answers):
    path, row = max(zip(scans, rows_of(mambo_answers), strict=True), key=lambda pair: int(pair[1]["area_px"]))
    assert outline(path).columns["area_mm2"] is None
    assert outline(path, pixel_size_mm=0.5).columns["area_mm2"] == pytest.approx(int(row["area_px"]) / 4)


def test_a_clip_gets_a_mask_per_frame_and_names_its_largest(outline, scans, mambo_answers):
    expected = np.stack([mask_of(mambo_answers, row) for row in rows_of(mambo_answers)[:5]])
    prediction = outline(np.stack([np.asarray(Image.open(path)) for path in scans[:5]]))
    assert np.array_equal(prediction.mask, expected)
    assert prediction.columns["frame"] == expected.sum((1, 2)).argmax()


def test_an_exam_gets_the_inference_configs_diagnosis_from_files_or_arrays(ceus_run, exams, ceus_answers):
    diagnose, root = causal_imaging.load(ceus_run, device="cpu"), exams["dataset_dir"]
    table = {row["image"]: row for row in read_rows(exams["cases"])}
    for row in rows_of(ceus_answers)[:2]:
        case = table[row["image"]]
        image, video = root / case["image"], root / case["video"]
        from_files = diagnose(image, video, frame=int(case["frame"]))
        from_arrays = diagnose(
            open_scan(image).frame(), np.stack(list(open_scan(video).frames())), frame=int(case["frame"])
        )
        for prediction in (from_files, from_arrays):
            assert prediction.diagnosis == row["diagnosis"]
            assert prediction.malignancy_probability == pytest.approx(float(row["malignancy_probability"]), abs=1e-3)
            assert np.array_equal(prediction.video_mask, mask_of(ceus_answers, row, "video_mask"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "Give an `image`"),
        ({"image": "absent.png"}, "absent.png"),
        ({"image": torch.zeros(3, 64, 64)}, "not a Tensor"),
        ({"image": ["a.png"], "video": []}, "one length"),
        ({"image": np.zeros((64, 64)), "pixel_size_mm": 0}, "pixel_size_mm"),
    ],
)
def test_bad_input_is_a_user_error(outline, arguments, message):
    with pytest.raises(UserError, match=message):
        outline(**arguments)


def test_the_example_trains_a_stock_network_whose_answer_uses_the_dictionary():
    torch.manual_seed(0)
    example = runpy.run_path(REPOSITORY / "examples/causal_layers.py")
    network, images = example["network"].eval(), example["images"]
    assert example["loss"] < np.log(2) / 2
    before = network(images)
    example["adjust"].dictionary.prototypes.zero_()
    assert not torch.allclose(network(images), before, atol=1e-3)
