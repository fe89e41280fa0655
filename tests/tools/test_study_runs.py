"""The studies that train, on a tiny network."""

import csv
import gc
import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from scipy.special import logit
from scipy.stats import ttest_rel
from sklearn.metrics import roc_auc_score
from tests.running import BUNDLES, TINY, read_metrics, read_rows

import causal_imaging
from causal_imaging.bundle.configs import Configs
from causal_imaging.cases.phantom import write_phantom
from causal_imaging.engines.evaluator import CaseEvaluator
from causal_imaging.engines.trainer import FastTrainer
from causal_imaging.errors import UserError
from causal_tools.study import study

QUICK = TINY | {"image_size": 32, "report_cases": 0, "validation_fraction": 0.25}


def write_rows(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


def written_text(folder):
    return "".join(f.read_text() for f in folder.rglob("*") if f.suffix in (".csv", ".json", ".html", ".tex", ".md"))


def live_engines():
    return sum(type(each) in (FastTrainer, CaseEvaluator) for each in gc.get_objects())


def modification_times(folder, pattern):
    return {path: path.stat().st_mtime_ns for path in folder.rglob(pattern)}


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    """Two scans a patient, hospital numbers in two columns, numbers for diagnoses, and one scan saved twice."""
    table = write_phantom(tmp_path_factory.mktemp("clinic"), 48, size=64)
    rows = sorted(read_rows(table), key=lambda row: (row["split"], row["diagnosis"]))
    for index, row in enumerate(rows):
        row |= {"group": f"SECRET{index // 2}", "case ref": f"SECRET-{index // 2}", "site": "A&B" if index % 2 else "C"}
        row["diagnosis"] = str(int(row["diagnosis"] == "malignant"))
    shutil.copy(table.parent / rows[-1]["image"], table.parent / rows[-5]["image"])
    write_rows(table, rows)
    return {"dataset_dir": table.parent, "cases": table, "diagnoses": {"0": "benign", "1": "malignant"}}


@pytest.fixture(scope="module")
def crossval(tmp_path_factory, clinic):
    folder = tmp_path_factory.mktemp("crossval")
    study["crossval"]("ceusformer", folder, folds=2, subgroups="site", **clinic, **QUICK)
    return folder


def test_each_train_row_is_predicted_once_and_patients_and_copies_share_a_fold(crossval, clinic):
    table, predictions = read_rows(clinic["cases"]), read_rows(crossval / "predictions.csv")
    fold_of = {row["image"]: row["fold"] for row in predictions}
    assert sorted(row["image"] for row in predictions) == sorted(r["image"] for r in table if r["split"] == "train")
    train = [row for row in table if row["split"] == "train"]
    assert len({(row["group"], fold_of[row["image"]]) for row in train}) == len({row["group"] for row in train})
    assert fold_of[table[-1]["image"]] == fold_of[table[-5]["image"]]
    assert all(8 <= sum(r["fold"] == k and r["true_diagnosis"] == "benign" for r in predictions) <= 10 for k in "01")
    assert all((crossval / row["mask"]).is_file() for row in predictions)


def test_a_fold_is_neither_trained_nor_calibrated_on_its_held_out_cases(crossval):
    predictions = read_rows(crossval / "predictions.csv")
    for fold in "01":
        used = read_rows(crossval / f"runs/seed0-fold{fold}/bundle/split.csv")
        assert {row["split"] for row in used} == {"train", "validation"}
        assert {row["image"] for row in used} == {row["image"] for row in predictions if row["fold"] != fold}


def test_out_of_fold_metrics_are_those_of_the_pooled_predictions(crossval):
    rows, metrics = read_rows(crossval / "predictions.csv"), read_metrics(crossval)
    truth, risk = [r["true_diagnosis"] == "malignant" for r in rows], [float(r["malignancy_probability"]) for r in rows]
    assert metrics["auroc"]["value"] == pytest.approx(roc_auc_score(truth, risk))
    assert metrics["dice"]["value"] == pytest.approx(np.mean([float(row["dice"]) for row in rows]))


def test_nothing_written_holds_a_patient_id_or_a_test_row(crossval, clinic):
    text = written_text(crossval)
    assert "SECRET" not in text.upper()
    assert not any(row["image"] in text for row in read_rows(clinic["cases"]) if row["split"] == "test")


def test_the_report_has_the_flow_the_cohort_and_the_real_settings(crossval):
    flow = {row["Step"]: row["Cases"] for row in read_rows(crossval / "tables/case_flow.csv")}
    assert (flow["Found"], flow["Left out: test rows, not used"], flow["Included"]) == ("48", "12", "36")
    assert r"A\&B & 18 (50\%)" in (crossval / "tables/cohort.tex").read_text()
    assert "A&amp;B" in (crossval / "report.html").read_text()
    methods = (crossval / "methods.txt").read_text()
    for fact in ("2 folds", "from scratch for 2 epochs in batches of 8 at 32 × 32", "encoder test_convnext", "25%"):
        assert fact in methods
    assert "<svg" in (crossval / "figures/roc_malignancy.svg").read_text()


def test_each_data_set_is_held_out_in_turn_with_the_copies_that_it_shares(tmp_path):
    sites = [tmp_path / "north", tmp_path / "south"]
    tables = [write_phantom(site, 10, seed, size=64, test_fraction=0) for seed, site in enumerate(sites)]
    names = [[f"{table.parent.name}/{row['image']}" for row in read_rows(table)] for table in tables]
    Image.open(tmp_path / names[0][0]).transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(tmp_path / names[1][0])
    settings = QUICK | {"dataset_dir": list(map(str, sites)), "cases": list(map(str, tables)), "epochs": 1}
    study["crossval"]("mambo_net", out := tmp_path / "out", by="Site", **settings)
    predictions, expected = read_rows(out / "predictions.csv"), []
    for fold in range(2):
        scored = [row for row in predictions if row["fold"] == str(fold)]
        assert {row["image"] for row in scored} == set(names[fold])
        used = read_rows(out / f"runs/seed0-fold{fold}/bundle/split.csv")
        assert {row["image"] for row in used} == set(names[1 - fold][1:])
        expected.append(np.mean([float(row["dice"]) for row in scored]))
    assert {row["seen_in_training"] for row in predictions} == {"0"}
    printed = read_rows(out / "tables/folds.csv")
    assert [row["Held out"] for row in printed] == ["north", "south", "Mean"]
    assert [float(r["Dice"].split(" (")[0]) for r in printed] == pytest.approx(
        [*expected, np.mean(expected)], abs=0.006
    )


def test_the_ensemble_is_a_movable_bundle_that_averages_its_folds(crossval, clinic, tmp_path):
    moved = shutil.copytree(crossval / "ensemble", tmp_path / "moved")
    scan = clinic["dataset_dir"] / read_rows(clinic["cases"])[0]["image"]
    ensemble, *members = (causal_imaging.load(bundle) for bundle in (moved, *sorted(crossval.glob("runs/*/bundle"))))
    log_odds = [logit(predictor(scan).malignancy_probability) for predictor in (ensemble, *members)]
    assert abs(log_odds[1] - log_odds[2]) > 1e-3
    assert log_odds[0] == pytest.approx((log_odds[1] + log_odds[2]) / 2, abs=1e-4)
    threshold = ensemble.network.forward_cases({"image": torch.zeros(1, 3, 32, 32)})["threshold"]
    assert logit(threshold.item()) == pytest.approx(
        sum(logit(m.network.threshold.item()) for m in members) / 2, abs=1e-5
    )


def test_a_report_scores_the_test_rows_once_and_warns_of_training_rows(crossval, clinic, tmp_path):
    data = {"dataset_dir": clinic["dataset_dir"], "cases": clinic["cases"], "report_cases": 0}
    study["report"](crossval / "ensemble", tmp_path, **data)
    assert "2 such networks" in (methods := (tmp_path / "methods.txt").read_text())
    assert "evaluated on 12 cases of 6 independent groups. None of them" in methods
    before = modification_times(tmp_path / "evaluation", "*.csv")
    study["report"](crossval / "ensemble", tmp_path, **data)
    assert modification_times(tmp_path / "evaluation", "*.csv") == before
    study["report"](crossval / "ensemble", tmp_path, **data, split="train")
    assert "too optimistic" in (tmp_path / "report.html").read_text()


def test_a_killed_study_resumes_without_training_a_finished_fold_again(crossval, clinic, tmp_path):
    folder = shutil.copytree(crossval, tmp_path / "copy")
    (folder / "runs/seed0-fold1/run.json").unlink()
    shutil.rmtree(folder / "runs/seed0-fold1/held_out")
    before = modification_times(folder, "model.pt") | modification_times(folder / "runs/seed0-fold0", "*.csv")
    study["crossval"]("ceusformer", folder, folds=2, **clinic, **QUICK)
    assert modification_times(folder, "model.pt") | modification_times(folder / "runs/seed0-fold0", "*.csv") == before
    assert read_rows(folder / "predictions.csv") == read_rows(crossval / "predictions.csv")


@pytest.mark.parametrize(
    ("change", "named"),
    [({"epochs": 3}, "epochs"), ({"folds": 3}, "folds"), ({"overlay": "paper.json"}, "learning_rate")],
)
def test_runs_with_other_settings_are_not_mixed_in(crossval, clinic, change, named):
    with pytest.raises(UserError, match=f"differ in .*{named}"):
        study["crossval"]("ceusformer", crossval, **clinic | QUICK | {"folds": 2} | change)


def test_runs_on_a_redrawn_mask_are_not_mixed_in(crossval, clinic, tmp_path):
    data = shutil.copytree(clinic["dataset_dir"], tmp_path / "data")
    Image.new("L", (80, 64), 255).save(data / read_rows(clinic["cases"])[-1]["mask"])
    with pytest.raises(UserError, match=r"differ in the data\."):
        study["crossval"]("ceusformer", crossval, folds=2, **clinic | QUICK | {"dataset_dir": data})


def test_a_study_never_writes_over_other_files(crossval, clinic, tmp_path):
    (tmp_path / "notes.txt").touch()
    with pytest.raises(UserError, match="not empty"):
        study["crossval"]("ceusformer", tmp_path, folds=2, **clinic, **QUICK)
    with pytest.raises(UserError, match="holds a `study crossval`"):
        study["split"]("ceusformer", crossval, **clinic)


@pytest.fixture(scope="module")
def ablation(tmp_path_factory, stills):
    folder = tmp_path_factory.mktemp("ablation")
    options = {"tables": "modules,latent_size", "rows": "Backbone + GSm + CIBM,K = 16", "folds": 2}
    study["ablation"]("mambo_net", folder, **options, **stills, **QUICK | {"epochs": 4, "learning_rate": 0.01})
    return folder


def test_rows_with_the_same_settings_share_runs_that_leave_no_weights(ablation):
    trained = [json.loads(path.read_text()) for path in ablation.glob("runs/*/seed0-fold0/train.json")]
    assert sorted((c["gsm"], c["latent_size"]) for c in trained) == [(False, 128), (True, 16), (True, 128)]
    assert not [*ablation.rglob("*.pt"), *ablation.glob("runs/**/*.png")]


def test_an_ablation_s_t_test_pairs_the_folds(ablation):
    lines = {(row["row"], row["metric"]): row for row in read_rows(ablation / "results.csv")}
    full, plain = (lines[name, "pixel_auc"] for name in ("Backbone + GSm + CIBM", "Backbone"))
    by_fold = [
        [read_metrics(ablation / line["runs"] / f"seed0-fold{k}/held_out")["pixel_auc"]["value"] for k in "01"]
        for line in (full, plain)
    ]
    assert float(full["p_t_test"]) == pytest.approx(ttest_rel(*by_fold).pvalue, rel=1e-2)
    assert float(full["difference"]) == pytest.approx(float(full["value"]) - float(plain["value"]), abs=1e-5)
    assert float(full["difference_low"]) < float(full["difference"]) < float(full["difference_high"])


def test_an_ablation_shows_entropy_maps_and_the_latent_s_health(ablation):
    maps = (ablation / "figures/latent_size_maps.svg").read_text()
    assert "K = 16" in maps and "K = 128" in maps
    probe = read_rows(ablation / "tables/latent_size_probe.csv")
    assert [row["Latent dimensions"] for row in probe] == ["16.0 ± 0.0", "128.0 ± 0.0"]


def test_shift_reverses_the_confounder_on_the_same_held_out_cases(tmp_path):
    options = {"confounders": "gain", "correlation": 1, "rows": "Backbone", "seeds": 1, "keep_runs": "true"}
    study["shift"]("ceusformer", tmp_path, **options, phantom_cases=40, phantom_size=48, **QUICK)
    (run,) = tmp_path.glob("runs/gain/*/seed0-fold0")
    scores = {}
    for condition, brightened in (("as_in_training", "malignant"), ("reversed", "benign")):
        rows = read_rows(run / condition / "predictions.csv")
        truth = [row["true_diagnosis"] == "malignant" for row in rows]
        scores[condition] = roc_auc_score(truth, [float(row["malignancy_probability"]) for row in rows])
        for row in rows:
            painted, clean = (
                np.array(Image.open(tmp_path / "painted/gain" / c / row["image"])) for c in (condition, "absent")
            )
            assert (painted.mean() > clean.mean()) == (row["true_diagnosis"] == brightened)
    drop = next(r for r in read_rows(tmp_path / "results.csv") if (r["metric"], r["quantity"]) == ("auroc", "drop"))
    assert float(drop["value"]) == pytest.approx(scores["as_in_training"] - scores["reversed"], abs=1e-5)
    assert "synthetic" in (tmp_path / "tables/shift_gain.tex").read_text()


def test_shift_paints_copies_of_a_user_s_train_rows_and_frees_disk_and_memory(stills, tmp_path):
    gc.collect()
    before, alive = modification_times(stills["dataset_dir"], "*"), live_engines()
    study["shift"]("mambo_net", tmp_path, rows="Backbone + GSm + CIBM", seeds=1, **stills, **QUICK)
    assert live_engines() <= alive
    assert modification_times(stills["dataset_dir"], "*") == before
    assert {path.parent.name for path in tmp_path.rglob("*.png")} == {"figures"}
    text = written_text(tmp_path)
    assert [r["split"] for r in read_rows(stills["cases"]) if r["image"] in text] == ["train"] * 24
    assert "Active dimensions" in text and "synthetic" not in text


@pytest.mark.parametrize("bundle", sorted(path.parents[1].name for path in BUNDLES.glob("*/configs/studies.json")))
def test_every_row_of_a_bundle_s_plan_is_made_of_its_settings(bundle):
    plan, config = Configs(bundle).file("studies.json"), Configs(bundle).read("train.json")
    for table in (*plan["tables"].values(), plan["shift"]):
        assert len({json.dumps(row["settings"]) for row in table["rows"]}) == len(table["rows"])
        assert {name for row in table["rows"] for name in row["settings"]} <= config.keys()


@pytest.mark.parametrize(
    ("command", "options", "message"),
    [
        ("crossval", {"epoch": 3}, "Did you mean 'epochs'"),
        ("crossval", {"folds": 1}, "--folds must be a whole number from 2"),
        ("crossval", {"split": "test"}, "never reads test cases"),
        ("crossval", {"subgroups": "case ref"}, "one patient's"),
        ("crossval", {"by": "case ref"}, "one patient's"),
        ("crossval", {"by": "sight"}, "Did you mean 'site'"),
        ("crossval", {"by": "site"}, "none is left to train on"),
        ("crossval", {"by": "site", "folds": 3}, "Leave --folds out"),
        ("ablation", {"tables": "module"}, "Did you mean 'modules'"),
        ("ablation", {"tables": "frames"}, "needs contrast clips"),
        ("shift", {"confounders": "textur"}, "Did you mean 'texture'"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(clinic, tmp_path, command, options, message):
    with pytest.raises(UserError, match=message):
        study[command]("ceusformer", tmp_path / "out", **clinic | QUICK | options)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("leaky", "is_whole"), [("false", True), ("true", False)])
def test_a_new_split_keeps_patients_whole_unless_it_is_asked_to_leak(clinic, tmp_path, leaky, is_whole):
    study["split"]("mambo_net", tmp_path, held_out=0.25, leaky=leaky, **clinic)
    patient_of, rows = {r["image"]: r["group"] for r in read_rows(clinic["cases"])}, read_rows(tmp_path / "cases.csv")
    assert 10 <= sum(row["split"] == "test" for row in rows) <= 14
    assert (len({(patient_of[row["image"]], row["split"]) for row in rows}) == 24) == is_whole
    assert "SECRET" not in written_text(tmp_path).upper()


def test_a_new_split_keeps_ages_and_invents_no_patients(clinic, tmp_path):
    rows = [
        {"image": row["image"], "age": 30 + index, "patient_id": f"SECRET{index}" * (index < 10)}
        for index, row in enumerate(read_rows(clinic["cases"]))
    ]
    write_rows(tmp_path / "given.csv", rows)
    study["split"]("mambo_net", tmp_path / "out", dataset_dir=clinic["dataset_dir"], cases=tmp_path / "given.csv")
    written = {row["image"]: (int(row["age"]), bool(row["group"])) for row in read_rows(tmp_path / "out/cases.csv")}
    assert written == {row["image"]: (row["age"], bool(row["patient_id"])) for row in rows}


def test_a_plan_of_one_s_own_reaches_inside_the_config(stills, tmp_path):
    rows = [{"name": "Without", "settings": {"loss#boundary_weight": 0.0}}]
    plan = {"metrics": ["hd95_px"], "tables": {"loss": {"title": "Loss", "reference": "Without", "rows": rows}}}
    (tmp_path / "plan.json").write_text(json.dumps(plan))
    options = QUICK | {"plan": tmp_path / "plan.json", "folds": 1, "epochs": 1, "loss#free_bits": 0.5}
    study["ablation"]("mambo_net", tmp_path / "out", **stills, **options)
    (trained,) = tmp_path.glob("out/runs/*/*/train.json")
    loss = json.loads(trained.read_text())["loss"]
    assert (loss["boundary_weight"], loss["free_bits"]) == (0, 0.5)
    assert "free bits 0.5" in (tmp_path / "out/methods.txt").read_text()


def test_shift_sets_the_peers_beside_ours_on_a_real_column(tmp_path):
    table = write_phantom(tmp_path / "data", 60, size=48, normal_fraction=0.4, test_fraction=0)
    pd.read_csv(table).assign(probe=["linear", "curved"] * 30).to_csv(table, index=False)
    options = {"confounders": "Probe", "correlation": 0.3, "rows": "Named,GroupDRO,DFR", "seeds": 1, "held_out": 0.5}
    study["shift"]("mambo_net", tmp_path / "out", dataset_dir=table.parent, cases=table, **options, **QUICK)
    rows = [row for row in read_rows(tmp_path / "out/results.csv") if row["metric"] == "presence_auroc"]
    assert {row["row"] for row in rows if row["quantity"] == "drop" and row["value"]} == {
        *("Backbone", "Named", "GroupDRO", "DFR")
    }
    scores = [[r["lesion_probability"] for r in read_rows(file)] for file in tmp_path.rglob("predictions.csv")]
    assert len(set(map(tuple, scores))) == 4
    assert "Named: our adjustment, told the confounder." in (tmp_path / "out/report.html").read_text()
    assert "For a real confounder" in (tmp_path / "out/methods.txt").read_text()
