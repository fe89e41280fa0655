from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image, ImageOps
from tests.io.pictures import COLOUR, GREY, HEIGHT, STACK, WIDTH, cut, gap, rgb, save, with_palette

from causal_imaging.errors import UserError
from causal_imaging.io.reader import open_scan

WIDE = GREY.astype(np.uint16)
OPAQUE = np.full_like(GREY, 255)
FORMS = {
    "grey.png": (GREY, rgb(GREY)),
    "colour.png": (COLOUR, COLOUR),
    "colour.bmp": (COLOUR, COLOUR),
    "colour.tif": (COLOUR, COLOUR),
    "colour.webp": (COLOUR, COLOUR),
    "grey.gif": (GREY, rgb(GREY)),
    "opaque.png": (np.dstack([COLOUR, OPAQUE]), COLOUR),
    "alpha as padding.png": (np.dstack([COLOUR, 0 * OPAQUE]), COLOUR),
    "transparent part.png": (np.dstack([COLOUR, OPAQUE * (GREY > 99)]), COLOUR * (GREY > 99)[..., None]),
    "grey with alpha.png": (np.dstack([GREY, OPAQUE]), rgb(GREY)),
    "palette.png": (with_palette(255 - GREY, rgb(np.arange(256)[::-1])), rgb(GREY)),
    "one bit.png": (GREY > 99, rgb(OPAQUE * (GREY > 99))),
    "8 bits in 16.png": (WIDE, rgb(GREY)),
    "times 257.png": (WIDE * 257, rgb(GREY)),
    "times 256.tif": (WIDE * 256, rgb(GREY)),
    "dark times 257.png": (WIDE // 20 * 257, rgb(GREY // 20)),
    "12 bits shifted.png": (WIDE * 16, rgb(GREY)),
    "12 bits stretched.png": (np.rint(GREY / 255 * 4095).astype(np.uint16), rgb(GREY)),
    "big-endian.tif": ((WIDE * 16).astype(">u2"), rgb(GREY)),
    "unit float.tif": (GREY / np.float32(255), rgb(GREY)),
    "byte float.tif": (GREY.astype(np.float32), rgb(GREY)),
    "standardised.tif": ((GREY - np.float32(100)) / 50, rgb(GREY)),
    "Müller [2] (é).PNG": (GREY, rgb(GREY)),
}


@pytest.mark.parametrize("name", FORMS)
def test_picture_equals_the_clean_one(tmp_path, name):
    stored, clean = FORMS[name]
    scan = open_scan(save(tmp_path / name, stored, lossless=True, dpi=(300, 300)))
    assert (scan.header.height, scan.header.width, scan.header.frame_count) == (HEIGHT, WIDTH, 1)
    assert scan.header.pixel_size_mm is None
    assert scan.frame().dtype == np.uint8
    np.testing.assert_array_equal(scan.frame(), clean)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("gain", [1, 16, 257])
def test_16_bit_colour_keeps_its_low_byte(tmp_path, suffix, gain):
    cv2.imwrite(str(tmp_path / f"a{suffix}"), COLOUR[..., ::-1].astype(np.uint16) * gain)
    np.testing.assert_array_equal(open_scan(tmp_path / f"a{suffix}").frame(), COLOUR)


@pytest.mark.parametrize("mode", ["RGB", "CMYK"])
@pytest.mark.parametrize("name", ["a.jpg", "no suffix", "misnamed.png"])
def test_jpeg_is_known_by_its_content(tmp_path, name, mode):
    path = save(tmp_path / name, Image.fromarray(COLOUR).convert(mode), format="JPEG", quality=95)
    assert gap(open_scan(path).frame(), COLOUR) < 2


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied_once(tmp_path, suffix, orientation):
    picture = Image.fromarray(GREY)
    picture.getexif()[0x0112] = orientation
    scan = open_scan(save(tmp_path / f"a{suffix}", picture, exif=picture.getexif(), lossless=True))
    upright = rgb(np.asarray(ImageOps.exif_transpose(picture)))
    assert (scan.header.height, scan.header.width) == upright.shape[:2]
    assert gap(scan.frame(), upright) < 1


def test_tiff_pages_are_frames_on_one_scale(tmp_path):
    first, *rest = (Image.fromarray(frame.astype(np.uint16) * 16) for frame in STACK)
    scan = open_scan(save(tmp_path / "a.tif", first, save_all=True, append_images=rest))
    np.testing.assert_array_equal(scan.frame(4), rgb(STACK[4]))
    np.testing.assert_array_equal(list(scan.frames()), rgb(STACK))


def test_folder_is_read_in_natural_order_without_masks_and_on_one_scale(tmp_path):
    for number, frame in zip([1, 2, 10, 11, 100], STACK, strict=True):
        save(tmp_path / f"{number}.png", frame.astype(np.uint16) * 16)
    for other in ("10_mask.png", "10_tumor.png", "._3.png"):
        save(tmp_path / other, OPAQUE)
    (tmp_path / "Thumbs.db").write_bytes(b"\xd0\xcf")
    np.testing.assert_array_equal(list(open_scan(tmp_path).frames()), rgb(STACK))


def test_frame_of_another_size_is_refused_by_name(tmp_path):
    save(tmp_path / "1.png", GREY)
    save(tmp_path / "2.png", GREY[1:])
    with pytest.raises(UserError, match=r"2\.png is 56×39"):
        list(open_scan(tmp_path).frames())


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".bmp", ".tif", ".webp", ".gif"])
@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.8])
def test_truncated_or_empty_picture_is_refused_by_name(tmp_path, suffix, share):
    with pytest.raises(UserError, match=rf"^[^\n]*broken\{suffix} is (truncated|empty)[^\n]*$"):
        open_scan(cut(save(tmp_path / f"broken{suffix}", COLOUR), share)).frame()


