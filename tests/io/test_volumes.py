import nibabel
import numpy as np
import pytest
from tests.io.pictures import COLOUR, GREY, STACK, cut, rgb
from tests.io.volume_files import write_metaimage, write_nifti, write_nrrd

from causal_imaging.errors import UserError
from causal_imaging.io.reader import open_scan

RGB24 = np.dtype([("R", "u1"), ("G", "u1"), ("B", "u1")])
WIDE = STACK.T.astype(np.uint16) * 16


def write_scaled(path):
    content = bytearray(write_nifti(path, GREY.T.astype(np.int16) * 2 - 18).read_bytes())
    content[112:120] = np.float32([0.5, 9]).tobytes()  # scl_slope and scl_inter
    path.write_bytes(content)
    return path


FORMS = {
    "2d.nii": (lambda path: write_nifti(path, GREY.T), [rgb(GREY)]),
    "nifti2.nii": (lambda path: write_nifti(path, GREY.T, kind=nibabel.Nifti2Image), [rgb(GREY)]),
    "axial.nii.gz": (lambda path: write_nifti(path, GREY.T[:, :, None]), [rgb(GREY)]),
    "coronal.nii": (lambda path: write_nifti(path, GREY.T[:, None]), [rgb(GREY)]),
    "sagittal.nii": (lambda path: write_nifti(path, GREY.T[None]), [rgb(GREY)]),
    "float.nii": (lambda path: write_nifti(path, STACK.T / 255), rgb(STACK)),
    "scaled.nii": (write_scaled, [rgb(GREY)]),
    "stack.nii.gz": (lambda path: write_nifti(path, WIDE), rgb(STACK)),
    "time.nii": (lambda path: write_nifti(path, STACK.T[:, :, None]), rgb(STACK)),
    "rgb.nii": (lambda path: write_nifti(path, COLOUR.view(RGB24)[..., 0].T), [COLOUR]),
    "vector.nii.gz": (lambda path: write_nifti(path, COLOUR.swapaxes(0, 1)[:, :, None, None]), [COLOUR]),
    "slice.nrrd": (lambda path: write_nrrd(path, GREY.T[:, None]), [rgb(GREY)]),
    "stack.nrrd": (lambda path: write_nrrd(path, WIDE, zipped=True), rgb(STACK)),
    "float.nrrd": (lambda path: write_nrrd(path, STACK.T / np.float32(255)), rgb(STACK)),
    "rgb.nrrd": (lambda path: write_nrrd(path, COLOUR.T[..., None], first_axis="RGB-color"), [COLOUR]),
    "vector.nrrd": (lambda path: write_nrrd(path, COLOUR.T[..., None], first_axis="vector"), [COLOUR]),
    "detached.nhdr": (lambda path: write_nrrd(path, STACK.T), rgb(STACK)),
    "2d (é).mha": (lambda path: write_metaimage(path, GREY.T), [rgb(GREY)]),
    "stack.MHA": (lambda path: write_metaimage(path, WIDE, zipped=True), rgb(STACK)),
    "time.mha": (lambda path: write_metaimage(path, STACK.T[:, :, None]), rgb(STACK)),
    "zipped.mhd": (lambda path: write_metaimage(path, STACK.T, zipped=True), rgb(STACK)),
    "detached.mhd": (lambda path: write_metaimage(path, STACK.T), rgb(STACK)),
}


@pytest.mark.parametrize("name", FORMS)
def test_volume_equals_the_clean_frames(tmp_path, name):
    write, clean = FORMS[name]
    scan = open_scan(write(tmp_path / name))
    assert scan.header.pixel_size_mm is None
    np.testing.assert_array_equal(scan.frame(len(clean) - 1), clean[-1])
    np.testing.assert_array_equal(list(scan.frames()), clean)


@pytest.mark.parametrize("name", ["stack.nii.gz", "stack.nrrd", "stack.MHA"])
def test_volume_without_suffix_is_known_by_its_content(tmp_path, name):
    path = FORMS[name][0](tmp_path / name).rename(tmp_path / "export")
    np.testing.assert_array_equal(list(open_scan(path).frames()), rgb(STACK))


@pytest.mark.parametrize("name", ["time.nii", "stack.nii.gz", "float.nrrd", "stack.nrrd", "time.mha", "stack.MHA"])
@pytest.mark.parametrize("share", [0.01, 0.5, 0.95])
def test_truncated_volume_is_refused_even_for_its_first_frame(tmp_path, name, share):
    with pytest.raises(UserError, match=f"{name} is truncated"):
        open_scan(cut(FORMS[name][0](tmp_path / name), share)).frame(0)


@pytest.mark.parametrize(("unit", "size"), [("mm", (0.2, 0.1)), ("micron", (2e-4, 1e-4)), ("unknown", None)])
def test_nifti_pixel_size_needs_a_unit(tmp_path, unit, size):
    path = write_nifti(tmp_path / "a.nii", GREY.T[:, None], np.diag([0.1, 5, 0.2, 1]), (unit,))
    assert open_scan(path).header.pixel_size_mm == pytest.approx(size)


@pytest.mark.parametrize("name", ["stack.nii.gz", "stack.nrrd", "stack.MHA"])
def test_damage_inside_compressed_voxels_is_refused(tmp_path, name):
    path = FORMS[name][0](tmp_path / name)
    content = bytearray(path.read_bytes())
    content[-100] ^= 1
    path.write_bytes(content)
    with pytest.raises(UserError, match=f"{name} is truncated or damaged"):
        open_scan(path).frame(0)


def test_itk_formats_give_their_spacing(tmp_path):
    steps = np.diag([0.1, 0.2, 3])
    for path, size in [
        (write_nrrd(tmp_path / "a.nrrd", STACK.T, steps), (0.2, 0.1)),
        (write_nrrd(tmp_path / "b.nrrd", STACK.T, steps, lines=['space units: "cm" "cm" "cm"']), (2, 1)),
        (write_metaimage(tmp_path / "a.mha", GREY.T, lines=["ElementSpacing = 0.1 0.2"]), (0.2, 0.1)),
    ]:
        assert open_scan(path).header.pixel_size_mm == pytest.approx(size)


def test_metaimage_says_when_it_is_ct(tmp_path):
    assert (
        open_scan(write_metaimage(tmp_path / "a.mha", GREY.T, lines=["Modality = MET_MOD_CT"])).header.modality == "CT"
    )


def test_volume_with_two_frame_axes_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"a\.nii has the shape \(8, 8, 2, 5\)"):
        open_scan(write_nifti(tmp_path / "a.nii", np.zeros((8, 8, 2, 5), np.uint8)))
