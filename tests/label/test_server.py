"""The real MONAI Label server, over its REST API. The bundles' own commands give the expected answers."""

import shutil
import signal

import nibabel
import numpy as np
import pytest
from PIL import Image
from tests.io.dicom_files import region, write_dicom
from tests.io.volume_files import write_nifti
from tests.label.serving import serving, wait_until
from tests.running import read_rows, run

STILL, CLIP = "stills/00.png", "clips/00.mp4"
FORMS = ["forms/photo.jpg", "forms/scan.dcm", "forms/volume.nii.gz"]
SLICER = {"result_extension": ".nii.gz", "client_id": "user-xyz"}


def contents(*folders):
    return {path: path.is_file() and path.read_bytes() for folder in folders for path in folder.rglob("*")}


def picture(path):
    return np.asarray(Image.open(path))


def voxels(path):
    """As (frames, height, width)."""
    return np.asarray(nibabel.load(path).dataobj).T


def by_image(folder):
    return {row["image"]: row for row in read_rows(folder / "predictions.csv")}


def write_scans(folder, exams):
    """Unlabelled stills and clips, and the phantom's row for each."""
    rows = read_rows(exams["cases"])[:8]
    for kind, column, suffix in (("stills", "image", "png"), ("clips", "video", "mp4")):
        (folder / kind).mkdir(parents=True)
        for number, row in enumerate(rows if kind == "stills" else rows[:4]):
            shutil.copy(exams["dataset_dir"] / row[column], folder / kind / f"{number:02}.{suffix}")
    grey = picture(folder / "stills/01.png")
    write_dicom(folder / FORMS[1], grey, SequenceOfUltrasoundRegions=[region(0, 0, *grey.shape, 0.03)])
    exif = Image.Exif()
    exif[0x0112] = 6  # to be shown turned by a quarter
    Image.fromarray(np.rot90(grey)).save(folder / FORMS[0], exif=exif)
    affine = np.array([[0, 0.4, 0, 5], [0.3, 0, 0, -7], [0, 0, 2, 1], [0, 0, 0, 1]])
    write_nifti(folder / FORMS[2], np.dstack([grey.T, grey.T[::-1]]), affine)
    return rows


@pytest.fixture(scope="module")
def bundles(tmp_path_factory, mambo_run, ceus_run):
    folder = tmp_path_factory.mktemp("served")
    return {name: shutil.copytree(run, folder / name) for name, run in (("diagnose", ceus_run), ("outline", mambo_run))}


def test_a_labelling_session_over_the_rest_api(tmp_path, bundles, exams):
    scans, kept = tmp_path / "scans", tmp_path / "runs/labelling"
    truth = write_scans(scans, exams)
    outlines = by_image(run(bundles["outline"], "inference", tmp_path / "outlines", dataset_dir=scans))
    before = contents(scans, *bundles.values())
    served = ",".join(map(str, bundles.values()))

    with serving(tmp_path, "--dataset_dir", scans, "--bundle", served, "--device", "cpu") as server:
        info = server.ask("GET", "/info/").json()
        assert list(info["models"]) == list(info["trainers"]) == ["outline", "diagnose"]
        assert info["labels"] == ["lesion"]
        assert (info["datastore"]["total"], info["datastore"]["completed"]) == (15, 0)

        check_masks(server, scans, outlines, tmp_path / "outlines")
        check_diagnoses(server, scans, bundles["diagnose"], tmp_path)
        check_refusals(server, scans, exams)

        ranked = sorted(outlines, key=lambda name: float(outlines[name]["confidence"]))
        offered = server.post("/activelearning/least_confident").json()
        assert offered["id"] == ranked[0]
        assert offered["confidence"] == pytest.approx(float(outlines[ranked[0]]["confidence"]), abs=1e-4)

        # What the model makes is marked, and neither counts as a label nor can pass for one.
        shutil.copy(server.infer("outline", ranked[0], SLICER | {"save_label": True})[0], tmp_path / "edited.nii.gz")
        label = server.ask("GET", "/datastore/label/info", label=ranked[0], tag="original").json()
        assert label["origin"] == "model-labelled"
        assert server.post("/activelearning/least_confident").json()["id"] == ranked[0]
        assert "nothing to train on" in server.post("/train/outline", run_sync=True).fault()
        server.submit(ranked[0], tmp_path / "edited.nii.gz").json()
        assert server.post("/activelearning/least_confident").json()["id"] == ranked[1]

        for number, row in enumerate(truth):
            mask = exams["dataset_dir"] / row["mask"]
            server.submit(f"stills/{number:02}.png", mask, diagnosis=row["diagnosis"]).json()
        stored = tmp_path / "stored.nii.gz"
        stored.write_bytes(server.ask("GET", "/datastore/label", label=STILL, tag="final").body)
        assert np.array_equal(voxels(stored)[0], picture(exams["dataset_dir"] / truth[0]["mask"]) > 0)

        check_training(server, scans, tmp_path)

        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(30) == 0
    assert "Traceback" not in (tmp_path / "server.log").read_text()
    assert contents(scans, *bundles.values()) == before
    assert (kept / "labels/final" / STILL / "0001.json").is_file()