def test_what_is_no_scan_is_refused_by_name(tmp_path):
    with pytest.raises(UserError, match="holds no frames"):
        open_scan(tmp_path)
    with pytest.raises(UserError, match=r"gone\.png: No such file"):
        open_scan(tmp_path / "gone.png")
    (tmp_path / "notes").write_text("hello")
    with pytest.raises(UserError, match="notes is in none of the supported formats"):
        open_scan(tmp_path / "notes")


@pytest.mark.parametrize("clean", [GREY, COLOUR, STACK, rgb(STACK)], ids=lambda array: str(array.shape))
@pytest.mark.parametrize("gain", [np.uint8(1), np.uint16(257), np.float32(1 / 255), np.float64(1), np.int64(1)])
def test_array_equals_the_clean_picture(clean, gain):
    expected = clean if clean.shape[-1] == 3 else rgb(clean)
    frames = list(open_scan(clean.astype(gain.dtype) * gain).frames())
    np.testing.assert_array_equal(frames, expected.reshape(-1, HEIGHT, WIDTH, 3))


@pytest.mark.parametrize("array", [np.zeros(9), np.zeros((2, 3, 8, 8)), np.zeros((0, 8)), np.full((8, 8), np.nan)])
def test_array_that_is_no_picture_is_refused(array):
    with pytest.raises(UserError, match="The array"):
        open_scan(array).frame()


def test_frame_past_the_end_names_the_setting():
    with pytest.raises(UserError, match="`frame` runs from 0 to 4"):
        open_scan(STACK).frame(5)


def test_one_scan_serves_many_threads(tmp_path):
    first, *rest = map(Image.fromarray, STACK)
    scan = open_scan(save(tmp_path / "a.tif", first, save_all=True, append_images=rest))
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(scan.frame, [*range(5)] * 4)), rgb(np.tile(STACK, (4, 1, 1))))


@given(st.lists(st.integers(0, 4)).map(sorted))
def test_chosen_frames_may_repeat(indices):
    assert [frame.max() for frame in open_scan(STACK).frames(indices)] == [255 // (index + 1) for index in indices]


@given(arrays(np.uint8, st.tuples(st.integers(1, 9), st.integers(1, 9))), st.sampled_from([".png", ".tif"]))
def test_any_picture_survives_widening_to_16_bits(tmp_path_factory, grey, suffix):
    path = save(tmp_path_factory.mktemp("wide") / f"a{suffix}", grey.astype(np.uint16) * 257)
    np.testing.assert_array_equal(open_scan(path).frame(), rgb(grey))
