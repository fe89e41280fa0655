import pytest
from tests.running import read_metrics, read_rows, run, train

from causal_imaging.engines.trainer import FastTrainer

mlflow = pytest.importorskip("mlflow")


class Interruption(BaseException):
    pass


@pytest.fixture(autouse=True)
def no_other_server(monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)


def only_run(folder):
    client = mlflow.MlflowClient(f"sqlite:///{folder}/mlruns.db")
    (record,) = client.search_runs([client.get_experiment_by_name("monai_experiment").experiment_id])
    return client, record


def test_an_interrupted_training_resumes_into_one_record_and_its_bundle_has_no_path(stills, tmp_path, monkeypatch):
    folder, settings = tmp_path / "run", stills | {"epochs": 3, "val_interval": 1, "tracking": "mlflow"}
    start_epoch = FastTrainer._start_epoch

    def stop_in_epoch_2(trainer):
        if trainer.state.epoch == 2:
            raise Interruption
        start_epoch(trainer)

    with monkeypatch.context() as patch, pytest.raises(Interruption):
        patch.setattr(FastTrainer, "_start_epoch", stop_in_epoch_2)
        train("mambo_net", folder, **settings)
    assert only_run(folder)[1].info.status == "RUNNING"

    train("mambo_net", folder, **settings | {"report_cases": 1})
    client, record = only_run(folder)
    assert record.info.status == "FINISHED"
    assert (record.data.params["image_size"], record.data.params["encoder"]) == ("64", "test_convnext")
    for name in ("loss", "val_dice"):
        logged = [(metric.step, metric.value) for metric in client.get_metric_history(record.info.run_id, name)]
        curve = [
            (int(row["epoch"]), pytest.approx(float(row[name]), abs=1e-3)) for row in read_rows(folder / "curves.csv")
        ]
        assert sorted(logged) == curve
    for text in (*(file.read_text() for file in folder.rglob("*.json")), str(record.data.params)):
        assert str(tmp_path.parent) not in text and "mlflow" not in text.lower()


def test_an_evaluation_records_its_scores(mambo_run, stills, tmp_path):
    run(mambo_run, "evaluate", tmp_path, **stills, tracking="mlflow")
    assert only_run(tmp_path)[1].data.metrics["dice"] == pytest.approx(read_metrics(tmp_path)["dice"]["value"])
