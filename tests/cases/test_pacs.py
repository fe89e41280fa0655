import numpy as np
import pytest
from tests.io.dicom_files import write_dicom

from causal_imaging.cases.find import find_cases
from causal_imaging.errors import UserError

STILL = np.zeros((8, 8), np.uint8)
EXAMS = {
    "S1/IM1": ("004711", "A100"),
    "S1/IM2": ("004711", "A100"),
    "S2/IM1": ("004711", "A200"),
    "S3/IM1": ("9052", "0300"),
}


@pytest.fixture
def export(tmp_path):
    for name, (patient, accession) in EXAMS.items():
        write_dicom(tmp_path / "pacs" / name, STILL, PatientID=patient, AccessionNumber=accession)
    write_dicom(tmp_path / "pacs/S1/SR1", None, SOPClassUID="1.2.840.10008.5.1.4.1.1.88.11", Modality="SR")
    return tmp_path / "pacs"


def join(export, text, **settings):
    (export.parent / "cases.csv").write_text(text)
    return find_cases(export, export.parent / "cases.csv", **settings)


def test_headers_give_the_patient_and_a_report_is_skipped(export):
    found = find_cases(export)
    assert {case.name: case.group for case in found.cases} == {name: ids[0] for name, ids in EXAMS.items()}
    assert found.skipped == {"not an image": 1}


@pytest.mark.parametrize("patients", [("", ""), ("7", "7"), ("Anonymous", "0000")])
def test_an_anonymised_export_has_no_patients(tmp_path, patients):
    for split, patient in zip(("train", "test"), patients, strict=True):
        write_dicom(tmp_path / split / "a.dcm", STILL, PatientID=patient)
    assert [case.group for case in find_cases(tmp_path).cases] == [None, None]


def test_a_patient_s_files_in_two_split_folders_are_refused(tmp_path):
    for name, patient in {"train/a": "4711", "test/b": "4711", "test/c": "9052"}.items():
        write_dicom(tmp_path / name, STILL, PatientID=patient)
    with pytest.raises(UserError, match="'test/b' in test and 'train/a' in train"):
        find_cases(tmp_path)


@pytest.mark.parametrize("heading", ["Patient ID", "MRN", "group"])
@pytest.mark.parametrize("typed", ["004711", "4711", "'004711"])
def test_a_patient_s_row_goes_to_all_their_scans(export, heading, typed):
    found = join(export, f"{heading},diagnosis,site\n{typed},Malignant,A\n")
    assert [(case.name, case.diagnosis, case.extra) for case in found.cases] == [
        (name, "malignant", {"site": "A"}) for name in ("S1/IM1", "S1/IM2", "S2/IM1")
    ]
    assert found.skipped["scan that is not in the table"] == 1


def test_accession_numbers_tell_one_patient_s_exams_apart(export):
    cases = join(
        export, "Exam,diagnosis\na100,benign\nA200,malignant\n300,normal\n", columns={"accession": "Exam"}
    ).cases
    assert [case.diagnosis for case in cases] == ["benign", "benign", "malignant", "normal"]
    assert cases[0].group == cases[2].group != cases[3].group


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("patient_id\n9052\n47110\n", "row 3: no readable DICOM file .* patient ID"),
        ("patient_id,diagnosis\n4711,benign\n4711,malignant\n", "row 3: .*another 'diagnosis' than row 2"),
        ("patient_id,accession\n9052,A200\n", "row 2: .*another patient"),
        ("patient_id,mask\n4711,m.png\n", "any of 3 scans"),
        ("accession,split\nA100,train\nA200,test\n", "one patient has"),
        ("4711,benign\n9052,malignant\n", "no 'image'"),
    ],
)
def test_a_join_at_fault_is_refused_without_an_identifier(export, text, message):
    with pytest.raises(UserError, match=message) as refusal:
        join(export, text)
    assert not any(identifier in str(refusal.value) for identifier in ("4711", "9052", "A100", "A200"))


def test_leading_zeros_are_not_guessed_between_two_patients(export):
    write_dicom(export / "S4/IM1", STILL, PatientID="04711")
    assert [case.name for case in join(export, "patient_id\n04711\n").cases] == ["S4/IM1"]
    with pytest.raises(UserError, match="leading zeros"):
        join(export, "patient_id\n4711\n")


def test_an_exam_s_one_still_and_one_clip_are_one_case(export):
    write_dicom(export / "S3/IM2", np.stack([STILL] * 4), PatientID="9052", AccessionNumber="0300")
    (case,) = join(export, "accession,diagnosis\n0300,benign\n", clips_are_contrast=True).cases
    assert (case.image, case.video) == (export / "S3/IM1", export / "S3/IM2")
