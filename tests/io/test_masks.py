import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image
from tests.io.pictures import COLOUR, HEIGHT, LESION, OTHER, WIDTH, cut, rgb, save, with_palette
from tests.io.volume_files import write_nifti

from causal_imaging.errors import UserError
from causal_imaging.io.masks import iter_masks, mask_frame_count, read_mask
from causal_imaging.io.reader import open_scan
from causal_imaging.io.scan import ScanHeader

PICTURE, CLIP = ScanHeader(HEIGHT, WIDTH), ScanHeader(HEIGHT, WIDTH, 3)
ONES, WHITE = LESION.astype(np.uint8), LESION * np.uint8(255)
TWO = ONES + OTHER * np.uint8(2)
RED, GREEN, BLACK = (255, 0, 0), (0, 255, 0), (0, 0, 0)
SOFT = cv2.GaussianBlur(WHITE, (0, 0), 1)


def painted(indices, *colours):
    return np.array(colours, np.uint8)[indices]


EXACT = {
    "0 and 1": ONES,
    "0 and 255": WHITE,
    "16 bits": ONES * np.uint16(65535),
    "one bit": LESION,
    "RGB": rgb(WHITE),
    "RGB of ones": rgb(ONES),
    "dark blue": painted(ONES, BLACK, (0, 0, 90)),
    "red on white": painted(ONES, (255, 255, 255), RED),
    "opaque": np.dstack([rgb(WHITE), 0 * WHITE + 255]),
    "alpha over black": np.dstack([rgb(0 * WHITE), WHITE]),
    "alpha over white": np.dstack([rgb(0 * WHITE + 255), WHITE]),
    "grey and alpha": np.dstack([0 * WHITE, WHITE]),
    "cut out of the scan": np.dstack([COLOUR, WHITE]),
    "translucent red": painted(ONES, (9, 9, 9, 0), (*RED, 100)),
    "palette": with_palette(ONES, [BLACK, (128, 0, 0)]),
    "palette with white first": with_palette(1 - ONES, [(255, 255, 255), BLACK]),
    "palette without black": with_palette(ONES, [(68, 1, 84), (253, 231, 37)]),
    "palette all black": with_palette(ONES, [BLACK, BLACK]),
}
BLENDED = {
    "blurred.png": SOFT,
    "very blurred.png": cv2.GaussianBlur(WHITE, (0, 0), 2),
    "supersampled.png": cv2.blur(WHITE, (3, 3)),
    "red.png": np.dstack([SOFT, 0 * SOFT, 0 * SOFT]),
    "alpha.png": np.dstack([rgb(0 * SOFT + 255), SOFT]),
    "palette.png": Image.fromarray(rgb(SOFT)).quantize(64),
    "16 bits.png": SOFT * np.uint16(257),
    "probability.tif": SOFT / np.float32(255),
    "white.jpg": rgb(WHITE),
    "grey.jpg": ONES * np.uint8(128),
    "red.jpg": painted(ONES, BLACK, RED),
    "red on white.jpg": painted(ONES, (255, 255, 255), RED),
}
SEVERAL = {
    "indices.png": (TWO, {"lesion": 1, "node": 2}),
    "shades.png": (painted(TWO, 0, 128, 255), {"lesion": 128, "node": 255}),
    "close shades.png": (painted(TWO, 0, 250, 255), {"lesion": 250, "node": 255}),
    "shades in RGB.png": (rgb(painted(TWO, 0, 128, 255)), {"lesion": 128, "node": "#ffffff"}),
    "wide.png": (TWO * np.uint16(500), {"lesion": 500, "node": 1000}),
    "colours.png": (painted(TWO, BLACK, RED, GREEN), {"lesion": "#FF0000", "node": "#00ff00"}),
    "palette by index.png": (with_palette(TWO, [BLACK, RED, GREEN]), {"lesion": 1, "node": 2}),
    "palette by colour.png": (with_palette(TWO, [BLACK, RED, GREEN]), {"lesion": "#ff0000", "node": "#00ff00"}),
    "floats.tif": (TWO.astype(np.float32), {"lesion": 1, "node": 2}),
    "shades.jpg": (painted(TWO, 0, 128, 255), {"lesion": 128, "node": 255}),
    "colours.jpg": (painted(TWO, BLACK, RED, GREEN), {"lesion": "#ff0000", "node": "#00ff00"}),
}


@pytest.mark.parametrize("form", EXACT)
def test_mask_equals_the_clean_one(tmp_path, form):
    np.testing.assert_array_equal(read_mask([save(tmp_path / "a.png", EXACT[form])], PICTURE), [LESION])


@pytest.mark.parametrize("labels", [None, {"lesion": 1}])
@pytest.mark.parametrize("name", BLENDED)
def test_blended_mask_is_one_structure(tmp_path, name, labels):
    (mask,) = read_mask([save(tmp_path / name, BLENDED[name])], PICTURE, labels=labels)
    assert (mask != LESION).sum() < 0.06 * LESION.sum()


