import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from tests.ecosystem.answers import assert_same_answers, rows_of
from tests.running import TINY, finish, monai_command, read_metrics, run, train

# With no random draw and no batch statistics, two halves of a batch must give one process's very update.
WITHOUT_CHANCE = {
    "network_def": {
        "_target_": "UNet",
        "spatial_dims": 2,
        "in_channels": 3,
        "out_channels": 1,
        "channels": [4, 8],
        "strides": [2],
    },
    "loss": {"_target_": "torch.nn.BCEWithLogitsLoss"},
    "optimizer": {"_target_": "torch.optim.SGD", "params": "$@network.parameters()", "lr": 0.5},
    "augmentation": None,
    "train#trainer#bfloat16": False,
}


def torchrun(*options):
    return [sys.executable, "-m", "torch.distributed.run", "--master_addr", "127.0.0.1", *map(str, options)]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


ON_LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "OMP_NUM_THREADS": "1"}


@pytest.fixture(scope="module")
def launch(tmp_path_factory, stills, exams, mambo_run):
    """The folder of a two-rank launch of several jobs, and how it ended. Its last job fails on rank 1 alone."""
    folder, quiet = tmp_path_factory.mktemp("ranks"), {"device": "cpu", "report_cases": 2}
    scans = [
        stills["dataset_dir"] / row
        for row in sorted(p.relative_to(stills["dataset_dir"]) for p in stills["dataset_dir"].glob("benign/*[0-9].png"))
    ]
    blocked = {"_target_": "Lambda", "func": "$lambda sample: sample if torch.distributed.get_rank() == 0 else 1 / 0"}
    jobs = {
        "plain": ("mambo_net", "train", TINY | stills | WITHOUT_CHANCE),
        "ceus": ("ceusformer", "train", TINY | exams | {"weight_averaging": 1.0}),
        "inference": (mambo_run, "inference", quiet | stills),
        "evaluation": (mambo_run, "evaluate", quiet | stills),
        "one_case": (mambo_run, "inference", quiet | {"dataset_dir": scans[0]}),
        "failing": (
            mambo_run,
            "inference",
            quiet
            | stills
            | {"postprocessing#transforms": [blocked, {"_target_": "causal_imaging.components.RestoreMasks"}]},
        ),
    }
    (folder / "jobs.json").write_text(json.dumps(jobs, default=str))
    command = torchrun(
        "--nproc_per_node", 2, "--master_port", free_port(), Path(__file__).with_name("ranks.py"), folder
    )
    done = finish(command, env=os.environ | ON_LOOPBACK)
    assert (folder / "one_case.1.pt").exists(), done.stderr
    return folder, done


def ranks_of(launch, job):
    return [torch.load(launch[0] / f"{job}.{rank}.pt") for rank in (0, 1)]


def test_two_ranks_train_the_weights_of_one_process(launch, stills, tmp_path):
    alone = torch.load(train("mambo_net", tmp_path / "run", **stills, **WITHOUT_CHANCE) / "models/model.pt")
    torch.testing.assert_close(torch.load(launch[0] / "plain/models/model.pt"), alone, atol=1e-3, rtol=0)


def test_all_ranks_end_with_the_same_weights_and_one_processes_dictionaries(launch, ceus_run):
    first, second = (rank["network"] for rank in ranks_of(launch, "ceus"))
    alone = torch.load(ceus_run / "models/model.pt")
    dictionaries = [name for name in alone if name.endswith("prototypes")]
    assert len(dictionaries) == 4
    for name in dictionaries:
        assert first[name].any() and torch.equal(first[name], second[name])
        torch.testing.assert_close(first[name], alone[name], atol=1e-3, rtol=0)
    assert all(torch.equal(first[name], second[name]) for name in first if name.endswith("weight"))


def test_only_rank_0_writes_in_training(launch):
    first, second = ranks_of(launch, "ceus")
    assert any("model.pt" in path for path in first["written"])
    assert second["written"] == []


def test_inference_shares_the_cases_and_gives_one_processes_answers(launch, mambo_answers):
    assert_same_answers(launch[0] / "inference", mambo_answers)
    first, second = ({p for p in rank["written"] if "/masks/" in p} for rank in ranks_of(launch, "inference"))
    assert len(first) == len(second) == 16 and not first & second


def test_evaluation_counts_each_case_once(launch, mambo_run, stills, tmp_path):
    alone = read_metrics(run(mambo_run, "evaluate", tmp_path, **stills))
    assert read_metrics(launch[0] / "evaluation") == {name: pytest.approx(value) for name, value in alone.items()}


def test_fewer_cases_than_ranks_are_fine(launch):
    assert len(rows_of(launch[0] / "one_case")) == 1


def test_an_error_on_one_rank_ends_the_launch_without_a_partial_table(launch):
    folder, done = launch
    assert done.returncode != 0 and "ZeroDivisionError" in done.stderr
    assert not (folder / "failing/predictions.csv").exists()


def test_on_two_machines_a_refusal_on_the_first_stops_the_second_before_it_writes(mambo_run, stills, tmp_path):
    (tmp_path / "masks").mkdir()  # of another origin
    job = monai_command(mambo_run / "configs/inference.json", **stills, output_dir=tmp_path, device="cpu")[1:]
    port, options = free_port(), {"env": os.environ | ON_LOOPBACK, "stderr": subprocess.PIPE, "text": True}
    nodes = [
        subprocess.Popen(torchrun("--nnodes", 2, "--node_rank", n, "--master_port", port, *job), **options)
        for n in (0, 1)
    ]
    try:
        first, second = (node.communicate(timeout=300)[1] for node in nodes)
    finally:
        for node in nodes:
            node.terminate()
    assert all(node.returncode for node in nodes)
    assert "already has a 'masks'" in first and "Rank 1 lost another rank" in second
    assert not any((tmp_path / "masks").iterdir())
