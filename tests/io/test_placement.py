from itertools import permutations

import nibabel
import numpy as np
import pytest
from tests.io.pictures import GREY, LESION, OTHER, STACK, save
from tests.io.volume_files import write_nifti, write_nrrd

from causal_imaging.errors import UserError
from causal_imaging.io.masks import iter_masks, mask_frame_count, read_mask
from causal_imaging.io.reader import open_scan

SPACING, ORIGIN = np.array([0.2, 0.3, 2.0]), np.array([10.0, -20.0, 5.0])
AFFINE = np.diag([-1, -1, 1, 1]) @ nibabel.affines.from_matvec(np.diag(SPACING), ORIGIN)
TRUTH = np.stack([0 * LESION, LESION, OTHER, 0 * LESION, 0 * LESION]).astype(np.uint8)


def masks_of(path, image, **options):
    return np.stack(list(iter_masks([path], open_scan(image).header, image=image, **options)))


def segment(index, name, value=1, layer=0):
    return [f"Segment{index}_Name:={name}", f"Segment{index}_LabelValue:={value}", f"Segment{index}_Layer:={layer}"]


@pytest.fixture
def image(tmp_path):
    return write_nifti(tmp_path / "image.nii", STACK.T, AFFINE)


@pytest.mark.parametrize("axes", list(permutations(range(3))))
@pytest.mark.parametrize("flips", [(1, 1, 1), (-1, 1, -1)])
def test_mask_in_another_orientation_is_placed_by_geometry(tmp_path, image, axes, flips):
    nibabel.Nifti1Image(TRUTH.T, AFFINE).as_reoriented(np.column_stack([axes, flips])).to_filename(tmp_path / "a.nii")
    np.testing.assert_array_equal(masks_of(tmp_path / "a.nii", image)[:, 0], TRUTH)


def test_mask_saved_from_a_bare_array_is_placed_by_index(tmp_path, image):
    np.testing.assert_array_equal(masks_of(write_nifti(tmp_path / "a.nii", TRUTH.T), image)[:, 0], TRUTH)


def test_mask_that_lies_elsewhere_is_refused(tmp_path, image):
    with pytest.raises(UserError, match="does not lie on the voxels"):
        masks_of(write_nifti(tmp_path / "a.nii", TRUTH.T, AFFINE @ np.diag([-1, 1, 1, 1])), image)


def test_smaller_nifti_mask_is_not_taken_for_a_crop(tmp_path, image):
    with pytest.raises(UserError, match="is 50×40 pixels"):
        masks_of(write_nifti(tmp_path / "a.nii", TRUTH.T[:50], AFFINE), image)


@pytest.mark.parametrize("slices", [1, 2])
def test_cropped_segmentation_is_placed_by_geometry(tmp_path, image, slices):
    crop, origin = TRUTH.T[4:53, 5:39, 1 : 1 + slices], ORIGIN + SPACING * [4, 5, 1]
    path = write_nrrd(tmp_path / "a.seg.nrrd", crop, np.diag(SPACING), origin, lines=segment(0, "lesion"))
    np.testing.assert_array_equal(masks_of(path, image)[:, 0], TRUTH * (np.arange(5) <= slices)[:, None, None])
    assert mask_frame_count([path], open_scan(image).header) == 5


@pytest.mark.parametrize("offset", [["Segmentation_ReferenceImageExtentOffset:=36 28 0"], []])
def test_cropped_segmentation_of_a_plain_picture(tmp_path, offset):
    picture, lines = save(tmp_path / "a.png", GREY), [*segment(0, "lesion"), *offset]
    path = write_nrrd(tmp_path / "a.seg.nrrd", np.ones((16, 10, 1), np.uint8), origin=(36, 28, 0), lines=lines)
    np.testing.assert_array_equal(masks_of(path, picture), [[OTHER]])


def test_segmentation_of_a_picture_of_another_size_is_refused(tmp_path):
    geometry = f"Reference image geometry|{'1;' * 16}0;29;0;19;0;0;|Image geometry description&"
    lines = [*segment(0, "lesion"), f"Segmentation_ConversionParameters:={geometry}"]
    path = write_nrrd(tmp_path / "a.seg.nrrd", np.ones((4, 4, 1), np.uint8), lines=lines)
    with pytest.raises(UserError, match="is 30×20 pixels"):
        masks_of(path, save(tmp_path / "a.png", GREY))


def test_overlapping_segments_are_picked_by_name(tmp_path):
    picture, gland = save(tmp_path / "a.png", GREY), GREY < 150
    layers = np.stack([LESION.T + 2 * OTHER.T, gland.T]).astype(np.uint8)[..., None]
    lines = [*segment(0, "Lesion"), *segment(1, "node", value=2), *segment(2, "gland", layer=1)]
    path = write_nrrd(tmp_path / "a.seg.nrrd", layers, first_axis="list", zipped=True, lines=lines)
    masks = masks_of(path, picture, labels={"gland": 1, "node": 2, "absent": 3, "lesion": 4})
    np.testing.assert_array_equal(masks, [[gland, OTHER, 0 * OTHER, LESION]])
    with pytest.raises(UserError, match=r"several segments: Lesion, node, gland.*`labels`"):
        read_mask([path], open_scan(picture).header, image=picture)
