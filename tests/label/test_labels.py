"""Labels as clients submit them, without a server."""

import itk
import nibabel
import numpy as np
import pytest
from PIL import Image
from tests.io.dicom_files import region, write_dicom
from tests.io.volume_files import write_nifti, write_nrrd

from causal_imaging.errors import UserError
from causal_tools.label.data_set import DataSet
from causal_tools.label.grid import Grid
from causal_tools.label.labelled import Labelled
from causal_tools.label.ledger import FINAL, Label, Ledger
from causal_tools.label.options import Options
from causal_tools.label.submission import Submissions

PIXELS = np.random.default_rng(0).integers(0, 255, (3, 40, 56), np.uint8)
LESION = np.zeros((40, 56), np.uint8)
LESION[5:15, 30:50] = 1
STEPS = np.diag([0.3, 0.3, 1])  # of the DICOM files, in LPS


@pytest.fixture
def desk(tmp_path):
    for name, frames in (("still", PIXELS[0]), ("cine", PIXELS)):
        regions = [region(0, 0, 40, 56, 0.03)]
        write_dicom(tmp_path / f"scans/{name}.dcm", frames, SequenceOfUltrasoundRegions=regions, PatientName="Roe")
    data = DataSet(Options(str(tmp_path / "scans"), str(tmp_path / "out")))
    return Submissions(data, Ledger(tmp_path / "out"), ["lesion"], ["benign", "malignant", "normal"], tmp_path / "seen")


def submit(desk, file, scan="still.dcm", **params):
    desk.save(desk.data.scan(scan), file, FINAL, params)
    return known(desk, scan)


def known(desk, scan="still.dcm"):
    """From the disk alone, as after a restart."""
    return Labelled(desk.data, Ledger(desk.ledger.folder)).scan(desk.data.scan(scan))


def outline(case):
    (mask,) = case.masks
    return np.asarray(nibabel.load(mask).dataobj).T


def drawn(folder, mask=LESION):
    return write_nrrd(folder / "drawn.nrrd", np.atleast_3d(mask.T), STEPS)


def test_itk_which_3d_slicer_reads_with_sees_the_scan_upright_and_to_scale(desk):
    shown = itk.imread(str(Grid(desk.data.scan("cine.dcm")).volume(desk.copies)))
    assert np.array_equal(itk.array_from_image(shown), PIXELS)
    assert np.allclose(shown.GetSpacing(), [0.3, 0.3, 1])
    assert np.allclose(itk.array_from_matrix(shown.GetDirection()), np.eye(3))


def test_a_colour_picture_is_shown_in_colour(desk):
    Image.fromarray(np.dstack(PIXELS)).save(desk.data.folder / "added later.png")
    shown = itk.imread(str(Grid(desk.data.scan("added later.png")).volume(desk.copies)))
    assert np.array_equal(itk.array_from_image(shown)[0], np.dstack(PIXELS))


@pytest.mark.parametrize("form", ["nrrd", "nifti", "nifti turned to RAS", "cropped segmentation", "png"])
def test_each_form_of_a_label_reads_back_as_it_was_drawn(desk, tmp_path, form):
    volume = LESION.T[..., None]
    if form == "nrrd":
        file = drawn(tmp_path)
    elif form == "nifti":
        file = write_nifti(tmp_path / "a.nii.gz", volume, np.diag([-0.3, -0.3, 1, 1]))
    elif form == "nifti turned to RAS":
        turned = nibabel.as_closest_canonical(nibabel.Nifti1Image(volume, np.diag([-0.3, -0.3, 1, 1])))
        turned.to_filename(file := tmp_path / "a.nii")
    elif form == "cropped segmentation":
        lines = ["Segment0_Name:=Segment_1", "Segment0_LabelValue:=1", "Segment0_Layer:=0"]
        file = write_nrrd(tmp_path / "a.seg.nrrd", volume[28:52, 4:16], STEPS, (8.4, 1.2, 0), lines=lines)
    else:
        Image.fromarray(LESION * 255).save(file := tmp_path / "a.png")
    assert np.array_equal(outline(submit(desk, file))[0], LESION)