def check_masks(server, scans, rows, folder):
    expected = picture(folder / rows[STILL]["mask"])
    assert expected.shape == (96, 120) and expected.any()
    for image, files in ((STILL, None), ("stills/00", None), ("", {"file": scans / STILL})):
        mask, params = server.infer("outline", image, files=files)
        assert np.array_equal(picture(mask), expected)
        assert params["area_px"] == np.count_nonzero(expected)

    for name in (STILL, CLIP, *FORMS):
        written = folder / rows[name]["mask"]
        frames = sorted(written.iterdir()) if written.is_dir() else [written]
        expected = voxels(written) if name == FORMS[2] else np.stack([picture(frame) for frame in frames])
        mask, shown = server.infer("outline", name, SLICER)[0], server.downloads / "shown.nii.gz"
        shown.write_bytes(server.ask("GET", "/datastore/image", image=name).body)
        assert np.array_equal(voxels(mask), expected > 0), name
        assert nibabel.load(mask).shape == nibabel.load(shown).shape
        assert np.allclose(nibabel.load(mask).affine, nibabel.load(shown).affine)


def check_diagnoses(server, scans, bundle, folder):
    (folder / "exams.csv").write_text(f"image,video\n,{CLIP}\nstills/02.png,clips/03.mp4\n")
    rows = by_image(run(bundle, "inference", folder / "diagnoses", dataset_dir=scans, cases=folder / "exams.csv"))
    for image, params in ((CLIP, {}), ("stills/02.png", {"video": "clips/03.mp4"})):
        mask, result = server.infer("diagnose", image, params)
        assert result["diagnosis"] == rows[image]["diagnosis"]
        assert result["malignancy_probability"] == pytest.approx(float(rows[image]["malignancy_probability"]), abs=1e-5)
        assert np.array_equal(picture(mask), picture(folder / "diagnoses" / rows[image]["mask"]))

    mask, result = server.infer("diagnose", CLIP, SLICER)
    half, whole = picture(folder / "diagnoses" / rows[CLIP]["mask"]) > 0, voxels(mask)
    assert np.array_equal(whole[result["frame"], :, :120], half)  # the phantom's B-mode is on the left
    assert whole.shape[1:] == (96, 240) and whole.sum() == half.sum()


def check_refusals(server, scans, exams):
    def infer(model, image, **params):
        return server.form("POST", f"/infer/{model}", params, image=image).fault()

    elsewhere = exams["dataset_dir"] / read_rows(exams["cases"])[0]["video"]
    assert "Did you mean 'outline'?" in infer("outlin", STILL)
    assert "There is no 'stills/99.png'" in infer("outline", "stills/99.png")
    assert "outside the data set" in infer("outline", elsewhere)
    assert "outside the data set" in infer("diagnose", STILL, video=str(elsewhere))
    assert "no contrast clip" in infer("diagnose", "stills/07.png")
    assert "cannot be saved as final" in infer("outline", STILL, save_label=True, label_tag="final")
    assert "must be a number" in server.post("/train/outline", {"max_epochs": "$1"}, run_sync=True).fault()
    assert "never changes the data set" in server.ask("DELETE", "/datastore/image", id=STILL).fault()
    assert "not sent, replaced or deleted" in server.ask("DELETE", "/model/outline").fault()
    assert (
        "not sent, replaced or deleted" in server.form("PUT", "/model/outline", files={"file": scans / STILL}).fault()
    )
    from_page = server.ask("GET", "/datastore/image", headers={"Origin": "https://page.example"}, image=STILL)
    assert "other web pages" in from_page.fault() and "access-control-allow-origin" not in from_page.headers


def check_training(server, scans, folder):
    earlier = {model: server.infer(model, CLIP)[1] for model in ("outline", "diagnose")}

    # In a process of its own, as 3D Slicer asks for it; that process finds the labels on disk.
    server.post("/train/outline", {"max_epochs": 3, "learning_rate": 0.003}).json()
    wait_until(lambda: server.ask("GET", "/train/").json()["status"] not in ("SUBMITTED", "RUNNING"))
    assert (task := server.ask("GET", "/train/").json())["status"] == "DONE", task["details"]
    result = server.post("/train/diagnose", {"max_epochs": 2}, run_sync=True).json()
    assert {row["image"] for row in read_rows(f"{result['run']}/split.csv")} == {f"stills/0{n}.png" for n in range(4)}

    for model, params in earlier.items():
        assert server.infer(model, CLIP)[1]["confidence"] != pytest.approx(params["confidence"], abs=1e-5)
    info = server.ask("GET", "/info/").json()
    assert (info["train_stats"]["outline"]["epoch"], info["train_stats"]["outline"]["total_epochs"]) == (3, 3)
    rows = by_image(run(info["models"]["outline"]["bundle"], "inference", folder / "tuned", dataset_dir=scans))
    assert np.array_equal(picture(server.infer("outline", STILL)[0]), picture(folder / "tuned" / rows[STILL]["mask"]))
    offered = server.post("/activelearning/least_confident").json()
    assert offered["confidence"] == pytest.approx(float(rows[offered["id"]]["confidence"]), abs=1e-4)