@pytest.mark.parametrize("name", SEVERAL)
def test_several_structures_need_labels_and_then_get_a_channel_each(tmp_path, name):
    stored, labels = SEVERAL[name]
    path = save(tmp_path / name, stored, quality=90)
    with pytest.raises(UserError, match=f"{name} has several labels.*`labels`"):
        read_mask([path], PICTURE)
    wrong = read_mask([path], PICTURE, labels=labels) != [LESION, OTHER]
    assert wrong.sum() <= (20 if name.endswith(".jpg") else 0)
    assert (read_mask([path], PICTURE, labels={"node": labels["node"]}) != [OTHER]).sum() <= wrong.sum()


def test_small_labels_beside_255_are_not_taken_for_noise(tmp_path):
    stored = TWO.copy()
    stored[:5, -9:] = 255
    with pytest.raises(UserError, match="several labels: 1, 2, 255"):
        read_mask([save(tmp_path / "a.png", stored)], PICTURE)


def test_files_are_one_union_and_none_is_empty(tmp_path):
    paths = [save(tmp_path / "a.png", WHITE), save(tmp_path / "b.png", OTHER), save(tmp_path / "c.jpg", 0 * WHITE)]
    np.testing.assert_array_equal(read_mask(paths, PICTURE), [LESION | OTHER])
    np.testing.assert_array_equal(read_mask([], PICTURE, labels={"a": 1, "b": 2}), np.zeros((2, HEIGHT, WIDTH)))


def test_black_on_white_is_refused_until_labels_say_so(tmp_path):
    path = save(tmp_path / "a.png", 255 - WHITE)
    with pytest.raises(UserError, match="black on white"):
        read_mask([path], PICTURE)
    np.testing.assert_array_equal(read_mask([path], PICTURE, labels={"lesion": 0}), [LESION])


@pytest.mark.parametrize(
    ("stored", "labels", "message"),
    [
        (WHITE.T, None, r"a\.png is 40×56 pixels, but its image is 56×40"),
        (TWO, {"lesion": 3}, "drawn in 1, 2, but `labels` lists 3"),
        (WHITE, {"a": 1, "b": 2}, "drawn in 255, but `labels` lists 1, 2"),
        (WHITE, {"lesion": "red"}, "`labels` gives 'lesion' as 'red'"),
        (np.random.default_rng(0).integers(0, 256, LESION.shape, np.uint8), None, "a picture, not a mask"),
    ],
)
def test_mask_that_does_not_fit_is_refused(tmp_path, stored, labels, message):
    with pytest.raises(UserError, match=message):
        read_mask([save(tmp_path / "a.png", stored)], PICTURE, labels=labels)


def test_truncated_mask_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"a\.png is truncated"):
        read_mask([cut(save(tmp_path / "a.png", WHITE))], PICTURE)


@pytest.mark.parametrize("as_folder", [False, True])
def test_stack_gives_one_mask_per_frame(tmp_path, as_folder):
    stack = np.stack([LESION, ~LESION & LESION, OTHER])
    for index, plane in zip([1, 2, 10], stack, strict=True):
        save(tmp_path / "masks" / f"{index}_mask.png", plane)
    path = tmp_path / "masks" if as_folder else write_nifti(tmp_path / "a.nii.gz", stack.T.astype(np.float32))
    assert mask_frame_count([path]) == 3
    np.testing.assert_array_equal(list(iter_masks([path], CLIP)), stack[:, None])
    np.testing.assert_array_equal(read_mask([path], CLIP, frame=2), [OTHER])
    with pytest.raises(UserError, match=r"outlines several frames.*`frame`"):
        read_mask([path], CLIP)
    with pytest.raises(UserError, match="outlines 3 of the 4 frames"):
        read_mask([path], ScanHeader(HEIGHT, WIDTH, 4), frame=0)


def test_labels_on_different_slices_are_still_several(tmp_path):
    path = write_nifti(tmp_path / "a.nii", np.stack([ONES, ONES, 2 * ONES]).T)
    with pytest.raises(UserError, match="several labels: 1, 2"):
        list(iter_masks([path], CLIP))
    assert [mask.any() for mask in iter_masks([path], CLIP, labels={"node": 2})] == [False, False, True]


def test_one_outline_serves_one_frame_of_a_clip_and_not_all(tmp_path):
    path = save(tmp_path / "a.png", WHITE)
    np.testing.assert_array_equal(read_mask([path], CLIP, frame=2), [LESION])
    with pytest.raises(UserError, match="outlines 1 of the 3 frames"):
        list(iter_masks([path], CLIP))


@given(arrays(bool, st.tuples(st.integers(1, 12), st.integers(1, 12))), st.integers(1, 255))
def test_any_shape_in_any_one_value_is_read_exactly(tmp_path_factory, drawn, value):
    path = save(tmp_path_factory.mktemp("mask") / "a.png", drawn * np.uint8(value))
    np.testing.assert_array_equal(read_mask([path], ScanHeader(*drawn.shape)), [drawn])


@pytest.mark.parametrize("pattern", ["busi/*/*_mask*.png", "breast/*_*.png", "kvasir/*/masks/*.jpg"])
def test_published_masks_equal_their_plain_threshold(shared_data, pattern):
    paths = sorted(shared_data.glob(pattern))[::10]
    assert paths
    for path in paths:
        expected = cv2.imread(str(path), cv2.IMREAD_GRAYSCALE) > 127
        assert np.array_equal(read_mask([path], open_scan(path).header)[0], expected), path