def test_a_clip_drawn_on_one_frame_is_outlined_on_that_frame_only(desk, tmp_path):
    case = submit(desk, drawn(tmp_path, np.stack([0 * LESION, 0 * LESION, LESION])), "cine.dcm")
    assert case.frame == 2
    assert submit(desk, drawn(tmp_path, np.stack([LESION, 0 * LESION, LESION])), "cine.dcm").frame is None
    case = submit(desk, drawn(tmp_path), "cine.dcm", frame=1)
    assert case.frame == 1 and np.array_equal(outline(case), [0 * LESION, LESION, 0 * LESION])


def test_a_segment_named_after_a_diagnosis_gives_it(desk, tmp_path):
    segments = [{"name": "lesion", "idx": 1}, {"name": "Malignant", "idx": 2}]
    case = submit(desk, drawn(tmp_path, 2 * LESION), label_info=segments)
    assert case.diagnosis == "malignant" and np.array_equal(outline(case)[0], LESION)


def test_a_diagnosis_alone_keeps_the_outline_and_a_new_outline_keeps_the_diagnosis(desk, tmp_path):
    case = submit(desk, drawn(tmp_path, 0 * LESION), diagnosis="benign")
    assert case.diagnosis == "benign" and not case.is_outlined
    assert submit(desk, drawn(tmp_path)).diagnosis == "benign"
    desk.amend(desk.data.scan("still.dcm"), FINAL, {"diagnosis": "Malignant"})
    assert known(desk).diagnosis == "malignant" and np.array_equal(outline(known(desk))[0], LESION)


def test_a_still_submitted_with_its_clip_is_one_exam(desk, tmp_path):
    submit(desk, drawn(tmp_path), diagnosis="benign", video="cine.dcm")
    (exam,) = Labelled(desk.data, desk.ledger).exams()
    assert (exam.image.name, exam.video.name, exam.diagnosis) == ("still.dcm", "cine.dcm", "benign")


@pytest.mark.parametrize(
    ("mask", "params", "message"),
    [
        (LESION.T, {}, "is 40×56 pixels"),
        (LESION, {"diagnosis": "malignent"}, "Did you mean 'malignant'"),
        (LESION, {"diagnosis": "normal"}, "but a lesion is outlined"),
        (LESION, {"video": "../out"}, "outside the data set"),
        (3 * LESION, {"label_info": [{"name": "lesion", "idx": 1}, {"name": "b", "idx": 2}]}, "holds the value 3"),
        (
            LESION + 2 * LESION[::-1],
            {"label_info": [{"name": "lesion", "idx": 1}, {"name": "rib", "idx": 2}]},
            "'rib' is none of lesion",
        ),
    ],
)
def test_a_refused_label_is_kept_and_the_earlier_one_stays_in_use(desk, tmp_path, mask, params, message):
    submit(desk, drawn(tmp_path, LESION[:, ::-1]))
    with pytest.raises(UserError, match=message):
        submit(desk, file := drawn(tmp_path, mask), **params)
    assert (tmp_path / "out/final/still.dcm/0002-submitted.nrrd").read_bytes() == file.read_bytes()
    assert np.array_equal(outline(known(desk))[0], LESION[:, ::-1])


def test_replacing_and_removing_a_label_keep_its_files(desk, tmp_path):
    first = submit(desk, drawn(tmp_path))
    assert not outline(submit(desk, drawn(tmp_path, 0 * LESION))).any()
    desk.ledger.append("still.dcm", FINAL, Label(removed=True))
    assert not known(desk).is_outlined
    assert np.array_equal(outline(first)[0], LESION)


def test_a_tag_cannot_name_another_folder(desk, tmp_path):
    with pytest.raises(UserError, match="must be one word"):
        desk.save(desk.data.scan("still.dcm"), drawn(tmp_path), "../scans", {})
